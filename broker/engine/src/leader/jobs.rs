//! The reads that the leader hands to worker threads, because they may wait for the disk.

use tminus_store::Result;
use tminus_store::metadata::OpId;

use super::proposals::NameHash;
use super::retention::relocation::Relocation;
use super::schedule::names::look_up::{FoundName, NameLookUps};
use super::schedule::timer_ops::look_up::{Found, LookUps};
use super::schedule::windows::WindowLoads;

/// A read for the leader. One of each kind runs at a time.
pub enum LeaderJob {
    /// Loads the timers that are nearly due.
    LoadWindows(WindowLoads),
    /// Finds the messages that timer operations name.
    LookUp(LookUps),
    /// Finds the states of the names that calls wait on.
    LookUpNames(NameLookUps),
    /// Lists the next batch of records to relocate.
    ListBatch(Box<Relocation>),
}

/// The result of a [`LeaderJob`].
pub enum LeaderDone {
    LoadedWindows(WindowLoads, Result<()>),
    LookedUp(Vec<(OpId, Result<Found>)>),
    LookedUpNames(Vec<(NameHash, Result<FoundName>)>),
    ListedBatch(Box<Relocation>, Result<()>),
}

impl LeaderJob {
    pub(crate) fn run(self) -> LeaderDone {
        match self {
            Self::LoadWindows(mut loads) => {
                let result = loads.run();
                LeaderDone::LoadedWindows(loads, result)
            }
            Self::LookUp(look_ups) => LeaderDone::LookedUp(look_ups.run()),
            Self::LookUpNames(look_ups) => LeaderDone::LookedUpNames(look_ups.run()),
            Self::ListBatch(mut relocation) => {
                let result = relocation.run();
                LeaderDone::ListedBatch(relocation, result)
            }
        }
    }
}
