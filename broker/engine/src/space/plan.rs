//! Planning a trim from a census: where the trim point is, which messages go, and which are relocated.

use std::collections::BTreeSet;
use std::ops::Range;

use tminus_store::{Position, QueueId, RELOCATION_LEVEL, Result, StoreView, TopicId};

use super::blocks::{Queues, Step};
use super::counts::{Census, QueueCount, Rules};
use super::deletion::{self, Shortage};
use super::usage::Usage;

/// What the leader asks of a census.
#[derive(Clone, Copy)]
pub struct PlanRequest {
    /// The leader's usage. The census replaces its `live` part.
    pub usage: Usage,
    /// The capacity of the smallest voter. Dead data is trimmed early for that voter's sake too.
    pub smallest_capacity: u64,
    /// What the file system has left. The capacity is no limit on copying: it may have been lowered
    /// to less than the log holds, and only trims can mend that.
    pub free_bytes: u64,
    /// The room that a waiting send needs.
    pub wanted_room: u64,
    /// The shortage that a send has met, and the capacity that unread data may be deleted to fit.
    pub shortage: Option<(Shortage, u64)>,
    /// Whether to move queues' starts past what has expired even if no trim comes of it.
    pub is_expiry_due: bool,
    /// The offset of damage that trims are to pass.
    pub damaged_at: Option<u64>,
}

/// A queue's new start.
pub struct Start {
    pub queue: QueueId,
    pub offset: u64,
    /// The messages before this offset have outlived the retention time.
    pub expired_end: u64,
    /// The offset of the queue's slowest reader. If a reader has since fallen behind both this and the new
    /// start, the plan is out of date.
    pub slowest: u64,
}

/// What retention is to do: move some queues' starts, relocate messages, and trim the log.
#[derive(Default)]
pub struct Plan {
    pub format_level: u32,
    /// The new starts, sorted by queue.
    pub starts: Vec<Start>,
    pub trim_point: Option<Position>,
    /// Ranges of queue offsets that hold every retained message before the trim point, and some others.
    pub relocations: Vec<(QueueId, Range<u64>)>,
    /// Whether to close the log's last segment: what must go lies there, and a trim cannot take an open
    /// one.
    pub closes_file: bool,
    /// The view that the plan was made from, which is kept only if there is a trim point.
    pub view: Option<StoreView>,
}

impl Plan {
    pub fn with_view(self, view: StoreView) -> Self {
        Self { view: self.trim_point.map(|_| view), ..self }
    }
}

/// One queue, and what the plan has decided for it so far.
struct Fate {
    count: QueueCount,
    /// The messages before this offset go in any case.
    least_start: u64,
    /// The messages from this offset on are relocated if they lie before the trim point.
    kept_from: u64,
}

/// Makes a plan, or returns `None` if there is nothing to do.
pub fn make(
    queues: &Queues,
    rules: Rules,
    plan_request: PlanRequest,
    census: &Census,
    mut counts: Vec<QueueCount>,
) -> Result<Option<Plan>> {
    let view = queues.view;
    let relocates = view.catalog.shard().format >= RELOCATION_LEVEL;
    let mut usage = plan_request.usage;
    usage.live = census.live;

    let unread_from = Vec::from_iter(counts.iter().map(|count| count.live_from));
    let deleted = match plan_request.shortage {
        Some((shortage, capacity)) => {
            let excess = deletion::excess(usage.with_capacity(capacity), shortage, census);
            deletion::choose(queues, rules, census, &mut counts, excess)?
        }
        None => 0,
    };
    usage.live.bytes = usage.live.bytes.saturating_sub(deleted);
    // Without stated starts, only the trim itself deletes anything.
    let must_free =
        (!relocates && deleted > 0).then(|| usage.used.log.saturating_sub(usage.live.bytes));
    let wanted = must_free.max(wanted_bytes(
        usage,
        plan_request.smallest_capacity,
        plan_request.wanted_room,
    ));

    let spared = match relocates && wanted.is_some() {
        true => small_topics(queues, &counts, usage.capacity.min(plan_request.smallest_capacity))?,
        false => BTreeSet::new(),
    };
    let fate = |(count, unread_from): (QueueCount, u64)| {
        let is_deleted_from = count.live_from > unread_from;
        let least_start =
            if is_deleted_from { count.live_from } else { count.live_from.min(count.expired_end) };
        let keeps_consumed = wanted.is_none() || spared.contains(&count.id.0);
        Fate {
            kept_from: if keeps_consumed { least_start } else { count.live_from },
            least_start,
            count,
        }
    };
    let fates = Vec::from_iter(counts.into_iter().zip(unread_from).map(fate));

    let mut plan = Plan { format_level: view.catalog.shard().format, ..Plan::default() };
    let points = TrimPoints {
        queues,
        fates: &fates,
        usage,
        free_bytes: plan_request.free_bytes,
        relocates,
        now_ms: rules.expiry.now_ms,
    };
    let segment_count = match (wanted, plan_request.damaged_at.filter(|_| relocates)) {
        (Some(wanted), _) => points.to_make_room(wanted, &mut plan.closes_file)?,
        (None, Some(offset)) => points.towards(offset, &mut plan.closes_file)?,
        (None, None) => points.of_expired(rules.expiry.count_expired(&view.segment_stats))?,
    };
    plan.trim_point = (segment_count > 0).then(|| view.segment_stats[segment_count].start);
    if plan.trim_point.is_some() || (relocates && (deleted > 0 || plan_request.is_expiry_due)) {
        fates.iter().try_for_each(|fate| add_queue(&mut plan, queues, fate, relocates))?;
    }
    Ok((plan.trim_point.is_some() || !plan.starts.is_empty() || plan.closes_file).then_some(plan))
}

/// How many bytes an early trim should free, if one is needed.
pub fn wanted_bytes(usage: Usage, smallest_capacity: u64, wanted_room: u64) -> Option<u64> {
    // There is no use in deleting consumed data for a replica that the live data has outgrown.
    let smallest = Some(usage.with_capacity(smallest_capacity)).filter(|it| it.headroom() > 0);
    let short = smallest.into_iter().chain([usage]).find(|it| it.should_reclaim(wanted_room))?;
    let lacking = short.reclaim_below().max(wanted_room as i64) - short.room();
    Some(lacking as u64 + short.capacity / 32)
}

/// Finds the topics that hold so little that even their consumed messages are relocated. Those messages
/// then stay for the retention time, however fast other topics turn the disk over.
fn small_topics(
    queues: &Queues,
    counts: &[QueueCount],
    capacity: u64,
) -> Result<BTreeSet<TopicId>> {
    let mut sizes = Vec::new();
    for topic in counts.chunk_by(|a, b| a.id.0 == b.id.0) {
        let bytes = topic.iter().map(|count| queues.bytes(count.id, count.offsets.clone()));
        sizes.push((bytes.sum::<Result<u64>>()?, topic[0].id.0));
    }
    sizes.sort_unstable();
    let mut total = 0;
    let fits = |(bytes, _): &(u64, TopicId)| {
        total += bytes;
        *bytes <= capacity / 1024 && total <= capacity / 256
    };
    Ok(sizes.into_iter().take_while(fits).map(|(_, topic)| topic).collect())
}

fn add_queue(plan: &mut Plan, queues: &Queues, fate: &Fate, relocates: bool) -> Result<()> {
    let QueueCount { id, ref offsets, expired_end, slowest, .. } = fate.count;
    let trim_offset = plan.trim_point.map_or(0, |point| point.offset);
    let (start, old_start) = match relocates {
        true => (
            queues.end_before(id, fate.least_start..fate.kept_from, trim_offset)?,
            queues.view.catalog.stated_offsets(id).start,
        ),
        false => (queues.end_before(id, offsets.clone(), trim_offset)?, offsets.start),
    };
    if start > old_start {
        plan.starts.push(Start { queue: id, offset: start, expired_end, slowest });
    }
    queues.walk_before(id, start..offsets.end, trim_offset, |block| {
        match plan.relocations.last_mut() {
            Some((queue, last)) if *queue == id && last.end == block.offsets.start => {
                last.end = block.offsets.end
            }
            _ => plan.relocations.push((id, block.offsets.clone())),
        }
        Step::Next
    })
}

/// Chooses how many of the log's first segments a trim takes.
struct TrimPoints<'a> {
    queues: &'a Queues<'a>,
    fates: &'a [Fate],
    usage: Usage,
    free_bytes: u64,
    relocates: bool,
    now_ms: u64,
}

/// What a trim of the log's first `segments` segments would remove, and what it would copy.
#[derive(Clone, Copy)]
struct TrimPoint {
    segments: usize,
    removed: u64,
    copied: u64,
}

impl TrimPoints<'_> {
    /// The most that one trim may copy.
    fn budget(&self) -> u64 {
        let free = self.free_bytes.saturating_sub(self.usage.live.snapshot_bytes);
        self.usage.relocation_bytes().min(free)
    }

    /// The possible trim points within the first `count` segments, the nearest first.
    fn candidates(&self, count: usize) -> Result<Vec<TrimPoint>> {
        let view = self.queues.view;
        let Some(horizon) = view.segment_stats.get(count).filter(|_| count > 0) else {
            return Ok(Vec::new());
        };
        let segment_of =
            |location| view.segment_stats.partition_point(|it| it.start.offset <= location) - 1;
        let mut queued = vec![0; count];
        for Fate { count: QueueCount { id, offsets, .. }, kept_from, .. } in self.fates {
            self.queues.walk_before(
                *id,
                *kept_from..offsets.end,
                horizon.start.offset,
                |block| {
                    let at = segment_of(block.least_location);
                    if at != segment_of(block.greatest_location) {
                        return Step::Split;
                    }
                    queued[at] += block.bytes;
                    Step::Next
                },
            )?;
        }
        let mut points = Vec::new();
        let mut copied = 0;
        for (at, bytes) in queued.into_iter().enumerate() {
            if bytes > 0 && !self.relocates {
                break;
            }
            let segment = &view.segment_stats[at];
            copied += bytes + segment.pending_bytes + segment.remembered_names(self.now_ms).bytes;
            let removed = view.segment_stats[at + 1].start.offset - view.readable.start;
            points.push(TrimPoint { segments: at + 1, removed, copied });
        }
        Ok(points)
    }

    /// How many segments to trim to free `wanted` bytes. While room is short, a trim goes on whether or not
    /// it pays, since the dead data lies further on.
    fn to_make_room(&self, wanted: u64, closes_file: &mut bool) -> Result<usize> {
        let view = self.queues.view;
        let budget = self.budget();
        let closed = view.segment_stats.len().saturating_sub(1);
        let reach = view.readable.start + wanted + budget;
        let count =
            view.segment_stats.partition_point(|segment| segment.start.offset < reach).min(closed);
        let mut chosen = TrimPoint { segments: 0, removed: 0, copied: 0 };
        for point in self.candidates(count)?.into_iter().take_while(|point| point.copied <= budget)
        {
            if chosen.removed - chosen.copied < wanted {
                chosen = point;
            }
        }
        let last_bytes =
            view.segment_stats.last().map_or(0, |last| view.readable.end - last.start.offset);
        *closes_file = chosen.segments == closed
            && chosen.removed - chosen.copied < wanted
            && last_bytes >= self.usage.capacity / 128;
        Ok(chosen.segments)
    }

    /// How many segments one trim can take on the way to, and including, the one that holds a damaged
    /// offset.
    fn towards(&self, damaged_at: u64, closes_file: &mut bool) -> Result<usize> {
        let view = self.queues.view;
        let budget = self.budget();
        let wanted =
            view.segment_stats.partition_point(|segment| segment.start.offset <= damaged_at);
        let reach = view
            .segment_stats
            .partition_point(|segment| segment.start.offset <= view.readable.start + budget);
        *closes_file = wanted == view.segment_stats.len();
        let points =
            self.candidates(wanted.min(reach).min(view.segment_stats.len().saturating_sub(1)))?;
        Ok(points.partition_point(|point| point.copied <= budget))
    }

    /// How many of the first `count` segments, which have expired, are worth trimming. With room to spare,
    /// copying pays only if it frees as much again. Otherwise each lap would make the next one due, and an
    /// idle broker would never rest.
    fn of_expired(&self, count: usize) -> Result<usize> {
        let points = self.candidates(count)?;
        let budget = self.budget();
        let gain = |point: &TrimPoint| {
            // A lap needs one snapshot of the metadata, but at level 1 each of its trims needs one.
            let snapshots = if self.relocates { 1 } else { 1 + 2 * point.copied / budget.max(1) };
            point.removed as i64
                - 2 * (point.copied + snapshots * self.usage.live.snapshot_bytes) as i64
        };
        if let Some(best) =
            points.iter().max_by_key(|point| gain(point)).filter(|point| gain(point) >= 0)
        {
            return Ok(points[..best.segments].partition_point(|point| point.copied <= budget));
        }
        let free = points.partition_point(|point| point.copied == 0);
        let has_messages =
            self.queues.view.segment_stats[..free].iter().any(|segment| segment.stored.is_some());
        Ok(if has_messages { free } else { 0 })
    }
}
