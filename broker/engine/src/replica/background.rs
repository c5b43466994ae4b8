//! Slow disk work, handed out as jobs: syncs, checkpoints and compactions, one of each at a time.

use std::time::Duration;

use tminus_store::{Checkpoint, Error, Result, Store};
use tracing::warn;

use super::jobs::{Done, Job, Spawn};
use crate::clock::Now;
use crate::settings::Flush;

const ASYNC_FLUSH_PERIOD: Duration = Duration::from_millis(200);
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(10);
const SAVE_OFFSET_PERIOD: Duration = Duration::from_secs(1);
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);
const CHECKPOINT_RETRY: Duration = Duration::from_secs(1);
/// Writes wait when this many checkpoints' worth is unsaved, which bounds memory and replay.
const MAX_CHECKPOINTS_BEHIND: f64 = 2.0;

enum Checkpointing {
    /// No checkpoint is under way. The next is due at this time, if anything has changed.
    Idle(Duration),
    /// The checkpoint waits for the log to be synced as far as it covers, and for this time.
    Waiting(Box<Checkpoint>, Duration),
    /// A job has been saving the checkpoint since this time.
    Saving(Duration),
}

/// Tracks a replica's background work, and starts each job when it is due.
pub struct Background {
    spawn: Spawn,
    pub flush: Flush,
    synced: u64,
    /// When the running sync began.
    syncing: Option<Duration>,
    next_async_sync: Duration,
    saved_offset: u64,
    saved_level: u32,
    /// When the synced offset may next be saved, or `None` while a job is saving it.
    next_save: Option<Duration>,
    checkpointing: Checkpointing,
    checkpoint_fault: Option<String>,
    far_behind: bool,
    compacting: bool,
    compaction_wanted: bool,
}

impl Background {
    pub fn new(store: &Store, now: Now, spawn: Spawn) -> Self {
        Self {
            spawn,
            flush: Flush::Sync,
            // Recovery synced all that it found.
            synced: store.log().end(),
            syncing: None,
            next_async_sync: now.steady,
            saved_offset: store.state().get().synced,
            saved_level: store.format_level(),
            next_save: Some(now.steady + SAVE_OFFSET_PERIOD),
            checkpointing: Checkpointing::Idle(now.steady + CHECKPOINT_PERIOD),
            checkpoint_fault: None,
            far_behind: false,
            compacting: false,
            // The last process may have left merging undone.
            compaction_wanted: true,
        }
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Whether a sync or a much-needed checkpoint is taking too long. A disk can fail by never answering.
    pub fn is_stalled(&self, now: Duration) -> bool {
        let is_slow = matches!(self.checkpointing, Checkpointing::Saving(since) if now >= since + CHECKPOINT_TIMEOUT);
        (is_slow && self.far_behind)
            || self.syncing.is_some_and(|since| now >= since + SYNC_TIMEOUT)
    }

    pub fn is_far_behind(&self) -> bool {
        self.far_behind
    }

    /// Truncates the log at `offset`, and returns true. While a sync is running it returns false instead,
    /// since that sync would vouch for the old end.
    pub fn truncate(&mut self, store: &mut Store, offset: u64) -> Result<bool> {
        if self.syncing.is_none() {
            let offset = offset.min(store.log().end());
            store.log_mut().truncate(offset)?;
            self.synced = self.synced.min(offset);
        }
        Ok(self.syncing.is_none())
    }

    pub fn holds_writes(&self) -> bool {
        self.far_behind || (self.syncing.is_some() && self.flush == Flush::Sync)
    }

    /// Why writes are held for longer than a caller should wait.
    pub fn fault(&self) -> Option<&str> {
        self.checkpoint_fault.as_deref().filter(|_| self.far_behind)
    }

    pub fn sync(&mut self, store: &mut Store, now: Now, stopping: bool) {
        let is_awaited = stopping || matches!(self.checkpointing, Checkpointing::Waiting(..));
        let is_due = self.flush == Flush::Sync || is_awaited || now.steady >= self.next_async_sync;
        if self.syncing.is_none()
            && is_due
            && let Some(sync) = store.log_mut().sync()
        {
            self.syncing = Some(now.steady);
            self.next_async_sync = now.steady + ASYNC_FLUSH_PERIOD;
            (self.spawn)(Job::Sync(sync));
        }
    }

    pub fn is_compacting(&self) -> bool {
        self.compacting
    }

    /// Starts whichever is due of a checkpoint, a save of the synced offset and a compaction. `sweep_after`
    /// is as for [`Store::needs_sweep`].
    pub fn checkpoint(
        &mut self,
        store: &mut Store,
        now: Now,
        stopping: bool,
        sweep_after: u64,
    ) -> Result<()> {
        let need = store.checkpoint_need();
        if let Checkpointing::Idle(due) = self.checkpointing
            && (need >= 1.0 || (need > 0.0 && (stopping || now.steady >= due)))
        {
            self.checkpointing =
                Checkpointing::Waiting(Box::new(store.begin_checkpoint()?), now.steady);
        } else {
            self.far_behind = need >= MAX_CHECKPOINTS_BEHIND;
        }
        self.checkpointing =
            match std::mem::replace(&mut self.checkpointing, Checkpointing::Saving(now.steady)) {
                Checkpointing::Waiting(checkpoint, at)
                    if checkpoint.covers() <= self.synced && now.steady >= at =>
                {
                    (self.spawn)(Job::Checkpoint(checkpoint));
                    Checkpointing::Saving(now.steady)
                }
                unchanged => unchanged,
            };
        // An entry past the commit point may yet be replaced, so the saved offset never covers one.
        let safe = self.synced.min(store.applied().offset);
        // A new format level is saved at once, so that an older version leaves the folder untouched.
        let has_risen = store.format_level() > self.saved_level;
        if (has_risen || safe > self.saved_offset)
            && self.next_save.take_if(|at| has_risen || now.steady >= *at).is_some()
        {
            self.saved_offset = safe;
            self.saved_level = store.format_level();
            (self.spawn)(Job::SaveSyncedOffset(store.state().clone(), safe, self.saved_level));
        }
        let is_wanted = self.compaction_wanted || store.needs_sweep(sweep_after);
        if is_wanted && !self.compacting && !stopping {
            self.compaction_wanted = false;
            self.compacting = true;
            (self.spawn)(Job::Compact(store.compaction(sweep_after)));
        }
        Ok(())
    }

    pub fn finish(&mut self, done: Done, store: &mut Store, now: Now) -> Result<()> {
        match done {
            Done::Synced(offset) => (self.synced, self.syncing) = (offset?, None),
            Done::SavedSyncedOffset(result) => {
                self.next_save = Some(now.steady + SAVE_OFFSET_PERIOD);
                if tolerate(result)?.is_some() {
                    self.saved_offset = 0;
                }
            }
            Done::Checkpointed(checkpoint, result) => {
                self.checkpoint_fault = tolerate(result)?;
                if self.checkpoint_fault.is_some() {
                    self.checkpointing =
                        Checkpointing::Waiting(checkpoint, now.steady + CHECKPOINT_RETRY);
                } else {
                    store.finish_checkpoint(*checkpoint);
                    self.checkpointing = Checkpointing::Idle(now.steady + CHECKPOINT_PERIOD);
                    self.far_behind = false;
                    self.compaction_wanted = true;
                }
            }
            Done::CatchUp(_) | Done::Census(_) | Done::Leader(..) | Done::Scrubbed(_) => {}
            Done::Compacted(result) => {
                self.compacting = false;
                store.finish_compaction();
                tolerate(result)?;
            }
        }
        Ok(())
    }

    /// When the next sync is due. Other background work can wait for the engine's longest sleep.
    pub fn deadline(&self, store: &Store) -> Option<Duration> {
        let is_awaited = matches!(self.checkpointing, Checkpointing::Waiting(..));
        let is_unsynced = self.syncing.is_none() && self.synced < store.log().end();
        is_unsynced.then_some(if is_awaited { Duration::ZERO } else { self.next_async_sync })
    }

    pub fn may_exit(&self, store: &Store) -> bool {
        let is_saved =
            matches!(self.checkpointing, Checkpointing::Idle(_)) && store.checkpoint_need() == 0.0;
        self.synced == store.log().end() && (is_saved || self.checkpoint_fault.is_some())
    }
}

/// A failed write loses nothing and can be tried again. Any other failure stops the engine.
fn tolerate(result: Result<()>) -> Result<Option<String>> {
    match result {
        Err(cause @ Error::Io { .. }) => {
            warn!("will try again: {cause}");
            Ok(Some(cause.to_string()))
        }
        result => result.map(|()| None),
    }
}
