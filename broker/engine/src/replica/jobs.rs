//! The slow work that the engine hands to its host's worker threads, and the results that come back.

use std::sync::Arc;
use std::time::Duration;

use tminus_store::{Checkpoint, Compaction, LogSync, Result, StateFile};

use super::read_ahead::Prefetch;
use super::scrub::{Scrub, Scrubbed};
use crate::consensus::catch_up::{CatchUpEntries, CatchUpRead};
use crate::leader::retention::relocation::Relocation;
use crate::space::census::{CensusDone, CensusJob};

/// The host's function that starts a job.
pub type Spawn = Arc<dyn Fn(Job) + Send + Sync>;

/// A piece of slow work, to be run outside the engine.
pub enum Job {
    Sync(LogSync),
    /// Saves the synced offset, which tells damage from a torn tail, and the log's format level.
    SaveSyncedOffset(Arc<StateFile>, u64, u32),
    Checkpoint(Box<Checkpoint>),
    Compact(Compaction),
    ReadAhead(Prefetch),
    CatchUp(CatchUpRead),
    Census(Box<CensusJob>),
    /// Lists the next batch of records to relocate, and reads them into the page cache.
    ListBatch(Box<Relocation>),
    Scrub(Scrub),
}

impl Job {
    /// Does the job, which may wait for the disk. `pause` is how it waits between bursts of reads.
    pub fn run(self, pause: fn(Duration)) -> Done {
        match self {
            Self::Sync(sync) => Done::Synced(sync.run()),
            Self::SaveSyncedOffset(state, offset, level) => {
                Done::SavedSyncedOffset(state.note_synced(offset, level))
            }
            Self::Census(census) => Done::Census(census.run().into()),
            Self::ListBatch(mut relocation) => {
                let result = relocation.run();
                Done::ListedBatch(relocation, result)
            }
            Self::Checkpoint(mut checkpoint) => {
                let result = checkpoint.save();
                Done::Checkpointed(checkpoint, result)
            }
            Self::ReadAhead(mut prefetch) => {
                let result = prefetch.run(pause);
                Done::ReadAhead(prefetch, result)
            }
            Self::Scrub(step) => Done::Scrubbed(step.run()),
            Self::CatchUp(read) => Done::CatchUp(read.run()),
            Self::Compact(compaction) => Done::Compacted(compaction.run()),
        }
    }
}

/// The result of a [`Job`], for [`Engine::finish`](crate::engine::Engine::finish).
pub enum Done {
    Synced(Result<u64>),
    SavedSyncedOffset(Result<()>),
    Checkpointed(Box<Checkpoint>, Result<()>),
    Compacted(Result<()>),
    ReadAhead(Prefetch, Result<()>),
    CatchUp(CatchUpEntries),
    Census(Box<CensusDone>),
    ListedBatch(Box<Relocation>, Result<()>),
    Scrubbed(Scrubbed),
}
