//! The disk as a parameter, so that tests can run the real store on one that fails.
//!
//! This folder owns every call to the file system. From the rest of the store it imports only the errors
//! and the size of a sector. Read the traits in this file first. `os.rs` is the real disk, and `sim.rs` the
//! simulated one.

mod lsm;
mod merge_filter;
mod os;
mod set_filter;
mod sets;
#[cfg(feature = "sim")]
mod sim;
mod write_buffer;

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;

pub use os::OsDisk;
#[cfg(feature = "sim")]
pub use sim::{SimDisk, Work};

use crate::Result;

const MAX_CACHED_BYTES: u64 = 256 << 20;

/// One data folder, to which all paths are relative.
pub trait Disk: Send + Sync {
    /// Creates a folder and its parents, durably.
    fn create_dir(&self, dir: &str) -> io::Result<()>;
    /// Removes a folder and all in it, durably, if it exists.
    fn remove_dir(&self, dir: &str) -> io::Result<()>;
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    fn sync_dir(&self, dir: &str) -> io::Result<()>;
    /// Creates a file, or empties the one that is there.
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, path: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
    /// How much of the log's end the page cache can be expected to hold.
    fn cached_bytes(&self) -> u64 {
        MAX_CACHED_BYTES
    }
    fn open_map(&self, dir: &str) -> Result<Arc<dyn OrderedMap>>;
}

/// An open file, which any thread can read and write by position.
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn read(&self, at: u64, size: usize) -> io::Result<Bytes>;
    /// Reads through a memory map. The range must lie within the file.
    fn view(&self, at: u64, size: usize) -> io::Result<Bytes>;
    /// Lets go of the memory map, and of its page tables.
    fn unmap(&self);
    /// Starts bringing a range into the page cache.
    fn read_ahead(&self, at: u64, size: u64);
}

/// A callback that gets each key and value of a scan, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>;

/// The first byte of the keys that are members of sets. Such a key is a set's name and then a member's
/// number, in eight big-endian bytes. No set's name may be the start of another's.
pub(crate) const SET_TABLE: u8 = 4;
/// The first byte of the keys that are mostly looked up in vain, and so have filters as sets do.
pub(crate) const NAME_TABLE: u8 = 8;
/// A set has two halves: the members below this number, and the rest. A scan keeps to one half, and is as quick
/// as if the other were empty.
pub(crate) const SECOND_HALF: u64 = 1 << 63;

/// An ordered map with no journal: after a crash it is as it was when last sealed and flushed.
///
/// Every value starts with a commit log offset (eight bytes, big-endian), and is garbage once
/// the log starts after that.
pub trait OrderedMap: Send + Sync {
    fn put(&self, key: &[u8], value: &[u8]);
    /// Puts a key that the map does not have. If the key is removed before the next flush, neither write
    /// reaches the disk.
    fn put_new(&self, key: &[u8], value: &[u8]);
    fn remove(&self, key: &[u8]);
    /// Reads a key that is not a member of a set.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Visits the keys from `from` up to but excluding `to`, in order. Both must have the same first byte.
    fn scan(&self, from: &[u8], to: &[u8], visit: Visit) -> Result<()>;
    /// Visits some members of one half of a set, in order. For a small half this costs one point look-up, where a
    /// scan must seek in every file. `scan` and `get` do not find the members of sets.
    fn scan_set(&self, name: &[u8], members: Range<u64>, visit: Visit) -> Result<()>;
    /// Marks what the next flush will write. No flush may be running.
    fn seal(&self);
    fn flush(&self) -> Result<()>;
    /// Merges files, dropping garbage. Only a `whole` compaction finds all of it.
    fn compact(&self, log_start: u64, whole: bool) -> Result<()>;
    /// Makes later compactions take their time, because other work needs the disk from here on.
    fn be_gentle(&self);
    fn disk_bytes(&self) -> u64;
    fn unsealed_bytes(&self) -> u64;
}

pub(crate) fn is_garbage(value: &[u8], log_start: u64) -> bool {
    offset_of(value).is_some_and(|offset| offset < log_start)
}

fn offset_of(value: &[u8]) -> Option<u64> {
    value.first_chunk().copied().map(u64::from_be_bytes)
}
