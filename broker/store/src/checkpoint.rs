//! Checkpoints, which let a restart skip most of the log, and let trimmed files be deleted.
//!
//! A checkpoint is a file, and the ordered map holds its number, so the two cannot disagree. The checkpoint
//! is not itself a value in the map: it can take megabytes, and each unmerged table would keep a copy.

use std::sync::Arc;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::consume_queue::{ENTRY_BYTES, SavedQueue};
use crate::disk::{Disk, OrderedMap};
use crate::entry::{seal, verify};
use crate::error::During;
use crate::index::Table;
use crate::key_index::{self, Chunk};
use crate::metadata::Metadata;
use crate::segment_stats::SegmentStatsList;
use crate::segments::{ExpiredFiles, Segments};
use crate::{Catalog, Error, Position, QueueEntry, Result, ScheduleIndex, StateFile, Store};

pub(crate) const DIR: &str = "indexes/checkpoint";
/// Raise this with any change to an index's layout. Indexes of another version are rebuilt.
const INDEX_VERSION: u32 = 6;
/// A checkpoint is due when the index's unsaved writes reach `Options::checkpoint_bytes` divided by this.
const INDEX_MEMORY_DIVISOR: u64 = 8;
/// A checkpoint's file starts as a record does, with a checksum and a size.
const HEADER_BYTES: usize = 8;

/// The store's memory, as a checkpoint's file holds it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    version: u32,
    pub number: u64,
    pub start: Position,
    pub applied: Position,
    #[serde(rename = "is_whole")]
    pub is_complete: bool,
    pub checksum: u64,
    pub format_level: u32,
    pub snapshot_at: Option<u64>,
    pub last_entry: u64,
    pub last_header: Vec<u8>,
    pub catalog: Vec<Metadata>,
    pub queues: Vec<SavedQueue>,
    pub queue_position: u64,
    pub schedule: ScheduleIndex,
    #[serde(rename = "spans")]
    pub segment_stats: SegmentStatsList,
    pub swept_start: u64,
    #[serde(skip)]
    pub file_bytes: u64,
}

/// The path of a checkpoint. Two files take turns, so the one that the map names is never being written.
fn path(number: u64) -> String {
    format!("{DIR}/{}", number % 2)
}

impl Saved {
    pub fn load(disk: &dyn Disk, map: &dyn OrderedMap) -> Result<Self> {
        let fault = |cause: &str| Error::Index(format!("the checkpoint {cause}"));
        let value = map.get(&Table::Checkpoint.key(&[]))?;
        let value = value.ok_or_else(|| Error::Index("there is no checkpoint".to_owned()))?;
        let number = match value.get(8..) {
            Some(mut number) if number.len() == 8 => number.get_u64(),
            _ => return Err(fault("is of another version")),
        };
        let read = disk.open(&path(number)).and_then(|file| file.read(0, file.size()? as usize));
        let bytes = read.map_err(|cause| fault(&format!("cannot be read: {cause}")))?;
        verify(number, &bytes, HEADER_BYTES).map_err(|_| fault("does not match its checksum"))?;
        match serde_json::from_slice::<Self>(&bytes[HEADER_BYTES..]) {
            Ok(saved) if saved.version == INDEX_VERSION => {
                Ok(Self { file_bytes: bytes.len() as u64, ..saved })
            }
            _ => Err(fault("is of another version")),
        }
    }

    /// Puts this checkpoint's number in the map, which makes it current once the map is flushed.
    fn name_in(&self, map: &dyn OrderedMap) {
        // The value starts with the largest log offset, so that it is never garbage.
        let value = [u64::MAX, self.number].map(u64::to_be_bytes);
        map.put(&Table::Checkpoint.key(&[]), value.as_flattened());
    }

    fn write(&mut self, disk: &dyn Disk) -> Result<()> {
        let path = path(self.number);
        let mut bytes = vec![0; HEADER_BYTES];
        serde_json::to_writer(&mut bytes, self).expect("map keys are numbers");
        seal(self.number, &mut bytes);
        self.file_bytes = bytes.len() as u64;
        let file = disk.create(&path).during("create", &path)?;
        file.write(0, &bytes).during("write", &path)?;
        file.sync().syncing(&path)?;
        disk.sync_dir(DIR).syncing(DIR)
    }
}

/// How far checkpoints and compactions have got.
#[derive(Default)]
pub(crate) struct Progress {
    /// The log offset that the last checkpoint to be begun covers.
    pub begun: u64,
    /// The log's start in the last checkpoint that was saved.
    pub saved_start: u64,
    /// The log's start when the index was last cleared of all garbage.
    pub swept_start: u64,
    /// Whether the sweep that `swept_start` stands for is still running.
    pub is_sweeping: bool,
    pub expired_bytes: u64,
    /// The number of the last checkpoint that was begun.
    pub number: u64,
    /// About what the two checkpoint files take.
    pub file_bytes: u64,
}

/// The slow part of a checkpoint, to run on another thread once the log is synced up to `covers`.
pub struct Checkpoint {
    saved: Saved,
    /// The catalog waits here to be snapshotted into `saved`, which takes too long for the engine's thread.
    catalog: Option<Catalog>,
    is_written: bool,
    disk: Arc<dyn Disk>,
    queue_entries: Vec<QueueEntry>,
    key_entries: Vec<Arc<Chunk>>,
    queue_files: Segments,
    queue_file_bytes: u64,
    map: Arc<dyn OrderedMap>,
    state: Arc<StateFile>,
    expired: [ExpiredFiles; 2],
}

impl Checkpoint {
    pub fn covers(&self) -> u64 {
        self.saved.applied.offset
    }

    /// Saves the checkpoint, and deletes the trimmed files. After [`Error::Io`], this can be called again.
    pub fn save(&mut self) -> Result<()> {
        self.queue_entries.extend(key_index::sorted(&std::mem::take(&mut self.key_entries)));
        if !self.queue_entries.is_empty() {
            let from = self.queue_files.end();
            let mut bytes = Vec::with_capacity(self.queue_entries.len() * ENTRY_BYTES as usize);
            for entry in &self.queue_entries {
                entry.encode(from + bytes.len() as u64, &mut bytes);
            }
            let new_file = self.queue_files.last_file_bytes() >= self.queue_file_bytes;
            self.queue_files.append(&bytes, new_file)?;
            self.queue_files.sync_from(from)?;
            self.queue_entries = Vec::new();
        }
        if let Some(catalog) = self.catalog.take() {
            self.saved.catalog = catalog.snapshot();
        }
        if !self.is_written {
            self.saved.write(&*self.disk)?;
            // A flush that fails may still have named the file, so it is not written again.
            self.is_written = true;
            (self.saved.catalog, self.saved.queues) = Default::default();
        }
        self.map.flush()?;
        self.state.update(|state| {
            state.note_synced(self.covers(), self.saved.format_level);
            state.start = self.saved.start;
        })?;
        self.expired.iter_mut().try_for_each(ExpiredFiles::delete)
    }
}

/// A merge of the index's files, to run on another thread.
pub struct Compaction {
    map: Arc<dyn OrderedMap>,
    log_start: u64,
    whole: bool,
}

impl Compaction {
    pub fn run(self) -> Result<()> {
        self.map.compact(self.log_start, self.whole)
    }
}

impl Store {
    /// How badly a checkpoint is needed: at 1 it is due, and at 0 it would save nothing new.
    pub fn checkpoint_need(&self) -> f64 {
        let log = self.applied.offset - self.progress.begun;
        let index = self.index.map.unsealed_bytes() * INDEX_MEMORY_DIVISOR;
        let need = log.max(index).max(self.keys.unsealed_bytes()) as f64
            / self.options.checkpoint_bytes as f64;
        if self.has_trimmed_files() { need.max(1.0) } else { need }
    }

    /// Whether trimmed files still take space, as they do until a checkpoint is saved.
    pub fn has_trimmed_files(&self) -> bool {
        self.start.offset > self.progress.saved_start
    }

    /// Begins a checkpoint of all that is applied. Only one may be unfinished at a time.
    pub fn begin_checkpoint(&mut self) -> Result<Checkpoint> {
        let last_header = self.log().header(self.last_entry)?.to_vec();
        let queue_entries = self.queues.seal(&self.index);
        let key_entries = self.keys.seal(&self.index, &mut self.queues.position);
        self.progress.number += 1;
        let saved = Saved {
            version: INDEX_VERSION,
            number: self.progress.number,
            start: self.start,
            applied: self.applied,
            is_complete: self.is_complete,
            checksum: self.checksum,
            format_level: self.format_level,
            snapshot_at: self.snapshot_at,
            last_entry: self.last_entry,
            last_header,
            catalog: Vec::new(),
            queues: self.queues.to_saved(),
            queue_position: self.queues.position,
            schedule: self.schedule.clone(),
            segment_stats: self.segment_stats.clone(),
            swept_start: self.progress.swept_start,
            file_bytes: 0,
        };
        saved.name_in(&*self.index.map);
        self.index.map.seal();
        let expired = [
            self.log.split_before(self.start.offset),
            self.queues.files.split_before(self.segment_stats.queue_position()),
        ];
        self.progress.begun = self.applied.offset;
        self.progress.expired_bytes = expired.iter().map(ExpiredFiles::bytes).sum();
        Ok(Checkpoint {
            saved,
            catalog: Some(self.catalog.clone()),
            is_written: false,
            disk: self.disk.clone(),
            queue_entries,
            key_entries,
            queue_files: self.queues.files.clone(),
            queue_file_bytes: self.options.segment_bytes / 4,
            map: self.index.map.clone(),
            state: self.state.clone(),
            expired,
        })
    }

    /// Takes back a checkpoint that has been saved.
    pub fn finish_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.queues.saved(checkpoint.queue_files);
        self.keys.saved();
        self.progress.saved_start = checkpoint.saved.start.offset;
        self.progress.expired_bytes = 0;
        self.progress.file_bytes = 2 * checkpoint.saved.file_bytes;
    }

    /// Whether the index should be swept of all its garbage, which ordinary merges leave among the oldest
    /// keys. A sweep is due once `sweep_after` bytes have been trimmed since the last one, or half as much
    /// as the log holds: that keeps both the garbage and the cost in proportion to the log.
    pub fn needs_sweep(&self, sweep_after: u64) -> bool {
        let Progress { saved_start, swept_start, .. } = self.progress;
        saved_start - swept_start > sweep_after.min((self.applied.offset - saved_start) / 2)
    }

    /// The compaction that should follow a checkpoint, or that [`Store::needs_sweep`] asks for.
    pub fn compaction(&mut self, sweep_after: u64) -> Compaction {
        let log_start = self.progress.saved_start;
        let whole = self.needs_sweep(sweep_after);
        if whole {
            self.progress.swept_start = log_start;
            self.progress.is_sweeping = true;
        }
        Compaction { map: self.index.map.clone(), log_start, whole }
    }

    pub fn finish_compaction(&mut self) {
        self.progress.is_sweeping = false;
    }

    pub fn is_sweeping(&self) -> bool {
        self.progress.is_sweeping
    }
}
