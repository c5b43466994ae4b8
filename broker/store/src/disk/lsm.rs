//! The ordered map on a real disk: the `lsm-tree` crate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io, thread};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::PinningPolicy;
use lsm_tree::table::filter::standard_bloom;
use lsm_tree::{
    AbstractTree, AnyTree, Cache, Config, Guard, SeqNo, SequenceNumberCounter, Slice, TableId,
};
use parking_lot::{Mutex, RwLock};

use super::merge_filter::{Merges, Merging};
use super::set_filter::{NameHash, SetFilter};
use super::sets::{self, Head};
use super::write_buffer::{Write, WriteBuffer};
use super::{NAME_TABLE, OrderedMap, SET_TABLE, Visit};
use crate::{Error, Result};

const CACHE_BYTES: u64 = 8 << 20;
/// More flushed tables than this wait for a merge only when merges fail.
const MAX_FLUSH_FILTERS: usize = 32;
const TABLE_BYTES: u64 = 16 << 20;
/// Flushed tables are merged this many at a time. Each covers all keys, so a merge rewrites the whole next
/// level.
const MERGED_TABLES: u8 = 8;
const TRICKLE_PERIOD: Duration = Duration::from_millis(2);
/// Nothing reads an older version of a key, so every read and merge takes the newest.
const NEWEST: SeqNo = SeqNo::MAX;

/// An [`OrderedMap`] in an LSM tree, behind a write buffer of our own.
pub(super) struct LsmMap {
    tree: AnyTree,
    sequence: SequenceNumberCounter,
    buffer: Mutex<WriteBuffer>,
    /// A filter of the sets and names in each flushed table that is not merged yet, by the table's sequence number. Every
    /// such table covers all keys, and the tree's own filters cost ten times as much to test.
    flush_filters: RwLock<BTreeMap<SeqNo, SetFilter>>,
    merges: Arc<Merges>,
    /// Each job that writes tables holds this lock for reading. Orphans are deleted only when no job holds
    /// it.
    writing: RwLock<()>,
    /// The first table that a failed job may have left behind.
    orphans_from: Mutex<Option<TableId>>,
}

impl From<lsm_tree::Error> for Error {
    fn from(error: lsm_tree::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        match error {
            lsm_tree::Error::Io(cause)
                if !matches!(cause.kind(), InvalidData | NotFound | UnexpectedEof) =>
            {
                Self::Io { action: "use the index".to_owned(), cause }
            }
            error => Self::Index(error.to_string()),
        }
    }
}

impl LsmMap {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let merges = Arc::<Merges>::default();
        // Filters and index blocks are read in parts, through the cache, so that memory does not grow with
        // the backlog.
        let tree = Config::new(dir, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::new([false, true]))
            .index_block_pinning_policy(PinningPolicy::new([true, false]))
            .with_compaction_filter_factory(Some(Arc::new(Merging(merges.clone()))))
            .open()?;
        sequence.set(tree.get_highest_seqno().map_or(1, |highest| highest + 1));
        Ok(Self {
            tree,
            sequence,
            buffer: Mutex::default(),
            flush_filters: RwLock::default(),
            merges,
            writing: RwLock::default(),
            orphans_from: Mutex::default(),
        })
    }

    /// Reads a set's head or a name from the tree. This is the tree's own `get`, but for the tables that it skips.
    fn get_filtered(&self, name: &[u8], name_hash: NameHash) -> Result<Option<Slice>> {
        let version = self.tree.current_version();
        let runs = version.iter_levels().flat_map(|level| level.iter());
        for table in runs.filter_map(|run| run.get_for_key(name)) {
            let filters = self.flush_filters.read();
            if filters.get(&table.global_seqno()).is_some_and(|it| !it.may_have(name_hash)) {
                continue;
            }
            drop(filters);
            if let Some(entry) = table.get(name, NEWEST, standard_bloom::Builder::get_hash(name))? {
                return Ok((!entry.is_tombstone()).then_some(entry.value));
            }
        }
        Ok(None)
    }

    /// Keeps the filter of the table that has just been flushed, and drops those of merged tables. `began` is
    /// the next sequence number as it was before that flush.
    fn note_flush(&self, began: SeqNo, filter: SetFilter) {
        let version = self.tree.current_version();
        // A merged table's number is zero.
        let flushed = version.iter_tables().map(|table| table.global_seqno()).filter(|it| *it > 0);
        let flushed = BTreeSet::from_iter(flushed);
        let mut filters = self.flush_filters.write();
        filters.retain(|number, _| flushed.contains(number));
        if let Some(number) = flushed.last().filter(|number| **number >= began)
            && filters.len() < MAX_FLUSH_FILTERS
        {
            filters.insert(*number, filter);
        }
    }

    fn note_backlog(&self) {
        self.merges.unmerged.store(self.tree.l0_run_count(), Ordering::Relaxed);
    }

    fn table_path(&self, id: TableId) -> PathBuf {
        self.tree.tree_config().path.join("tables").join(id.to_string())
    }

    /// Runs a job, and syncs the newest tables as they grow. The crate syncs a table only when it is whole,
    /// and the log's syncs would queue behind that burst for tens of milliseconds.
    fn trickling<T>(&self, job: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // If the thread cannot start, the job is still correct.
            let _ =
                thread::Builder::new().name("trickle".to_owned()).spawn_scoped(scope, move || {
                    while ended.recv_timeout(TRICKLE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                        let next = self.tree.next_table_id();
                        for id in next.saturating_sub(2)..next {
                            // The job's own sync reports any error.
                            let _ = fs::File::open(self.table_path(id))
                                .and_then(|file| file.sync_data());
                        }
                    }
                });
            let _running = running;
            job()
        })
    }

    /// Runs a job that writes tables. The crate leaves a failed one's output until its next open,
    /// which on a full disk would keep the space that the broker needs to recover.
    fn write_tables(&self, job: impl FnOnce() -> Result<()>) -> Result<()> {
        let writing = self.writing.read();
        let first = self.tree.next_table_id();
        self.note_backlog();
        let result = self.trickling(job);
        self.note_backlog();
        drop(writing);
        let mut orphans_from = self.orphans_from.lock();
        if result.is_err() {
            *orphans_from = Some(orphans_from.map_or(first, |earlier| earlier.min(first)));
        }
        if let Some(_alone) = self.writing.try_write()
            && let Some(from) = orphans_from.take()
        {
            let version = self.tree.current_version();
            for id in (from..self.tree.next_table_id())
                .filter(|id| version.iter_tables().all(|table| table.id() != *id))
            {
                // The table may never have been created.
                let _ = fs::remove_file(self.table_path(id));
            }
        }
        result
    }
}

/// Visits the stored entries as the buffered writes have changed them. Both must be in the order of their keys.
fn merge<'a, K: AsRef<[u8]>, V: AsRef<[u8]>>(
    buffered: impl Iterator<Item = Write<'a>>,
    mut stored: impl Iterator<Item = lsm_tree::Result<(K, V)>>,
    visit: Visit,
) -> Result<()> {
    let mut buffered = buffered.peekable();
    loop {
        let next = stored.next().transpose()?;
        let next_key = next.as_ref().map(|(key, _)| key.as_ref());
        let mut is_replaced = false;
        while let Some(write) = buffered.next_if(|it| next_key.is_none_or(|next| it.key <= next)) {
            is_replaced = next_key == Some(write.key);
            if let Some(value) = write.value
                && visit(write.key, value)?.is_break()
            {
                return Ok(());
            }
        }
        match next {
            Some((key, value))
                if is_replaced || visit(key.as_ref(), value.as_ref())?.is_continue() => {}
            _ => return Ok(()),
        }
    }
}

impl OrderedMap for LsmMap {
    fn put(&self, key: &[u8], value: &[u8]) {
        self.buffer.lock().write(Write { key, value: Some(value), is_new: false });
    }

    fn put_new(&self, key: &[u8], value: &[u8]) {
        self.buffer.lock().write(Write { key, value: Some(value), is_new: true });
    }

    fn remove(&self, key: &[u8]) {
        self.buffer.lock().write(Write { key, value: None, is_new: false });
    }

    // Each read takes the buffer before it reads the tree, so that a flush in between hides nothing.

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let buffered = self.buffer.lock().near(key);
        let hash = (key[0] == NAME_TABLE).then(|| NameHash::of(key));
        let stored = match (buffered.get(key, hash), hash) {
            (Some(write), _) => return Ok(write.value.map(<[u8]>::to_vec)),
            (None, Some(hash)) => self.get_filtered(key, hash)?,
            (None, None) => self.tree.get(key, NEWEST)?,
        };
        Ok(stored.map(|value| value.to_vec()))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        let buffered = self.buffer.lock().near(from);
        let stored = self.tree.range(from..to, NEWEST, None).map(Guard::into_inner);
        merge(buffered.range(from..to, None), stored, visit)
    }

    fn scan_set(&self, name: &[u8], members: Range<u64>, visit: Visit) -> Result<()> {
        let runs = self.buffer.lock().near(name);
        let from = sets::member_key(name, members.start);
        let to = sets::member_key(name, members.end);
        let keys = &from[..]..&to[..];
        let name_hash = NameHash::of(name);
        let buffered = runs.range(keys.clone(), Some(name_hash));
        let head = self.get_filtered(name, name_hash)?;
        match Head::decode(head.as_deref())?.members_near(members.start) {
            Some(all) => {
                let stored = all.iter().copied().filter(|(number, _)| members.contains(number));
                let stored =
                    stored.map(|(number, value)| Ok((sets::member_key(name, number), value)));
                merge(buffered, stored, visit)
            }
            None => {
                merge(buffered, self.tree.range(keys, NEWEST, None).map(Guard::into_inner), visit)
            }
        }
    }

    fn seal(&self) {
        self.buffer.lock().seal();
    }

    fn flush(&self) -> Result<()> {
        let sealed = self.buffer.lock().sealed();
        // With nothing to write, the crate would leave an empty file behind.
        if sealed.is_empty() {
            return Ok(());
        }
        let began = self.sequence.get();
        let mut set_names = Vec::new();
        self.write_tables(|| {
            let mut tables = self.tree.ingestion()?;
            let mut write = |key: &[u8], value: Option<&[u8]>| match value {
                Some(value) => Ok(tables.write(key, value)?),
                None => Ok(tables.write_tombstone(key)?),
            };
            let log_start = self.merges.log_start.load(Ordering::Relaxed);
            for writes in sealed.iter().map(|runs| runs.all()) {
                if writes.first().is_none_or(|first| first.key[0] != SET_TABLE) {
                    writes.iter().try_for_each(|it| write(it.key, it.value))?;
                    let names = writes.iter().take_while(|it| it.key[0] == NAME_TABLE);
                    set_names.extend(names.map(|it| NameHash::of(it.key)));
                    continue;
                }
                for changes in writes.chunk_by(|a, b| sets::name_of(a.key) == sets::name_of(b.key))
                {
                    let name = sets::name_of(changes[0].key);
                    let name_hash = NameHash::of(name);
                    set_names.push(name_hash);
                    let stored = self.get_filtered(name, name_hash)?;
                    sets::flush(stored.as_deref(), changes, log_start, &mut write)?;
                }
            }
            Ok(tables.finish()?)
        })?;
        self.note_flush(began, SetFilter::new(set_names.into_iter()));
        self.buffer.lock().forget_sealed();
        Ok(())
    }

    fn compact(&self, log_start: u64, whole: bool) -> Result<()> {
        self.merges.log_start.store(log_start, Ordering::Relaxed);
        if whole {
            return self.write_tables(|| Ok(self.tree.major_compact(TABLE_BYTES, NEWEST)?));
        }
        let strategy = Leveled::default().with_l0_threshold(MERGED_TABLES);
        let strategy = Arc::new(strategy.with_table_target_size(TABLE_BYTES));
        // One call does one merge, and a merge can overfill the next level.
        for _ in 0..16 {
            let before = self.tree.current_version().id();
            self.write_tables(|| Ok(self.tree.compact(strategy.clone(), NEWEST)?))?;
            if self.tree.current_version().id() == before {
                break;
            }
        }
        Ok(())
    }

    fn be_gentle(&self) {
        self.merges.is_gentle.store(true, Ordering::Relaxed);
    }

    fn disk_bytes(&self) -> u64 {
        self.tree.disk_space()
    }

    fn unsealed_bytes(&self) -> u64 {
        self.buffer.lock().unsealed_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use super::*;
    use crate::disk::SECOND_HALF;

    #[test]
    fn it_agrees_with_a_plain_map_through_flushes_merges_and_reopening() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
        let mut map = LsmMap::open(dir.path()).unwrap();
        let [mut model, mut sealed, mut flushed] = [(); 3].map(|()| BTreeMap::new());
        for round in 0..400u64 {
            let key = |rng: &mut fastrand::Rng, table| {
                [vec![table; rng.usize(5..9)], vec![rng.u8(..10), rng.u8(..)]].concat()
            };
            for _ in 0..[1, 30, 9000][rng.usize(..41) / 20] {
                let table = [1, NAME_TABLE][rng.usize(..2)];
                let (key, value) =
                    (key(&mut rng, table), [round, rng.u64(..)].map(u64::to_be_bytes).concat());
                match rng.u8(..3) {
                    0 => (map.remove(&key), model.remove(&key)),
                    _ => (map.put(&key, &value), model.insert(key, value)),
                };
            }
            match rng.u8(..40) {
                0..4 => {
                    map.seal();
                    sealed = model.clone();
                }
                4..8 => {
                    map.flush().unwrap();
                    flushed = sealed.clone();
                }
                8 => map.compact(0, rng.bool()).unwrap(),
                9 => {
                    drop(map);
                    map = LsmMap::open(dir.path()).unwrap();
                    (model, sealed) = (flushed.clone(), flushed.clone());
                }
                _ => {}
            }
            let (table, most) = ([1, NAME_TABLE][rng.usize(..2)], rng.usize(1..500));
            let [a, b] = [(); 2].map(|()| key(&mut rng, table));
            let (from, to, mut seen) = (a.clone().min(b.clone()), a.max(b), Vec::new());
            let visit = &mut |key: &[u8], value: &[u8]| {
                seen.push((key.to_vec(), value.to_vec()));
                Ok(if seen.len() == most {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            };
            map.scan(&from, &to, visit).unwrap();
            let expected = model
                .range(from.clone()..to)
                .take(most)
                .map(|(key, value)| (key.clone(), value.clone()));
            assert_eq!(seen, Vec::from_iter(expected), "round {round}");
            assert_eq!(map.get(&from).unwrap().as_ref(), model.get(&from), "round {round}");
        }
    }

    #[test]
    fn sets_agree_with_a_plain_map_as_they_grow_spill_empty_and_turn_to_garbage() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
        let map = LsmMap::open(dir.path()).unwrap();
        let (mut model, mut log_start) = (BTreeMap::new(), 0);
        let half = |rng: &mut fastrand::Rng| if rng.u8(..3) == 0 { SECOND_HALF } else { 0 };
        for round in 1..1500u64 {
            // Set 0 has one possible member in each half, and set 19 has twenty.
            let set = rng.u8(..20);
            let name = [SET_TABLE, set];
            for _ in 0..rng.u8(..12) {
                let number = half(&mut rng) + rng.u64(..=u64::from(set));
                let key = sets::member_key(&name, number).to_vec();
                let value = [round, rng.u64(..)].map(u64::to_be_bytes).concat();
                match (rng.u8(..5) < 2, model.contains_key(&key)) {
                    (true, _) => (map.remove(&key), model.remove(&key)),
                    (_, true) => (map.put(&key, &value), model.insert(key, value)),
                    (_, false) => (map.put_new(&key, &value), model.insert(key, value)),
                };
            }
            match rng.u8(..60) {
                0..3 => map.seal(),
                3..6 => map.flush().unwrap(),
                6 => {
                    log_start = log_start.max(round.saturating_sub(rng.u64(..300)));
                    map.compact(log_start, rng.bool()).unwrap();
                }
                _ => {}
            }
            let is_live = |value: &[u8]| !crate::disk::is_garbage(value, log_start);
            let (name, first) = ([SET_TABLE, rng.u8(..20)], half(&mut rng));
            let members = first + rng.u64(..4)..first + rng.u64(4..24);
            let mut seen = Vec::new();
            let visit = &mut |key: &[u8], value: &[u8]| {
                seen.extend(is_live(value).then(|| (key.to_vec(), value.to_vec())));
                Ok(ControlFlow::Continue(()))
            };
            map.scan_set(&name, members.clone(), visit).unwrap();
            let [from, to] =
                [members.start, members.end].map(|it| sets::member_key(&name, it).to_vec());
            let expected = model.range(from..to).filter(|(_, value)| is_live(value));
            let expected = expected.map(|(key, value)| (key.clone(), value.clone()));
            assert_eq!(seen, Vec::from_iter(expected), "round {round}");
        }
    }

    #[test]
    fn a_key_that_comes_and_goes_between_flushes_never_reaches_the_disk() {
        let dir = tempfile::tempdir().unwrap();
        let map = LsmMap::open(dir.path()).unwrap();
        map.put(&[0], &[0xFF; 8]);
        for table in [1, SET_TABLE] {
            let keys = (0..10_000).map(|number| sets::member_key(&[table, 7], number));
            keys.clone().for_each(|key| map.put_new(&key, &[0xFF; 8]));
            keys.for_each(|key| map.remove(&key));
        }
        map.seal();
        map.flush().unwrap();
        assert_eq!(map.tree.approximate_len(), 1);
    }
}
