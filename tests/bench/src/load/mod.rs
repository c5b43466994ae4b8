//! The load generator. It sends what the stock Java client sends, at a small part of its cost.

mod frames;
mod reader;
mod sender;
mod ticker;
mod topics;

use std::time::{Duration, SystemTime};

pub use frames::{Delay, Key, Messages, Request, SMALL, opaque};
pub use reader::Reader;
pub use sender::{PARALLEL, Pace, SINGLE, Sends, Shape, Until, send, send_to};
pub use topics::{QUEUES, Topics};

/// Since the epoch, as due times are.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
