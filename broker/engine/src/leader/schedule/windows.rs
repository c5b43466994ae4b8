//! Windows: each topic's next few seconds of timers, in memory, with their records in the page cache.
//!
//! Firing reads only windows, so it waits for neither the index nor the disk. A new timer that is due soon
//! goes straight into its window. The others are loaded from the index by a job, shortly before they are due.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{ControlFlow, Range};

use tminus_store::{LogReader, Result, ScheduleReader, Store, Timer, TimerKey, TopicId};

use super::timers::EndedTimers;

/// A window takes the timers that are due within this time.
const WINDOW_MS: u64 = 3000;
/// A window is loaded again when it ends within this time, which is longer than the engine's longest sleep.
const RELOAD_MS: u64 = 2000;
/// How far past its window a load looks for a topic's next timer. A scan passes over tombstones, so the
/// distance is limited. It doubles while loads find nothing.
const LOOK_AHEAD_MS: Range<u64> = 100..3_600_000;

/// Windows are measured in the pages of cache that their records take. More could evict one another.
const PAGE_BYTES: u32 = 4096;
const MAX_PAGES_IN_ALL: u64 = 65_536;
/// The limit on one window, which falls to the range's start while other windows take all the pages.
const WINDOW_PAGES: Range<u64> = 16..16_384;

/// The limits on one job, which its topics share. A job is short so that no topic waits long for the next.
const JOB_TOPICS: usize = 64;
const JOB_TIMERS: usize = 4096;
const JOB_COLD_READS: usize = 256;

const AFTER_ALL: TimerKey = (u64::MAX, u64::MAX);

/// The window of each topic that has pending messages.
#[derive(Default)]
pub struct Windows {
    by_topic: HashMap<TopicId, Window>,
    pages: u64,
    /// The topics that wait for a load, each with the time by which its timers count as due.
    wanted: VecDeque<(TopicId, u64)>,
    /// What has ended since the running job began, if one is running.
    ended: Option<EndedTimers>,
}

struct Window {
    timers: BTreeMap<TimerKey, Timer>,
    pages: u64,
    /// `timers` has every pending timer of the topic that comes before this due time and id, but for those set aside.
    end: TimerKey,
    /// The first of the due schedules that have been set aside for want of room, so that the timers behind them can fire.
    first_set_aside: Option<Timer>,
    load: Load,
    look_ahead_ms: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Idle,
    Wanted,
    /// A job is loading the timers up to this point. The window takes new timers up to there meanwhile, since
    /// the job may miss them.
    Running(TimerKey),
}

fn pages_of(timer: &Timer) -> u64 {
    timer.size.div_ceil(PAGE_BYTES).into()
}

impl Window {
    fn ending_at(end: TimerKey) -> Self {
        let look_ahead_ms = LOOK_AHEAD_MS.start;
        Self {
            timers: BTreeMap::new(),
            pages: 0,
            end,
            first_set_aside: None,
            load: Load::Idle,
            look_ahead_ms,
        }
    }

    /// The point before which the window takes new timers.
    fn reach(&self) -> TimerKey {
        if let Load::Running(reach) = self.load { reach } else { self.end }
    }

    fn add(&mut self, timer: Timer) {
        if self.timers.insert(timer.order(), timer).is_none() {
            self.pages += pages_of(&timer);
        }
    }

    /// Leaves the timers from `end` on to a later load.
    fn shorten(&mut self, end: TimerKey) {
        self.end = self.end.min(end);
        if let Load::Running(reach) = &mut self.load {
            *reach = end.min(*reach);
        }
        while let Some(last) = self.timers.last_entry().filter(|last| *last.key() >= end) {
            self.pages -= pages_of(&last.remove());
        }
    }
}

impl Windows {
    /// Begins with an empty window for each topic that has pending messages.
    pub fn new(store: &Store) -> Self {
        let schedule = store.schedule();
        let window = |topic: &TopicId| {
            (*topic, Window::ending_at(schedule.floor(*topic).unwrap_or_default()))
        };
        let by_topic = schedule.counts().by_topic.keys().map(window).collect();
        Self { by_topic, ..Self::default() }
    }

    /// Changes a topic's window, if it has one. `change` is also given the most pages that the window may have.
    fn change<T>(
        &mut self,
        topic: TopicId,
        change: impl FnOnce(&mut Window, u64) -> T,
    ) -> Option<T> {
        let window = self.by_topic.get_mut(&topic)?;
        let others = self.pages - window.pages;
        let max_pages = MAX_PAGES_IN_ALL.saturating_sub(others);
        let result = change(window, max_pages.clamp(WINDOW_PAGES.start, WINDOW_PAGES.end));
        self.pages = others + window.pages;
        Some(result)
    }

    /// Notes a new timer. Returns the time by which its topic must be served for it, unless the timer lies
    /// beyond the window, and will be found by a load that is planned already.
    pub fn insert(&mut self, timer: Timer, now_ms: u64) -> Option<u64> {
        // A topic that has no window has no other timer.
        let window = self.by_topic.entry(timer.topic).or_insert(Window::ending_at(AFTER_ALL));
        if timer.order() >= window.reach() {
            return None;
        }
        self.change(timer.topic, |window, max_pages| {
            if timer.due_ms > now_ms + WINDOW_MS {
                window.shorten(timer.order());
                return timer.due_ms - RELOAD_MS;
            }
            window.add(timer);
            while window.pages > max_pages
                && window.timers.len() > 1
                && let Some((&last, _)) = window.timers.last_key_value()
            {
                window.shorten(last);
            }
            timer.due_ms
        })
    }

    pub fn remove(&mut self, timer: Timer) {
        self.ended.iter_mut().for_each(|ended| ended.note(timer));
        self.change(timer.topic, |window, _| {
            window.pages -= window.timers.remove(&timer.order()).as_ref().map_or(0, pages_of);
        });
    }

    /// Leaves all of a topic's timers to a later load.
    pub fn empty(&mut self, topic: TopicId) {
        self.change(topic, |window, _| {
            if let Some((&first, _)) = window.timers.first_key_value() {
                window.shorten(first);
            }
        });
    }

    /// Takes a due schedule out of its window, until [`Self::take_back`].
    pub fn set_aside(&mut self, timer: Timer) {
        self.change(timer.topic, |window, _| {
            window.pages -= window.timers.remove(&timer.order()).as_ref().map_or(0, pages_of);
            let candidates = window.first_set_aside.into_iter().chain([timer]);
            window.first_set_aside = candidates.min_by_key(|it| it.order());
        });
    }

    pub fn first_set_aside(&self, topic: TopicId) -> Option<Timer> {
        self.by_topic.get(&topic)?.first_set_aside
    }

    /// Whether a topic's window has been loaded past a time.
    pub fn is_loaded_past(&self, topic: TopicId, time_ms: u64) -> bool {
        self.by_topic.get(&topic).is_some_and(|window| window.end.0 > time_ms)
    }

    /// Has the next load bring back what was set aside.
    pub fn take_back(&mut self, topic: TopicId) {
        self.change(topic, |window, _| {
            if let Some(first) = window.first_set_aside.take() {
                window.shorten(first.order());
            }
        });
    }

    /// Drops the window of a topic that has nothing pending.
    pub fn forget(&mut self, topic: TopicId) {
        self.pages -= self.by_topic.remove(&topic).map_or(0, |window| window.pages);
    }

    /// A topic's next timers, in order, with none missing between them.
    pub fn timers(&self, topic: TopicId) -> impl Iterator<Item = Timer> {
        let window = self.by_topic.get(&topic);
        window.into_iter().flat_map(|it| it.timers.range(..it.end)).map(|(_, timer)| *timer)
    }

    /// A due time and id that no pending timer of the topic comes before.
    pub fn floor(&self, topic: TopicId) -> Option<TimerKey> {
        let firsts = self.timers(topic).next().into_iter().chain(self.first_set_aside(topic));
        let first = firsts.map(|timer| timer.order()).min();
        first.into_iter().chain([self.by_topic.get(&topic)?.end]).min()
    }

    /// Asks for a load if the topic's window needs one, where timers count as due by `due_by_ms`. Returns
    /// when to ask again, unless that depends on a load or on firings.
    pub fn plan_load(&mut self, topic: TopicId, due_by_ms: u64) -> Option<u64> {
        let has_room = self.change(topic, |window, max_pages| window.pages <= max_pages / 2)?;
        let window = self.by_topic.get_mut(&topic)?;
        let load_at_ms = window.end.0.saturating_sub(RELOAD_MS);
        if window.load != Load::Idle || !has_room || window.end.0 == u64::MAX {
            return None;
        }
        if load_at_ms > due_by_ms {
            return Some(load_at_ms);
        }
        window.load = Load::Wanted;
        self.wanted.push_back((topic, due_by_ms));
        None
    }

    /// Takes the next job, if a topic waits for a load and no job is running.
    pub fn take_job(&mut self, store: &Store) -> Option<WindowLoads> {
        let mut loads = Vec::new();
        while self.ended.is_none()
            && loads.len() < JOB_TOPICS
            && let Some((topic, due_by_ms)) = self.wanted.pop_front()
        {
            let begin = |window: &mut Window, max_pages: u64| {
                if window.load != Load::Wanted {
                    return None;
                }
                let take_until_ms = due_by_ms.saturating_add(WINDOW_MS);
                let end = (take_until_ms.saturating_add(window.look_ahead_ms), 0);
                window.load = Load::Running(end);
                let max_pages = max_pages.saturating_sub(window.pages);
                let from = window.end;
                Some(WindowLoad { topic, from, take_until_ms, max_pages, timers: Vec::new(), end })
            };
            loads.extend(self.change(topic, begin).flatten());
        }
        if loads.is_empty() {
            return None;
        }
        self.ended = Some(EndedTimers::default());
        Some(WindowLoads { index: store.schedule_reader(), log: store.log().clone(), loads })
    }

    /// Takes in what a job has loaded, or nothing if it has failed.
    pub fn finish_job(&mut self, job: &WindowLoads, has_failed: bool) {
        let ended = self.ended.take().unwrap_or_default();
        for load in &job.loads {
            self.change(load.topic, |window, _| {
                let Load::Running(reach) = window.load else { return };
                window.load = Load::Idle;
                window.end = reach.min(if has_failed { load.from } else { load.end });
                load.timers.iter().filter(|it| !ended.has(**it)).for_each(|it| window.add(*it));
                window.shorten(window.end);
                window.look_ahead_ms = match load.timers.is_empty() {
                    true => (window.look_ahead_ms * 2).min(LOOK_AHEAD_MS.end),
                    false => LOOK_AHEAD_MS.start,
                };
            });
        }
    }
}

/// A job that reads some topics' next timers from the index, and their records into the page cache.
pub struct WindowLoads {
    index: ScheduleReader,
    log: LogReader,
    loads: Vec<WindowLoad>,
}

struct WindowLoad {
    topic: TopicId,
    from: TimerKey,
    take_until_ms: u64,
    max_pages: u64,
    timers: Vec<Timer>,
    /// Where the scan is to stop. Once it has run, `timers` has all that is pending from `from` up to here.
    end: TimerKey,
}

impl WindowLoads {
    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.loads.iter().map(|load| load.topic)
    }

    pub fn run(&mut self) -> Result<()> {
        let max_timers = JOB_TIMERS / self.loads.len();
        let max_cold_reads = JOB_COLD_READS / self.loads.len();
        for load in &mut self.loads {
            let mut pages = 0;
            let mut cold_reads = 0;
            self.index.by_due(load.topic, load.from, load.end.0, |timer| {
                let is_full = load.timers.len() == max_timers
                    || cold_reads == max_cold_reads
                    || pages > load.max_pages;
                if is_full || timer.due_ms > load.take_until_ms {
                    load.end = timer.order();
                    return ControlFlow::Break(());
                }
                pages += pages_of(&timer);
                cold_reads += usize::from(!self.log.is_recent(timer.location));
                load.timers.push(timer);
                ControlFlow::Continue(())
            })?;
        }
        let timers = self.loads.iter().flat_map(|load| &load.timers);
        self.log.warm(timers.map(|timer| (timer.location, timer.size)));
        Ok(())
    }
}
