//! The slow work that the engine hands to its host's worker threads, and the results that come back.

use std::sync::Arc;

use tminus_store::{Checkpoint, Compaction, LogSync, Result, StateFile};

use super::scrub::{Scrub, Scrubbed};
use crate::consensus::catch_up::{CatchUpEntries, CatchUpRead};
pub use crate::leader::jobs::{LeaderDone, LeaderJob};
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
    CatchUp(CatchUpRead),
    Census(Box<CensusJob>),
    /// A read for the leader of this term. No other leader takes its result.
    Leader(u64, LeaderJob),
    Scrub(Scrub),
}

impl Job {
    /// Does the job, which may wait for the disk.
    pub fn run(self) -> Done {
        match self {
            Self::Sync(sync) => Done::Synced(sync.run()),
            Self::SaveSyncedOffset(state, offset, level) => {
                Done::SavedSyncedOffset(state.note_synced(offset, level))
            }
            Self::Census(census) => Done::Census(census.run().into()),
            Self::Leader(term, job) => Done::Leader(term, job.run()),
            Self::Checkpoint(mut checkpoint) => {
                let result = checkpoint.save();
                Done::Checkpointed(checkpoint, result)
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
    CatchUp(CatchUpEntries),
    Census(Box<CensusDone>),
    Leader(u64, LeaderDone),
    Scrubbed(Scrubbed),
}
