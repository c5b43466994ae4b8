//! Granting leases: choosing the messages that a receive gets.

use std::collections::{BTreeMap, HashMap};

use tminus_protocol::names;
use tminus_store::metadata::{Lease, Metadata};
use tminus_store::{Leases, QueueId};

use super::records::{leases_of, write_lease};
use crate::api::{Answer, Granted, GroupTopic, MAX_LEASES_PER_RECEIVE, ReceiptHandle, Receive};
use crate::leader::clients::offsets;
use crate::leader::context::Context;
use crate::rules::catalog::{DEFAULT_MAX_RETRIES, check_reads};

pub const MAX_IN_QUEUE: usize = 8192;
pub const MAX_IN_ALL: usize = 100_000;
/// How many leases a queue may still have once the shard is at its limit, so that no group starves another.
pub const MAX_IN_QUEUE_WHEN_FULL: usize = 32;

/// Grants leases, and remembers enough to serve a topic's queues in turn.
#[derive(Default)]
pub struct Grants {
    /// For each group and topic, the position of the queue that was last served, so that queues take turns.
    turns: HashMap<GroupTopic, usize>,
}

impl Grants {
    /// Leases messages for a receive. `held` is about how many leases the shard has.
    pub fn grant(&mut self, cx: &mut Context, held: usize, receive: &Receive) -> Answer<Granted> {
        let Receive { group_topic, count, .. } = receive;
        let GroupTopic { group, topic } = group_topic;
        names::check_group(group)?;
        cx.ensure_group(group)?;
        let catalog = cx.proposals.catalog();
        check_reads(catalog, group, topic)?;
        let settings = catalog.group(group).map(|it| it.settings.clone()).unwrap_or_default();
        let retries = settings.max_retries.unwrap_or(DEFAULT_MAX_RETRIES).max(0) as u32;
        let mut granted = Granted {
            max_attempts: retries + 1,
            applied: cx.store.applied().offset,
            ..Granted::default()
        };
        let [own, retry] = group_topic.topic_ids(catalog);
        let topics = [own, retry].into_iter().flatten().filter_map(|id| catalog.topic_by_id(id));
        let queues = Vec::from_iter(topics.flat_map(|topic| topic.queue_ids()));
        fix_starts(cx, group, &queues, receive.starts_at_first);

        if self.turns.len() >= MAX_IN_ALL {
            self.turns.clear();
        }
        let turn = self.turns.entry(group_topic.clone()).or_default();
        let most = if held < MAX_IN_ALL { MAX_IN_QUEUE } else { MAX_IN_QUEUE_WHEN_FULL };
        let now_ms = cx.now.wall_ms();
        let token = cx.proposals.next_offset();
        let until_ms = cx.now.wall_ms_up().saturating_add(receive.invisible_ms);
        let mut wanted = (*count).clamp(1, MAX_LEASES_PER_RECEIVE);
        let last_served = *turn;
        for step in 1..=queues.len() {
            let at = (last_served + step) % queues.len();
            let queue = queues[at];
            let empty = Leases::default();
            let leases = leases_of(cx, group, queue).unwrap_or(&empty);
            let (mut picked, end_ms) = ended(leases, settings.ordered, now_ms, wanted);
            let wait_ms = end_ms.map(|end_ms| end_ms - now_ms);
            granted.wait_ms = granted.wait_ms.into_iter().chain(wait_ms).min();
            if !settings.ordered || leases.iter().len() == 0 {
                let bounds = cx.store.queue_offsets(queue);
                let unseen =
                    cx.proposals.catalog().group(group).and_then(|it| it.next_unseen(queue));
                // A lease on what is about to be deleted would lose its message.
                let start = bounds.start.max(cx.proposals.queue_start(queue));
                let unseen_offsets = unseen.unwrap_or(0).max(start)..bounds.end;
                let room = most.saturating_sub(leases.iter().len()).min(wanted - picked.len());
                picked.extend(unseen_offsets.take(room).map(|offset| (offset, 1)));
            }
            let mut by_attempts = BTreeMap::<_, Vec<_>>::new();
            for &(offset, attempts) in &picked {
                let is_retry = Some(queue.0) == retry;
                granted
                    .receipts
                    .push((ReceiptHandle { is_retry, queue: queue.1, offset, token }, attempts));
                by_attempts.entry(attempts).or_default().push(offset);
                *turn = at;
            }
            for (attempts, offsets) in by_attempts {
                let lease =
                    Lease { token, attempts, until_ms, renews: receive.renews, ..Lease::default() };
                write_lease(cx, group, queue, lease, offsets);
            }
            wanted -= picked.len();
            // Consumers work through a FIFO batch in order, so one queue must not wait behind another.
            if wanted == 0 || (settings.ordered && !picked.is_empty()) {
                break;
            }
        }
        Ok(granted)
    }
}

/// Finds the offsets whose leases have ended, each with its new count of attempts, and when more will end.
fn ended(
    leases: &Leases,
    is_ordered: bool,
    now_ms: u64,
    wanted: usize,
) -> (Vec<(u64, u32)>, Option<u64>) {
    let again = |offset| Some((offset, leases.get(offset)?.attempts.saturating_add(1)));
    if !is_ordered {
        let ended = leases.ends().take_while(|(end_ms, _)| *end_ms <= now_ms).take(wanted);
        let next = leases.ends().next().map(|(end_ms, _)| end_ms).filter(|it| *it > now_ms);
        return (ended.filter_map(|(_, offset)| again(offset)).collect(), next);
    }
    match leases.ends().next_back() {
        Some((end_ms, _)) if end_ms > now_ms => (Vec::new(), Some(end_ms)),
        // A message that has failed goes alone, or those behind it would use up their attempts too.
        _ => {
            let unsent = leases.iter().take_while(|(_, lease)| lease.attempts == 0).count();
            let first = leases.iter().take(unsent.clamp(1, wanted));
            (first.filter_map(|(offset, _)| again(offset)).collect(), None)
        }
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
