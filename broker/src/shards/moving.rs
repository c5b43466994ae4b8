//! Making the calls that the [`Mover`] asks for, while this replica leads.

use std::sync::Arc;
use std::time::Duration;

use tminus_engine::api::{Answer, LeaderCall, LocalCall, MoveStep, ReadCall, Refusal};
use tminus_engine::moves::owners::Orphans;
use tminus_engine::moves::{Mover, Source, Step};
use tminus_store::NAME_LEVEL;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Shards;

/// The pause when there is nothing to move, and after a failure.
const POLL: Duration = Duration::from_millis(200);
/// The pause after a target has declined some messages, since each try writes to both logs.
const DECLINED_PAUSE: Duration = Duration::from_secs(1);
const REPEAT_PAUSE: Duration = Duration::from_millis(20);
const ORPHANS_PERIOD: Duration = Duration::from_secs(20);
const FEATURE: &str = "moving messages between shards";

impl Shards {
    pub async fn keep_moving(self: Arc<Self>) {
        let began = Instant::now();
        let mover = Arc::new(Mutex::new(Mover::new(self.own.clone())));
        let mut has_failed = false;
        let mut last_step = None;
        while !self.list().is_empty() {
            let stepped = match self.leads().await {
                true => self.step(&mover, &mut last_step, began.elapsed()).await,
                false => Ok(POLL),
            };
            match (&stepped, has_failed) {
                (Err(refusal), false) => {
                    warn!("cannot move messages to another shard, and trying again: {refusal}")
                }
                (Ok(_), true) => info!("moves to other shards are no longer held up"),
                _ => {}
            }
            has_failed = stepped.is_err();
            let pause = stepped.unwrap_or(POLL);
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    pub(super) async fn leads(&self) -> bool {
        matches!(self.engine.call(LocalCall::VersionIfLeading, ()).await, Ok(Some(_)))
    }

    /// Takes the mover's next step. Returns how long to pause before another.
    async fn step(
        &self,
        mover: &Arc<Mutex<Mover>>,
        last_step: &mut Option<MoveStep>,
        now: Duration,
    ) -> Answer<Duration> {
        let shards = self.list();
        let is_first = self.is_first();
        let is_draining = self.own().is_some_and(|own| own.draining);
        let now_ms = self.engine.call(ReadCall::Snapshot, ()).await?.now_ms;
        let source = self
            .engine
            .inspect(move |store| Source::new(store, is_first, is_draining, now_ms))
            .await?;
        // A drain is asked for, but nobody asks for slots to be spread, so that waits for this log's format level.
        if source.format_level < NAME_LEVEL && !is_draining {
            return Ok(POLL);
        }
        let mut locked = mover.clone().lock_owned().await;
        let step = match self.engine.read(move || locked.next(&source, &shards, now)).await? {
            None => return Ok(POLL),
            Some(Step::Own(step)) => step,
            Some(Step::Begin { to, step }) => {
                self.check_format_level(NAME_LEVEL, FEATURE).await?;
                // What is frozen or held cannot be used until the target has answered, so the target must be well.
                let target = self.ask(&to, LeaderCall::Describe, ()).await?;
                if target.disk.is_full() {
                    return Err(Refusal::Unavailable(format!(
                        "the disk of the shard {to} is full"
                    )));
                }
                step
            }
            Some(Step::Offer { to, offer }) => {
                let taking = self.ask(&to, LeaderCall::Take, offer).await?;
                let Some(step) = mover.lock().await.offered(taking) else {
                    return Ok(Duration::ZERO);
                };
                step
            }
        };
        let is_declined = matches!(&step, MoveStep::End { taking, .. } if !taking.is_accepted);
        // The same step again means that the last had no effect, and that something else must happen first.
        let pause = if last_step.replace(step.clone()).as_ref() == Some(&step) {
            REPEAT_PAUSE
        } else {
            Duration::ZERO
        };
        self.engine.call(LeaderCall::MoveStep, step).await?;
        Ok(if is_declined { DECLINED_PAUSE } else { pause })
    }

    /// On the first shard, takes back the slots whose owner has gone for good.
    pub async fn keep_adopting(self: Arc<Self>) {
        let began = Instant::now();
        let mut orphans = Orphans::default();
        while self.is_first() && !self.list().is_empty() {
            sleep(ORPHANS_PERIOD).await;
            // A shard that does not answer may have any slot.
            if self.leads().await && self.adopt(&mut orphans, began.elapsed()).await.is_err() {
                orphans = Orphans::default();
            }
        }
    }

    async fn adopt(&self, orphans: &mut Orphans, now: Duration) -> Answer<()> {
        let mut tables = Vec::new();
        for shard in self.names() {
            // A log below the level has had no slot placed, and its program may not know the call.
            match self.format_of(&shard).await?.level >= NAME_LEVEL {
                true => tables.push(self.ask(&shard, LeaderCall::Slots, ()).await?),
                false if shard == self.own => return Ok(()),
                false => {}
            }
        }
        let Some(slots) = orphans.look(&tables, now) else { return Ok(()) };
        warn!(
            slots = slots.len(),
            "taking back slots of names whose shard has been removed, or has lost its data"
        );
        self.engine.call(LeaderCall::MoveStep, MoveStep::Adopt(slots)).await
    }
}
