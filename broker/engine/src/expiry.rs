//! Tells which data has outlived the retention time, by a wall clock that may be wrong for a while.

use std::time::Duration;

use tminus_store::SegmentStats;

use crate::clock::Now;

/// A time further ahead than this came from a wrong clock. Replicas' clocks differ by far less.
pub const MAX_AHEAD_MS: u64 = 60_000;
/// A clock that steps forward by more than this is not believed at once.
const MAX_STEP_MS: i64 = 1000;
const BELIEVE_STEP_AFTER: Duration = Duration::from_secs(60);

/// The wall clock, except that a step forward counts only once it has lasted. Deleting cannot be
/// undone when the clock is put right.
pub struct TrustedClock {
    /// How far the trusted time is ahead of the steady clock.
    offset_ms: i64,
    /// The steady time since which the wall clock has been ahead of the trusted time.
    stepped_at: Option<Duration>,
}

impl TrustedClock {
    pub fn new(now: Now) -> Self {
        Self { offset_ms: now.offset_ms(), stepped_at: None }
    }

    pub fn expiry(&mut self, now: Now, retention_ms: u64) -> Expiry {
        if now.offset_ms() <= self.offset_ms + MAX_STEP_MS
            || now.steady >= *self.stepped_at.get_or_insert(now.steady) + BELIEVE_STEP_AFTER
        {
            *self = Self::new(now);
        }
        Expiry { now_ms: now.with_offset_ms(self.offset_ms).wall_ms(), retention_ms }
    }
}

/// The trusted time and the retention time, which together say what has expired.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub now_ms: u64,
    pub retention_ms: u64,
}

impl Expiry {
    pub fn is_expired(&self, stored_ms: u64) -> bool {
        stored_ms.saturating_add(self.retention_ms) <= self.now_ms
    }

    /// Whether a store time came from a clock that was ahead. Such a time says nothing of a message's age,
    /// which is then judged by the messages stored after it.
    pub fn is_future(&self, stored_ms: u64) -> bool {
        stored_ms > self.now_ms + MAX_AHEAD_MS
    }

    /// Counts the segments at the log's start that hold nothing unexpired. The last segment never counts,
    /// since it still grows.
    pub fn count_expired(&self, segments: &[SegmentStats]) -> usize {
        // A segment whose last store time is in the future waits for a later segment to expire.
        let mut count = 0;
        let mut is_waiting = false;
        for (at, segment) in segments[..segments.len().saturating_sub(1)].iter().enumerate() {
            if let Some(stored) = segment.stored {
                let times = [stored.oldest_ms, stored.newest_ms, stored.last_ms];
                if times.iter().any(|ms| !self.is_expired(*ms) && !self.is_future(*ms)) {
                    break;
                }
                is_waiting = self.is_future(stored.last_ms);
            }
            if !is_waiting {
                count = at + 1;
            }
        }
        count
    }
}
