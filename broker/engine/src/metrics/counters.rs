//! What a replica counts and times as it works.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_protocol::levels::MAX_LEVELS;
use tminus_store::{Outcome, Record};

use crate::clock::Now;

/// In microseconds.
const BOUNDS: [u64; 15] = [
    250,
    500,
    1000,
    2000,
    5000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    1_000_000,
    5_000_000,
    30_000_000,
    300_000_000,
    3_600_000_000,
];

/// Its buckets can be read back, which the console needs and prometheus-client's do not allow.
#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    sum_us: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let us = time.as_micros() as u64;
        self.counts[BOUNDS.partition_point(|bound| *bound < us)].fetch_add(1, Relaxed);
        self.sum_us.fetch_add(us, Relaxed);
    }

    /// Each bucket's upper bound and its own count. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bound = |at| BOUNDS.get(at).copied().map(Duration::from_micros);
        self.counts.iter().enumerate().map(move |(at, count)| (bound(at), count.load(Relaxed)))
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_us.load(Relaxed))
    }
}

/// Refused sends, by the `reason` label of their metric.
#[derive(Debug, Default)]
pub struct RefusedSends {
    pub unavailable: AtomicU64,
    pub busy: AtomicU64,
    pub invalid: AtomicU64,
}

#[derive(Debug, Default)]
pub struct Metrics {
    /// From a send's arrival until its answer, if it is stored.
    pub sends: Histogram,
    pub refused_sends: RefusedSends,
    pub syncs: Histogram,
    pub clock_steps: AtomicU64,
    pub scrubbed_bytes: AtomicU64,
    pub damage_found: AtomicU64,
    /// Queued or pending messages that were given up because no replica could read them.
    pub damaged_messages: AtomicU64,
    /// These count only while the replica leads, so that a shard's sum is true.
    pub lateness: Histogram,
    pub parked: AtomicU64,
    pub cancelled: AtomicU64,
    pub clamped_levels: AtomicU64,
    /// A bit for each level that a sender's message has got.
    used_levels: [AtomicU64; MAX_LEVELS / 64 + 1],
    pub undeliverable: AtomicU64,
    pub relocated_bytes: AtomicU64,
}

impl Metrics {
    /// `given` is lower than `asked` if the table has no such level.
    pub fn sent_with_level(&self, asked: u32, given: u32) {
        self.used_levels[given as usize / 64].fetch_or(1 << (given % 64), Relaxed);
        if asked != given {
            self.clamped_levels.fetch_add(1, Relaxed);
        }
    }

    pub fn used_levels(&self) -> impl Iterator<Item = u32> {
        let is_used = |level: &u32| {
            self.used_levels[*level as usize / 64].load(Relaxed) >> (level % 64) & 1 == 1
        };
        (1..=MAX_LEVELS as u32).filter(is_used)
    }

    /// The leader has applied a record.
    pub fn observe(&self, record: &Record, now: Now) {
        match *record {
            // A transaction's message changes its topic, and has no due time.
            Record::Message { topic, ends: Some(timer), .. } if timer.topic == topic => {
                self.lateness.observe(now.wall.saturating_sub(Duration::from_millis(timer.due_ms)));
            }
            Record::Delayed { ends: None, .. } => _ = self.parked.fetch_add(1, Relaxed),
            Record::Discarded { outcome: Outcome::Cancelled, .. } => {
                _ = self.cancelled.fetch_add(1, Relaxed)
            }
            _ => {}
        }
    }
}
