//! A replica with no usable log, until it bootstraps a Raft group or a leader accepts it.

use std::collections::BTreeSet;
use std::time::Duration;

use tminus_store::Position;
use tminus_store::folder::RaftIds;

use super::host::Host;
use super::readiness::{HAS_LEADER, LEADERLESS, Readiness};
use crate::api::Refusal;
use crate::consensus::elections::TICK;
use crate::peers::Address;
use crate::transport::messages::{Envelope, JoinRequest, PeerMessage};
use crate::transport::network::PeerSender;

pub const NO_LOG: &str = "this replica has no usable log";

/// The state of a replica whose data folder is empty or damaged, and which asks its peers to let it join.
pub struct Joining {
    /// The sender, which has a damaged folder's ids if they can be read, and otherwise zeros.
    sender: PeerSender,
    /// The Raft group that the other copies have formed, if this damaged folder is one of a set of copies.
    copy_group: Option<u64>,
    join_request: JoinRequest,
    /// The peers that have answered this replica's join request by saying that they are empty too.
    empty: BTreeSet<Address>,
    /// The id in the first peer's join request that this replica last answered with `Empty`.
    answered: u64,
    next_request: Duration,
    led_at: Duration,
}

/// How a replica's time without a log ends.
pub enum JoinOutcome {
    /// The replica is the first peer and every other is empty, so it begins a new Raft group.
    Bootstrap,
    /// A leader has accepted the replica, which is to copy the log from `start`.
    Join { group: u64, replica: u64, start: Position, was_damaged: bool },
    /// The peer at this address leads a foreign group.
    ForeignGroup(Address),
    /// The replica is to regroup with what is sound of its damaged log, as the command at this address
    /// asked.
    Regroup(Address),
}

impl Joining {
    pub fn empty(host: &mut Host) -> Self {
        Self::new(host, RaftIds::default(), false)
    }

    /// Begins joining with a damaged folder, whose files stay as they are until a leader has accepted the
    /// replica.
    pub fn damaged(host: &mut Host, ids: RaftIds, copy_group: Option<u64>) -> Self {
        Self { copy_group, ..Self::new(host, ids, true) }
    }

    fn new(host: &mut Host, RaftIds { group, replica }: RaftIds, is_damaged: bool) -> Self {
        Self {
            sender: PeerSender { network: host.network.clone(), group, replica },
            copy_group: None,
            join_request: host.new_join_request(is_damaged),
            empty: BTreeSet::new(),
            answered: 0,
            next_request: Duration::ZERO,
            led_at: host.clock.now().steady,
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.join_request.is_damaged
    }

    pub fn readiness(&self) -> Readiness {
        Readiness::Unready(match self.join_request.is_damaged {
            true => "its log is damaged, and it is waiting for a leader to give it a new one",
            false => "it is empty, and is waiting for a leader, or for every peer to be empty too",
        })
    }

    pub fn turn(&mut self, host: &Host, now: Duration) -> Option<JoinOutcome> {
        if now >= self.next_request {
            self.next_request = now + TICK;
            host.connect();
            host.others().for_each(|peer| {
                self.sender.send(peer, PeerMessage::JoinRequest(self.join_request))
            });
        }
        // Every peer must have said that it is empty, since a silent one may hold an existing Raft group's
        // data.
        let may_bootstrap = host.is_first() && host.others().all(|peer| self.empty.contains(peer));
        (may_bootstrap && !self.join_request.is_damaged).then_some(JoinOutcome::Bootstrap)
    }

    pub fn receive(
        &mut self,
        host: &mut Host,
        from: &Address,
        envelope: Envelope,
    ) -> Option<JoinOutcome> {
        if self.copy_group == Some(envelope.group) {
            self.sender.group = envelope.group;
        }
        let is_foreign = ![0, envelope.group].contains(&self.sender.group);
        let now = host.clock.now().steady;
        match envelope.message {
            PeerMessage::Regroup => {
                let cause = match () {
                    () if self.sender.group == 0 => NO_LOG,
                    () if now < self.led_at + LEADERLESS => HAS_LEADER,
                    () => return Some(JoinOutcome::Regroup(from.clone())),
                };
                self.sender
                    .send(from, PeerMessage::Regrouped(Err(Refusal::Invalid(cause.to_owned()))));
            }
            _ if host.settings.peers.position(from).is_none() => {}
            PeerMessage::JoinRequest(JoinRequest { new_id, .. })
                if !self.join_request.is_damaged =>
            {
                // The first peer may bootstrap a Raft group on this answer. Taking a new id voids any
                // acceptance that an older Raft group has sent.
                if host.settings.peers.position(from) == Some(0) && self.answered != new_id {
                    self.answered = new_id;
                    self.join_request.new_id = host.new_id();
                }
                self.sender.send(from, PeerMessage::Empty { new_id });
            }
            PeerMessage::Empty { new_id } if new_id == self.join_request.new_id => {
                self.empty.insert(from.clone());
            }
            PeerMessage::JoinAccepted { new_id, start }
                if new_id == self.join_request.new_id && !is_foreign =>
            {
                let was_damaged = self.join_request.is_damaged;
                return Some(JoinOutcome::Join {
                    group: envelope.group,
                    replica: new_id,
                    start,
                    was_damaged,
                });
            }
            PeerMessage::Leads { .. } if is_foreign => {
                return Some(JoinOutcome::ForeignGroup(from.clone()));
            }
            PeerMessage::Leads { .. } => self.led_at = now,
            _ => {}
        }
        if envelope.group != 0 {
            self.empty.remove(from);
        }
        None
    }
}
