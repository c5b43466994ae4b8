//! Admin operations on topics and groups, and the catalog copies that keep the shards in agreement on them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tminus_protocol::names;
use tminus_store::metadata::{Deletion, GroupSettings, Topic, TopicSettings};
use tminus_store::{Catalog, Group};

/// An admin operation: creating, changing or deleting a topic or a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminOp {
    /// Creates or changes a topic. The topic keeps its `max_bytes`, which RocketMQ's tools do not know.
    Topic {
        name: String,
        queues: u32,
        settings: TopicSettings,
    },
    /// Sets a topic's size limit. `None` takes the limit away.
    TopicLimit {
        name: String,
        max_bytes: Option<u64>,
    },
    /// Deletes a topic with all its messages, pending or not.
    DeleteTopic {
        name: String,
    },
    Group {
        name: String,
        settings: GroupSettings,
    },
    DeleteGroup {
        name: String,
        with_offsets: bool,
    },
}

impl AdminOp {
    pub fn name(&self) -> &str {
        let (Self::Topic { name, .. }
        | Self::TopicLimit { name, .. }
        | Self::DeleteTopic { name }
        | Self::Group { name, .. }
        | Self::DeleteGroup { name, .. }) = self;
        name
    }
}

/// The first shard's topics and groups, for another shard to copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "OnWire", into = "OnWire")]
pub struct CatalogCopy {
    /// The catalog version. It grows with each change, so that a copy which was held up on its way can be
    /// told from a newer one.
    pub version: u64,
    pub topics: Vec<Topic>,
    pub groups: Vec<CatalogGroup>,
    pub deletions: Vec<Deletion>,
}

/// What a shard tells the first shard when it has been given a [`CatalogCopy`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "OnWire", into = "OnWire")]
pub enum CopyOutcome {
    Copied(MissingEntries),
    Refused(OutdatedCopy),
}

/// The topics and groups that a shard has and a copy lacked: clients create them on any shard.
#[derive(Clone, Debug)]
pub struct MissingEntries {
    /// The version of the catalog copy that lacked these entries.
    pub missing_from: u64,
    pub topics: Vec<Topic>,
    pub groups: Vec<CatalogGroup>,
}

/// A shard's refusal of a catalog copy, because it has taken a later one.
#[derive(Clone, Copy, Debug)]
pub struct OutdatedCopy {
    pub later_version: u64,
}

/// The one form in which a [`CatalogCopy`] and a [`CopyOutcome`] cross the network.
#[derive(Default, Serialize, Deserialize)]
struct OnWire {
    /// An unused number, and a catalog version. The version is zero for missing entries.
    read_at: (u64, u64),
    topics: Vec<Topic>,
    groups: Vec<CatalogGroup>,
    deletions: Vec<Deletion>,
    /// Holds [`MissingEntries::missing_from`], and is `None` in every other message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    answers: Option<u64>,
}

impl From<CatalogCopy> for OnWire {
    fn from(CatalogCopy { version, topics, groups, deletions }: CatalogCopy) -> Self {
        Self { read_at: (0, version), topics, groups, deletions, answers: None }
    }
}

impl From<OnWire> for CatalogCopy {
    fn from(OnWire { read_at: (_, version), topics, groups, deletions, .. }: OnWire) -> Self {
        Self { version, topics, groups, deletions }
    }
}

impl From<CopyOutcome> for OnWire {
    fn from(outcome: CopyOutcome) -> Self {
        match outcome {
            CopyOutcome::Copied(MissingEntries { missing_from, topics, groups }) => {
                Self { topics, groups, answers: Some(missing_from), ..Self::default() }
            }
            CopyOutcome::Refused(OutdatedCopy { later_version }) => {
                Self { read_at: (0, later_version), ..Self::default() }
            }
        }
    }
}

impl From<OnWire> for CopyOutcome {
    fn from(OnWire { read_at: (_, later_version), topics, groups, answers, .. }: OnWire) -> Self {
        match answers {
            Some(missing_from) => Self::Copied(MissingEntries { missing_from, topics, groups }),
            None => Self::Refused(OutdatedCopy { later_version }),
        }
    }
}

/// A consumer group, as shards tell each other of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CatalogGroup {
    pub name: String,
    pub since: u64,
    pub settings: GroupSettings,
    /// The topics that the group has offsets in.
    pub consumes: BTreeSet<String>,
    /// The topics that the group reads by broadcast.
    pub broadcasts: BTreeSet<String>,
}

impl CatalogCopy {
    pub fn read(catalog: &Catalog, version: u64) -> Self {
        let topics = catalog.topics().filter(|topic| !names::is_reserved(&topic.name));
        let describe = |(name, group): (&String, &Group)| {
            let ids = BTreeSet::from_iter(group.offsets.keys().map(|queue| queue.0));
            CatalogGroup {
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
        Self { version, topics: topics.cloned().collect(), groups, deletions: catalog.deletions() }
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_bytes(&self.topics, &self.groups) + 64 * self.deletions.len()
    }
}

impl MissingEntries {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.groups.is_empty()
    }
}

impl CopyOutcome {
    pub(super) fn size_bytes(&self) -> usize {
        match self {
            Self::Copied(missing) => size_bytes(&missing.topics, &missing.groups),
            Self::Refused(_) => size_bytes(&[], &[]),
        }
    }
}

fn size_bytes(topics: &[Topic], groups: &[CatalogGroup]) -> usize {
    let names = groups.iter().map(|it| 1 + it.consumes.len() + it.broadcasts.len());
    256 * (1 + topics.len() + names.sum::<usize>())
}
