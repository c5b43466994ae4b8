//! The one ordered map that the indexes and the checkpoint share, so that they agree.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::Result;
use crate::disk::{NAME_TABLE, OrderedMap, SET_TABLE, Visit, is_garbage};

/// The table that a key belongs to, which is the key's first byte.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Table {
    Checkpoint,
    QueueRuns,
    TimersByDue,
    TimersByOffset,
    TimersByKey = SET_TABLE,
    KeyRuns,
    RelocatedByQueue,
    RelocatedById,
    Names = NAME_TABLE,
    NamesByLocation,
}

/// A key of the ordered map, which needs no allocation unless it is long.
pub(crate) type Key = smallvec::SmallVec<[u8; 64]>;

impl Table {
    pub const ALL: [Self; 10] = [
        Self::Checkpoint,
        Self::QueueRuns,
        Self::TimersByDue,
        Self::TimersByOffset,
        Self::TimersByKey,
        Self::KeyRuns,
        Self::RelocatedByQueue,
        Self::RelocatedById,
        Self::Names,
        Self::NamesByLocation,
    ];

    #[inline]
    pub fn key(self, parts: &[&[u8]]) -> Key {
        let mut key = Key::new();
        key.push(self as u8);
        parts.iter().for_each(|part| key.extend_from_slice(part));
        key
    }
}

/// A handle on the ordered map that hides the values whose records lie before `log_start`.
#[derive(Clone)]
pub(crate) struct Index {
    pub map: Arc<dyn OrderedMap>,
    pub log_start: u64,
}

impl Index {
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.map.get(key)?.filter(|value| !is_garbage(value, self.log_start)))
    }

    pub fn scan(&self, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        if from >= to {
            return Ok(());
        }
        self.map.scan(from, to, &mut |key, value| self.visit_if_live(key, value, visit))
    }

    pub fn scan_set(&self, name: &[u8], members: Range<u64>, visit: Visit) -> Result<()> {
        if members.is_empty() {
            return Ok(());
        }
        self.map.scan_set(name, members, &mut |key, value| self.visit_if_live(key, value, visit))
    }

    fn visit_if_live(&self, key: &[u8], value: &[u8], visit: Visit) -> Result<ControlFlow<()>> {
        match is_garbage(value, self.log_start) {
            true => Ok(ControlFlow::Continue(())),
            false => visit(key, value),
        }
    }
}
