//! TODO

use serde::{Deserialize, Serialize};

use super::clients::Consumer;
use super::queue::Queue;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetCommit {
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    /// Answer only once the offset is durable. Otherwise it is written with the next batch.
    pub wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullProgress {
    pub consumer: Consumer,
    pub queue: Queue,
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetQuery {
    pub group: String,
    pub queue: Queue,
    /// Give only an offset that the group committed.
    pub committed_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffsetReset {
    pub group: String,
    pub topic: String,
    /// Each with its queue's number.
    pub offsets: Vec<(u32, u64)>,
    /// Otherwise an offset only moves back.
    pub may_skip: bool,
}
