//! What a replica counts and times as it works.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_protocol::levels::MAX_LEVELS;
use tminus_store::{Catalog, Outcome, Record};

use crate::clock::Now;
use crate::firing::Control;

/// The upper bounds of a histogram's buckets, in microseconds.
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

/// A histogram of durations whose buckets can be read back. The console needs that, and prometheus-client's
/// histograms do not allow it.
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

    /// Gives each bucket's upper bound and its own count, which is not cumulative. The last bucket has no
    /// bound.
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

/// A replica's counters and histograms, which the engine shares with the rest of the process.
#[derive(Debug, Default)]
pub struct Metrics {
    /// The time from a send's arrival until its answer, for the sends that are stored.
    pub sends: Histogram,
    pub refused_sends: RefusedSends,
    pub syncs: Histogram,
    /// The longest turn in each of the last two periods, in microseconds, and the newer period's number.
    longest_turns_us: [AtomicU64; 2],
    turn_period: AtomicU64,
    pub clock_steps: AtomicU64,
    pub scrubbed_bytes: AtomicU64,
    pub damage_found: AtomicU64,
    /// Queued or pending messages that were given up because no replica could read them.
    pub damaged_messages: AtomicU64,
    /// How late each delayed message fired. This field and those below count only while the replica leads,
    /// so that the sum over a shard's replicas is true.
    pub lateness: Histogram,
    pub delayed: AtomicU64,
    pub cancelled: AtomicU64,
    pub clamped_levels: AtomicU64,
    /// A bit for each delay level that a sent message has been given.
    used_levels: [AtomicU64; MAX_LEVELS / 64 + 1],
    pub undeliverable: AtomicU64,
    pub relocated_bytes: AtomicU64,
}

/// A turn counts towards the longest for one to two of these periods, so that a scrape each minute sees it.
const TURN_PERIOD: Duration = Duration::from_secs(60);

impl Metrics {
    /// Notes how long a turn took, with the events before it. `at` is a steady time. Only the engine's thread
    /// may call this.
    pub fn note_turn(&self, time: Duration, at: Duration) {
        let period = at.as_secs() / TURN_PERIOD.as_secs();
        let longest_us = &self.longest_turns_us[period as usize % 2];
        if self.turn_period.swap(period, Relaxed) != period {
            longest_us.store(0, Relaxed);
        }
        longest_us.fetch_max(time.as_micros() as u64, Relaxed);
    }

    pub fn longest_turn(&self) -> Duration {
        let times_us = self.longest_turns_us.iter().map(|us| us.load(Relaxed));
        Duration::from_micros(times_us.max().unwrap_or(0))
    }

    /// Notes a send's delay level. `given` is lower than `asked` if the table has no such level.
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

    /// Counts a record that the leader has applied.
    pub fn observe(&self, record: &Record, catalog: &Catalog, now: Now) {
        match *record {
            // A transaction's message changes its topic, and has no due time.
            Record::Message { topic, ends: Some(timer), .. } if timer.topic == topic => {
                if let Some(from_ms) = Control::of(catalog, topic).late_from_ms(timer.due_ms) {
                    self.lateness.observe(now.wall.saturating_sub(Duration::from_millis(from_ms)));
                }
            }
            Record::Delayed { ends: None, .. } => _ = self.delayed.fetch_add(1, Relaxed),
            Record::Discarded { outcome: Outcome::Cancelled, .. } => {
                _ = self.cancelled.fetch_add(1, Relaxed)
            }
            _ => {}
        }
    }
}
