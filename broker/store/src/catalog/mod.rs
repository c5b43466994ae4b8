//! The catalog: the log's metadata in memory, and how each record changes it.
//!
//! This folder imports only the types of records, and `leases`, and never touches the disk. Read
//! [`Catalog::apply`] in this file first. `snapshot.rs` turns a catalog back into records.

mod moves;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

pub use self::moves::Moves;
pub use self::snapshot::SnapshotCursor;
use crate::metadata::{
    ConsumerInfo, Deletion, GroupSettings, LoggedOp, Loss, Metadata, OpId, Replica, Shard, Topic,
};
use crate::{Leases, QueueId, Record, TopicId};

/// How many deletions are remembered. A shard that is away for more keeps the names whose deletion it
/// missed, and reports them as missing entries.
const KEPT_DELETIONS: usize = 1024;

/// The metadata that the log adds up to: topics, queue offsets, consumer groups and the membership.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    shard: Shard,
    /// Topics are many and seldom change, so the catalog's clones share them until one does.
    topics: Arc<BTreeMap<TopicId, Topic>>,
    topic_ids: Arc<HashMap<String, TopicId>>,
    /// Each queue's offsets, from its stated start to the offset that its next message will get.
    queues: BTreeMap<QueueId, Range<u64>>,
    losses: BTreeMap<(TopicId, String), Loss>,
    groups: BTreeMap<String, Group>,
    replicas: Vec<Replica>,
    deletions: BTreeMap<u64, Deletion>,
    has_copied_catalog: bool,
    logged_ops: BTreeMap<OpId, LoggedOp>,
    moves: Moves,
}

/// A consumer group: its settings, its consumers, and how far they have got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// False if the group was deleted, and this value holds only what it left behind.
    pub exists: bool,
    pub settings: GroupSettings,
    /// The log offset at which the group was created.
    pub since: u64,
    pub origin: u64,
    /// The group's consumers, by client id.
    pub members: BTreeMap<String, ConsumerInfo>,
    pub offsets: BTreeMap<QueueId, u64>,
    /// The topics that the group reads by broadcast. No offset shows that while its consumers are away.
    pub broadcasts: BTreeSet<String>,
    /// Each broadcast consumer's progress, by client id. `None` until the log has said anything of that.
    pub pulled: Option<BTreeMap<String, BroadcastProgress>>,
    /// The client that holds each locked queue.
    pub locks: BTreeMap<QueueId, String>,
    /// The queues whose offset was reset, and from which no consumer has pulled yet.
    pub resets: BTreeSet<QueueId>,
    /// The leases of each queue that has any. Such a queue's offset is that of its first lease.
    pub leases: BTreeMap<QueueId, Leases>,
    /// The offsets that the group is done with, though they lie beyond [`Group::next_unseen`].
    pub acked_ahead: BTreeMap<QueueId, BTreeSet<u64>>,
}

/// How far one broadcast consumer has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BroadcastProgress {
    /// The consumer has pulled all that comes before these offsets.
    pub offsets: BTreeMap<QueueId, u64>,
    /// When the consumer last left the group.
    pub left_ms: Option<u64>,
}

impl Group {
    /// The first offset of a queue that the group has never been given.
    pub fn next_unseen(&self, queue: QueueId) -> Option<u64> {
        self.leases.get(&queue).map(|it| it.next).or_else(|| self.offsets.get(&queue).copied())
    }

    /// What the group's offset would be if it had acknowledged its messages in order, which gives its true
    /// lag.
    pub fn progress(&self, queue: QueueId) -> Option<u64> {
        let held = self.leases.get(&queue).map_or(0, |it| it.iter().len());
        let ahead = self.acked_ahead.get(&queue).map_or(0, BTreeSet::len);
        Some((self.next_unseen(queue)? + ahead as u64).saturating_sub(held as u64))
    }

    pub fn is_acked_ahead(&self, queue: QueueId, offset: u64) -> bool {
        self.acked_ahead.get(&queue).is_some_and(|ahead| ahead.contains(&offset))
    }

    /// Whether the group has yet to be given a message, and is not done with it.
    pub fn is_unseen(&self, queue: QueueId, offset: u64) -> bool {
        offset >= self.next_unseen(queue).unwrap_or(0) && !self.is_acked_ahead(queue, offset)
    }

    /// Moves the group over the offsets that it has acknowledged ahead and has now reached.
    fn pass_acked_ahead(&mut self, queue: QueueId) {
        let Some(mut ahead) = self.acked_ahead.remove(&queue) else { return };
        let mut next = self.next_unseen(queue).unwrap_or(0);
        ahead = ahead.split_off(&next);
        while ahead.remove(&next) {
            next += 1;
        }
        match self.leases.get_mut(&queue) {
            Some(leases) => leases.next = next,
            None => drop(self.offsets.insert(queue, next)),
        }
        if !ahead.is_empty() {
            self.acked_ahead.insert(queue, ahead);
        }
    }

    fn change_leases(&mut self, queue: QueueId, change: impl FnOnce(&mut Leases)) {
        let leases = self.leases.entry(queue).or_default();
        change(leases);
        self.offsets.insert(queue, leases.floor());
        self.resets.remove(&queue);
        if leases.iter().len() == 0 {
            self.leases.remove(&queue);
        }
        self.pass_acked_ahead(queue);
    }

    fn is_gone(&self) -> bool {
        !self.exists
            && self.members.is_empty()
            && self.offsets.is_empty()
            && self.locks.is_empty()
            && self.pulled.is_none()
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
        self.stated_offsets(queue).end
    }

    /// A queue's offsets, from its stated start to its end. A level 1 trim moves a start without stating
    /// it, so only [`crate::Store::queue_offsets`] says what can be read.
    pub fn stated_offsets(&self, queue: QueueId) -> Range<u64> {
        self.queues.get(&queue).cloned().unwrap_or(0..0)
    }

    /// Each queue that has ever had a message, in order, with its stated offsets.
    pub(crate) fn stated_queues(&self) -> impl Iterator<Item = (QueueId, Range<u64>)> {
        self.queues.iter().map(|(queue, offsets)| (*queue, offsets.clone()))
    }

    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.losses.values()
    }

    /// How many messages of a topic were deleted before a group had consumed them.
    pub fn lost_messages(&self, topic: TopicId, group: &str) -> u64 {
        self.losses.get(&(topic, group.to_owned())).map_or(0, |loss| loss.messages)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name)
    }

    /// Finds a group, but not what a deleted group has left behind.
    pub fn existing_group(&self, name: &str) -> Option<&Group> {
        self.group(name).filter(|group| group.exists)
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&String, &Group)> {
        self.groups.iter()
    }

    /// The Raft group's membership. On a replica that has joined, it is empty until a `Replicas` is
    /// applied.
    pub fn replicas(&self) -> &[Replica] {
        &self.replicas
    }

    pub fn deletions(&self) -> Vec<Deletion> {
        self.deletions.values().copied().collect()
    }

    /// The offset at which a new topic's queues begin: where those of deleted topics of its name ended.
    pub fn first_offset_for(&self, topic: &str) -> u64 {
        let namesakes =
            self.deletions.values().filter(|it| it.next_offset > 0 && it.may_name(topic));
        namesakes.map(|deletion| deletion.next_offset).max().unwrap_or(0)
    }

    pub fn has_copied_catalog(&self) -> bool {
        self.has_copied_catalog
    }

    /// The timer operations that have been answered and are not finished, in their order of arrival.
    pub fn logged_ops(&self) -> impl ExactSizeIterator<Item = &LoggedOp> {
        self.logged_ops.values()
    }

    pub fn moves(&self) -> &Moves {
        &self.moves
    }

    /// The topics by id, for another thread. This costs no copy.
    pub fn shared_topics(&self) -> Arc<BTreeMap<TopicId, Topic>> {
        self.topics.clone()
    }

    pub fn voters(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.voter).count()
    }

    /// Applies a record. No earlier record is needed: after a trim, a topic's messages come before its
    /// snapshot.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Message { topic, message, .. } => {
                let queue = self.queues.entry(QueueId(*topic, message.queue_id)).or_default();
                queue.end = message.queue_offset + 1;
            }
            Record::Metadata(metadata) => self.apply_metadata(metadata.clone()),
            Record::Delayed { .. }
            | Record::Discarded { .. }
            | Record::Relocated { .. }
            | Record::Unreadable { .. }
            | Record::Remembered { .. } => {}
        }
    }

    pub(crate) fn apply_metadata(&mut self, metadata: Metadata) {
        match metadata {
            Metadata::NewTerm {} | Metadata::Trim(_) => {}
            Metadata::Shard(shard) => self.shard = shard,
            Metadata::Topic(topic) => {
                self.shard.next_topic = self.shard.next_topic.max(topic.id + 1);
                Arc::make_mut(&mut self.topic_ids).insert(topic.name.clone(), topic.id);
                Arc::make_mut(&mut self.topics).insert(topic.id, topic);
            }
            Metadata::TopicDeleted { id } => self.delete_topic(id),
            Metadata::Queues { next, start, losses } => {
                for (queue, end) in next {
                    self.queues.entry(queue).or_default().end = end;
                }
                for (queue, start) in start {
                    self.queues.entry(queue).or_default().start = start;
                }
                self.losses.extend(losses.into_iter().map(|it| ((it.topic, it.group.clone()), it)));
            }
            Metadata::Group { name, since, broadcasts, settings, origin } => {
                let group = self.groups.entry(name).or_default();
                group.exists = true;
                group.since = since;
                group.origin = origin;
                group.broadcasts = broadcasts;
                group.settings = settings;
            }
            Metadata::GroupDeleted { name, with_offsets } => self.delete_group(&name, with_offsets),
            Metadata::Offsets { group, offsets } => {
                let group = self.groups.entry(group).or_default();
                for (queue, offset) in offsets {
                    group.resets.remove(&queue);
                    // A snapshot repeats the same offset. Any other offset is a pulling consumer's, and
                    // ends the queue's leases.
                    if group.offsets.insert(queue, offset) != Some(offset) {
                        group.leases.remove(&queue);
                    }
                    group.pass_acked_ahead(queue);
                }
            }
            Metadata::Reset { group, offsets } => {
                let group = self.groups.entry(group).or_default();
                group.resets.extend(offsets.iter().map(|(queue, _)| queue));
                for (queue, _) in &offsets {
                    group.leases.remove(queue);
                    group.acked_ahead.remove(queue);
                }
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
            Metadata::AckedAhead { group, queue, offsets } => {
                let group = self.groups.entry(group).or_default();
                group.acked_ahead.entry(queue).or_default().extend(offsets);
                group.pass_acked_ahead(queue);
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
            Metadata::Pulled { group, client, offsets, left_ms } => {
                let pulled = self.groups.entry(group).or_default().pulled.get_or_insert_default();
                let progress = pulled.entry(client).or_default();
                progress.offsets.extend(offsets);
                progress.left_ms = left_ms;
            }
            Metadata::Forgotten { group, clients } => {
                let pulled = self.groups.entry(group).or_default().pulled.get_or_insert_default();
                clients.iter().for_each(|client| drop(pulled.remove(client)));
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
            Metadata::OpBegun(op) => drop(self.logged_ops.insert(op.id, op)),
            Metadata::OpEnded { id } => drop(self.logged_ops.remove(&id)),
            Metadata::Slots { slots, place } => self.moves.place_slots(slots, place),
            Metadata::MoveBegun(running) => self.moves.begin(running),
            Metadata::MoveEnded { number } => self.moves.end(number),
            Metadata::Taken(taking) => self.moves.note_taking(taking),
            Metadata::ListCopied {} => self.has_copied_catalog = true,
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

    fn delete_group(&mut self, name: &str, with_offsets: bool) {
        self.losses.retain(|(_, group), _| group != name);
        self.shrink_group(name, |group| {
            let Group { members, locks, offsets, resets, leases, acked_ahead, .. } =
                std::mem::take(group);
            group.members = members;
            group.locks = locks;
            if !with_offsets {
                group.offsets = offsets;
                group.resets = resets;
                group.leases = leases;
                group.acked_ahead = acked_ahead;
            }
        });
    }

    fn delete_topic(&mut self, id: TopicId) {
        if let Some(topic) = Arc::make_mut(&mut self.topics).remove(&id) {
            Arc::make_mut(&mut self.topic_ids).remove(&topic.name);
        }
        self.queues.retain(|queue, _| queue.0 != id);
        self.losses.retain(|(topic, _), _| *topic != id);
        self.groups.retain(|_, group| {
            group.offsets.retain(|queue, _| queue.0 != id);
            group.resets.retain(|queue| queue.0 != id);
            group.locks.retain(|queue, _| queue.0 != id);
            group.leases.retain(|queue, _| queue.0 != id);
            group.acked_ahead.retain(|queue, _| queue.0 != id);
            for progress in group.pulled.iter_mut().flat_map(BTreeMap::values_mut) {
                progress.offsets.retain(|queue, _| queue.0 != id);
            }
            !group.is_gone()
        });
    }
}
