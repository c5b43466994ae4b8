//! The real file system.

use std::fs::{self, TryLockError};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapOptions;
use parking_lot::Mutex;

use super::lsm::LsmMap;
use super::{Disk, File, MAX_CACHED_BYTES, OrderedMap};
use crate::Result;

/// A map reaches past the end of its file, so that a growing file seldom needs a new one.
const MAP_STEP_BYTES: usize = 128 << 20;

/// A data folder on the real file system.
pub struct OsDisk {
    root: PathBuf,
    /// The folder's lock file. Without the lock, files are only read.
    lock: Option<fs::File>,
    cached_bytes: u64,
}

impl OsDisk {
    /// Creates the folder if needed, and locks other processes out of it.
    pub fn open(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        create_dir_durably(&root)?;
        let lock = fs::File::create(root.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is using it"),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { root, lock: Some(lock), cached_bytes: MAX_CACHED_BYTES })
    }

    /// Opens a folder for reading, with no lock, since a broker may be using it.
    pub fn read_only(root: &Path) -> Self {
        Self { root: root.to_owned(), lock: None, cached_bytes: MAX_CACHED_BYTES }
    }

    /// Limits how much is assumed to be cached, for a process whose memory limit leaves the page cache no
    /// more.
    pub fn with_cache_limit(self, bytes: u64) -> Self {
        Self { cached_bytes: self.cached_bytes.min(bytes), ..self }
    }

    /// The size of the whole file system.
    pub fn total_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.root)?;
        Ok(stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    fn open_file(&self, path: &str, fresh: bool) -> io::Result<Arc<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(self.lock.is_some()).create(fresh).truncate(fresh);
        Ok(Arc::new(OsFile { file: options.open(self.root.join(path))?, map: Mutex::default() }))
    }
}

fn create_dir_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir_durably(parent)?;
    fs::create_dir(dir)?;
    fs::File::open(parent)?.sync_all()
}

impl Disk for OsDisk {
    fn create_dir(&self, dir: &str) -> io::Result<()> {
        create_dir_durably(&self.root.join(dir))
    }

    fn remove_dir(&self, dir: &str) -> io::Result<()> {
        let dir = self.root.join(dir);
        match fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
            Ok(()) => fs::File::open(dir.parent().unwrap_or(&self.root))?.sync_all(),
        }
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir))?.sync_all()
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(path, true)
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(path, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.root)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn cached_bytes(&self) -> u64 {
        self.cached_bytes
    }

    fn open_map(&self, dir: &str) -> Result<Arc<dyn OrderedMap>> {
        Ok(Arc::new(LsmMap::open(&self.root.join(dir))?))
    }
}

struct OsFile {
    file: fs::File,
    map: Mutex<Bytes>,
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, at)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn read(&self, at: u64, size: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(bytes.into())
    }

    #[allow(unsafe_code)]
    fn view(&self, at: u64, size: usize) -> io::Result<Bytes> {
        let range = at as usize..at as usize + size;
        let mut map = self.map.lock();
        if map.len() < range.end {
            let length = range.end.next_multiple_of(MAP_STEP_BYTES);
            // SAFETY: the folder's lock keeps other writers out, this process only appends, and
            // callers view only bytes that are already written.
            *map = Bytes::from_owner(unsafe { MmapOptions::new().len(length).map(&self.file)? });
        }
        Ok(map.slice(range))
    }

    fn unmap(&self) {
        *self.map.lock() = Bytes::new();
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn read_ahead(&self, at: u64, size: u64) {
        let size = NonZeroU64::new(size);
        // The advice is only a hint: the read that follows reports any error.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, at, size, rustix::fs::Advice::WillNeed);
    }
}
