//! Opening a data folder: trust the checkpoint or rebuild, replay the log, and truncate a torn tail.

use std::sync::Arc;

use tracing::{info, warn};

use crate::checkpoint::{self, Progress, Saved};
use crate::consume_queue::{self, ConsumeQueues, ENTRY_BYTES};
use crate::disk::{Disk, OrderedMap};
use crate::error::During;
use crate::index::Index;
use crate::metadata::{Metadata, Replica};
use crate::segments::Segments;
use crate::{
    Catalog, CommitLog, Entry, Error, Options, QueueEntry, Result, State, StateFile, Store,
    commit_log,
};

pub(crate) const MAP_DIR: &str = "indexes/schedule";

/// What to do with an entry past the synced offset that is bad, and not torn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DamagedTail {
    Report,
    Truncate,
}

type Indexes = (Arc<dyn OrderedMap>, Segments, Saved);

impl Store {
    /// Opens a store, and also returns the entries at the log's end that are not known to be committed.
    /// Such entries may have been acknowledged, so damage there is reported, and only a torn tail is
    /// truncated.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<(Self, Vec<Entry>)> {
        Self::open_with(disk, options, DamagedTail::Report)
    }

    pub(crate) fn open_with(
        disk: Arc<dyn Disk>,
        options: Options,
        damaged_tail: DamagedTail,
    ) -> Result<(Self, Vec<Entry>)> {
        let state = Arc::new(StateFile::open(&*disk)?.ok_or(Error::State("is missing"))?);
        state.rewrite()?;
        if state.get().void {
            Self::discard_indexes(&*disk)?;
            Segments::open(disk.clone(), commit_log::DIR, 0)?.truncate(0)?;
            state.update(|state| state.void = false)?;
        }
        match Self::recover(disk.clone(), options, state.clone(), damaged_tail) {
            Err(Error::Index(cause)) => {
                warn!("replaying the log again from its start, because {cause}");
                Self::discard_indexes(&*disk)?;
                Self::recover(disk, options, state, damaged_tail)
            }
            result => result,
        }
    }

    /// Makes the next start rebuild the indexes.
    pub fn discard_indexes(disk: &dyn Disk) -> Result<()> {
        // The map goes first, since it vouches for the rest.
        [MAP_DIR, checkpoint::DIR, consume_queue::DIR]
            .iter()
            .try_for_each(|dir| disk.remove_dir(dir).during("remove", dir))
    }

    fn recover(
        disk: Arc<dyn Disk>,
        options: Options,
        state: Arc<StateFile>,
        damaged_tail: DamagedTail,
    ) -> Result<(Self, Vec<Entry>)> {
        let noted = state.get();
        let log = CommitLog::open(disk.clone(), noted.start.offset, options.segment_bytes)?;
        if log.end() < noted.synced {
            return Err(Error::Damaged {
                offset: log.end(),
                cause: "it ends before its synced offset",
            });
        }
        // Starting without a file would give up its pending messages, though it may only be mislaid.
        if let Some(gap) =
            log.segments().first_gap(noted.start.offset).filter(|gap| gap.start < noted.synced)
        {
            return Err(Error::Damaged {
                offset: gap.start,
                cause: "its file is missing or cut short",
            });
        }
        let (map, queue_files, saved) = match load_indexes(&disk, &log, &noted) {
            Err(Error::Index(cause)) => {
                if noted.synced > noted.start.offset {
                    warn!("rebuilding the indexes from the commit log, because {cause}");
                }
                empty_indexes(&disk, &noted)?
            }
            result => result?,
        };
        let mut catalog = Catalog::default();
        saved.catalog.into_iter().for_each(|metadata| catalog.apply_metadata(metadata));
        let mut store = Self {
            disk,
            options,
            state,
            log,
            index: Index { map, log_start: saved.start.offset },
            start: saved.start,
            applied: saved.applied,
            last_entry: saved.last_entry,
            is_complete: saved.is_complete,
            checksum: saved.checksum,
            format_level: saved.format_level.max(noted.format_level).max(1),
            snapshot_at: saved.snapshot_at,
            catalog,
            queues: ConsumeQueues::new(queue_files, saved.queues),
            keys: Default::default(),
            schedule: saved.schedule,
            segment_stats: saved.segment_stats,
            progress: Progress {
                begun: saved.applied.offset,
                saved_start: noted.start.offset,
                swept_start: saved.swept_start.min(noted.start.offset),
                is_sweeping: false,
                expired_bytes: 0,
                number: saved.number,
                file_bytes: 2 * saved.file_bytes,
            },
        };
        let tail = store.replay(noted.synced, damaged_tail)?;
        if !noted.joined && store.catalog.replicas().is_empty() {
            let alone = Replica { id: noted.replica, address: "".into(), voter: true };
            store.catalog.apply_metadata(Metadata::Replicas(vec![alone]));
        }
        store.index.map.be_gentle();
        Ok((store, tail))
    }

    fn replay(&mut self, synced: u64, damaged_tail: DamagedTail) -> Result<Vec<Entry>> {
        let from = self.applied.offset;
        let mut next = self.applied;
        let mut tail = Vec::new();
        while next.offset < self.log.end() {
            let entry = match self.log().entry_after(next) {
                Err(Error::Damaged { .. })
                    if next.offset >= synced
                        && (damaged_tail == DamagedTail::Truncate || self.log.is_torn(next)?) =>
                {
                    let bytes = self.log.end() - next.offset;
                    warn!(offset = next.offset, bytes, "cutting a torn tail off the commit log");
                    self.log.truncate(next.offset)?;
                    break;
                }
                entry => entry?,
            };
            next = entry.end();
            if next.offset > synced {
                tail.push(entry);
                continue;
            }
            self.apply(&entry, |_, _, _| {})?;
            // A rebuild must not hold the whole index in memory. A short replay is not held up.
            if self.checkpoint_need() >= 1.0 && synced - next.offset > self.options.checkpoint_bytes
            {
                let mut checkpoint = self.begin_checkpoint()?;
                checkpoint.save()?;
                self.finish_checkpoint(checkpoint);
                self.compaction(u64::MAX).run()?;
                self.finish_compaction();
            }
        }
        // The tail is written again, since it may be only in the page cache. After a failed sync Linux even
        // marks its pages as written, and another sync alone would report success and write nothing.
        tail.iter().try_for_each(|entry| self.log.rewrite(entry))?;
        self.log.segments().sync_from(synced)?;
        info!(replayed_bytes = next.offset - from, end = next.offset, "the commit log is open");
        Ok(tail)
    }
}

fn load_indexes(disk: &Arc<dyn Disk>, log: &CommitLog, noted: &State) -> Result<Indexes> {
    let mismatch = |cause: &str| Err(Error::Index(cause.to_owned()));
    // Whatever keeps the map from opening, a fresh one is the remedy or fails in the same way.
    let map = disk.open_map(MAP_DIR).map_err(|error| Error::Index(error.to_string()))?;
    let saved = Saved::load(&**disk, &*map)?;
    let is_of_this_log = saved.applied.offset <= log.end()
        && log.reader().header(saved.last_entry).is_ok_and(|header| header == saved.last_header);
    if !is_of_this_log || saved.start.offset < noted.start.offset {
        return mismatch("the checkpoint does not match the log");
    }
    let mut files = Segments::open(disk.clone(), consume_queue::DIR, saved.queue_position)?;
    let from = saved.segment_stats.queue_position();
    let end = saved.queue_position;
    let has_gap = files.first_gap(from).is_some_and(|gap| gap.start < end);
    if has_gap || files.end() < end || files.start() > from {
        return mismatch("a consume queue file is missing or cut short");
    }
    if files.end() > end {
        files.truncate(end)?;
    }
    for (range, _) in files.iter().filter(|(range, _)| range.end > from.max(range.start)) {
        QueueEntry::read_one(&files, range.end.saturating_sub(ENTRY_BYTES))?;
    }
    Ok((map, files, saved))
}

fn empty_indexes(disk: &Arc<dyn Disk>, noted: &State) -> Result<Indexes> {
    Store::discard_indexes(&**disk)?;
    disk.create_dir(checkpoint::DIR).during("create", checkpoint::DIR)?;
    let files = Segments::open(disk.clone(), consume_queue::DIR, 0)?;
    let mut saved = Saved::default();
    saved.start = noted.start;
    saved.applied = noted.start;
    saved.swept_start = noted.start.offset;
    saved.is_complete = noted.start.index == 0;
    Ok((disk.open_map(MAP_DIR)?, files, saved))
}
