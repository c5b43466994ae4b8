//! Which list of members Raft goes by: the newest in the log, committed or not, as in the Raft
//! paper. Waiting for the commit, as raft-rs suggests, can leave a majority unable to elect anyone
//! when a crash takes the knowledge of that commit with it.

use std::collections::VecDeque;

use raft::eraftpb::{ConfChange, ConfChangeType};
use tminus_store::metadata::Replica;
use tminus_store::{Entry, Store};

use super::Consensus;

#[derive(Default)]
pub(super) struct Membership {
    /// The one that raft-rs has.
    pub current: Vec<Replica>,
    applied: Vec<Replica>,
    /// With their entries' indexes.
    unapplied: VecDeque<(u64, Vec<Replica>)>,
}

impl Membership {
    pub fn new(tail: &[Entry]) -> Self {
        let mut membership = Self::default();
        tail.iter().for_each(|entry| membership.note(entry));
        membership
    }

    /// The log now ends with this entry.
    pub fn note(&mut self, entry: &Entry) {
        self.unapplied.retain(|(index, _)| *index < entry.index);
        self.unapplied.extend(entry.replicas().map(|list| (entry.index, list)));
    }

    /// A member must never be sent its own removal. It would stop campaigning, yet refuse its vote
    /// to all who lack that entry.
    pub fn has(&self, id: u64) -> bool {
        let newest = self.unapplied.back().map_or(&self.applied, |(_, list)| list);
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
    /// A replica that replays, or starts from a cut, can meet any list, so this takes any number
    /// of steps. The library wants a voter at all times, and so additions come first.
    pub(super) fn follow_membership(&mut self) {
        let Membership { current, applied, unapplied } = &mut self.membership;
        let newest = unapplied.back().map_or(&*applied, |(_, list)| list);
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
            // It refuses only to drop the last voter: when a newcomer's only list is cut off again.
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
