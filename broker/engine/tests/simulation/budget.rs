//! The check of the work that the engine does on its own thread. Every turn of every simulation passes it.

use tminus_engine::api::{Call, LeaderCall};
use tminus_store::disk::SimDisk;

/// About the most that a turn's budgets allow together: firing, timer operations, eviction and relocation
/// each read up to 1,024 records, and up to 512 KiB of the smallest records are applied.
const MAX_READS: u64 = 4500;
const MAX_INDEX_WRITES: u64 = 25_000;

/// Holds each step of an engine to the budget.
#[derive(Default)]
pub struct Meter {
    /// The most messages in one send so far. A send's records are applied together, however many they are.
    largest_batch: u64,
    /// How many of the engine's own reads would have waited for the disk.
    pub cold_reads: u64,
    pub index_reads: u64,
}

impl Meter {
    pub fn note(&mut self, call: &Call) {
        if let Call::Leader(LeaderCall::Send(send, _)) = call {
            self.largest_batch = self.largest_batch.max(send.messages.len() as u64);
        }
    }

    /// Runs a turn, or a call, and fails if it does too much.
    #[track_caller]
    pub fn check<T>(&mut self, disk: &SimDisk, step: impl FnOnce() -> T) -> T {
        disk.take_work();
        let result = step();
        let work = disk.take_work();
        assert!(
            work.file_reads <= MAX_READS
                && work.index_reads <= MAX_READS
                && work.index_writes <= MAX_INDEX_WRITES + 4 * self.largest_batch,
            "one step of the engine is over its budget: {work:?}"
        );
        self.cold_reads += work.cold_reads;
        self.index_reads += work.index_reads;
        result
    }
}
