//! Raft, with the commit log as its log. The only module that knows raft-rs.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, HardState, Snapshot};
use raft::{Config, GetEntriesContext, RaftState, RawNode, StateRole, Storage, StorageError};
use tminus_store::metadata::Metadata;
use tminus_store::{
    CommitLog, ENTRY_HEADER_BYTES, Entry, Position, Record, Result, StateFile, Store,
};

const BYTES_PER_READY: u64 = 8 << 20;

pub(super) struct Consensus {
    node: RawNode<Unapplied>,
    /// Each `Ready` whose entries are not yet durable: its number, and the offset where they end.
    unpersisted: VecDeque<(u64, u64)>,
    committed: u64,
}

/// The entries that are not applied yet. A group of one never needs an older one.
struct Unapplied {
    initial: RaftState,
    applied: Position,
    entries: VecDeque<Entry>,
}

impl Unapplied {
    fn end(&self) -> Position {
        self.entries.back().map_or(self.applied, Entry::end)
    }

    fn get(&self, index: u64) -> raft::Result<&Entry> {
        let at = index.checked_sub(self.applied.index + 1).ok_or(StorageError::Compacted)?;
        Ok(self.entries.get(at as usize).ok_or(StorageError::Unavailable)?)
    }

    fn push(&mut self, entry: eraftpb::Entry) {
        let Position { offset, index, .. } = self.end();
        assert_eq!(entry.index, index + 1, "a group of one never replaces an entry");
        let mut records = entry.data;
        if records.is_empty() {
            let mut bytes = Vec::new();
            Record::Metadata(Metadata::NewTerm {}).encode(offset + ENTRY_HEADER_BYTES, &mut bytes);
            records = bytes.into();
        }
        self.entries.push_back(Entry { offset, term: entry.term, index: entry.index, records });
    }
}

impl Storage for Unapplied {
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
        let convert = |index| {
            let Entry { term, records, .. } = self.get(index)?;
            Ok(eraftpb::Entry { term: *term, index, data: records.clone(), ..Default::default() })
        };
        let mut entries = (low..high).map(convert).collect::<raft::Result<_>>()?;
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.applied.index { Ok(self.applied.term) } else { Ok(self.get(index)?.term) }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.applied.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.end().index)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

impl Consensus {
    /// `tail` is what the log holds past the applied position.
    pub fn new(store: &Store, tail: Vec<Entry>) -> Self {
        let (state, applied) = (store.state().get(), store.applied());
        let last_term = tail.last().map_or(applied.term, |entry| entry.term);
        let (term, vote) = (state.term.max(last_term), state.vote);
        let initial = RaftState::new(
            HardState { term, vote, commit: applied.index, ..Default::default() },
            ConfState { voters: vec![state.replica], ..Default::default() },
        );
        let config = Config {
            id: state.replica,
            applied: applied.index,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: BYTES_PER_READY,
            max_committed_size_per_ready: BYTES_PER_READY,
            ..Config::default()
        };
        let log = Unapplied { initial, applied, entries: tail.into() };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &logger).expect("the settings are valid");
        // The only voter has nobody to wait for.
        node.campaign().expect("a voter can campaign");
        Self { node, unpersisted: VecDeque::new(), committed: applied.index }
    }

    /// Whether this replica leads, and has applied an entry of its own term.
    pub fn leads_after(&self, applied: Position) -> bool {
        self.node.raft.state == StateRole::Leader && applied.term == self.node.raft.term
    }

    pub fn propose(&mut self, records: Bytes) {
        // `RawNode::propose` would copy the records.
        let mut message = eraftpb::Message { from: self.node.raft.id, ..Default::default() };
        message.set_msg_type(eraftpb::MessageType::MsgPropose);
        message.entries.push(eraftpb::Entry { data: records, ..Default::default() });
        self.node.step(message).expect("the leader of a group of one takes every proposal");
    }

    /// Takes what Raft has decided: a vote to save, entries to write, and a commit point.
    pub fn collect(&mut self, state: &StateFile) -> Result<()> {
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            if let Some(hard) =
                ready.hs().filter(|hard| (hard.term, hard.vote) != self.saved_vote())
            {
                state.update(|state| (state.term, state.vote) = (hard.term, hard.vote))?;
                self.node.mut_store().initial.hard_state = hard.clone();
            }
            if let Some(last) = ready.committed_entries().last() {
                self.committed = last.index;
            }
            ready.take_entries().into_iter().for_each(|entry| self.node.mut_store().push(entry));
            self.unpersisted.push_back((ready.number(), self.node.store().end().offset));
            self.node.advance_append_async(ready);
        }
        Ok(())
    }

    fn saved_vote(&self) -> (u64, u64) {
        let HardState { term, vote, .. } = self.node.store().initial.hard_state;
        (term, vote)
    }

    /// Writes the entries that the log does not have yet. After a failure it can be called again.
    pub fn write(&self, log: &mut CommitLog) -> Result<()> {
        let entries = &self.node.store().entries;
        let written = entries.partition_point(|entry| entry.offset < log.end());
        entries.range(written..).try_for_each(|entry| log.append(entry))
    }

    /// The log is durable up to `offset`.
    pub fn persisted(&mut self, offset: u64) {
        while let Some((number, _)) = self.unpersisted.pop_front_if(|(_, end)| *end <= offset) {
            self.node.on_persist_ready(number);
        }
    }

    /// The next committed entry, which the caller must apply.
    pub fn next_committed(&mut self) -> Option<Entry> {
        let log = self.node.mut_store();
        let entry = log.entries.pop_front_if(|entry| entry.index <= self.committed)?;
        log.applied = entry.end();
        self.node.advance_apply_to(entry.index);
        Some(entry)
    }
}
