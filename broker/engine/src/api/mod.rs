//! The engine's interface: every call that it takes, with the types of their requests, answers and
//! refusals. The reads that a caller finishes outside the engine, [`Fetch`], [`LeaseFetch`] and
//! [`CopySearch`], are here too.
//!
//! This folder may import `metrics`, `settings`, `expiry`, `firing`, `peers` and `clock`. Read `calls.rs` first.

mod calls;
mod catalog;
mod clients;
mod declare;
mod error;
mod evicted;
mod fetch;
mod filter;
mod lease_fetch;
mod leases;
mod listing;
mod moves;
mod offsets;
mod pull;
mod queue;
mod reply;
mod send;
mod sizes;
mod timers;
mod views;

pub use self::calls::*;
pub use self::catalog::*;
pub use self::clients::*;
pub use self::error::*;
pub use self::evicted::*;
pub use self::fetch::*;
pub use self::filter::*;
pub use self::lease_fetch::*;
pub use self::leases::*;
pub use self::listing::*;
pub use self::moves::*;
pub use self::offsets::*;
pub use self::pull::*;
pub use self::queue::*;
pub use self::reply::*;
pub use self::send::*;
pub use self::timers::*;
pub use self::views::*;
