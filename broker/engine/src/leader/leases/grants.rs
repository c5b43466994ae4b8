//! Granting leases: choosing the messages that a receive gets.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tminus_protocol::names;
use tminus_store::metadata::{Lease, Metadata};
use tminus_store::{Group, Leases, QueueId};

use super::records::write_lease;
use crate::api::{
    Answer, FilterText, Granted, GroupTopic, MAX_LEASES_PER_RECEIVE, ReceiptHandle, Receive,
};
use crate::clock::Now;
use crate::leader::clients::offsets;
use crate::leader::context::Context;
use crate::rules::catalog::{DEFAULT_MAX_RETRIES, Order, check_reads, is_paused, order_of};
use crate::rules::filters::other_filters;

pub const MAX_IN_QUEUE: usize = 8192;
pub const MAX_IN_ALL: usize = 100_000;
/// How many leases a queue may still have once the shard is at its limit, so that no group starves another.
pub const MAX_IN_QUEUE_WHEN_FULL: usize = 32;
/// With this many messages of a queue reserved for other members, a receive goes no further in it until they catch up.
const MAX_RESERVED: usize = 1024;
/// A consumer that is waiting for messages asks far more often than this.
const LATELY: Duration = Duration::from_secs(10);

/// Grants leases, and remembers enough to serve a topic's queues in turn.
#[derive(Default)]
pub struct Grants {
    turns: HashMap<GroupTopic, Turn>,
}

/// The last receive of one group and topic.
#[derive(Default)]
struct Turn {
    /// The position of the queue that was last served, so that queues take turns.
    last_served: usize,
    asked_at: Duration,
}

/// What one receive may be given of any queue.
struct Terms {
    order: Order,
    /// The ids of the other members' filters. A reservation for any other filter has lapsed.
    other_filters: Vec<u32>,
    /// How many leases a queue may have.
    most: usize,
    now_ms: u64,
}

/// The messages of one queue that a receive is to get.
#[derive(Default)]
struct Picked {
    /// Each offset, with its new count of attempts.
    offsets: Vec<(u64, u32)>,
    /// When the next lease ends.
    end_ms: Option<u64>,
    /// Whether the receive may also have messages that the group has never been given.
    may_go_on: bool,
}

impl Grants {
    pub fn has_lately_served(&self, group_topic: &GroupTopic, now: Now) -> bool {
        self.turns.get(group_topic).is_some_and(|turn| now.steady < turn.asked_at + LATELY)
    }

    /// Leases messages for a receive. `held` is about how many leases the shard has.
    pub fn grant(&mut self, cx: &mut Context, held: usize, receive: &Receive) -> Answer<Granted> {
        let Receive { group_topic, count, .. } = receive;
        let GroupTopic { group: name, topic } = group_topic;
        names::check_group(name)?;
        cx.ensure_group(name)?;
        let catalog = cx.proposals.catalog();
        check_reads(catalog, name, topic)?;
        let group = catalog.group(name).expect("the group has just been ensured");
        let retries = group.settings.max_retries.unwrap_or(DEFAULT_MAX_RETRIES).max(0) as u32;
        let order = order_of(catalog, group, topic);
        let mut granted = Granted {
            max_attempts: retries + 1,
            applied: cx.store.applied().offset,
            other_filters: other_filters(group, topic, &receive.filter)?,
            is_ordered: order == Order::Batches,
            ..Granted::default()
        };
        let terms = Terms {
            order,
            other_filters: granted.other_filters.iter().map(FilterText::id).collect(),
            most: if held < MAX_IN_ALL { MAX_IN_QUEUE } else { MAX_IN_QUEUE_WHEN_FULL },
            now_ms: cx.now.wall_ms(),
        };

        let [own, retry] = group_topic.topic_ids(catalog);
        let topics = [own, retry].into_iter().flatten().filter_map(|id| catalog.topic_by_id(id));
        let queues = Vec::from_iter(topics.flat_map(|topic| topic.queue_ids()));
        fix_starts(cx, name, &queues, receive.starts_at_first);
        if is_paused(cx.proposals.catalog(), name) {
            return Ok(granted);
        }

        if self.turns.len() >= MAX_IN_ALL {
            self.turns.clear();
        }
        let turn = self.turns.entry(group_topic.clone()).or_default();
        turn.asked_at = cx.now.steady;
        let token = cx.proposals.next_offset();
        let until_ms = cx.now.wall_ms_up().saturating_add(receive.invisible_ms);
        let mut wanted = (*count).clamp(1, MAX_LEASES_PER_RECEIVE);
        let last_served = turn.last_served;
        let own_filter = receive.filter.id_in_lease();
        for step in 1..=queues.len() {
            let at = (last_served + step) % queues.len();
            let queue = queues[at];
            let group = cx.proposals.catalog().group(name).expect("a grant deletes no group");
            let picked =
                terms.pick(cx, group, queue, if order == Order::Singly { 1 } else { wanted });
            let wait_ms = picked.end_ms.map(|end_ms| end_ms - terms.now_ms);
            granted.wait_ms = granted.wait_ms.into_iter().chain(wait_ms).min();
            let mut by_lease = BTreeMap::<_, Vec<_>>::new();
            for &(offset, attempts) in &picked.offsets {
                let is_retry = Some(queue.0) == retry;
                let receipt = ReceiptHandle { is_retry, queue: queue.1, offset, token };
                granted.receipts.push((receipt, attempts));
                let last = (attempts > 1).then(|| group.leases.get(&queue)?.get(offset)).flatten();
                let first_filter = last.map_or(own_filter, |lease| lease.first_filter);
                granted.refiltered.extend((first_filter != own_filter).then_some(receipt));
                by_lease.entry((attempts, first_filter)).or_default().push(offset);
                turn.last_served = at;
            }
            for ((attempts, first_filter), offsets) in by_lease {
                let lease = Lease {
                    token,
                    attempts,
                    until_ms,
                    renews: receive.renews,
                    first_filter,
                    ..Lease::default()
                };
                write_lease(cx, name, queue, lease, offsets);
            }
            wanted -= picked.offsets.len();
            // Consumers work through a FIFO batch in order, so one queue must not wait behind another.
            if wanted == 0 || (order == Order::Batches && !picked.offsets.is_empty()) {
                break;
            }
        }
        Ok(granted)
    }
}

impl Terms {
    /// Picks the messages whose leases have ended, and then new ones.
    fn pick(&self, cx: &Context, group: &Group, queue: QueueId, wanted: usize) -> Picked {
        let leases = group.leases.get(&queue);
        let mut picked = match leases {
            None => Picked { may_go_on: true, ..Picked::default() },
            Some(leases) if self.order == Order::Any => self.ended(leases, wanted),
            Some(leases) => self.ended_in_order(leases, wanted),
        };
        if picked.may_go_on {
            let bounds = cx.store.queue_offsets(queue);
            // A lease on what is about to be deleted would lose its message.
            let start = bounds.start.max(cx.proposals.queue_start(queue));
            let unseen = group.next_unseen(queue).unwrap_or(0).max(start)..bounds.end;
            let unseen = unseen.filter(|offset| !group.is_acked_ahead(queue, *offset));
            let room = self.most.saturating_sub(leases.map_or(0, |it| it.iter().len()));
            picked.offsets.extend(
                unseen.take(room.min(wanted - picked.offsets.len())).map(|offset| (offset, 1)),
            );
        }
        picked
    }

    fn is_for_another(&self, lease: Lease) -> bool {
        lease.reserved_for.is_some_and(|filter| self.other_filters.contains(&filter))
    }

    fn ended(&self, leases: &Leases, wanted: usize) -> Picked {
        let mut picked = Picked::default();
        let mut reserved = 0;
        for (end_ms, offset) in leases.ends() {
            if end_ms > self.now_ms || picked.offsets.len() == wanted {
                picked.end_ms = Some(end_ms).filter(|end_ms| *end_ms > self.now_ms);
                break;
            }
            match leases.get(offset).filter(|lease| !self.is_for_another(*lease)) {
                Some(lease) => picked.offsets.push((offset, lease.attempts.saturating_add(1))),
                None => reserved += 1,
            }
        }
        Picked { may_go_on: reserved < MAX_RESERVED, ..picked }
    }

    /// Picks a queue's first leases once all of them have ended.
    fn ended_in_order(&self, leases: &Leases, wanted: usize) -> Picked {
        let end_ms =
            leases.ends().next_back().map(|(end_ms, _)| end_ms).filter(|it| *it > self.now_ms);
        if end_ms.is_some() {
            return Picked { end_ms, ..Picked::default() };
        }
        // A message that has failed goes alone, or those behind it would use up their attempts too.
        let unsent = leases.iter().take_while(|(_, lease)| lease.attempts == 0).count();
        let first = leases.iter().take(unsent.clamp(1, wanted));
        let own = first.take_while(|(_, lease)| !self.is_for_another(*lease));
        let offsets =
            own.map(|(offset, lease)| (offset, lease.attempts.saturating_add(1))).collect();
        Picked { offsets, ..Picked::default() }
    }
}

/// Gives a group an offset in each queue where it has none. A group starts where it first asks, and must
/// not miss what comes before its next receive.
fn fix_starts(cx: &mut Context, group: &str, queues: &[QueueId], starts_at_first: bool) {
    let known = cx.proposals.catalog().group(group);
    let new = queues.iter().filter(|queue| known.is_none_or(|it| !it.offsets.contains_key(queue)));
    let start = |queue| match starts_at_first {
        true => cx.store.queue_offsets(queue).start,
        false => offsets::start(cx, group, queue).unwrap_or(cx.store.queue_offsets(queue).end),
    };
    let offsets = Vec::from_iter(new.map(|queue| (*queue, start(*queue))));
    if !offsets.is_empty() {
        cx.proposals.write_metadata(Metadata::Offsets { group: group.to_owned(), offsets });
    }
}
