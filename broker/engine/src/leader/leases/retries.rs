//! Moving a group's retries to where its consumers read them.
//!
//! Consumers that pull read their retries from `%RETRY%group`, and those that receive by lease from
//! `%RETRY%group+topic`. When a group changes its kind of client, retries go on firing into the topic that it has left.

use std::time::Duration;

use tminus_protocol::message::Message;
use tminus_protocol::names::{self, RETRY_PREFIX};
use tminus_protocol::properties::{self, DELAY, RETRY_TOPIC};
use tminus_store::metadata::{Lease, Metadata, Topic};
use tminus_store::{Error, Group, QueueId, Result};

use super::acks::write_dead_letter;
use super::grants::Grants;
use super::records::{ensure_retry_queue, with_queued, write_acked, write_queued};
use crate::api::{Answer, GroupTopic, attempts, own_properties};
use crate::budget::Budget;
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::rules::catalog::leased_topics;

const PERIOD: Duration = Duration::from_secs(1);

/// Looks for retries that no member of their group reads, and moves them a batch at a time.
#[derive(Default)]
pub struct RetryMover {
    next_step: Duration,
    has_more: bool,
}

/// A queue of retries that no member of its group reads.
struct Stranded {
    group: String,
    queue: QueueId,
    /// The topic that the retries are from, if the queue is of retries by lease.
    source: Option<String>,
}

impl RetryMover {
    pub fn deadline(&self) -> Option<Duration> {
        self.has_more.then_some(self.next_step)
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_step
    }

    /// Moves a batch. Every offset that consumers have committed must have been proposed.
    pub fn step(&mut self, cx: &mut Context, grants: &Grants) -> Result<()> {
        let began_at = cx.proposals.end();
        let mut stranded = Vec::new();
        for (name, group) in
            cx.proposals.catalog().groups().filter(|(_, it)| it.exists && !it.members.is_empty())
        {
            find_stranded(cx, grants, name, group, &mut stranded);
        }
        let mut budget = Budget::new();
        for from in stranded {
            while !budget.is_spent() && move_next(cx, &from, &mut budget)? {}
        }
        self.has_more = budget.is_spent() && cx.proposals.end() > began_at;
        self.next_step = cx.now.steady + if self.has_more { PERIOD / 1000 } else { PERIOD };
        Ok(())
    }
}

fn find_stranded(
    cx: &Context,
    grants: &Grants,
    name: &str,
    group: &Group,
    found: &mut Vec<Stranded>,
) {
    let catalog = cx.proposals.catalog();
    let Some(plain) = catalog.topic(&format!("{RETRY_PREFIX}{name}")) else { return };
    let members = || group.members.values();
    let mut add = |queue, source: Option<&str>| {
        if next_to_move(cx, group, queue).is_some() {
            found.push(Stranded { group: name.to_owned(), queue, source: source.map(Into::into) });
        }
    };
    if members().all(|member| member.subscription(&plain.name).is_none()) {
        if leased_topics(group).next().is_some() {
            plain.queue_ids().for_each(|queue| add(queue, None));
        }
        return;
    }
    // A group has an offset in each of its retry topics, and those have one queue.
    for queue in group.offsets.keys().filter(|queue| queue.1 == 0) {
        let topic =
            catalog.topic_by_id(queue.0).and_then(|topic| names::lease_retry_source(&topic.name));
        let Some((_, source)) = topic.filter(|(owner, _)| *owner == name) else { continue };
        // Only its receives tell a remoting consumer in POP mode from one that pulls.
        let is_leased = leased_topics(group).any(|topic| topic == source)
            || grants.has_lately_served(
                &GroupTopic { group: name.to_owned(), topic: source.to_owned() },
                cx.now,
            );
        if !is_leased && members().any(|member| member.subscription(source).is_some()) {
            add(*queue, Some(source));
        }
    }
}

/// The next message of a queue that the group could be given, with its lease if it has one that has ended.
fn next_to_move(cx: &Context, group: &Group, queue: QueueId) -> Option<(u64, Option<Lease>)> {
    if let Some(leases) = group.leases.get(&queue)
        && let Some((_, offset)) =
            leases.ends().next().filter(|(end_ms, _)| *end_ms <= cx.now.wall_ms())
    {
        return Some((offset, leases.get(offset)));
    }
    let bounds = cx.store.queue_offsets(queue);
    let first = group.next_unseen(queue).unwrap_or(0).max(bounds.start);
    (first..bounds.end)
        .find(|offset| !group.is_acked_ahead(queue, *offset))
        .map(|offset| (offset, None))
}

/// Moves one retry. Returns false if there is none, or it cannot be moved now.
fn move_next(cx: &mut Context, from: &Stranded, budget: &mut Budget) -> Result<bool> {
    let Stranded { group, queue, .. } = from;
    let next = cx.proposals.catalog().group(group).and_then(|it| next_to_move(cx, it, *queue));
    let Some((offset, lease)) = next else { return Ok(false) };
    let mut read = || {
        for entry in cx.store.queue(*queue, offset..offset + 1).entries()? {
            budget.spend_on_record(entry.size);
            if !cx.store.log().is_recent(entry.location) {
                budget.spend_on_cold_read();
            }
        }
        with_queued(cx, *queue, offset, |cx, message| write_moved(cx, from, lease, message))
    };
    match read() {
        Ok(Some(Ok(())) | None) => budget.spend_on_steps(1),
        // The retry stays, and shows as lag.
        Ok(Some(Err(_))) | Err(Error::Io { .. } | Error::Damaged { .. }) => return Ok(false),
        Err(error) => return Err(error),
    }
    match lease {
        Some(_) => write_acked(cx, group, *queue, vec![offset]),
        None => cx.proposals.write_metadata(Metadata::Leased {
            group: group.clone(),
            queue: *queue,
            next: offset + 1,
            lease: Lease::default(),
            offsets: Vec::new(),
        }),
    }
    Ok(true)
}

fn write_moved(
    cx: &mut Context,
    from: &Stranded,
    lease: Option<Lease>,
    message: Message,
) -> Answer<()> {
    cx.admit((message.body.len() + message.properties.len()) as u64, SpaceClass::Retry)?;
    let attempts = attempts(&message, true, lease.map_or(0, |lease| lease.attempts));
    let mut text = own_properties(&message);
    let (topic, queue) = match &from.source {
        Some(source) => {
            properties::set(&mut text, RETRY_TOPIC, source);
            let topic = format!("{RETRY_PREFIX}{}", from.group);
            let queue = QueueId(cx.ensure_topic(&topic)?, 0);
            (topic, queue)
        }
        None => {
            let Some(topic) = source_of(cx, &from.group, &message) else {
                let topic =
                    properties::get(message.properties, RETRY_TOPIC).unwrap_or_default().to_owned();
                return write_dead_letter(
                    cx,
                    &GroupTopic { group: from.group.clone(), topic },
                    attempts,
                    message,
                );
            };
            // The level was the retry's, and would make a gRPC consumer take the message for a delayed one.
            properties::remove(&mut text, DELAY);
            let group_topic = GroupTopic { group: from.group.clone(), topic };
            (group_topic.retry_topic(), ensure_retry_queue(cx, &group_topic)?)
        }
    };
    let properties = if text.len() <= properties::MAX_BYTES { &text } else { message.properties };
    let reconsume_times = attempts.try_into().unwrap_or(i32::MAX);
    write_queued(cx, queue, Message { topic: &topic, properties, reconsume_times, ..message });
    Ok(())
}

/// The topic with whose messages a group is to receive a retry. That is the one which the retry names, unless the group
/// has never read it: a retry of another group's dead letter names that group's topic. With none, as when
/// the topic has been deleted, no handler is meant for the retry, and it becomes a dead letter.
fn source_of(cx: &Context, group: &str, retry: &Message) -> Option<String> {
    let catalog = cx.proposals.catalog();
    let group = catalog.group(group)?;
    let is_read = |name: &&str| {
        let has_offsets =
            |topic: &Topic| topic.queue_ids().any(|queue| group.offsets.contains_key(&queue));
        leased_topics(group).any(|topic| topic == *name)
            || catalog.topic(name).is_some_and(has_offsets)
    };
    let source = match properties::get(retry.properties, RETRY_TOPIC) {
        Some(named) if is_read(&named) => Some(named),
        Some(_) => leased_topics(group).find(|topic| topic.starts_with(names::DEAD_LETTER_PREFIX)),
        // The message was sent straight to the retry topic, for whichever handler the group has.
        None => leased_topics(group).next(),
    };
    source.map(Into::into)
}
