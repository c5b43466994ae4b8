//! Relocation: copying what is retained before a trim point to the log's end, a batch at a time.
//!
//! A worker thread lists each batch and reads it into the page cache. The engine then reads it again, which
//! is quick, and copies what is still wanted by then.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use tminus_store::metadata::Due;
use tminus_store::{
    Error, QueueEntry, QueueId, Record, Result, ScheduleReader, SegmentStats, Settled, StoreView,
    Timer, TopicId,
};
use tracing::error;

use super::starts::count_unreadable;
use crate::budget::Budget;
use crate::leader::context::Context;
use crate::leader::proposals::NameHash;
use crate::leader::schedule::timer_ops::{Met, Room, TimerOps};
use crate::leader::schedule::timers::{EndedTimers, rewrite_timer, with_pending, with_record};

const MAX_BATCH_BYTES: u64 = 512 << 10;
const BATCH_RECORDS: usize = 1024;
/// How many of the schedule index's entries a batch looks through. Many may be of settled messages.
const BATCH_OFFSETS: usize = 4096;
/// What the record of a remembered name takes besides the name.
const NAME_RECORD_BYTES: u64 = 48;

/// What is left to relocate for one trim. The whole value goes to a worker thread to list each batch.
pub struct Relocation {
    view: StoreView,
    trim_point: u64,
    unlisted: VecDeque<(QueueId, Range<u64>)>,
    /// The stretch of the log whose pending messages are not listed yet.
    unlisted_timers: Range<u64>,
    /// The same for the names that are remembered past `now_ms`.
    unlisted_names: Range<u64>,
    now_ms: u64,
    pub(super) batch: Batch,
}

/// The records that have been listed, and that the engine is to copy next.
pub(super) struct Batch {
    /// A batch is limited because it is one entry, and a segment that it made much larger would be costly
    /// to trim.
    max_bytes: u64,
    /// The queued messages, in the order of their offsets, so that a queue's relocated messages are always
    /// its first.
    queued: VecDeque<(QueueId, u64, QueueEntry)>,
    timers: VecDeque<Timer>,
    names: Vec<(TopicId, String, Settled)>,
}

impl Relocation {
    pub(super) fn new(
        view: StoreView,
        trim_point: u64,
        queued: Vec<(QueueId, Range<u64>)>,
        segment_bytes: u64,
        now_ms: u64,
    ) -> Self {
        let max_bytes = MAX_BATCH_BYTES.min(segment_bytes / 2);
        let from_first = |has_some: &dyn Fn(&SegmentStats) -> bool| {
            let first = view.segment_stats.iter().find(|segment| has_some(segment));
            first.map_or(trim_point, |segment| segment.start.offset.min(trim_point))..trim_point
        };
        Self {
            unlisted: queued.into(),
            unlisted_timers: from_first(&|segment| segment.pending_bytes > 0),
            unlisted_names: from_first(&|segment| segment.remembered_names(now_ms).bytes > 0),
            now_ms,
            batch: Batch {
                max_bytes,
                queued: VecDeque::new(),
                timers: VecDeque::new(),
                names: Vec::new(),
            },
            view,
            trim_point,
        }
    }

    pub(super) fn is_all_listed(&self) -> bool {
        self.unlisted.is_empty()
            && self.unlisted_timers.is_empty()
            && self.unlisted_names.is_empty()
    }

    /// Lists the next batch, and reads it into the page cache. After a failure this can be called again.
    pub fn run(&mut self) -> Result<()> {
        let records = match self.unlisted.is_empty() {
            true if self.unlisted_timers.is_empty() => return self.list_names(),
            true => self.list_timers()?,
            false => self.list_queued()?,
        };
        self.view.log.warm(records.into_iter());
        Ok(())
    }

    fn list_timers(&mut self) -> Result<Vec<(u64, u32)>> {
        let (timers, end) = pending(
            &self.view.schedule_reader(),
            self.unlisted_timers.clone(),
            self.batch.max_bytes,
        )?;
        self.batch.timers = timers.into();
        self.unlisted_timers.start = end;
        Ok(self.batch.timers.iter().map(|timer| (timer.location, timer.size)).collect())
    }

    /// Lists remembered names. The index has all that their records say, so the log is not read.
    fn list_names(&mut self) -> Result<()> {
        let mut names = Vec::new();
        let mut bytes = 0;
        let mut visited = 0;
        let mut end = self.unlisted_names.end;
        let offsets = self.unlisted_names.clone();
        self.view.schedule_reader().names_by_location(offsets, self.now_ms, |offset, live| {
            if bytes >= self.batch.max_bytes
                || names.len() == BATCH_RECORDS
                || visited == BATCH_OFFSETS
            {
                end = offset;
                return ControlFlow::Break(());
            }
            visited += 1;
            bytes += live.map_or(0, |(_, name, _)| NAME_RECORD_BYTES + name.len() as u64);
            names.extend(live.map(|(topic, name, settled)| (topic, name.to_owned(), settled)));
            ControlFlow::Continue(())
        })?;
        self.batch.names = names;
        self.unlisted_names.start = end;
        Ok(())
    }

    fn list_queued(&mut self) -> Result<Vec<(u64, u32)>> {
        let Batch { queued, max_bytes, .. } = &mut self.batch;
        let mut bytes = 0;
        let is_full = |count, bytes| count >= BATCH_RECORDS || bytes >= *max_bytes;
        while !is_full(queued.len(), bytes)
            && let Some((queue, offsets)) = self.unlisted.front_mut()
        {
            let part = offsets.start..offsets.end.min(offsets.start + BATCH_RECORDS as u64);
            let entries = self.view.queue(*queue, part.clone()).entries()?;
            if entries.len() < part.count() {
                return Err(Error::Index(format!(
                    "{queue:?} lacks the entry of a retained message"
                )));
            }
            for entry in entries {
                if is_full(queued.len(), bytes) {
                    break;
                }
                if entry.location < self.trim_point {
                    bytes += u64::from(entry.size);
                    queued.push_back((*queue, offsets.start, entry));
                }
                offsets.start += 1;
            }
            self.unlisted.pop_front_if(|(_, offsets)| offsets.is_empty());
        }
        Ok(queued.iter().map(|(.., entry)| (entry.location, entry.size)).collect())
    }
}

/// Finds about a batch of the messages that are pending in a stretch of the log, and where the rest begin.
fn pending(
    index: &ScheduleReader,
    offsets: Range<u64>,
    max_bytes: u64,
) -> Result<(Vec<Timer>, u64)> {
    let mut timers = Vec::new();
    let mut bytes = 0;
    let mut visited = 0;
    let mut end = offsets.end;
    index.by_location(offsets, |offset, timer| {
        if bytes >= max_bytes || timers.len() == BATCH_RECORDS || visited == BATCH_OFFSETS {
            end = offset;
            return ControlFlow::Break(());
        }
        visited += 1;
        bytes += timer.map_or(0, |timer| u64::from(timer.size));
        timers.extend(timer);
        ControlFlow::Continue(())
    })?;
    Ok((timers, end))
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.timers.is_empty() && self.names.is_empty()
    }

    /// Proposes the copies. `ended` is what has ended since the batch began to be listed. After [`Error::Io`],
    /// the batch keeps what is left.
    pub fn copy(
        &mut self,
        cx: &mut Context,
        timer_ops: &mut TimerOps,
        ended: &EndedTimers,
    ) -> Result<()> {
        while let Some(&(queue, offset, entry)) = self.queued.front() {
            if cx.proposals.catalog().topic_by_id(queue.0).is_some() {
                copy_queued(cx, queue, offset, entry)?;
            }
            self.queued.pop_front();
        }
        for (topic, name, settled) in self.names.drain(..) {
            // Any other name has a newer record, or is getting one.
            if ended.is_name_untouched(cx, NameHash::of(topic, &name))
                && cx.proposals.catalog().topic_by_id(topic).is_some()
            {
                cx.proposals.write(&Record::Remembered { topic, name: &name, settled });
                cx.proposals.may_close_entry();
            }
        }
        // The batch is limited already, so the budget pays only for the timer operations that it meets.
        let mut budget = Budget::new();
        while !budget.is_spent()
            && let Some(&timer) = self.timers.front()
        {
            // Any other timer has left this stretch of the log, or is leaving it.
            if ended.is_untouched(cx, timer) {
                with_pending(cx, timer, |cx, message| {
                    let met = timer_ops.meet(cx, timer, message, Room::Reserved, &mut budget);
                    let location = cx.proposals.next_offset();
                    if met != Met::Changed {
                        let due = Due { due_ms: timer.due_ms, level: timer.level };
                        rewrite_timer(cx, timer.topic, timer, due, message);
                    }
                    if met == Met::MustWait {
                        timer_ops.follow_copy(cx, timer, &message, location);
                    }
                })?;
            }
            self.timers.pop_front();
        }
        Ok(())
    }
}

fn copy_queued(cx: &mut Context, queue: QueueId, offset: u64, entry: QueueEntry) -> Result<()> {
    let unreadable = Record::Unreadable { queue, offset, store_ms: entry.store_ms };
    let copy = |cx: &mut Context, record: Record| {
        cx.proposals.write(&match record {
            Record::Message { topic, message, ends: fired_by }
            | Record::Relocated { topic, message, fired_by }
                if (QueueId(topic, message.queue_id), message.queue_offset) == (queue, offset) =>
            {
                Record::Relocated { topic, message, fired_by }
            }
            record if record == unreadable => record,
            _ => return false,
        });
        true
    };
    if let Some(cause) = with_record(cx, entry.location, entry.size, copy)? {
        let topic = cx.store.catalog().topic_by_id(queue.0).map(|topic| topic.name.as_str());
        error!(topic, queue = queue.1, offset, "a queued message is lost: {cause}");
        cx.proposals.write(&unreadable);
        count_unreadable(cx, queue, offset);
    }
    cx.proposals.may_close_entry();
    Ok(())
}
