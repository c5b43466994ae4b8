//! Finding that this replica's log differs from its leader's.
//!
//! Raft takes two entries with the same index and term to be the same. That fails once a replica has
//! been put back from an old copy, so followers also compare checksums. A follower that differs
//! treats that leader as cut off. If the leader keeps a majority, it gives the follower a new copy of
//! the log; if it does not, the others elect a leader that agrees with them.

use std::collections::BTreeSet;

use tminus_store::{Entry, Position, Store};
use tracing::error;

use super::Consensus;
use crate::transport::raft::{Digest, RaftMessage};

/// What this replica has found by comparing its log with its leaders' logs.
#[derive(Default)]
pub(super) struct Comparison {
    /// This replica's own digest, or `None` until its log is complete.
    pub own: Option<Digest>,
    /// A leader's digest that this replica has yet to reach, with that leader's id and term.
    expected: Option<(Digest, u64, u64)>,
    /// The last term whose leader's log was found to be the same.
    pub agreed_term: u64,
    /// The replicas whose logs differ from this one's.
    pub differing: BTreeSet<u64>,
}

impl Consensus {
    /// Whether the log differs from that of the replica at this address.
    pub fn differs_from(&self, address: &str) -> bool {
        let is_there = |id: &u64| self.address(*id).is_some_and(|it| **it == *address);
        self.comparison.differing.iter().any(is_there)
    }

    /// Whether the log differs from the last leader's, and has agreed with no other's since.
    pub fn differs(&self) -> bool {
        !self.comparison.differing.is_empty() && self.caught_up_at.is_none()
    }

    pub(super) fn note_difference(&mut self, leader: u64) {
        let peer = self.address(leader).map(|address| &**address);
        error!(peer, "this replica's log differs from its leader's, so it serves none of it");
        self.comparison.differing.insert(leader);
        self.caught_up_at = None;
        self.target = None;
        self.comparison.expected = None;
        self.forget_leader();
    }

    /// Compares this log with the digest in a leader's message. Returns false if the two logs are known to
    /// differ.
    pub(super) fn compare_with(&mut self, leader: u64, message: &RaftMessage) -> bool {
        match message.digest {
            // A leader of format level 1 sends none.
            None => self.comparison.agreed_term = message.term,
            Some(digest) => {
                self.comparison.expected.take_if(|(.., term)| *term != message.term);
                self.comparison.expected.get_or_insert((digest, leader, message.term));
                self.check_expected();
            }
        }
        !self.comparison.differing.contains(&leader)
    }

    /// Whether an append's entries were sealed for the offset that they would get here. The caller has
    /// checked that this log has the append's previous entry.
    pub(super) fn fits(&self, message: &RaftMessage) -> bool {
        let recent = &self.node.store().recent;
        let Position { offset, index, term } =
            recent.get(message.index).map_or(recent.before, Entry::end);
        // The previous entry may have come in this turn, and have no offset yet. If so, it was checked when
        // it came.
        if (index, term) != (message.index, message.log_term) {
            return true;
        }
        message.entries.first().is_none_or(|(term, records)| {
            let index = message.index + 1;
            let records = records.clone();
            records.is_empty() || Entry { offset, term: *term, index, records }.is_in_place()
        })
    }

    /// Updates this replica's digest, and compares it. Call this after each entry that the store applies.
    pub fn compare_applied(&mut self, store: &Store) {
        let index = store.applied().index;
        let term = store.applied().term;
        self.comparison.own = store.checksum().map(|checksum| Digest { index, term, checksum });
        self.check_expected();
    }

    fn check_expected(&mut self) {
        let reached = self.comparison.expected.take_if(|(it, ..)| it.index <= self.applied.index);
        let Some(((theirs, leader, term), own)) = reached.zip(self.comparison.own) else { return };
        if theirs == own {
            self.comparison.agreed_term = term;
        } else if theirs.index == own.index || theirs.term > own.term {
            // Terms only rise along a log, so an earlier entry of a later term is a difference too.
            self.note_difference(leader);
        }
    }
}
