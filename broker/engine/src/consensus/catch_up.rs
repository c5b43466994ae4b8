//! Catch-up: sending followers the entries that have left the leader's memory.

use std::collections::BTreeMap;
use std::time::Duration;

use raft::eraftpb::{Message, MessageType};
use tminus_store::{LogReader, Position, Result, Store};

use super::Consensus;
use super::storage::EntryRange;
use crate::transport::raft::RaftMessage;

const RETRY: Duration = Duration::from_secs(1);

/// The leader's progress in reading the log for each follower that is behind.
pub(super) struct CatchUps {
    by_follower: BTreeMap<u64, Cursor>,
    /// How much one read takes: what one message carries.
    read_bytes: u64,
}

impl CatchUps {
    pub fn new(read_bytes: u64) -> Self {
        Self { by_follower: BTreeMap::new(), read_bytes }
    }
}

#[derive(Default)]
struct Cursor {
    /// Where the last read ended, which is usually where the next begins.
    at: Position,
    not_before: Duration,
}

/// A read of committed entries, to run on another thread so that heartbeats go on.
pub struct CatchUpRead {
    follower: u64,
    log: LogReader,
    /// A known position before entry `first`. Only segments' starts are indexed, so the read may have to
    /// pass over some entries.
    from: Position,
    first: u64,
    last: u64,
    read_bytes: u64,
}

/// The result of a [`CatchUpRead`]: the follower's id, and the entries for it.
pub struct CatchUpEntries(u64, Result<EntryRange>);

impl CatchUpRead {
    pub fn run(self) -> CatchUpEntries {
        CatchUpEntries(self.follower, self.read())
    }

    fn read(&self) -> Result<EntryRange> {
        let mut range = EntryRange { before: self.from, entries: Default::default() };
        while let end = range.end()
            && end.index < self.last
            && end.offset - range.before.offset < self.read_bytes
        {
            match self.log.entry_after(end) {
                Ok(entry) if entry.index < self.first => range.before = entry.end(),
                Ok(entry) => range.entries.push_back(entry),
                // The entries before the damage are sent. The next read reports the damage.
                Err(_) if !range.entries.is_empty() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(range)
    }
}

impl Consensus {
    /// Returns the reads to run, and tells followers that are behind retention where the log starts.
    pub fn start_catch_ups(&mut self, store: &Store, now: Duration) -> Vec<CatchUpRead> {
        if !self.leads() {
            return Vec::new();
        }
        let raft = &self.node.raft;
        let mut reads = Vec::new();
        let mut behind = Vec::new();
        let floor = store.start().index;
        let last = raft.store().recent.before.index;
        let read_bytes = self.catch_ups.read_bytes;
        for (&follower, progress) in raft.prs().iter() {
            let first = progress.next_idx;
            if follower == raft.id || progress.is_paused() || first > last {
                continue;
            }
            let cursor = self.catch_ups.by_follower.entry(follower).or_default();
            if first <= floor {
                behind.push(follower);
            } else if now >= cursor.not_before {
                cursor.not_before = Duration::MAX;
                let known =
                    store.segment_stats().iter().map(|segment| segment.start).chain([cursor.at]);
                let from = known.filter(|at| (floor + 1..first).contains(&at.index));
                let from = from.max_by_key(|at| at.index).unwrap_or(store.start());
                reads.push(CatchUpRead {
                    follower,
                    log: store.applied_log(),
                    from,
                    first,
                    last,
                    read_bytes,
                });
            }
        }
        behind.into_iter().for_each(|follower| self.send_log_start(follower, store.start()));
        reads
    }

    fn send_log_start(&mut self, to: u64, start: Position) {
        let index = start.index;
        let log_term = start.term;
        let term = self.node.raft.term;
        let msg_type = MessageType::MsgAppend;
        let append =
            Message { msg_type, to, term, index, log_term, commit: index, ..Message::default() };
        if let Some(append) = RaftMessage::from_raft(append) {
            self.send(RaftMessage { snapshot_start: Some(start.offset), ..append });
        }
        // The follower is sent no more appends until it answers the next heartbeat.
        if let Some(progress) = self.node.raft.mut_prs().get_mut(to) {
            progress.become_probe();
            progress.pause();
        }
    }

    pub fn send_catch_up(&mut self, done: CatchUpEntries, now: Duration) -> Result<()> {
        let CatchUpEntries(follower, result) = done;
        let prs = self.node.raft.prs();
        self.catch_ups.by_follower.retain(|id, _| prs.get(*id).is_some());
        let Some(cursor) = self.catch_ups.by_follower.get_mut(&follower) else { return Ok(()) };
        cursor.not_before = now + RETRY;
        let range = result?;
        *cursor = Cursor { at: range.end(), not_before: now };
        if self.leads() {
            self.node.mut_store().send_catch_up = Some(range);
            self.node.raft.send_append(follower);
            self.node.mut_store().send_catch_up = None;
        }
        Ok(())
    }
}
