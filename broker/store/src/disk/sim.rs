//! A disk in memory that fills up, fails, and forgets unsynced writes when its power is cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use rangemap::RangeSet;

use super::{Disk, File, OrderedMap, Visit, is_garbage, sets};
use crate::Result;
use crate::error::During;
use crate::torn_tail::SECTOR_BYTES;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

/// A simulated disk. Its clones share one content, so a test can inject faults while a store uses it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Platter>>);

/// What a disk has been asked to do, counted so that a test can hold each turn to a budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub file_reads: u64,
    /// The file reads of bytes that were neither written nor read since the last boot. On a real disk these
    /// wait for the device.
    pub cold_reads: u64,
    /// Each look-up and each seek in an ordered map counts as a read, and so does each key that is visited.
    pub index_reads: u64,
    pub index_writes: u64,
}

#[derive(Default)]
struct Platter {
    capacity: u64,
    contents: Vec<Content>,
    /// Paths, and the content that each names: as the process sees them, and as last synced.
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each ordered map as it was last flushed, with its size, by folder.
    flushed_maps: BTreeMap<String, (Map, u64)>,
    changes: u64,
    bytes_read_ahead: u64,
    work: Work,
    cut_at: Option<u64>,
    failing_writes: bool,
    failing_syncs: bool,
    failing_flushes: bool,
    unreadable_at: Option<u64>,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// The positions that a failed sync gave up. As on Linux, their bytes can still be read, but reach the
    /// disk only if they are written again.
    abandoned: BTreeSet<usize>,
    /// The positions that are in the page cache.
    cached: RangeSet<u64>,
}

impl SimDisk {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(Platter { capacity, ..Platter::default() })))
    }

    /// How many writes, syncs, renames and deletions were asked for.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    pub fn bytes_read_ahead(&self) -> u64 {
        self.0.lock().bytes_read_ahead
    }

    /// Gives the work since the last call.
    pub fn take_work(&self) -> Work {
        std::mem::take(&mut self.0.lock().work)
    }

    /// Lets `count` more changes through. The next one and all after it fail.
    pub fn cut_power_after(&self, count: u64) {
        let mut platter = self.0.lock();
        platter.cut_at = Some(platter.changes + count);
    }

    /// Whether a power cut would leave a file in `dir` that holds these bytes at this offset. Files
    /// are named by their first offset.
    pub fn has_synced(&self, dir: &str, offset: u64, bytes: &[u8]) -> bool {
        let platter = self.0.lock();
        platter.synced_names.iter().any(|(path, content)| {
            let at = name_in(path, dir).and_then(|name| offset.checked_sub(name.parse().ok()?));
            let synced = &platter.contents[*content].synced;
            at.and_then(|at| synced.get(at as usize..)).is_some_and(|rest| rest.starts_with(bytes))
        })
    }

    pub fn will_be_cut(&self) -> bool {
        self.0.lock().cut_at.is_some()
    }

    pub fn is_cut(&self) -> bool {
        let platter = self.0.lock();
        platter.cut_at.is_some_and(|cut_at| platter.changes > cut_at)
    }

    pub fn fail_writes(&self, failing: bool) {
        self.0.lock().failing_writes = failing;
    }

    pub fn fail_syncs(&self, failing: bool) {
        self.0.lock().failing_syncs = failing;
    }

    /// Makes only the index's flushes fail.
    pub fn fail_flushes(&self, failing: bool) {
        self.0.lock().failing_flushes = failing;
    }

    /// Makes the reads that start at this position, in any file, fail.
    pub fn fail_reads_at(&self, position: Option<u64>) {
        self.0.lock().unreadable_at = position;
    }

    pub fn set_capacity(&self, capacity: u64) {
        self.0.lock().capacity = capacity;
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// The disk as the next boot finds it. Each unsynced sector and name is kept or lost, by `seed`.
    pub fn reboot(&self, seed: u64) -> Self {
        let old = self.0.lock();
        let mut rng = Rng::with_seed(seed);
        let flushed_maps = old.flushed_maps.clone();
        let mut new = Platter { capacity: old.capacity, flushed_maps, ..Platter::default() };
        let paths: BTreeSet<_> = old.names.keys().chain(old.synced_names.keys()).collect();
        for path in paths {
            let names = if rng.bool() { &old.names } else { &old.synced_names };
            if let Some(&content) = names.get(path) {
                let bytes = old.contents[content].after_power_cut(&mut rng);
                new.names.insert(path.clone(), new.contents.len());
                new.contents.push(Content { synced: bytes.clone(), bytes, ..Content::default() });
            }
        }
        new.synced_names = new.names.clone();
        Self(Arc::new(Mutex::new(new)))
    }

    fn file(&self, content: usize) -> Arc<dyn File> {
        Arc::new(SimFile { disk: self.clone(), content })
    }
}

impl Content {
    /// Brings a range into the page cache, and says whether any of it was missing there.
    fn cache(&mut self, range: Range<u64>) -> bool {
        let is_cold = self.cached.gaps(&range).next().is_some();
        if is_cold {
            self.cached.insert(range);
        }
        is_cold
    }

    fn synced_byte(&self, at: usize) -> u8 {
        self.synced.get(at).copied().unwrap_or(0)
    }

    fn abandon_unsynced(&mut self) {
        let unsynced = (0..self.bytes.len()).filter(|at| self.bytes[*at] != self.synced_byte(*at));
        self.abandoned = unsynced.collect();
    }

    /// What the disk holds once the page cache is written back.
    fn written_back(&self) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        self.abandoned.range(..bytes.len()).for_each(|at| bytes[*at] = self.synced_byte(*at));
        bytes
    }

    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let synced = self.synced.len();
        let written = self.bytes.len();
        let between = rng.usize(synced.min(written)..=synced.max(written));
        let mut bytes = self.synced.clone();
        bytes.resize([synced, written, written, between][rng.usize(..4)], 0);
        let kept_percent = [0, 50, 90, 100][rng.usize(..4)];
        let written_back = self.written_back();
        for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(written_back.chunks(SECTOR_BYTES)) {
            if rng.u8(..100) < kept_percent {
                let size = old.len().min(new.len());
                old[..size].copy_from_slice(&new[..size]);
            }
        }
        bytes
    }
}

impl Platter {
    fn change(&mut self) -> io::Result<()> {
        self.changes += 1;
        match self.cut_at {
            Some(cut_at) if self.changes > cut_at => Err(io::Error::other("the power is cut")),
            _ => Ok(()),
        }
    }

    fn write(&mut self) -> io::Result<()> {
        self.change()?;
        if self.failing_writes { Err(io::Error::other("writes are failing")) } else { Ok(()) }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.change()?;
        if self.failing_syncs { Err(io::Error::other("syncs are failing")) } else { Ok(()) }
    }

    fn used_bytes(&self) -> u64 {
        let files = self.names.values().map(|content| self.contents[*content].bytes.len() as u64);
        files.chain(self.flushed_maps.values().map(|(_, bytes)| *bytes)).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes())
    }
}

fn map_bytes(map: &Map) -> u64 {
    map.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
}

fn name_in<'a>(path: &'a str, dir: &str) -> Option<&'a str> {
    path.rsplit_once('/').filter(|(parent, _)| *parent == dir).map(|(_, name)| name)
}

impl Disk for SimDisk {
    fn create_dir(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn remove_dir(&self, dir: &str) -> io::Result<()> {
        let mut platter = self.0.lock();
        platter.change()?;
        platter.names.retain(|path, _| !path.starts_with(dir));
        platter.synced_names.retain(|path, _| !path.starts_with(dir));
        platter.flushed_maps.retain(|path, _| !path.starts_with(dir));
        Ok(())
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        Ok(self
            .0
            .lock()
            .names
            .keys()
            .filter_map(|path| name_in(path, dir))
            .map(Into::into)
            .collect())
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let platter = &mut *self.0.lock();
        platter.sync()?;
        platter.synced_names.retain(|path, _| name_in(path, dir).is_none());
        let current = platter.names.iter().filter(|(path, _)| name_in(path, dir).is_some());
        platter.synced_names.extend(current.map(|(path, content)| (path.clone(), *content)));
        Ok(())
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let mut platter = self.0.lock();
        platter.write()?;
        let fresh = platter.contents.len();
        platter.contents.push(Content::default());
        let content = *platter.names.entry(path.to_owned()).or_insert(fresh);
        platter.contents[content].bytes.clear();
        Ok(self.file(content))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.file(*self.0.lock().names.get(path).ok_or(io::ErrorKind::NotFound)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut platter = self.0.lock();
        platter.write()?;
        let content = platter.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        platter.names.insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut platter = self.0.lock();
        platter.change()?;
        platter.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().free_bytes())
    }

    fn open_map(&self, dir: &str) -> Result<Arc<dyn OrderedMap>> {
        let current = self.0.lock().flushed_maps.get(dir).cloned().unwrap_or_default().0;
        let versions = Mutex::new(Versions { current, sealed: None, unsealed_bytes: 0 });
        Ok(Arc::new(SimMap { disk: self.clone(), dir: dir.to_owned(), versions }))
    }
}

struct SimFile {
    disk: SimDisk,
    content: usize,
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().contents[self.content].bytes.len() as u64)
    }

    /// On a full disk, writes what fits and then fails.
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.disk.0.lock();
        platter.write()?;
        platter.contents[self.content].cache(at..at + bytes.len() as u64);
        let at = at as usize;
        let free = platter.free_bytes() as usize;
        let Content { bytes: content, abandoned, .. } = &mut platter.contents[self.content];
        let fits = bytes.len().min((content.len() + free).saturating_sub(at));
        content.resize(content.len().max(at + fits), 0);
        content[at..at + fits].copy_from_slice(&bytes[..fits]);
        abandoned.extract_if(at..at + fits, |_| true).for_each(drop);
        if fits < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut platter = self.disk.0.lock();
        platter.write()?;
        platter.contents[self.content].bytes.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut platter = self.disk.0.lock();
        let result = platter.sync();
        let is_failing = platter.failing_syncs;
        let content = &mut platter.contents[self.content];
        match result {
            Ok(()) => content.synced = content.written_back(),
            Err(_) if is_failing => content.abandon_unsynced(),
            Err(_) => {}
        }
        result
    }

    fn read(&self, at: u64, size: usize) -> io::Result<Bytes> {
        let mut platter = self.disk.0.lock();
        if platter.unreadable_at == Some(at) {
            return Err(io::Error::other("a sector is unreadable"));
        }
        let is_cold = platter.contents[self.content].cache(at..at + size as u64);
        platter.work.file_reads += 1;
        platter.work.cold_reads += u64::from(is_cold);
        let bytes = platter.contents[self.content].bytes.get(at as usize..at as usize + size);
        Ok(Bytes::copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?))
    }

    fn view(&self, at: u64, size: usize) -> io::Result<Bytes> {
        Ok(self.read(at, size).expect("a view past the end of a real file raises SIGBUS"))
    }

    fn unmap(&self) {}

    fn read_ahead(&self, _: u64, size: u64) {
        self.disk.0.lock().bytes_read_ahead += size;
    }
}

struct SimMap {
    disk: SimDisk,
    dir: String,
    versions: Mutex<Versions>,
}

struct Versions {
    current: Map,
    sealed: Option<Map>,
    unsealed_bytes: u64,
}

impl OrderedMap for SimMap {
    fn put(&self, key: &[u8], value: &[u8]) {
        self.disk.0.lock().work.index_writes += 1;
        let mut versions = self.versions.lock();
        versions.unsealed_bytes += (key.len() + value.len()) as u64;
        versions.current.insert(key.to_vec(), value.to_vec());
    }

    fn put_new(&self, key: &[u8], value: &[u8]) {
        // A message can have the same key twice.
        let is_new = self.versions.lock().current.get(key).is_none_or(|old| old == value);
        assert!(is_new, "a removal would bring the key's older value back");
        self.put(key, value);
    }

    fn remove(&self, key: &[u8]) {
        self.disk.0.lock().work.index_writes += 1;
        self.versions.lock().current.remove(key);
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.disk.0.lock().work.index_reads += 1;
        Ok(self.versions.lock().current.get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) -> Result<()> {
        // The lock is not held during a visit, which may read the map too.
        let mut from = Bound::Included(from.to_vec());
        loop {
            self.disk.0.lock().work.index_reads += 1;
            let versions = self.versions.lock();
            let next = versions.current.range((from, Bound::Unbounded)).next();
            let Some((key, value)) = next.filter(|(key, _)| &key[..] < to) else { return Ok(()) };
            let key = key.clone();
            let value = value.clone();
            drop(versions);
            if visit(&key, &value)?.is_break() {
                return Ok(());
            }
            from = Bound::Excluded(key);
        }
    }

    fn scan_set(&self, name: &[u8], members: Range<u64>, visit: Visit) -> Result<()> {
        let from = sets::member_key(name, members.start);
        self.scan(&from, &sets::member_key(name, members.end), visit)
    }

    fn seal(&self) {
        let mut versions = self.versions.lock();
        versions.sealed = Some(versions.current.clone());
        versions.unsealed_bytes = 0;
    }

    fn flush(&self) -> Result<()> {
        let mut platter = self.disk.0.lock();
        platter.write().during("flush", &self.dir)?;
        if platter.failing_flushes {
            return Err(io::Error::other("flushes are failing")).during("flush", &self.dir);
        }
        if let Some(sealed) = self.versions.lock().sealed.take() {
            let bytes = map_bytes(&sealed);
            platter.flushed_maps.insert(self.dir.clone(), (sealed, bytes));
        }
        Ok(())
    }

    fn compact(&self, log_start: u64, whole: bool) -> Result<()> {
        if whole {
            let mut platter = self.disk.0.lock();
            platter.write().during("compact", &self.dir)?;
            self.versions.lock().current.retain(|_, value| !is_garbage(value, log_start));
            for (map, bytes) in platter.flushed_maps.values_mut() {
                map.retain(|_, value| !is_garbage(value, log_start));
                *bytes = map_bytes(map);
            }
        }
        Ok(())
    }

    fn be_gentle(&self) {}

    fn disk_bytes(&self) -> u64 {
        self.disk.0.lock().flushed_maps.get(&self.dir).map_or(0, |(_, bytes)| *bytes)
    }

    fn unsealed_bytes(&self) -> u64 {
        self.versions.lock().unsealed_bytes
    }
}
