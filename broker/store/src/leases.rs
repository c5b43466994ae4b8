//! The messages of one queue that a group has received and not yet acknowledged.

use std::collections::{BTreeMap, BTreeSet};

use crate::metadata::Lease;

/// A group's leases in one queue. Every message before `next` is acknowledged, unless it has a lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leases {
    pub(crate) next: u64,
    by_offset: BTreeMap<u64, Lease>,
    /// Each lease's end time, and its offset.
    by_end: BTreeSet<(u64, u64)>,
}

impl Leases {
    pub fn get(&self, offset: u64) -> Option<Lease> {
        self.by_offset.get(&offset).copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, Lease)> {
        self.by_offset.iter().map(|(offset, lease)| (*offset, *lease))
    }

    /// Each lease's end time and its offset, the soonest first.
    pub fn ends(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.by_end.iter().copied()
    }

    /// The first offset that is not acknowledged.
    pub(crate) fn floor(&self) -> u64 {
        self.by_offset.first_key_value().map_or(self.next, |(offset, _)| *offset)
    }

    pub(crate) fn insert(&mut self, offset: u64, lease: Lease) {
        self.remove(offset);
        self.by_offset.insert(offset, lease);
        self.by_end.insert((lease.until_ms, offset));
    }

    pub(crate) fn remove(&mut self, offset: u64) {
        if let Some(lease) = self.by_offset.remove(&offset) {
            self.by_end.remove(&(lease.until_ms, offset));
        }
    }

    /// Gathers the offsets into runs of neighbours that have the same lease.
    pub(crate) fn runs(&self) -> Vec<(Lease, Vec<u64>)> {
        let all = Vec::from_iter(self.iter());
        let runs = all.chunk_by(|a, b| a.1 == b.1);
        runs.map(|run| (run[0].1, run.iter().map(|(offset, _)| *offset).collect())).collect()
    }
}
