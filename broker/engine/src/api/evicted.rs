//! Evicted leases, as their consumers see them, which is as if they had not been evicted.
//!
//! An evicted lease's message is a delayed **copy** in the retry topic of its group and topic. The copy has two keys,
//! by which a receipt handle finds it: one names the very lease, and the other only its message's place. It also says
//! where the message first was, and is delivered as if it were still there.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_protocol::properties::{self, KEYS, LEASED_FROM};
use tminus_store::{
    CONSUMER_LEVEL, LogReader, Outcome, Record, Result, ScheduleReader, Store, Timer, TopicId,
};

use super::leases::{AckAction, AckOutcome, GroupTopic, ReceiptHandle};
use super::send::Delay;
use super::timers::{Action, Target, TimerOp};

const KEY_PREFIX: &str = "TMINUS_LEASE_";

/// The key of the copy that this very lease became.
fn lease_key(receipt: ReceiptHandle) -> String {
    format!("{KEY_PREFIX}{receipt}")
}

/// The key of the copy that any lease of this message became. No lease has the token zero.
fn place_key(receipt: ReceiptHandle) -> String {
    lease_key(ReceiptHandle { token: 0, ..receipt })
}

/// The keys that a message's sender gave it.
pub fn own_keys(text: &str) -> impl Iterator<Item = &str> {
    let keys = properties::keys(properties::get(text, KEYS).unwrap_or_default());
    keys.filter(|key| !is_lease_key(key))
}

/// Whether a key is one that the broker gave a message whose lease it evicted.
pub fn is_lease_key(key: &str) -> bool {
    key.starts_with(KEY_PREFIX)
}

/// The properties for the copy of a message whose lease is being evicted.
pub fn copy_properties(message: &Message, receipt: ReceiptHandle, first_filter: u32) -> String {
    let mut text = message.properties.to_owned();
    let added = [lease_key(receipt), place_key(receipt)];
    let keys = own_keys(message.properties).chain(added.iter().map(String::as_str));
    properties::set(&mut text, KEYS, Vec::from_iter(keys).join(" "));
    if properties::get(&text, LEASED_FROM).is_none() {
        let Message { queue_id, queue_offset, log_offset, store_ms, .. } = message;
        properties::set(
            &mut text,
            LEASED_FROM,
            format_args!("{queue_id} {queue_offset} {log_offset} {store_ms} {first_filter}"),
        );
    }
    text
}

/// The filter of a copy's first receiver, as its lease had it.
pub(super) fn first_filter(copy: &Message) -> Option<u32> {
    properties::get(copy.properties, LEASED_FROM)?.split(' ').nth(4)?.parse().ok()
}

/// A message's properties without what [`copy_properties`] adds.
pub fn own_properties(message: &Message) -> String {
    let mut text = message.properties.to_owned();
    properties::remove(&mut text, LEASED_FROM);
    match Vec::from_iter(own_keys(message.properties)).join(" ") {
        keys if keys.is_empty() => properties::remove(&mut text, KEYS),
        keys => properties::set(&mut text, KEYS, keys),
    }
    text
}

/// Encodes a message of a retry topic as it was before any eviction.
pub fn encode_as_first_leased(copy: Message, out: &mut Vec<u8>) {
    let topic = names::lease_retry_source(copy.topic).map_or(copy.topic, |(_, source)| source);
    let mut message = Message { topic, properties: &own_properties(&copy), ..copy };
    let place = properties::get(copy.properties, LEASED_FROM).unwrap_or_default();
    let numbers = Vec::from_iter(place.split(' ').map_while(|number| number.parse().ok()));
    if let [queue, queue_offset, log_offset, store_ms, ..] = numbers[..] {
        message = Message { queue_id: queue as u32, queue_offset, log_offset, store_ms, ..message };
    }
    message.encode(out);
}

/// The search for evicted leases' copies, which the engine prepares and its caller runs.
pub struct CopySearch {
    group_topic: GroupTopic,
    retry_topic: Option<TopicId>,
    /// Whether the log's format level lets the leader take a [`CopyAck`].
    has_level: bool,
    schedule: ScheduleReader,
    log: LogReader,
}

/// What it takes to carry out an ack action on a lease that the leader does not have.
pub enum CopyStep {
    Answer(AckOutcome),
    /// The action is done if this operation applies. Otherwise the copy has just fired, and is to be searched again.
    ChangeTimer(TimerOp),
    Ask(CopyAck),
    /// The copy has changed since the search was prepared.
    SearchAgain,
}

/// An ack action for the leader to carry out on a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyAck {
    pub group_topic: GroupTopic,
    pub place: CopyPlace,
    pub action: AckAction,
    /// Whether the copy is of the handle's own lease, and not of a later lease of its message.
    pub is_own: bool,
}

/// Where the copy of an evicted lease is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum CopyPlace {
    Pending {
        id: u64,
    },
    /// The copy has fired into the retry topic's one queue.
    Queued {
        offset: u64,
    },
}

impl CopySearch {
    pub fn new(store: &Store, group_topic: GroupTopic) -> Self {
        Self {
            retry_topic: group_topic.topic_ids(store.catalog())[1],
            group_topic,
            has_level: store.catalog().shard().format >= CONSUMER_LEVEL,
            schedule: store.schedule_reader(),
            log: store.applied_log(),
        }
    }

    /// Follows a receipt handle to its message's newest copy. A copy that has fired may have been leased and evicted
    /// in its turn.
    pub fn run(&self, receipt: ReceiptHandle, action: AckAction) -> Result<CopyStep> {
        let mut found = self.newest(&lease_key(receipt))?;
        let mut is_own = found.is_some();
        if !is_own {
            found = self.newest(&place_key(receipt))?;
        }
        loop {
            let timer = match found {
                Some((timer, Outcome::Pending)) => {
                    return Ok(self.step(CopyPlace::Pending { id: timer.id }, is_own, action));
                }
                Some((timer, Outcome::Delivered)) if timer.location < self.log.end() => timer,
                Some((_, Outcome::Delivered)) => return Ok(CopyStep::SearchAgain),
                Some(_) | None => return Ok(CopyStep::Answer(AckOutcome::Absent)),
            };
            let bytes = self.log.read(timer.location, timer.size as usize)?;
            let Some(fired) = Record::decode(timer.location, &bytes)?.message() else {
                return Ok(CopyStep::Answer(AckOutcome::Absent));
            };
            let offset = fired.queue_offset;
            let next = place_key(ReceiptHandle {
                is_retry: true,
                queue: fired.queue_id,
                offset,
                token: 0,
            });
            // A copy is always newer than the one that it was made from, so the search ends.
            found = self.newest(&next)?.filter(|(next, _)| next.id > timer.id);
            if found.is_none() {
                return Ok(self.step(CopyPlace::Queued { offset }, is_own, action));
            }
            is_own = false;
        }
    }

    fn newest(&self, key: &str) -> Result<Option<(Timer, Outcome)>> {
        let Some(topic) = self.retry_topic else { return Ok(None) };
        let mut pending = None;
        self.schedule.pending_by_key(topic, key, 0..u64::MAX, |timer| {
            pending = Some((timer, Outcome::Pending));
            ControlFlow::Continue(())
        })?;
        match pending {
            None => Ok(self.schedule.settled_by_key(topic, key, 0..u64::MAX, 1)?.pop()),
            pending => Ok(pending),
        }
    }

    fn step(&self, place: CopyPlace, is_own: bool, action: AckAction) -> CopyStep {
        let change = |id, action| {
            let target = Target::Id { id, unique_key: None };
            CopyStep::ChangeTimer(TimerOp { topic: self.group_topic.retry_topic(), target, action })
        };
        match (place, action) {
            (CopyPlace::Pending { .. }, _) if !is_own => CopyStep::Answer(AckOutcome::Superseded),
            (CopyPlace::Pending { id }, AckAction::Ack) => change(id, Action::Cancel),
            (CopyPlace::Pending { id }, AckAction::HideMs(ms)) => {
                change(id, Action::Reschedule(Delay::AfterMs(ms)))
            }
            _ if !self.has_level => CopyStep::Answer(AckOutcome::Superseded),
            _ => CopyStep::Ask(CopyAck {
                group_topic: self.group_topic.clone(),
                place,
                action,
                is_own,
            }),
        }
    }
}

impl AckAction {
    /// Whether a consumer asks for this action. The others are the broker's own, and never come late enough to matter
    /// to an evicted lease.
    pub fn is_consumers(self) -> bool {
        matches!(self, Self::Ack | Self::HideMs(_) | Self::DeadLetter)
    }
}
