//! The leader's state, and which part of it decides each call.

use std::time::Duration;

use bytes::Bytes;
use tminus_store::metadata::{Metadata, Topic};
use tminus_store::{Catalog, FORMAT_LEVEL, QueueId, QueueReader, Record, Result, Store, TopicId};

use super::Settings;
use super::calls::{Answer, Backlog, Call, Counters, Queue, Refusal, Reply, Snapshot, Status};
use super::changes::Changes;
use super::members::Members;
use super::offsets::Offsets;
use super::parked::Unreadable;
use super::proposals::Proposals;
use super::pulls::Pulls;
use super::retention::Retention;
use super::schedule_service::ScheduleService;
use super::sends;
use super::space::Space;
use crate::clock::Now;

const MAX_TOPICS: usize = 50_000;
const MAX_GROUPS: usize = 20_000;

pub(super) struct Leader {
    proposals: Proposals,
    counters: Counters,
    unreadable: Unreadable,
    schedule: ScheduleService,
    changes: Changes,
    retention: Retention,
    space: Space,
    members: Members,
    offsets: Offsets,
    pulls: Pulls,
}

/// What a decision may read and write.
pub(super) struct Context<'a> {
    pub store: &'a mut Store,
    pub proposals: &'a mut Proposals,
    pub counters: &'a mut Counters,
    pub unreadable: &'a mut Unreadable,
    pub settings: &'a Settings,
    pub now: Now,
    /// Why the disk takes no writes, if it does not.
    pub fault: Option<&'a str>,
}

impl Context<'_> {
    pub fn check_writable(&self) -> Answer<()> {
        let refusal =
            |cause| Refusal::Unavailable(format!("the broker's disk takes no writes: {cause}"));
        self.fault.map(refusal).map_or(Ok(()), Err)
    }

    pub fn create_topic(&mut self, name: &str, queues: u32) -> Answer<TopicId> {
        self.check_writable()?;
        let catalog = self.proposals.catalog();
        if catalog.topics().len() >= MAX_TOPICS {
            return Err(Refusal::Limit(MAX_TOPICS, "topics"));
        }
        let (id, since) = (catalog.next_topic(), self.proposals.next_offset());
        self.proposals.write_metadata(Metadata::Topic(Topic {
            id,
            name: name.to_owned(),
            queues,
            since,
        }));
        Ok(id)
    }

    /// Creates the group unless it exists.
    pub fn ensure_group(&mut self, name: &str) -> Answer<()> {
        if self.proposals.catalog().group(name).is_none() {
            tminus_protocol::names::check_group(name)?;
            self.check_writable()?;
            if self.proposals.catalog().groups().len() >= MAX_GROUPS {
                return Err(Refusal::Limit(MAX_GROUPS, "groups"));
            }
            let since = self.proposals.next_offset();
            self.proposals.write_metadata(Metadata::Group {
                name: name.to_owned(),
                since,
                broadcasts: Default::default(),
            });
        }
        Ok(())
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

/// A caller that has gone needs no answer.
pub(super) fn answer<T>(reply: Reply<T>, answer: Answer<T>) {
    let _ = reply.send(answer);
}

/// Answers once what the decision wrote is committed.
fn answer_later<T: Send + 'static>(cx: &mut Context, reply: Reply<T>, decision: Answer<T>) {
    match decision {
        Ok(value) => cx.proposals.answer_when_applied(reply, value),
        Err(refusal) => answer(reply, Err(refusal)),
    }
}

/// The same for a call that often changes nothing, and then need not wait for others' writes.
fn answer_when(cx: &mut Context, reply: Reply<()>, must_wait: Answer<bool>) {
    match must_wait {
        Ok(false) => answer(reply, Ok(())),
        decision => answer_later(cx, reply, decision.map(drop)),
    }
}

impl Leader {
    pub fn new(store: &Store, settings: &Settings, now: Now) -> Self {
        let mut proposals = Proposals::new(store);
        if store.catalog().format() == 0 {
            proposals.write_metadata(Metadata::Shard { format: FORMAT_LEVEL, next_topic: 0 });
        }
        Self {
            proposals,
            counters: Counters::default(),
            unreadable: Unreadable::default(),
            schedule: ScheduleService::new(store),
            changes: Changes::default(),
            retention: Retention::default(),
            space: Space::measure(store, settings, now),
            members: Members::new(store.catalog(), now),
            offsets: Offsets::default(),
            pulls: Pulls::default(),
        }
    }

    pub fn call(
        &mut self,
        call: Call,
        store: &mut Store,
        settings: &Settings,
        now: Now,
        fault: Option<&str>,
    ) -> Result<()> {
        let Self { proposals, counters, unreadable, .. } = self;
        let cx = &mut Context { store, proposals, counters, unreadable, settings, now, fault };
        match call {
            Call::Send(send, reply) => {
                let receipt = sends::accept(cx, &self.space, self.retention.holder(), send);
                answer_later(cx, reply, receipt);
            }
            Call::Change(change, reply) => self.changes.begin(cx, &self.space, change, reply)?,
            Call::Pull(pull, reply) => {
                if let Some(offset) = pull.commit {
                    // A pull is served whether or not its progress can be kept.
                    let _ = self.offsets.note(cx, &pull.group, &pull.queue, offset);
                }
                self.pulls.pull(cx, &self.members, pull, reply);
            }
            Call::Heartbeat(heartbeat, reply) => {
                let must_wait = self.members.heartbeat(cx, &self.space, heartbeat);
                answer_when(cx, reply, must_wait);
            }
            Call::Leave(consumer, reply) => {
                // What the client committed just before it left is durable once it is answered.
                self.offsets.write(cx);
                self.members.leave(cx, consumer);
                answer_when(cx, reply, Ok(fault.is_none()));
            }
            Call::Disconnect(session, reply) => {
                self.members.disconnect(cx, session);
                answer(reply, Ok(()));
            }
            Call::Members(group, reply) => {
                let members = cx.store.catalog().group(&group).map(|group| group.members.keys());
                answer(reply, Ok(members.into_iter().flatten().cloned().collect()));
            }
            Call::Session(consumer, reply) => answer(reply, Ok(self.members.session(&consumer))),
            Call::Commit(commit, reply) => {
                let must_wait = self.offsets.commit(cx, &commit);
                answer_when(cx, reply, must_wait);
            }
            Call::Resume(resume, reply) => answer(reply, Ok(self.offsets.resume(cx, &resume))),
            Call::Topic(name, reply) => answer(reply, Ok(cx.store.catalog().topic(&name).cloned())),
            Call::Bounds(queue, reply) => {
                // As in RocketMQ, a queue that does not exist is an empty one.
                let queue = find_queue(cx.store.catalog(), &queue);
                answer(reply, Ok(queue.map_or(0..0, |queue| cx.store.queue_offsets(queue))));
            }
            Call::ReadQueue((queue, wanted), reply) => {
                let queue = find_queue(cx.store.catalog(), &queue);
                answer(
                    reply,
                    Ok(queue.map_or(QueueReader::empty(0), |queue| cx.store.queue(queue, wanted))),
                );
            }
            Call::Snapshot((), reply) => {
                let (readable, log) = (cx.store.readable(), cx.store.log().clone());
                answer(reply, Ok(Snapshot { readable, log, schedule: cx.store.schedule_reader() }));
            }
            Call::Backlog((), reply) => answer(reply, Ok(backlog(cx))),
            Call::Status((), reply) => answer(reply, Ok(status(cx))),
        }
        self.proposals.may_close_entry();
        Ok(())
    }

    /// Ends the pulls and memberships whose time is up.
    pub fn expire(&mut self, store: &mut Store, settings: &Settings, now: Now) {
        let Self { proposals, counters, unreadable, .. } = self;
        let cx =
            &mut Context { store, proposals, counters, unreadable, settings, now, fault: None };
        self.pulls.expire(cx.store, now.steady);
        self.members.expire(cx);
        self.space.refresh(cx.store, settings, now);
    }

    /// Adds a bounded piece of the leader's own work to the waiting sends.
    pub fn work(
        &mut self,
        store: &mut Store,
        settings: &Settings,
        now: Now,
        stopping: bool,
    ) -> Result<()> {
        let Self { proposals, counters, unreadable, .. } = self;
        let cx =
            &mut Context { store, proposals, counters, unreadable, settings, now, fault: None };
        if stopping || self.offsets.deadline().is_some_and(|at| now.steady >= at) {
            self.offsets.write(cx);
        }
        if !stopping {
            self.schedule.fire(cx, &self.changes)?;
            self.retention.step(cx, &self.space)?;
        }
        Ok(())
    }

    pub fn take_proposals(&mut self) -> impl Iterator<Item = Bytes> {
        self.proposals.take_entries()
    }

    pub fn observe(&mut self, record: &Record) {
        self.proposals.observe(record);
        self.schedule.observe(record);
        self.pulls.observe(record);
    }

    /// Goes on with all that waited for what is now applied.
    pub fn applied(&mut self, store: &mut Store, settings: &Settings, now: Now) -> Result<()> {
        self.pulls.wake(store, &self.members);
        self.proposals.applied(store.applied().offset);
        self.schedule.applied();
        self.members.notify(store.applied().offset);
        let Self { proposals, counters, unreadable, .. } = self;
        let cx =
            &mut Context { store, proposals, counters, unreadable, settings, now, fault: None };
        self.changes.resume(cx, &self.space)
    }

    pub fn due_by(&self, time_ms: u64) -> impl Iterator<Item = TopicId> {
        self.schedule.due_by(time_ms)
    }

    /// When the leader next has something to do, on the steady clock.
    pub fn deadline(&self, now: Now, may_propose: bool, stopping: bool) -> Duration {
        let unproposed = self.proposals.has_entries().then_some(Duration::ZERO);
        let own_work = [self.schedule.deadline(now), Some(self.retention.deadline())];
        let own_work = own_work.into_iter().filter(|_| !stopping);
        let writes = own_work.chain([unproposed, self.offsets.deadline()]).filter(|_| may_propose);
        writes.chain([self.pulls.deadline()]).flatten().min().unwrap_or(Duration::MAX)
    }

    pub fn begin_stop(&mut self, store: &Store) {
        self.pulls.stop_holding(store);
    }

    pub fn is_idle(&self) -> bool {
        self.proposals.is_idle() && self.offsets.deadline().is_none()
    }
}

fn status(cx: &Context) -> Status {
    let counts = &cx.store.schedule().counts().by_topic;
    let pending = |topic: &Topic| (topic.name.clone(), counts.get(&topic.id).copied().unwrap_or(0));
    let pending = cx.store.catalog().topics().map(pending).collect();
    Status { levels: cx.settings.levels.clone(), pending, counters: *cx.counters }
}

fn backlog(cx: &Context) -> Backlog {
    let (index, reader) = (cx.store.schedule().clone(), cx.store.schedule_reader());
    let topics =
        index.counts().by_topic.keys().filter_map(|id| cx.store.catalog().topic_by_id(*id));
    let topics = topics.map(|topic| (topic.id, topic.name.clone())).collect();
    Backlog { index, reader, topics, applied: cx.store.applied().offset, now_ms: cx.now.wall_ms() }
}
