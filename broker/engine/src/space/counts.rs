//! The counting that a census does: which messages of each queue are live, and what they add up to.

use std::ops::Range;
use std::sync::Arc;

use tminus_store::{Catalog, QueueId, RELOCATION_LEVEL, Result, StoreView};

use super::blocks::{Queues, Step};
use super::usage::{Live, SMALL_TOPICS_DIVISOR};
use crate::api::{Holding, Holdings};
use crate::expiry::Expiry;
use crate::rules::unread::{ALL_TOPICS, Hold, Reader, Readers, slowest};
use crate::settings::WhenFull;

/// What a record takes besides its payload.
const RECORD_HEADER_BYTES: u64 = 11;
/// A remembered name takes about its record's size twice in the index, and as much again to merge that.
const NAME_INDEX_FACTOR: u64 = 4;

/// What a census found.
#[derive(Default)]
pub struct Census {
    /// How far the log was applied when the census began.
    pub applied: u64,
    pub live: Live,
    /// The bytes that pending and unread messages take.
    pub message_bytes: u64,
    /// What each topic holds, for the topics that have pending or unread messages.
    pub topics: Arc<Holdings>,
    /// The live bytes that may be deleted when there is no room.
    pub deletable_bytes: u64,
    /// The part of `deletable_bytes` that is young messages which a topic loses only once it is a small
    /// one.
    pub small_topics_bytes: u64,
    /// The dead bytes that only relocation could free, in a log whose format level has none.
    pub pinned_bytes: u64,
}

/// What a census found in one queue's retained messages.
pub struct QueueCount {
    pub id: QueueId,
    pub offsets: Range<u64>,
    /// The messages before this offset have outlived the retention time.
    pub expired_end: u64,
    /// The messages from this offset on are live.
    pub live_from: u64,
    pub live_bytes: u64,
    /// The live bytes that have outlived the retention time.
    pub stale_bytes: u64,
    /// The offset of the queue's slowest reader, whatever that reader's [`Hold`].
    pub slowest: u64,
}

impl QueueCount {
    pub fn deletable_bytes(&self, when_full: WhenFull) -> u64 {
        if when_full == WhenFull::DeleteOldest { self.live_bytes } else { self.stale_bytes }
    }
}

/// The settings that a census goes by.
#[derive(Clone, Copy)]
pub struct Rules {
    pub expiry: Expiry,
    pub keeps_unread: bool,
    pub when_full: WhenFull,
}

pub fn count(queues: &Queues, rules: Rules, capacity: u64) -> Result<(Census, Vec<QueueCount>)> {
    let view = queues.view;
    let mut census = Census::default();
    let mut holdings = Holdings::new();
    let mut counts = Vec::new();
    let all_readers = Readers::new(&view.catalog, ALL_TOPICS, rules.keeps_unread);
    let expired_segments = &view.segment_stats[..rules.expiry.count_expired(&view.segment_stats)];
    let last_expired = expired_segments.iter().rposition(|segment| segment.stored.is_some());
    let expired_log_end = last_expired.map_or(0, |last| view.segment_stats[last + 1].start.offset);

    for ids in Vec::from_iter(view.queue_ids()).chunk_by(|a, b| a.0 == b.0) {
        let Some(topic) = view.catalog.topic_by_id(ids[0].0) else { continue };
        let readers = all_readers.of(topic);
        let mut holding = Holding::default();
        for &id in ids {
            // A queue that its topic has lost has no readers, since it was removed only once it was
            // consumed.
            let readers = if id.1 < topic.queues { &readers[..] } else { &[] };
            let expired_end = find_expired_end(queues, id, rules.expiry, expired_log_end)?;
            let count = count_queue(queues, id, readers, expired_end, &mut holding)?;
            let relocated_end = view.relocated_end(id).clamp(count.live_from, count.offsets.end);
            census.live.relocated += relocated_end - count.live_from;
            census.live.unrelocated += count.offsets.end - relocated_end;
            counts.push(count);
        }
        if holding.unread_bytes > 0 {
            holdings.insert(topic.id, holding);
        }
    }
    for (topic, bytes) in &view.schedule.counts().bytes_by_topic {
        holdings.entry(*topic).or_default().pending_bytes = *bytes;
    }
    census.applied = view.readable.end;
    census.topics = Arc::new(holdings);
    census.message_bytes = census.topics.values().map(Holding::bytes).sum();
    census.live.snapshot_bytes = snapshot_bytes(&view.catalog);
    if view.catalog.shard().format >= RELOCATION_LEVEL {
        let deletable = |it: &QueueCount| it.deletable_bytes(rules.when_full);
        census.deletable_bytes = counts.iter().map(deletable).sum();
        for topic in counts.chunk_by(|a, b| a.id.0 == b.id.0) {
            let young: u64 = topic.iter().map(|it| deletable(it) - it.stale_bytes).sum();
            let pending = census.topics.get(&topic[0].id.0).map_or(0, |it| it.pending_bytes);
            census.small_topics_bytes +=
                young.min((capacity / SMALL_TOPICS_DIVISOR).saturating_sub(pending));
        }
    } else {
        let Range { start: first_live, end: kept } = deletable_range(queues, &counts, rules)?;
        let freed = |offset| freed_before(view, offset);
        let pinned = freed(view.readable.end) - freed(first_live);
        let unread = census.message_bytes - view.schedule.counts().bytes;
        census.pinned_bytes = pinned.saturating_sub(unread);
        census.deletable_bytes = freed(kept) - freed(first_live);
    }
    census.live.bytes = census.message_bytes + census.pinned_bytes + census.live.snapshot_bytes;
    for names in view.segment_stats.iter().map(|it| it.remembered_names(rules.expiry.now_ms)) {
        census.live.bytes += names.bytes;
        census.live.name_index_bytes += NAME_INDEX_FACTOR * names.bytes;
    }
    Ok((census, counts))
}

/// The log offsets from the first unread record to the first that may not be deleted. Only a log that
/// cannot relocate needs this.
pub fn deletable_range(queues: &Queues, counts: &[QueueCount], rules: Rules) -> Result<Range<u64>> {
    let end = queues.view.readable.end;
    let mut stretch = end..end;
    for count in counts.iter().filter(|count| count.live_bytes > 0) {
        let first = queues.location(count.id, count.live_from)?;
        stretch.start = stretch.start.min(first.unwrap_or(end));
        if rules.when_full == WhenFull::Refuse {
            let young = queues.location(count.id, count.live_from.max(count.expired_end))?;
            stretch.end = stretch.end.min(young.unwrap_or(end));
        }
    }
    Ok(stretch)
}

fn count_queue(
    queues: &Queues,
    id: QueueId,
    readers: &[Reader],
    expired_end: u64,
    holding: &mut Holding,
) -> Result<QueueCount> {
    let offsets = queues.view.queue_offsets(id);
    let mut live_from = offsets.end;
    let mut live_bytes = 0;
    for reader in readers {
        let first = if reader.hold == Hold::WhileThereIsRoom { offsets.start } else { expired_end };
        let from = reader.offset(id).max(first);
        if from < offsets.end {
            let bytes = queues.bytes(id, from..offsets.end)?;
            *holding.unread_by_group.entry(reader.group.to_owned()).or_default() += bytes;
            live_from = live_from.min(from);
            live_bytes = live_bytes.max(bytes);
        }
    }
    holding.unread_bytes += live_bytes;
    let stale_bytes = queues.bytes(id, live_from..expired_end)?;
    let slowest = slowest(readers, id).map_or(u64::MAX, |(offset, _)| offset);
    Ok(QueueCount { id, offsets, expired_end, live_from, live_bytes, stale_bytes, slowest })
}

/// Finds the offset before which a queue's messages have expired. All that lies before the log offset
/// `expired_log_end` has expired, whatever time it claims.
fn find_expired_end(
    queues: &Queues,
    id: QueueId,
    expiry: Expiry,
    expired_log_end: u64,
) -> Result<u64> {
    let offsets = queues.view.queue_offsets(id);
    let mut end = offsets.start;
    queues.walk(id, offsets, |block| {
        let is_future = expiry.is_future(block.oldest_ms);
        if expiry.is_expired(block.newest_ms)
            || (is_future && block.greatest_location < expired_log_end)
        {
            end = block.offsets.end;
            Step::Next
        } else if is_future {
            Step::Next
        } else if expiry.is_expired(block.oldest_ms) {
            Step::Split
        } else {
            Step::Stop
        }
    })?;
    Ok(end)
}

fn snapshot_bytes(catalog: &Catalog) -> u64 {
    let size = |record| serde_json::to_vec(record).map_or(0, |json| json.len() as u64);
    catalog.snapshot().iter().map(|record| RECORD_HEADER_BYTES + size(record)).sum()
}

/// What a trim at a log offset would free if only pending messages were relocated.
pub fn freed_before(view: &StoreView, offset: u64) -> u64 {
    let ends =
        view.segment_stats.iter().skip(1).map(|next| next.start.offset).chain([view.readable.end]);
    let segments = view
        .segment_stats
        .iter()
        .zip(ends)
        .take_while(|(segment, _)| segment.start.offset < offset);
    let freed = segments.map(|(segment, end)| {
        (end.min(offset) - segment.start.offset).saturating_sub(segment.pending_bytes)
    });
    freed.sum()
}
