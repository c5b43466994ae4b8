//! Raft, with the commit log as its log: elections, replication, the membership and catch-up. No other
//! folder knows raft-rs.
//!
//! This folder may import `space`, `transport` and the layers below them, but not `leader` or `reads`. Read
//! this file first: [`Consensus::collect`] takes what Raft has decided, and the other files extend
//! [`Consensus`].

pub(crate) mod catch_up;
mod comparison;
mod convert;
pub(crate) mod elections;
pub(crate) mod inbound;
mod membership;
mod storage;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, HardState, MessageType};
use raft::{Config, RaftState, RawNode, StateRole};
use tminus_store::metadata::Replica;
use tminus_store::{CommitLog, Entry, Position, Result, StateFile, Store};

use self::catch_up::CatchUps;
use self::comparison::Comparison;
use self::elections::{LEASE_TICKS, Timers};
use self::membership::Membership;
use self::storage::{EntryRange, Log};
use crate::budget::APPLY_BYTES;
use crate::peers::Address;
use crate::transport::messages::PeerMessage;
use crate::transport::network::PeerSender;
use crate::transport::raft::{Kind, RaftMessage};

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MESSAGES_IN_FLIGHT: usize = 32;
/// A follower that is behind takes a whole window of messages before it applies the trims in them, so
/// the window must fit in the share of its disk that sends leave free.
const WINDOW_DIVISOR: u64 = 32;
const BYTES_PER_READY: u64 = 8 << 20;
/// How much of the applied log stays in memory, in a Raft group of several members.
const RECENT_BYTES: u64 = 4 << 20;

/// One replica's Raft node, with the end of its log and its election timers.
pub(super) struct Consensus {
    node: RawNode<Log>,
    sender: PeerSender,
    membership: Membership,
    /// The address that each replica last called from. A joining replica hears its leader before it knows
    /// any membership.
    senders: BTreeMap<u64, Address>,
    timers: Timers,
    catch_ups: CatchUps,
    comparison: Comparison,
    unpersisted: VecDeque<Unpersisted>,
    /// The offset up to which the commit log is durable.
    durable: u64,
    /// The offset from which a leader has replaced entries that are still to be truncated from the commit
    /// log.
    replaced: Option<u64>,
    committed: u64,
    applied: Position,
    is_complete: bool,
    /// Whether followers were told of a lower commit index than Raft's, and are owed the rest.
    owes_commit: bool,
    /// The index that a leader had committed, and when that was heard. Once this replica has applied the
    /// index, it counts as caught up at that time.
    target: Option<(u64, Duration)>,
    caught_up_at: Option<Duration>,
    /// Whether this replica stopped leading for want of a majority, and has not caught up with a leader
    /// since.
    is_cut_off: bool,
}

/// A `Ready`, and the acknowledgements that wait until the log is durable up to `end`.
struct Unpersisted {
    number: u64,
    end: u64,
    acknowledgements: Vec<RaftMessage>,
}

impl Consensus {
    /// `tail` is what the log holds past the applied position.
    pub fn new(
        store: &Store,
        tail: Vec<Entry>,
        sender: PeerSender,
        disk_bytes: u64,
        seed: u64,
        now: Duration,
    ) -> Self {
        let window_bytes = disk_bytes / WINDOW_DIVISOR;
        let message_bytes = MAX_MESSAGE_BYTES.min(window_bytes / MESSAGES_IN_FLIGHT as u64);
        let state = store.state().get();
        let applied = store.applied();
        let term = state.term.max(tail.last().map_or(applied.term, |entry| entry.term));
        let vote = if term == state.term { state.vote } else { 0 };
        let hard_state = HardState { term, vote, commit: applied.index, ..Default::default() };
        let membership = Membership::new(&tail);
        let config = Config {
            id: state.replica,
            applied: applied.index,
            pre_vote: true,
            check_quorum: true,
            heartbeat_tick: 1,
            election_tick: LEASE_TICKS,
            // The library's election timer never fires, since `elections` has its own.
            min_election_tick: usize::MAX - 1,
            max_election_tick: usize::MAX,
            max_size_per_msg: message_bytes,
            max_inflight_msgs: MESSAGES_IN_FLIGHT,
            max_committed_size_per_ready: BYTES_PER_READY,
            ..Config::default()
        };
        let log = Log {
            initial: RaftState::new(hard_state, Default::default()),
            start: store.start(),
            recent: EntryRange { before: applied, entries: tail.into() },
            send_catch_up: None,
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut consensus = Self {
            node: RawNode::new(&config, log, &logger).expect("the settings are valid"),
            sender,
            membership,
            senders: BTreeMap::new(),
            timers: Timers::new(seed, now),
            catch_ups: CatchUps::new(message_bytes),
            comparison: Comparison::default(),
            unpersisted: VecDeque::new(),
            // Recovery synced all that it found.
            durable: store.log().end(),
            replaced: None,
            committed: applied.index,
            applied,
            is_complete: false,
            owes_commit: false,
            target: None,
            caught_up_at: None,
            is_cut_off: false,
        };
        consensus.compare_applied(store);
        consensus.applied(store, now);
        consensus
    }

    pub fn leads(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// Whether this replica leads, and has applied an entry of its own term.
    pub fn may_decide(&self) -> bool {
        self.leads() && self.applied.term == self.node.raft.term
    }

    /// The leader's address and term, if it is another replica.
    pub fn leader(&self) -> Option<(&Address, u64)> {
        let raft = &self.node.raft;
        Some((self.address(raft.leader_id).filter(|_| !self.leads())?, raft.term))
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn end(&self) -> Position {
        self.node.store().recent.end()
    }

    /// The last time at which this replica had all that a leader had committed.
    pub fn caught_up_at(&self) -> Option<Duration> {
        self.caught_up_at.filter(|_| !self.is_cut_off)
    }

    pub fn has_work(&self) -> bool {
        self.node.has_ready() || self.has_entries_to_apply()
    }

    /// Whether committed entries are left over from a turn whose budget they did not fit.
    pub fn has_entries_to_apply(&self) -> bool {
        self.applied.index < self.committed
    }

    /// The index of the last entry that fits this turn's budget for applying, were it committed.
    pub fn last_to_apply(&self) -> u64 {
        let recent = &self.node.store().recent;
        let limit = self.applied.offset + APPLY_BYTES;
        let fitting = recent.entries.partition_point(|entry| entry.end().offset <= limit);
        (recent.before.index + fitting as u64).max(self.applied.index + 1)
    }

    /// The newest membership in the log, committed or not.
    pub fn members(&self) -> &[Replica] {
        &self.membership.current
    }

    /// The address that a replica last called from, or else the one that the membership gives it.
    pub fn address(&self, id: u64) -> Option<&Address> {
        let listed = || self.membership.current.iter().find(|replica| replica.id == id);
        self.senders.get(&id).or_else(|| Some(&listed()?.address))
    }

    fn send(&mut self, mut message: RaftMessage) {
        if matches!(message.kind, Kind::Append | Kind::Heartbeat) {
            if !self.membership.has(message.to) {
                return;
            }
            // No follower may show a client what the leader has yet to apply.
            let log = &self.node.raft.raft_log;
            message.target = log.committed.min(log.persisted).min(self.last_to_apply());
            self.owes_commit |= message.commit > message.target;
            message.commit = message.commit.min(message.target);
            message.digest = self.comparison.own;
        }
        if let Some(address) = self.address(message.to) {
            self.sender.send(address, PeerMessage::Raft(message));
        }
    }

    pub fn propose(&mut self, records: Bytes) {
        // `RawNode::propose` would copy the records.
        let mut message = eraftpb::Message { from: self.node.raft.id, ..Default::default() };
        message.set_msg_type(MessageType::MsgPropose);
        message.entries.push(eraftpb::Entry { data: records, ..Default::default() });
        self.node.step(message).expect("a leader takes every proposal");
    }

    /// Takes what Raft has decided: a vote to save, entries to write, a commit point, messages.
    pub fn collect(&mut self, state: &StateFile) -> Result<()> {
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            let saved = &mut self.node.mut_store().initial.hard_state;
            if let Some(hard) =
                ready.hs().filter(|it| (it.term, it.vote) != (saved.term, saved.vote))
            {
                state.update(|state| (state.term, state.vote) = (hard.term, hard.vote))?;
                *saved = hard.clone();
            }
            if let Some(last) = ready.committed_entries().last() {
                self.committed = last.index;
            }
            for entry in ready.take_entries() {
                if let Some(offset) = self.node.mut_store().recent.push(entry) {
                    self.replaced = Some(self.replaced.map_or(offset, |old| old.min(offset)));
                    self.durable = self.durable.min(offset);
                    self.unpersisted.retain(|waiting| waiting.end <= offset);
                }
                self.membership
                    .note(self.node.store().recent.entries.back().expect("it was just pushed"));
            }
            let number = ready.number();
            let end = self.end().offset;
            let same = self.unpersisted.pop_back_if(|waiting| waiting.end == end);
            let mut acknowledgements = same.map(|it| it.acknowledgements).unwrap_or_default();
            let messages = ready.take_messages().into_iter().chain(ready.take_persisted_messages());
            for message in messages.filter_map(RaftMessage::from_raft) {
                // Only a successful append response vouches for entries, so only that waits for the sync.
                // The rest go at once, and a slow disk does not look like a dead replica.
                match message.kind {
                    Kind::AppendResponse if !message.reject => {
                        acknowledge(&mut acknowledgements, message)
                    }
                    _ => self.send(message),
                }
            }
            self.unpersisted.push_back(Unpersisted { number, end, acknowledgements });
            self.node.advance_append_async(ready);
            self.follow_membership();
            self.release();
        }
        Ok(())
    }

    /// The offset at which the commit log must be truncated before it is written again, if any.
    pub fn replaced(&self) -> Option<u64> {
        self.replaced
    }

    pub fn was_truncated(&mut self) {
        self.replaced = None;
    }

    /// Writes the entries that the log does not have yet. After a failure it can be called again.
    pub fn write(&self, log: &mut CommitLog) -> Result<()> {
        let entries = &self.node.store().recent.entries;
        let written = entries.partition_point(|entry| entry.offset < log.end());
        entries.range(written..).try_for_each(|entry| log.append(entry))
    }

    /// Notes that the commit log is durable up to `offset`.
    pub fn persisted(&mut self, offset: u64) {
        self.durable = self.durable.max(offset.min(self.replaced.unwrap_or(u64::MAX)));
        self.release();
    }

    fn release(&mut self) {
        let before = self.node.raft.raft_log.persisted;
        while let Some(done) = self.unpersisted.pop_front_if(|it| it.end <= self.durable) {
            self.node.on_persist_ready(done.number);
            done.acknowledgements.into_iter().for_each(|message| self.send(message));
        }
        let has_moved = self.node.raft.raft_log.persisted > before;
        if has_moved && std::mem::take(&mut self.owes_commit) && self.leads() {
            self.node.raft.bcast_append();
        }
    }

    /// The next committed entry up to `last_index`, which the caller must apply.
    pub fn next_committed(&mut self, last_index: u64) -> Option<Entry> {
        let index = self.applied.index + 1;
        let is_ready = index <= self.committed.min(last_index);
        let entry = self.node.store().recent.get(index).filter(|_| is_ready)?.clone();
        self.applied = entry.end();
        self.node.advance_apply_to(index);
        Some(entry)
    }

    /// Brings Raft's state up to the store's, once the store has applied every entry that it was given.
    pub fn applied(&mut self, store: &Store, now: Duration) {
        self.is_complete = store.is_complete();
        self.membership.applied(store);
        self.follow_membership();
        let kept = if self.membership.current.len() > 1 { RECENT_BYTES } else { 0 };
        let log = self.node.mut_store();
        log.start = store.start();
        log.recent.forget_before(self.applied.offset.saturating_sub(kept).max(log.start.offset));
        // The next turn applies more, and followers may then hear of it.
        if self.leads() && self.has_entries_to_apply() && std::mem::take(&mut self.owes_commit) {
            self.node.raft.bcast_append();
        }
        if self.may_decide() {
            self.caught_up_at = Some(now);
            self.is_cut_off = false;
        } else if self.comparison.agreed_term == self.term()
            && let Some((_, at)) = self.target.take_if(|(index, _)| *index <= self.applied.index)
        {
            self.caught_up_at = Some(at);
            self.is_cut_off = false;
        }
    }
}

/// Adds an acknowledgement to those that wait. One stands for all before it, which bounds their number
/// while the disk is stuck.
fn acknowledge(waiting: &mut Vec<RaftMessage>, new: RaftMessage) {
    match waiting.last_mut().filter(|old| (old.to, old.term) == (new.to, new.term)) {
        Some(old) => old.index = old.index.max(new.index),
        None => waiting.push(new),
    }
}
