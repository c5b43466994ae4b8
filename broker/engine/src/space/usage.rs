//! The arithmetic of a disk: what is used, what is promised, and what is left.
//!
//! **Room** is what can be written now. **Headroom** is what live data leaves: the room, and the
//! dead bytes that trims can turn into room. A send waits for room, and is refused for headroom.

use std::time::Duration;

use tminus_protocol::overview::Disk;
use tminus_store::{Store, UsedBytes};

use crate::settings::Settings;

/// What a firing takes beyond a copy of the delayed record: its timer, and its index entries.
const FIRING_BYTES: u64 = 256;
/// What a relocated timer's entries take in the schedule index, with room to merge them.
const PENDING_INDEX_BYTES: u64 = 384;
/// What a timer's entries take during a lap, while their older versions wait for a merge.
const LAP_INDEX_BYTES: u64 = 640;
/// What a message's entries in the relocation index take, with room to merge them.
const RELOCATION_INDEX_BYTES: u64 = 150;
/// How much more a timer takes once it has been relocated, since its copy names the record that it ends.
const TIMER_GROWTH_BYTES: u64 = 64;
/// The most that one trim relocates, however large the disk. No other trim begins meanwhile.
const MAX_RELOCATION_BYTES: u64 = 1 << 30;
/// The last sixteenth of the disk is kept for the topics that hold less than that.
pub const SMALL_TOPICS_DIVISOR: u64 = 16;
/// Capacities are capped at this, so that signed sums cannot overflow.
const MAX_CAPACITY: u64 = 1 << 60;
const MEASURE_PERIOD: Duration = Duration::from_millis(100);

/// The data that somebody still needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Live {
    /// How much of the log no trim can free, with one snapshot of the metadata.
    pub bytes: u64,
    /// How many unread messages are still where they were first stored.
    pub unrelocated: u64,
    pub relocated: u64,
    pub snapshot_bytes: u64,
    /// What the remembered names may come to take in the index.
    pub name_index_bytes: u64,
}

/// What a store takes of a disk of some capacity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub capacity: u64,
    pub used: UsedBytes,
    pub live: Live,
    pending_bytes: u64,
    pending_messages: u64,
    largest_segment: u64,
    /// Whether so much log has been trimmed since the last sweep that the index's size says little of what
    /// is live.
    has_index_garbage: bool,
}

impl Usage {
    /// Measures a store. `live` is `None` before the first census, and then all of the log counts as live.
    pub fn measure(store: &Store, capacity: u64, live: Option<Live>) -> Self {
        let used = store.used_bytes();
        let pending = store.schedule().counts();
        Self {
            capacity: capacity.min(MAX_CAPACITY),
            used,
            live: live.unwrap_or(Live { bytes: used.log, ..Live::default() }),
            pending_bytes: pending.bytes,
            pending_messages: pending.messages,
            largest_segment: store.largest_segment_bytes(),
            has_index_garbage: store.is_sweeping() || store.needs_sweep(capacity / 32),
        }
    }

    pub fn with_capacity(self, capacity: u64) -> Self {
        Self { capacity: capacity.min(MAX_CAPACITY), ..self }
    }

    /// The bytes that sends must leave free for what consumers write, since their progress is what frees
    /// space.
    pub fn slack(&self) -> u64 {
        self.capacity / 32
    }

    /// The bytes that are kept free for the copies that one trim makes. Space comes back in whole segments,
    /// and a follower's segments end elsewhere than its leader's, so this is at least two segments' worth.
    pub fn relocation_bytes(&self) -> u64 {
        let files = 2 * self.largest_segment.min(self.live.bytes);
        files.max(MAX_RELOCATION_BYTES.min(self.capacity / 32))
    }

    /// What the pending messages and the remembered names may come to take in the index. Reserving that keeps
    /// the headroom from shrinking when they are relocated.
    fn pending_index_bytes(&self) -> u64 {
        self.pending_messages * PENDING_INDEX_BYTES + self.live.name_index_bytes
    }

    /// What the index takes, with room to merge it.
    fn index_bytes(&self) -> u64 {
        self.pending_index_bytes().max(2 * self.used.index)
    }

    pub fn room(&self) -> i64 {
        let for_firing = self.pending_bytes + self.pending_messages * FIRING_BYTES;
        let for_trims = self.relocation_bytes()
            + self.live.snapshot_bytes
            + self.live.unrelocated * RELOCATION_INDEX_BYTES;
        let files = self.used.total() - self.used.index + self.index_bytes();
        self.capacity as i64 - (files + for_firing + for_trims + self.slack()) as i64
    }

    fn dead_log(&self) -> u64 {
        self.used.log.saturating_sub(self.live.bytes)
    }

    /// The room that a sweep of the index is expected to give back.
    fn index_garbage(&self) -> u64 {
        let live = self.pending_index_bytes() + self.live.relocated * RELOCATION_INDEX_BYTES;
        if self.has_index_garbage { self.index_bytes().saturating_sub(live) } else { 0 }
    }

    /// The room that a lap of the log and a sweep of the index would leave.
    fn reachable_room(&self) -> i64 {
        let dead_share = self.dead_log() as f64 / self.used.log.max(1) as f64;
        let index = self.index_bytes() - self.pending_index_bytes() - self.index_garbage();
        // The indexes' other entries are assumed to lie evenly over the log.
        let indexes = (self.used.queues + index) as f64 * dead_share;
        self.room() + (self.dead_log() + self.index_garbage()) as i64 + indexes as i64
    }

    /// The reachable room, less a share that stays dead. If live data took all of it, a lap would copy much
    /// and free nothing.
    pub fn headroom(&self) -> i64 {
        self.reachable_room() - (self.capacity / 32 + self.live.snapshot_bytes) as i64
    }

    /// The room that sends should still have when early trims begin. The later those begin, the more has
    /// died by then and the less they copy; but sends need some room while they run.
    pub fn low_room(&self) -> i64 {
        (self.reachable_room() / 6).clamp(0, self.capacity as i64 / 8)
    }

    /// The room below which trims begin: early enough that the lap's own overhead leaves sends some.
    pub fn reclaim_below(&self) -> i64 {
        let index_growth =
            (self.pending_messages * LAP_INDEX_BYTES).saturating_sub(self.index_bytes());
        let overhead = self.lap_overhead() + index_growth as i64;
        self.low_room() + overhead.min(self.reachable_room().max(0) / 2)
    }

    /// The room that a lap may use up before it reaches any dead data.
    pub fn lap_overhead(&self) -> i64 {
        (self.pending_messages * TIMER_GROWTH_BYTES) as i64
    }

    /// Whether a lap of the log would free enough to be worth its copying.
    fn lap_pays(&self) -> bool {
        self.dead_log() >= self.capacity / 64 + self.live.snapshot_bytes
    }

    /// Whether trims or a sweep will make more room.
    pub fn can_reclaim(&self) -> bool {
        self.lap_pays() || self.index_garbage() > 0
    }

    /// Whether to trim early, given the room that a waiting send needs.
    pub fn should_reclaim(&self, wanted_room: u64) -> bool {
        // Relocation makes more garbage, so it waits for a sweep that would free more than it can.
        self.lap_pays()
            && self.dead_log() >= self.index_garbage()
            && self.room() < self.reclaim_below().max(wanted_room as i64)
    }

    /// How much log may be trimmed before the index is swept. A sweep rewrites all of the index, so it
    /// comes early only when the garbage is in the way.
    pub fn sweep_after(&self) -> u64 {
        let is_in_the_way = self.headroom() < self.capacity as i64 / 8
            || self.index_garbage() as i64 > self.reachable_room() / 4;
        if is_in_the_way { self.capacity / 32 } else { u64::MAX }
    }

    /// Describes the disk for an overview. `live_bytes` is what the last census found.
    pub fn describe(&self, live_bytes: Option<u64>) -> Disk {
        Disk {
            capacity_bytes: self.capacity,
            used_bytes: self.used.total(),
            headroom_bytes: self.headroom().max(0) as u64,
            live_bytes,
        }
    }
}

/// The most that this replica's data folder can hold: the configured size, or what the file system
/// allows if that is less.
#[derive(Default)]
pub struct OwnCapacity {
    pub bytes: u64,
    used: u64,
    next_measure: Duration,
}

impl OwnCapacity {
    pub fn refresh(&mut self, store: &Store, settings: &Settings, is_merging: bool, now: Duration) {
        let used = store.used_bytes();
        let has_shrunk = used.total() < std::mem::replace(&mut self.used, used.total());
        if has_shrunk || now >= self.next_measure {
            self.next_measure = now + MEASURE_PERIOD;
            // A file system that cannot be measured reports its own errors on writing.
            let free = store.free_bytes().unwrap_or(u64::MAX);
            let measured =
                settings.size_bytes.min(used.total().saturating_add(free)).min(MAX_CAPACITY);
            // The files that a running merge of the index has written look like another program's.
            let unseen = if is_merging { used.index } else { 0 };
            self.bytes = self.bytes.clamp(measured, measured.saturating_add(unseen));
        }
    }
}
