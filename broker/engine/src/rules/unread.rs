//! Who reads each topic, and so which of its queued messages are unread.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use tminus_protocol::names::{self, DEAD_LETTER_PREFIX, TRACE_TOPIC, UNRESOLVED_TOPIC};
use tminus_store::metadata::Topic;
use tminus_store::{Catalog, Group, QueueId, RELOCATION_LEVEL, TopicId};

pub const ALL_TOPICS: RangeInclusive<TopicId> = 0..=TopicId::MAX;

/// Somebody for whom a topic's messages are kept.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The group's name. An empty name stands for whoever may yet come to a topic that has no group.
    pub group: &'a str,
    pub hold: Hold,
    progress: Progress<'a>,
}

/// For how long a reader's unread messages stay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    WhileThereIsRoom,
    /// The messages stay for the retention time, because `keepUnread` is off. Their expiry counts as a
    /// loss.
    Limited,
    /// The messages stay for the retention time, because nobody is known to want them. Their expiry is no
    /// loss.
    InCaseWanted,
}

#[derive(Clone, Copy)]
enum Progress<'a> {
    Committed(&'a Group),
    Pulled(&'a Group, &'a Topic),
    Unknown,
}

impl Reader<'_> {
    /// The first offset of a queue that the reader has yet to consume.
    pub fn offset(&self, queue: QueueId) -> u64 {
        let offset_in =
            |offsets: &BTreeMap<QueueId, u64>| offsets.get(&queue).copied().unwrap_or(0);
        match self.progress {
            Progress::Committed(group) => offset_in(&group.offsets),
            Progress::Pulled(group, topic) => {
                pullers(group, topic).map(|offsets| offsets.map_or(0, offset_in)).min().unwrap_or(0)
            }
            Progress::Unknown => 0,
        }
    }

    /// How many of these offsets the reader has yet to consume.
    pub fn count_unread(&self, queue: QueueId, offsets: Range<u64>) -> u64 {
        let (unseen, leased) = match self.progress {
            Progress::Committed(group) => {
                let leases = group.leases.get(&queue).into_iter().flat_map(|it| it.iter());
                let leased = leases.filter(|(offset, _)| offsets.contains(offset)).count();
                (group.next_unseen(queue).unwrap_or(0), leased as u64)
            }
            _ => (self.offset(queue), 0),
        };
        offsets.end.saturating_sub(unseen.max(offsets.start)) + leased
    }
}

/// The offsets of each broadcast consumer that reads a topic, or lately did. A consumer that has not pulled
/// yet gives `None`.
fn pullers<'a>(
    group: &'a Group,
    topic: &'a Topic,
) -> impl Iterator<Item = Option<&'a BTreeMap<QueueId, u64>>> {
    let present = group.members.iter().filter(|(_, it)| it.subscription(&topic.name).is_some());
    let present = present.map(|(client, _)| Some(&group.pulled.as_ref()?.get(client)?.offsets));
    let away = group.pulled.iter().flatten().filter(|(id, _)| !group.members.contains_key(*id));
    let away = away.map(|(_, progress)| &progress.offsets).filter(|offsets| {
        offsets.is_empty() || offsets.range(queues_of(topic.id..=topic.id)).next().is_some()
    });
    present.chain(away.map(Some))
}

fn queues_of(topics: RangeInclusive<TopicId>) -> RangeInclusive<QueueId> {
    QueueId(*topics.start(), 0)..=QueueId(*topics.end(), u32::MAX)
}

/// The readers of some topics.
pub struct Readers<'a> {
    catalog: &'a Catalog,
    /// The hold of a reader that is known to want its messages.
    hold: Hold,
    /// The groups that have an offset in each topic, subscribe to it, or read it by broadcast.
    groups: BTreeMap<TopicId, Vec<Reader<'a>>>,
}

impl<'a> Readers<'a> {
    pub fn new(catalog: &'a Catalog, topics: RangeInclusive<TopicId>, keeps_unread: bool) -> Self {
        let hold = if keeps_unread { Hold::WhileThereIsRoom } else { Hold::Limited };
        let mut readers = Self { catalog, hold, groups: BTreeMap::new() };
        for (name, group) in catalog.groups().filter(|(_, group)| group.exists) {
            let subscriptions = group.members.values().flat_map(|member| &member.subscriptions);
            let named = subscriptions.map(|it| &it.topic).chain(&group.broadcasts);
            let named = named.filter_map(|name| Some(catalog.topic(name)?.id));
            let committed =
                group.offsets.range(queues_of(topics.clone())).map(|(queue, _)| queue.0);
            for id in BTreeSet::from_iter(named.filter(|id| topics.contains(id)).chain(committed)) {
                let reader = catalog.topic_by_id(id).and_then(|it| readers.reader(name, group, it));
                readers.groups.entry(id).or_default().extend(reader);
            }
        }
        readers
    }

    fn reader(&self, name: &'a str, group: &'a Group, topic: &'a Topic) -> Option<Reader<'a>> {
        let is_tracked = self.catalog.shard().format >= RELOCATION_LEVEL;
        let (hold, progress) = match group.broadcasts.contains(&topic.name) {
            false if names::is_tool_group(name) => (Hold::InCaseWanted, Progress::Committed(group)),
            false => (self.hold, Progress::Committed(group)),
            true if !is_tracked || (group.pulled.is_none() && group.members.is_empty()) => {
                (Hold::InCaseWanted, Progress::Unknown)
            }
            true => {
                pullers(group, topic).next().map(|_| (self.hold, Progress::Pulled(group, topic)))?
            }
        };
        Some(Reader { group: name, hold, progress })
    }

    pub fn of(&self, topic: &'a Topic) -> Vec<Reader<'a>> {
        let mut readers = self.groups.get(&topic.id).cloned().unwrap_or_default();
        let is_dead = topic.name.starts_with(DEAD_LETTER_PREFIX) || topic.name == UNRESOLVED_TOPIC;
        // A tool that looks at dead letters does not deal with them.
        readers.retain(|reader| !is_dead || reader.hold != Hold::InCaseWanted);
        // A group's retries are its own before it has an offset in them. So are its dead letters,
        // unless another group takes care of those.
        let owner = names::retry_group(&topic.name)
            .and_then(|name| Some((name, self.catalog.existing_group(name)?)))
            .filter(|(name, _)| readers.iter().all(|it| !is_dead && it.group != *name));
        if let Some((name, group)) = owner {
            readers.push(Reader {
                group: name,
                hold: self.hold,
                progress: Progress::Committed(group),
            });
        }
        // Traces are only for looking up, and clients write them unasked.
        if readers.is_empty() && topic.name != TRACE_TOPIC {
            let hold = if is_dead { self.hold } else { Hold::InCaseWanted };
            readers.push(Reader { group: "", hold, progress: Progress::Unknown });
        }
        readers
    }
}

/// The reader that is furthest behind in a queue, and its offset.
pub fn slowest<'a>(readers: &[Reader<'a>], queue: QueueId) -> Option<(u64, &'a str)> {
    readers.iter().map(|reader| (reader.offset(queue), reader.group)).min()
}
