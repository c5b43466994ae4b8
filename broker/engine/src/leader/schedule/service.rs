//! The schedule service: moves each delayed message to its queue when it is due.
//!
//! A firing is one record that both delivers the message and ends its timer, so there is no progress to
//! save, and nothing here outlives the leader.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use tminus_protocol::message::Message;
use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::properties;
use tminus_store::metadata::Metadata;
use tminus_store::{Error, Outcome, Record, Result, Store, Timer, TimerKey, TopicId};
use tracing::error;

use super::timer_ops::TimerOps;
use super::timers::{RETRY, deliver, with_pending};
use super::transactions;
use crate::clock::Now;
use crate::leader::context::{BATCH_BYTES, Context};

/// What a scan costs of a turn's budget, so that a crowd of idle topics cannot hold the turn.
const SCAN_BYTES: u64 = 1024;
/// How far ahead a scan looks for a topic's next timer. A scan passes over tombstones, so the distance is
/// limited. The distance doubles while scans find nothing.
const LOOK_AHEAD_MS: std::ops::Range<u64> = 100..3_600_000;

/// Fires due messages, and knows when each topic that has pending ones must next be served.
#[derive(Default)]
pub struct ScheduleService {
    /// The topics that have pending messages. Each is in one of the three collections below.
    cursors: HashMap<TopicId, Cursor>,
    due: VecDeque<TopicId>,
    asleep: BTreeSet<(u64, TopicId)>,
    held: Vec<TopicId>,
}

struct Cursor {
    next: Next,
    look_ahead_ms: u64,
}

/// When a topic is served again.
#[derive(Clone, Copy)]
enum Next {
    Turn,
    AtMs(u64),
    /// The topic waits for an apply: an unapplied message must fire before its next timer, or a waiting
    /// timer operation may name that timer.
    AfterApply,
}

impl ScheduleService {
    pub fn new(store: &Store) -> Self {
        let mut service = Self::default();
        store.schedule().counts().by_topic.keys().for_each(|topic| service.wake_by(*topic, 0));
        service
    }

    pub fn observe(&mut self, record: &Record) {
        match *record {
            Record::Delayed { topic, due_ms, .. } => self.wake_by(topic, due_ms),
            Record::Metadata(Metadata::TopicDeleted { id }) => self.wake_by(id, 0),
            _ => {}
        }
    }

    pub fn applied(&mut self) {
        self.due.extend(self.held.drain(..));
    }

    fn wake_by(&mut self, topic: TopicId, at_ms: u64) {
        let new = Cursor { next: Next::AtMs(u64::MAX), look_ahead_ms: LOOK_AHEAD_MS.start };
        let cursor = self.cursors.entry(topic).or_insert(new);
        if let Next::AtMs(wake_ms) = cursor.next
            && at_ms < wake_ms
        {
            self.asleep.remove(&(wake_ms, topic));
            self.asleep.insert((at_ms, topic));
            cursor.next = Next::AtMs(at_ms);
        }
    }

    /// The topics that may have a message due by `time_ms`.
    pub fn due_by(&self, time_ms: u64) -> impl Iterator<Item = TopicId> {
        let asleep = self.asleep.range(..(time_ms, 0)).map(|(_, topic)| topic);
        self.due.iter().chain(&self.held).chain(asleep).copied()
    }

    pub fn deadline(&self, now: Now) -> Option<Duration> {
        let wake_ms = if self.due.is_empty() { self.asleep.first()?.0 } else { 0 };
        Some(now.steady.saturating_add(Duration::from_millis(wake_ms).saturating_sub(now.wall)))
    }

    /// Fires about one batch, serving the due topics in turn.
    pub fn fire(&mut self, cx: &mut Context, timer_ops: &TimerOps) -> Result<()> {
        while let Some(&(wake_ms, topic)) = self.asleep.first()
            && wake_ms <= cx.now.wall_ms()
        {
            self.asleep.pop_first();
            self.due.push_back(topic);
            self.cursors.entry(topic).and_modify(|cursor| cursor.next = Next::Turn);
        }
        let mut budget = BATCH_BYTES;
        while budget > 0
            && let Some(topic) = self.due.pop_front()
        {
            let Some(mut cursor) = self.cursors.remove(&topic) else { continue };
            if !cx.store.schedule().counts().by_topic.contains_key(&topic) {
                continue;
            }
            // A timer operation that arrived before a message was due must win, however long it waits.
            let asked = timer_ops.waiting_since_ms(topic).map(|asked_ms| (asked_ms + 1, 0));
            let stop_at = asked.into_iter().chain(cx.proposals.first_unapplied_timer(topic)).min();
            let served = match cx.proposals.catalog().topic_by_id(topic) {
                Some(_) => serve(cx, topic, stop_at, &mut cursor.look_ahead_ms, &mut budget),
                None => discard_all(cx, topic, &mut budget),
            };
            cursor.next = match served {
                Err(cause @ Error::Io { .. }) => {
                    error!("due messages will be late: {cause}");
                    retry_later(cx)
                }
                result => result?,
            };
            match cursor.next {
                Next::Turn => self.due.push_back(topic),
                Next::AtMs(wake_ms) => drop(self.asleep.insert((wake_ms, topic))),
                Next::AfterApply => self.held.push(topic),
            }
            self.cursors.insert(topic, cursor);
        }
        Ok(())
    }
}

fn retry_later(cx: &Context) -> Next {
    Next::AtMs((cx.now.wall + RETRY).as_millis() as u64)
}

/// Cancels the pending messages of a deleted topic.
fn discard_all(cx: &mut Context, topic: TopicId, budget: &mut u64) -> Result<Next> {
    let mut timers = Vec::new();
    cx.store.scan_due(topic, u64::MAX, |timer| {
        if !cx.proposals.is_in_flight(timer.id) {
            *budget = budget.saturating_sub(SCAN_BYTES);
            timers.push(timer);
        }
        if *budget == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    // The records omit the keys: no search can reach those index entries, and they go with the log.
    let outcome = Outcome::Cancelled;
    let at_ms = cx.now.wall_ms();
    for ends in timers {
        cx.proposals.write(&Record::Discarded { outcome, at_ms, keys: "", ends });
    }
    cx.proposals.may_close_entry();
    Ok(if *budget == 0 { Next::Turn } else { retry_later(cx) })
}

/// Fires a topic's due messages that come before `stop_at`, a due time and an id.
fn serve(
    cx: &mut Context,
    topic: TopicId,
    stop_at: Option<TimerKey>,
    look_ahead_ms: &mut u64,
    budget: &mut u64,
) -> Result<Next> {
    let now_ms = cx.now.wall_ms();
    let horizon_ms = now_ms + *look_ahead_ms;
    let mut timers = Vec::new();
    let mut next = Next::AtMs(horizon_ms);
    cx.store.scan_due(topic, horizon_ms, |timer| {
        next = match timer {
            _ if cx.proposals.is_in_flight(timer.id) => return ControlFlow::Continue(()),
            _ if timer.due_ms > now_ms => Next::AtMs(timer.due_ms),
            _ if stop_at.is_some_and(|stop_at| stop_at <= timer.order()) => Next::AfterApply,
            _ if *budget == 0 => Next::Turn,
            _ => {
                *budget = budget.saturating_sub(timer.size.into());
                timers.push(timer);
                return ControlFlow::Continue(());
            }
        };
        ControlFlow::Break(())
    })?;
    *budget = budget.saturating_sub(SCAN_BYTES);
    *look_ahead_ms = if timers.is_empty() {
        (*look_ahead_ms * 2).min(LOOK_AHEAD_MS.end)
    } else {
        LOOK_AHEAD_MS.start
    };

    let is_half = cx.store.catalog().topic_by_id(topic).is_some_and(|it| it.name == HALF_TOPIC);
    let mut held_up = 0;
    for &timer in &timers {
        let act = |cx: &mut Context, message: Message| match is_half {
            true => held_up += usize::from(!transactions::check(cx, timer, message)),
            false => fire(cx, timer, message),
        };
        match with_pending(cx, timer, act) {
            // The unreadable message stays pending, and does not hold up those behind it.
            Err(Error::Io { .. }) => held_up += 1,
            result => result?,
        }
    }
    Ok(match (next, retry_later(cx)) {
        _ if held_up == 0 => next,
        (Next::AtMs(wake_ms), Next::AtMs(retry_ms)) => Next::AtMs(wake_ms.min(retry_ms)),
        (Next::Turn, later) if held_up == timers.len() => later,
        _ => next,
    })
}

fn fire(cx: &mut Context, timer: Timer, pending: Message) {
    let mut text;
    let mut message = pending;
    if timer.level == 0 {
        text = message.properties.to_owned();
        properties::set(&mut text, properties::TIMER_DEQUEUE_MS, cx.now.wall_ms());
        message = Message { properties: &text, ..message };
    }
    deliver(cx, timer.topic, timer, message);
}
