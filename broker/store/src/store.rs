//! The log and all that is derived from it. `apply` is the only way that the derived part changes.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use tminus_protocol::message::Message;
use tminus_protocol::properties;

use crate::checkpoint::Progress;
use crate::consume_queue::ConsumeQueues;
use crate::disk::Disk;
use crate::error::During;
use crate::index::Index;
use crate::key_index::{KeyIndex, KeySearch};
use crate::metadata::Metadata;
use crate::spans::Spans;
use crate::timer_windows::TimerWindows;
use crate::{
    Catalog, CommitLog, Entry, Error, FORMAT_LEVEL, LogReader, Outcome, Position, QueueEntry,
    QueueId, QueueReader, Record, Result, ScheduleIndex, ScheduleReader, Span, StateFile, Timer,
    TopicId,
};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A log file is closed once it is this large.
    pub segment_bytes: u64,
    /// How much log a restart may have to replay.
    pub checkpoint_bytes: u64,
}

pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) options: Options,
    pub(crate) state: Arc<StateFile>,
    pub(crate) log: CommitLog,
    pub(crate) index: Index,
    pub(crate) start: Position,
    pub(crate) applied: Position,
    pub(crate) is_whole: bool,
    /// Where the last applied entry begins.
    pub(crate) last_entry: u64,
    pub(crate) catalog: Catalog,
    pub(crate) queues: ConsumeQueues,
    pub(crate) keys: KeyIndex,
    pub(crate) schedule: ScheduleIndex,
    pub(crate) windows: TimerWindows,
    pub(crate) spans: Spans,
    pub(crate) progress: Progress,
}

impl Store {
    /// Applies the next committed entry, for live traffic and recovery alike. `observe` sees each
    /// record, and the catalog as it was before that record.
    pub fn apply(
        &mut self,
        entry: &Entry,
        mut observe: impl FnMut(&Record, &Catalog),
    ) -> Result<()> {
        assert_eq!(entry.offset, self.applied.offset, "entries are applied in order");
        if self.spans.0.is_empty() || self.log.segments().starts_file(entry.offset) {
            self.spans.begin(self.applied, self.queues.position);
        }
        for item in entry.iter() {
            let (offset, size, record) = item?;
            observe(&record, &self.catalog);
            self.apply_record(offset, size, &record)?;
        }
        (self.last_entry, self.applied) = (entry.offset, entry.end());
        Ok(())
    }

    fn apply_record(&mut self, location: u64, size: u32, record: &Record) -> Result<()> {
        self.catalog.apply(record);
        // A replay of a trimmed log meets the ends of timers whose beginnings it never saw.
        if let Some(timer) = record.ends().filter(|timer| timer.location >= self.start.offset) {
            self.schedule.remove(&self.index, timer);
            match self.schedule.floor(timer.topic) {
                Some(_) => self.windows.remove(timer),
                None => self.windows.forget(timer.topic),
            }
            self.spans.add_live(timer.location, -i64::from(timer.size));
        }
        match *record {
            Record::Message { topic, message, ends } => {
                let (entry, keys) = self.index_message(topic, location, size, &message);
                self.queues.push(QueueId(topic, message.queue_id), message.queue_offset, entry)?;
                self.spans.note_stored(message.store_ms);
                if let Some(timer) = ends {
                    let timer = Timer { location, size, ..timer };
                    ScheduleIndex::settle(&self.index, timer, Outcome::Delivered, keys);
                }
            }
            Record::Parked { topic, due_ms, level, message, ends } => {
                let id = ends.map_or(location, |timer| timer.id);
                let timer = Timer { location, size, level, topic, due_ms, id };
                let (_, keys) = self.index_message(topic, location, size, &message);
                self.schedule.insert(&self.index, timer, keys);
                self.windows.insert(timer);
                self.spans.add_live(location, size.into());
                if ends.is_none() {
                    self.spans.note_stored(message.store_ms);
                }
            }
            Record::Withdrawn { outcome, at_ms, keys, ends } => {
                ScheduleIndex::settle(&self.index, Timer { location, size, ..ends }, outcome, keys);
                self.spans.note_stored(at_ms);
            }
            Record::Metadata(Metadata::Trim(start)) if start.offset > self.start.offset => {
                self.queues.trim(start.offset, &self.index)?;
                self.spans.trim(start);
                (self.start, self.index.log_start) = (start, start.offset);
                self.is_whole = true;
                // A follower's files end elsewhere than its leader's, and a quiet one's may never fill.
                if self.log.end() - self.log.segments().last_file_bytes() < start.offset {
                    self.log.close_segment();
                }
            }
            Record::Metadata(Metadata::Trim(start)) => self.is_whole |= start == self.start,
            Record::Metadata(Metadata::TopicDeleted { id }) => self.queues.delete_topic(id),
            Record::Metadata(Metadata::Shard(shard)) if shard.format > FORMAT_LEVEL => {
                return Err(Error::Newer(format!("format level {}", shard.format)));
            }
            Record::Metadata(_) => {}
        }
        Ok(())
    }

    /// Notes a message under each of its keys, and returns its entry for a queue, and its `KEYS`.
    fn index_message<'a>(
        &mut self,
        topic: TopicId,
        location: u64,
        size: u32,
        message: &Message<'a>,
    ) -> (QueueEntry, &'a str) {
        let mut entry = QueueEntry { location, size, tag_hash: 0, store_ms: message.store_ms };
        let (mut unique_key, mut keys) = ("", "");
        for (name, value) in properties::iter(message.properties) {
            match name {
                properties::TAGS => entry.tag_hash = properties::tag_hash(value),
                properties::UNIQ_KEY => unique_key = value,
                properties::KEYS => keys = value,
                _ => {}
            }
        }
        self.keys.insert(topic, properties::keys(unique_key).chain(properties::keys(keys)), entry);
        (entry, keys)
    }

    pub fn state(&self) -> &Arc<StateFile> {
        &self.state
    }

    pub fn log(&self) -> &LogReader {
        self.log.reader()
    }

    pub fn log_mut(&mut self) -> &mut CommitLog {
        &mut self.log
    }

    /// The offsets that readers may see: committed, applied and not trimmed.
    pub fn readable(&self) -> Range<u64> {
        self.start.offset..self.applied.offset
    }

    pub fn start(&self) -> Position {
        self.start
    }

    /// A log that begins at a cut lacks metadata and pending messages until that cut's `Trim`.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The applied part of the log. The rest may be cut off while another thread reads.
    pub fn applied_log(&self) -> LogReader {
        self.log().up_to(self.applied.offset)
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans.0
    }

    /// The queue offsets that can be read. It ends at the offset that the next message will get.
    pub fn queue_offsets(&self, queue: QueueId) -> Range<u64> {
        let next = self.catalog.next_offset(queue);
        self.queues.retained(queue).map_or(next..next, |(offsets, _)| offsets)
    }

    /// Where the oldest retained message of a queue is.
    pub fn queue_first_location(&self, queue: QueueId) -> Option<u64> {
        self.queues.retained(queue).map(|(_, location)| location)
    }

    /// A reader for as much of `wanted` as can be read.
    pub fn queue(&self, queue: QueueId, wanted: Range<u64>) -> QueueReader {
        self.queues.reader(queue, wanted, &self.index)
    }

    /// A search for the records of a topic that have a key, and were stored within some time.
    pub fn search(&self, topic: TopicId, key: &str, store_ms: RangeInclusive<u64>) -> KeySearch {
        self.keys.search((topic, key), store_ms, (&self.index, &self.queues.files))
    }

    pub fn schedule(&self) -> &ScheduleIndex {
        &self.schedule
    }

    pub fn schedule_reader(&self) -> ScheduleReader {
        ScheduleReader(self.index.clone())
    }

    /// Visits a topic's pending timers that are due before `until_ms`, in order.
    pub fn scan_due(
        &mut self,
        topic: TopicId,
        until_ms: u64,
        visit: impl FnMut(Timer) -> ControlFlow<()>,
    ) -> Result<()> {
        if let Some(floor) = self.schedule.floor(topic) {
            let floor =
                self.windows.scan(&self.schedule_reader(), (topic, floor), until_ms, visit)?;
            self.schedule.raise_floor(topic, floor);
        }
        Ok(())
    }

    /// What the files take, counting those that wait to be deleted and entries still in memory.
    pub fn used_bytes(&self) -> u64 {
        let log = self.log.end() - self.log.segments().start() + self.progress.expired_bytes;
        let queues =
            self.queues.position - self.queues.files.start() + self.queues.unsealed_bytes();
        log + queues + self.keys.unsealed_bytes() + self.index_bytes()
    }

    pub fn index_bytes(&self) -> u64 {
        self.index.map.disk_bytes() + self.index.map.unsealed_bytes()
    }

    /// What the file system has left.
    pub fn free_bytes(&self) -> Result<u64> {
        self.disk.free_bytes().during("measure", "the free space")
    }
}
