//! Time as a parameter, so that tests can move it.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Since 1970. Due times follow it, though it can step either way.
    pub wall: Duration,
    /// Since an arbitrary start. Timeouts follow it, since it never steps.
    pub steady: Duration,
    /// How much later than `wall` it may be, while the replicas' clocks have no majority.
    pub doubt: Duration,
}

/// Delays are lengthened by the doubt about the time, and new ones are refused beyond this much.
pub const MAX_DOUBT: Duration = Duration::from_secs(60);

impl Now {
    pub fn wall_ms(&self) -> u64 {
        self.wall.as_millis() as u64
    }

    /// How far the wall clock is ahead of the steady clock. This changes when the wall clock steps.
    pub fn offset_ms(&self) -> i64 {
        self.wall_ms() as i64 - self.steady.as_millis() as i64
    }

    /// The same moment, by a wall clock that has another lead.
    pub fn with_offset_ms(self, offset_ms: i64) -> Self {
        let wall_ms = (self.steady.as_millis() as u64).saturating_add_signed(offset_ms);
        Self { wall: Duration::from_millis(wall_ms), ..self }
    }

    /// The latest that it may be, so that a delay counted from this is never short.
    pub fn wall_ms_up(&self) -> u64 {
        (self.wall + self.doubt.min(MAX_DOUBT)).as_nanos().div_ceil(1_000_000) as u64
    }
}

pub trait Clock: Send {
    fn now(&self) -> Now;
}
