//! What happens for each item that lsm-tree merges: garbage is dropped, and the merge is paced.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use lsm_tree::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};

use super::is_garbage;

/// A merge rests after this many items, which is about a quarter of a millisecond of work.
const ITEMS_PER_SLICE: u32 = 512;
/// With this many flushed tables waiting, a merge does not rest.
const URGENT_TABLES: usize = 16;

/// What the map shares with its running merges: which values are garbage, and how much to hurry.
#[derive(Default)]
pub(super) struct Merges {
    pub log_start: AtomicU64,
    pub is_gentle: AtomicBool,
    /// How many flushed tables wait to be merged.
    pub unmerged: AtomicUsize,
}

/// The factory that gives each of lsm-tree's merges its filter.
pub(super) struct Merging(pub Arc<Merges>);

struct Filter {
    merges: Arc<Merges>,
    items: u32,
    slice_began: Instant,
}

impl Factory for Merging {
    fn name(&self) -> &str {
        "tminus"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Filter { merges: self.0.clone(), items: 0, slice_began: Instant::now() })
    }
}

impl Filter {
    /// Pauses the merge, which at full speed would take the cores and the disk from firing. A merge rests
    /// for up to twice as long as it works, and less as its backlog grows.
    fn rest(&mut self) {
        let leisure =
            URGENT_TABLES.saturating_sub(self.merges.unmerged.load(Ordering::Relaxed)).min(8);
        std::thread::sleep(self.slice_began.elapsed() * leisure as u32 / 4);
        self.items = 0;
        self.slice_began = Instant::now();
    }
}

impl CompactionFilter for Filter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        self.items += u32::from(self.merges.is_gentle.load(Ordering::Relaxed));
        if self.items == ITEMS_PER_SLICE {
            self.rest();
        }
        // No tombstone is needed: an older value of the same key has an older offset still.
        let garbage = is_garbage(&item.value()?, self.merges.log_start.load(Ordering::Relaxed));
        Ok(if garbage { Verdict::Destroy } else { Verdict::Keep })
    }
}
