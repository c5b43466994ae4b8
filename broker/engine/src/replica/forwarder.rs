//! Gets calls to the leader, in order, whoever that is and through a change of leader.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::{Answer, LeaderCall, Refusal, RemoteCall, Reply, Request, Response};
use crate::peers::Address;
use crate::transport::messages::PeerMessage;
use crate::transport::network::PeerSender;

/// How long a call may wait to be sent to a leader. Stock clients give a send 3 s, and should have time
/// left to try again.
const HOLD: Duration = Duration::from_secs(2);
/// How long a deposed leader gets to answer or return the calls that it was sent.
const GRACE_PERIOD: Duration = Duration::from_millis(250);
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const SENT_BYTES: usize = 16 << 20;
const MAX_BYTES: usize = 64 << 20;
/// The room that idempotent calls get beyond `MAX_BYTES`, so that producers cannot crowd out heartbeats,
/// locks and offsets.
const CONSUMERS_BYTES: usize = 8 << 20;

/// This replica's calls that wait for a leader, or for a leader's answer.
pub struct Forwarder {
    /// The calls that are still to be sent or decided, by id, which is their order of arrival.
    held: BTreeMap<u64, (Request, PendingCall)>,
    /// The calls that wait for the leader's answer, each with a copy of its request if that is idempotent.
    sent: BTreeMap<u64, (Option<Request>, PendingCall)>,
    /// The leader and term that all of `sent` went to.
    route: Option<(Address, u64)>,
    /// The time until which that leader may still answer, once it is deposed.
    grace_until: Option<Duration>,
    /// The last term whose leader returned a call. That term is over, so no more calls are sent in it.
    ended_term: u64,
    next_id: u64,
    held_bytes: usize,
    sent_bytes: usize,
}

struct PendingCall {
    reply: Reply<Response>,
    arrived: Duration,
    bytes: usize,
}

impl Forwarder {
    /// An answer to an earlier process must not match a call of this one, so `first_id` is random.
    pub fn new(first_id: u64) -> Self {
        Self {
            held: BTreeMap::new(),
            sent: BTreeMap::new(),
            route: None,
            grace_until: None,
            ended_term: 0,
            next_id: first_id >> 1,
            held_bytes: 0,
            sent_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.sent.is_empty()
    }

    pub fn submit(&mut self, call: LeaderCall, now: Duration) {
        let (request, reply) = RemoteCall::from(call).split();
        let bytes = request.size_bytes();
        let most = MAX_BYTES + if request.is_idempotent() { CONSUMERS_BYTES } else { 0 };
        if self.held_bytes + self.sent_bytes + bytes > most {
            return reply.send(Err(Refusal::Busy("too much is waiting for the leader".to_owned())));
        }
        self.next_id += 1;
        self.hold(self.next_id, request, PendingCall { reply, arrived: now, bytes });
    }

    fn hold(&mut self, id: u64, request: Request, call: PendingCall) {
        self.held_bytes += call.bytes;
        self.held.insert(id, (request, call));
    }

    fn next_held(&mut self) -> Option<(u64, Request, PendingCall)> {
        let (id, (request, call)) = self.held.pop_first()?;
        self.held_bytes -= call.bytes;
        Some((id, request, call))
    }

    fn take_sent(&mut self, id: u64) -> Option<(Option<Request>, PendingCall)> {
        self.sent.remove(&id).inspect(|(_, call)| self.sent_bytes -= call.bytes)
    }

    /// Whether there is a call that this replica could decide, if it leads.
    pub fn has_own(&self) -> bool {
        self.sent.is_empty() && !self.held.is_empty()
    }

    pub fn next_own(&mut self) -> Option<LeaderCall> {
        let (_, request, call) = self.has_own().then(|| self.next_held())??;
        leader_call(request, call.reply)
    }

    /// Gives up what has waited too long, and forwards the rest if another replica leads.
    pub fn turn(&mut self, sender: &PeerSender, leader: Option<(&Address, u64)>, now: Duration) {
        let is_same = self.route.as_ref().map(|(address, term)| (address, *term)) == leader;
        if is_same || self.sent.is_empty() {
            self.grace_until = None;
        } else if now >= *self.grace_until.get_or_insert(now + GRACE_PERIOD) {
            self.give_up(Duration::MAX);
        }
        if let Some(arrived_by) = now.checked_sub(ANSWER_LIMIT) {
            self.give_up(arrived_by);
        }
        while self.held.first_key_value().is_some_and(|(_, (_, it))| now >= it.arrived + HOLD)
            && let Some((_, _, call)) = self.next_held()
        {
            let cause = match leader {
                Some(_) => "the shard's leader is out of reach, or is not keeping up",
                None => "the shard has no leader that this replica can reach",
            };
            call.reply.send(Err(Refusal::Unavailable(cause.to_owned())));
        }
        let Some((address, term)) = leader.filter(|(_, term)| *term > self.ended_term) else {
            return;
        };
        // Held calls wait for those that an earlier leader may yet return, so as not to overtake them.
        if self.held.is_empty()
            || !(is_same || self.sent.is_empty())
            || !sender.network.is_connected(address)
        {
            return;
        }
        self.route = Some((address.clone(), term));
        while self.sent_bytes < SENT_BYTES
            && let Some((id, request, call)) = self.next_held()
        {
            self.sent_bytes += call.bytes;
            self.sent.insert(id, (request.is_idempotent().then(|| request.clone()), call));
            sender.send(address, PeerMessage::Forward { id, request });
        }
    }

    fn give_up(&mut self, arrived_by: Duration) {
        while let Some((&id, (_, call))) = self.sent.first_key_value()
            && call.arrived <= arrived_by
        {
            match self.take_sent(id) {
                Some((Some(request), call)) => self.hold(id, request, call),
                Some((None, call)) => call.reply.send(Err(Refusal::InDoubt)),
                None => {}
            }
        }
    }

    pub fn answered(&mut self, id: u64, answer: Answer<Response>) {
        if let Some((_, call)) = self.take_sent(id) {
            call.reply.send(answer);
        }
    }

    /// Holds a call again that a leader has returned unproposed. A repeated call keeps its id, so only the
    /// leader that it was last sent to can return it.
    pub fn returned(&mut self, from: &Address, id: u64, request: Request) {
        if let Some(&(_, term)) = self.route.as_ref().filter(|(leader, _)| leader == from)
            && let Some((_, call)) = self.take_sent(id)
        {
            self.ended_term = term;
            self.hold(id, request, call);
        }
    }

    pub fn peer_lost(&mut self, address: &str) {
        if self.route.as_ref().is_some_and(|(leader, _)| **leader == *address) {
            self.give_up(Duration::MAX);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let held = self.held.first_key_value().map(|(_, (_, call))| call.arrived + HOLD);
        held.into_iter().chain(self.grace_until.filter(|_| !self.sent.is_empty())).min()
    }
}

/// The call that a forwarded request stands for. Any other kind is refused: no replica forwards it.
pub fn leader_call(request: Request, reply: Reply<Response>) -> Option<LeaderCall> {
    match request.into_call(reply) {
        RemoteCall::Leader(call) => return Some(call),
        RemoteCall::Shard(call) => {
            call.refuse(Refusal::Invalid("only another shard makes this call".to_owned()))
        }
    }
    None
}
