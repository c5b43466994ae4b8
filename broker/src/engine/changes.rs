//! Cancelling and rescheduling pending messages.
//!
//! A change is decided against the applied index. If an unapplied record could alter its answer,
//! it waits for that record, so the answer is always true and a race's loser is never written.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_store::{Error, Outcome, Record, Result, Timer};

use super::calls::{Action, Answer, Change, Changed, Refusal, Reply, Target};
use super::leader::{Context, answer};
use super::schedule_service::{BATCH_BYTES, with_parked};
use super::sends::{Due, due_time};
use super::space::{Need, Space};

const MAX_WAITING: usize = 50_000;
/// What a rescheduled copy may take beyond its original.
const GROWTH_BYTES: u64 = 128;

#[derive(Default)]
pub(super) struct Changes {
    waiting: VecDeque<Task>,
}

/// One change, which goes a batch at a time if its key has many messages.
struct Task {
    change: Change,
    reply: Reply<Changed>,
    /// Fixed on arrival. `None` cancels.
    due: Option<Due>,
    /// The ids still to look at. Messages sent after the change arrived are not its concern.
    ids: std::ops::Range<u64>,
    /// It waits for the log to be applied up to here, and for this message to be unclaimed.
    after: u64,
    blocked_on: Option<u64>,
    changed: Option<(u64, Timer)>,
}

enum Step {
    Wait,
    Done(Answer<Changed>),
}

impl Changes {
    pub fn begin(
        &mut self,
        cx: &mut Context,
        space: &Space,
        change: Change,
        reply: Reply<Changed>,
    ) -> Result<()> {
        if self.waiting.len() >= MAX_WAITING {
            answer(reply, Err(Refusal::Busy(format!("{MAX_WAITING} changes are waiting already"))));
            return Ok(());
        }
        let due = match change.action {
            Action::Cancel => Ok(None),
            Action::Reschedule(delay) => {
                due_time(cx, delay).map(|due| due.or(Some((cx.now.wall_ms(), 0))))
            }
        };
        let due = match cx.check_writable().and(due) {
            Ok(due) => due,
            Err(refusal) => {
                answer(reply, Err(refusal));
                return Ok(());
            }
        };
        // A client has an id only once its message is applied, but it knows a key from the start.
        let after =
            if matches!(change.target, Target::Key(_)) { cx.proposals.parked_end() } else { 0 };
        let ids = 0..cx.proposals.end();
        self.advance(
            cx,
            space,
            Task { change, reply, due, ids, after, blocked_on: None, changed: None },
        )
    }

    /// Goes on with the waiting changes, in their order of arrival.
    pub fn resume(&mut self, cx: &mut Context, space: &Space) -> Result<()> {
        std::mem::take(&mut self.waiting)
            .into_iter()
            .try_for_each(|task| self.advance(cx, space, task))
    }

    fn advance(&mut self, cx: &mut Context, space: &Space, mut task: Task) -> Result<()> {
        let is_blocked = task.blocked_on.is_some_and(|id| cx.proposals.claim(id).is_some());
        let must_wait = is_blocked || cx.store.applied().offset < task.after;
        match if must_wait { Ok(Step::Wait) } else { task.step(cx, space) } {
            Ok(Step::Wait) => self.waiting.push_back(task),
            Ok(Step::Done(Ok(changed @ Changed::Now { .. }))) => {
                cx.proposals.answer_when_applied(task.reply, changed)
            }
            Ok(Step::Done(result)) => answer(task.reply, result),
            Err(cause @ Error::Io { .. }) => {
                answer(task.reply, Err(Refusal::Storage(cause.to_string())))
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Task {
    fn step(&mut self, cx: &mut Context, space: &Space) -> Result<Step> {
        let (timers, has_more) = self.pending(cx)?;
        self.blocked_on =
            timers.iter().map(|timer| timer.id).find(|id| cx.proposals.claim(*id).is_some());
        if self.blocked_on.is_some() {
            return Ok(Step::Wait);
        }
        // A cancellation needs no new space: it takes less than the firing that it saves.
        let bytes = timers.iter().map(|timer| u64::from(timer.size) + GROWTH_BYTES).sum();
        if self.due.is_some()
            && bytes > 0
            && let Err(refusal) = space.admit(cx, bytes, Need::Retry, None)
        {
            return Ok(Step::Done(Err(refusal)));
        }
        for timer in timers {
            self.ids.start = timer.id + 1;
            let mut is_stranger = false;
            with_parked(cx, timer, |cx, message| {
                is_stranger = !self.names(&message);
                if !is_stranger {
                    self.write(cx, timer, message);
                }
            })?;
            if is_stranger {
                return Ok(Step::Done(Ok(Changed::Unknown)));
            }
            // If it was damaged, the answer waits for the record that says so.
            self.after = cx.proposals.end();
        }
        Ok(match self.changed {
            _ if has_more => Step::Wait,
            Some((count, last)) => Step::Done(Ok(Changed::Now {
                count,
                id: last.id,
                due_ms: self.due.map(|due| due.0),
            })),
            None if cx.store.applied().offset < self.after => Step::Wait,
            None => Step::Done(Ok(self.settled(cx)?)),
        })
    }

    /// About one batch of the target's pending messages, and whether there are more.
    fn pending(&self, cx: &Context) -> Result<(Vec<Timer>, bool)> {
        let (mut timers, mut bytes, mut has_more) = (Vec::new(), 0, false);
        let Some(topic) = cx.store.catalog().topic(&self.change.topic) else {
            return Ok((timers, false));
        };
        let index = cx.store.schedule_reader();
        match &self.change.target {
            Target::Id { id, .. } => {
                let found = index.by_id(*id)?.filter(|(_, outcome)| *outcome == Outcome::Pending);
                timers
                    .extend(found.map(|(timer, _)| timer).filter(|timer| timer.topic == topic.id));
            }
            Target::Key(key) => index.pending_by_key(topic.id, key, self.ids.clone(), |timer| {
                has_more = bytes >= BATCH_BYTES;
                if has_more {
                    return ControlFlow::Break(());
                }
                bytes += u64::from(timer.size);
                timers.push(timer);
                ControlFlow::Continue(())
            })?,
        }
        Ok((timers, has_more))
    }

    /// A handle from another broker, or from before a restore, can have a stranger's id.
    fn names(&self, message: &Message) -> bool {
        let Target::Id { unique_key: Some(key), .. } = &self.change.target else { return true };
        properties::get(message.properties, properties::UNIQ_KEY) == Some(key)
    }

    fn write(&mut self, cx: &mut Context, timer: Timer, message: Message) {
        self.changed = Some((self.changed.map_or(1, |(count, _)| count + 1), timer));
        let Some((due_ms, level)) = self.due else {
            let keys = properties::get(message.properties, properties::KEYS).unwrap_or_default();
            let at_ms = cx.now.wall_ms();
            return cx.proposals.write(&Record::Withdrawn {
                outcome: Outcome::Cancelled,
                at_ms,
                keys,
                ends: timer,
            });
        };
        let mut text = message.properties.to_owned();
        match level {
            0 => properties::set(&mut text, properties::TIMER_OUT_MS, due_ms),
            level => properties::set(&mut text, properties::DELAY, level),
        }
        let message = Message { properties: &text, ..message };
        cx.proposals.write(&Record::Parked {
            topic: timer.topic,
            due_ms,
            level,
            message,
            ends: Some(timer),
        });
    }

    /// What became of the target, given that nothing of it is pending. For a key, that is the
    /// message settled last, so a repeated cancellation gets the same answer.
    fn settled(&self, cx: &Context) -> Result<Changed> {
        let Some(topic) = cx.store.catalog().topic(&self.change.topic) else {
            return Ok(Changed::Unknown);
        };
        let index = cx.store.schedule_reader();
        let found = match &self.change.target {
            Target::Id { id, .. } => index.by_id(*id)?.filter(|(timer, _)| timer.topic == topic.id),
            Target::Key(key) => index.settled_by_key(topic.id, key, 1)?.pop(),
        };
        Ok(found
            .map_or(Changed::Unknown, |(timer, outcome)| Changed::Before { id: timer.id, outcome }))
    }
}
