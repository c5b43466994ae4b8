//! How far a group has consumed a topic, as tools and metrics show it.

use tminus_protocol::names;
use tminus_protocol::overview::Progress;
use tminus_store::metadata::Topic;
use tminus_store::{Group, StoreView};

/// A group's progress in a topic. A message whose lease was evicted counts as if it were still in that topic.
pub fn progress(
    view: &StoreView,
    name: &str,
    group: &Group,
    topic: &Topic,
    now_ms: u64,
) -> Progress {
    let mut sum = in_queues(view, group, topic, now_ms);
    if let Some(retry_topic) = view.catalog.topic(&names::lease_retry_topic(name, &topic.name)) {
        let queued = in_queues(view, group, retry_topic, now_ms);
        let pending = view.schedule.counts().by_topic.get(&retry_topic.id).copied().unwrap_or(0);
        sum.consumed = sum.consumed.saturating_sub(queued.lag + pending);
        sum.lag += queued.lag + pending;
        sum.hidden += queued.hidden + pending;
    }
    sum
}

fn in_queues(view: &StoreView, group: &Group, topic: &Topic, now_ms: u64) -> Progress {
    let mut sum = Progress { topic: topic.name.clone(), ..Progress::default() };
    for queue in topic.queue_ids() {
        let bounds = view.queue_offsets(queue);
        // Retention lowers the lag of a group that has stopped, but is not its progress.
        let offset = group.progress(queue).unwrap_or(0).min(bounds.end);
        sum.consumed += offset.saturating_sub(topic.first_offset);
        sum.lag += bounds.end - offset.max(bounds.start);
        let leases = group.leases.get(&queue).into_iter().flat_map(|leases| leases.iter());
        sum.hidden +=
            leases.filter(|(_, lease)| !lease.renews && lease.until_ms > now_ms).count() as u64;
    }
    sum
}
