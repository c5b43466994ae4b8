//! The operating system's clocks, for the engine and for the code around it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tminus_engine::clock::{Clock, Now};

/// How far a test clock is ahead of the real time. Like the real time, it is the same for the whole process.
static AHEAD_MS: AtomicU64 = AtomicU64::new(0);

pub fn ahead_ms() -> u64 {
    AHEAD_MS.load(Ordering::SeqCst)
}

/// Moves the test clock, which never goes back.
pub fn put_ahead(ahead_ms: u64) {
    AHEAD_MS.fetch_max(ahead_ms, Ordering::SeqCst);
}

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
            wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
                + Duration::from_millis(ahead_ms()),
            steady: self.started.elapsed(),
            doubt: Duration::ZERO,
        }
    }
}

/// This process's time, in milliseconds since 1970.
pub fn wall_ms() -> u64 {
    SystemClock::default().now().wall_ms()
}
