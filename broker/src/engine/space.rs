//! The space rule: sends are refused while everything pending still has room to fire.

use std::time::Duration;

use tminus_protocol::overview::Disk;
use tminus_store::Store;
use tracing::{info, warn};

use super::Settings;
use super::calls::{Answer, Refusal};
use super::leader::Context;
use crate::clock::Now;

const MEASURE_PERIOD: Duration = Duration::from_millis(100);
/// What a firing takes beyond a copy of the parked record: its timer, and its index entries.
const FIRING_BYTES: u64 = 256;
/// A record that is not measured yet may cost its size, its firing's, and its index entries'.
const UNMEASURED_FACTOR: u64 = 3;
const SLACK_DIVISOR: u64 = 32;
/// Consumed data goes early when less than an eighth of the disk is free for sends.
const CONSUMED_DIVISOR: u64 = 8;
/// With `DeleteOldest`, unread data goes when less than a sixteenth is.
const UNREAD_DIVISOR: u64 = 16;

/// Past this, the disk is not keeping up, and holding more would only use memory.
const MAX_UNAPPLIED_BYTES: u64 = 64 << 20;

/// The later ones may use more of the slack: refusing them would stop the very consumers whose
/// progress frees space.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Send,
    Retry,
    Membership,
}

/// What the other voters can hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Capacities {
    /// The least, leaving out those that are overrun while the rest are a majority.
    pub limit: Option<Limit>,
    /// The least of all that take writes.
    pub smallest: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub bytes: u64,
    /// Another program has filled the voter's disk, or the shard has outgrown it.
    pub is_overrun: bool,
}

pub(super) struct Space {
    /// The least capacity of the replicas that count, and what sets it.
    limit: u64,
    limiter: &'static str,
    /// An overrun replica sets the limit.
    is_overrun: bool,
    /// Less than the limit if a voter is left out of that.
    smallest: u64,
    used: u64,
    /// Kept free for firing, carrying and compaction.
    reserved: u64,
    /// Kept free of sends, for offsets, trims and more pressing needs.
    slack: u64,
    /// What was applied, whether trimmed files were waiting, and when.
    measured: (u64, bool, Duration),
}

/// The configured size, or what the file system allows if that is less.
pub(super) fn capacity(store: &Store, settings: &Settings) -> u64 {
    // A file system that cannot be measured reports its own errors on writing.
    let free = store.free_bytes().unwrap_or(u64::MAX);
    settings.size_bytes.min(store.used_bytes().saturating_add(free))
}

impl Space {
    pub fn measure(store: &Store, settings: &Settings, peers: Capacities, now: Now) -> Self {
        let own = capacity(store, settings);
        let (limit, limiter, is_overrun) = match peers.limit {
            Some(it) if it.bytes < own => (it.bytes, "the smallest replica", it.is_overrun),
            _ if own < settings.size_bytes => (own, "its file system", false),
            _ => (own, "storage.size", false),
        };
        let smallest = limit.min(peers.smallest.unwrap_or(limit));
        let used = store.used_bytes();
        let pending = store.schedule().counts();
        let carry = store.spans().iter().map(|span| span.live_bytes).max().unwrap_or(0);
        let reserved =
            pending.bytes + pending.messages * FIRING_BYTES + 2 * carry + store.index_bytes();
        let measured = (store.applied().offset, store.has_trimmed_files(), now.steady);
        Self {
            limit,
            limiter,
            is_overrun,
            smallest,
            used,
            reserved,
            slack: limit / SLACK_DIVISOR,
            measured,
        }
    }

    pub fn refresh(&mut self, store: &Store, settings: &Settings, peers: Capacities, now: Now) {
        let (applied, had_trimmed_files, at) = self.measured;
        let grown = store.applied().offset - applied;
        if grown > self.limit / 4096
            || had_trimmed_files != store.has_trimmed_files()
            || now.steady >= at + MEASURE_PERIOD
        {
            *self = Self::measure(store, settings, peers, now);
        }
    }

    pub fn disk(&self) -> Disk {
        let headroom_bytes = self.limit.saturating_sub(self.used + self.reserved + self.slack);
        Disk { capacity_bytes: self.limit, used_bytes: self.used, headroom_bytes }
    }

    /// Logs a change between full and not, and returns which it is. The two marks differ, so that a
    /// disk at the brink does not fill the log.
    pub fn report(&self, was_full: bool, holder: Option<&str>) -> bool {
        let is_full = self.disk().headroom_bytes < self.limit / if was_full { 32 } else { 100 };
        match (was_full, is_full) {
            (false, true) => warn!(
                limit = self.limiter,
                holder, "the disk is all but full, and sends will be refused"
            ),
            (true, false) => info!("the disk has room for sends again"),
            _ => {}
        }
        is_full
    }

    /// How many consumed bytes should go early. That may let an outgrown voter fit again.
    pub fn consumed_excess(&self) -> u64 {
        self.excess(self.smallest, CONSUMED_DIVISOR)
    }

    /// How many bytes `DeleteOldest` gives up. None for an overrun replica: the others may be a
    /// majority again in a moment, and fitting it could cost most of the log.
    pub fn unread_excess(&self) -> u64 {
        if self.is_overrun { 0 } else { self.excess(self.limit, UNREAD_DIVISOR) }
    }

    /// How many bytes must go for a `1 / divisor` share of `capacity` to be free for sends.
    fn excess(&self, capacity: u64, divisor: u64) -> u64 {
        let free = capacity / SLACK_DIVISOR + capacity / divisor;
        (self.used + self.reserved + free).saturating_sub(capacity)
    }

    /// A new voter with less would make space short, and so have data deleted for its sake. Volumes
    /// of one size differ a little in what they hold.
    pub fn least_capacity(&self) -> u64 {
        ((self.used + self.reserved) / 4 * 5).min(self.limit / 8 * 7)
    }

    /// `holder` says what keeps the oldest data.
    pub fn admit(&self, cx: &Context, bytes: u64, need: Need, holder: Option<&str>) -> Answer<()> {
        if cx.proposals.end() - cx.store.applied().offset > MAX_UNAPPLIED_BYTES {
            return Err(Refusal::Busy(
                "the broker's disk is not keeping up with its sends".to_owned(),
            ));
        }
        let unmeasured = (cx.proposals.end() - self.measured.0 + bytes) * UNMEASURED_FACTOR;
        let slack = self.slack
            / match need {
                Need::Send => 1,
                Need::Retry => 2,
                Need::Membership => 4,
            };
        if self.used + self.reserved + slack + unmeasured <= self.limit {
            return Ok(());
        }
        let mib = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        let pending = cx.store.schedule().counts();
        Err(Refusal::Unavailable(format!(
            "the broker's disk is full: of the {} that {} allows, {} is used and {} is reserved. {} pending messages take {}, \
             and as much again to fire{}{}",
            mib(self.limit),
            self.limiter,
            mib(self.used),
            mib(self.reserved + self.slack),
            pending.messages,
            mib(pending.bytes),
            if holder.is_some() { "; " } else { "" },
            holder.unwrap_or_default(),
        )))
    }
}
