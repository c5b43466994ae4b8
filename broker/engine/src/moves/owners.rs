//! Which shard should own each slot of names, and finding the slots that have lost their owner.
//!
//! Only the logs say who does own a slot, since each replica sees the list of shards at its own time. The list
//! says where slots are to go, and so where to ask first.

use std::cmp::Reverse;
use std::time::Duration;

use tminus_protocol::shards::Shard;
use tminus_protocol::timer_name::{Fingerprint, SLOTS};
use tminus_store::metadata::{Slot, SlotPlace};

use crate::api::SlotEpochs;

/// A shard counts as gone for good once the list has lacked it for this long. A list is never that far behind.
pub const GONE_AFTER: Duration = Duration::from_secs(300);

/// Orders the shards by how much a slot prefers them, with the draining ones last. With this rendezvous hashing, a change
/// of shards moves only the slots that it must.
pub fn by_preference(shards: &[Shard], slot: u16) -> Vec<&Shard> {
    let mut shards = Vec::from_iter(shards);
    shards.sort_by_cached_key(|shard| {
        let weight = Fingerprint::of([shard.name.as_bytes(), &slot.to_be_bytes()]);
        (shard.draining, Reverse(weight.0))
    });
    shards
}

/// The shard that each slot prefers, worked out once for each list of shards.
#[derive(Default)]
pub(super) struct Owners {
    shards: Vec<Shard>,
    by_slot: Vec<String>,
}

impl Owners {
    pub fn follow(&mut self, shards: &[Shard]) {
        if self.shards != shards {
            self.shards = shards.to_vec();
            let best = |slot| Some(by_preference(shards, slot).first()?.name.clone());
            self.by_slot = (0..SLOTS).filter_map(best).collect();
        }
    }

    pub fn of(&self, slot: u16) -> Option<&str> {
        self.by_slot.get(usize::from(slot)).map(String::as_str)
    }
}

/// Watches for slots that no shard has, because their owner was removed by force or has lost its data.
#[derive(Default)]
pub struct Orphans {
    /// The slots that had no owner at the last look, each with its next epoch, and since when that has been so.
    last: SlotEpochs,
    since: Duration,
}

impl Orphans {
    /// Takes the slots' places on every listed shard. Returns the slots to adopt, once they have long had no owner.
    pub fn look(&mut self, tables: &[Vec<Slot>], now: Duration) -> Option<SlotEpochs> {
        let orphan = |number: u16| {
            let places = || tables.iter().filter_map(|table| table.get(usize::from(number)));
            let epoch = places().map(|slot| slot.epoch).max()?;
            // The lost owner may have begun a transfer at the next epoch.
            places().all(|slot| slot.place == SlotPlace::Elsewhere).then_some((number, epoch + 2))
        };
        let orphans = Vec::from_iter((0..SLOTS).filter_map(orphan));
        if orphans != self.last {
            self.last = orphans;
            self.since = now;
        }
        (!self.last.is_empty() && now >= self.since + GONE_AFTER).then(|| self.last.clone())
    }
}
