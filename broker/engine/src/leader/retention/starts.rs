//! Moving queues' starts, which is what deletes their messages, and counting those that were unread.

use std::collections::BTreeMap;
use std::ops::Range;

use tminus_store::metadata::{Loss, Metadata};
use tminus_store::{QueueId, RELOCATION_LEVEL, Result, TopicId};
use tracing::warn;

use crate::leader::context::Context;
use crate::leader::leases::eviction;
use crate::rules::unread::{Hold, Reader, Readers, slowest};
use crate::space::plan::Start;

/// How many starts one turn states.
pub(super) const SLICE: usize = 4096;

/// The result of an attempt to state some queues' new starts.
pub(super) enum Stated {
    Done,
    /// Leases had to be evicted first, and there may be more.
    NotYet,
    /// A reader has come, or gone back, since the plan was made, and wants some of these messages.
    Outdated,
}

/// Counts of unread messages that are being lost, by topic and group.
#[derive(Default)]
struct Losses(BTreeMap<(TopicId, String), u64>);

impl Losses {
    /// Counts the offsets that each reader has yet to consume. The messages before `expired_end` have
    /// outlived the retention time.
    fn count(&mut self, readers: &[Reader], queue: QueueId, offsets: Range<u64>, expired_end: u64) {
        for reader in readers {
            let from = if reader.hold == Hold::InCaseWanted { expired_end } else { 0 };
            let count = reader.count_unread(queue, offsets.start.max(from)..offsets.end);
            if count > 0 {
                *self.0.entry((queue.0, reader.group.to_owned())).or_default() += count;
            }
        }
    }

    /// Logs a warning for each loss, and returns the new totals.
    fn report(self, cx: &Context) -> Vec<Loss> {
        let catalog = cx.proposals.catalog();
        let total = |((topic, group), messages): ((TopicId, String), u64)| {
            let name = catalog.topic_by_id(topic).map(|topic| topic.name.as_str());
            warn!(topic = name, group, messages, "deleting messages that were not consumed");
            let messages = messages + catalog.lost_messages(topic, &group);
            Loss { topic, group, messages, at_ms: cx.expiry.now_ms }
        };
        self.0.into_iter().map(total).collect()
    }
}

/// Proposes new starts, which must be sorted by queue, and the losses that they cause. At level 1 no record
/// states a start, so the `Trim` that moves them must follow at once.
pub(super) fn state(cx: &mut Context, starts: &[Start]) -> Result<Stated> {
    let (Some(first), Some(last)) = (starts.first(), starts.last()) else {
        return Ok(Stated::Done);
    };
    let catalog = cx.proposals.catalog();
    let all_readers = Readers::new(catalog, first.queue.0..=last.queue.0, cx.settings.keep_unread);
    let mut losses = Losses::default();
    let mut stated = Vec::new();
    for of_topic in starts.chunk_by(|a, b| a.queue.0 == b.queue.0) {
        let Some(topic) = catalog.topic_by_id(of_topic[0].queue.0) else { continue };
        let readers = all_readers.of(topic);
        for &Start { queue, offset, expired_end, slowest: planned } in of_topic {
            let readers = if queue.1 < topic.queues { &readers[..] } else { &[] };
            if slowest(readers, queue).is_some_and(|(now, _)| now < planned.min(offset)) {
                return Ok(Stated::Outdated);
            }
            losses.count(readers, queue, cx.store.queue_offsets(queue).start..offset, expired_end);
            stated.push((queue, offset));
        }
    }
    if !losses.0.is_empty() && eviction::evict_before(cx, &stated)? {
        return Ok(Stated::NotYet);
    }
    let mut start = stated;
    if cx.format_level() < RELOCATION_LEVEL {
        cx.proposals.unstated_starts = std::mem::take(&mut start);
    }
    let losses = losses.report(cx);
    if !start.is_empty() || !losses.is_empty() {
        cx.proposals.write_metadata(Metadata::Queues { next: Vec::new(), start, losses });
    }
    Ok(Stated::Done)
}

/// Counts a message whose record cannot be read as lost to the groups that had yet to consume it.
pub(super) fn count_unreadable(cx: &mut Context, queue: QueueId, offset: u64) {
    let catalog = cx.proposals.catalog();
    let mut losses = Losses::default();
    if let Some(topic) = catalog.topic_by_id(queue.0) {
        let readers = Readers::new(catalog, topic.id..=topic.id, cx.settings.keep_unread).of(topic);
        losses.count(&readers, queue, offset..offset + 1, 0);
    }
    let losses = losses.report(cx);
    cx.proposals.write_metadata(Metadata::Queues { next: Vec::new(), start: Vec::new(), losses });
}
