//! The part of `apache.rocketmq.v2` that the broker reads or writes. Tests with the stock SDKs check the
//! field numbers and the codes.
//!
//! This folder imports nothing else from the crate. Read `calls.rs` first, which has the requests and
//! responses. `parts.rs` has the types that they are made of.

mod calls;
mod parts;

pub use calls::*;
pub use parts::*;

/// The start of every method's path. The method's name follows it.
pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";

pub mod code {
    pub const OK: i32 = 20000;
    pub const BAD_REQUEST: i32 = 40000;
    pub const ILLEGAL_ACCESS_POINT: i32 = 40001;
    pub const ILLEGAL_TOPIC: i32 = 40002;
    pub const ILLEGAL_GROUP: i32 = 40003;
    pub const ILLEGAL_TAG: i32 = 40004;
    pub const ILLEGAL_KEY: i32 = 40005;
    pub const ILLEGAL_MESSAGE_GROUP: i32 = 40006;
    pub const ILLEGAL_PROPERTY: i32 = 40007;
    pub const INVALID_TRANSACTION_ID: i32 = 40008;
    pub const ILLEGAL_MESSAGE_ID: i32 = 40009;
    pub const ILLEGAL_FILTER: i32 = 40010;
    pub const ILLEGAL_INVISIBLE_TIME: i32 = 40011;
    pub const ILLEGAL_DELIVERY_TIME: i32 = 40012;
    pub const INVALID_RECEIPT_HANDLE: i32 = 40013;
    pub const MESSAGE_CORRUPTED: i32 = 40016;
    pub const CLIENT_ID_REQUIRED: i32 = 40017;
    pub const UNAUTHORIZED: i32 = 40100;
    pub const FORBIDDEN: i32 = 40300;
    pub const NOT_FOUND: i32 = 40400;
    /// The code for an empty receive, and for nothing else: Python and Node take it for success in any call.
    pub const NO_MESSAGE: i32 = 40401;
    pub const TOPIC_NOT_FOUND: i32 = 40402;
    pub const GROUP_NOT_FOUND: i32 = 40403;
    pub const BODY_TOO_LARGE: i32 = 41301;
    pub const BODY_EMPTY: i32 = 41302;
    pub const TOO_MANY_REQUESTS: i32 = 42900;
    pub const PROPERTIES_TOO_LARGE: i32 = 43101;
    pub const INTERNAL_SERVER_ERROR: i32 = 50001;
    pub const UNSUPPORTED: i32 = 50500;
}

/// The values of the protocol's enums.
pub mod kind {
    pub const NORMAL: i32 = 1;
    pub const FIFO: i32 = 2;
    pub const DELAY: i32 = 3;
    pub const TRANSACTION: i32 = 4;
    pub const PRIORITY: i32 = 6;

    pub const PUSH_CONSUMER: i32 = 2;
    pub const LITE_PUSH_CONSUMER: i32 = 5;
    pub const LITE_SIMPLE_CONSUMER: i32 = 6;

    pub const NO_ACCESS: i32 = 1;
    pub const READ: i32 = 2;
    pub const WRITE: i32 = 3;
    pub const READ_WRITE: i32 = 4;

    pub const IDENTITY: i32 = 1;
    pub const GZIP: i32 = 2;
    pub const MD5: i32 = 2;

    pub const TAG: i32 = 1;
    pub const SQL: i32 = 2;

    pub const COMMIT: i32 = 1;
    pub const ROLLBACK: i32 = 2;

    pub const GO: i32 = 4;
    pub const NODE_JS: i32 = 8;
}
