//! Look-ups and checks on the catalog's topics, queues and groups, which the leader and the reads share.

use tminus_protocol::names;
use tminus_store::{BroadcastProgress, Catalog, Group, QueueId, Store};

use crate::api::{Answer, Queue, Refusal};

/// RocketMQ's limit on retries, which applies when neither a client nor its group names one.
pub const DEFAULT_MAX_RETRIES: i32 = 16;

pub fn find_queue(catalog: &Catalog, queue: &Queue) -> Answer<QueueId> {
    let topic = catalog.topic(&queue.topic).ok_or_else(|| Refusal::NoTopic(queue.topic.clone()))?;
    check_queue_number(&topic.name, topic.queues, queue.number)?;
    Ok(QueueId(topic.id, queue.number))
}

pub fn check_queue_number(topic: &str, queues: u32, number: u32) -> Answer<()> {
    match number < queues {
        true => Ok(()),
        false => Err(Refusal::Invalid(format!(
            "the topic {topic} has {queues} queues, so no queue {number}"
        ))),
    }
}

/// Checks that a client may use the group: it exists, may be created, or is one of the tools' groups.
pub fn check_group(catalog: &Catalog, name: &str, may_create: bool) -> Answer<()> {
    match may_create || names::is_tool_group(name) || catalog.existing_group(name).is_some() {
        true => Ok(()),
        false => Err(Refusal::NoGroup(name.to_owned())),
    }
}

pub fn check_reads(catalog: &Catalog, group: &str, topic: &str) -> Answer<()> {
    if catalog.topic(topic).is_some_and(|topic| topic.settings.no_reads) {
        return Err(Refusal::Forbidden(format!("the topic {topic} may not be read")));
    }
    if catalog.group(group).is_some_and(|group| group.settings.no_reads) {
        return Err(Refusal::Forbidden(format!("the group {group} may not consume")));
    }
    Ok(())
}

/// Whether the queue's topic is newer than the group, and the group has no offset in the queue. A
/// consumer's offset past the end of such a queue is from a deleted topic of the same name.
pub fn is_new_to(catalog: &Catalog, group: &str, queue: QueueId) -> bool {
    let both = catalog.group(group).zip(catalog.topic_by_id(queue.0));
    both.is_some_and(|(group, topic)| {
        topic.since > group.since && !group.offsets.contains_key(&queue)
    })
}

/// The offset at which a reset has put a group, if that reset has not ended. Retention can move it forward.
pub fn reset_offset(catalog: &Catalog, store: &Store, group: &str, queue: QueueId) -> Option<u64> {
    let group = catalog.group(group).filter(|group| group.resets.contains(&queue))?;
    Some(store.queue_offsets(queue).start.max(*group.offsets.get(&queue)?))
}

/// How a group's leases keep the order of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    /// A FIFO group gets one batch at a time, which its consumer works through in order.
    Batches,
    /// Any other group gets one message of a FIFO topic at a time, since its consumer would work on a batch's
    /// messages all at once.
    Singly,
}

/// The order in which a group receives a topic, and its retries from that topic.
pub fn order_of(catalog: &Catalog, group: &Group, topic: &str) -> Order {
    let topic = names::lease_retry_source(topic).map_or(topic, |(_, source)| source);
    if group.settings.ordered {
        Order::Batches
    } else if !group.settings.unordered
        && catalog.topic(topic).is_some_and(|it| it.settings.is_fifo())
    {
        Order::Singly
    } else {
        Order::Any
    }
}

pub fn keeps_order(catalog: &Catalog, group: &Group, queue: QueueId) -> bool {
    catalog
        .topic_by_id(queue.0)
        .is_some_and(|topic| order_of(catalog, group, &topic.name) != Order::Any)
}

/// The topics that a group's members receive by lease.
pub fn leased_topics(group: &Group) -> impl Iterator<Item = &str> {
    let members = group.members.values().filter(|member| member.leases);
    members.flat_map(|member| &member.subscriptions).map(|subscription| subscription.topic.as_str())
}

pub fn is_paused(catalog: &Catalog, group: &str) -> bool {
    catalog.group(group).is_some_and(|group| group.settings.pause.is_on)
}

pub fn is_broadcasting(group: &Group, client: &str) -> bool {
    group.members.get(client).is_some_and(|member| member.broadcast)
}

pub fn progress_of<'a>(group: &'a Group, client: &str) -> Option<&'a BroadcastProgress> {
    group.pulled.as_ref()?.get(client)
}
