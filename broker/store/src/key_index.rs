//! The key index: finds messages by their keys, or by the id that their client gave them.
//!
//! A send only appends to a list in memory. A checkpoint sorts that list by hash, and adds it as
//! one run to the consume queues' files. So a search looks into each run of its time range.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::{Arc, OnceLock};

use bytes::Buf;

use crate::consume_queue::ENTRY_BYTES;
use crate::index::{Index, Key, Table};
use crate::segments::Segments;
use crate::{QueueEntry, Result, TopicId};

const FIRST_KEYS: usize = 64;
/// The entries in memory are kept in chunks of about this many. A search reads only the last, unfinished one on
/// the engine's thread.
const CHUNK_ENTRIES: usize = 2048;
/// A search sorts this many matches at a time, and more each time that those were not enough.
const FIRST_PAGE: usize = 128;
const MAX_PAGE: usize = 65_536;

/// A page of matches, sorted by store time and location.
type Page = BTreeMap<(u64, u64), QueueEntry>;

/// The part of the key index that is in memory. Its entries are queue entries, with a key's hash in place
/// of the tag's.
#[derive(Default)]
pub(crate) struct KeyIndex {
    newest: Vec<QueueEntry>,
    recent: Vec<Arc<Chunk>>,
    /// How many entries `recent` has.
    recent_entries: usize,
    /// The entries that are in the checkpoint that is being saved.
    sealed: Vec<Arc<Chunk>>,
}

/// Some entries in their order of arrival, which no longer change.
pub(crate) struct Chunk {
    entries: Vec<QueueEntry>,
    /// The entries' hashes in order, which the first search works out.
    hashes: OnceLock<Vec<i32>>,
}

impl Chunk {
    fn has(&self, hash: i32) -> bool {
        let sort = || {
            let mut hashes = Vec::from_iter(self.entries.iter().map(|entry| entry.tag_hash));
            hashes.sort_unstable();
            hashes
        };
        self.hashes.get_or_init(sort).binary_search(&hash).is_ok()
    }
}

/// A search for one key, to run on any thread.
pub struct KeySearch {
    hash: i32,
    store_ms: RangeInclusive<u64>,
    /// The entries that are not in the files yet are in `chunks`, but for the newest, whose matches are here.
    newest: Vec<QueueEntry>,
    chunks: Vec<Arc<Chunk>>,
    index: Index,
    files: Segments,
}

fn hash(topic: TopicId, key: &str) -> i32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(topic);
    hasher.update(key.as_bytes());
    hasher.finalize() as i32
}

/// The map's key for the run at a position. Runs sort newest first.
fn run_key(position: u64) -> Key {
    Table::KeyRuns.key(&[&(!position).to_be_bytes()])
}

/// Sorts sealed entries into the order that their run has.
pub(crate) fn sorted(chunks: &[Arc<Chunk>]) -> Vec<QueueEntry> {
    let mut entries = Vec::from_iter(chunks.iter().map(|chunk| &chunk.entries[..])).concat();
    entries.sort_unstable_by_key(|entry| (entry.tag_hash, entry.location));
    entries
}

impl KeyIndex {
    /// Adds a message under its keys. Past the first `FIRST_KEYS`, its entries may take only as much space
    /// as its record.
    pub fn insert<'a>(
        &mut self,
        topic: TopicId,
        keys: impl Iterator<Item = &'a str>,
        entry: QueueEntry,
    ) {
        let keys = keys.take(FIRST_KEYS + (u64::from(entry.size) / ENTRY_BYTES) as usize);
        self.newest.extend(keys.map(|key| QueueEntry { tag_hash: hash(topic, key), ..entry }));
        if self.newest.len() >= CHUNK_ENTRIES {
            self.close_chunk();
        }
    }

    fn close_chunk(&mut self) {
        self.recent_entries += self.newest.len();
        self.recent.push(Chunk { entries: self.newest.clone(), hashes: OnceLock::new() }.into());
        self.newest.clear();
    }

    pub fn unsealed_bytes(&self) -> u64 {
        (self.recent_entries + self.newest.len()) as u64 * ENTRY_BYTES
    }

    /// Makes a run of the new entries at `position` in the files, and moves `position` past the run.
    pub fn seal(&mut self, index: &Index, position: &mut u64) -> Vec<Arc<Chunk>> {
        self.close_chunk();
        self.sealed = std::mem::take(&mut self.recent);
        let count = std::mem::take(&mut self.recent_entries) as u64;
        let entries = || self.sealed.iter().flat_map(|chunk| &chunk.entries);
        if let Some(last) = entries().next_back() {
            let widen = |(first_ms, last_ms): (u64, u64), entry: &QueueEntry| {
                (first_ms.min(entry.store_ms), last_ms.max(entry.store_ms))
            };
            let (first_ms, last_ms) = entries().fold((u64::MAX, 0), widen);
            let value = [last.location, *position, count, first_ms, last_ms];
            index.map.put(&run_key(*position), value.map(u64::to_be_bytes).as_flattened());
            *position += count * ENTRY_BYTES;
        }
        self.sealed.clone()
    }

    pub fn saved(&mut self) {
        self.sealed = Vec::new();
    }

    pub fn search(
        &self,
        topic: TopicId,
        key: &str,
        store_ms: RangeInclusive<u64>,
        index: &Index,
        files: &Segments,
    ) -> KeySearch {
        let hash = hash(topic, key);
        let newest = self.newest.iter().filter(|entry| entry.tag_hash == hash).copied().collect();
        let chunks = self.sealed.iter().chain(&self.recent).cloned().collect();
        KeySearch { hash, store_ms, newest, chunks, index: index.clone(), files: files.clone() }
    }
}

impl KeySearch {
    /// Visits the records that may have the key, the last to be stored first. Other keys can share
    /// its hash, and a relocated message can come more than once.
    pub fn run(&self, mut visit: impl FnMut(QueueEntry) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut before = (u64::MAX, u64::MAX);
        let mut count = FIRST_PAGE;
        loop {
            let page = self.page(before, count)?;
            for entry in page.values().rev() {
                if visit(*entry)?.is_break() {
                    return Ok(());
                }
            }
            match page.first_key_value() {
                Some((oldest, _)) if page.len() == count => before = *oldest,
                _ => return Ok(()),
            }
            count = MAX_PAGE.min(count * 8);
        }
    }

    /// The newest `count` matches that come before a store time and a location. Relocation puts old
    /// messages in new runs, so any run may hold one.
    fn page(&self, before: (u64, u64), count: usize) -> Result<Page> {
        let mut page = Page::new();
        let add = |page: &mut Page, entry: QueueEntry| {
            let order = (entry.store_ms, entry.location);
            if order < before
                && entry.location >= self.index.log_start
                && self.store_ms.contains(&entry.store_ms)
            {
                page.insert(order, entry);
                if page.len() > count {
                    page.pop_first();
                }
            }
        };
        let chunks = self.chunks.iter().filter(|chunk| chunk.has(self.hash));
        let in_memory = chunks.flat_map(|chunk| &chunk.entries).chain(&self.newest);
        in_memory.filter(|it| it.tag_hash == self.hash).for_each(|entry| add(&mut page, *entry));
        // A run past the end of these files was still in memory when the search was made.
        let Some(newest) = self.files.end().checked_sub(1) else { return Ok(page) };
        let from = run_key(newest);
        let to = [&run_key(0)[..], &[0]].concat();
        self.index.scan(&from, &to, &mut |_, mut value| {
            let mut next = || value.try_get_u64();
            let _ = next()?;
            let position = next()?;
            let entries = next()?;
            let first_ms = next()?;
            let last_ms = next()?;
            let oldest_ms = match page.first_key_value() {
                Some(((oldest_ms, _), _)) if page.len() == count => *oldest_ms,
                _ => *self.store_ms.start(),
            };
            if first_ms <= before.0.min(*self.store_ms.end()) && last_ms >= oldest_ms {
                self.matches(position, entries, |entry| add(&mut page, entry))?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(page)
    }

    /// Visits the entries that have the key's hash, in the run of `count` entries at `position`.
    fn matches(&self, position: u64, count: u64, mut visit: impl FnMut(QueueEntry)) -> Result<()> {
        let entry = |at: u64| QueueEntry::read_one(&self.files, position + at * ENTRY_BYTES);
        let mut low = 0;
        let mut high = count;
        while low < high {
            let middle = low.midpoint(high);
            if entry(middle)?.tag_hash < self.hash { low = middle + 1 } else { high = middle }
        }
        for at in low..count {
            match entry(at)? {
                entry if entry.tag_hash == self.hash => visit(entry),
                _ => break,
            }
        }
        Ok(())
    }
}
