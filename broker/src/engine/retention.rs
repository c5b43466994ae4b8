//! Retention: deletes a prefix of the log, a bounded piece at a time, and never a waiting message.

use std::ops::ControlFlow;
use std::time::Duration;

use tminus_store::metadata::Metadata;
use tminus_store::{Error, Position, Result, Span, Store};
use tracing::{error, info};

use super::leader::Context;
use super::leases;
use super::parked::{park_again, with_parked};
use super::schedule_service::BATCH_BYTES;
use super::space::Space;
use super::unread::{Unread, oldest_unread};
use crate::config::WhenFull;

const PERIOD: Duration = Duration::from_secs(1);
/// How often to look while a trim is under way, or space is short.
const BUSY_PERIOD: Duration = Duration::from_millis(20);
const OFFSETS_PER_STEP: usize = 4096;

#[derive(Default)]
pub(super) struct Retention {
    phase: Phase,
    next_step: Duration,
    /// What the last restatement of the metadata took.
    metadata_bytes: u64,
    unread: Option<Unread>,
    /// While the same unread data holds everything up, every queue need not be read at each step.
    next_search: Duration,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    /// Copying the pending messages between `next` and the cut to the log's end.
    Carrying { cut: Position, next: u64 },
    /// Waiting for the log to be applied up to `until`, which leaves nothing pending before the cut.
    Carried { cut: Position, until: u64 },
    /// Waiting for the files before this offset to be deleted.
    Trimming(u64),
}

impl Retention {
    /// What keeps the oldest data from going early, while space is short.
    pub fn holder(&self) -> Option<&str> {
        self.unread.as_ref().map(|unread| unread.reason.as_str())
    }

    pub fn deadline(&self) -> Duration {
        self.next_step
    }

    pub fn step(&mut self, cx: &mut Context, space: &Space) -> Result<()> {
        let is_short = space.consumed_excess() > 0;
        if is_short {
            self.next_step = self.next_step.min(cx.now.steady + BUSY_PERIOD);
        }
        if cx.now.steady < self.next_step {
            return Ok(());
        }
        let pause = match self.advance(cx, space) {
            Err(cause @ Error::Io { .. }) => {
                error!("retention is held up: {cause}");
                PERIOD
            }
            Err(error) => return Err(error),
            Ok(phase) => {
                self.phase = phase;
                match phase {
                    Phase::Carrying { .. } => Duration::ZERO,
                    Phase::Idle if !is_short => PERIOD,
                    _ => BUSY_PERIOD,
                }
            }
        };
        self.next_step = cx.now.steady + pause;
        Ok(())
    }

    fn advance(&mut self, cx: &mut Context, space: &Space) -> Result<Phase> {
        let readable = cx.store.readable();
        Ok(match self.phase {
            Phase::Trimming(cut) if readable.start < cut || cx.store.has_trimmed_files() => {
                self.phase
            }
            Phase::Idle | Phase::Trimming(_) => {
                close_expired_segment(cx);
                match self.choose_cut(cx, space)? {
                    Some(cut) if live_before(cx.store, cut) == 0 => self.trim(cx, space, cut)?,
                    Some(cut) => Phase::Carrying { cut, next: readable.start },
                    None => Phase::Idle,
                }
            }
            Phase::Carrying { cut, next } => match carry(cx, next, cut.offset)? {
                Some(next) => Phase::Carrying { cut, next },
                None => Phase::Carried { cut, until: cx.proposals.end() },
            },
            Phase::Carried { until, .. } if readable.end < until => self.phase,
            Phase::Carried { cut, .. } if live_before(cx.store, cut) == 0 => {
                self.trim(cx, space, cut)?
            }
            Phase::Carried { .. } => {
                return Err(Error::Index("it lacks a pending message".to_owned()));
            }
        })
    }

    fn choose_cut(&mut self, cx: &Context, space: &Space) -> Result<Option<Position>> {
        let spans = cx.store.spans();
        let start = cx.store.readable().start;
        let consumed_needed = space.consumed_excess();
        let may_delete_unread = cx.settings.when_full == WhenFull::DeleteOldest;
        let unread_needed = if may_delete_unread { space.unread_excess() } else { 0 };
        if consumed_needed == 0 {
            self.unread = None;
        } else if self.unread.is_none() || cx.now.steady >= self.next_search {
            self.unread = oldest_unread(cx.store)?;
            self.next_search = cx.now.steady + PERIOD / 10;
        }
        let unread = self.unread.as_ref().map_or(u64::MAX, |unread| unread.location);

        // How many bytes of the log's start may go for the sake of a span and its successor.
        let allowance = |pair: &[Span]| match pair[0].stored_ms {
            Some((_, newest_ms)) if !is_expired(cx, newest_ms) => {
                if pair[1].start.offset <= unread { consumed_needed } else { unread_needed }
            }
            _ => u64::MAX,
        };
        let count = spans.windows(2).take_while(|pair| allowance(pair) > 0).count();
        let is_wanted = |pair: &&[Span]| {
            pair[0].live_bytes == 0 && pair[0].start.offset - start < allowance(pair)
        };
        let dead = spans.windows(2).take_while(is_wanted).count();

        // Copying pays only while half of what could go is dead. Each file that is carried also
        // costs a restatement, and without counting those, carrying could feed itself for ever.
        let live = spans[..count].iter().filter(|span| span.live_bytes > 0);
        let copied = self.metadata_bytes
            + live.map(|span| span.live_bytes + self.metadata_bytes).sum::<u64>();
        let pays = count > 0 && 2 * copied <= spans[count].start.offset - start;
        let frees_messages = spans[..dead].iter().any(|span| span.stored_ms.is_some());
        Ok((pays || frees_messages).then(|| spans[dead.max(1)].start))
    }

    fn trim(&mut self, cx: &mut Context, space: &Space, cut: Position) -> Result<Phase> {
        if leases::evict_before(cx, space, cut.offset)? {
            return Ok(Phase::Carried { cut, until: cx.proposals.end() });
        }
        let from = cx.proposals.end();
        cx.proposals
            .catalog()
            .restate()
            .into_iter()
            .for_each(|record| cx.proposals.write_metadata(record));
        cx.proposals.write_metadata(Metadata::Trim(cut));
        self.metadata_bytes = cx.proposals.end() - from;
        info!(
            bytes = cut.offset - cx.store.readable().start,
            start = cut.offset,
            "trimming the commit log"
        );
        Ok(Phase::Trimming(cut.offset))
    }
}

fn is_expired(cx: &Context, stored_ms: u64) -> bool {
    stored_ms.saturating_add(cx.settings.retention_ms) <= cx.now.wall_ms()
}

fn live_before(store: &Store, cut: Position) -> u64 {
    store
        .spans()
        .iter()
        .take_while(|span| span.start.offset < cut.offset)
        .map(|span| span.live_bytes)
        .sum()
}

/// A quiet broker would otherwise never fill its last file, and so never delete it.
fn close_expired_segment(cx: &mut Context) {
    let stored_ms = cx.store.spans().last().and_then(|span| span.stored_ms);
    if stored_ms.is_some_and(|(oldest_ms, _)| is_expired(cx, oldest_ms)) {
        cx.store.log_mut().close_segment();
        // Any record will do to begin the next file.
        cx.proposals.write_metadata(Metadata::Shard(cx.proposals.catalog().shard()));
    }
}

/// Copies about one batch of the messages pending from `from` on. Returns where to go on.
fn carry(cx: &mut Context, from: u64, cut: u64) -> Result<Option<u64>> {
    let (mut timers, mut bytes, mut visited, mut next) = (Vec::new(), 0, 0, None);
    cx.store.schedule_reader().by_location(from..cut, |offset, timer| {
        if bytes >= BATCH_BYTES || visited == OFFSETS_PER_STEP {
            next = Some(offset);
            return ControlFlow::Break(());
        }
        visited += 1;
        // A claimed message is leaving this stretch already.
        if let Some(timer) = timer.filter(|timer| !cx.proposals.is_claimed(timer.id)) {
            bytes += u64::from(timer.size);
            timers.push(timer);
        }
        ControlFlow::Continue(())
    })?;
    for timer in timers {
        with_parked(cx, timer, |cx, message| {
            park_again(cx, timer.topic, timer, (timer.due_ms, timer.level), message);
        })?;
    }
    Ok(next)
}
