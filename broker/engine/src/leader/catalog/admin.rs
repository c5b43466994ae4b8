//! Admin operations: creating, changing and deleting topics and groups.

use tminus_protocol::duration::DAY_MS;
use tminus_protocol::names::{self, RETRY_PREFIX, UNRESOLVED_TOPIC};
use tminus_store::metadata::{
    Deletion, GroupSettings, Metadata, RetryPolicy, Topic, TopicSettings,
};
use tminus_store::{CONSUMER_LEVEL, Group, QueueId, RELOCATION_LEVEL, Record};
use tracing::info;

use super::firing;
use crate::api::{AdminOp, Answer, NAMESPACE_FEATURE, Refusal};
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::rules::unread::{Readers, slowest};

const MAX_QUEUES: u32 = 1024;
const MAX_POP_TOPICS: usize = 256;
const MAX_RETRY_DELAYS: usize = 256;
const MAX_RETRY_DELAY_MS: u64 = 366 * DAY_MS;
/// The room that an admin operation must find, which is more than its records take.
const ADMIN_OP_BYTES: u64 = 1024;

pub fn decide(cx: &mut Context, op: AdminOp) -> Answer<()> {
    // The other operations need no room, since deleting is how a full disk is mended.
    if let AdminOp::Topic { .. }
    | AdminOp::ClaimTopic { .. }
    | AdminOp::Group { .. }
    | AdminOp::ConsumeMode { .. } = op
    {
        admit(cx)?;
    }
    match op {
        AdminOp::Topic { name, queues, settings } => set_topic(cx, &name, queues, settings)?,
        AdminOp::TopicLimit { name, max_bytes } => set_topic_limit(cx, name, max_bytes)?,
        AdminOp::TopicNamespace { name, namespace } => set_namespace(cx, name, namespace)?,
        AdminOp::TopicFiring(change) => firing::set_topic(cx, change)?,
        AdminOp::PauseGroup(pause) => firing::pause_group(cx, pause)?,
        AdminOp::ClaimTopic { name, namespace } => {
            names::check_namespace(&namespace)?;
            let id = cx.auto_create_topic(&name)?;
            if cx
                .proposals
                .catalog()
                .topic_by_id(id)
                .is_some_and(|it| it.settings.namespace.is_none())
            {
                info!(
                    topic = name,
                    namespace, "a topic now serves the namespace that first used it"
                );
                set_namespace(cx, name, Some(namespace))?;
            }
        }
        AdminOp::ConsumeMode { group, topic, pops } => set_consume_mode(cx, &group, topic, pops)?,
        AdminOp::DeleteTopic { name } => {
            if name != UNRESOLVED_TOPIC {
                names::check_topic(&name)?;
            }
            delete_topics(cx, |topic| {
                topic == name || names::lease_retry_source(topic).is_some_and(|it| it.1 == name)
            });
        }
        AdminOp::Group { name, settings } => {
            settings.retry_policy.iter().try_for_each(check_retry_policy)?;
            let old = cx.proposals.catalog().existing_group(&name);
            let GroupSettings { pop_topics, pause, .. } =
                old.map(|old| old.settings.clone()).unwrap_or_default();
            cx.set_group(&name, GroupSettings { pop_topics, pause, ..settings })?;
            // Admin tools find a group's brokers by the route of its retry topic.
            cx.ensure_topic(&format!("{RETRY_PREFIX}{name}"))?;
        }
        AdminOp::DeleteGroup { name, with_offsets } => {
            // The retry topics for leases go with the offsets, since the group has consumed what is in
            // them. Admin tools delete the group's ordinary retry topic themselves.
            delete_topics(cx, |topic| {
                with_offsets && names::lease_retry_source(topic).is_some_and(|it| it.0 == name)
            });
            if let Some(&Group { exists, since, .. }) = cx.proposals.catalog().group(&name) {
                if exists {
                    note_deletion(
                        cx,
                        Deletion::new(&name, cx.proposals.next_offset(), since, with_offsets),
                    );
                }
                info!(group = name, with_offsets, "deleting a group");
                cx.proposals.write_metadata(Metadata::GroupDeleted { name, with_offsets });
            }
        }
    }
    Ok(())
}

fn delete_topics(cx: &mut Context, is_chosen: impl Fn(&str) -> bool) {
    let chosen = cx.proposals.catalog().topics().filter(|topic| is_chosen(&topic.name));
    for topic in Vec::from_iter(chosen.cloned()) {
        delete_topic(cx, &topic);
    }
}

pub fn delete_topic(cx: &mut Context, topic: &Topic) {
    let ends = topic.queue_ids().map(|queue| cx.proposals.catalog().next_offset(queue));
    let next_offset = ends.max().unwrap_or(0);
    let deletion = Deletion::new(&topic.name, cx.proposals.next_offset(), topic.since, true);
    note_deletion(cx, Deletion { next_offset, ..deletion });
    let pending = cx.store.schedule().counts().by_topic.get(&topic.id).unwrap_or(&0);
    info!(topic = topic.name, pending, "deleting a topic with all its messages");
    cx.proposals.write_metadata(Metadata::TopicDeleted { id: topic.id });
}

pub fn admit(cx: &Context) -> Answer<()> {
    cx.admit(ADMIN_OP_BYTES, SpaceClass::Metadata)
}

fn set_topic(cx: &mut Context, name: &str, queues: u32, settings: TopicSettings) -> Answer<()> {
    names::check_topic(name)?;
    if !(1..=MAX_QUEUES).contains(&queues) || settings.draining >= queues {
        return Err(Refusal::Invalid(format!(
            "a topic has 1 to {MAX_QUEUES} queues to read and to write"
        )));
    }
    let old = cx.proposals.catalog().topic(name);
    let TopicSettings { max_bytes, namespace, firing, .. } =
        old.map(|old| old.settings.clone()).unwrap_or_default();
    let settings = TopicSettings { max_bytes, namespace, firing, ..settings };
    let Some(old) = old else { return cx.create_topic(name, queues, settings).map(drop) };
    check_drained(cx, old, queues)?;
    change_topic(cx, Topic { queues, settings, ..old.clone() });
    Ok(())
}

fn set_topic_limit(cx: &mut Context, name: String, max_bytes: Option<u64>) -> Answer<()> {
    names::check_topic(&name)?;
    let mut topic = cx.proposals.catalog().topic(&name).ok_or(Refusal::NoTopic(name))?.clone();
    if max_bytes.is_some() {
        cx.require_format_level(RELOCATION_LEVEL, "a topic's maxBytes")?;
    }
    if std::mem::replace(&mut topic.settings.max_bytes, max_bytes) != max_bytes {
        change_topic(cx, topic);
    }
    Ok(())
}

fn set_namespace(cx: &mut Context, name: String, namespace: Option<String>) -> Answer<()> {
    names::check_topic(&name)?;
    let mut topic = cx.proposals.catalog().topic(&name).ok_or(Refusal::NoTopic(name))?.clone();
    if let Some(namespace) = &namespace {
        names::check_namespace(namespace)?;
        cx.require_format_level(CONSUMER_LEVEL, NAMESPACE_FEATURE)?;
    }
    if topic.settings.namespace != namespace {
        topic.settings.namespace = namespace;
        change_topic(cx, topic);
    }
    Ok(())
}

fn set_consume_mode(cx: &mut Context, group: &str, topic: String, pops: bool) -> Answer<()> {
    names::check_topic(&topic)?;
    cx.ensure_group(group)?;
    let mut settings =
        cx.proposals.catalog().group(group).map(|it| it.settings.clone()).unwrap_or_default();
    match pops {
        true => settings.pop_topics.insert(topic),
        false => settings.pop_topics.remove(&topic),
    };
    if settings.pop_topics.len() > MAX_POP_TOPICS {
        return Err(Refusal::limit(MAX_POP_TOPICS, "topics in POP mode for one group"));
    }
    cx.set_group(group, settings)
}

fn check_retry_policy(policy: &RetryPolicy) -> Answer<()> {
    let is_delay = |ms: &u64| (1..=MAX_RETRY_DELAY_MS).contains(ms);
    let cause = match policy {
        RetryPolicy::Customized(delays) if !(1..=MAX_RETRY_DELAYS).contains(&delays.len()) => {
            format!("a retry policy has 1 to {MAX_RETRY_DELAYS} delays")
        }
        RetryPolicy::Exponential { multiplier: 0, .. } => {
            "a retry policy's multiplier is at least 1".to_owned()
        }
        RetryPolicy::Customized(delays) if delays.iter().all(is_delay) => return Ok(()),
        RetryPolicy::Exponential { initial_ms, max_ms, .. }
            if is_delay(initial_ms) && is_delay(max_ms) =>
        {
            return Ok(());
        }
        _ => "each delay of a retry policy is from 1 ms to 366 days".to_owned(),
    };
    Err(Refusal::Invalid(cause))
}

pub fn change_topic(cx: &mut Context, topic: Topic) {
    let old_queues = cx.proposals.catalog().topic_by_id(topic.id).map_or(0, |old| old.queues);
    cx.write_topic(&topic);
    starts(cx, &topic, old_queues)
        .into_iter()
        .for_each(|offsets| cx.proposals.write_metadata(offsets));
}

/// Records a deletion for other shards to copy, in the same entry as the deleting record that follows.
fn note_deletion(cx: &mut Context, deletion: Deletion) {
    cx.proposals.write(&Record::Metadata(Metadata::Deletions(vec![deletion])));
}

/// Refuses to remove a queue that has unread messages. No consumer is told of a removed queue, so those
/// messages would be lost.
fn check_drained(cx: &Context, topic: &Topic, kept: u32) -> Answer<()> {
    let catalog = cx.proposals.catalog();
    if kept >= topic.queues {
        return Ok(());
    }
    let readers = Readers::new(catalog, topic.id..=topic.id, cx.settings.keep_unread).of(topic);
    for queue in topic.queue_ids().skip(kept as usize) {
        if let Some((offset, group)) = slowest(&readers, queue)
            && offset.max(cx.store.queue_offsets(queue).start) < catalog.next_offset(queue)
        {
            let who = match group {
                "" => "no group has".to_owned(),
                name => format!("the group {name} has not"),
            };
            return Err(Refusal::Invalid(format!(
                "{who} consumed all of queue {}; lower only the number of write queues until it has drained",
                queue.1
            )));
        }
    }
    Ok(())
}

/// Makes the records that give a topic's groups an offset in each of its new queues, so that no group
/// misses what arrives there before it finds them.
fn starts(cx: &Context, topic: &Topic, old_queues: u32) -> Vec<Metadata> {
    let catalog = cx.proposals.catalog();
    let start = |(name, group): (&String, &Group)| {
        group.offsets.range(QueueId(topic.id, 0)..QueueId(topic.id, old_queues)).next()?;
        let new = topic
            .queue_ids()
            .skip(old_queues as usize)
            .filter(|it| !group.offsets.contains_key(it));
        let offsets = Vec::from_iter(new.map(|queue| (queue, catalog.next_offset(queue))));
        (!offsets.is_empty()).then(|| Metadata::Offsets { group: name.clone(), offsets })
    };
    catalog.groups().filter_map(start).collect()
}
