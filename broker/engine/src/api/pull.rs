//! A pull and its answer. `reads/pulls.rs` serves pulls.

use std::ops::Range;
use std::time::Duration;

use super::clients::SessionId;
use super::fetch::Fetch;
use super::filter::Filter;
use super::queue::Queue;

/// A remoting consumer's read of one queue from an offset.
#[derive(Clone, Debug)]
pub struct Pull {
    /// The connection that the pull came on.
    pub session: SessionId,
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// The group's progress, if the pull reports it.
    pub commit: Option<u64>,
    /// How long to wait for a message, at the queue's end.
    pub hold: Duration,
    pub selection: Selection,
}

/// Where a pull's filter comes from.
#[derive(Clone, Debug)]
pub enum Selection {
    /// The pull carries its own filter.
    Given(Filter),
    /// The filter comes from the group's heartbeats, and must be of this version or a later one.
    Subscribed { version: i64 },
}

/// The answer to a pull: the queue's retained offsets, and what was found.
pub struct Pulled {
    pub bounds: Range<u64>,
    pub found: Found,
}

/// What a pull found at its offset.
pub enum Found {
    /// There are messages. The engine leaves reading them to the caller.
    Messages(Box<Fetch>),
    /// The filter takes no message before this offset.
    NothingBefore(u64),
    /// The consumer must move to this offset, because its own is outside the queue or its group has been
    /// reset.
    Moved(u64),
    /// The pull starts where a reset has put its group. The caller must end the reset, and pull again.
    Reset,
}
