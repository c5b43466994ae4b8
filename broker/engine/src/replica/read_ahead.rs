//! Bringing old messages into the page cache shortly before they are due, so that firing seldom waits for
//! the disk. Reading ahead is only a hint: firing is right without it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use tminus_store::{LogReader, Result, ScheduleReader, Store, TimerKey, TopicId};

use crate::clock::Now;

/// How long before its due time a message is read, which is longer than the engine's longest sleep.
pub const READ_AHEAD_MS: u64 = 3000;
const PERIOD: Duration = Duration::from_millis(200);
/// The period while a topic has more due than one job covers, since firing may be about to catch up.
const BUSY_PERIOD: Duration = Duration::from_millis(50);
/// How far to read past the firing, in pages of all topics together. More could evict itself.
const WINDOW_PAGES: u64 = 32_768;
/// A burst of reads would hold up the log's syncs, so reads go a few at a time unless they are due this
/// soon.
const URGENT_MS: u64 = 1000;
const READS_PER_PAUSE: u64 = 16;
const PAUSE: Duration = Duration::from_millis(1);
const PAGE_BYTES: u64 = 4096;

/// How far each topic has been read ahead, and when the next job may start.
#[derive(Default)]
pub struct ReadAhead {
    marks: HashMap<TopicId, Mark>,
    is_running: bool,
    next: Duration,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    /// The last timer that has been read.
    read: Option<TimerKey>,
    /// Where the firing was, if the window from there is full.
    full_from: Option<TimerKey>,
}

/// One job of reading ahead, to run on another thread.
pub struct Prefetch {
    log: LogReader,
    index: ScheduleReader,
    until_ms: u64,
    /// Each topic, where its firing is, and how far it has been read.
    topics: Vec<(TopicId, TimerKey, Mark)>,
    is_cut_short: bool,
}

impl ReadAhead {
    /// Gives the next job, if one is due. `topics` are those that may have something due within
    /// [`READ_AHEAD_MS`].
    pub fn begin(
        &mut self,
        store: &Store,
        now: Now,
        topics: impl Iterator<Item = TopicId>,
    ) -> Option<Prefetch> {
        if self.is_running || now.steady < self.next {
            return None;
        }
        let oldest = store.segment_stats().iter().find(|segment| segment.pending_bytes > 0)?;
        if store.log().is_recent(oldest.start.offset) {
            return None;
        }
        let progress = |topic| {
            Some((
                topic,
                store.schedule().floor(topic)?,
                self.marks.get(&topic).copied().unwrap_or_default(),
            ))
        };
        let topics: Vec<_> = topics.filter_map(progress).collect();
        if topics.is_empty() {
            return None;
        }
        self.is_running = true;
        let log = store.log().clone();
        let index = store.schedule_reader();
        let until_ms = now.wall_ms() + READ_AHEAD_MS;
        Some(Prefetch { log, index, until_ms, topics, is_cut_short: false })
    }

    pub fn finish(&mut self, prefetch: Prefetch, now: Now) {
        self.marks = prefetch.topics.into_iter().map(|(topic, _, mark)| (topic, mark)).collect();
        self.is_running = false;
        self.next = now.steady + if prefetch.is_cut_short { BUSY_PERIOD } else { PERIOD };
    }
}

impl Prefetch {
    pub fn run(&mut self, pause: fn(Duration)) -> Result<()> {
        let share = (WINDOW_PAGES / self.topics.len() as u64).max(1);
        let mut reads = 0;
        for (topic, floor, mark) in &mut self.topics {
            if mark.full_from == Some(*floor) {
                self.is_cut_short = true;
                continue;
            }
            let mut pages = 0;
            self.index.by_due(*topic, *floor, self.until_ms, |timer| {
                if mark.read < Some(timer.order()) && !self.log.is_recent(timer.location) {
                    mark.read = Some(timer.order());
                    self.log.read_ahead(timer.location, timer.size as usize);
                    reads += 1;
                    if reads % READS_PER_PAUSE == 0
                        && timer.due_ms >= self.until_ms - READ_AHEAD_MS + URGENT_MS
                    {
                        pause(PAUSE);
                    }
                }
                pages += u64::from(timer.size).div_ceil(PAGE_BYTES);
                self.is_cut_short |= pages >= share;
                mark.full_from = (pages >= share).then_some(*floor);
                if pages >= share { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        Ok(())
    }
}
