//! The ordered map's newest writes, until a flush.
//!
//! Most are never read before then, so a write only appends. Writes are sorted a few thousand at a
//! time, or when a reader comes. The `lsm-tree` crate's own buffer, a skip list, is slower.

use std::ops::Range;
use std::sync::Arc;

/// A run is kept to this many writes, so that sorting it takes well under a millisecond.
const RUN_ITEMS: usize = 4096;

/// A key, and its value unless it was removed.
pub(super) type Write<'a> = (&'a [u8], Option<&'a [u8]>);

/// A batch of writes in one block of memory. A shared run is sorted, and has each key once.
#[derive(Default)]
pub(super) struct Run {
    bytes: Vec<u8>,
    items: Vec<Item>,
}

/// Where a key starts, and where it and its value end. No real value is empty, so an empty one means
/// removal.
#[derive(Clone, Copy)]
struct Item([u32; 3]);

impl Item {
    fn read(self, bytes: &[u8]) -> Write<'_> {
        let [start, middle, end] = self.0.map(|at| at as usize);
        (&bytes[start..middle], (middle < end).then(|| &bytes[middle..end]))
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.0[0] as usize..self.0[1] as usize]
    }
}

impl Run {
    fn push(&mut self, (key, value): Write) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.items.push(Item([start, start + key.len(), self.bytes.len()].map(|at| at as u32)));
    }

    fn sorted(mut self) -> Arc<Self> {
        let Self { bytes, items } = &mut self;
        items.sort_by(|a, b| a.key(bytes).cmp(b.key(bytes)));
        items.dedup_by(|later, earlier| {
            later.key(bytes) == earlier.key(bytes) && {
                *earlier = *later;
                true
            }
        });
        Arc::new(self)
    }

    fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.items.iter().map(|item| item.read(&self.bytes))
    }

    fn position(&self, key: &[u8]) -> usize {
        let is_before = |item: &Item| item.key(&self.bytes) < key;
        // Keys that grow with time mostly lie outside a run.
        match (self.items.first(), self.items.last()) {
            (_, Some(last)) if is_before(last) => self.items.len(),
            (Some(first), _) if is_before(first) => self.items.partition_point(is_before),
            _ => 0,
        }
    }
}

/// Some sorted runs, oldest first.
#[derive(Clone, Default)]
pub(super) struct Runs(Vec<Arc<Run>>);

impl Runs {
    pub fn get(&self, key: &[u8]) -> Option<Write<'_>> {
        self.0.iter().rev().find_map(|run| {
            Some(run.items.get(run.position(key))?.read(&run.bytes)).filter(|write| write.0 == key)
        })
    }

    /// The newest write to each key of a range, in order. The iterator is lazy, so a short scan costs
    /// little.
    pub fn range(&self, keys: Range<&[u8]>) -> impl Iterator<Item = Write<'_>> + use<'_> {
        let rest = self.0.iter().rev().map(|run| {
            (&run.bytes[..], &run.items[run.position(keys.start)..run.position(keys.end)])
        });
        let mut rest: Vec<_> = rest.filter(|(_, items)| !items.is_empty()).collect();
        std::iter::from_fn(move || {
            let next = rest
                .iter()
                .map(|(bytes, items)| items[0].read(bytes))
                .min_by_key(|write| write.0)?;
            rest.retain_mut(|(bytes, items)| {
                *items = &items[usize::from(items[0].key(bytes) == next.0)..];
                !items.is_empty()
            });
            Some(next)
        })
    }

    /// The newest write to every key, in order. For all keys, this is quicker than [`Runs::range`].
    pub fn all(&self) -> Vec<Write<'_>> {
        let mut writes: Vec<_> = self.0.iter().flat_map(|run| run.writes()).collect();
        writes.sort_by_key(|write| write.0);
        writes.dedup_by(|later, earlier| {
            later.0 == earlier.0 && {
                *earlier = *later;
                true
            }
        });
        writes
    }
}

/// The keys that share a first byte, so that reading some does not sort the others.
#[derive(Default)]
struct Part {
    unsorted: Run,
    runs: Runs,
    /// How many of the runs the next flush will write.
    sealed: usize,
}

impl Part {
    fn sort(&mut self) {
        if self.unsorted.items.is_empty() {
            return;
        }
        // Each read makes a small run, and merging keeps those few.
        let mut run = std::mem::take(&mut self.unsorted);
        while self.runs.0.len() > self.sealed
            && let Some(last) = self.runs.0.pop_if(|last| {
                last.items.len() <= 2 * run.items.len()
                    && last.items.len() + run.items.len() <= RUN_ITEMS
            })
        {
            let mut both = Run::default();
            last.writes().chain(run.writes()).for_each(|write| both.push(write));
            run = both;
        }
        self.runs.0.push(run.sorted());
    }
}

/// The writes that are not flushed yet, in one part for each first byte of a key.
#[derive(Default)]
pub(super) struct WriteBuffer {
    parts: Vec<Part>,
    unsealed_bytes: usize,
}

impl WriteBuffer {
    fn part(&mut self, key: &[u8]) -> &mut Part {
        let at = usize::from(key[0]);
        self.parts.resize_with(self.parts.len().max(at + 1), Part::default);
        &mut self.parts[at]
    }

    pub fn write(&mut self, write @ (key, value): Write) {
        self.unsealed_bytes += size_of::<Item>() + key.len() + value.map_or(0, <[u8]>::len);
        let part = self.part(key);
        part.unsorted.push(write);
        if part.unsorted.items.len() == RUN_ITEMS {
            part.sort();
        }
    }

    /// A snapshot of the keys that have the same first byte as this one.
    pub fn near(&mut self, key: &[u8]) -> Runs {
        let part = self.part(key);
        part.sort();
        part.runs.clone()
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed_bytes as u64
    }

    pub fn seal(&mut self) {
        self.unsealed_bytes = 0;
        for part in &mut self.parts {
            part.sort();
            part.sealed = part.runs.0.len();
        }
    }

    /// The sealed runs of each part, in the order of the parts' keys.
    pub fn sealed(&self) -> Vec<Runs> {
        self.parts
            .iter()
            .filter(|part| part.sealed > 0)
            .map(|part| Runs(part.runs.0[..part.sealed].to_vec()))
            .collect()
    }

    pub fn forget_sealed(&mut self) {
        for part in &mut self.parts {
            part.runs.0.drain(..std::mem::take(&mut part.sealed));
        }
    }
}
