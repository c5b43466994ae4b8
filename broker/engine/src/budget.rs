//! How much of each kind of work one turn may do.
//!
//! The engine has one thread, so a long turn makes every message late. Work that can be large is done a
//! piece at a time, and each kind has a budget of its own, so that none can starve another. The simulation
//! counts the work of every turn, and fails a turn that does too much.

/// How many calls, peers' messages and finished jobs the engine takes between two turns.
pub const EVENTS_PER_TURN: usize = 1024;
/// The size at which an entry is closed. One call's records share an entry, however large they are.
pub const ENTRY_BYTES: usize = 256 << 10;
/// How many bytes of entries a turn applies. A turn applies one entry in any case.
pub const APPLY_BYTES: u64 = 512 << 10;
/// How many bytes of messages a turn fires, and likewise how many it changes, or evicts.
pub const BATCH_BYTES: u64 = 256 << 10;

/// The least that a record costs, since its index entries are as much work whatever its size.
const MIN_RECORD_BYTES: u64 = 256;
/// What a read costs that may wait for the disk.
const COLD_READ_BYTES: u64 = 64 << 10;
/// What a step in memory costs, such as a look at a topic or at a waiting operation.
const STEP_BYTES: u64 = 64;

/// What is left of a turn's budget for one kind of work, in bytes of messages.
pub(crate) struct Budget(u64);

impl Budget {
    pub fn new() -> Self {
        Self(BATCH_BYTES)
    }

    /// A budget of `bytes`, or a whole one if that is less.
    pub fn at_most(bytes: u64) -> Self {
        Self(bytes.min(BATCH_BYTES))
    }

    pub fn left(&self) -> u64 {
        self.0
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    pub fn spend_on_record(&mut self, size: u32) {
        self.spend(MIN_RECORD_BYTES.max(size.into()));
    }

    pub fn spend_on_bytes(&mut self, bytes: usize) {
        self.spend(bytes as u64);
    }

    pub fn spend_on_cold_read(&mut self) {
        self.spend(COLD_READ_BYTES);
    }

    pub fn spend_on_steps(&mut self, count: usize) {
        self.spend(STEP_BYTES * count as u64);
    }

    fn spend(&mut self, bytes: u64) {
        self.0 = self.0.saturating_sub(bytes);
    }
}
