//! The ordered map's newest writes, until a flush.
//!
//! Most are never read before then, so a write only appends. Writes are sorted a few thousand at a
//! time, or when a reader comes. The `lsm-tree` crate's own buffer, a skip list, is slower.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::set_filter::{NameHash, SetFilter};
use super::{SET_TABLE, sets};

/// A run is kept to this many writes, so that sorting it takes well under a millisecond.
const RUN_ITEMS: usize = 4096;

/// One write to the map.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub key: &'a [u8],
    /// The key's value, or `None` if the key is removed.
    pub value: Option<&'a [u8]>,
    /// Whether the map is known not to have had the key before this write.
    pub is_new: bool,
}

impl Write<'_> {
    /// Whether the write does nothing, because it removes a key that the map did not have.
    fn is_void(&self) -> bool {
        self.is_new && self.value.is_none()
    }
}

/// A batch of writes in one block of memory. A shared run is sorted, and has each key once.
#[derive(Default)]
pub(super) struct Run {
    bytes: Vec<u8>,
    items: Vec<Item>,
    /// The filter of the run's sets, made when one is first looked for.
    set_filter: OnceLock<SetFilter>,
}

/// Where a write lies in its run. No real value is empty, so an empty one means removal.
#[derive(Clone, Copy)]
struct Item {
    start: u32,
    key_bytes: u32,
    value_bytes: u32,
    is_new: bool,
}

impl Item {
    fn read(self, bytes: &[u8]) -> Write<'_> {
        let (key, rest) = bytes[self.start as usize..].split_at(self.key_bytes as usize);
        let value = (self.value_bytes > 0).then(|| &rest[..self.value_bytes as usize]);
        Write { key, value, is_new: self.is_new }
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..][..self.key_bytes as usize]
    }
}

impl Run {
    fn push(&mut self, Write { key, value, is_new }: Write) {
        let value = value.unwrap_or_default();
        self.items.push(Item {
            start: self.bytes.len() as u32,
            key_bytes: key.len() as u32,
            value_bytes: value.len() as u32,
            is_new,
        });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }

    fn sorted(mut self) -> Arc<Self> {
        let Self { bytes, items, .. } = &mut self;
        items.sort_by(|a, b| a.key(bytes).cmp(b.key(bytes)));
        // Of the writes to one key the last stands, and the first says whether the key was new.
        items.dedup_by(|later, earlier| {
            later.key(bytes) == earlier.key(bytes) && {
                *earlier = Item { is_new: earlier.is_new, ..*later };
                true
            }
        });
        items.retain(|item| !item.read(bytes).is_void());
        bytes.shrink_to_fit();
        Arc::new(self)
    }

    fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.items.iter().map(|item| item.read(&self.bytes))
    }

    /// Whether the run may have a set, or a key that is no member of one.
    fn may_have(&self, name: NameHash) -> bool {
        let name_of = |item: &Item| match item.key(&self.bytes) {
            key @ [SET_TABLE, ..] => NameHash::of(sets::name_of(key)),
            key => NameHash::of(key),
        };
        self.set_filter
            .get_or_init(|| SetFilter::new(self.items.iter().map(name_of)))
            .may_have(name)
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

/// Some sorted runs, oldest first. A clone is cheap, and is a snapshot.
#[derive(Clone, Default)]
pub(super) struct Runs(Arc<Vec<Arc<Run>>>);

impl Runs {
    /// The newest write to a key. With the key's hash, runs that lack the key are not searched.
    pub fn get(&self, key: &[u8], hash: Option<NameHash>) -> Option<Write<'_>> {
        self.0.iter().rev().filter(|run| hash.is_none_or(|it| run.may_have(it))).find_map(|run| {
            Some(run.items.get(run.position(key))?.read(&run.bytes)).filter(|it| it.key == key)
        })
    }

    /// The newest write to each key of a range, in order. The iterator is lazy, so a short scan costs
    /// little. If the range lies within one set, runs that lack the set are not searched.
    pub fn range(
        &self,
        keys: Range<&[u8]>,
        set: Option<NameHash>,
    ) -> impl Iterator<Item = Write<'_>> + use<'_> {
        let runs = self.0.iter().rev();
        let runs = runs.filter(|run| set.is_none_or(|name| run.may_have(name)));
        let rest = runs.map(|run| {
            (&run.bytes[..], &run.items[run.position(keys.start)..run.position(keys.end)])
        });
        let mut rest: Vec<_> = rest.filter(|(_, items)| !items.is_empty()).collect();
        std::iter::from_fn(move || {
            let next =
                rest.iter().map(|(bytes, items)| items[0].read(bytes)).min_by_key(|it| it.key)?;
            rest.retain_mut(|(bytes, items)| {
                *items = &items[usize::from(items[0].key(bytes) == next.key)..];
                !items.is_empty()
            });
            Some(next)
        })
    }

    /// The net write to every key, in order. For all keys, this is quicker than [`Runs::range`].
    pub fn all(&self) -> Vec<Write<'_>> {
        let mut writes = Vec::with_capacity(self.0.iter().map(|run| run.items.len()).sum());
        writes.extend(self.0.iter().flat_map(|run| run.writes()));
        writes.sort_by_key(|write| write.key);
        writes.dedup_by(|later, earlier| {
            later.key == earlier.key && {
                earlier.value = later.value;
                true
            }
        });
        writes.retain(|write| !write.is_void());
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
        let runs = Arc::make_mut(&mut self.runs.0);
        while runs.len() > self.sealed
            && let Some(last) = runs.pop_if(|last| {
                last.items.len() <= 2 * run.items.len()
                    && last.items.len() + run.items.len() <= RUN_ITEMS
            })
        {
            let mut both = Run::default();
            last.writes().chain(run.writes()).for_each(|write| both.push(write));
            run = both;
        }
        runs.push(run.sorted());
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

    pub fn write(&mut self, write: Write) {
        let Write { key, value, .. } = write;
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
            .map(|part| Runs(Arc::new(part.runs.0[..part.sealed].to_vec())))
            .collect()
    }

    pub fn forget_sealed(&mut self) {
        for part in &mut self.parts {
            Arc::make_mut(&mut part.runs.0).drain(..std::mem::take(&mut part.sealed));
        }
    }
}
