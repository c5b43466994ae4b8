//! How often clients were held back, for the metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tminus_engine::api::Refusal;

/// A way in which the broker holds a client back.
#[derive(Clone, Copy)]
pub enum Pushback {
    /// A new connection was refused.
    Connection,
    /// A call was refused, or reading was paused, for lack of memory.
    Memory,
    /// A connection was closed because its client had stopped sending a request or reading its answers.
    Stall,
}

/// A counter for each kind of [`Pushback`].
#[derive(Debug, Default)]
pub struct Pushbacks([AtomicU64; 3]);

impl Pushbacks {
    pub fn count(&self, pushback: Pushback) {
        self.0[pushback as usize].fetch_add(1, Relaxed);
    }

    pub fn busy(&self, cause: &str) -> Refusal {
        self.count(Pushback::Memory);
        Refusal::Busy(cause.to_owned())
    }

    pub fn by_reason(&self) -> impl Iterator<Item = (&str, u64)> {
        ["connection", "memory", "stall"].into_iter().zip(self.0.iter().map(|it| it.load(Relaxed)))
    }
}
