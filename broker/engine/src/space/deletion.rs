//! Choosing the unread messages that must go, when live data leaves a send no headroom.

use tminus_store::{RELOCATION_LEVEL, Result};

use super::blocks::Queues;
use super::counts::{Census, QueueCount, Rules, deletable_range, freed_before};
use super::usage::Usage;
use crate::settings::WhenFull;

/// The headroom that a send needs, and lacks or nearly lacks. A plan serves the greatest shortage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage {
    pub wanted_headroom: u64,
    /// Whether the sender's topic holds much of the disk in pending messages, which cannot be deleted. Such
    /// a topic is refused before the topics that hold little lose young messages for its sake.
    pub spares_small_topics: bool,
}

/// Whether unread data should be deleted now. It goes a little before a send would be refused, so that no
/// send has to wait for the deletion.
pub fn is_due(headroom: i64, wanted_headroom: u64, capacity: u64) -> bool {
    headroom < (wanted_headroom + capacity / 64) as i64
}

/// How much of the deletable data is worth deleting. The last of it would gain next to nothing, and
/// may be somebody's only dead letter.
pub fn worthwhile_bytes(census: &Census, shortage: Shortage, capacity: u64) -> u64 {
    let spared = if shortage.spares_small_topics { census.small_topics_bytes } else { 0 };
    census.deletable_bytes.saturating_sub(spared + capacity / 256)
}

/// How many bytes of unread data should go.
pub fn excess(usage: Usage, shortage: Shortage, census: &Census) -> u64 {
    let wanted_headroom = shortage.wanted_headroom;
    let lacking = (wanted_headroom + usage.capacity / 32) as i64 - usage.headroom();
    match is_due(usage.headroom(), wanted_headroom, usage.capacity) {
        true => worthwhile_bytes(census, shortage, usage.capacity).min(lacking as u64),
        false => 0,
    }
}

/// Moves queues' `live_from` past about `excess` bytes. Returns how many bytes that was.
pub fn choose(
    queues: &Queues,
    rules: Rules,
    census: &Census,
    counts: &mut [QueueCount],
    excess: u64,
) -> Result<u64> {
    if excess == 0 {
        return Ok(0);
    }
    if queues.view.catalog.shard().format < RELOCATION_LEVEL {
        return from_log_start(queues, rules, counts, excess);
    }
    let mut deleted = from_largest_topics(queues, census, counts, WhenFull::Refuse, excess)?;
    if deleted < excess && rules.when_full == WhenFull::DeleteOldest {
        deleted += from_largest_topics(queues, census, counts, rules.when_full, excess - deleted)?;
    }
    Ok(deleted)
}

/// Shrinks the topics that hold most to one common size, as far as `when_full` lets their messages go. Each
/// queue of a topic gives up the same share.
fn from_largest_topics(
    queues: &Queues,
    census: &Census,
    counts: &mut [QueueCount],
    when_full: WhenFull,
    excess: u64,
) -> Result<u64> {
    let mut topics = Vec::new();
    for topic in counts.chunk_by_mut(|a, b| a.id.0 == b.id.0) {
        let pending = census.topics.get(&topic[0].id.0).map_or(0, |it| it.pending_bytes);
        let held = pending + topic.iter().map(|count| count.live_bytes).sum::<u64>();
        let deletable = topic.iter().map(|count| count.deletable_bytes(when_full)).sum::<u64>();
        topics.extend((deletable > 0).then_some((held, deletable, topic)));
    }
    let above = |size: u64, held: u64, deletable: u64| held.saturating_sub(size).min(deletable);
    let mut size = 0;
    let mut too_large = census.message_bytes + 1;
    while too_large - size > 1 {
        let middle = size.midpoint(too_large);
        let freed = topics.iter().map(|(held, deletable, _)| above(middle, *held, *deletable));
        if freed.sum::<u64>() >= excess { size = middle } else { too_large = middle }
    }

    let mut deleted = 0;
    for (held, deletable, topic) in topics {
        let share = above(size, held, deletable) as f64 / deletable as f64;
        // Whole messages go, so a queue that gives more than its share spares the next.
        let mut owed = 0.0;
        for count in topic {
            let most = count.deletable_bytes(when_full);
            owed += most as f64 * share;
            let wanted = most.min(owed.round() as u64).min(excess.saturating_sub(deleted));
            let (end, bytes) =
                queues.take_bytes(count.id, count.live_from..count.offsets.end, wanted)?;
            count.live_from = end;
            count.live_bytes -= bytes;
            count.stale_bytes = count.stale_bytes.saturating_sub(bytes);
            owed -= bytes as f64;
            deleted += bytes;
        }
    }
    Ok(deleted)
}

/// Deletes the log's first segments, whichever topics they hold. A log that cannot relocate has no other
/// way.
fn from_log_start(
    queues: &Queues,
    rules: Rules,
    counts: &mut [QueueCount],
    excess: u64,
) -> Result<u64> {
    let view = queues.view;
    let stretch = deletable_range(queues, counts, rules)?;
    let freed =
        |offset| freed_before(view, offset).saturating_sub(freed_before(view, stretch.start));
    let points = view
        .segment_stats
        .iter()
        .map(|segment| segment.start.offset)
        .filter(|it| *it <= stretch.end);
    let points = Vec::from_iter(points);
    let enough = points.partition_point(|point| freed(*point) < excess);
    let Some(&point) = points.get(enough).or(points.last()) else { return Ok(0) };
    for count in counts {
        count.live_from = queues.end_before(count.id, count.live_from..count.offsets.end, point)?;
    }
    Ok(freed(point))
}
