//! Raft messages from peers, and what must be checked before raft-rs sees one.

use std::time::Duration;

use raft::StateRole;
use tminus_store::Position;

use super::Consensus;
use crate::peers::Address;
use crate::transport::raft::{Kind, RaftMessage};

/// With more than this unsynced, the disk is not keeping up. Further entries are dropped, and the leader
/// must send them again.
const MAX_UNSYNCED_BYTES: u64 = 128 << 20;
const MAX_SENDERS: usize = 64;

/// Why this replica cannot go on with the log that it has.
pub enum NeedsNewLog {
    /// The leader has trimmed the entries that this replica needs next, and its log starts at this
    /// position.
    Behind(Position),
    /// This replica acknowledged entries that it no longer has.
    LostEntries,
}

impl Consensus {
    /// Notes the address that a replica has called from, which the membership may not have yet.
    pub fn note_sender(&mut self, id: u64, address: &Address) {
        if self.senders.get(&id) != Some(address) {
            if self.senders.len() >= MAX_SENDERS {
                self.senders.clear();
            }
            self.senders.insert(id, address.clone());
        }
    }

    pub fn step(
        &mut self,
        from: u64,
        address: &Address,
        message: RaftMessage,
        now: Duration,
    ) -> Result<(), NeedsNewLog> {
        let raft = &self.node.raft;
        if message.to != raft.id || [0, raft.id].contains(&from) || !message.is_plausible() {
            return Ok(());
        }
        let is_current = message.term >= raft.term;
        self.note_sender(from, address);
        if self.comparison.differing.contains(&from)
            || (is_current && !self.may_step(from, &message, now)?)
        {
            return Ok(());
        }
        let is_rejection = message.kind == Kind::AppendResponse && message.reject;
        let mut message = message.into_raft(from);
        if let Some(progress) = self.node.raft.prs().get(from).filter(|_| is_rejection) {
            // A committed entry always matches, so one probe is enough and no old term is read.
            message.reject_hint = message.commit.max(progress.matched);
            message.log_term = 0;
        }
        let ballot = |raft: &raft::Raft<_>| (raft.term, raft.vote);
        let before = ballot(&self.node.raft);
        // The only error is for a response from a replica that is no longer a member.
        let _ = self.node.step(message);
        if ballot(&self.node.raft) != before && self.node.raft.vote != 0 {
            self.timers.voted(now);
        }
        Ok(())
    }

    /// Whether raft-rs may see a message of this term or a later one.
    fn may_step(
        &mut self,
        from: u64,
        message: &RaftMessage,
        now: Duration,
    ) -> Result<bool, NeedsNewLog> {
        let raft = &self.node.raft;
        let log = &self.node.raft.raft_log;
        let leads_its_term = raft.state == StateRole::Leader && message.term == raft.term;
        let mut differs = false;
        match message.kind {
            Kind::PreVote | Kind::RequestVote => return Ok(self.may_vote(now)),
            Kind::TimeoutNow => return Ok(self.may_campaign()),
            Kind::AppendResponse if leads_its_term => {
                // A late rejection must not take a follower back behind what it has acknowledged.
                let matched = raft.prs().get(from).map_or(0, |progress| progress.matched);
                let is_late = message.reject && message.index <= matched;
                return Ok(message.index <= log.last_index() && !is_late);
            }
            Kind::AppendResponse
            | Kind::HeartbeatResponse
            | Kind::PreVoteResponse
            | Kind::VoteResponse => return Ok(true),
            Kind::Append | Kind::Heartbeat if leads_its_term => return Ok(false),
            Kind::Heartbeat if message.commit > log.last_index() => {
                return Err(NeedsNewLog::LostEntries);
            }
            Kind::Heartbeat => {}
            Kind::Append if message.index < log.committed => {}
            // A leader has every committed entry.
            Kind::Append if message.log_term < log.commit_info().1 => differs = true,
            Kind::Append if log.match_term(message.index, message.log_term) => {
                differs = !self.fits(message)
            }
            Kind::Append if message.index == log.committed => differs = true,
            Kind::Append => {
                if let Some(offset) = message.snapshot_start {
                    let index = message.index;
                    let term = message.log_term;
                    return Err(NeedsNewLog::Behind(Position { offset, index, term }));
                }
            }
        }
        if differs {
            self.note_difference(from);
        }
        if differs || !self.compare_with(from, message) {
            return Ok(false);
        }
        self.timers.heard_leader(now);
        self.target.get_or_insert((message.target, now));
        let is_swamped = self.end().offset.saturating_sub(self.durable) > MAX_UNSYNCED_BYTES;
        Ok(message.entries.is_empty() || !is_swamped)
    }
}
