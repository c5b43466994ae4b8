//! The relocation index: where the newest copies of relocated messages are, by queue offset and by id.
//!
//! Each copy has entries of its own, which become garbage when the log is trimmed past it. So nothing
//! is ever removed, and a reader can pass over the copies that are newer than its view of the log.

use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut};

use crate::index::{Index, Key, Table};
use crate::{QueueEntry, QueueId, Result};

const VALUE_BYTES: usize = 24;

/// A handle that finds relocated messages by id, on any thread.
#[derive(Clone)]
pub struct RelocationIndex {
    pub(crate) index: Index,
    /// How far the log was applied when this handle was made.
    pub(crate) applied: u64,
}

/// A message's copies sort newest first.
fn queue_key(QueueId(topic, queue): QueueId, offset: u64, location: u64) -> Key {
    Table::RelocatedByQueue.key(&[
        &topic.to_be_bytes(),
        &queue.to_be_bytes(),
        &offset.to_be_bytes(),
        &(!location).to_be_bytes(),
    ])
}

fn id_key(id: u64, location: u64) -> Key {
    Table::RelocatedById.key(&[&id.to_be_bytes(), &(!location).to_be_bytes()])
}

/// Adds the entries for a new copy. `id` is the log offset of the message's first record.
pub(crate) fn insert(index: &Index, queue: QueueId, offset: u64, id: u64, entry: QueueEntry) {
    let mut value = [0; VALUE_BYTES];
    let mut out = &mut value[..];
    out.put_u64(entry.location);
    out.put_u32(entry.size);
    out.put_i32(entry.tag_hash);
    out.put_u64(entry.store_ms);
    index.map.put(&queue_key(queue, offset, entry.location), &value);
    index.map.put(&id_key(id, entry.location), &entry.location.to_be_bytes());
}

/// Visits each of some offsets with the entry of its newest copy that lies before `applied`.
pub(crate) fn visit(
    index: &Index,
    queue: QueueId,
    offsets: Range<u64>,
    applied: u64,
    mut visit: impl FnMut(u64, QueueEntry) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    let [from, to] = [offsets.start, offsets.end].map(|at| queue_key(queue, at, u64::MAX));
    let mut next = offsets.start;
    let mut flow = ControlFlow::Continue(());
    index.scan(&from, &to, &mut |key, mut value| {
        let offset = (&key[from.len() - 16..]).try_get_u64()?;
        let entry = QueueEntry {
            location: value.try_get_u64()?,
            size: value.try_get_u32()?,
            tag_hash: value.try_get_i32()?,
            store_ms: value.try_get_u64()?,
        };
        if offset >= next && entry.location < applied {
            next = offset + 1;
            flow = visit(offset, entry);
        }
        Ok(flow)
    })?;
    Ok(flow)
}

impl RelocationIndex {
    /// Where the newest copy is of the message that was first stored at `id`, if it was relocated.
    pub fn location(&self, id: u64) -> Result<Option<u64>> {
        let mut found = None;
        let newest = self.applied.saturating_sub(1);
        self.index.scan(&id_key(id, newest), &id_key(id, 0), &mut |_, mut value| {
            found = Some(value.try_get_u64()?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }
}
