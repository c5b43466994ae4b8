//! A snapshot of the metadata: the records that make an empty catalog equal to this one.
//!
//! The leader writes one into the log a slice at a time, with other records in between. Doing so is sound
//! because each slice states its part as it is by then, and so replaces whatever a replay has made of
//! earlier records.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use super::{BroadcastProgress, Catalog, Group};
use crate::metadata::Metadata;
use crate::{QueueId, TopicId};

/// About how many queues, offsets or leases one slice states.
const SLICE_ITEMS: usize = 4096;
/// How many of those items a record with names in it counts as.
const NAMED_ITEMS: usize = 8;
const FIRST_QUEUE: QueueId = QueueId(0, 0);

/// Where the next slice of a snapshot begins.
#[derive(Clone, Debug, Default)]
pub enum SnapshotCursor {
    #[default]
    Shard,
    Topics(TopicId),
    Queues(QueueId),
    Losses(TopicId, String),
    /// The slice begins at this queue of this group.
    Groups(String, QueueId),
}

impl Catalog {
    pub fn snapshot(&self) -> Vec<Metadata> {
        let mut records = Vec::new();
        let mut cursor = Some(SnapshotCursor::default());
        while let Some(from) = cursor {
            cursor = self.snapshot_slice(from, &mut records);
        }
        records
    }

    /// Adds one slice to `records`, and returns where the next begins. A slice belongs in one entry.
    pub fn snapshot_slice(
        &self,
        from: SnapshotCursor,
        records: &mut Vec<Metadata>,
    ) -> Option<SnapshotCursor> {
        use SnapshotCursor::*;
        // Every field is named, with no `..`, so that a new one cannot be left out of the snapshot: a trim
        // would lose it. `topic_ids` follows from `topics`.
        let Self {
            shard,
            topics,
            topic_ids: _,
            queues,
            losses,
            groups,
            replicas,
            deletions,
            has_copied_catalog,
            logged_ops,
            moves,
        } = self;
        match from {
            Shard => {
                // `Shard` goes first: as an entry's first record, `Replicas` would be taken for a change of
                // membership.
                records.extend([Metadata::Shard(*shard), Metadata::Replicas(replicas.clone())]);
                records.extend(has_copied_catalog.then_some(Metadata::ListCopied {}));
                if !deletions.is_empty() {
                    records.push(Metadata::Deletions(deletions.values().copied().collect()));
                }
                records.extend(logged_ops.values().cloned().map(Metadata::OpBegun));
                moves.snapshot(records);
                Some(Topics(0))
            }
            Topics(from) => {
                let mut topics = topics.range(from..).map(|(_, topic)| topic);
                let slice = topics.by_ref().take(SLICE_ITEMS / NAMED_ITEMS);
                records.extend(slice.cloned().map(Metadata::Topic));
                Some(topics.next().map_or(Queues(FIRST_QUEUE), |next| Topics(next.id)))
            }
            Queues(from) => {
                let mut queues = queues.range(from..);
                let mut next = Vec::new();
                let mut start = Vec::new();
                for (&queue, offsets) in queues.by_ref().take(SLICE_ITEMS) {
                    next.push((queue, offsets.end));
                    start.extend((offsets.start > 0).then_some((queue, offsets.start)));
                }
                if !next.is_empty() {
                    records.push(Metadata::Queues { next, start, losses: Vec::new() });
                }
                Some(queues.next().map_or(Losses(0, String::new()), |(next, _)| Queues(*next)))
            }
            Losses(topic, group) => {
                let mut rest = losses.range((topic, group)..).map(|(_, loss)| loss.clone());
                let losses = Vec::from_iter(rest.by_ref().take(SLICE_ITEMS / NAMED_ITEMS));
                if !losses.is_empty() {
                    records.push(Metadata::Queues { next: Vec::new(), start: Vec::new(), losses });
                }
                let first_group = Groups(String::new(), FIRST_QUEUE);
                Some(rest.next().map_or(first_group, |next| Losses(next.topic, next.group)))
            }
            Groups(name, queue) => groups_slice(groups, name, queue, records),
        }
    }
}

fn groups_slice(
    groups: &BTreeMap<String, Group>,
    first_name: String,
    first_queue: QueueId,
    records: &mut Vec<Metadata>,
) -> Option<SnapshotCursor> {
    let mut items = 0;
    for (name, group) in groups.range(first_name.clone()..) {
        let from = if *name == first_name { first_queue } else { FIRST_QUEUE };
        if items >= SLICE_ITEMS {
            return Some(SnapshotCursor::Groups(name.clone(), from));
        }
        let before = records.len();
        let rest = group.offsets.range(from..).map(|(queue, _)| *queue).nth(SLICE_ITEMS);
        let queues = (Bound::Included(from), rest.map_or(Bound::Unbounded, Bound::Excluded));
        items += group.state_queues(name, queues, records);
        if let Some(rest) = rest {
            return Some(SnapshotCursor::Groups(name.clone(), rest));
        }
        items += group.state_members(name, records) + NAMED_ITEMS * (records.len() - before);
    }
    None
}

fn pairs(
    offsets: &BTreeMap<QueueId, u64>,
    queues: impl RangeBounds<QueueId>,
) -> Vec<(QueueId, u64)> {
    offsets.range(queues).map(|(queue, offset)| (*queue, *offset)).collect()
}

impl Group {
    /// States the group's offsets, resets, leases and acknowledgements in some queues. Returns how many there were.
    fn state_queues(
        &self,
        name: &str,
        queues: (Bound<QueueId>, Bound<QueueId>),
        records: &mut Vec<Metadata>,
    ) -> usize {
        let offsets = pairs(&self.offsets, queues);
        let resets =
            Vec::from_iter(offsets.iter().copied().filter(|it| self.resets.contains(&it.0)));
        let mut items = offsets.len();
        if !offsets.is_empty() {
            records.push(Metadata::Offsets { group: name.to_owned(), offsets });
        }
        if !resets.is_empty() {
            records.push(Metadata::Reset { group: name.to_owned(), offsets: resets });
        }
        for (&queue, leases) in self.leases.range(queues) {
            items += leases.iter().len();
            records.extend(leases.runs().into_iter().map(|(lease, offsets)| Metadata::Leased {
                group: name.to_owned(),
                queue,
                next: leases.next,
                lease,
                offsets,
            }));
        }
        for (&queue, ahead) in self.acked_ahead.range(queues) {
            items += ahead.len();
            let offsets = ahead.iter().copied().collect();
            records.push(Metadata::AckedAhead { group: name.to_owned(), queue, offsets });
        }
        items
    }

    /// States the group's consumers, their locks and broadcast progress, and the group itself. Returns how
    /// many offsets that progress had.
    fn state_members(&self, name: &str, records: &mut Vec<Metadata>) -> usize {
        // As in `snapshot_slice`, every field is named so that none is left out. `state_queues` has the
        // last four.
        let Self {
            exists,
            settings,
            since,
            origin,
            members,
            broadcasts,
            pulled,
            locks,
            offsets: _,
            resets: _,
            leases: _,
            acked_ahead: _,
        } = self;
        let group = || name.to_owned();
        records.extend(members.iter().map(|(client, member)| Metadata::Joined {
            group: group(),
            client: client.clone(),
            member: member.clone(),
        }));
        records.extend(locks.iter().map(|(queue, client)| Metadata::Locked {
            group: group(),
            client: client.clone(),
            queues: vec![*queue],
        }));
        let mut items = 0;
        for (client, &BroadcastProgress { ref offsets, left_ms }) in pulled.iter().flatten() {
            let offsets = pairs(offsets, ..);
            items += offsets.len();
            records.push(Metadata::Pulled {
                group: group(),
                client: client.clone(),
                offsets,
                left_ms,
            });
        }
        if pulled.as_ref().is_some_and(BTreeMap::is_empty) {
            records.push(Metadata::Forgotten { group: group(), clients: Vec::new() });
        }
        // The group's own record comes after its consumers', whose joining changes `broadcasts`.
        records.push(match exists {
            true => Metadata::Group {
                name: group(),
                since: *since,
                broadcasts: broadcasts.clone(),
                settings: settings.clone(),
                origin: *origin,
            },
            false => Metadata::GroupDeleted { name: group(), with_offsets: false },
        });
        items
    }
}
