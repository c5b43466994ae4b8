//! The schedule service: moves each parked message to its queue when it is due.
//!
//! A firing is one record that both delivers the message and ends its timer, so there is no
//! progress to save, and nothing here outlives the leader.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_store::{Error, Outcome, QueueId, Record, Result, Store, Timer, TopicId};
use tracing::error;

use super::leader::Context;
use super::proposals::Claim;
use crate::clock::Now;

/// One turn's worth of firing or carrying, after which sends have theirs.
pub(super) const BATCH_BYTES: u64 = 256 << 10;
/// A scan for a topic's next timer passes over tombstones, so it goes only so far. The distance
/// doubles while it finds nothing.
const LOOK_AHEAD_MS: std::ops::Range<u64> = 100..3_600_000;
const RETRY_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct ScheduleService {
    /// The topics that have pending messages. Each is either due or asleep.
    cursors: HashMap<TopicId, Cursor>,
    due: VecDeque<TopicId>,
    asleep: BTreeSet<(u64, TopicId)>,
}

struct Cursor {
    /// `None` while it is due.
    wake_ms: Option<u64>,
    look_ahead_ms: u64,
}

impl ScheduleService {
    pub fn new(store: &Store) -> Self {
        let mut service = Self::default();
        store.schedule().counts().by_topic.keys().for_each(|topic| service.wake_by(*topic, 0));
        service
    }

    pub fn observe(&mut self, record: &Record) {
        if let Record::Parked { topic, due_ms, ends, .. } = *record {
            // A scan may have stopped at the old timer, while it was moving.
            self.wake_by(topic, ends.map_or(due_ms, |old| old.due_ms.min(due_ms)));
        }
    }

    fn wake_by(&mut self, topic: TopicId, at_ms: u64) {
        let new = Cursor { wake_ms: Some(u64::MAX), look_ahead_ms: LOOK_AHEAD_MS.start };
        let cursor = self.cursors.entry(topic).or_insert(new);
        if let Some(wake_ms) = cursor.wake_ms.filter(|wake_ms| at_ms < *wake_ms) {
            self.asleep.remove(&(wake_ms, topic));
            self.asleep.insert((at_ms, topic));
            cursor.wake_ms = Some(at_ms);
        }
    }

    /// The topics that may have a message due by then.
    pub fn due_by(&self, time_ms: u64) -> impl Iterator<Item = TopicId> {
        self.due.iter().copied().chain(self.asleep.range(..(time_ms, 0)).map(|(_, topic)| *topic))
    }

    pub fn deadline(&self, now: Now) -> Option<Duration> {
        let wake_ms = if self.due.is_empty() { self.asleep.first()?.0 } else { 0 };
        Some(now.steady.saturating_add(Duration::from_millis(wake_ms).saturating_sub(now.wall)))
    }

    /// Fires about one batch, serving the due topics in turn.
    pub fn fire(&mut self, cx: &mut Context) -> Result<()> {
        while let Some(&(wake_ms, topic)) = self.asleep.first()
            && wake_ms <= cx.now.wall_ms()
        {
            self.asleep.pop_first();
            self.due.push_back(topic);
            self.cursors.entry(topic).and_modify(|cursor| cursor.wake_ms = None);
        }
        let mut budget = BATCH_BYTES;
        while budget > 0
            && let Some(topic) = self.due.pop_front()
        {
            let Some(mut cursor) = self.cursors.remove(&topic) else { continue };
            if !cx.store.schedule().counts().by_topic.contains_key(&topic) {
                continue;
            }
            cursor.wake_ms = match serve(cx, topic, &mut cursor, &mut budget) {
                Err(cause @ Error::Io { .. }) => {
                    error!("due messages will be late: {cause}");
                    Some(cx.now.wall_ms() + RETRY_MS)
                }
                result => result?,
            };
            match cursor.wake_ms {
                Some(wake_ms) => drop(self.asleep.insert((wake_ms, topic))),
                None => self.due.push_back(topic),
            }
            self.cursors.insert(topic, cursor);
        }
        Ok(())
    }
}

/// Fires a topic's due messages. Returns when to look again, or `None` if the budget ran out first.
fn serve(
    cx: &mut Context,
    topic: TopicId,
    cursor: &mut Cursor,
    budget: &mut u64,
) -> Result<Option<u64>> {
    let now_ms = cx.now.wall_ms();
    let horizon_ms = now_ms + cursor.look_ahead_ms;
    let (mut timers, mut wake_ms) = (Vec::new(), Some(horizon_ms));
    cx.store.scan_due(topic, horizon_ms, |timer| {
        wake_ms = match cx.proposals.claim(timer.id) {
            Some(Claim::Settling) => return ControlFlow::Continue(()),
            _ if timer.due_ms > now_ms => Some(timer.due_ms),
            // What is behind it waits too, to keep the order. The new copy wakes the topic.
            Some(Claim::Moving) => Some(now_ms + RETRY_MS),
            None if *budget == 0 => None,
            None => {
                *budget = budget.saturating_sub(timer.size.into());
                timers.push(timer);
                return ControlFlow::Continue(());
            }
        };
        ControlFlow::Break(())
    })?;
    cursor.look_ahead_ms = match timers.is_empty() {
        true => (cursor.look_ahead_ms * 2).min(LOOK_AHEAD_MS.end),
        false => LOOK_AHEAD_MS.start,
    };
    // A scan has its cost too, so a crowd of idle topics cannot hold the turn.
    *budget = budget.saturating_sub(1024);
    for timer in timers {
        with_parked(cx, timer, |cx, message| deliver(cx, timer, message))?;
    }
    Ok(wake_ms)
}

fn deliver(cx: &mut Context, timer: Timer, parked: Message) {
    let mut message = Message {
        queue_offset: cx.proposals.catalog().next_offset(QueueId(timer.topic, parked.queue_id)),
        log_offset: cx.proposals.next_offset(),
        store_ms: cx.now.wall_ms(),
        ..parked
    };
    let mut text;
    if timer.level == 0 {
        text = parked.properties.to_owned();
        properties::set(&mut text, properties::TIMER_DEQUEUE_MS, message.store_ms);
        message.properties = &text;
    }
    cx.proposals.write(&Record::Message { topic: timer.topic, message, ends: Some(timer) });
}

/// Reads a pending message and passes it to `write`, which must end its timer. If its record is
/// damaged, the message is withdrawn instead, so that it blocks nothing.
pub(super) fn with_parked(
    cx: &mut Context,
    timer: Timer,
    write: impl FnOnce(&mut Context, Message),
) -> Result<()> {
    let bytes: Bytes;
    let record = match cx.store.log().read(timer.location, timer.size as usize) {
        Ok(read) => {
            bytes = read;
            Record::decode(timer.location, &bytes)
        }
        Err(error) => Err(error),
    };
    match record {
        Ok(Record::Parked { message, .. }) if message.log_offset == timer.id => write(cx, message),
        Ok(_) => {
            return Err(Error::Index(format!("offset {} holds no parked message", timer.location)));
        }
        Err(cause @ Error::Damaged { .. }) => {
            let topic =
                cx.store.catalog().topic_by_id(timer.topic).map(|topic| topic.name.as_str());
            error!(
                topic,
                id = timer.id,
                due_ms = timer.due_ms,
                "a delayed message is lost: {cause}"
            );
            cx.counters.undeliverable += 1;
            let at_ms = cx.now.wall_ms();
            cx.proposals.write(&Record::Withdrawn {
                outcome: Outcome::Damaged,
                at_ms,
                keys: "",
                ends: timer,
            });
        }
        Err(error) => return Err(error),
    }
    cx.proposals.may_close_entry();
    Ok(())
}
