//! The requests that control firing.

use tminus_protocol::codes::request::*;
use tminus_protocol::firing::{ClockReading, GroupPause, TopicFiring};

use crate::{Connection, Result};

impl Connection {
    pub async fn set_topic_firing(&self, change: &TopicFiring) -> Result<()> {
        self.call_json(SET_TOPIC_FIRING, change).await
    }

    pub async fn pause_group(&self, pause: &GroupPause) -> Result<()> {
        self.call_json(PAUSE_GROUP, pause).await
    }

    /// Holds all of this shard's firing, or lets it go on.
    pub async fn hold_firing(&self, is_on: bool) -> Result<()> {
        self.call_json(HOLD_FIRING, &is_on).await
    }

    /// Has a test clock work for a while at getting this far ahead of the real time.
    pub async fn advance_clock(&self, ahead_ms: u64) -> Result<ClockReading> {
        self.call_json(ADVANCE_CLOCK, &ahead_ms).await
    }
}
