//! Eviction: moving a lease that lingers out of memory, and out of the way of its queue's offset.
//!
//! The message becomes a delayed one in the retry topic of its group and topic. It is due when the lease
//! would have ended, and has a key that its receipt handle names. So it outlasts its queue's start, and can
//! still be acknowledged. Leases that hold a queue in order are never evicted.

use std::collections::VecDeque;
use std::time::Duration;

use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_protocol::properties;
use tminus_store::metadata::Lease;
use tminus_store::{Error, Leases, QueueId, Result};

use super::grants::{MAX_IN_ALL, MAX_IN_QUEUE, MAX_IN_QUEUE_WHEN_FULL};
use super::records::{ensure_retry_queue, leases_of, with_queued, write_acked, write_delayed};
use crate::api::{GroupTopic, OffsetQuery, ReceiptHandle, Refusal, attempts, copy_properties};
use crate::budget::Budget;
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::rules::catalog::{find_queue, keeps_order};

const PERIOD: Duration = Duration::from_secs(1);
/// How many periods a lease may stay while there is room for it.
const LINGER_PERIODS: usize = 30;
const MAX_PER_STEP: usize = 1024;

/// Evicts the leases that have lingered, a batch at a time, and sooner where a queue has many.
#[derive(Default)]
pub struct Evictor {
    /// Where the log ended in each of the last periods. A lease's token is a log offset, so these give its
    /// age.
    marks: VecDeque<u64>,
    next_mark: Duration,
    next_step: Duration,
    /// How many leases the last step counted, plus those granted since.
    pub held: usize,
}

impl Evictor {
    pub fn deadline(&self) -> Option<Duration> {
        (self.held > 0).then_some(self.next_step)
    }

    pub fn step(&mut self, cx: &mut Context) -> Result<()> {
        if cx.now.steady < self.next_step {
            return Ok(());
        }
        if cx.now.steady >= self.next_mark {
            self.next_mark = cx.now.steady + PERIOD;
            self.marks.push_front(cx.proposals.end());
            self.marks.truncate(LINGER_PERIODS + 1);
        }
        let all = cx.proposals.catalog().groups().flat_map(|(_, group)| group.leases.values());
        self.held = all.map(|leases| leases.iter().len()).sum();
        let roomy =
            if self.held > MAX_IN_ALL / 2 { MAX_IN_QUEUE_WHEN_FULL } else { MAX_IN_QUEUE } / 2;
        let now_ms = cx.now.wall_ms();
        let has_more = evict(cx, |_, _, leases| {
            let age = if leases.iter().len() > roomy { 1 } else { LINGER_PERIODS };
            let before = self.marks.get(age).copied().unwrap_or(0);
            // A lease that is being renewed stays, or its message would be copied again at each renewal. So does a
            // reserved one, which would only come straight back.
            move |_, lease: Lease| {
                lease.token < before
                    && lease.reserved_for.is_none()
                    && (!lease.renews || lease.until_ms <= now_ms)
            }
        })?;
        self.next_step = if has_more { cx.now.steady + PERIOD / 1000 } else { self.next_mark };
        Ok(())
    }
}

/// Evicts some leases of the messages before these queues' new starts, which must be sorted by queue.
/// Returns whether to call again.
pub fn evict_before(cx: &mut Context, starts: &[(QueueId, u64)]) -> Result<bool> {
    evict(cx, |_, queue, _| {
        let at = starts.binary_search_by_key(&queue, |(queue, _)| *queue);
        let start = at.map_or(0, |at| starts[at].1);
        move |offset, _| offset < start
    })
}

/// Evicts a group's leases in a queue that a consumer is about to pull. It starts at the group's offset, which the
/// first lease holds back, and would get all that has been acknowledged since then again.
pub fn evict_for_pull(cx: &mut Context, query: &OffsetQuery) -> Result<()> {
    let Ok(queue) = find_queue(cx.proposals.catalog(), &query.queue) else { return Ok(()) };
    let has_leases = leases_of(cx, &query.group, queue).is_some();
    if has_leases && !query.committed_only && cx.check_disk().is_ok() {
        evict(cx, |group, own, _| {
            let is_pulled = group == query.group && own == queue;
            move |_, lease: Lease| is_pulled && lease.reserved_for.is_none()
        })?;
    }
    Ok(())
}

/// Evicts about a batch of the leases that each queue's test chooses. Returns whether to call again: some
/// were evicted, or the disk was too busy.
fn evict<Test: Fn(u64, Lease) -> bool>(
    cx: &mut Context,
    test_for: impl Fn(&str, QueueId, &Leases) -> Test,
) -> Result<bool> {
    let mut chosen = Vec::new();
    let catalog = cx.proposals.catalog();
    for (name, group) in catalog.groups() {
        for (queue, leases) in
            group.leases.iter().filter(|(queue, _)| !keeps_order(catalog, group, **queue))
        {
            let test = test_for(name, *queue, leases);
            let some = leases.iter().filter(|(offset, lease)| test(*offset, *lease));
            let some = some.take(MAX_PER_STEP - chosen.len());
            chosen.extend(some.map(|(offset, lease)| (name.clone(), *queue, offset, lease)));
        }
    }
    let start = cx.proposals.end();
    let mut budget = Budget::new();
    for (group, queue, offset, lease) in chosen {
        let entries = cx.store.queue(queue, offset..offset + 1).entries()?;
        let size = entries.first().map_or(0, |entry| entry.size);
        match cx.admit(size.into(), SpaceClass::Retry) {
            _ if budget.is_spent() => break,
            Err(Refusal::Busy(_)) => return Ok(true),
            Err(_) if size > 0 => continue,
            _ => budget.spend_on_record(size),
        }
        // The receive read the message, but perhaps on another replica, or before a restart.
        if entries.first().is_some_and(|entry| !cx.store.log().is_recent(entry.location)) {
            budget.spend_on_cold_read();
        }
        let copy =
            |cx: &mut Context, message: Message| copy_to_retry_topic(cx, &group, lease, message);
        match with_queued(cx, queue, offset, copy) {
            Ok(Some(true) | None) => write_acked(cx, &group, queue, vec![offset]),
            // The lease stays, and the receive that next reads its message reports any fault.
            Ok(Some(false)) | Err(Error::Io { .. } | Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(cx.proposals.end() > start)
}

/// Proposes a delayed copy of a leased message. Returns false if the copy or its topic would pass a limit.
fn copy_to_retry_topic(cx: &mut Context, group: &str, lease: Lease, message: Message) -> bool {
    let source = names::lease_retry_source(message.topic).filter(|(owner, _)| *owner == group);
    let is_retry = source.is_some();
    let topic = source.map_or(message.topic, |(_, topic)| topic).to_owned();
    let group_topic = GroupTopic { group: group.to_owned(), topic };
    let receipt = ReceiptHandle {
        is_retry,
        queue: message.queue_id,
        offset: message.queue_offset,
        token: lease.token,
    };
    let properties = &copy_properties(&message, receipt, lease.first_filter);
    if properties.len() > properties::MAX_BYTES {
        return false;
    }
    let Ok(queue) = ensure_retry_queue(cx, &group_topic) else { return false };
    let reconsume_times =
        attempts(&message, is_retry, lease.attempts).try_into().unwrap_or(i32::MAX);
    let copy =
        Message { topic: &group_topic.retry_topic(), reconsume_times, properties, ..message };
    write_delayed(cx, queue, lease.until_ms, copy);
    true
}
