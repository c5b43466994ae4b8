//! Bounds on the memory that all connections hold together: one for requests, and one for answers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The total at which large holders must stop. Small holders have a higher limit, so that they still pass.
const LARGE_LIMIT: usize = 16 << 20;
const SMALL_LIMIT: usize = 32 << 20;
pub const SMALL_BYTES: usize = 16 << 10;
/// How long a client may stand still within a request, or leave an answer unread.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);
/// The stall limit for a large holder, or one that has the overdraft, while memory is short.
const PRESSED_STALL_LIMIT: Duration = Duration::from_secs(2);
pub const OVER_BUDGET: &str = "the broker holds as many unfinished requests and answers as it can";

/// A count of the bytes that all connections hold, either of requests or of answers.
pub struct Budget {
    used: AtomicUsize,
    /// The right to finish one request beyond the limit. One connection at a time has it, or connections with
    /// half-read requests could all wait for ever.
    overdraft: Arc<Semaphore>,
}

/// One holder's part of a [`Budget`], which is given back on drop.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { used: AtomicUsize::new(0), overdraft: Arc::new(Semaphore::new(1)) }
    }
}

impl Budget {
    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), bytes: 0, overdraft: None }
    }

    /// Whether memory is short, which is when a large holder would find no room.
    pub fn is_pressed(&self) -> bool {
        !fits(self.used.load(Relaxed), 1 << 20)
    }
}

fn fits(others: usize, bytes: usize) -> bool {
    others + bytes <= if bytes <= SMALL_BYTES { SMALL_LIMIT } else { LARGE_LIMIT }
}

impl Share {
    /// Sets the share's size whatever the limit, for memory that is held already.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    pub fn try_set(&mut self, bytes: usize) -> bool {
        let has_room = fits(self.others(), bytes);
        self.set(if has_room { bytes } else { self.bytes });
        has_room
    }

    fn others(&self) -> usize {
        self.budget.used.load(Relaxed).saturating_sub(self.bytes)
    }

    /// Sets the share to the bytes of the holder's `unanswered` requests and of its `partial` one, and
    /// returns whether the holder may read more.
    pub fn may_read(&mut self, unanswered: usize, partial: usize) -> bool {
        self.set(unanswered + partial);
        if self.bytes == 0 || fits(self.others(), self.bytes) {
            self.overdraft = None;
            return true;
        }
        if unanswered > SMALL_BYTES || partial == 0 {
            return false;
        }
        self.overdraft = self
            .overdraft
            .take()
            .or_else(|| self.budget.overdraft.clone().try_acquire_owned().ok());
        self.overdraft.is_some()
    }

    /// Gives the overdraft back at the end of a request, so that other holders get their turn
    /// to go beyond the limit.
    pub fn end_request(&mut self) {
        self.overdraft = None;
    }

    /// Whether a holder can keep `bytes` while it waits, and still leave small holders their room.
    pub fn may_wait_with(&mut self, bytes: usize) -> bool {
        self.set(bytes);
        self.others() + bytes <= LARGE_LIMIT.midpoint(SMALL_LIMIT)
    }

    /// Whether the holder should read only a little before it asks again, because memory is short.
    pub fn must_sip(&self) -> bool {
        self.overdraft.is_none() && self.budget.is_pressed()
    }

    pub fn stall_limit(&self) -> Duration {
        let is_in_the_way = self.bytes > SMALL_BYTES || self.overdraft.is_some();
        if is_in_the_way && self.budget.is_pressed() { PRESSED_STALL_LIMIT } else { STALL_LIMIT }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
