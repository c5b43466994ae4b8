//! The leader's state, and which part of it decides each call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tminus_protocol::overview::Format;
use tminus_store::metadata::{Metadata, Replica, Shard};
use tminus_store::{Catalog, QueueId, RELOCATION_LEVEL, Record, Result, Store, TopicId};

use super::Settings;
use super::broadcasts::Broadcasts;
use super::calls::{Answer, Decide, Queue, Refusal, Reply, Seat, Target};
use super::changes::Changes;
use super::editions::{self, Edition};
use super::expiry::Expiry;
use super::format_level::{FormatLevels, Support};
use super::leases::{self, Evictor, Grants};
use super::locks::Locks;
use super::members::Members;
use super::meters::Meters;
use super::offsets::{self, Offsets};
use super::parked::Unreadable;
use super::producers::Producers;
use super::proposals::Proposals;
use super::rates::Rates;
use super::retention::{Relocation, Retention, Waiters};
use super::schedule_service::ScheduleService;
use super::space::{Capacities, Census, Orders, Plan, Space, WaitingSends};
use super::transactions::Check;
use super::{edits, list};
use crate::clock::Now;

pub(super) struct Leader {
    desk: Desk,
    schedule: ScheduleService,
    changes: Changes,
    retention: Retention,
    space: Space,
    waiting_sends: WaitingSends,
    /// The running census began in this term.
    has_ordered_census: bool,
    peers: PeerFacts,
    members: Members,
    offsets: Offsets,
    broadcasts: Broadcasts,
    locks: Locks,
    grants: Grants,
    evictor: Evictor,
    rates: Rates,
    edition: Edition,
}

/// The leader's state that any decision may change.
struct Desk {
    proposals: Proposals,
    unreadable: Unreadable,
    producers: Producers,
    checks: Vec<Check>,
    format_levels: FormatLevels,
}

/// What the replicas' reports tell the leader.
#[derive(Clone, Default)]
pub(super) struct PeerFacts {
    pub capacities: Capacities,
    pub support: Support,
    /// The least offset that a replica has reached which is copying the log, and gaining.
    pub copying_at: Option<u64>,
}

/// The replica's state that the leader works on.
pub(super) struct Env<'a> {
    pub store: &'a mut Store,
    pub settings: &'a Settings,
    pub meters: &'a Meters,
    pub now: Now,
    pub expiry: Expiry,
    pub fault: Option<&'a str>,
}

impl Desk {
    fn context<'a>(&'a mut self, env: &'a mut Env) -> Context<'a> {
        let Self { proposals, unreadable, producers, checks, format_levels } = self;
        let Env { settings, meters, now, expiry, fault, .. } = *env;
        let store = &mut *env.store;
        Context {
            store,
            proposals,
            meters,
            unreadable,
            producers,
            checks,
            format_levels,
            settings,
            now,
            expiry,
            fault,
        }
    }
}

/// What a decision may read and write.
pub(super) struct Context<'a> {
    pub store: &'a mut Store,
    pub proposals: &'a mut Proposals,
    pub format_levels: &'a FormatLevels,
    pub unreadable: &'a mut Unreadable,
    pub producers: &'a mut Producers,
    pub checks: &'a mut Vec<Check>,
    pub settings: &'a Settings,
    pub meters: &'a Meters,
    pub now: Now,
    pub expiry: Expiry,
    /// Why the disk takes no writes, if it does not.
    pub fault: Option<&'a str>,
}

impl Context<'_> {
    pub fn check_writable(&self) -> Answer<()> {
        let refusal =
            |cause| Refusal::Unavailable(format!("the broker's disk takes no writes: {cause}"));
        self.fault.map(refusal).map_or(Ok(()), Err)
    }
}

pub(super) fn find_queue(catalog: &Catalog, queue: &Queue) -> Answer<QueueId> {
    let topic = catalog.topic(&queue.topic).ok_or_else(|| Refusal::NoTopic(queue.topic.clone()))?;
    check_queue_number(&topic.name, topic.queues, queue.number)?;
    Ok(QueueId(topic.id, queue.number))
}

pub(super) fn check_queue_number(topic: &str, queues: u32, number: u32) -> Answer<()> {
    match number < queues {
        true => Ok(()),
        false => Err(Refusal::Invalid(format!(
            "the topic {topic} has {queues} queues, so no queue {number}"
        ))),
    }
}

/// Answers once what the decision wrote is committed.
pub(super) fn answer_later<T: Send + 'static>(
    cx: &mut Context,
    reply: Reply<T>,
    decision: Answer<T>,
) {
    match decision {
        Ok(value) => cx.proposals.answer_when_applied(reply, value),
        Err(refusal) => reply.send(Err(refusal)),
    }
}

/// The same for a call that often changes nothing, and then need not wait for others' writes.
fn answer_when<T: Send + 'static>(cx: &mut Context, reply: Reply<T>, decision: Answer<(T, bool)>) {
    match decision {
        Ok((value, false)) => reply.send(Ok(value)),
        decision => answer_later(cx, reply, decision.map(|(value, _)| value)),
    }
}

/// Retention raises the level when sends would otherwise be refused or damage would stay, or once it
/// has long been able to and has something to trim.
fn raise_level_for_relocation(cx: &mut Context, space: &Space) {
    let is_wanted = |cx: &Context| {
        cx.format_levels.has_long_supported(RELOCATION_LEVEL, cx.now.steady)
            && (space.wants_plan() || cx.expiry.count_expired(cx.store.spans()) > 0)
    };
    if (1..RELOCATION_LEVEL).contains(&cx.format_level())
        && (space.needs_relocation(cx.format_levels) || is_wanted(cx))
    {
        // The level is supported, so only a disk fault refuses it, and the next turn tries again.
        _ = cx.require_format_level(RELOCATION_LEVEL, "relocating messages");
    }
}

fn done(must_wait: bool) -> ((), bool) {
    ((), must_wait)
}

impl Leader {
    /// `census` is the replica's last.
    pub fn new(env: &mut Env, census: Option<Arc<Census>>, peers: PeerFacts) -> Self {
        let (store, now) = (&*env.store, env.now);
        let (unreadable, producers, checks, format_levels) = Default::default();
        let mut leader = Self {
            desk: Desk {
                proposals: Proposals::new(store),
                unreadable,
                producers,
                checks,
                format_levels,
            },
            schedule: ScheduleService::new(store),
            changes: Changes::default(),
            retention: Retention::default(),
            space: Space::new(census),
            waiting_sends: WaitingSends::default(),
            has_ordered_census: false,
            peers: PeerFacts::default(),
            broadcasts: Broadcasts::default(),
            members: Members::new(store.catalog(), now),
            offsets: Offsets::default(),
            grants: Grants::default(),
            evictor: Evictor::default(),
            rates: Rates::default(),
            edition: Edition::new(store),
            locks: Locks::new(store.catalog(), now),
        };
        leader.hear(env, peers);
        leader
    }

    /// Whether the log has stated its format, which comes before any client's record.
    pub fn is_open(&self) -> bool {
        self.desk.proposals.catalog().shard().format > 0
    }

    pub fn open(&mut self, format_level: u32) {
        let shard = Shard { format: format_level, ..Shard::default() };
        self.desk.proposals.write_metadata(Metadata::Shard(shard));
    }

    /// The group's members, with any change that is not applied yet.
    pub fn replicas(&self) -> &[Replica] {
        self.desk.proposals.catalog().replicas()
    }

    pub fn change_replicas(&mut self, replicas: Vec<Replica>) {
        self.desk.proposals.write_alone(Metadata::Replicas(replicas));
    }

    pub fn call(&mut self, env: &mut Env, call: Decide) -> Result<()> {
        let cx = &mut self.desk.context(env);
        match call {
            Decide::Send(send, reply) => {
                self.waiting_sends.submit(cx, &mut self.space, (send, reply), |cx| {
                    self.offsets.write(cx);
                    self.broadcasts.write(cx);
                });
            }
            Decide::Change(change, reply) => {
                if let Target::Key(key) = &change.target {
                    self.waiting_sends.hurry(cx, &mut self.space, &change.topic, key);
                }
                self.changes.begin(cx, &self.space, change, reply)?
            }
            Decide::PullProgress(progress, reply) => {
                self.broadcasts.note(cx, progress);
                reply.send(Ok(()));
            }
            Decide::Commit(commit, reply) => {
                let must_wait = self.offsets.commit(cx, &mut self.rates, &commit);
                answer_when(cx, reply, must_wait.map(done));
            }
            Decide::Resume(resume, reply) => reply.send(Ok(self.offsets.resume(cx, &resume))),
            Decide::Lock(lock, reply) => {
                let held = self.locks.lock(cx, &self.space, lock);
                answer_when(cx, reply, held);
            }
            Decide::Unlock(lock, reply) => {
                // The next owner must start where this one stopped, whoever leads by then.
                self.offsets.write(cx);
                let must_wait = self.locks.unlock(cx, lock) && cx.fault.is_none();
                answer_when(cx, reply, Ok(done(must_wait)));
            }
            Decide::Seat(consumer, reply) => reply.send(Ok(self.members.seat(&consumer))),
            Decide::Producer(client, reply) => reply.send(Ok(cx.producers.seat(&client))),
            Decide::Consumers(group, reply) => reply.send(Ok(self.members.seats(&group))),
            Decide::Producers(group, reply) => reply.send(Ok(cx.producers.seats(&group))),
            Decide::Edit(edit, reply) => {
                // An edit is checked against the newest offsets, and may delete them.
                self.offsets.write(cx);
                let done = edits::decide(cx, &self.space, edit);
                answer_later(cx, reply, done);
            }
            Decide::Reset(reset, reply) => {
                let offsets = self.offsets.reset(cx, reset);
                answer_later(cx, reply, offsets);
            }
            Decide::EndReset(commit, reply) => {
                let done = offsets::end_reset(cx, commit);
                answer_later(cx, reply, done);
            }
            Decide::History(flow, reply) => {
                reply.send(Ok(self.rates.history(cx.store.catalog(), &flow, cx.now.steady)))
            }
            Decide::ListEdition((), reply) => reply.send(Ok(self.edition.get())),
            Decide::List((), reply) => reply.send(Ok(self.edition.read_list(cx.store))),
            Decide::CopyList(list, reply) => {
                self.offsets.write(cx);
                let offer = editions::copy_in_order(cx, &list);
                answer_later(cx, reply, offer);
            }
            Decide::AdoptList(offer, reply) => {
                let offer = editions::outdate(cx.proposals.catalog(), offer);
                let done = self.edition.overtake(cx, offer.number());
                let done = done.and_then(|()| list::adopt(cx, &self.space, offer));
                answer_later(cx, reply, done);
            }
            Decide::Grant(receive, reply) => {
                let end = cx.proposals.end();
                let granted = self.grants.grant(cx, self.evictor.held, &receive);
                self.evictor.held += granted.as_ref().map_or(0, |it| it.tickets.len());
                answer_when(cx, reply, granted.map(|it| (it, cx.proposals.end() > end)));
            }
            Decide::Verdicts(settle, reply) => match cx.check_writable() {
                Ok(()) => {
                    let answers = leases::settle(cx, (&self.space, &mut self.rates), settle)?;
                    answer_later(cx, reply, Ok(answers));
                }
                Err(refusal) => reply.send(Err(refusal)),
            },
            call @ (Decide::Receive(..)
            | Decide::Settle(..)
            | Decide::Overview(..)
            | Decide::Timeline(..)
            | Decide::Search(..)
            | Decide::Lead(..)) => {
                call.refuse(Refusal::Invalid(
                    "the replica that gets this call answers it".to_owned(),
                ));
            }
            Decide::Checks(groups, reply) => {
                reply.send(Ok(cx.producers.fetch_checks(groups, cx.now.steady)))
            }
            Decide::Produce(producers, reply) => {
                producers.into_iter().for_each(|it| cx.producers.hear(it, cx.now.steady));
                reply.send(Ok(()));
            }
            Decide::Join(join, reply) => {
                let must_wait = self.members.heartbeat(cx, &self.space, join);
                answer_when(cx, reply, must_wait.map(done));
            }
            Decide::Claim(claims, reply) => {
                claims.into_iter().for_each(|claim| self.members.claim(claim, cx.now));
                reply.send(Ok(()));
            }
            Decide::Part(consumer, reply) => {
                // What the client committed just before it left is durable once it is answered.
                self.offsets.write(cx);
                self.members.leave(cx, consumer);
                answer_when(cx, reply, Ok(done(cx.fault.is_none())));
            }
            Decide::Vacate((session, consumers), reply) => {
                self.members.vacate(cx, session, consumers);
                answer_when(cx, reply, Ok(done(cx.fault.is_none())));
            }
            Decide::Applied((), reply) => reply.send(Ok(cx.store.applied().offset)),
        }
        cx.proposals.may_close_entry();
        Ok(())
    }

    pub fn hear(&mut self, env: &mut Env, peers: PeerFacts) {
        self.desk.format_levels.hear(peers.support.clone(), env.now.steady);
        self.peers = peers;
        self.measure_space(env);
    }

    fn measure_space(&mut self, env: &mut Env) {
        let copied_bytes = self.retention.copied_bytes(env.store);
        self.space.refresh(&self.desk.context(env), self.peers.capacities, copied_bytes);
    }

    /// Answers the sends that need wait no longer. A leader that rests keeps none waiting.
    pub fn resume_sends(&mut self, env: &mut Env, is_resting: bool) {
        self.waiting_sends.resume(&mut self.desk.context(env), &mut self.space, is_resting);
    }

    /// Ends the memberships and locks whose time is up.
    pub fn expire(&mut self, env: &mut Env) {
        let cx = &mut self.desk.context(env);
        self.members.expire(cx);
        self.locks.expire(cx);
        cx.producers.expire(cx.now.steady);
        self.rates.sample(cx.proposals.catalog(), cx.now.steady);
    }

    /// Adds a bounded piece of the leader's own work to the waiting sends.
    pub fn work(&mut self, env: &mut Env, is_resting: bool) -> Result<()> {
        let cx = &mut self.desk.context(env);
        if is_resting || self.offsets.deadline().is_some_and(|at| cx.now.steady >= at) {
            self.offsets.write(cx);
        }
        if is_resting || self.broadcasts.deadline().is_some_and(|at| cx.now.steady >= at) {
            self.broadcasts.write(cx);
        }
        if !is_resting && !cx.proposals.is_backed_up() {
            self.schedule.fire(cx, &self.space, &self.changes)?;
            self.evictor.step(cx, &self.space)?;
            self.broadcasts.sweep(cx);
            raise_level_for_relocation(cx, &self.space);
            let (copying_at, sends_since) =
                (self.peers.copying_at, self.waiting_sends.waiting_since());
            self.retention.step(cx, &mut self.space, Waiters { copying_at, sends_since })?;
        }
        Ok(())
    }

    /// Whether sends or a trim wait for the next census.
    pub fn needs_census(&self) -> bool {
        self.waiting_sends.needs_census() || (self.retention.is_idle() && self.space.wants_plan())
    }

    /// A census begins. It is to make a plan only if retention is free to carry that out.
    pub fn begin_census(&mut self, store: &Store, now: Now) -> Option<Orders> {
        self.has_ordered_census = true;
        self.desk.proposals.intake.begin_census();
        // Unread data must not go for want of a level that the log is about to have.
        let is_rising = self.desk.proposals.catalog().shard().format
            != store.catalog().shard().format
            || (store.catalog().shard().format < RELOCATION_LEVEL
                && self.space.needs_relocation(&self.desk.format_levels));
        (self.retention.is_idle() && self.is_open() && !is_rising)
            .then(|| self.space.take_orders(store, self.retention.is_expiry_due(now.steady)))
    }

    pub fn finish_census(&mut self, census: Arc<Census>, plan: Option<Plan>, now: Now) {
        self.space.set_census(census);
        if self.has_ordered_census {
            self.desk.proposals.intake.finish_census();
            plan.into_iter().for_each(|plan| self.retention.begin(plan, now.steady));
        }
    }

    /// A batch to relocate, which another thread is to list.
    pub fn take_relocation(&mut self) -> Option<Box<Relocation>> {
        self.retention.take_job()
    }

    pub fn listed(&mut self, batch: Box<Relocation>, result: Result<()>, now: Now) -> Result<()> {
        self.retention.listed(batch, result, now.steady)
    }

    pub fn take_proposals(&mut self) -> impl Iterator<Item = Bytes> {
        self.desk.proposals.take_entries()
    }

    /// The transactions to check, each with a producer to ask. One with none waits for its next turn.
    pub fn take_checks(&mut self, now: Now) -> impl Iterator<Item = (Seat, Bytes)> {
        let producers = &mut self.desk.producers;
        self.desk.checks.drain(..).filter_map(move |check| producers.assign(check, now.steady))
    }

    /// The offset of a record that it has found unreadable.
    pub fn take_damage(&mut self) -> Option<u64> {
        self.desk.unreadable.damaged_at.take()
    }

    /// Has trims go on until the log starts after a damaged offset.
    pub fn trim_past(&mut self, damaged_at: Option<u64>) {
        self.space.damaged_at = damaged_at;
    }

    pub fn observe(&mut self, record: &Record) {
        self.desk.proposals.observe(record);
        self.schedule.observe(record);
        self.rates.observe(record);
        self.edition.observe(record);
    }

    /// Goes on with all that waited for what is now applied.
    pub fn applied(&mut self, env: &mut Env) -> Result<()> {
        self.desk.proposals.applied(env.store.applied().offset);
        self.schedule.applied();
        self.edition.applied(env.store);
        self.retention.applied();
        self.measure_space(env);
        self.changes.resume(&mut self.desk.context(env), &self.space)
    }

    pub fn lost(&mut self, replica: &str, now: Now) {
        self.members.lost(replica, now);
        self.desk.producers.lost(replica, now.steady);
    }

    pub fn due_by(&self, time_ms: u64) -> impl Iterator<Item = TopicId> {
        self.schedule.due_by(time_ms)
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn format(&self, store: &Store) -> Format {
        self.desk.format_levels.describe(store.catalog().shard().format)
    }

    pub fn edition(&self) -> u64 {
        self.edition.get()
    }

    /// When the leader next has something to do, on the steady clock.
    pub fn deadline(&self, now: Now, may_propose: bool, is_resting: bool) -> Duration {
        let unproposed = self.desk.proposals.has_entries().then_some(Duration::ZERO);
        let own_work =
            [self.schedule.deadline(now), self.retention.deadline(), self.evictor.deadline()];
        let own_work =
            own_work.into_iter().filter(|_| !is_resting && !self.desk.proposals.is_backed_up());
        let writes =
            own_work.chain([unproposed, self.offsets.deadline(), self.broadcasts.deadline()]);
        let sends = self.waiting_sends.deadline(&self.space);
        writes.filter(|_| may_propose).chain([sends]).flatten().min().unwrap_or(Duration::MAX)
    }

    pub fn is_idle(&self) -> bool {
        self.desk.proposals.is_idle()
            && self.waiting_sends.is_empty()
            && self.offsets.deadline().or(self.broadcasts.deadline()).is_none()
    }
}
