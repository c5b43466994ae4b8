//! The list of topics and groups, which the first shard owns and the others copy.
//!
//! A client's first use of a name creates it on whichever shard that reaches, and the owner adopts
//! it from there. So a copy deletes only what the owner says that it has deleted: an owner that has
//! lost its volume costs no other shard a message.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tminus_protocol::names;
use tminus_store::metadata::{Deletion, GroupSettings, Metadata, Topic, TopicSettings};
use tminus_store::{Catalog, Group, RELOCATION_LEVEL};
use tracing::{info, warn};

use super::calls::Answer;
use super::edits;
use super::leader::Context;
use super::space::Space;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct List {
    /// The id of the Raft group that it was read from, which only older versions go by, and its number.
    pub read_at: (u64, u64),
    pub topics: Vec<Topic>,
    pub groups: Vec<ListedGroup>,
    pub deletions: Vec<Deletion>,
    /// In an offer, the number of the list that lacked its names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedGroup {
    pub name: String,
    pub since: u64,
    pub settings: GroupSettings,
    /// The topics that it has offsets in, and those that it reads by broadcast.
    pub consumes: BTreeSet<String>,
    pub broadcasts: BTreeSet<String>,
}

impl List {
    pub fn read(catalog: &Catalog, read_at: (u64, u64)) -> Self {
        let topics = catalog.topics().filter(|topic| !names::is_reserved(&topic.name));
        let describe = |(name, group): (&String, &Group)| {
            let ids = BTreeSet::from_iter(group.offsets.keys().map(|queue| queue.0));
            ListedGroup {
                name: name.clone(),
                since: group.since,
                settings: group.settings,
                consumes: ids
                    .into_iter()
                    .filter_map(|id| Some(catalog.topic_by_id(id)?.name.clone()))
                    .collect(),
                broadcasts: group.broadcasts.clone(),
            }
        };
        let groups = catalog.groups().filter(|(_, group)| group.exists).map(describe).collect();
        let (topics, deletions) = (topics.cloned().collect(), catalog.deletions());
        Self { read_at, topics, groups, deletions, answers: None }
    }

    /// The offer of a shard that has copied a later list, of this number.
    pub fn refusal(number: u64) -> Self {
        Self { read_at: (0, number), ..Self::default() }
    }

    /// It grows with each edit. An offer's is zero, unless that is a refusal.
    pub fn number(&self) -> u64 {
        self.read_at.1
    }

    fn has_names(&self) -> bool {
        !self.topics.is_empty() || !self.groups.is_empty()
    }

    /// Whether, as an offer, it tells the owner anything.
    pub fn has_news(&self) -> bool {
        self.has_names() || self.number() > 0
    }

    pub(super) fn weight(&self) -> usize {
        let names = self.groups.iter().map(|it| 1 + it.consumes.len() + it.broadcasts.len());
        256 * (1 + self.topics.len() + names.sum::<usize>()) + 64 * self.deletions.len()
    }
}

/// Makes this shard's list the owner's, and returns what the owner lacks.
pub(super) fn copy(cx: &mut Context, list: &List) -> List {
    delete(cx, &list.deletions);
    let is_new =
        |group: &&ListedGroup| cx.proposals.catalog().existing_group(&group.name).is_none();
    let (new, known): (Vec<_>, Vec<_>) = list.groups.iter().partition(is_new);
    // Groups come first, so that they are older than the new queues, and start at their beginnings.
    list.groups.iter().for_each(|group| copy_group(cx, group));
    list.topics.iter().for_each(|topic| copy_topic(cx, topic));
    new.into_iter().for_each(|group| hold_for(cx, group, true));
    known.into_iter().for_each(|group| hold_for(cx, group, false));
    if !cx.proposals.catalog().has_copied_list() {
        cx.proposals.write_metadata(Metadata::ListCopied {});
    }
    let queues = BTreeMap::from_iter(list.topics.iter().map(|it| (&it.name, it.queues)));
    let groups = BTreeSet::from_iter(list.groups.iter().map(|it| &it.name));
    let mut own = List::read(cx.proposals.catalog(), (0, 0));
    (own.deletions, own.answers) = (Vec::new(), Some(list.number()));
    own.topics.retain(|topic| queues.get(&topic.name).is_none_or(|count| *count < topic.queues));
    own.groups.retain(|group| !groups.contains(&group.name));
    own
}

fn delete(cx: &mut Context, deletions: &[Deletion]) {
    let catalog = cx.proposals.catalog();
    let by_origin = BTreeMap::from_iter(deletions.iter().map(|it| (it.since, it)));
    let deletion = |name: &str, origin| by_origin.get(&origin).filter(|it| it.may_name(name));
    let topics =
        catalog.topics().filter(|it| deletion(&it.name, it.origin).is_some()).map(|topic| {
            info!(
                topic = topic.name,
                "deleting a topic with all its messages, as the first shard has"
            );
            Metadata::TopicDeleted { id: topic.id }
        });
    let groups = catalog.groups().filter_map(|(name, group)| {
        let with_offsets = deletion(name, group.origin)?.with_offsets;
        Some(Metadata::GroupDeleted { name: name.clone(), with_offsets })
    });
    for record in Vec::from_iter(topics.chain(groups)) {
        cx.proposals.write_metadata(record);
    }
}

fn copy_group(cx: &mut Context, listed: &ListedGroup) {
    let ListedGroup { ref name, since: origin, settings, ref broadcasts, .. } = *listed;
    let (since, broadcasts) = match cx.proposals.catalog().existing_group(name) {
        None => (cx.proposals.next_offset(), broadcasts.clone()),
        Some(own)
            if (own.origin, own.settings) == (origin, settings)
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

/// A topic without its `max_bytes`, if this shard cannot have one yet. The rest of it must not wait.
fn within_level<'a>(cx: &mut Context, topic: &'a Topic) -> Cow<'a, Topic> {
    let mut topic = Cow::Borrowed(topic);
    if topic.settings.max_bytes.is_some()
        && let Err(cause) = cx.require_format_level(RELOCATION_LEVEL, "a topic's maxBytes")
    {
        warn!(topic = topic.name, "this shard leaves a topic without its limit: {cause}");
        topic.to_mut().settings.max_bytes = None;
    }
    topic
}

fn copy_topic(cx: &mut Context, listed: &Topic) {
    let listed = &*within_level(cx, listed);
    let (catalog, origin) = (cx.proposals.catalog(), listed.since);
    let Some(own) = catalog.topic(&listed.name) else {
        let (id, since) = (catalog.next_topic(), cx.proposals.next_offset());
        return cx.proposals.write_metadata(Metadata::Topic(Topic {
            id,
            since,
            origin,
            ..listed.clone()
        }));
    };
    // Its own extra queues may hold messages.
    let (queues, settings) = widened(listed, own.queues);
    let new = Topic { queues, settings, origin, ..own.clone() };
    if new != *own {
        edits::change_topic(cx, new);
    }
}

/// With at least this many queues to read, and as many to write as before.
fn widened(topic: &Topic, least: u32) -> (u32, TopicSettings) {
    let more = least.saturating_sub(topic.queues);
    let draining = topic.settings.draining + more;
    (topic.queues + more, TopicSettings { draining, ..topic.settings.clone() })
}

/// A group that is away must find, and be known to want, what reaches queues that are new to it.
/// All are, if it began to consume while this shard was away.
fn hold_for(cx: &mut Context, listed: &ListedGroup, is_new: bool) {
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

/// Adds what another shard has to the owner's list.
pub(super) fn adopt(cx: &mut Context, space: &Space, list: List) -> Answer<()> {
    if list.has_names() {
        edits::admit(cx, space)?;
    }
    for group in list.groups {
        if cx.proposals.catalog().existing_group(&group.name).is_none() {
            cx.set_group(&group.name, group.settings)?;
        }
    }
    for topic in list.topics {
        let topic = within_level(cx, &topic).into_owned();
        match cx.proposals.catalog().topic(&topic.name) {
            None => drop(cx.create_topic(&topic.name, topic.queues, topic.settings)?),
            Some(own) if own.queues < topic.queues => {
                let (queues, settings) = widened(own, topic.queues);
                edits::change_topic(cx, Topic { queues, settings, ..own.clone() });
            }
            Some(_) => {}
        }
    }
    Ok(())
}
