//! Keeping each shard's topics and groups the same as those of the first shard, which owns the catalog.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tminus_engine::api::{Answer, CatalogCopy, CopyOutcome, LeaderCall, LocalCall, Refusal};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Shards;

const POLL: Duration = Duration::from_millis(200);
/// How often the catalog is copied even if no version has changed. Which topics a group consumes is part of a
/// catalog copy, but changes no catalog version.
const REFRESH: Duration = Duration::from_secs(10);
/// How long a client waits for a copy that it can do without.
const OPTIONAL_COPY_TIMEOUT: Duration = Duration::from_millis(500);

/// The last catalog copy: the owner's catalog version and this shard's, and when the copy was made.
pub struct Copied([u64; 2], Instant);

impl Shards {
    /// Polls the owner's catalog while this replica leads. Any replica also copies it when a client needs that.
    pub async fn keep_copying(self: Arc<Self>) {
        let mut failure = None;
        while self.owner().is_some() {
            if let Ok(Some(_)) = self.engine.call(LocalCall::VersionIfLeading, ()).await {
                match (self.copy_catalog().await.err(), failure.take()) {
                    (None, None) => {}
                    (None, Some(_)) => info!("copying the catalog again"),
                    (Some(new), old) => {
                        if old.is_none() {
                            warn!("cannot copy the catalog, and trying again: {new}");
                        }
                        failure = Some(new);
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    /// Copies the catalog if that is quick, so that a topic which was just created on one shard is known to
    /// the next shard that is asked.
    pub async fn try_to_copy_catalog(&self) {
        let _ = timeout(OPTIONAL_COPY_TIMEOUT, self.copy_catalog()).await;
    }

    /// Brings an admin operation to the shards that took no part in it. Before its next poll, a shard would
    /// go by the old settings, or auto-create a new topic with queues that it can never lose.
    pub(super) async fn hand_out_catalog(&self) {
        let listed = self.list();
        let Some((owner, rest)) = listed.split_first() else { return };
        let rest = Vec::from_iter(rest.iter().filter(|shard| shard.name != self.own));
        if rest.is_empty() {
            return;
        }
        // A shard that misses this copy gets one from a later poll.
        if let Ok(copy) = self.ask(&owner.name, LeaderCall::ReadCatalog, ()).await {
            join_all(rest.iter().map(|to| self.deliver(copy.clone(), &owner.name, &to.name))).await;
        }
    }

    /// Exchanges catalogs with the other shards before a deletion. A name would outlive its deletion on a
    /// shard that has yet to report it as a missing entry, or to hear that the owner merged it.
    pub(super) async fn prepare_deletion(&self) {
        let _ = timeout(OPTIONAL_COPY_TIMEOUT, self.hand_out_catalog()).await;
    }

    pub(super) async fn copy_catalog(&self) -> Answer<()> {
        let Some(owner) = self.owner() else { return Ok(()) };
        let versions = [
            self.call(&owner, LeaderCall::CatalogVersion, ()).await?,
            self.engine.call(LeaderCall::CatalogVersion, ()).await?,
        ];
        let mut copied = self.copied.lock().await;
        if copied.as_ref().is_some_and(|it| it.0 == versions && it.1.elapsed() < REFRESH) {
            return Ok(());
        }
        let copy = self.call(&owner, LeaderCall::ReadCatalog, ()).await?;
        self.deliver(copy, &owner.name, &self.own).await?;
        *copied = Some(Copied(versions, Instant::now()));
        Ok(())
    }

    /// Gives a shard a copy of the owner's catalog, and tells the owner what came of that.
    async fn deliver(&self, copy: CatalogCopy, owner: &str, to: &str) -> Answer<()> {
        let mut outcome = self.ask(to, LeaderCall::CopyCatalog, copy).await?;
        // An owner that is behind needs two rounds: one to bump its version, and one to learn names.
        for _ in 0..2 {
            if matches!(&outcome, CopyOutcome::Copied(missing) if missing.is_empty()) {
                break;
            }
            self.ask(owner, LeaderCall::MergeCatalog, outcome).await?;
            // The shard must learn at once where the owner put its names, or a deletion could miss them.
            let copy = self.ask(owner, LeaderCall::ReadCatalog, ()).await?;
            outcome = self.ask(to, LeaderCall::CopyCatalog, copy).await?;
        }
        match outcome {
            CopyOutcome::Copied(_) => Ok(()),
            CopyOutcome::Refused(_) => Err(Refusal::Unavailable(format!(
                "the shard {owner} gives an older catalog than {to} has copied"
            ))),
        }
    }
}
