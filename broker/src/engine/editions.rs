//! Putting the copies of the [list](super::list) in order.
//!
//! A list can be held up anywhere on its way. One from before a topic was deleted and made again
//! would pass the new topic off as the old, and the next list would then delete it.

use tminus_store::metadata::{Metadata, Shard};
use tminus_store::{Catalog, Record, Store};
use tracing::warn;

use super::calls::Answer;
use super::leader::Context;
use super::list::{self, List};

/// The lost part of a log may have given out later lists still, which are on their way.
const OVERTAKING_BYTES: u64 = 1 << 40;

/// How far the log was applied when the leader took office, or last saw the list change.
pub(super) struct Edition {
    offset: u64,
    has_changed: bool,
}

impl Edition {
    pub fn new(store: &Store) -> Self {
        Self { offset: store.applied().offset, has_changed: false }
    }

    pub fn get(&self) -> u64 {
        self.offset
    }

    pub fn observe(&mut self, record: &Record) {
        self.has_changed |= matches!(
            record,
            Record::Metadata(
                Metadata::Topic(_)
                    | Metadata::TopicDeleted { .. }
                    | Metadata::Group { .. }
                    | Metadata::GroupDeleted { .. }
            )
        );
    }

    pub fn applied(&mut self, store: &Store) {
        if self.has_changed {
            *self = Self::new(store);
        }
    }

    fn number(&self, catalog: &Catalog) -> u64 {
        self.offset.saturating_add(catalog.shard().list_lead)
    }

    pub fn read_list(&self, store: &Store) -> List {
        List::read(store.catalog(), (store.state().get().group, self.number(store.catalog())))
    }

    /// Another shard has copied a list of this number. If that is beyond the owner's own, its log
    /// was lost or put back, or else this leader is deposed and commits nothing.
    pub fn overtake(&self, cx: &mut Context, number: u64) -> Answer<()> {
        if number > self.number(cx.proposals.catalog()) {
            cx.check_writable()?;
            warn!("another shard has copied a later list of topics than this log holds");
            let list_lead = (number - self.offset).saturating_add(OVERTAKING_BYTES);
            let shard = Shard { list_lead, ..cx.proposals.catalog().shard() };
            cx.proposals.write_metadata(Metadata::Shard(shard));
        }
        Ok(())
    }
}

/// Takes out of a late offer what has been deleted since. A shard that still has it offers it again.
pub(super) fn outdate(catalog: &Catalog, mut offer: List) -> List {
    let (lead, mut deletions) = (catalog.shard().list_lead, catalog.deletions());
    deletions.retain(|it| offer.answers.is_some_and(|number| it.at.saturating_add(lead) >= number));
    let is_current = |name: &str| !deletions.iter().any(|it| it.may_name(name));
    offer.topics.retain(|topic| is_current(&topic.name));
    offer.groups.retain(|group| is_current(&group.name));
    offer
}

/// Copies the owner's list, unless this shard has copied a later one. Gives what to offer the owner.
pub(super) fn copy_in_order(cx: &mut Context, list: &List) -> Answer<List> {
    let (shard, number) = (cx.proposals.catalog().shard(), list.number());
    if number < shard.list_number {
        return Ok(List::refusal(shard.list_number));
    }
    cx.check_writable()?;
    // First, since a crash can keep a part of the copy.
    if number > shard.list_number {
        cx.proposals.write_metadata(Metadata::Shard(Shard { list_number: number, ..shard }));
    }
    Ok(list::copy(cx, list))
}
