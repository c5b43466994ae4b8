//! The commit log as raft-rs sees it: its end in memory, and older entries on request.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use tminus_store::metadata::Metadata;
use tminus_store::{ENTRY_HEADER_BYTES, Entry, Position, Record};

/// The storage that raft-rs reads entries from. Reading it never touches the disk.
pub(super) struct Log {
    pub initial: RaftState,
    /// Where the commit log starts.
    pub start: Position,
    /// Every unapplied entry, and some applied ones for followers that are a little behind.
    pub recent: EntryRange,
    /// The entries that were read from the disk for one follower's catch-up, held only while Raft takes
    /// them.
    pub send_catch_up: Option<EntryRange>,
}

/// Consecutive entries in memory, and the log's position just before the first.
pub struct EntryRange {
    pub(super) before: Position,
    pub(super) entries: VecDeque<Entry>,
}

impl EntryRange {
    pub(super) fn end(&self) -> Position {
        self.entries.back().map_or(self.before, Entry::end)
    }

    pub(super) fn get(&self, index: u64) -> Option<&Entry> {
        self.entries.get(index.checked_sub(self.before.index + 1)? as usize)
    }

    fn term(&self, index: u64) -> Option<u64> {
        let is_before = index == self.before.index;
        if is_before { Some(self.before.term) } else { Some(self.get(index)?.term) }
    }

    /// Adds an entry, in place of any at its index or later. Returns the offset at which the replaced
    /// entries began.
    pub(super) fn push(&mut self, entry: eraftpb::Entry) -> Option<u64> {
        let replaced = self.get(entry.index).map(|old| old.offset);
        self.entries.truncate((entry.index - self.before.index - 1) as usize);
        let offset = self.end().offset;
        let mut records = entry.data;
        if records.is_empty() {
            let mut bytes = Vec::new();
            Record::Metadata(Metadata::NewTerm {}).encode(offset + ENTRY_HEADER_BYTES, &mut bytes);
            records = bytes.into();
        }
        self.entries.push_back(Entry { offset, term: entry.term, index: entry.index, records });
        replaced
    }

    pub(super) fn forget_before(&mut self, offset: u64) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.offset < offset) {
            self.before = entry.end();
        }
    }
}

pub(super) fn raft_entry(term: u64, index: u64, data: Bytes) -> eraftpb::Entry {
    eraftpb::Entry { term, index, data, ..Default::default() }
}

impl Log {
    fn ranges(&self) -> impl Iterator<Item = &EntryRange> {
        [&self.recent].into_iter().chain(&self.send_catch_up)
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let range = self.ranges().find(|range| range.get(low).is_some());
        let range = range.ok_or(StorageError::LogTemporarilyUnavailable)?;
        let mut bytes = 0;
        let most = max_size.into().unwrap_or(u64::MAX);
        let entries = (low..high).map_while(|index| range.get(index)).take_while(|entry| {
            bytes += ENTRY_HEADER_BYTES + entry.records.len() as u64;
            bytes <= most || entry.index == low
        });
        Ok(entries
            .map(|entry| raft_entry(entry.term, entry.index, entry.records.clone()))
            .collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let term = self.ranges().find_map(|range| range.term(index));
        Ok(term.ok_or(StorageError::Unavailable)?)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.start.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.recent.end().index)
    }

    /// A follower that is behind retention gets the log's start from `start_catch_ups` instead.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
