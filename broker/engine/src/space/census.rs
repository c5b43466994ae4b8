//! Taking the census, which finds what data is live, and who holds it. Every replica takes one now and
//! then, on a worker thread, since a census looks at every queue. The leader's census also plans the next
//! trim.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tminus_store::{Error, Result, Store, StoreView};
use tracing::warn;

use super::blocks::Summaries;
use super::counts::{Census, Rules, count};
use super::plan::{self, Plan, PlanRequest};
use crate::expiry::Expiry;
use crate::settings::Settings;

/// The pause after a census, and what each unit of its work adds to that. A unit is about a tenth of
/// a microsecond, so censuses take a few percent of a core, and at most half while sends wait.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_micros(3));
const URGENT_PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_nanos(100));
/// Looking at a queue, a topic or a group costs about as much as reading this many entries.
const ITEM_WORK: u64 = 16;
/// Even a store that has not changed is looked at again, since its messages expire.
const IDLE_PAUSE: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);

/// A census, to run on a worker thread.
pub struct CensusJob {
    view: StoreView,
    summaries: Summaries,
    rules: Rules,
    capacity: u64,
    plan_request: Option<PlanRequest>,
}

/// The result of a [`CensusJob`], with the summaries that the next one will use again.
pub struct CensusDone {
    summaries: Summaries,
    log_start: u64,
    work: u64,
    result: Result<(Census, Option<Plan>)>,
}

impl CensusJob {
    pub fn run(self) -> CensusDone {
        let Self { view, mut summaries, rules, capacity, plan_request } = self;
        let items =
            view.queue_ids().len() + view.catalog.topics().len() + view.catalog.groups().len();
        let work = Cell::new(items as u64 * ITEM_WORK);
        let found = summaries.refresh(&view, capacity / 16, &work).and_then(|queues| {
            let (census, counts) = count(&queues, rules, capacity)?;
            let plan = plan_request.map(|it| plan::make(&queues, rules, it, &census, counts));
            Ok((census, plan.transpose()?.flatten()))
        });
        let log_start = view.readable.start;
        let result = found.map(|(census, plan)| (census, plan.map(|plan| plan.with_view(view))));
        CensusDone { summaries, log_start, work: work.get(), result }
    }
}

/// Decides when a replica takes its next census, and keeps the last.
pub struct CensusTaker {
    /// The queues' summaries, or `None` while a running census has them.
    summaries: Option<Summaries>,
    last: Option<Arc<Census>>,
    /// When the last census ended, and what it cost. `None` before the first.
    ended: Option<(Duration, u32)>,
    /// How far the log was applied when the last census began.
    began_at_offset: u64,
    was_urgent: bool,
}

impl CensusTaker {
    pub fn new() -> Self {
        Self {
            summaries: Some(Summaries::default()),
            last: None,
            ended: None,
            began_at_offset: 0,
            was_urgent: false,
        }
    }

    pub fn last(&self) -> Option<&Arc<Census>> {
        self.last.as_ref()
    }

    /// When the next census is due. `is_urgent` says that sends or a trim wait for it.
    pub fn deadline(
        &self,
        store: &Store,
        settings: &Settings,
        is_urgent: bool,
    ) -> Option<Duration> {
        if self.summaries.is_none() || !store.is_complete() {
            return None;
        }
        let Some((ended, work)) = self.ended else { return Some(Duration::ZERO) };
        let pause = |(least, per_unit): (Duration, Duration)| least + per_unit * work;
        let has_changed = store.applied().offset != self.began_at_offset;
        let idle_pause = Duration::from_millis(settings.retention_ms / 16);
        Some(match () {
            () if is_urgent && (has_changed || !self.was_urgent) => ended + pause(URGENT_PAUSE),
            () if is_urgent || has_changed => ended + pause(PAUSE),
            () => ended + pause(PAUSE).max(idle_pause.clamp(IDLE_PAUSE.start, IDLE_PAUSE.end)),
        })
    }

    /// Begins a census. Call this only once the deadline has come.
    pub fn begin(
        &mut self,
        store: &Store,
        settings: &Settings,
        expiry: Expiry,
        capacity: u64,
        is_urgent: bool,
        plan_request: Option<PlanRequest>,
    ) -> CensusJob {
        self.began_at_offset = store.applied().offset;
        self.was_urgent = is_urgent;
        CensusJob {
            view: store.view(),
            summaries: self.summaries.take().unwrap_or_default(),
            rules: Rules {
                expiry,
                keeps_unread: settings.keep_unread,
                when_full: settings.when_full,
            },
            capacity,
            plan_request,
        }
    }

    /// Returns the new census and its plan, or `None` if the census has failed and must be taken again.
    pub fn finish(
        &mut self,
        done: CensusDone,
        store: &Store,
        now: Duration,
    ) -> Result<Option<(Arc<Census>, Option<Plan>)>> {
        self.summaries = Some(done.summaries);
        self.ended = Some((now, done.work.try_into().unwrap_or(u32::MAX)));
        match done.result {
            Ok((census, plan)) => return Ok(Some((self.last.insert(census.into()).clone(), plan))),
            // A trim has removed entries that the census was reading.
            Err(Error::Index(_)) if store.start().offset > done.log_start => {}
            Err(cause @ Error::Io { .. }) => warn!("will count the live data again: {cause}"),
            Err(error) => return Err(error),
        }
        self.began_at_offset = 0;
        Ok(None)
    }
}
