//! Admin operations on topics and groups, and the catalog copies that keep the shards in agreement on them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tminus_protocol::firing::{GroupPause, TopicFiring};
use tminus_protocol::names;
use tminus_store::metadata::{Deletion, GroupSettings, Topic, TopicSettings};
use tminus_store::{Catalog, Group};

/// How a refusal names the settings of a group that need a format level.
pub const GROUP_SETTINGS_FEATURE: &str = "a group's retry policy, POP mode or pause";
pub const FIRING_FEATURE: &str = "a topic's pause, fire rate or jitter";
pub const NAMESPACE_FEATURE: &str = "a topic's namespace";

/// An admin operation: creating, changing or deleting a topic or a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminOp {
    /// Creates or changes a topic. The topic keeps its `max_bytes`, namespace and firing, which RocketMQ's tools
    /// do not know.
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
    /// Sets the namespace that a topic serves. With `None`, the next client that names one decides.
    TopicNamespace {
        name: String,
        namespace: Option<String>,
    },
    TopicFiring(TopicFiring),
    /// Gives a topic to a namespace unless it has one. A topic that does not exist is created as by a send.
    ClaimTopic {
        name: String,
        namespace: String,
    },
    /// Deletes a topic with all its messages, pending or not.
    DeleteTopic {
        name: String,
    },
    /// Creates or changes a group. The group keeps its `pop_topics` and its pause.
    Group {
        name: String,
        settings: GroupSettings,
    },
    PauseGroup(GroupPause),
    /// Says whether a group's remoting consumers are to POP a topic, or to pull it.
    ConsumeMode {
        group: String,
        topic: String,
        pops: bool,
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
        | Self::TopicNamespace { name, .. }
        | Self::TopicFiring(TopicFiring { topic: name, .. })
        | Self::PauseGroup(GroupPause { group: name, .. })
        | Self::ClaimTopic { name, .. }
        | Self::ConsumeMode { group: name, .. }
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
    /// The history of the first shard's log. `None` means that the first shard gives only whole copies,
    /// because its format level lets it have replicas that know no others.
    pub history: Option<u64>,
    /// For a **difference**, the version since which it has the changes. `None` for a whole copy.
    pub base: Option<u64>,
    pub topics: Vec<Topic>,
    pub groups: Vec<CatalogGroup>,
    pub deletions: Vec<Deletion>,
    /// Whether the first shard's firing is held. A new shard then begins held too.
    pub is_held: bool,
}

/// How far a shard has copied the first shard's catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogCursor {
    pub history: u64,
    pub version: u64,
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
    /// Whether every replica of the shard knows differences, so that its next copy may be one.
    pub takes_differences: bool,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    takes_differences: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_held: bool,
}

impl From<CatalogCopy> for OnWire {
    fn from(copy: CatalogCopy) -> Self {
        let CatalogCopy { version, history, base, topics, groups, deletions, is_held } = copy;
        Self {
            read_at: (0, version),
            history,
            base,
            topics,
            groups,
            deletions,
            is_held,
            ..Self::default()
        }
    }
}

impl From<OnWire> for CatalogCopy {
    fn from(wire: OnWire) -> Self {
        let OnWire {
            read_at: (_, version), history, base, topics, groups, deletions, is_held, ..
        } = wire;
        Self { version, history, base, topics, groups, deletions, is_held }
    }
}

impl From<CopyOutcome> for OnWire {
    fn from(outcome: CopyOutcome) -> Self {
        match outcome {
            CopyOutcome::Copied(missing) => {
                let MissingEntries { missing_from, takes_differences, topics, groups } = missing;
                let answers = Some(missing_from);
                Self { topics, groups, answers, takes_differences, ..Self::default() }
            }
            CopyOutcome::Refused(OutdatedCopy { later_version }) => {
                Self { read_at: (0, later_version), ..Self::default() }
            }
        }
    }
}

impl From<OnWire> for CopyOutcome {
    fn from(wire: OnWire) -> Self {
        let OnWire { read_at: (_, later_version), takes_differences, topics, groups, .. } = wire;
        match wire.answers {
            Some(missing_from) => {
                Self::Copied(MissingEntries { missing_from, takes_differences, topics, groups })
            }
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

impl CatalogGroup {
    pub fn read(catalog: &Catalog, name: &str, group: &Group) -> Self {
        let ids = BTreeSet::from_iter(group.offsets.keys().map(|queue| queue.0));
        let topics = ids.into_iter().filter_map(|id| catalog.topic_by_id(id));
        Self {
            name: name.to_owned(),
            since: group.since,
            settings: group.settings.clone(),
            consumes: topics.map(|topic| topic.name.clone()).collect(),
            broadcasts: group.broadcasts.clone(),
        }
    }
}

impl CatalogCopy {
    /// Makes a whole copy, with no history.
    pub fn read(catalog: &Catalog, version: u64) -> Self {
        let topics = catalog.topics().filter(|topic| !names::is_reserved(&topic.name));
        let groups = catalog.groups().filter(|(_, group)| group.exists);
        Self {
            version,
            history: None,
            base: None,
            topics: topics.cloned().collect(),
            groups: groups.map(|(name, group)| CatalogGroup::read(catalog, name, group)).collect(),
            deletions: catalog.deletions(),
            is_held: catalog.shard().hold.is_on,
        }
    }

    /// How far a shard has copied once it has taken this, if differences can follow.
    pub fn cursor(&self) -> Option<CatalogCursor> {
        Some(CatalogCursor { history: self.history?, version: self.version })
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
