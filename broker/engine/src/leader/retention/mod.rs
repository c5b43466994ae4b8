//! Retention: carries out a census's plan, a bounded piece in each turn.
//!
//! A trim has four steps. It states the queues' new [`starts`], and then has [`relocation`] copy all that
//! is retained before the trim point. It snapshots the metadata, unless the last snapshot lies after that
//! point. Then it writes the `Trim`. A change of leader can drop the work at any step, and nothing is lost.
//!
//! This folder may import the leader's `context`, `leases` and `schedule`, and the layers below `leader`.
//! Read `Retention::advance` in this file first.

pub(crate) mod relocation;
mod starts;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_store::metadata::{Metadata, Trim};
use tminus_store::{Error, Position, RELOCATION_LEVEL, Record, Result, SnapshotCursor, Store};
use tracing::{error, info, warn};

use self::relocation::Relocation;
use self::starts::Stated;
use super::context::Context;
use super::schedule::timer_ops::TimerOps;
use super::schedule::timers::EndedTimers;
use crate::space::plan::{Plan, Start};

const RETRY: Duration = Duration::from_secs(1);
/// How many turns of retention's records may be unapplied. Firings share their syncs, and wait for them.
const MAX_IN_FLIGHT: usize = 2;
/// A trim stops waiting for a replica that is copying the log once a send has waited this long for room.
const MAX_SEND_WAIT: Duration = Duration::from_secs(1);
/// After that, no trim waits for a replica for this long, or one that can never catch up would slow all
/// sends.
const NO_WAIT_PERIOD: Duration = Duration::from_secs(60);

/// The state of the running trim, if there is one.
#[derive(Default)]
pub(super) struct Retention {
    phase: Phase,
    /// The log's format level when the running trim was planned.
    format_level: u32,
    /// The queue starts of a level 1 trim. There the `Trim` itself deletes messages, so the starts are
    /// checked only when it is written.
    starts_at_trim: Vec<Start>,
    /// Where the log ended after each turn in which retention wrote, until that is applied.
    unapplied_ends: VecDeque<u64>,
    /// When the running trim began.
    began: Duration,
    copied_bytes: u64,
    /// After a failed read, no step is taken before this time.
    retry_at: Duration,
    /// Whether the next step can be taken at once.
    has_more: bool,
    /// When queues' starts may next be moved for expiry alone.
    next_expiry: Duration,
    no_wait_until: Duration,
    /// A relocation whose next batch is to be listed, until the replica hands it to a worker thread.
    job: Option<Box<Relocation>>,
    /// The timers and names that have changed since the relocation's current batch began to be listed.
    ended: EndedTimers,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// The plan's queue starts are being stated. The number says how many are done.
    Starting(Box<Plan>, usize),
    Relocating(Position, Box<Relocation>),
    /// A worker thread is listing the next batch of the relocation.
    Listing(Position),
    /// The metadata is being snapshotted. The number is the log offset at which the snapshot began.
    Snapshotting(Position, u64, SnapshotCursor),
    /// The trim waits for the log to be applied up to this offset, which leaves nothing pending before the
    /// trim point, and for replicas that still copy from before that point.
    Ready(Trim, u64),
    /// The trim waits for its records to be applied, and for the trimmed files to be deleted.
    Ending,
}

/// Who a trim affects: replicas that need it to wait, and sends that need it to hurry.
#[derive(Clone, Copy)]
pub(super) struct Waiters {
    /// The least log offset reached by a replica that is still copying the log, and gaining.
    pub copying_at: Option<u64>,
    /// When the send that has waited longest for room arrived.
    pub sends_since: Option<Duration>,
}

impl Retention {
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    /// How many bytes the running trim has written, or zero once the trimmed files are deleted.
    pub fn copied_bytes(&self, store: &Store) -> u64 {
        if self.has_ended(store) { 0 } else { self.copied_bytes }
    }

    fn has_ended(&self, store: &Store) -> bool {
        matches!(self.phase, Phase::Ending)
            && self.unapplied_ends.iter().all(|end| *end <= store.applied().offset)
            && !store.has_trimmed_files()
    }

    pub fn observe(&mut self, record: &Record) {
        if let Phase::Listing(point) | Phase::Relocating(point, _) = self.phase {
            let ended = record.ends().filter(|timer| timer.location < point.offset);
            ended.into_iter().for_each(|timer| self.ended.note(timer));
            self.ended.note_name(record);
        }
    }

    pub fn applied(&mut self) {
        self.has_more |= !self.is_idle();
    }

    pub fn is_expiry_due(&self, now: Duration) -> bool {
        now >= self.next_expiry
    }

    /// Begins to carry out a plan, which must have been requested while retention was idle.
    pub fn begin(&mut self, mut plan: Plan, now: Duration) {
        self.began = now;
        self.format_level = plan.format_level;
        self.starts_at_trim = match plan.format_level >= RELOCATION_LEVEL {
            true => Vec::new(),
            false => std::mem::take(&mut plan.starts),
        };
        self.phase = Phase::Starting(plan.into(), 0);
        self.has_more = true;
    }

    /// When the next step is due. Waiting for a job or a follower's status needs no deadline, since each of
    /// those brings a turn.
    pub fn deadline(&self) -> Option<Duration> {
        self.has_more.then_some(self.retry_at)
    }

    pub fn take_job(&mut self) -> Option<Box<Relocation>> {
        self.job.take()
    }

    pub fn finish_job(
        &mut self,
        relocation: Box<Relocation>,
        result: Result<()>,
        now: Duration,
    ) -> Result<()> {
        match self.phase {
            Phase::Listing(point) => {
                self.phase = Phase::Relocating(point, relocation);
                self.has_more = true;
                self.tolerate(result, now)
            }
            _ => Ok(()),
        }
    }

    fn tolerate(&mut self, result: Result<()>, now: Duration) -> Result<()> {
        if let Err(cause @ Error::Io { .. }) = result {
            error!("retention is held up: {cause}");
            self.retry_at = now + RETRY;
            return Ok(());
        }
        result
    }

    pub fn step(
        &mut self,
        cx: &mut Context,
        timer_ops: &mut TimerOps,
        waiters: Waiters,
    ) -> Result<()> {
        if cx.now.steady < self.retry_at {
            return Ok(());
        }
        self.unapplied_ends.retain(|end| *end > cx.store.applied().offset);
        self.has_more = false;
        if self.unapplied_ends.len() < MAX_IN_FLIGHT {
            let from = cx.proposals.end();
            let result = self.advance(cx, timer_ops, waiters);
            if cx.proposals.end() > from {
                self.unapplied_ends.push_back(cx.proposals.end());
                self.copied_bytes += if self.is_idle() { 0 } else { cx.proposals.end() - from };
            }
            self.tolerate(result, cx.now.steady)?;
        }
        Ok(())
    }

    fn advance(
        &mut self,
        cx: &mut Context,
        timer_ops: &mut TimerOps,
        waiters: Waiters,
    ) -> Result<()> {
        // A running job is waited for, so that its result cannot be taken for a later trim's.
        let is_running = !matches!(self.phase, Phase::Idle | Phase::Listing(_));
        if is_running && self.format_level != cx.format_level() {
            self.phase = Phase::Ending;
        }
        self.has_more = matches!(
            self.phase,
            Phase::Starting(..) | Phase::Relocating(..) | Phase::Snapshotting(..)
        );
        match &mut self.phase {
            Phase::Idle => self.close_expired_file(cx),
            Phase::Starting(plan, done) => {
                let end = plan.starts.len().min(*done + starts::SLICE);
                match starts::state(cx, &plan.starts[*done..end])? {
                    Stated::NotYet => {}
                    Stated::Outdated => self.phase = Phase::Ending,
                    Stated::Done if end < plan.starts.len() => *done = end,
                    Stated::Done => self.phase = after_starts(cx, std::mem::take(plan)),
                }
                self.next_expiry =
                    cx.now.steady + Duration::from_millis(cx.settings.retention_ms / 16);
            }
            Phase::Relocating(point, relocation) => {
                let point = *point;
                let from = cx.proposals.end();
                relocation.batch.copy(cx, timer_ops, &self.ended)?;
                cx.metrics.relocated_bytes.fetch_add(cx.proposals.end() - from, Relaxed);
                if relocation.batch.is_empty() {
                    self.ended = EndedTimers::default();
                }
                if relocation.batch.is_empty() && relocation.is_all_listed() {
                    self.phase = after_relocation(cx, point);
                } else if relocation.batch.is_empty() {
                    let listing = Phase::Listing(point);
                    if let Phase::Relocating(_, job) = std::mem::replace(&mut self.phase, listing) {
                        self.job = Some(job);
                    }
                }
            }
            Phase::Listing(..) => {}
            Phase::Snapshotting(point, began, cursor) => {
                let mut records = Vec::new();
                let next =
                    cx.proposals.catalog().snapshot_slice(std::mem::take(cursor), &mut records);
                records.into_iter().for_each(|it| cx.proposals.write(&Record::Metadata(it)));
                cx.proposals.may_close_entry();
                match next {
                    Some(next) => *cursor = next,
                    None => self.phase = ready(cx, *point, *began),
                }
            }
            &mut Phase::Ready(trim, until) => {
                if cx.store.applied().offset >= until
                    && !self.waits_for_copy(cx, trim.point, waiters)
                {
                    match starts::state(cx, &self.starts_at_trim)? {
                        Stated::NotYet => self.has_more = true,
                        Stated::Outdated => self.phase = Phase::Ending,
                        Stated::Done => self.trim(cx, trim)?,
                    }
                }
            }
            Phase::Ending => {
                if self.has_ended(cx.store) {
                    cx.space.note_trim(self.copied_bytes, cx.now.steady - self.began);
                    self.phase = Phase::Idle;
                    self.copied_bytes = 0;
                }
            }
        }
        Ok(())
    }

    /// Whether the trim should wait for a replica that is behind the trim point, and would otherwise have
    /// to begin its copy of the log again.
    fn waits_for_copy(&mut self, cx: &Context, point: Position, waiters: Waiters) -> bool {
        let now = cx.now.steady;
        if now < self.no_wait_until || waiters.copying_at.is_none_or(|at| at >= point.offset) {
            return false;
        }
        if waiters.sends_since.is_some_and(|since| now >= since + MAX_SEND_WAIT) {
            warn!("sends need room, so trims no longer wait for a replica that is copying the log");
            self.no_wait_until = now + NO_WAIT_PERIOD;
        }
        now >= self.no_wait_until
    }

    fn trim(&mut self, cx: &mut Context, trim: Trim) -> Result<()> {
        let mut segments =
            cx.store.segment_stats().iter().take_while(|it| it.start.offset < trim.point.offset);
        if segments.any(|segment| segment.pending_bytes > 0) {
            return Err(Error::Index("it lacks a pending message".to_owned()));
        }
        let bytes = trim.point.offset - cx.store.start().offset;
        info!(
            bytes,
            copied = self.copied_bytes,
            start = trim.point.offset,
            "trimming the commit log"
        );
        cx.proposals.write_metadata(Metadata::Trim(trim));
        self.phase = Phase::Ending;
        Ok(())
    }

    /// Closes the last segment once it holds an expired message. A quiet broker would otherwise never fill
    /// that segment, and so never delete it.
    fn close_expired_file(&mut self, cx: &mut Context) {
        let stored = cx.store.segment_stats().last().and_then(|segment| segment.stored);
        if self.unapplied_ends.is_empty()
            && stored.is_some_and(|it| cx.expiry.is_expired(it.oldest_ms))
        {
            close_file(cx);
        }
    }
}

fn close_file(cx: &mut Context) {
    cx.store.log_mut().close_segment();
    // Any record will do to begin the next segment.
    cx.proposals.write_metadata(Metadata::Shard(cx.proposals.catalog().shard()));
}

fn after_starts(cx: &mut Context, plan: Plan) -> Phase {
    if plan.closes_file {
        close_file(cx);
    }
    match plan.trim_point.zip(plan.view) {
        Some((point, view)) => Phase::Relocating(
            point,
            Relocation::new(
                view,
                point.offset,
                plan.relocations,
                cx.settings.store.segment_bytes,
                cx.now.wall_ms(),
            )
            .into(),
        ),
        None => Phase::Ending,
    }
}

fn after_relocation(cx: &Context, point: Position) -> Phase {
    match cx.store.snapshot_at().filter(|at| *at >= point.offset) {
        Some(at) => ready(cx, point, at),
        None => Phase::Snapshotting(point, cx.proposals.end(), SnapshotCursor::default()),
    }
}

fn ready(cx: &Context, point: Position, snapshot_at: u64) -> Phase {
    let snapshot_at = (cx.format_level() >= RELOCATION_LEVEL).then_some(snapshot_at);
    Phase::Ready(Trim { point, snapshot_at }, cx.proposals.end())
}
