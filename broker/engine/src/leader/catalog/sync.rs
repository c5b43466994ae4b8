//! Copying the topics and groups, which the first shard owns, to the other shards.
//!
//! A client's first use of a name creates it on whichever shard the client reaches, and the first shard
//! merges it from there. So a shard deletes only what the catalog copy says was deleted: a first shard that
//! has lost its volume costs no other shard a message.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use tminus_protocol::names;
use tminus_store::metadata::{Deletion, GroupSettings, Metadata, Topic, TopicSettings};
use tminus_store::{CONSUMER_LEVEL, Catalog, FIRING_LEVEL, RELOCATION_LEVEL};
use tracing::warn;

use super::{admin, firing};
use crate::api::{
    Answer, CatalogCopy, CatalogGroup, FIRING_FEATURE, GROUP_SETTINGS_FEATURE, MissingEntries,
    NAMESPACE_FEATURE,
};
use crate::leader::context::Context;

/// Brings this shard's catalog up to a catalog copy, and returns the entries that the copy is missing.
pub fn copy(cx: &mut Context, catalog_copy: &CatalogCopy) -> MissingEntries {
    delete(cx, &catalog_copy.deletions);
    let is_new =
        |group: &&CatalogGroup| cx.proposals.catalog().existing_group(&group.name).is_none();
    let (new, known): (Vec<_>, Vec<_>) = catalog_copy.groups.iter().partition(is_new);
    // Groups come first, so that they are older than the new queues, and start at their beginnings.
    catalog_copy.groups.iter().for_each(|group| copy_group(cx, group));
    catalog_copy.topics.iter().for_each(|topic| copy_topic(cx, topic));
    new.into_iter().for_each(|group| hold_for(cx, group, true));
    known.into_iter().for_each(|group| hold_for(cx, group, false));
    if !cx.proposals.catalog().has_copied_catalog() {
        cx.proposals.write_metadata(Metadata::ListCopied {});
        if catalog_copy.is_held {
            firing::write_hold(cx, true);
        }
    }
    missing_from(catalog_copy, cx.proposals.catalog())
}

/// The entries of this shard's catalog that the first shard lacks, as far as a copy that has been taken shows.
fn missing_from(copy: &CatalogCopy, catalog: &Catalog) -> MissingEntries {
    let queues = BTreeMap::from_iter(copy.topics.iter().map(|it| (&it.name, it.queues)));
    let groups = BTreeSet::from_iter(copy.groups.iter().map(|it| &it.name));
    // A difference leaves out what has not changed, so there only a name with no origin is missing.
    let may_be_missing = |origin| copy.base.is_none() || origin == 0;
    let is_unlisted = |topic: &&Topic| {
        may_be_missing(topic.origin)
            && !names::is_reserved(&topic.name)
            && !queues.contains_key(&topic.name)
    };
    let own_topics = copy.topics.iter().filter_map(|listed| catalog.topic(&listed.name));
    let wider = own_topics.filter(|own| own.queues > queues[&own.name]);
    let unlisted_groups = catalog.groups().filter(|(name, group)| {
        group.exists && may_be_missing(group.origin) && !groups.contains(name)
    });
    MissingEntries {
        missing_from: copy.version,
        takes_differences: false,
        topics: catalog.topics().filter(is_unlisted).chain(wider).cloned().collect(),
        groups: unlisted_groups.map(|(name, it)| CatalogGroup::read(catalog, name, it)).collect(),
    }
}

fn delete(cx: &mut Context, deletions: &[Deletion]) {
    if deletions.is_empty() {
        return;
    }
    let catalog = cx.proposals.catalog();
    let by_origin = BTreeMap::from_iter(deletions.iter().map(|it| (it.since, it)));
    let deletion = |name: &str, origin| by_origin.get(&origin).filter(|it| it.may_name(name));
    let topics = Vec::from_iter(
        catalog.topics().filter(|it| deletion(&it.name, it.origin).is_some()).cloned(),
    );
    let groups = catalog.groups().filter_map(|(name, group)| {
        let with_offsets = deletion(name, group.origin)?.with_offsets;
        Some(Metadata::GroupDeleted { name: name.clone(), with_offsets })
    });
    let groups = Vec::from_iter(groups);
    topics.iter().for_each(|topic| admin::delete_topic(cx, topic));
    groups.into_iter().for_each(|record| cx.proposals.write_metadata(record));
}

fn copy_group(cx: &mut Context, listed: &CatalogGroup) {
    let CatalogGroup { ref name, since: origin, ref broadcasts, .. } = *listed;
    let settings = group_within_level(cx, listed);
    let (since, broadcasts) = match cx.proposals.catalog().existing_group(name) {
        None => (cx.proposals.next_offset(), broadcasts.clone()),
        Some(own)
            if (own.origin, &own.settings) == (origin, &settings)
                && own.broadcasts.is_superset(broadcasts) =>
        {
            return;
        }
        Some(own) => (own.since, &own.broadcasts | broadcasts),
    };
    cx.proposals.write_metadata(Metadata::Group {
        name: name.clone(),
        since,
        broadcasts,
        settings,
        origin,
    });
}

/// Returns a group's settings without those that this shard's format level cannot have yet.
fn group_within_level(cx: &mut Context, group: &CatalogGroup) -> GroupSettings {
    let mut settings = group.settings.clone();
    if settings.needs_consumer_level()
        && let Err(cause) = cx.require_format_level(CONSUMER_LEVEL, GROUP_SETTINGS_FEATURE)
    {
        warn!(group = group.name, "this shard leaves out some of a group's settings: {cause}");
        settings.retry_policy = None;
        settings.pop_topics.clear();
        settings.pause.is_on = false;
    }
    settings
}

/// Returns a topic without the settings that this shard's format level cannot have yet. The topic's other
/// settings must not wait for the level.
fn within_level<'a>(cx: &mut Context, topic: &'a Topic) -> Cow<'a, Topic> {
    let mut topic = Cow::Borrowed(topic);
    if topic.settings.max_bytes.is_some()
        && let Err(cause) = cx.require_format_level(RELOCATION_LEVEL, "a topic's maxBytes")
    {
        warn!(topic = topic.name, "this shard leaves a topic without its limit: {cause}");
        topic.to_mut().settings.max_bytes = None;
    }
    if topic.settings.namespace.is_some()
        && let Err(cause) = cx.require_format_level(CONSUMER_LEVEL, NAMESPACE_FEATURE)
    {
        warn!(topic = topic.name, "this shard leaves a topic without its namespace: {cause}");
        topic.to_mut().settings.namespace = None;
    }
    if topic.settings.firing.is_controlled()
        && let Err(cause) = cx.require_format_level(FIRING_LEVEL, FIRING_FEATURE)
    {
        warn!(topic = topic.name, "this shard fires a topic without control: {cause}");
        topic.to_mut().settings.firing = Default::default();
    }
    topic
}

fn copy_topic(cx: &mut Context, listed: &Topic) {
    let listed = &*within_level(cx, listed);
    let catalog = cx.proposals.catalog();
    let origin = listed.since;
    let Some(own) = catalog.topic(&listed.name) else {
        cx.write_new_topic(&listed.name, listed.queues, listed.settings.clone(), origin);
        return;
    };
    // This shard keeps any extra queues of its own, since they may hold messages.
    let (queues, settings) = widened(listed, own.queues);
    let new = Topic { queues, settings, origin, ..own.clone() };
    if new != *own {
        admin::change_topic(cx, new);
    }
}

/// The queue count and settings that give a topic at least `least` queues to read, and as many to write as
/// before.
fn widened(topic: &Topic, least: u32) -> (u32, TopicSettings) {
    let more = least.saturating_sub(topic.queues);
    let draining = topic.settings.draining + more;
    (topic.queues + more, TopicSettings { draining, ..topic.settings.clone() })
}

/// Gives a group an offset at the start of each queue that is new to it. A group that is away then finds
/// what reaches those queues, and is known to want it. Every queue is new to a group that began to consume
/// while this shard was away.
fn hold_for(cx: &mut Context, listed: &CatalogGroup, is_new: bool) {
    let catalog = cx.proposals.catalog();
    let Some(group) = catalog.group(&listed.name) else { return };
    let topics = listed.consumes.iter().filter_map(|name| catalog.topic(name));
    let queues =
        topics.filter(|topic| is_new || topic.since > group.since).flat_map(Topic::queue_ids);
    let queues = queues.filter(|queue| !group.offsets.contains_key(queue));
    let offsets = Vec::from_iter(queues.map(|queue| (queue, cx.store.queue_offsets(queue).start)));
    if !offsets.is_empty() {
        cx.proposals.write_metadata(Metadata::Offsets { group: listed.name.clone(), offsets });
    }
}

/// Adds the missing entries that another shard has reported to the first shard's catalog.
pub fn merge(cx: &mut Context, missing: MissingEntries) -> Answer<()> {
    if !missing.is_empty() {
        admin::admit(cx)?;
    }
    for group in missing.groups {
        if cx.proposals.catalog().existing_group(&group.name).is_none() {
            let settings = group_within_level(cx, &group);
            cx.set_group(&group.name, settings)?;
        }
    }
    for topic in missing.topics {
        let topic = within_level(cx, &topic).into_owned();
        match cx.proposals.catalog().topic(&topic.name) {
            None => drop(cx.create_topic(&topic.name, topic.queues, topic.settings)?),
            Some(own) if own.queues < topic.queues => {
                let (queues, settings) = widened(own, topic.queues);
                admin::change_topic(cx, Topic { queues, settings, ..own.clone() });
            }
            Some(_) => {}
        }
    }
    Ok(())
}
