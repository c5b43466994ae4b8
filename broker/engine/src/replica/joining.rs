//! A replica with no usable log, until it founds a group or a leader admits it.

use std::collections::BTreeSet;
use std::time::Duration;

use tminus_store::Position;

use super::host::Host;
use super::readiness::{HAS_LEADER, LEADERLESS, Standing};
use crate::api::Refusal;
use crate::consensus::elections::TICK;
use crate::peers::Address;
use crate::transport::messages::{Envelope, Knock, Message};
use crate::transport::network::Post;

pub const NO_LOG: &str = "this replica has no usable log";

pub struct Newcomer {
    /// With the ids that a damaged folder has, if they can be read.
    post: Post,
    /// The group that the other copies have formed, if this damaged folder is one of a set of copies.
    copy_group: Option<u64>,
    knock: Knock,
    /// The peers that have answered this knock by saying that they are empty too.
    empty: BTreeSet<Address>,
    /// The founder's knock that this replica last answered so.
    answered: u64,
    next_knock: Duration,
    led_at: Duration,
}

pub enum Entrance {
    Found,
    Join {
        group: u64,
        replica: u64,
        start: Position,
        was_damaged: bool,
    },
    /// The peer at this address leads a group that this replica's data is not of.
    Stranger(Address),
    /// With what is sound of its damaged log, as the command at this address asked.
    Regroup(Address),
}

impl Newcomer {
    pub fn empty(host: &mut Host) -> Self {
        Self::new(host, (0, 0), false)
    }

    /// Its files stay as they are until a leader has admitted it.
    pub fn damaged(host: &mut Host, ids: (u64, u64), copy_group: Option<u64>) -> Self {
        Self { copy_group, ..Self::new(host, ids, true) }
    }

    fn new(host: &mut Host, (group, replica): (u64, u64), is_damaged: bool) -> Self {
        Self {
            post: Post { network: host.network.clone(), group, replica },
            copy_group: None,
            knock: host.new_knock(is_damaged),
            empty: BTreeSet::new(),
            answered: 0,
            next_knock: Duration::ZERO,
            led_at: host.clock.now().steady,
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.knock.is_damaged
    }

    pub fn standing(&self) -> Standing {
        Standing::Out(match self.knock.is_damaged {
            true => "its log is damaged, and it is waiting for a leader to give it a new one",
            false => "it is empty, and is waiting for a leader, or for every peer to be empty too",
        })
    }

    pub fn turn(&mut self, host: &Host, now: Duration) -> Option<Entrance> {
        if now >= self.next_knock {
            self.next_knock = now + TICK;
            host.connect();
            host.others().for_each(|peer| self.post.send(peer, Message::Knock(self.knock)));
        }
        // One peer that does not answer may hold the group's data.
        let may_found = host.is_first() && host.others().all(|peer| self.empty.contains(peer));
        (may_found && !self.knock.is_damaged).then_some(Entrance::Found)
    }

    pub fn receive(
        &mut self,
        host: &mut Host,
        from: &Address,
        envelope: Envelope,
    ) -> Option<Entrance> {
        if self.copy_group == Some(envelope.group) {
            self.post.group = envelope.group;
        }
        let is_stranger = ![0, envelope.group].contains(&self.post.group);
        let now = host.clock.now().steady;
        match envelope.message {
            Message::Regroup => {
                let cause = match () {
                    () if self.post.group == 0 => NO_LOG,
                    () if now < self.led_at + LEADERLESS => HAS_LEADER,
                    () => return Some(Entrance::Regroup(from.clone())),
                };
                self.post.send(from, Message::Regrouped(Err(Refusal::Invalid(cause.to_owned()))));
            }
            _ if host.settings.peers.position(from).is_none() => {}
            Message::Knock(Knock { fresh, .. }) if !self.knock.is_damaged => {
                // It may found a group on this answer, so no older admission may be taken up.
                if host.settings.peers.position(from) == Some(0) && self.answered != fresh {
                    (self.answered, self.knock.fresh) = (fresh, host.new_id());
                }
                self.post.send(from, Message::Empty { fresh });
            }
            Message::Empty { fresh } if fresh == self.knock.fresh => {
                self.empty.insert(from.clone());
            }
            Message::Admit { fresh, start } if fresh == self.knock.fresh && !is_stranger => {
                let was_damaged = self.knock.is_damaged;
                return Some(Entrance::Join {
                    group: envelope.group,
                    replica: fresh,
                    start,
                    was_damaged,
                });
            }
            Message::Leads { .. } if is_stranger => return Some(Entrance::Stranger(from.clone())),
            Message::Leads { .. } => self.led_at = now,
            _ => {}
        }
        if envelope.group != 0 {
            self.empty.remove(from);
        }
        None
    }
}
