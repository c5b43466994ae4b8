//! The JSON bodies of Tminus's own requests that control firing. They are private to the `tminus` program.

use serde::{Deserialize, Serialize};

pub const MAX_FIRE_RATE: u32 = 10_000_000;

/// A change of how a topic's messages fire. What is `None` stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicFiring {
    pub topic: String,
    pub paused: Option<bool>,
    /// The most messages that fire in a second, on all shards together. Zero takes the limit away.
    pub fire_rate: Option<u32>,
    pub jitter_ms: Option<u64>,
}

/// A request to pause a group, or to let it go on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupPause {
    pub group: String,
    pub paused: bool,
}

/// How a test clock reads, after a request to put it some way ahead of the real time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockReading {
    pub now_ms: u64,
    pub ahead_ms: u64,
    /// Whether the clock has got there, and all that fell due has fired. Otherwise the request is to be repeated.
    pub is_done: bool,
}
