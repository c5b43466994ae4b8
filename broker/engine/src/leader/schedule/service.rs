//! The schedule service: moves each delayed message to its queue when it is due.
//!
//! A firing is one record that both delivers the message and ends its timer, so there is no progress to
//! save, and nothing here outlives the leader.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use tminus_protocol::message::Message;
use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::properties;
use tminus_protocol::schedule::Schedule;
use tminus_protocol::timer_name::{self, PendingName};
use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, Error, Outcome, Record, Result, Store, Timer, TopicId};
use tracing::error;

use super::names::NameCalls;
use super::pace::{Pace, Paces};
use super::recurrence;
use super::timer_ops::{Met, Room, TimerOps};
use super::timers::{RETRY, deliver, for_consumers, is_lease_copy, settle_name, with_pending};
use super::transactions;
use super::windows::{WindowLoads, Windows};
use crate::budget::Budget;
use crate::clock::Now;
use crate::firing::Control;
use crate::leader::context::Context;

/// What a look at a topic costs of a turn's budget, so that a crowd of idle topics cannot hold the turn.
const STEPS_PER_TOPIC: usize = 4;
/// How soon a due message is looked at again, while a call on its name waits for a look-up.
const NAME_PAUSE: Duration = Duration::from_millis(1);
/// The same while a move holds the message, which takes a few commits.
const MOVE_PAUSE: Duration = Duration::from_millis(20);

/// Fires due messages, and knows when each topic that has pending ones must next be served.
#[derive(Default)]
pub struct ScheduleService {
    windows: Windows,
    /// When each topic that has a window is served next. It is also in one of the three collections below.
    next: HashMap<TopicId, Next>,
    due: VecDeque<TopicId>,
    asleep: BTreeSet<(u64, TopicId)>,
    awaiting_apply: Vec<TopicId>,
    /// The topics that were paused when they were last served.
    paused: BTreeSet<TopicId>,
    pub paces: Paces,
}

/// When a topic is served again. Of two, the lesser comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    Turn,
    /// The topic waits for an apply: its window has only timers that are in flight, or an unapplied message
    /// must fire before its next timer.
    AfterApply,
    AtMs(u64),
}

/// The topic sleeps until a new timer or a load wakes it.
const WHEN_WOKEN: Next = Next::AtMs(u64::MAX);

impl ScheduleService {
    pub fn new(store: &Store) -> Self {
        let mut service = Self { windows: Windows::new(store), ..Self::default() };
        store.schedule().counts().by_topic.keys().for_each(|topic| service.wake_by(*topic, 0));
        service
    }

    /// Notes an applied record, and the timer that it begins, if any. `catalog` is as it was before the record.
    pub fn observe(&mut self, record: &Record, begun: Option<Timer>, catalog: &Catalog, now: Now) {
        if let Some(timer) = record.ends() {
            self.windows.remove(timer);
        }
        if let Some(timer) = begun
            && let Some(at_ms) = self.windows.insert(timer, now.wall_ms())
        {
            self.wake_by(timer.topic, at_ms);
        }
        let Record::Metadata(metadata) = record else { return };
        match metadata {
            Metadata::TopicDeleted { id } => {
                self.paces.forget(*id);
                self.wake_by(*id, 0);
            }
            Metadata::Topic(topic) if self.next.contains_key(&topic.id) => {
                self.wake_by(topic.id, 0)
            }
            Metadata::Group { name, .. } | Metadata::GroupDeleted { name, .. }
                if catalog.group(name).is_some_and(|it| it.settings.pause.is_on) =>
            {
                self.wake_paused()
            }
            Metadata::Shard(_) if catalog.shard().hold.is_on => self.wake_paused(),
            _ => {}
        }
    }

    fn wake_paused(&mut self) {
        std::mem::take(&mut self.paused).into_iter().for_each(|topic| self.wake_by(topic, 0));
    }

    pub fn applied(&mut self) {
        self.due.extend(self.awaiting_apply.drain(..));
    }

    fn wake_by(&mut self, topic: TopicId, at_ms: u64) {
        if let Next::AtMs(wake_ms) = self.next.entry(topic).or_insert(WHEN_WOKEN)
            && at_ms < *wake_ms
        {
            self.asleep.remove(&(*wake_ms, topic));
            self.asleep.insert((at_ms, topic));
            *wake_ms = at_ms;
        }
    }

    pub fn deadline(&self, now: Now) -> Option<Duration> {
        let wake_ms = if self.due.is_empty() { self.asleep.first()?.0 } else { 0 };
        Some(now.steady.saturating_add(Duration::from_millis(wake_ms).saturating_sub(now.wall)))
    }

    pub fn take_job(&mut self, store: &Store) -> Option<WindowLoads> {
        self.windows.take_job(store)
    }

    pub fn finish_job(&mut self, job: WindowLoads, result: Result<()>, now: Now) -> Result<()> {
        self.windows.finish_job(&job, result.is_err());
        let wake_ms = match result {
            Err(cause @ Error::Io { .. }) => {
                error!("due messages will be late: {cause}");
                after(now, RETRY)
            }
            result => result.map(|()| 0)?,
        };
        job.topics().for_each(|topic| self.wake_by(topic, wake_ms));
        Ok(())
    }

    /// Fires about one batch, serving the due topics in turn.
    pub fn fire(
        &mut self,
        cx: &mut Context,
        timer_ops: &mut TimerOps,
        names: &NameCalls,
    ) -> Result<()> {
        while let Some(&(wake_ms, topic)) = self.asleep.first()
            && wake_ms <= cx.now.wall_ms()
        {
            self.asleep.pop_first();
            self.due.push_back(topic);
            self.next.insert(topic, Next::Turn);
        }
        let mut budget = Budget::new();
        while !budget.is_spent()
            && let Some(topic) = self.due.pop_front()
        {
            if !cx.store.schedule().counts().by_topic.contains_key(&topic) {
                self.next.remove(&topic);
                self.paused.remove(&topic);
                self.windows.forget(topic);
                continue;
            }
            budget.spend_on_steps(STEPS_PER_TOPIC);
            let control = Control::of(cx.proposals.catalog(), topic);
            if control.is_paused {
                // A pause may be long, and other topics need the pages that this window has.
                self.windows.empty(topic);
                self.paused.insert(topic);
                self.next.insert(topic, WHEN_WOKEN);
                continue;
            }
            // A deleted topic's messages are all discarded now, whenever they were due.
            let exists = cx.proposals.catalog().topic_by_id(topic).is_some();
            let due_by_ms = if exists { cx.now.wall_ms() } else { u64::MAX };
            let pace = control.rate.map(|rate| self.paces.begin(topic, rate, cx.now.steady));
            let mut without_room = Vec::new();
            let turn = Turn { topic, due_by_ms, pace, without_room: &mut without_room };
            let served = serve(cx, &self.windows, turn, timer_ops, names, &mut budget)?;
            without_room.into_iter().for_each(|timer| self.windows.set_aside(timer));
            let served = served.min(self.tend_set_aside(cx, topic, served));
            self.windows.floor(topic).inspect(|floor| cx.store.raise_floor(topic, *floor));
            let load = self.windows.plan_load(topic, due_by_ms).map_or(WHEN_WOKEN, Next::AtMs);
            let next = served.min(load);
            match next {
                Next::Turn => self.due.push_back(topic),
                Next::AtMs(wake_ms) => drop(self.asleep.insert((wake_ms, topic))),
                Next::AfterApply => self.awaiting_apply.push(topic),
            }
            self.next.insert(topic, next);
        }
        Ok(())
    }

    /// Takes a topic's schedules back once there is room for them, and otherwise says when to look again. That waits
    /// until all else that is due has been served, or each return would hold it up anew.
    fn tend_set_aside(&mut self, cx: &mut Context, topic: TopicId, served: Next) -> Next {
        let Some(first) = self.windows.first_set_aside(topic) else { return WHEN_WOKEN };
        let is_served =
            served != Next::Turn && self.windows.is_loaded_past(topic, cx.now.wall_ms());
        let is_deleted = cx.proposals.catalog().topic_by_id(topic).is_none();
        if is_deleted || is_served && recurrence::has_room(cx, first) {
            self.windows.take_back(topic);
        }
        Next::AtMs(after(cx.now, RETRY))
    }
}

/// What came of an attempt to end a due timer.
enum Attempt {
    Ended,
    /// The message stays pending, and is to be tried again this soon.
    Waits(Duration),
    /// The message is a schedule, and its topic may take no occurrence now.
    LacksRoom,
}

/// One topic's turn at firing.
struct Turn<'a> {
    topic: TopicId,
    due_by_ms: u64,
    /// The topic's pace, if it has a fire rate.
    pace: Option<&'a mut Pace>,
    /// Collects the schedules that could not fire for want of room.
    without_room: &'a mut Vec<Timer>,
}

/// Ends the timers in a topic's window that are due by `due_by_ms`, as far as the budget and the pace go.
fn serve(
    cx: &mut Context,
    windows: &Windows,
    Turn { topic, due_by_ms, mut pace, without_room }: Turn,
    timer_ops: &mut TimerOps,
    names: &NameCalls,
    budget: &mut Budget,
) -> Result<Next> {
    let first_unapplied = cx.proposals.first_unapplied_timer(topic);
    let began_at = cx.proposals.end();
    let retry = Next::AtMs(after(cx.now, RETRY));
    // When to come back for the timers that have been passed, if no later one calls for it sooner.
    let mut for_passed = WHEN_WOKEN;
    let mut has_fired = false;
    for timer in windows.timers(topic) {
        if cx.proposals.is_in_flight(timer.id) {
            has_fired = true;
            continue;
        }
        if timer.due_ms > due_by_ms {
            return Ok(for_passed.min(Next::AtMs(timer.due_ms)));
        }
        if first_unapplied.is_some_and(|first| first <= timer.order()) {
            return Ok(Next::AfterApply);
        }
        if let Some(wait) = pace.as_mut().and_then(|pace| pace.wait(cx.now.steady)) {
            return Ok(Next::AtMs(after(cx.now, wait)));
        }
        if budget.is_spent() {
            // Another turn helps only if this one has got somewhere.
            let has_advanced = cx.proposals.end() > began_at || !without_room.is_empty();
            return Ok(if has_advanced { Next::Turn } else { retry });
        }
        budget.spend_on_record(timer.size);
        match end_timer(cx, timer, timer_ops, names, budget)? {
            Attempt::LacksRoom => without_room.push(timer),
            Attempt::Ended => {
                has_fired = true;
                pace.iter_mut().for_each(|pace| pace.count_firing(cx.now.steady));
            }
            // A message that cannot be ended now stays pending, and those behind it go on.
            Attempt::Waits(pause) => for_passed = for_passed.min(Next::AtMs(after(cx.now, pause))),
        }
    }
    Ok(if has_fired { Next::AfterApply } else { for_passed })
}

fn after(now: Now, pause: Duration) -> u64 {
    (now.wall + pause).as_millis() as u64
}

/// Proposes what becomes of a due message.
fn end_timer(
    cx: &mut Context,
    timer: Timer,
    timer_ops: &mut TimerOps,
    names: &NameCalls,
    budget: &mut Budget,
) -> Result<Attempt> {
    let Some(topic) = cx.proposals.catalog().topic_by_id(timer.topic) else {
        // The record omits the keys: no search can reach those index entries, and they go with the log.
        let at_ms = cx.now.wall_ms();
        let outcome = Outcome::Cancelled;
        cx.proposals.write(&Record::Discarded { outcome, at_ms, keys: "", ends: timer });
        cx.proposals.may_close_entry();
        return Ok(Attempt::Ended);
    };
    if cx.proposals.catalog().moves().holds(timer.id) {
        return Ok(Attempt::Waits(MOVE_PAUSE));
    }
    let is_half = topic.name == HALF_TOPIC;
    let mut if_pending = Attempt::Waits(RETRY);
    let act = |cx: &mut Context, message: Message| {
        // An operation that waits for this message wins over its firing, and so does a call on its name.
        match timer_ops.meet(cx, timer, message, Room::Needed, budget) {
            Met::Changed | Met::MustWait => {}
            Met::NotNamed if is_half => transactions::check(cx, timer, message),
            Met::NotNamed if names.came_in_time_for(timer, &message) => {
                if_pending = Attempt::Waits(NAME_PAUSE)
            }
            Met::NotNamed
                if Schedule::is_in(message.properties) && !recurrence::has_room(cx, timer) =>
            {
                if_pending = Attempt::LacksRoom
            }
            Met::NotNamed => fire(cx, timer, message),
        }
    };
    match with_pending(cx, timer, act) {
        Ok(()) | Err(Error::Io { .. }) => {
            Ok(if cx.proposals.is_in_flight(timer.id) { Attempt::Ended } else { if_pending })
        }
        Err(error) => Err(error),
    }
}

fn fire(cx: &mut Context, timer: Timer, pending: Message) {
    let is_named =
        PendingName::of(pending.properties).is_some_and(|it| timer_name::is_given(it.name));
    if is_named && let Some(schedule) = recurrence::schedule_of(cx, &pending) {
        return recurrence::fire(cx, timer, pending, &schedule);
    }
    let mut text = for_consumers(pending.properties);
    // A handler may send this message again under its name, and the time tells that from a retry of its send.
    if (timer.level == 0 || is_named) && !is_lease_copy(&pending) {
        properties::set(&mut text, properties::TIMER_DEQUEUE_MS, cx.now.wall_ms());
    }
    deliver(cx, timer.topic, timer, Message { properties: &text, ..pending });
    settle_name(cx, timer, &pending, Outcome::Delivered);
}
