//! The log and all that is derived from it. `apply` is the only way that the derived part changes.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_protocol::timer_name::PendingName;

use crate::checkpoint::Progress;
use crate::consume_queue::ConsumeQueues;
use crate::disk::Disk;
use crate::error::During;
use crate::index::Index;
use crate::key_index::{KeyIndex, KeySearch};
use crate::metadata::{Metadata, Trim};
use crate::segment_stats::SegmentStatsList;
use crate::{
    Catalog, CommitLog, Entry, Error, FORMAT_LEVEL, LogReader, Outcome, Position, QueueEntry,
    QueueId, QueueReader, Record, RelocationIndex, Result, ScheduleIndex, ScheduleReader,
    SegmentStats, StateFile, Timer, TimerKey, TopicId, name_index, relocation_index,
};

/// The factor is FNV's prime. Replicas of different versions compare their checksums, so it must never
/// change.
const CHECKSUM_FACTOR: u64 = 0x100_0000_01b3;

/// The sizes that tune a store.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A segment is closed once it is this large.
    pub segment_bytes: u64,
    /// How much log a restart may have to replay.
    pub checkpoint_bytes: u64,
}

/// What a store's files take, counting those that wait to be deleted and entries still in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsedBytes {
    pub log: u64,
    /// The consume queues and the key index, which shrink with the log.
    pub queues: u64,
    /// The ordered map, which needs as much again while it is merged.
    pub index: u64,
    pub checkpoints: u64,
}

impl UsedBytes {
    pub fn total(&self) -> u64 {
        self.log + self.queues + self.index + self.checkpoints
    }
}

/// What the indexes take from a message's properties.
struct Indexed<'a> {
    entry: QueueEntry,
    keys: Cow<'a, str>,
    name: Option<PendingName<'a>>,
    has_moved: bool,
}

/// One replica's data: the commit log, and the catalog and indexes as of the last applied entry.
pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) options: Options,
    pub(crate) state: Arc<StateFile>,
    pub(crate) log: CommitLog,
    pub(crate) index: Index,
    pub(crate) start: Position,
    pub(crate) applied: Position,
    pub(crate) is_complete: bool,
    pub(crate) checksum: u64,
    pub(crate) format_level: u32,
    /// Where the last trim said that a whole snapshot of the metadata begins.
    pub(crate) snapshot_at: Option<u64>,
    /// Where the last applied entry begins.
    pub(crate) last_entry: u64,
    pub(crate) catalog: Catalog,
    pub(crate) queues: ConsumeQueues,
    pub(crate) keys: KeyIndex,
    pub(crate) schedule: ScheduleIndex,
    pub(crate) segment_stats: SegmentStatsList,
    pub(crate) progress: Progress,
}

impl Store {
    /// Applies the next committed entry, for live traffic and recovery alike. `observe` sees each
    /// record, the timer that it begins if any, and the catalog as it was before that record.
    pub fn apply(
        &mut self,
        entry: &Entry,
        mut observe: impl FnMut(&Record, Option<Timer>, &Catalog),
    ) -> Result<()> {
        assert_eq!(entry.offset, self.applied.offset, "entries are applied in order");
        if self.segment_stats.0.is_empty() || self.log.segments().starts_file(entry.offset) {
            self.segment_stats.begin(self.applied, self.queues.position);
        }
        for item in entry.iter() {
            let (offset, size, record) = item?;
            observe(&record, record.begins(offset, size), &self.catalog);
            self.checksum = match record {
                Record::Metadata(Metadata::Trim(_)) => 0,
                _ => self.checksum.wrapping_mul(CHECKSUM_FACTOR),
            } ^ u64::from(entry.record_checksum(offset));
            self.apply_record(offset, size, &record)?;
        }
        self.last_entry = entry.offset;
        self.applied = entry.end();
        Ok(())
    }

    fn apply_record(&mut self, location: u64, size: u32, record: &Record) -> Result<()> {
        match record.format_level() {
            level @ ..=FORMAT_LEVEL => self.format_level = self.format_level.max(level),
            level => return Err(Error::Newer(format!("format level {level}"))),
        }
        self.catalog.apply(record);
        // A replay of a trimmed log meets the ends of timers whose beginnings it never saw.
        if let Some(timer) = record.ends().filter(|timer| timer.location >= self.start.offset) {
            self.schedule.remove(&self.index, timer);
            self.segment_stats.add_pending(timer.location, -i64::from(timer.size));
        }
        match *record {
            Record::Message { topic, message, ends } => {
                let Indexed { entry, keys, .. } =
                    self.index_message(topic, location, size, &message);
                self.queues.push(QueueId(topic, message.queue_id), message.queue_offset, entry)?;
                self.segment_stats.note_stored(message.store_ms);
                if let Some(timer) = ends {
                    let timer = Timer { location, size, ..timer };
                    self.schedule.settle(&self.index, timer, Outcome::Delivered, &keys);
                }
            }
            Record::Delayed { topic, message, ends, .. } => {
                let timer = record.begins(location, size).expect("the record is a delayed message");
                let Indexed { keys, name, has_moved, .. } =
                    self.index_message(topic, location, size, &message);
                self.schedule.insert(&self.index, timer, &keys, ends);
                name.into_iter().for_each(|name| name_index::set_pending(&self.index, timer, name));
                self.segment_stats.add_pending(location, size.into());
                // A copy and a moved message keep an old store time, which says nothing of this segment's age.
                if ends.is_none() && !has_moved {
                    self.segment_stats.note_stored(message.store_ms);
                }
            }
            Record::Discarded { outcome, at_ms, keys, ends } => {
                self.schedule.settle(&self.index, Timer { location, size, ..ends }, outcome, keys);
                self.segment_stats.note_stored(at_ms);
            }
            Record::Relocated { topic, message, fired_by } => {
                let Indexed { entry, keys, .. } =
                    self.index_message(topic, location, size, &message);
                let queue = QueueId(topic, message.queue_id);
                let id = message.log_offset;
                relocation_index::insert(&self.index, queue, message.queue_offset, id, entry);
                self.queues.note_relocated(queue, message.queue_offset, id);
                if let Some(timer) = fired_by {
                    let timer = Timer { location, size, ..timer };
                    ScheduleIndex::keep_outcome(&self.index, timer, id, Outcome::Delivered, &keys);
                }
            }
            Record::Unreadable { queue, offset, store_ms } => {
                let entry = QueueEntry { location, size, tag_hash: 0, store_ms };
                relocation_index::insert(&self.index, queue, offset, location, entry);
                self.queues.note_relocated(queue, offset, location);
            }
            Record::Remembered { topic, name, settled } => {
                name_index::set_settled(&self.index, topic, name, location, settled);
                self.segment_stats.note_remembered(size, settled.until_ms);
            }
            Record::Metadata(Metadata::Trim(trim)) => self.trim(trim)?,
            Record::Metadata(Metadata::Queues { ref start, .. }) => {
                start.iter().for_each(|(queue, start)| self.queues.note_start(*queue, *start));
            }
            Record::Metadata(Metadata::TopicDeleted { id }) => self.queues.delete_topic(id),
            Record::Metadata(_) => {}
        }
        Ok(())
    }

    fn trim(&mut self, Trim { point, snapshot_at }: Trim) -> Result<()> {
        // A replay from a trim point meets the records of earlier trims.
        if point.offset < self.start.offset {
            return Ok(());
        }
        self.is_complete = true;
        self.snapshot_at = snapshot_at;
        if point.offset > self.start.offset {
            if snapshot_at.is_none() {
                self.queues.trim(point.offset, &self.index)?;
            }
            self.segment_stats.trim(point);
            self.start = point;
            self.index.log_start = point.offset;
            // A follower's segments end elsewhere than its leader's, and a quiet one's may never fill.
            if self.log.end() - self.log.segments().last_file_bytes() < point.offset {
                self.log.close_segment();
            }
        }
        Ok(())
    }

    /// Notes a message under each of its keys, and returns what the other indexes need of it.
    fn index_message<'a>(
        &mut self,
        topic: TopicId,
        location: u64,
        size: u32,
        message: &Message<'a>,
    ) -> Indexed<'a> {
        let mut entry = QueueEntry { location, size, tag_hash: 0, store_ms: message.store_ms };
        let mut unique_key = "";
        let mut keys = "";
        let mut former_ids = None;
        let mut pending_name = None;
        for (name, value) in properties::iter(message.properties) {
            match name {
                properties::TAGS => entry.tag_hash = properties::tag_hash(value),
                properties::UNIQ_KEY => unique_key = value,
                properties::KEYS => keys = value,
                properties::FORMER_IDS => former_ids = Some(value),
                properties::PENDING_NAME => pending_name = PendingName::parse(value),
                _ => {}
            }
        }
        self.keys.insert(topic, properties::keys(unique_key).chain(properties::keys(keys)), entry);
        Indexed {
            entry,
            keys: properties::index_keys(keys, former_ids),
            name: pending_name,
            has_moved: former_ids.is_some(),
        }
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

    /// Whether the log is complete. One that begins at a trim point lacks metadata and pending messages
    /// until it reaches that point's `Trim`.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// A checksum of the records from the last `Trim` to the applied position. Every complete log has those
    /// records, wherever it starts, so replicas can compare the checksum.
    pub fn checksum(&self) -> Option<u64> {
        self.is_complete.then_some(self.checksum)
    }

    /// A reader of only the applied part of the log. The rest may be truncated while another thread reads.
    pub fn applied_log(&self) -> LogReader {
        self.log().up_to(self.applied.offset)
    }

    /// The format level that a program must read to open this log.
    pub fn format_level(&self) -> u32 {
        self.format_level
    }

    /// Where a whole snapshot of the metadata begins. A trim up to there needs no new one.
    pub fn snapshot_at(&self) -> Option<u64> {
        self.snapshot_at
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn segment_stats(&self) -> &[SegmentStats] {
        &self.segment_stats.0
    }

    pub fn largest_segment_bytes(&self) -> u64 {
        let segment_stats = self.segment_stats();
        let ends =
            segment_stats.iter().skip(1).map(|next| next.start.offset).chain([self.applied.offset]);
        segment_stats
            .iter()
            .zip(ends)
            .map(|(segment, end)| end - segment.start.offset)
            .max()
            .unwrap_or(0)
    }

    /// The queue offsets that can be read. The range ends at the offset that the next message will get.
    pub fn queue_offsets(&self, queue: QueueId) -> Range<u64> {
        self.queues.retained(queue, self.catalog.stated_offsets(queue))
    }

    /// Where the oldest message of a queue was first stored, if none of the queue was deleted.
    pub fn queue_first_id(&self, queue: QueueId) -> Option<u64> {
        self.queues.first_id(queue)
    }

    /// A reader for as much of `wanted` as can be read.
    pub fn queue(&self, queue: QueueId, wanted: Range<u64>) -> QueueReader {
        let stated = self.catalog.stated_offsets(queue);
        self.queues.reader(queue, stated, wanted, &self.index, self.applied.offset)
    }

    /// A search for the records of a topic that have a key, and were stored within some time.
    pub fn search(&self, topic: TopicId, key: &str, store_ms: RangeInclusive<u64>) -> KeySearch {
        self.keys.search(topic, key, store_ms, &self.index, &self.queues.files)
    }

    pub fn schedule(&self) -> &ScheduleIndex {
        &self.schedule
    }

    pub fn schedule_reader(&self) -> ScheduleReader {
        self.schedule.reader(&self.index)
    }

    pub fn relocation_index(&self) -> RelocationIndex {
        RelocationIndex { index: self.index.clone(), applied: self.applied.offset }
    }

    /// Notes that no message pending on a topic comes before `floor`, so that scans can start there.
    pub fn raise_floor(&mut self, topic: TopicId, floor: TimerKey) {
        self.schedule.raise_floor(topic, floor);
    }

    pub fn used_bytes(&self) -> UsedBytes {
        let queue_files = self.queues.position - self.queues.files.start();
        UsedBytes {
            log: self.log.end() - self.log.segments().start() + self.progress.expired_bytes,
            queues: queue_files + self.queues.unsealed_bytes() + self.keys.unsealed_bytes(),
            index: self.index.map.disk_bytes() + self.index.map.unsealed_bytes(),
            checkpoints: self.progress.file_bytes,
        }
    }

    /// What the file system has left.
    pub fn free_bytes(&self) -> Result<u64> {
        self.disk.free_bytes().during("measure", "the free space")
    }
}
