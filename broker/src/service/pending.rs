//! Finding, listing and counting delayed messages. The reads run outside the engine, and may wait for the disk.

use std::net::SocketAddrV4;
use std::ops::{ControlFlow, Range};

use tminus_engine::api::{Answer, Backlog, ReadCall, Refusal, Snapshot, Target, is_lease_key};
use tminus_protocol::MessageId;
use tminus_protocol::names::RETRY_PREFIX;
use tminus_protocol::pending::{Counts, Delayed, State};
use tminus_protocol::properties::{self, FIRED_NAME, RETRY_TOPIC, TAGS};
use tminus_protocol::schedule::ScheduleView;
use tminus_protocol::timer_name::{self, PendingName};
use tminus_store::metadata::SlotPlace;
use tminus_store::{Error, LogReader, NameState, Outcome, Record, Result, Timer, TimerKey};

use crate::runtime::handle::Handle;

pub const MAX_PAGE: usize = 1000;
/// How much of the log one page may read. The limit also keeps the page within a frame.
const PAGE_BYTES: u64 = 2 << 20;

/// A delayed message's timer and outcome, with the details that tools show from its record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DelayedMessage {
    pub timer: Timer,
    pub outcome: Outcome,
    pub keys: String,
    pub tag: Option<String>,
    pub name: Option<String>,
    /// For a retry, the topic that its message was first sent to.
    pub first_topic: Option<String>,
    pub settled_ms: Option<u64>,
    /// The offset in the message's id as a consumer gets it, once the message is delivered.
    pub queued_id: Option<u64>,
    pub schedule: Option<ScheduleView>,
}

impl DelayedMessage {
    /// The message as clients see it. `store_host` is the address in its id.
    pub fn show(self, topic: &str, store_host: SocketAddrV4) -> Delayed {
        let Self { timer, outcome, keys, tag, name, settled_ms, schedule, .. } = self;
        Delayed {
            id: Some(MessageId { host: store_host, offset: timer.id }.to_string()),
            topic: topic.to_owned(),
            name,
            state: state(outcome),
            due_ms: Some(timer.due_ms),
            level: Some(timer.level).filter(|level| *level > 0),
            keys: properties::keys(&keys).map(Into::into).collect(),
            tag,
            settled_ms,
            schedule,
        }
    }
}

/// What clients see of a remembered name whose message is not known.
pub fn show_remembered(topic: &str, outcome: Outcome) -> Delayed {
    Delayed {
        id: None,
        topic: topic.to_owned(),
        name: None,
        state: state(outcome),
        due_ms: None,
        level: None,
        keys: Vec::new(),
        tag: None,
        settled_ms: None,
        schedule: None,
    }
}

pub fn state(outcome: Outcome) -> State {
    match outcome {
        // A message that has moved is pending on its new shard, as far as this one knows.
        Outcome::Pending | Outcome::Moved => State::Pending,
        Outcome::Delivered => State::Delivered,
        Outcome::Cancelled => State::Cancelled,
        Outcome::Damaged => State::Undeliverable,
    }
}

/// One page of a listing of delayed messages.
pub struct Page {
    pub messages: Vec<DelayedMessage>,
    /// The due time and id of the first message that did not fit.
    pub next: Option<TimerKey>,
}

impl Handle {
    /// The target's pending messages in their order of arrival, then its settled ones, newest first.
    pub async fn find_delayed(&self, topic: String, target: Target) -> Answer<Page> {
        let Some(topic) = self.call(ReadCall::Topic, topic).await? else {
            return Ok(Page { messages: Vec::new(), next: None });
        };
        let Snapshot { schedule: index, now_ms, .. } = self.call(ReadCall::Snapshot, ()).await?;
        let found = self.read(move || match target {
            Target::Id { id, .. } | Target::Sent { id, .. } => {
                Ok(Vec::from_iter(index.by_topic_and_id(topic.id, id)?))
            }
            Target::Name(name) => match index.by_name(topic.id, &name)? {
                Some(NameState::Pending(timer)) => Ok(vec![(timer, Outcome::Pending)]),
                Some(NameState::Settled { settled, .. }) if now_ms < settled.until_ms => {
                    Ok(Vec::from_iter(index.by_topic_and_id(topic.id, settled.id)?))
                }
                _ => Ok(Vec::new()),
            },
            Target::Key(key) => {
                let mut found = Vec::new();
                index.pending_by_key(topic.id, &key, 0..u64::MAX, collect(&mut found, MAX_PAGE))?;
                let settled = index.settled_by_key(
                    topic.id,
                    &key,
                    0..u64::MAX,
                    MAX_PAGE + 1 - found.len(),
                )?;
                // A message that fired between the two scans is in both.
                found
                    .retain(|(pending, _)| settled.iter().all(|(timer, _)| timer.id != pending.id));
                Ok([found, settled].concat())
            }
        });
        self.describe(found.await?, MAX_PAGE).await
    }

    /// What is remembered of a name. That is all there is to know if the name was cancelled before it had a
    /// message, or if its message was settled on another shard.
    pub async fn remembered(&self, topic: String, name: String) -> Answer<Option<Outcome>> {
        let Some(topic) = self.call(ReadCall::Topic, topic).await? else { return Ok(None) };
        let Snapshot { schedule, now_ms, .. } = self.call(ReadCall::Snapshot, ()).await?;
        Ok(match self.read(move || schedule.by_name(topic.id, &name)).await? {
            Some(NameState::Settled { settled, .. }) if now_ms < settled.until_ms => {
                Some(settled.outcome)
            }
            _ => None,
        })
    }

    /// Whether this shard has a name's slot. What a former owner remembers of the name may be outdated.
    pub async fn has_name(&self, name: &str, is_first_shard: bool) -> Answer<bool> {
        let slot = timer_name::slot(name);
        self.inspect(move |store| {
            store.catalog().moves().slot(slot, is_first_shard).place != SlotPlace::Elsewhere
        })
        .await
    }

    /// The retries that wait for a topic's messages with a key, each with its group's retry topic.
    pub async fn find_retries(
        &self,
        topic: &str,
        key: String,
    ) -> Answer<Vec<(String, DelayedMessage)>> {
        let Backlog { reader, mut topics, .. } = self.call(ReadCall::Backlog, ()).await?;
        topics.retain(|(_, name)| name.starts_with(RETRY_PREFIX));
        let ids = Vec::from_iter(topics.iter().map(|(id, _)| *id));
        let found = self.read(move || {
            let mut found = Vec::new();
            for id in ids {
                if found.len() <= MAX_PAGE {
                    reader.pending_by_key(id, &key, 0..u64::MAX, collect(&mut found, MAX_PAGE))?;
                }
            }
            Ok(found)
        });
        let retries = self.describe(found.await?, MAX_PAGE).await?.messages.into_iter();
        let with_topic = |retry: DelayedMessage| {
            let (_, name) = topics.iter().find(|(id, _)| *id == retry.timer.topic)?;
            Some((name.clone(), retry))
        };
        Ok(retries
            .filter(|it| it.first_topic.as_deref() == Some(topic))
            .filter_map(with_topic)
            .collect())
    }

    /// A topic's pending messages in order of due time, from `start` (a due time and an id) on.
    pub async fn list_pending(
        &self,
        topic: String,
        due_ms: Range<u64>,
        start: TimerKey,
        limit: usize,
    ) -> Answer<Page> {
        let topic =
            self.call(ReadCall::Topic, topic.clone()).await?.ok_or(Refusal::NoTopic(topic))?;
        let backlog = self.call(ReadCall::Backlog, ()).await?;
        let limit = limit.clamp(1, MAX_PAGE);
        let floor = backlog.index.floor(topic.id).unwrap_or((u64::MAX, 0));
        let found = self.read(move || {
            let from = start.max(floor).max((due_ms.start, 0));
            let mut found = Vec::new();
            backlog.reader.by_due(topic.id, from, due_ms.end, collect(&mut found, limit))?;
            Ok(found)
        });
        self.describe(found.await?, limit).await
    }

    pub async fn count_pending(&self) -> Answer<Counts> {
        let backlog = self.call(ReadCall::Backlog, ()).await?;
        self.read(move || backlog.counts()).await
    }

    pub async fn lateness_ms(&self) -> Answer<u64> {
        let backlog = self.call(ReadCall::Backlog, ()).await?;
        self.read(move || backlog.lateness_ms()).await
    }

    pub(super) async fn describe(
        &self,
        found: Vec<(Timer, Outcome)>,
        limit: usize,
    ) -> Answer<Page> {
        // The log's snapshot is taken after the index was read, so that it holds whatever
        // records the index named.
        let log = self.call(ReadCall::Snapshot, ()).await?.log;
        self.read(move || {
            let mut page = Page { messages: Vec::new(), next: None };
            let mut bytes = 0;
            for (timer, outcome) in found {
                if page.messages.len() == limit || bytes >= PAGE_BYTES {
                    page.next = Some(timer.order());
                    break;
                }
                bytes += u64::from(timer.size);
                page.messages.push(describe(&log, timer, outcome)?);
            }
            Ok(page)
        })
        .await
    }
}

/// Collects one more than `limit`, to learn whether there are more.
fn collect(
    found: &mut Vec<(Timer, Outcome)>,
    limit: usize,
) -> impl FnMut(Timer) -> ControlFlow<()> {
    move |timer| {
        found.push((timer, Outcome::Pending));
        if found.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

fn describe(log: &LogReader, timer: Timer, outcome: Outcome) -> Result<DelayedMessage> {
    let mut delayed = DelayedMessage {
        timer,
        outcome,
        keys: String::new(),
        tag: None,
        name: None,
        first_topic: None,
        settled_ms: None,
        queued_id: None,
        schedule: None,
    };
    let read = log.read(timer.location, timer.size as usize).and_then(|bytes| {
        let record = Record::decode(timer.location, &bytes)?;
        let keys = properties::keys(record.keys())
            .filter(|key| properties::id_in_key(key).is_none() && !is_lease_key(key));
        delayed.keys = Vec::from_iter(keys).join(" ");
        let text = record.message().map_or("", |message| message.properties);
        let name = PendingName::of(text).map(|it| it.name).or(properties::get(text, FIRED_NAME));
        delayed.name = name.filter(|name| timer_name::is_given(name)).map(Into::into);
        delayed.schedule = ScheduleView::of(text);
        delayed.tag = properties::get(text, TAGS).map(Into::into);
        delayed.first_topic = properties::get(text, RETRY_TOPIC).map(Into::into);
        match record {
            Record::Message { message, .. } | Record::Relocated { message, .. } => {
                delayed.settled_ms = Some(message.store_ms);
                delayed.queued_id = Some(message.log_offset);
            }
            Record::Discarded { at_ms, .. } => delayed.settled_ms = Some(at_ms),
            Record::Delayed { .. }
            | Record::Metadata(_)
            | Record::Unreadable { .. }
            | Record::Remembered { .. } => {}
        }
        Ok(())
    });
    match read {
        // If the record is damaged, what the index knows of the message is still worth showing.
        Ok(()) | Err(Error::Damaged { .. }) => Ok(delayed),
        Err(error) => Err(error),
    }
}
