//! How calls name a queue, and a range within one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A queue as clients name it: by its topic's name and its number.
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
