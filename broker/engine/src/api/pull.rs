//! TODO

use std::ops::Range;
use std::time::Duration;

use super::clients::SessionId;
use super::fetch::Fetch;
use super::filter::Filter;
use super::queue::Queue;

#[derive(Clone, Debug)]
pub struct Pull {
    /// The connection that it came on.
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

#[derive(Clone, Debug)]
pub enum Selection {
    Given(Filter),
    /// The filter from the group's heartbeats, which must be at least this version.
    Subscribed {
        version: i64,
    },
}

pub struct Pulled {
    pub bounds: Range<u64>,
    pub found: Found,
}

pub enum Found {
    /// Still to be read, which the core leaves to the caller.
    Messages(Box<Fetch>),
    /// No message that the filter takes, up to this offset.
    NothingBefore(u64),
    /// The offset is outside the queue, and this is the nearest one within it.
    Moved(u64),
    /// The pull starts where a reset has put its group. End the reset, and pull again.
    Reset,
}
