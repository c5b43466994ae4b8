//! Salvage: making a folder whose log is damaged into one that starts.
//!
//! One pass over the log finds what is still wanted. A second copies that to the log's end, as retention
//! does before a trim, and deletes each old file once its copies are synced. So a salvage needs little free
//! space, and one that is interrupted can be run again.
//!
//! This folder may import the rest of the store, and nothing there imports it. Read this file first.
//! `scan.rs` finds the sound records, and `remains.rs` adds them up.

mod remains;
mod scan;

use std::sync::Arc;

use tminus_protocol::properties;

use self::remains::Remains;
pub use self::remains::{Gap, LostMessages, Report};
use self::scan::Found;
use crate::commit_log::DIR;
use crate::disk::Disk;
use crate::error::During;
use crate::folder::RaftIds;
use crate::metadata::{Due, Metadata, Replica, Trim};
use crate::segments::{self, Segments};
use crate::{
    CommitLog, ENTRY_HEADER_BYTES, Entry, Error, Position, Record, Result, State, StateFile, Store,
    Timer,
};

const ENTRY_BYTES: usize = 128 << 10;

/// A damaged log that has been read, and not changed yet.
pub struct Salvage {
    disk: Arc<dyn Disk>,
    files: Segments,
    start: u64,
    /// An offset beyond all that the log is known to have used.
    end: u64,
    remains: Remains,
}

impl Salvage {
    /// Reads the log, and changes nothing. `progress` is told how many of its bytes are done, and of how
    /// many.
    pub fn read(disk: Arc<dyn Disk>, mut progress: impl FnMut(u64, u64)) -> Result<Self> {
        let state = match StateFile::peek(&*disk) {
            Err(Error::State(_)) => None,
            state => Some(state?.0),
        };
        let files = Segments::open(disk.clone(), DIR, state.map_or(0, |it| it.start.offset))?;
        let start = state.map_or(files.start(), |it| it.start.offset);
        let end = files.end().max(state.map_or(0, |it| it.synced)).max(start);
        let mut remains = Remains::default();
        let mut reached = start;
        for (range, file) in files.iter().filter(|(range, _)| range.end > start) {
            if range.start > reached {
                remains.add(Found::Gap(reached..range.start));
            }
            reached = range.end;
            scan::file(file, range, start, |found| {
                remains.add(found);
                Ok(())
            })?;
            progress(reached - start, end - start);
        }
        if reached < end {
            remains.add(Found::Gap(reached..end));
        }
        // A trim moves the index of the log's start. Without the state file, only an offset of 0 rules one out.
        remains.reconcile(start, state.map_or(start > 0, |it| it.start.index > 0));
        Ok(Self { disk, files, start, end, remains })
    }

    pub fn report(&self) -> &Report {
        &self.remains.report
    }

    /// Makes the folder the only member of a new Raft group, with all that could be read.
    pub fn write(
        mut self,
        RaftIds { group, replica }: RaftIds,
        segment_bytes: u64,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Report> {
        Store::discard_indexes(&*self.disk)?;
        // The address is left empty, since a leader fills its own in.
        let alone = Replica { id: replica, address: "".into(), voter: true };
        self.remains.catalog.apply_metadata(Metadata::Replicas(vec![alone]));
        // The index is not 0, since a log that starts there counts as complete before its `Trim`.
        let start = Position { offset: self.end, index: 1, term: 1 };
        let mut out = Output::begin(&self.disk, start, segment_bytes)?;
        for metadata in self.remains.catalog.snapshot() {
            out.write(&Record::Metadata(metadata))?;
        }
        for (queue, offsets) in std::mem::take(&mut self.remains.holes) {
            for offset in offsets {
                out.write(&Record::Unreadable { queue, offset, store_ms: 0 })?;
            }
        }
        // A deleted file's space is free only once it is closed.
        let old = Vec::from_iter(self.files.iter().map(|(range, _)| range));
        drop(self.files);
        for range in old.into_iter().filter(|range| range.start < self.end) {
            let path = segments::path(DIR, range.start);
            let file = self.disk.open(&path).during("open", &path)?;
            scan::file(&*file, range.clone(), self.start, |found| {
                copy_of(&self.remains, found).map_or(Ok(()), |copy| out.write(&copy))
            })?;
            out.sync()?;
            self.disk.remove(&path).during("remove", &path)?;
            progress(range.end.saturating_sub(self.start), self.end - self.start);
        }
        let trim = Trim { point: start, snapshot_at: Some(start.offset) };
        out.write(&Record::Metadata(Metadata::Trim(trim)))?;
        out.sync()?;
        let format_level = self.remains.catalog.shard().format;
        let synced = out.end.offset;
        let state = State {
            format_level,
            group,
            replica,
            term: start.term,
            synced,
            start,
            joined: true,
            ..State::default()
        };
        StateFile::create(&*self.disk, state)?;
        Ok(self.remains.report)
    }
}

/// The record that takes the place of one that is still wanted.
fn copy_of<'a>(remains: &Remains, found: Found<'a>) -> Option<Record<'a>> {
    let Found::Record { offset: location, size, record } = found else { return None };
    let is_retained = |queue, offset| remains.catalog.stated_offsets(queue).contains(&offset);
    match record {
        Record::Message { topic, message, ends: fired_by }
        | Record::Relocated { topic, message, fired_by } => {
            is_retained(crate::QueueId(topic, message.queue_id), message.queue_offset)
                .then_some(Record::Relocated { topic, message, fired_by })
        }
        Record::Delayed { topic, due_ms, level, message, .. } => {
            let ends = Some(Timer { location, size, level, topic, due_ms, id: message.log_offset });
            if remains.pending.get(&message.log_offset) != Some(&location) {
                return None;
            }
            // A logged operation names messages by where they lie, so it is carried out as they move.
            let mut due = Due { due_ms, level };
            for op in remains.catalog.logged_ops() {
                let has_key = properties::keys(record.keys()).any(|key| key == op.key);
                if op.topic == topic && location < op.id.before && has_key {
                    due = match op.shift {
                        Some(shift) => Due::at(due.due_ms.saturating_add_signed(shift.by_ms)),
                        None => op.due?,
                    };
                }
            }
            Some(Record::Delayed { topic, due_ms: due.due_ms, level: due.level, message, ends })
        }
        // The copies keep their order, so each name's last record is still its last.
        Record::Remembered { .. } => Some(record),
        Record::Metadata(_) | Record::Discarded { .. } | Record::Unreadable { .. } => None,
    }
}

/// The new log, which begins in a file of its own.
struct Output {
    log: CommitLog,
    end: Position,
    /// The encoded records of the next entry.
    records: Vec<u8>,
}

impl Output {
    fn begin(disk: &Arc<dyn Disk>, start: Position, segment_bytes: u64) -> Result<Self> {
        let path = segments::path(DIR, start.offset);
        disk.create(&path).during("create", &path)?;
        let mut log = CommitLog::open(disk.clone(), start.offset, segment_bytes)?;
        drop(log.split_before(start.offset));
        Ok(Self { log, end: start, records: Vec::new() })
    }

    fn write(&mut self, record: &Record) -> Result<()> {
        let offset = self.end.offset + ENTRY_HEADER_BYTES + self.records.len() as u64;
        record.encode(offset, &mut self.records);
        if self.records.len() >= ENTRY_BYTES { self.close_entry() } else { Ok(()) }
    }

    fn close_entry(&mut self) -> Result<()> {
        if !self.records.is_empty() {
            let Position { offset, index, term } = self.end;
            let records = std::mem::take(&mut self.records).into();
            let entry = Entry { offset, term, index: index + 1, records };
            self.log.append(&entry)?;
            self.end = entry.end();
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.close_entry()?;
        self.log.sync().map(|sync| sync.run()).transpose().map(drop)
    }
}
