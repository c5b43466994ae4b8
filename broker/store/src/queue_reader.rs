//! Reading a stretch of one consume queue, on any thread.

use std::ops::{ControlFlow, Range};

use bytes::Buf;

use crate::consume_queue::ENTRY_BYTES;
use crate::index::{Index, Key, Table};
use crate::relocation_index;
use crate::segments::Segments;
use crate::{Error, QueueEntry, QueueId, Result};

/// How many entries are read from the files at a time.
const CHUNK_ENTRIES: u64 = 256;

/// Entries of one queue that lie side by side in the files. A run repeats its last location and its newest
/// time, so that a search can pass over it unread.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    offsets: Range<u64>,
    position: u64,
    last_location: u64,
    newest_ms: u64,
}

fn run_key(QueueId(topic, queue): QueueId, end: u64) -> Key {
    Table::QueueRuns.key(&[&topic.to_be_bytes(), &queue.to_be_bytes(), &end.to_be_bytes()])
}

impl Run {
    pub fn new(first_offset: u64, position: u64, entries: &[QueueEntry]) -> Self {
        Self {
            offsets: first_offset..first_offset + entries.len() as u64,
            position,
            last_location: entries.last().map_or(0, |last| last.location),
            newest_ms: entries.iter().map(|entry| entry.store_ms).max().unwrap_or(0),
        }
    }

    pub fn holds(&self, offsets: Range<u64>) -> bool {
        self.offsets.contains(&offsets.start) && offsets.end <= self.offsets.end
    }

    pub fn save(&self, id: QueueId, index: &Index) {
        let Range { start, end } = self.offsets;
        let value = [self.last_location, self.newest_ms, self.position, start, end];
        index.map.put(&run_key(id, end), value.map(u64::to_be_bytes).as_flattened());
    }

    fn decode(mut value: &[u8]) -> Result<Self> {
        let last_location = value.try_get_u64()?;
        let newest_ms = value.try_get_u64()?;
        let position = value.try_get_u64()?;
        let offsets = value.try_get_u64()?..value.try_get_u64()?;
        Ok(Self { offsets, position, last_location, newest_ms })
    }

    fn read(&self, files: &Segments, offsets: Range<u64>, out: &mut Vec<QueueEntry>) -> Result<()> {
        let position = self.position + (offsets.start - self.offsets.start) * ENTRY_BYTES;
        QueueEntry::read(files, position, offsets.end - offsets.start, out)
    }
}

/// Where to find the entries that are not in memory.
pub(crate) struct Stored {
    pub id: QueueId,
    pub index: Index,
    /// The index goes on changing, so copies from this log offset on are newer than the reader.
    pub applied: u64,
    /// The relocation index has the offsets before this, and runs have the rest.
    pub relocated_end: u64,
    pub files: Segments,
    /// One of the queue's last runs, if it holds all that the reader needs from runs.
    pub run: Option<Run>,
}

/// A snapshot of some consecutive offsets of a queue.
pub struct QueueReader {
    offsets: Range<u64>,
    stored: Option<Stored>,
    /// The last entries of `offsets`, which are not in the files yet.
    recent: Vec<QueueEntry>,
}

impl QueueReader {
    pub(crate) fn new(
        offsets: Range<u64>,
        stored: Option<Stored>,
        recent: Vec<QueueEntry>,
    ) -> Self {
        Self { offsets, stored, recent }
    }

    pub fn empty(at: u64) -> Self {
        Self::new(at..at, None, Vec::new())
    }

    pub fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    /// All of the entries, if they are in memory.
    pub fn in_memory(&self) -> Option<&[QueueEntry]> {
        self.stored.is_none().then_some(&self.recent)
    }

    /// About where the log ended when the stored entries were written, if this process wrote them lately.
    pub fn written_at(&self) -> Option<u64> {
        let stored = self.stored.as_ref().filter(|it| it.relocated_end == self.offsets.start)?;
        Some(stored.run.as_ref()?.last_location)
    }

    /// The entries from the first offset on. The result stops short if the log has been trimmed past one of
    /// them since this snapshot was taken.
    pub fn entries(&self) -> Result<Vec<QueueEntry>> {
        let mut entries = Vec::new();
        self.visit(|offset, entry| {
            if offset != self.offsets.start + entries.len() as u64 {
                return ControlFlow::Break(());
            }
            entries.push(entry);
            ControlFlow::Continue(())
        })?;
        Ok(entries)
    }

    /// Visits each offset and its entry, in order. Entries that the log has been trimmed past since this
    /// snapshot was taken may be left out.
    pub fn visit(&self, visit: impl FnMut(u64, QueueEntry) -> ControlFlow<()>) -> Result<()> {
        self.visit_where(|_| true, visit)
    }

    /// The offset of the first message stored at or after a time.
    ///
    /// A time after `latest_ms` came from a wrong clock, and says nothing. Such messages count as
    /// stored with the next one, so that a search may find them too early but never skips them.
    pub fn first_at_time(&self, time_ms: u64, latest_ms: u64) -> Result<Option<u64>> {
        let mut found = None;
        let mut unknown = None::<Range<u64>>;
        let visit = |offset, entry: QueueEntry| {
            let before = unknown.take().filter(|it| it.end == offset);
            let first = before.map_or(offset, |it| it.start);
            if entry.store_ms > latest_ms {
                unknown = Some(first..offset + 1);
            } else if entry.store_ms >= time_ms {
                found = Some(first);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        self.visit_where(|run| run.newest_ms >= time_ms, visit)?;
        Ok(found.or(unknown.filter(|it| it.end == self.offsets.end).map(|it| it.start)))
    }

    /// The first message whose record lies at or after a log offset, and its queue offset.
    pub(crate) fn first_at_location(&self, location: u64) -> Result<Option<(u64, QueueEntry)>> {
        let mut found = None;
        let visit = |offset, entry: QueueEntry| {
            found = (entry.location >= location).then_some((offset, entry));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.visit_where(|run| run.last_location >= location, visit)?;
        Ok(found)
    }

    /// Works like [`QueueReader::visit`], but passes over the runs that are not wanted.
    fn visit_where(
        &self,
        is_wanted: impl Fn(&Run) -> bool,
        mut visit: impl FnMut(u64, QueueEntry) -> ControlFlow<()>,
    ) -> Result<()> {
        let recent_from = self.offsets.end - self.recent.len() as u64;
        if let Some(stored) = &self.stored {
            let relocated = self.offsets.start..stored.relocated_end;
            let Stored { id, index, applied, .. } = stored;
            if relocation_index::visit(index, *id, relocated, *applied, &mut visit)?.is_break()
                || stored.visit_runs(recent_from, is_wanted, &mut visit)?.is_break()
            {
                return Ok(());
            }
        }
        _ = (recent_from..).zip(&self.recent).try_for_each(|(offset, entry)| visit(offset, *entry));
        Ok(())
    }
}

impl Stored {
    /// Visits the entries from `relocated_end` up to `end`. Later runs may not be written yet.
    fn visit_runs(
        &self,
        end: u64,
        is_wanted: impl Fn(&Run) -> bool,
        mut visit: impl FnMut(u64, QueueEntry) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut flow = ControlFlow::Continue(());
        let mut entries = Vec::new();
        let mut visit_run = |run: &Run| -> Result<ControlFlow<()>> {
            let mut next = run.offsets.start.max(self.relocated_end);
            let stop = run.offsets.end.min(end);
            while next < stop && flow.is_continue() && is_wanted(run) {
                entries.clear();
                run.read(&self.files, next..stop.min(next + CHUNK_ENTRIES), &mut entries)?;
                flow = (next..).zip(&entries).try_for_each(|(offset, entry)| visit(offset, *entry));
                next += CHUNK_ENTRIES;
            }
            Ok(if stop == end { ControlFlow::Break(()) } else { flow })
        };
        if let Some(run) = &self.run {
            _ = visit_run(run)?;
        } else if self.relocated_end < end {
            let from = run_key(self.id, self.relocated_end + 1);
            let to = run_key(self.id, u64::MAX);
            self.index.scan(&from, &to, &mut |_, value| match Run::decode(value)? {
                run if run.offsets.is_empty() => Err(Error::Index("a run is empty".to_owned())),
                run => visit_run(&run),
            })?;
        }
        Ok(flow)
    }
}
