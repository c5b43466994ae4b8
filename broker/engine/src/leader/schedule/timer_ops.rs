//! Timer operations: cancelling and rescheduling pending messages, and committing transactions.
//!
//! An operation is decided against the applied index. If an unapplied record could alter its answer, it
//! waits for that record, so the answer is always true and the loser of a race is never written. A topic's
//! operations take effect in their order of arrival.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};

use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, DELAY, KEYS, TIMER_OUT_MS, UNIQ_KEY};
use tminus_store::{Error, Outcome, Record, Result, Timer, TopicId};

use super::timers::{Due, due_time, rewrite_timer, with_pending};
use super::transactions;
use crate::api::{Action, Answer, Refusal, Reply, Target, TimerOp, TimerOpResult};
use crate::leader::context::{BATCH_BYTES, Context};
use crate::leader::disk_space::SpaceClass;

const MAX_WAITING: usize = 50_000;
/// How many bytes a rescheduled copy may take beyond its original.
const GROWTH_BYTES: u64 = 128;

/// The timer operations that have begun and are not finished, in a queue for each topic.
#[derive(Default)]
pub struct TimerOps {
    waiting: BTreeMap<TopicId, VecDeque<(PendingOp, Reply<TimerOpResult>)>>,
    count: usize,
}

/// One timer operation, which goes a batch at a time if its key has many messages.
struct PendingOp {
    topic: TopicId,
    target: Target,
    arrived_ms: u64,
    action: ResolvedAction,
    /// The ids still to look at. Messages that were sent after the operation arrived are left alone.
    ids: Range<u64>,
    /// The operation waits until the log is applied up to this offset.
    after: u64,
    /// How many messages the operation has changed so far.
    changed: u64,
    last_changed_id: u64,
}

#[derive(Clone, Copy)]
enum ResolvedAction {
    Cancel,
    /// The new due time is fixed when the operation arrives.
    Reschedule(Due),
    Commit,
}

/// Some of the pending messages that an operation names.
struct Batch {
    timers: Vec<Timer>,
    has_more: bool,
}

impl TimerOps {
    pub fn begin(
        &mut self,
        cx: &mut Context,
        op: TimerOp,
        reply: Reply<TimerOpResult>,
    ) -> Result<()> {
        match self.admit(cx, op) {
            Ok(Some(task)) => {
                let topic = task.topic;
                self.count += 1;
                self.waiting.entry(topic).or_default().push_back((task, reply));
                return self.advance(cx, topic);
            }
            Ok(None) => reply.send(Ok(TimerOpResult::Unknown)),
            Err(refusal) => reply.send(Err(refusal)),
        }
        Ok(())
    }

    /// Prepares an operation to be carried out. Returns `None` if its topic does not exist.
    fn admit(
        &self,
        cx: &Context,
        TimerOp { topic, target, action }: TimerOp,
    ) -> Answer<Option<PendingOp>> {
        if self.count >= MAX_WAITING {
            return Err(Refusal::Busy(format!("{MAX_WAITING} changes are waiting already")));
        }
        let arrived_ms = cx.now.wall_ms();
        let action = match action {
            Action::Cancel => ResolvedAction::Cancel,
            Action::Commit => ResolvedAction::Commit,
            Action::Reschedule(delay) => {
                ResolvedAction::Reschedule(due_time(cx, delay)?.unwrap_or(Due::at(arrived_ms)))
            }
        };
        // A client has an id only once its message is applied, but it knows a key from the start.
        let after = if matches!(target, Target::Key(_)) { cx.proposals.delayed_end() } else { 0 };
        let ids = 0..cx.proposals.end();
        let topic = cx.proposals.catalog().topic(&topic).map(|topic| topic.id);
        Ok(topic.map(|topic| PendingOp {
            topic,
            target,
            arrived_ms,
            action,
            ids,
            after,
            changed: 0,
            last_changed_id: 0,
        }))
    }

    /// When a topic's oldest waiting operation arrived.
    pub fn waiting_since_ms(&self, topic: TopicId) -> Option<u64> {
        Some(self.waiting.get(&topic)?.front()?.0.arrived_ms)
    }

    pub fn resume(&mut self, cx: &mut Context) -> Result<()> {
        let topics: Vec<_> = self.waiting.keys().copied().collect();
        topics.into_iter().try_for_each(|topic| self.advance(cx, topic))
    }

    fn advance(&mut self, cx: &mut Context, topic: TopicId) -> Result<()> {
        let tasks = self.waiting.entry(topic).or_default();
        while let Some((mut task, reply)) = tasks.pop_front() {
            let result = match task.step(cx) {
                Ok(None) => {
                    task.after = task.after.max(cx.store.applied().offset + 1);
                    tasks.push_front((task, reply));
                    return Ok(());
                }
                Ok(Some(result)) => result,
                Err(cause @ Error::Io { .. }) => Err(Refusal::Storage(cause.to_string())),
                Err(error) => return Err(error),
            };
            self.count -= 1;
            match (result, task.changed) {
                (Ok(changed), 1..) => cx.proposals.answer_when_applied(reply, changed),
                (Err(refusal), count @ 1..) => {
                    reply.send(Err(Refusal::Unavailable(format!(
                        "stopped after changing {count} messages: {refusal}"
                    ))));
                }
                (result, 0) => reply.send(result),
            }
        }
        self.waiting.remove(&topic);
        Ok(())
    }
}

impl PendingOp {
    /// Carries out one batch of the operation. Returns `None` if it must wait for something to be applied.
    fn step(&mut self, cx: &mut Context) -> Result<Option<Answer<TimerOpResult>>> {
        // A transaction's commit may be moving the message to this topic.
        let is_moving = matches!(self.target, Target::Id { id, .. } | Target::Sent { id, .. } if cx.proposals.is_in_flight(id));
        if is_moving || cx.store.applied().offset < self.after {
            return Ok(None);
        }
        let Batch { timers, has_more } = self.pending(cx)?;
        if timers.iter().any(|timer| cx.proposals.is_in_flight(timer.id)) {
            return Ok(None);
        }
        // A cancellation needs no new space: it takes less than the firing that it saves.
        let bytes = timers.iter().map(|timer| u64::from(timer.size) + GROWTH_BYTES).sum();
        if matches!(self.action, ResolvedAction::Reschedule(_))
            && bytes > 0
            && let Err(refusal) = cx.admit(bytes, SpaceClass::Retry)
        {
            return Ok(Some(Err(refusal)));
        }
        for &timer in &timers {
            self.ids.start = timer.id + 1;
            let mut stop = None;
            with_pending(cx, timer, |cx, message| {
                stop = match self.names(&message) {
                    true => self.write(cx, timer, message).err().map(Err),
                    false => Some(Ok(TimerOpResult::Unknown)),
                };
            })?;
            if stop.is_some() {
                return Ok(stop);
            }
        }
        Ok(match self.changed {
            _ if has_more => None,
            count @ 1.. => {
                let due_ms = if let ResolvedAction::Reschedule(Due { due_ms, .. }) = self.action {
                    Some(due_ms)
                } else {
                    None
                };
                Some(Ok(TimerOpResult::Applied { count, id: self.last_changed_id, due_ms }))
            }
            _ if timers.is_empty() => Some(Ok(self.settled(cx)?)),
            // The messages were damaged, and the answer waits for the records that say so.
            _ => {
                self.after = cx.proposals.end();
                None
            }
        })
    }

    /// Finds about one batch of the target's pending messages.
    fn pending(&self, cx: &Context) -> Result<Batch> {
        let mut timers = Vec::new();
        let mut bytes = 0;
        let mut has_more = false;
        let index = cx.store.schedule_reader();
        match &self.target {
            Target::Id { id, .. } | Target::Sent { id, .. } => {
                if let Some((timer, Outcome::Pending)) = index.by_topic_and_id(self.topic, *id)? {
                    timers.push(timer);
                }
            }
            Target::Key(key) => {
                index.pending_by_key(self.topic, key, self.ids.clone(), |timer| {
                    has_more = bytes >= BATCH_BYTES;
                    if has_more {
                        return ControlFlow::Break(());
                    }
                    bytes += u64::from(timer.size);
                    timers.push(timer);
                    ControlFlow::Continue(())
                })?
            }
        }
        Ok(Batch { timers, has_more })
    }

    /// Whether a message is the one that the target names. The id alone is not proof: a log that lost its
    /// end, to a restore or to asynchronous flush, gives those ids out again.
    fn names(&self, message: &Message) -> bool {
        let has_key = |key: &str| properties::get(message.properties, UNIQ_KEY) == Some(key);
        match &self.target {
            Target::Id { unique_key: Some(key), .. } => has_key(key),
            Target::Sent { topic, unique_key, .. } => message.topic == topic && has_key(unique_key),
            _ => true,
        }
    }

    fn write(&mut self, cx: &mut Context, timer: Timer, message: Message) -> Answer<()> {
        match self.action {
            ResolvedAction::Cancel => cancel(cx, timer, message),
            ResolvedAction::Reschedule(due) => reschedule(cx, timer, message, due),
            ResolvedAction::Commit => match transactions::topic(cx, timer, &message) {
                None => cancel(cx, timer, message),
                Some(topic) => {
                    // Room is kept for one more copy, and a delayed message needs two. While there is no
                    // room, the transaction's checks do not count, so the producer commits again.
                    if transactions::due(&message).is_some() {
                        cx.admit(timer.size.into(), SpaceClass::Retry)?;
                    }
                    transactions::commit(cx, topic, timer, message);
                }
            },
        }
        self.changed += 1;
        self.last_changed_id = timer.id;
        Ok(())
    }

    /// Finds what became of the target, given that none of its messages is pending. A key stands for the
    /// message that was settled last, so a repeated cancellation gets the same answer.
    fn settled(&self, cx: &Context) -> Result<TimerOpResult> {
        let index = cx.store.schedule_reader();
        let found = match &self.target {
            Target::Id { id, .. } | Target::Sent { id, .. } => {
                index.by_topic_and_id(self.topic, *id)?
            }
            Target::Key(key) => index.settled_by_key(self.topic, key, 1)?.pop(),
        };
        // A transaction that was given up was delivered too, but to another topic.
        if let (Target::Sent { .. }, Some((timer, Outcome::Delivered))) = (&self.target, found) {
            let bytes = cx.store.log().read(timer.location, timer.size as usize);
            let is_own = |bytes: &[u8]| {
                Record::decode(timer.location, bytes)
                    .is_ok_and(|it| it.message().is_some_and(|it| self.names(&it)))
            };
            if !bytes.is_ok_and(|bytes| is_own(&bytes)) {
                return Ok(TimerOpResult::Unknown);
            }
        }
        Ok(found.map_or(TimerOpResult::Unknown, |(timer, outcome)| TimerOpResult::AlreadySettled {
            id: timer.id,
            outcome,
        }))
    }
}

fn cancel(cx: &mut Context, timer: Timer, message: Message) {
    let keys = properties::get(message.properties, KEYS).unwrap_or_default();
    let at_ms = cx.now.wall_ms();
    cx.proposals.write(&Record::Discarded {
        outcome: Outcome::Cancelled,
        at_ms,
        keys,
        ends: timer,
    });
}

fn reschedule(cx: &mut Context, timer: Timer, message: Message, due: Due) {
    let Due { due_ms, level } = due;
    let mut text = message.properties.to_owned();
    let (outdated, key, value) = if level == 0 {
        (DELAY, TIMER_OUT_MS, due_ms)
    } else {
        (TIMER_OUT_MS, DELAY, level.into())
    };
    properties::remove(&mut text, outdated);
    properties::set(&mut text, key, value);
    rewrite_timer(cx, timer.topic, timer, due, Message { properties: &text, ..message });
}
