//! What the sound records of a damaged log add up to. Unlike a replay, this expects any record to be missing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rangemap::RangeSet;
use serde::Serialize;
use tminus_protocol::message::{Message, TRANSACTION_FLAGS};
use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::properties;

use super::scan::Found;
use crate::metadata::{Metadata, Shard, Topic};
use crate::{Catalog, QueueId, RELOCATION_LEVEL, Record, TopicId};

/// What a salvage keeps, and what it cannot.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub queued_messages: u64,
    pub pending_messages: u64,
    pub gaps: Vec<Gap>,
    pub lost_messages: Vec<LostMessages>,
    /// The topics and groups whose own records were lost, and that are made again with default settings.
    pub recreated: Vec<String>,
}

/// A stretch of the log that cannot be read.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub offsets: Range<u64>,
    /// `after_ms` and `before_ms` are the store times of the nearest new messages on either side.
    pub after_ms: Option<u64>,
    pub before_ms: Option<u64>,
}

/// Queued messages that are known to be in a gap.
#[derive(Debug, Serialize)]
pub struct LostMessages {
    pub topic: String,
    pub queue: u32,
    pub offsets: Range<u64>,
}

/// The catalog and the messages that the sound records show, and the report on what is missing.
#[derive(Default)]
pub(super) struct Remains {
    pub catalog: Catalog,
    /// Where the newest record of each pending message is, by the message's id.
    pub pending: HashMap<u64, u64>,
    /// The offsets that have a sound record, in each queue.
    queued: BTreeMap<QueueId, RangeSet<u64>>,
    /// The offsets that have no sound record, between a queue's start and its end.
    pub holes: Vec<(QueueId, Range<u64>)>,
    /// The name and the number of queues of each topic that is not deleted, as its messages show them.
    topics: BTreeMap<TopicId, (String, u32)>,
    deleted_groups: BTreeSet<String>,
    last_store_ms: Option<u64>,
    pub report: Report,
}

impl Remains {
    pub fn add(&mut self, found: Found) {
        let (location, record) = match found {
            Found::Record { offset, record, .. } => (offset, record),
            Found::Gap(offsets) => {
                let gap = Gap { offsets, after_ms: self.last_store_ms, before_ms: None };
                return self.report.gaps.push(gap);
            }
        };
        self.catalog.apply(&record);
        record.ends().map(|timer| self.pending.remove(&timer.id));
        match record {
            Record::Message { topic, message, ends } => {
                self.add_queued(topic, &message);
                ends.is_none().then(|| self.note_stored(message.store_ms));
            }
            Record::Relocated { topic, message, fired_by } => {
                self.add_queued(topic, &message);
                fired_by.map(|timer| self.pending.remove(&timer.id));
            }
            Record::Delayed { topic, message, ends, .. } => {
                self.pending.insert(message.log_offset, location);
                // An undecided transaction's message names the topic that it is not in yet.
                let is_half = message.sys_flag & TRANSACTION_FLAGS == 0
                    && properties::get(message.properties, properties::PRODUCER_GROUP).is_some();
                self.note_topic(
                    topic,
                    if is_half { HALF_TOPIC } else { message.topic },
                    message.queue_id,
                );
                ends.is_none().then(|| self.note_stored(message.store_ms));
            }
            Record::Metadata(Metadata::TopicDeleted { id }) => _ = self.topics.remove(&id),
            Record::Metadata(Metadata::GroupDeleted { name, .. }) => {
                _ = self.deleted_groups.insert(name)
            }
            Record::Metadata(_)
            | Record::Discarded { .. }
            | Record::Unreadable { .. }
            | Record::Remembered { .. } => {}
        }
    }

    fn add_queued(&mut self, topic: TopicId, message: &Message) {
        let offsets = self.queued.entry(QueueId(topic, message.queue_id)).or_default();
        offsets.insert(message.queue_offset..message.queue_offset + 1);
        self.note_topic(topic, message.topic, message.queue_id);
    }

    fn note_topic(&mut self, id: TopicId, name: &str, queue: u32) {
        let (_, queues) = self.topics.entry(id).or_insert_with(|| (name.to_owned(), 0));
        *queues = (*queues).max(queue + 1);
    }

    fn note_stored(&mut self, store_ms: u64) {
        self.last_store_ms = Some(store_ms);
        let open = self.report.gaps.iter_mut().rev().take_while(|gap| gap.before_ms.is_none());
        open.for_each(|gap| gap.before_ms = Some(store_ms));
    }

    /// Makes the catalog agree with the messages, once all records are added.
    pub fn reconcile(&mut self, log_start: u64, was_trimmed: bool) {
        let shard = self.catalog.shard();
        let format = shard.format.max(RELOCATION_LEVEL);
        self.catalog.apply_metadata(Metadata::Shard(Shard { format, ..shard }));
        self.recreate_names(log_start);
        let listed = self.catalog.topics().flat_map(Topic::queue_ids);
        for queue in BTreeSet::from_iter(listed.chain(self.queued.keys().copied())) {
            self.reconcile_queue(queue, was_trimmed);
        }
        self.report.pending_messages = self.pending.len() as u64;
    }

    fn recreate_names(&mut self, since: u64) {
        for (id, (name, queues)) in std::mem::take(&mut self.topics) {
            if self.catalog.topic_by_id(id).is_none() && self.catalog.topic(&name).is_none() {
                self.report.recreated.push(format!("the topic {name}"));
                let topic = Topic {
                    id,
                    name,
                    queues,
                    since,
                    settings: Default::default(),
                    origin: 0,
                    first_offset: 0,
                };
                self.catalog.apply_metadata(Metadata::Topic(topic));
            }
        }
        let groups = self.catalog.groups();
        let lost =
            groups.filter(|(name, group)| !group.exists && !self.deleted_groups.contains(*name));
        for (name, broadcasts) in
            Vec::from_iter(lost.map(|(name, it)| (name.clone(), it.broadcasts.clone())))
        {
            self.report.recreated.push(format!("the group {name}"));
            let settings = Default::default();
            self.catalog.apply_metadata(Metadata::Group {
                name,
                since,
                broadcasts,
                settings,
                origin: 0,
            });
        }
    }

    fn reconcile_queue(&mut self, queue: QueueId, was_trimmed: bool) {
        let Some(topic) = self.catalog.topic_by_id(queue.0) else { return };
        let stated = self.catalog.stated_offsets(queue);
        let sound = self.queued.remove(&queue).unwrap_or_default();
        let groups = || self.catalog.groups().map(|(_, group)| group);
        // A consumer would skip a new message that got the offset of one that it has seen.
        let seen = groups().filter_map(|group| group.next_unseen(queue));
        let end = seen.chain(sound.last().map(|last| last.end)).fold(stated.end, u64::max);
        let first = sound.overlapping(stated.start..u64::MAX).next();
        let start = first.map_or(end, |first| first.start.max(stated.start));
        // A level 1 log states no starts, so only what a group still wants is known to be missing there.
        let wanted = groups().filter_map(|group| group.offsets.get(&queue).copied()).min();
        // The queues of a log that was never trimmed start at 0.
        let wanted = if was_trimmed { wanted } else { Some(0) };
        let wanted = wanted.filter(|_| !self.report.gaps.is_empty()).unwrap_or(start);
        for offsets in sound.gaps(&(wanted.max(stated.start).min(start)..end)) {
            self.holes.extend((offsets.start >= start).then(|| (queue, offsets.clone())));
            self.report.lost_messages.push(LostMessages {
                topic: topic.name.clone(),
                queue: queue.1,
                offsets,
            });
        }
        let kept = sound.iter().map(|it| it.end.saturating_sub(it.start.max(start)));
        self.report.queued_messages += kept.sum::<u64>();
        let leased =
            self.catalog.groups().filter_map(|(name, it)| Some((name, it.leases.get(&queue)?)));
        let mut records = Vec::from_iter(leased.map(|(name, leases)| {
            let offsets =
                leases.iter().map(|(offset, _)| offset).filter(|it| *it < start).collect();
            Metadata::Acked { group: name.clone(), queue, offsets }
        }));
        if end > 0 {
            let next = vec![(queue, end)];
            let start = vec![(queue, start)];
            records.push(Metadata::Queues { next, start, losses: Vec::new() });
        }
        records.into_iter().for_each(|record| self.catalog.apply_metadata(record));
    }
}
