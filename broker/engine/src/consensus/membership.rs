//! The membership that Raft goes by: the newest in the log, committed or not, as in the Raft paper. Waiting
//! for the commit, as raft-rs suggests, can leave a majority unable to elect anyone when a crash takes the
//! knowledge of that commit with it.

use std::collections::VecDeque;

use raft::eraftpb::{ConfChange, ConfChangeType};
use tminus_store::metadata::Replica;
use tminus_store::{Entry, Store};

use super::Consensus;

/// The applied membership, those in the unapplied entries, and the one in force.
#[derive(Default)]
pub(super) struct Membership {
    /// The membership that raft-rs has been given.
    pub current: Vec<Replica>,
    applied: Vec<Replica>,
    /// The memberships in unapplied entries, each with its entry's index.
    unapplied: VecDeque<(u64, Vec<Replica>)>,
}

impl Membership {
    pub fn new(tail: &[Entry]) -> Self {
        let mut membership = Self::default();
        tail.iter().for_each(|entry| membership.note(entry));
        membership
    }

    /// Notes that `entry` has become the log's last, in place of any at its index or later.
    pub fn note(&mut self, entry: &Entry) {
        self.unapplied.retain(|(index, _)| *index < entry.index);
        self.unapplied.extend(entry.replicas().map(|members| (entry.index, members)));
    }

    /// Whether the newest membership has this replica. A member must never be sent its own removal: it
    /// would stop campaigning, yet refuse its vote to all who lack that entry.
    pub fn has(&self, id: u64) -> bool {
        let newest = self.unapplied.back().map_or(&self.applied, |(_, members)| members);
        newest.iter().any(|replica| replica.id == id)
    }

    pub fn applied(&mut self, store: &Store) {
        self.unapplied.retain(|(index, _)| *index > store.applied().index);
        if self.applied != store.catalog().replicas() {
            self.applied = store.catalog().replicas().to_vec();
        }
    }
}

impl Consensus {
    /// Gives raft-rs the newest membership. A replica that replays, or starts from a trim point, can meet
    /// any membership, so there may be many steps. The library wants a voter at all times, so additions
    /// come first.
    pub(super) fn follow_membership(&mut self) {
        let Membership { current, applied, unapplied } = &mut self.membership;
        let newest = unapplied.back().map_or(&*applied, |(_, members)| members);
        if current == newest {
            return;
        }
        let with_vote = |voter| newest.iter().filter(move |replica| replica.voter == voter);
        let known = self.node.raft.prs().iter().map(|(id, _)| *id);
        let gone: Vec<_> = known.filter(|id| newest.iter().all(|new| new.id != *id)).collect();
        let changes = with_vote(true)
            .map(|replica| (ConfChangeType::AddNode, replica.id))
            .chain(with_vote(false).map(|replica| (ConfChangeType::AddLearnerNode, replica.id)))
            .chain(gone.into_iter().map(|id| (ConfChangeType::RemoveNode, id)));
        for (change_type, node_id) in changes {
            // raft-rs refuses only to drop the last voter, which happens when a joining replica's only
            // membership record is truncated again.
            let _ = self.node.apply_conf_change(&ConfChange {
                change_type,
                node_id,
                ..Default::default()
            });
        }
        // A member may have moved.
        self.senders
            .retain(|id, _| newest.iter().all(|new| new.id != *id || current.contains(new)));
        current.clone_from(newest);
    }
}
