//! Each topic's next few timers, in memory, since a seek in the index costs more than a firing.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use crate::{Result, ScheduleReader, Timer, TimerKey, TopicId};

/// A load takes, and a window keeps, this many timers at most, and none this long after its first.
const LOAD_TIMERS: usize = 256;
const LOAD_MS: u64 = 100;

/// Each topic's window, which caches its next pending timers.
#[derive(Default)]
pub(crate) struct TimerWindows(HashMap<TopicId, Window>);

/// Every pending timer of a topic that comes before `end`.
struct Window {
    timers: BTreeMap<TimerKey, Timer>,
    end: TimerKey,
}

impl TimerWindows {
    pub fn insert(&mut self, timer: Timer) {
        let Some(window) = self.0.get_mut(&timer.topic).filter(|window| timer.order() < window.end)
        else {
            return;
        };
        window.timers.insert(timer.order(), timer);
        while let (Some(first), Some(last)) =
            (window.timers.keys().next(), window.timers.keys().next_back())
            && (window.timers.len() > LOAD_TIMERS || last.0 > first.0 + LOAD_MS)
        {
            window.end = *last;
            window.timers.pop_last();
        }
    }

    pub fn remove(&mut self, timer: Timer) {
        if let Some(window) = self.0.get_mut(&timer.topic) {
            window.timers.remove(&timer.order());
        }
    }

    pub fn forget(&mut self, topic: TopicId) {
        self.0.remove(&topic);
    }

    /// Visits a topic's timers that are due before `until_ms`, in order. None comes before `floor`.
    /// Returns a new floor.
    pub fn scan(
        &mut self,
        index: &ScheduleReader,
        (topic, floor): (TopicId, TimerKey),
        until_ms: u64,
        mut visit: impl FnMut(Timer) -> ControlFlow<()>,
    ) -> Result<TimerKey> {
        let window =
            self.0.entry(topic).or_insert_with(|| Window { timers: BTreeMap::new(), end: floor });
        let mut from = (0, 0);
        loop {
            let mut timers =
                window.timers.range(from..).take_while(|(order, _)| order.0 < until_ms);
            if timers.try_for_each(|(_, timer)| visit(*timer)).is_break()
                || window.end.0 >= until_ms
            {
                return Ok(window.timers.keys().next().copied().unwrap_or(window.end));
            }
            from = window.end;
            window.load(index, topic, until_ms.saturating_add(LOAD_MS))?;
        }
    }
}

impl Window {
    fn load(&mut self, index: &ScheduleReader, topic: TopicId, until_ms: u64) -> Result<()> {
        let mut loaded = Vec::<Timer>::new();
        let mut end = (until_ms, 0);
        index.by_due(topic, self.end, until_ms, |timer| {
            if loaded.len() == LOAD_TIMERS
                || loaded.first().is_some_and(|first| timer.due_ms > first.due_ms + LOAD_MS)
            {
                end = timer.order();
                return ControlFlow::Break(());
            }
            loaded.push(timer);
            ControlFlow::Continue(())
        })?;
        self.timers.extend(loaded.into_iter().map(|timer| (timer.order(), timer)));
        self.end = end;
        Ok(())
    }
}
