//! Consume queues: for each queue, an array that says where its messages are in the log.
//!
//! A queue's newest entries are in memory. A checkpoint appends them as one run to files that all queues
//! share, and notes the run in the index, so it costs one sync however many queues grew. A queue's oldest
//! messages may have been relocated, and then the relocation index has their entries.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::entry::checksum;
use crate::error::During;
use crate::index::Index;
use crate::queue_reader::{QueueReader, Run, Stored};
use crate::segments::Segments;
use crate::{Error, QueueId, Result, TopicId};

pub(crate) const DIR: &str = "indexes/consumequeue";
pub(crate) const ENTRY_BYTES: u64 = 28;
const KEPT_RUNS: usize = 4;

/// What a consume queue holds for one message: where its record is, and enough to filter it unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueEntry {
    pub location: u64,
    pub size: u32,
    pub tag_hash: i32,
    pub store_ms: u64,
}

impl QueueEntry {
    pub(crate) fn encode(&self, position: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64(self.location);
        out.put_u32(self.size);
        out.put_i32(self.tag_hash);
        out.put_u64(self.store_ms);
        out.put_u32(!checksum(position, &out[start..]));
    }

    pub(crate) fn read_one(files: &Segments, position: u64) -> Result<Self> {
        let mut entries = Vec::with_capacity(1);
        Self::read(files, position, 1, &mut entries)?;
        Ok(entries[0])
    }

    pub(crate) fn read(
        files: &Segments,
        position: u64,
        count: u64,
        out: &mut Vec<Self>,
    ) -> Result<()> {
        let damaged = || Error::Index(format!("{DIR} has a bad entry near position {position}"));
        let size = (count * ENTRY_BYTES) as usize;
        let (file, at) = files.find(position, size).ok_or_else(damaged)?;
        let bytes = file.view(at, size).during("read", DIR)?;
        for (mut bytes, at) in
            bytes.chunks(ENTRY_BYTES as usize).zip((position..).step_by(ENTRY_BYTES as usize))
        {
            let expected = !checksum(at, &bytes[..ENTRY_BYTES as usize - 4]);
            let location = bytes.get_u64();
            let size = bytes.get_u32();
            out.push(Self { location, size, tag_hash: bytes.get_i32(), store_ms: bytes.get_u64() });
            if bytes.get_u32() != expected {
                return Err(damaged());
            }
        }
        Ok(())
    }
}

/// A queue that holds at least one message.
#[derive(Clone, Debug, Default)]
struct ConsumeQueue {
    /// The first queue offset that was seen in a message's first record, or that a level 1 trim has left.
    first: u64,
    /// The log offset at which the queue's oldest message was first stored.
    first_id: u64,
    /// The log offset at which the queue's newest message was first stored.
    last_id: u64,
    /// The messages before this offset have been relocated.
    relocated_end: u64,
    /// The entries before this offset are in the files, or in the checkpoint that is being saved.
    sealed: u64,
    recent_from: u64,
    recent: Vec<QueueEntry>,
    /// The last few runs, oldest first. A search of the index would cost more than the rest of a pull.
    runs: Vec<Run>,
}

/// What a checkpoint keeps of a queue: `first`, `first_id`, `last_id`, `relocated_end` and `sealed`. The
/// values are saved without names, since a shard can have hundreds of thousands of queues.
pub(crate) type SavedQueue = (QueueId, [u64; 5]);

impl ConsumeQueue {
    fn new(first_id: u64) -> Arc<Self> {
        Arc::new(Self { first_id, ..Self::default() })
    }

    /// The end of the entries that point at messages' first records.
    fn pushed_end(&self) -> u64 {
        self.recent_from + self.recent.len() as u64
    }

    /// The offsets that can be read, of those that the catalog states.
    fn retained(&self, stated: Range<u64>) -> Range<u64> {
        // A start is always stated before any message is relocated.
        let first = if self.relocated_end > stated.start { stated.start } else { self.first };
        first.max(stated.start).min(stated.end)..stated.end
    }
}

/// All of a store's consume queues. A clone is a snapshot, which shares each queue until that queue
/// changes.
#[derive(Clone)]
pub(crate) struct ConsumeQueues {
    queues: BTreeMap<QueueId, Arc<ConsumeQueue>>,
    pub files: Segments,
    /// The position in `files` at which the next run will go.
    pub position: u64,
    unsealed: u64,
}

impl ConsumeQueues {
    pub fn new(files: Segments, saved: Vec<SavedQueue>) -> Self {
        let restore = |(id, [first, first_id, last_id, relocated_end, sealed]): SavedQueue| {
            let queue = ConsumeQueue {
                first,
                first_id,
                last_id,
                relocated_end,
                sealed,
                recent_from: sealed,
                ..ConsumeQueue::default()
            };
            (id, Arc::new(queue))
        };
        Self {
            queues: saved.into_iter().map(restore).collect(),
            position: files.end(),
            files,
            unsealed: 0,
        }
    }

    /// Adds a message's first record.
    pub fn push(&mut self, id: QueueId, offset: u64, entry: QueueEntry) -> Result<()> {
        let queue = self.queues.entry(id).or_insert_with(|| ConsumeQueue::new(entry.location));
        let queue = Arc::make_mut(queue);
        let end = queue.pushed_end();
        if queue.first == end {
            queue.first = offset;
            queue.sealed = offset;
            queue.recent_from = offset;
        } else if offset != end {
            return Err(Error::Index(format!("{id:?} ends at {end}, not at {offset}")));
        }
        queue.last_id = entry.location;
        queue.recent.push(entry);
        self.unsealed += 1;
        Ok(())
    }

    /// Notes that the relocation index has an entry for a message, and for all retained before it.
    pub fn note_relocated(&mut self, id: QueueId, offset: u64, message_id: u64) {
        let queue = self.queues.entry(id).or_insert_with(|| ConsumeQueue::new(message_id));
        let queue = Arc::make_mut(queue);
        queue.relocated_end = queue.relocated_end.max(offset + 1);
        queue.first_id = queue.first_id.min(message_id);
    }

    /// Forgets a queue whose new start leaves it no message.
    pub fn note_start(&mut self, id: QueueId, start: u64) {
        self.remove(id..=id, |queue| start >= queue.pushed_end().max(queue.relocated_end));
    }

    pub fn delete_topic(&mut self, topic: TopicId) {
        self.remove(QueueId(topic, 0)..=QueueId(topic, u32::MAX), |_| true);
    }

    fn remove(&mut self, ids: RangeInclusive<QueueId>, is_chosen: impl Fn(&ConsumeQueue) -> bool) {
        for (_, queue) in self.queues.extract_if(ids, |_, queue| is_chosen(queue)) {
            self.unsealed -= queue.pushed_end() - queue.sealed;
        }
    }

    /// The queues that hold a message, in order.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = QueueId> {
        self.queues.keys().copied()
    }

    /// The offsets that can be read, of those that the catalog states.
    /// Calls [`Self::retained`] for many queues, which must be in order, in one pass.
    pub fn all_retained(
        &self,
        stated: impl Iterator<Item = (QueueId, Range<u64>)>,
    ) -> impl Iterator<Item = (QueueId, Range<u64>)> {
        let mut queues = self.queues.iter().peekable();
        stated.map(move |(id, stated)| {
            while queues.next_if(|(other, _)| **other < id).is_some() {}
            let queue = queues.next_if(|(other, _)| **other == id);
            (id, queue.map_or(stated.end..stated.end, |(_, queue)| queue.retained(stated)))
        })
    }

    pub fn retained(&self, id: QueueId, stated: Range<u64>) -> Range<u64> {
        match self.queues.get(&id) {
            Some(queue) => queue.retained(stated),
            None => stated.end..stated.end,
        }
    }

    pub fn first_id(&self, id: QueueId) -> Option<u64> {
        Some(self.queues.get(&id)?.first_id)
    }

    pub fn relocated_end(&self, id: QueueId) -> u64 {
        self.queues.get(&id).map_or(0, |queue| queue.relocated_end)
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed * ENTRY_BYTES
    }

    /// A reader for the part of `wanted` that is retained, in a log that is applied up to `applied`.
    pub fn reader(
        &self,
        id: QueueId,
        stated: Range<u64>,
        wanted: Range<u64>,
        index: &Index,
        applied: u64,
    ) -> QueueReader {
        let Some(queue) = self.queues.get(&id) else { return QueueReader::empty(wanted.start) };
        let retained = queue.retained(stated);
        let start = wanted.start.clamp(retained.start, retained.end);
        let end = wanted.end.clamp(start, retained.end);
        let relocated_end = queue.relocated_end.clamp(start, end);
        let recent_from = queue.recent_from.clamp(relocated_end, end);
        let stored = (start < recent_from).then(|| Stored {
            id,
            index: index.clone(),
            applied,
            relocated_end,
            files: self.files.clone(),
            run: queue.runs.iter().find(|run| run.holds(relocated_end..recent_from)).cloned(),
        });
        let at = |offset: u64| offset.saturating_sub(queue.recent_from) as usize;
        match queue.recent.get(at(recent_from)..at(end)) {
            _ if recent_from == end => QueueReader::new(start..end, stored, Vec::new()),
            Some(recent) => QueueReader::new(start..end, stored, recent.to_vec()),
            // Only a log that is not complete yet lacks entries.
            None => QueueReader::empty(start),
        }
    }

    /// Applies a level 1 trim: moves each queue's start past the messages that lie before `log_start`.
    /// `index` must still show those messages.
    pub fn trim(&mut self, log_start: u64, index: &Index) -> Result<()> {
        self.remove(QueueId(0, 0)..=QueueId(TopicId::MAX, u32::MAX), |it| it.last_id < log_start);
        let trimmed = self.queues.iter().filter(|(_, queue)| queue.first_id < log_start);
        for (id, end) in Vec::from_iter(trimmed.map(|(id, queue)| (*id, queue.pushed_end()))) {
            match self.reader(id, 0..end, 0..end, index, 0).first_at_location(log_start)? {
                None => self.remove(id..=id, |_| true),
                Some((first, entry)) => {
                    let queue = Arc::make_mut(self.queues.get_mut(&id).expect("it was listed"));
                    queue.first = first;
                    queue.first_id = entry.location;
                }
            }
        }
        Ok(())
    }

    /// Makes a run of each queue's new entries. Returns them, for writing at the files' end.
    pub fn seal(&mut self, index: &Index) -> Vec<QueueEntry> {
        let mut entries = Vec::with_capacity(std::mem::take(&mut self.unsealed) as usize);
        for (id, queue) in self.queues.iter_mut().filter(|(_, it)| it.sealed < it.pushed_end()) {
            let queue = Arc::make_mut(queue);
            let new = &queue.recent[(queue.sealed - queue.recent_from) as usize..];
            let run = Run::new(queue.sealed, self.position, new);
            run.save(*id, index);
            queue.runs.drain(..queue.runs.len().saturating_sub(KEPT_RUNS - 1));
            queue.runs.push(run);
            self.position += new.len() as u64 * ENTRY_BYTES;
            entries.extend_from_slice(new);
            queue.sealed = queue.pushed_end();
        }
        entries
    }

    pub fn to_saved(&self) -> Vec<SavedQueue> {
        let saved =
            |it: &ConsumeQueue| [it.first, it.first_id, it.last_id, it.relocated_end, it.sealed];
        self.queues.iter().map(|(id, queue)| (*id, saved(queue))).collect()
    }

    /// Frees the sealed entries, now that `files` holds them.
    pub fn saved(&mut self, files: Segments) {
        files.iter().rev().skip(2).for_each(|(_, file)| file.unmap());
        self.files = files;
        for queue in self.queues.values_mut().filter(|queue| queue.recent.capacity() > 0) {
            let queue = Arc::make_mut(queue);
            // A busy queue keeps its memory, and does not fault it in again.
            let used = queue.recent.len();
            queue.recent.drain(..(queue.sealed - queue.recent_from) as usize);
            queue.recent.shrink_to(2 * used);
            queue.recent_from = queue.sealed;
        }
    }
}
