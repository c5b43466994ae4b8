//! TODO

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    pub topic: String,
    pub number: u32,
}

/// Some offsets of one queue.
pub struct QueueRange {
    pub queue: Queue,
    pub offsets: Range<u64>,
}
