//! Lets most tests run side by side, and a few have the operator and the cores to themselves.
//!
//! Unlike with an `RwLock`, a test that waits to start alone holds nobody up. It would otherwise
//! leave the cluster idle for as long as the longest test takes.

use std::sync::{Condvar, Mutex, MutexGuard};

/// More tests, or more replicated Brokers under traffic, starve two cores. Stock clients then time out.
const MAX_TESTS: usize = 6;
const MAX_HEAVY: usize = 3;

struct Running {
    tests: usize,
    heavy: usize,
    is_alone: bool,
}

impl Running {
    fn has_room(&self) -> bool {
        !self.is_alone && self.tests < MAX_TESTS
    }
}

static RUNNING: Mutex<Running> = Mutex::new(Running { tests: 0, heavy: 0, is_alone: false });
static CHANGED: Condvar = Condvar::new();

pub struct Turn {
    is_heavy: bool,
}

fn when(is_time: impl Fn(&Running) -> bool) -> MutexGuard<'static, Running> {
    CHANGED.wait_while(RUNNING.lock().unwrap(), |running| !is_time(running)).unwrap()
}

impl Turn {
    pub fn shared() -> Self {
        when(Running::has_room).tests += 1;
        Self { is_heavy: false }
    }

    pub fn heavy() -> Self {
        let mut running = when(|running| running.has_room() && running.heavy < MAX_HEAVY);
        running.tests += 1;
        running.heavy += 1;
        Self { is_heavy: true }
    }

    pub fn alone() -> Self {
        *when(|running| running.tests == 0) = Running { tests: 1, heavy: 0, is_alone: true };
        Self { is_heavy: false }
    }

    /// Waits for the others to end, and keeps the rest out. Two tests that did this would wait for
    /// each other.
    pub fn go_on_alone(&self) {
        when(|running| running.tests == 1).is_alone = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut running = when(|_| true);
        let heavy = running.heavy - usize::from(self.is_heavy);
        *running = Running { tests: running.tests - 1, heavy, is_alone: false };
        CHANGED.notify_all();
    }
}
