//! Where each call and each peer's message goes.

use std::time::Duration;

use tminus_protocol::overview::Lead;
use tminus_store::Result;
use tracing::{error, warn};

use super::forwarder::leader_call;
use super::host::{Exit, Host};
use super::readiness::{HAS_LEADER, LEADERLESS};
use super::{Member, fault};
use crate::api::{
    ClosedSession, Commit, LeaderCall, LocalCall, ReadCall, Refusal, Reply, SessionCall, ShardView,
    backlog,
};
use crate::clock::Now;
use crate::consensus::inbound::Unfit;
use crate::leader::context::Env;
use crate::peers::Address;
use crate::reads::broadcasts;
use crate::transport::messages::{Envelope, Message, with_illegal_part};

impl Member {
    /// The time at which a call arrives. A leader that was deposed meanwhile finds that out first.
    fn arrive(&mut self, host: &Host) -> Now {
        let now = self.now(host);
        self.check_office(now.steady);
        now
    }

    pub fn leader_call(&mut self, host: &Host, call: LeaderCall) -> Result<()> {
        let now = self.arrive(host);
        self.submit(host, now, call)
    }

    /// Most session calls are noted here, and then become a call to the leader.
    pub fn session_call(&mut self, host: &Host, call: SessionCall) -> Result<()> {
        let now = self.arrive(host);
        let address = &host.settings.address;
        let call = match call {
            SessionCall::Heartbeat(heartbeat, reply) => {
                let join =
                    self.sessions.heartbeat(heartbeat, address, self.store.catalog(), now.steady);
                LeaderCall::JoinGroups(join, reply)
            }
            SessionCall::ProducerHeartbeat(heartbeat, reply) => {
                let producer = self.sessions.producer_heartbeat(heartbeat, address, now.steady);
                LeaderCall::AnnounceProducers(Vec::from_iter(producer), reply)
            }
            SessionCall::Leave(consumer, reply) => {
                self.sessions.leave(&consumer);
                LeaderCall::Leave(consumer, reply)
            }
            SessionCall::Disconnect(session, reply) => {
                if let Some(gone) = self.sessions.retire(session) {
                    self.submit(
                        host,
                        now,
                        LeaderCall::AnnounceProducers(vec![gone], Reply::ignored()),
                    )?;
                }
                LeaderCall::SessionClosed(
                    ClosedSession(session, self.sessions.disconnect(session)),
                    reply,
                )
            }
            SessionCall::AskClient(asked, reply) => {
                match asked.seat.replica == *address {
                    true => self.sessions.ask_own(asked.seat.session, asked.request, reply),
                    false => self.sessions.ask(&self.post, asked, reply, now.steady),
                }
                return Ok(());
            }
            SessionCall::Listen(feed, reply) => {
                reply.send(Ok(self.reads.bells.listen(feed)));
                return Ok(());
            }
        };
        self.submit(host, now, call)
    }

    pub fn local_call(&mut self, host: &Host, call: LocalCall) {
        let now = self.arrive(host);
        match call {
            LocalCall::VersionIfLeading((), reply) => {
                let office = self.office.as_ref().filter(|_| self.is_deciding());
                reply.send(Ok(office.map(|office| office.leader.catalog_version())));
            }
            LocalCall::View((), reply) => reply.send(Ok(ShardView {
                store: self.store.view(),
                holdings: self.census.last().map(|census| census.topics.clone()),
                backlog: backlog(&self.store, now),
                expiry: self.expiry(host, now),
            })),
        }
    }

    pub fn read_call(&mut self, host: &Host, read: ReadCall) -> Result<()> {
        let now = self.arrive(host);
        if let ReadCall::Pull(pull, _) = &read
            && let Some(offset) = pull.commit
        {
            // A pull is served whether or not its progress can be kept.
            let (group, queue) = (pull.group.clone(), pull.queue.clone());
            let commit = Commit { group, queue, offset, wait: false };
            self.submit(host, now, LeaderCall::CommitOffset(commit, Reply::ignored()))?;
        }
        if let ReadCall::Pull(pull, _) = &read
            && let Some(progress) = broadcasts::news(self.store.catalog(), &self.sessions, pull)
        {
            self.submit(host, now, LeaderCall::PullProgress(progress, Reply::ignored()))?;
        }
        if self.is_deciding() || self.reads.needs_no_leader(&read, &self.store, &self.sessions) {
            self.reads.serve(read, &self.store, &self.sessions, now);
        } else if let Some(question) = self.reads.defer(read, now.steady) {
            self.relay.submit(question, now.steady);
        }
        Ok(())
    }

    /// A new group decides nothing until it has a majority of its peers, and a new leader nothing
    /// until it knows the time.
    pub(super) fn is_deciding(&self) -> bool {
        let is_open = self.store.catalog().shard().format > 0;
        is_open
            && self.clocks.is_compared()
            && self.office.as_ref().is_some_and(|it| it.handover.is_none() && it.is_heard)
    }

    /// This replica is in office, or knows another that leads.
    fn has_decider(&self) -> bool {
        self.office.is_some() || self.consensus.leader().is_some()
    }

    fn submit(&mut self, host: &Host, now: Now, call: LeaderCall) -> Result<()> {
        if self.is_deciding() && self.relay.is_empty() {
            return self.decide_call(host, now, call);
        }
        self.relay.submit(call, now.steady);
        Ok(())
    }

    fn decide_call(&mut self, host: &Host, now: Now, call: LeaderCall) -> Result<()> {
        let call = match call {
            // The leader decides nothing by the replicas' own reports, so they are added here.
            LeaderCall::Describe((), reply) => {
                let replicas = self.describe_replicas(host);
                LeaderCall::Describe(
                    (),
                    reply.map(|lead: Box<Lead>| Box::new(Lead { replicas, ..*lead })),
                )
            }
            call => call,
        };
        let expiry = self.expiry(host, now);
        let fault = fault(&self.write_fault, &self.upkeep);
        let env = &mut Env {
            store: &mut self.store,
            settings: &host.settings,
            meters: &host.meters,
            now,
            expiry,
            fault,
        };
        self.office.as_mut().expect("only a leader decides").leader.call(env, call)
    }

    /// Moves on the calls that wait: for this replica as leader, or for another.
    pub(super) fn route(&mut self, host: &Host, now: Now) -> Result<()> {
        let term = self.has_decider().then(|| self.consensus.term());
        if std::mem::replace(&mut self.announced, term) != term && term.is_some() {
            for call in self.sessions.announce(&host.settings.address, now.steady) {
                self.relay.submit(call, now.steady);
            }
        }
        self.relay.turn(&self.post, self.consensus.leader(), now.steady);
        while self.is_deciding()
            && let Some(call) = self.relay.next_own()
        {
            self.decide_call(host, now, call)?;
        }
        self.take_arrivals(host, now)
    }

    pub(super) fn has_calls_to_decide(&self) -> bool {
        self.is_deciding() && (self.relay.has_own() || !self.arrivals.is_empty())
    }

    fn take_arrivals(&mut self, host: &Host, now: Now) -> Result<()> {
        while (self.is_deciding() || !self.consensus.leads())
            && let Some((from, id, request)) = self.arrivals.pop_front()
        {
            if !self.consensus.leads() {
                self.post.send(&from, Message::Return { id, request });
                continue;
            }
            let post = self.post.clone();
            let reply =
                Reply::callback(move |answer| post.send(&from, Message::answer(id, answer)));
            if let Some(call) = leader_call(request, reply) {
                self.decide_call(host, now, call)?;
            }
        }
        Ok(())
    }

    /// A copy of this shard has the same secret and ids, but runs at other addresses. A member may call
    /// before the list of peers has it, since each replica's list changes at its own time.
    fn knows(&self, host: &Host, caller: &Address) -> bool {
        host.settings.peers.position(caller).is_some()
            || self.consensus.members().iter().any(|member| member.address == *caller)
    }

    pub fn receive(
        &mut self,
        host: &Host,
        from: &Address,
        envelope: Envelope,
    ) -> Result<Option<Exit>> {
        let (Envelope { group, replica, message }, now) = (envelope, self.now(host));
        let own = (self.post.group, self.post.replica);
        self.check_office(now.steady);
        match message {
            Message::Regroup => return Ok(self.regroup(from, now.steady)),
            _ if !self.knows(host, from) => {}
            Message::Knock(knock) if [0, own.0].contains(&group) => {
                self.hear_knock(host, from, replica, knock);
            }
            Message::Leads { voters } if group != own.0 => return Ok(self.meet(host, from, voters)),
            _ if group != own.0 => {}
            Message::Raft(_) if self.is_deaf() => {}
            Message::Raft(message) => {
                match self.consensus.step((replica, from), message, now.steady) {
                    Ok(()) => self.check_office(now.steady),
                    Err(Unfit::LostEntries) => {
                        self.store.state().update(|state| state.lacking = true)?;
                        return Ok(Some(Exit::LostEntries));
                    }
                    Err(Unfit::Behind(start)) => {
                        warn!("the leader has trimmed the entries that this replica needs next");
                        let was_damaged = self.knock.is_damaged;
                        return Ok(Some(Exit::Begin { group, replica: own.1, start, was_damaged }));
                    }
                }
            }
            Message::Admit { fresh, start } if fresh == self.knock.fresh => {
                return Ok(Some(Exit::Begin {
                    group,
                    replica: fresh,
                    start,
                    was_damaged: self.knock.is_damaged,
                }));
            }
            Message::AskTime { asked } => {
                self.post.send(from, Message::Time { asked, wall_ms: host.clock.now().wall_ms() });
            }
            Message::Time { asked, wall_ms } => {
                self.clocks.hear(replica, asked, wall_ms, now.steady)
            }
            Message::Report(report) => self.hear_report(host, replica, report),
            Message::Dismiss => self.judge.dismiss(now.steady),
            Message::Forward { id, request } => {
                self.arrivals.push_back((from.clone(), id, request));
                self.take_arrivals(host, now)?;
            }
            Message::Answer { id, answer, illegal_part } => {
                self.relay.answered(id, with_illegal_part(answer, illegal_part))
            }
            Message::Return { id, request } => self.relay.returned(from, id, request),
            Message::AskClient { id, session, request } => {
                let (post, from) = (self.post.clone(), from.clone());
                let reply = move |answer| post.send(&from, Message::ClientAnswer { id, answer });
                self.sessions.ask_own(session, request, Reply::callback(reply));
            }
            Message::CheckTransaction { session, message } => {
                self.sessions.check_transaction(session, message)
            }
            Message::ClientAnswer { id, answer } => self.sessions.answered(id, answer),
            Message::Knock(_)
            | Message::Empty { .. }
            | Message::Admit { .. }
            | Message::Leads { .. }
            | Message::Regrouped(_) => {}
        }
        Ok(None)
    }

    pub fn lost(&mut self, host: &Host, peer: &Address) {
        let now = host.clock.now();
        self.relay.lost(peer);
        self.consensus.lost(peer, now.steady);
        self.announced = self.announced.filter(|_| self.has_decider());
        if let Some(office) = &mut self.office {
            office.leader.lost(peer, now);
        }
    }

    /// Another group's leader has this replica on its list. The smaller group gives way.
    fn meet(&mut self, host: &Host, leader: &Address, voters: usize) -> Option<Exit> {
        let rank = |voters, address| {
            let position = host.settings.peers.position(address)?;
            Some((voters, std::cmp::Reverse(position)))
        };
        // A learner may not know its group's size yet.
        if self.consensus.is_voter()
            && rank(voters, leader) > rank(self.store.catalog().voters(), &host.settings.address)
        {
            return Some(Exit::Stranger(leader.clone()));
        }
        if self.judge.meet_strangers(host.clock.now().steady) {
            error!("{leader} leads another group than the one whose data this replica holds");
        }
        None
    }

    fn regroup(&self, command: &Address, now: Duration) -> Option<Exit> {
        let cause = match () {
            () if !self.store.is_whole() || !self.consensus.is_voter() => {
                "this replica has only a part of the log"
            }
            () if self.consensus.leaderless_for(now) < LEADERLESS => HAS_LEADER,
            () => return Some(Exit::Regroup(command.clone())),
        };
        self.post.send(command, Message::Regrouped(Err(Refusal::Invalid(cause.to_owned()))));
        None
    }
}
