//! Time as a parameter, so that tests can move it.

use std::time::Duration;

/// One moment, as the wall clock and the steady clock read it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The time since 1970. Due times follow this clock, though it can step either way.
    pub wall: Duration,
    /// The time since an arbitrary start. Timeouts follow this clock, since it never steps.
    pub steady: Duration,
    /// How much later than `wall` the true time may be, while no majority of the replicas' clocks agree.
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

    /// Returns the same moment, as read by a wall clock with another offset from the steady clock.
    pub fn with_offset_ms(self, offset_ms: i64) -> Self {
        let wall_ms = (self.steady.as_millis() as u64).saturating_add_signed(offset_ms);
        Self { wall: Duration::from_millis(wall_ms), ..self }
    }

    /// The latest that the wall time may be, so that a delay counted from it is never short.
    pub fn wall_ms_up(&self) -> u64 {
        (self.wall + self.doubt.min(MAX_DOUBT)).as_nanos().div_ceil(1_000_000) as u64
    }
}

/// The engine's source of time, which its host supplies.
pub trait Clock: Send {
    fn now(&self) -> Now;
}
