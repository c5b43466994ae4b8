//! Catalog versions, which put the [catalog copies](super::sync) in order.
//!
//! A copy can be held up anywhere on its way. One from before a topic was deleted and made again would pass
//! the new topic off as the old, and the next copy would then delete it.

use tminus_store::metadata::{Metadata, Shard};
use tminus_store::{Catalog, Record, Store};
use tracing::warn;

use super::changes::{Changed, RecentChanges, knows_differences};
use super::sync;
use crate::api::{
    Answer, CatalogCopy, CatalogCursor, CopyOutcome, MissingEntries, OutdatedCopy, Refusal,
};
use crate::leader::context::Context;

/// How far versions jump after the log was lost or restored. The lost part may have given out still later
/// copies, which are on their way.
const VERSION_GAP: u64 = 1 << 40;

/// The source of catalog versions: how far the log was applied when this replica became leader, or when a
/// topic or a group last changed.
pub struct CatalogVersion {
    offset: u64,
    has_changed: bool,
    changes: RecentChanges,
    /// On the other shards, how far this leader has copied the first shard's catalog. The log cannot say,
    /// since a crash can keep a part of a copy.
    copied: Option<CatalogCursor>,
}

impl CatalogVersion {
    pub fn new(store: &Store) -> Self {
        let offset = store.applied().offset;
        Self { offset, has_changed: false, changes: RecentChanges::from(offset), copied: None }
    }

    pub fn get(&self) -> u64 {
        self.offset
    }

    /// Notes a record that is being applied to `catalog`.
    pub fn observe(&mut self, record: &Record, catalog: &Catalog) {
        if let Record::Metadata(metadata) = record
            && let Some(changed) = Changed::by(metadata, catalog)
        {
            self.changes.note(self.offset, changed);
            self.has_changed = true;
        }
    }

    pub fn applied(&mut self, store: &Store) {
        if std::mem::take(&mut self.has_changed) {
            self.offset = store.applied().offset;
        }
    }

    fn current_version(&self, catalog: &Catalog) -> u64 {
        self.offset.saturating_add(catalog.shard().version_base)
    }

    /// Gives the difference since a cursor if that is known, and otherwise a whole copy.
    pub fn read_catalog(&self, store: &Store, since: Option<CatalogCursor>) -> CatalogCopy {
        let catalog = store.catalog();
        let version = self.current_version(catalog);
        let history = knows_differences(catalog).then(|| store.state().get().group);
        let since = since.filter(|it| Some(it.history) == history && it.version <= version);
        let difference = since.and_then(|since| {
            let offset = since.version.checked_sub(catalog.shard().version_base)?;
            let copy = self.changes.since(offset, catalog, version)?;
            Some(CatalogCopy { base: Some(since.version), ..copy })
        });
        CatalogCopy { history, ..difference.unwrap_or_else(|| CatalogCopy::read(catalog, version)) }
    }

    /// Copies the first shard's catalog, unless this shard has copied a later version.
    pub fn copy_in_order(&mut self, cx: &mut Context, copy: &CatalogCopy) -> Answer<CopyOutcome> {
        let shard = cx.proposals.catalog().shard();
        if copy.version < shard.copied_version {
            return Ok(CopyOutcome::Refused(OutdatedCopy { later_version: shard.copied_version }));
        }
        let has = |base| {
            self.copied.is_some_and(|it| Some(it.history) == copy.history && it.version >= base)
        };
        if !copy.base.is_none_or(has) {
            return Err(Refusal::NotFound("this leader needs a whole copy of the catalog".into()));
        }
        // The version is written first, since a crash can keep a part of the copy.
        if copy.version > shard.copied_version {
            let shard = Shard { copied_version: copy.version, ..shard };
            cx.proposals.write_metadata(Metadata::Shard(shard));
        }
        self.copied = copy.cursor();
        let missing = sync::copy(cx, copy);
        let takes_differences = knows_differences(cx.proposals.catalog());
        Ok(CopyOutcome::Copied(MissingEntries { takes_differences, ..missing }))
    }

    /// Acts on another shard's answer to a catalog copy: merges its missing entries, or moves past its
    /// version.
    pub fn merge(&self, cx: &mut Context, outcome: CopyOutcome) -> Answer<()> {
        match outcome {
            CopyOutcome::Copied(missing) => {
                let missing = without_deleted(cx.proposals.catalog(), missing);
                sync::merge(cx, missing)
            }
            CopyOutcome::Refused(OutdatedCopy { later_version }) => {
                self.bump_past(cx, later_version);
                Ok(())
            }
        }
    }

    /// Handles a refusal from a shard that has copied `version`. If that is beyond the first shard's own,
    /// the first shard's log was lost or restored from a backup, and its versions must begin again beyond
    /// it. The only other cause is that this leader is deposed, and then it commits nothing.
    fn bump_past(&self, cx: &mut Context, version: u64) {
        if version > self.current_version(cx.proposals.catalog()) {
            warn!("another shard has copied a later catalog than this log holds");
            let version_base = (version - self.offset).saturating_add(VERSION_GAP);
            let shard = Shard { version_base, ..cx.proposals.catalog().shard() };
            cx.proposals.write_metadata(Metadata::Shard(shard));
        }
    }
}

/// Drops the missing entries that have been deleted since the copy was read. A shard that still has such a
/// name reports it missing again.
fn without_deleted(catalog: &Catalog, mut missing: MissingEntries) -> MissingEntries {
    let base = catalog.shard().version_base;
    let mut deletions = catalog.deletions();
    deletions.retain(|it| it.at.saturating_add(base) >= missing.missing_from);
    let is_current = |name: &str| !deletions.iter().any(|it| it.may_name(name));
    missing.topics.retain(|topic| is_current(&topic.name));
    missing.groups.retain(|group| is_current(&group.name));
    missing
}
