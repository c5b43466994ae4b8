//! The log's metadata, in memory: replicas, topics, queue ends, and consumer groups.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::metadata::{Deletion, GroupSettings, Member, Metadata, Replica, Shard, Topic};
use crate::{Leases, QueueId, Record, TopicId};

/// Keeps a restated record small.
const QUEUES_PER_RECORD: usize = 4096;
/// A shard that is away for more than these keeps, and lists again, what it missed.
const KEPT_DELETIONS: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    shard: Shard,
    topics: BTreeMap<TopicId, Topic>,
    topic_ids: HashMap<String, TopicId>,
    next_offsets: BTreeMap<QueueId, u64>,
    groups: BTreeMap<String, Group>,
    replicas: Vec<Replica>,
    deletions: BTreeMap<u64, Deletion>,
    has_copied_list: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// Otherwise it was deleted, and this is what it left behind.
    pub exists: bool,
    pub settings: GroupSettings,
    /// The log offset at which it was created.
    pub since: u64,
    pub origin: u64,
    /// By client id.
    pub members: BTreeMap<String, Member>,
    pub offsets: BTreeMap<QueueId, u64>,
    /// The topics that it reads by broadcast. No offset records that while its members are away.
    pub broadcasts: BTreeSet<String>,
    /// The client that holds each locked queue.
    pub locks: BTreeMap<QueueId, String>,
    /// The queues whose offset was reset, and from which no consumer has pulled yet.
    pub resets: BTreeSet<QueueId>,
    /// None is empty. Such a queue's offset is that of its first lease.
    pub leases: BTreeMap<QueueId, Leases>,
}

impl Group {
    /// The first offset that it has never been given.
    pub fn next_unseen(&self, queue: QueueId) -> Option<u64> {
        self.leases.get(&queue).map(|it| it.next).or_else(|| self.offsets.get(&queue).copied())
    }

    /// What its offset would be if it had settled its messages in order. This gives its true lag.
    pub fn progress(&self, queue: QueueId) -> Option<u64> {
        let held = self.leases.get(&queue).map_or(0, |it| it.iter().len());
        Some(self.next_unseen(queue)?.saturating_sub(held as u64))
    }

    fn change_leases(&mut self, queue: QueueId, change: impl FnOnce(&mut Leases)) {
        let leases = self.leases.entry(queue).or_default();
        change(leases);
        self.offsets.insert(queue, leases.floor());
        self.resets.remove(&queue);
        if leases.iter().len() == 0 {
            self.leases.remove(&queue);
        }
    }

    fn is_gone(&self) -> bool {
        !self.exists && self.members.is_empty() && self.offsets.is_empty() && self.locks.is_empty()
    }
}

impl Catalog {
    pub fn shard(&self) -> Shard {
        self.shard
    }

    pub fn next_topic(&self) -> TopicId {
        self.shard.next_topic
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Topic> {
        self.topics.values()
    }

    pub fn next_offset(&self, queue: QueueId) -> u64 {
        self.next_offsets.get(&queue).copied().unwrap_or(0)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name)
    }

    /// Not what a deleted group has left behind.
    pub fn existing_group(&self, name: &str) -> Option<&Group> {
        self.group(name).filter(|group| group.exists)
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&String, &Group)> {
        self.groups.iter()
    }

    /// Empty on a replica that has joined, until it has applied a list.
    pub fn replicas(&self) -> &[Replica] {
        &self.replicas
    }

    pub fn deletions(&self) -> Vec<Deletion> {
        self.deletions.values().copied().collect()
    }

    pub fn has_copied_list(&self) -> bool {
        self.has_copied_list
    }

    pub fn voters(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.voter).count()
    }

    /// Needs no earlier record: after a trim, a topic's messages come before its restatement.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Message { topic, message, .. } => {
                self.next_offsets
                    .insert(QueueId(*topic, message.queue_id), message.queue_offset + 1);
            }
            Record::Metadata(metadata) => self.apply_metadata(metadata.clone()),
            Record::Parked { .. } | Record::Withdrawn { .. } => {}
        }
    }

    pub(crate) fn apply_metadata(&mut self, metadata: Metadata) {
        match metadata {
            Metadata::NewTerm {} | Metadata::Trim(_) => {}
            Metadata::Shard(shard) => self.shard = shard,
            Metadata::Topic(topic) => {
                self.shard.next_topic = self.shard.next_topic.max(topic.id + 1);
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic);
            }
            Metadata::TopicDeleted { id } => self.delete_topic(id),
            Metadata::Queues { next } => self.next_offsets.extend(next),
            Metadata::Group { name, since, broadcasts, settings, origin } => {
                let group = self.groups.entry(name).or_default();
                (group.exists, group.since, group.origin) = (true, since, origin);
                (group.broadcasts, group.settings) = (broadcasts, settings);
            }
            Metadata::GroupDeleted { name, with_offsets } => self.shrink_group(&name, |group| {
                let Group { members, locks, offsets, resets, leases, .. } = std::mem::take(group);
                (group.members, group.locks) = (members, locks);
                if !with_offsets {
                    (group.offsets, group.resets, group.leases) = (offsets, resets, leases);
                }
            }),
            Metadata::Offsets { group, offsets } => {
                let group = self.groups.entry(group).or_default();
                for (queue, offset) in offsets {
                    group.resets.remove(&queue);
                    // A restatement repeats the offset. Any other is a pulling consumer's, and starts afresh.
                    if group.offsets.insert(queue, offset) != Some(offset) {
                        group.leases.remove(&queue);
                    }
                }
            }
            Metadata::Reset { group, offsets } => {
                let group = self.groups.entry(group).or_default();
                group.resets.extend(offsets.iter().map(|(queue, _)| queue));
                offsets.iter().for_each(|(queue, _)| _ = group.leases.remove(queue));
                group.offsets.extend(offsets);
            }
            Metadata::Leased { group, queue, next, lease, offsets } => {
                self.groups.entry(group).or_default().change_leases(queue, |leases| {
                    leases.next = next;
                    offsets.into_iter().for_each(|offset| leases.insert(offset, lease));
                });
            }
            Metadata::Acked { group, queue, offsets } => {
                if let Some(group) =
                    self.groups.get_mut(&group).filter(|it| it.leases.contains_key(&queue))
                {
                    group.change_leases(queue, |leases| {
                        offsets.into_iter().for_each(|it| leases.remove(it))
                    });
                }
            }
            Metadata::Joined { group, client, member } => {
                let group = self.groups.entry(group).or_default();
                let topics =
                    member.subscriptions.iter().map(|subscription| subscription.topic.clone());
                if member.broadcast {
                    group.broadcasts.extend(topics)
                } else {
                    group.broadcasts.clear()
                }
                group.members.insert(client, member);
            }
            Metadata::Left { group, client } => {
                self.shrink_group(&group, |group| drop(group.members.remove(&client)));
            }
            Metadata::Locked { group, client, queues } => {
                let locks = &mut self.groups.entry(group).or_default().locks;
                locks.extend(queues.into_iter().map(|queue| (queue, client.clone())));
            }
            Metadata::Unlocked { group, queues } => self.shrink_group(&group, |group| {
                queues.iter().for_each(|queue| drop(group.locks.remove(queue)));
            }),
            Metadata::Deletions(deletions) => {
                self.deletions.extend(deletions.into_iter().map(|it| (it.at, it)));
                while self.deletions.len() > KEPT_DELETIONS {
                    self.deletions.pop_first();
                }
            }
            Metadata::ListCopied {} => self.has_copied_list = true,
            Metadata::Replicas(replicas) => self.replicas = replicas,
        }
    }

    fn shrink_group(&mut self, name: &str, change: impl FnOnce(&mut Group)) {
        if let Some(group) = self.groups.get_mut(name) {
            change(group);
            if group.is_gone() {
                self.groups.remove(name);
            }
        }
    }

    fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.topic_ids.remove(&topic.name);
        }
        self.next_offsets.retain(|queue, _| queue.0 != id);
        self.groups.retain(|_, group| {
            group.offsets.retain(|queue, _| queue.0 != id);
            group.resets.retain(|queue| queue.0 != id);
            group.locks.retain(|queue, _| queue.0 != id);
            group.leases.retain(|queue, _| queue.0 != id);
            !group.is_gone()
        });
    }

    /// The records that make an empty catalog equal to this one.
    pub fn restate(&self) -> Vec<Metadata> {
        let mut records = vec![Metadata::Shard(self.shard)];
        records.push(Metadata::Replicas(self.replicas.clone()));
        records.extend(self.has_copied_list.then_some(Metadata::ListCopied {}));
        records.extend((!self.deletions.is_empty()).then(|| Metadata::Deletions(self.deletions())));
        records.extend(self.topics.values().cloned().map(Metadata::Topic));
        records.extend(pieces(&self.next_offsets).map(|next| Metadata::Queues { next }));
        for (name, group) in &self.groups {
            let offsets = pieces(&group.offsets);
            records
                .extend(offsets.map(|offsets| Metadata::Offsets { group: name.clone(), offsets }));
            let resets = group.resets.iter().map(|queue| (*queue, group.offsets[queue])).collect();
            records.extend(
                pieces(&resets).map(|offsets| Metadata::Reset { group: name.clone(), offsets }),
            );
            for (&queue, leases) in &group.leases {
                records.extend(leases.runs().into_iter().map(|(lease, offsets)| {
                    Metadata::Leased {
                        group: name.clone(),
                        queue,
                        next: leases.next,
                        lease,
                        offsets,
                    }
                }));
            }
            records.extend(group.members.iter().map(|(client, member)| Metadata::Joined {
                group: name.clone(),
                client: client.clone(),
                member: member.clone(),
            }));
            records.extend(group.locks.iter().map(|(queue, client)| Metadata::Locked {
                group: name.clone(),
                client: client.clone(),
                queues: vec![*queue],
            }));
            // After the members, whose joining changes `broadcasts`.
            let (name, &Group { since, settings, origin, .. }) = (name.clone(), group);
            records.push(match group.exists {
                true => Metadata::Group {
                    name,
                    since,
                    broadcasts: group.broadcasts.clone(),
                    settings,
                    origin,
                },
                false => Metadata::GroupDeleted { name, with_offsets: false },
            });
        }
        records
    }
}

fn pieces(offsets: &BTreeMap<QueueId, u64>) -> impl Iterator<Item = Vec<(QueueId, u64)>> {
    let mut pairs = offsets.iter().map(|(queue, offset)| (*queue, *offset));
    std::iter::repeat_with(move || pairs.by_ref().take(QUEUES_PER_RECORD).collect::<Vec<_>>())
        .take_while(|piece| !piece.is_empty())
}
