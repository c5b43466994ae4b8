//! The store as it was at one moment, for work on another thread that looks at every queue.

use std::ops::Range;

use crate::consume_queue::ConsumeQueues;
use crate::index::Index;
use crate::{
    Catalog, LogReader, QueueId, QueueReader, ScheduleIndex, ScheduleReader, SegmentStats, Store,
};

/// A snapshot of the store. A view keeps the log's files open, so their space is not free until it is
/// dropped.
pub struct StoreView {
    pub catalog: Catalog,
    pub segment_stats: Vec<SegmentStats>,
    pub schedule: ScheduleIndex,
    /// The offsets of the log that were committed, applied and not trimmed.
    pub readable: Range<u64>,
    pub log: LogReader,
    queues: ConsumeQueues,
    index: Index,
}

impl Store {
    /// Takes a view, which costs a copy of the catalog, and reads nothing from the disk.
    pub fn view(&self) -> StoreView {
        StoreView {
            catalog: self.catalog.clone(),
            segment_stats: self.segment_stats.0.clone(),
            schedule: self.schedule.clone(),
            readable: self.readable(),
            log: self.applied_log(),
            queues: self.queues.clone(),
            index: self.index.clone(),
        }
    }
}

impl StoreView {
    /// The queues that hold a message, in order.
    pub fn queue_ids(&self) -> impl ExactSizeIterator<Item = QueueId> {
        self.queues.ids()
    }

    /// Works like [`Store::queue_offsets`], as of this view.
    pub fn queue_offsets(&self, queue: QueueId) -> Range<u64> {
        self.queues.retained(queue, self.catalog.stated_offsets(queue))
    }

    /// The offsets of each queue that has ever had a message, in order. For many queues this is far quicker
    /// than [`Self::queue_offsets`].
    pub fn all_queue_offsets(&self) -> impl Iterator<Item = (QueueId, Range<u64>)> {
        self.queues.all_retained(self.catalog.stated_queues())
    }

    /// The messages of a queue before this offset have been relocated.
    pub fn relocated_end(&self, queue: QueueId) -> u64 {
        self.queues.relocated_end(queue)
    }

    /// Works like [`Store::queue`], as of this view.
    pub fn queue(&self, queue: QueueId, wanted: Range<u64>) -> QueueReader {
        let stated = self.catalog.stated_offsets(queue);
        self.queues.reader(queue, stated, wanted, &self.index, self.readable.end)
    }

    /// Unlike the rest of the view, the schedule index goes on changing.
    pub fn schedule_reader(&self) -> ScheduleReader {
        self.schedule.reader(&self.index)
    }
}
