//! Requests that commit, query and reset a group's offsets.

use serde::{Deserialize, Serialize};

use super::clients::Consumer;
use super::queue::Queue;

/// The offset at which a group is to continue in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetCommit {
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    /// Whether to answer only once the offset is durable. Otherwise the offset is written with the next
    /// batch.
    pub wait: bool,
}

/// How far a consumer that reads by broadcast has pulled in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullProgress {
    pub consumer: Consumer,
    pub queue: Queue,
    pub offset: u64,
}

/// Asks where a group continues in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetQuery {
    pub group: String,
    pub queue: Queue,
    /// Whether to give only an offset that the group has committed.
    pub committed_only: bool,
}

/// Moves a group's offsets in one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetReset {
    pub group: String,
    pub topic: String,
    /// Pairs of a queue's number and its new offset.
    pub offsets: Vec<(u32, u64)>,
    /// Whether an offset may move forward, past unread messages. Otherwise an offset only moves back.
    pub may_skip: bool,
}
