//! The operating system's clocks, for the engine and for the code around it.

use std::time::{Duration, Instant, SystemTime};

use tminus_engine::clock::{Clock, Now};

/// The real [`Clock`]. Its steady time counts from its creation.
pub struct SystemClock {
    started: Instant,
}

impl Default for SystemClock {
    fn default() -> Self {
        Self { started: Instant::now() }
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Now {
        Now {
            wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            steady: self.started.elapsed(),
            doubt: Duration::ZERO,
        }
    }
}

/// This machine's time, in milliseconds since 1970.
pub fn wall_ms() -> u64 {
    SystemClock::default().now().wall_ms()
}
