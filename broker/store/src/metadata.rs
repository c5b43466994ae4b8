//! The records that are not messages. Each is a JSON object, so a field can be added.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Position, QueueId, RELOCATION_LEVEL, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Metadata {
    /// What Raft sees as a new leader's empty entry.
    NewTerm {},
    Shard(Shard),
    /// New, or changed.
    Topic(Topic),
    /// With its messages, and each group's offsets and locks in it. The schedule service then
    /// withdraws what is pending.
    TopicDeleted {
        id: TopicId,
    },
    Queues {
        /// The offset that each queue's next message will get.
        next: Vec<(QueueId, u64)>,
        /// The messages before these offsets are deleted, wherever their records lie.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        start: Vec<(QueueId, u64)>,
        /// New totals. A level 1 program skips these, which only restarts the counts.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        losses: Vec<Loss>,
    },
    Group {
        name: String,
        since: u64,
        broadcasts: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        settings: GroupSettings,
        /// As a topic's.
        #[serde(default, skip_serializing_if = "is_default")]
        origin: u64,
    },
    /// Its members and locks stay until they end in the usual way.
    GroupDeleted {
        name: String,
        with_offsets: bool,
    },
    Offsets {
        group: String,
        offsets: Vec<(QueueId, u64)>,
    },
    /// Offsets that the group's consumers must move to. Each stands until the queue's next `Offsets`.
    Reset {
        group: String,
        offsets: Vec<(QueueId, u64)>,
    },
    /// The group has received these offsets, and each before `next` that has no lease is settled.
    Leased {
        group: String,
        queue: QueueId,
        next: u64,
        lease: Lease,
        offsets: Vec<u64>,
    },
    /// Ends their leases.
    Acked {
        group: String,
        queue: QueueId,
        offsets: Vec<u64>,
    },
    Joined {
        group: String,
        client: String,
        member: ConsumerInfo,
    },
    Left {
        group: String,
        client: String,
    },
    /// How far a member that reads by broadcast has pulled these queues, and when it left if it has.
    Pulled {
        group: String,
        client: String,
        offsets: Vec<(QueueId, u64)>,
        #[serde(default, skip_serializing_if = "is_default")]
        left_ms: Option<u64>,
    },
    /// These broadcast members have been away for so long that nothing is kept for them any more.
    Forgotten {
        group: String,
        clients: Vec<String>,
    },
    /// One client of the group now has these queues to itself.
    Locked {
        group: String,
        client: String,
        queues: Vec<QueueId>,
    },
    Unlocked {
        group: String,
        queues: Vec<QueueId>,
    },
    /// What was lately deleted, so that other shards can tell that from what was never listed.
    Deletions(Vec<Deletion>),
    /// This shard has copied the list of topics and groups from the shard that owns it.
    ListCopied {},
    /// The Raft group's members from here on. A change is the only record of its entry.
    Replicas(Vec<Replica>),
    Trim(Trim),
}

impl Metadata {
    /// The least format level of a log that holds this record.
    pub fn format_level(&self) -> u32 {
        match self {
            Self::Shard(shard) => shard.format,
            Self::Pulled { .. } | Self::Forgotten { .. } => RELOCATION_LEVEL,
            Self::Trim(Trim { snapshot_at: Some(_), .. }) => RELOCATION_LEVEL,
            Self::Queues { start, .. } if !start.is_empty() => RELOCATION_LEVEL,
            Self::Topic(topic) if topic.settings.max_bytes.is_some() => RELOCATION_LEVEL,
            _ => 1,
        }
    }
}

/// The log now starts at the trim point. All that matters before it has been written again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trim {
    #[serde(flatten)]
    pub point: Position,
    /// Where the last whole snapshot of the metadata begins. Level 1 has none, and states no queue
    /// starts either: there a trim deletes the queued messages that lie before its point.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_at: Option<u64>,
}

/// The messages of a topic that were deleted before a group had consumed them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub topic: TopicId,
    /// Empty if the topic had no group.
    pub group: String,
    pub messages: u64,
    /// When the last of them went.
    pub at_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shard {
    /// Zero until the log has stated its level.
    pub format: u32,
    pub next_topic: TopicId,
    /// The number of the latest list of topics and groups that it has begun to copy.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "listNumber")]
    pub copied_version: u64,
    /// How far the numbers of the lists that it gives out run ahead of its log's offsets.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "listLead")]
    pub version_base: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub queues: u32,
    /// The log offset at which it was created.
    pub since: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: TopicSettings,
    /// Its `since` on the shard that owns the list, once that has it. Zero on that shard itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deletion {
    /// The log offset at which the topic or group was deleted, and that at which it was created.
    pub at: u64,
    pub since: u64,
    pub with_offsets: bool,
    /// Tells names apart, since a log that is restored from a backup uses its offsets again.
    /// Format level 1 allows a deletion without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name_crc: Option<u32>,
}

impl Deletion {
    pub fn new(name: &str, at: u64, since: u64, with_offsets: bool) -> Self {
        Self { at, since, with_offsets, name_crc: Some(crc32fast::hash(name.as_bytes())) }
    }

    pub fn may_name(&self, name: &str) -> bool {
        self.name_crc.is_none_or(|crc| crc == crc32fast::hash(name.as_bytes()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicSettings {
    /// How many of the last queues producers are not told of, so that those can drain.
    pub draining: u32,
    pub no_reads: bool,
    pub no_writes: bool,
    /// These two are only kept for tools to show.
    pub ordered: bool,
    pub message_type: Option<String>,
    /// The most live data that the topic may hold on one shard.
    #[serde(skip_serializing_if = "is_default")]
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupSettings {
    pub no_reads: bool,
    pub no_broadcast: bool,
    /// For a consumer that names no limit of its own.
    pub max_retries: Option<i32>,
    /// Its leases keep each queue in order. Consumers that pull do that with locks.
    pub ordered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// The log offset at which it was granted, which tells one delivery from the next.
    pub token: u64,
    /// How often the message has been delivered from this queue.
    pub attempts: u32,
    /// When the message is offered again.
    pub until_ms: u64,
    /// The broker extends it for as long as its consumer is connected.
    pub renews: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Topic {
    pub fn write_queues(&self) -> u32 {
        self.queues.saturating_sub(self.settings.draining)
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        let id = self.id;
        (0..self.queues).map(move |queue| QueueId(id, queue))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// Names one copy of the log. A replica that loses its copy returns under another id.
    pub id: u64,
    pub address: Arc<str>,
    pub voter: bool,
}

/// A consumer, as its last heartbeat described it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerInfo {
    pub subscriptions: Vec<Subscription>,
    /// It reads every queue and keeps its own offsets.
    pub broadcast: bool,
    /// Where it has no offset, it asks for one by time.
    pub starts_at_time: bool,
    /// These two are only kept for tools to show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts_at_first: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub polls: bool,
}

impl ConsumerInfo {
    pub fn subscription(&self, topic: &str) -> Option<&Subscription> {
        self.subscriptions.iter().find(|subscription| subscription.topic == topic)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    pub topic: String,
    /// The expression's language: `TAG` or `SQL92`.
    pub language: String,
    pub expression: String,
    pub version: i64,
}
