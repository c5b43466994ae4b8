//! The topics and groups that have changed lately, from which the first shard makes differences. An edit then
//! sends only itself, however large the catalog is.

use std::collections::{BTreeSet, VecDeque};

use tminus_protocol::names;
use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, DIFFERENCE_LEVEL, QueueId, TopicId};

use crate::api::{CatalogCopy, CatalogGroup};

/// A shard that is more changes behind than this gets a whole copy.
const KEPT_CHANGES: usize = 1024;

/// Whether all the shard's replicas know differences.
pub fn knows_differences(catalog: &Catalog) -> bool {
    catalog.shard().format >= DIFFERENCE_LEVEL
}

/// A topic or a group whose part of a catalog copy has changed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    Topic(TopicId),
    Group(String),
}

impl Changed {
    /// What a record changes of a catalog copy. `catalog` is as it was before the record. A snapshot's records
    /// change nothing, and nor does a group's progress in a topic that it consumes already.
    pub fn by(metadata: &Metadata, catalog: &Catalog) -> Option<Self> {
        let begins_to_consume = |name: &str, queue: QueueId| {
            let queues = QueueId(queue.0, 0)..=QueueId(queue.0, u32::MAX);
            catalog.group(name).is_none_or(|group| group.offsets.range(queues).next().is_none())
        };
        let (name, has_changed) = match metadata {
            Metadata::Topic(topic) => {
                let has_changed = catalog.topic_by_id(topic.id) != Some(topic);
                return has_changed.then_some(Self::Topic(topic.id));
            }
            Metadata::TopicDeleted { id } => return Some(Self::Topic(*id)),
            Metadata::Group { name, since, broadcasts, settings, origin } => {
                let old = catalog.existing_group(name);
                let old = old.map(|it| (&it.since, &it.broadcasts, &it.settings, &it.origin));
                (name, old != Some((since, broadcasts, settings, origin)))
            }
            Metadata::GroupDeleted { name, .. } => (name, catalog.existing_group(name).is_some()),
            // Where each change costs a whole copy, what groups consume waits for the periodic one.
            _ if !knows_differences(catalog) => return None,
            Metadata::Offsets { group, offsets } | Metadata::Reset { group, offsets } => {
                (group, offsets.iter().any(|(queue, _)| begins_to_consume(group, *queue)))
            }
            Metadata::Leased { group, queue, .. } => (group, begins_to_consume(group, *queue)),
            Metadata::Joined { group, member, .. } => {
                let is_new =
                    |topic| catalog.group(group).is_none_or(|it| !it.broadcasts.contains(topic));
                (group, member.broadcast && member.subscriptions.iter().any(|it| is_new(&it.topic)))
            }
            _ => return None,
        };
        has_changed.then(|| Self::Group(name.clone()))
    }
}

/// The latest changes, each with the version's offset as it was before the change.
pub struct RecentChanges {
    changes: VecDeque<(u64, Changed)>,
    /// Every change since this offset is known.
    known_from: u64,
}

impl RecentChanges {
    pub fn from(offset: u64) -> Self {
        Self { changes: VecDeque::new(), known_from: offset }
    }

    pub fn note(&mut self, after: u64, changed: Changed) {
        self.changes.push_back((after, changed));
        if self.changes.len() > KEPT_CHANGES
            && let Some((forgotten, _)) = self.changes.pop_front()
        {
            self.known_from = forgotten + 1;
        }
    }

    /// Makes a copy of `version` that has only what has changed since `offset`, if that is known.
    pub fn since(&self, offset: u64, catalog: &Catalog, version: u64) -> Option<CatalogCopy> {
        if offset < self.known_from {
            return None;
        }
        let mut copy = CatalogCopy::read(&Catalog::default(), version);
        copy.deletions = catalog.deletions();
        copy.deletions.retain(|deletion| deletion.at >= offset);
        let changes = self.changes.iter().rev().take_while(|(after, _)| *after >= offset);
        for changed in BTreeSet::from_iter(changes.map(|(_, changed)| changed)) {
            match changed {
                Changed::Topic(id) => {
                    let topic = catalog.topic_by_id(*id);
                    copy.topics.extend(topic.filter(|it| !names::is_reserved(&it.name)).cloned());
                }
                Changed::Group(name) => {
                    let group = catalog.existing_group(name);
                    copy.groups.extend(group.map(|it| CatalogGroup::read(catalog, name, it)));
                }
            }
        }
        Some(copy)
    }
}
