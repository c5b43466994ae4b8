//! Keeping each shard's topics and groups the same as those of the first shard, which owns the catalog.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tminus_engine::api::{Answer, CatalogCursor, CopyOutcome, LeaderCall, Refusal};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Shards;

const POLL: Duration = Duration::from_millis(200);
/// How often a whole copy is taken though no version has changed, while either shard's format level is too low
/// for differences. At that level, a group that begins to consume a topic changes no version.
const REFRESH: Duration = Duration::from_secs(10);
/// How long a client waits for a copy that it can do without.
const OPTIONAL_COPY_TIMEOUT: Duration = Duration::from_millis(500);

/// This shard's last catalog copy.
pub struct Copied {
    /// The owner's catalog version and this shard's, before the copy.
    versions: [u64; 2],
    at: Instant,
}

impl Shards {
    /// Polls the owner's catalog while this replica leads. Any replica also copies it when a client needs that.
    pub async fn keep_copying(self: Arc<Self>) {
        let mut failure = None;
        while self.owner().is_some() {
            if self.leads().await {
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

    /// Makes a topic that a send has just created on `creator` known to the first shard and to this one, if that is quick.
    pub(super) async fn try_to_learn_topic(&self, creator: &str) {
        if let Some(first) =
            self.list().first().filter(|first| first.name != creator && self.own != creator)
        {
            let _ = timeout(OPTIONAL_COPY_TIMEOUT, self.deliver(&first.name, creator)).await;
        }
        self.try_to_copy_catalog().await;
    }

    /// Brings an admin operation to the shards that took no part in it. Before its next poll, a shard would
    /// go by the old settings, or auto-create a new topic with queues that it can never lose.
    pub(super) async fn hand_out_catalog(&self) {
        let listed = self.list();
        let Some((owner, rest)) = listed.split_first() else { return };
        let rest = rest.iter().filter(|shard| shard.name != self.own);
        // A shard that misses this copy gets one from a later poll.
        join_all(rest.map(|to| self.deliver(&owner.name, &to.name))).await;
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
        let has_cursor = self.cursors.lock().contains_key(&self.own);
        let is_current = |last: &Copied| {
            last.versions == versions && (has_cursor || last.at.elapsed() < REFRESH)
        };
        if copied.as_ref().is_some_and(is_current) {
            return Ok(());
        }
        self.deliver(&owner.name, &self.own).await?;
        *copied = Some(Copied { versions, at: Instant::now() });
        Ok(())
    }

    /// Gives a shard a copy of the owner's catalog, and tells the owner what came of that. The copy is a
    /// difference, unless this replica's last delivery to that shard failed, or it has made none.
    async fn deliver(&self, owner: &str, to: &str) -> Answer<()> {
        let cursor = self.cursors.lock().get(to).copied();
        let delivered = match self.exchange(owner, to, cursor).await {
            Err(Refusal::NotFound(_)) if cursor.is_some() => self.exchange(owner, to, None).await,
            delivered => delivered,
        };
        match delivered {
            Ok(Some(cursor)) => self.cursors.lock().insert(to.to_owned(), cursor),
            Ok(None) | Err(_) => self.cursors.lock().remove(to),
        };
        delivered.map(drop)
    }

    /// Carries out a delivery to a shard that has copied up to `cursor`. Returns the cursor for the next, if
    /// that may be a difference.
    async fn exchange(
        &self,
        owner: &str,
        to: &str,
        mut cursor: Option<CatalogCursor>,
    ) -> Answer<Option<CatalogCursor>> {
        let mut is_refused = false;
        // An owner that is behind needs two more rounds: one to bump its version, and one to learn names. The
        // shard must learn at once where the owner put its names, or a deletion could miss them.
        for _ in 0..3 {
            let copy = match cursor {
                Some(cursor) => self.ask(owner, LeaderCall::ReadCatalogChanges, cursor).await?,
                None => self.ask(owner, LeaderCall::ReadCatalog, ()).await?,
            };
            let next = copy.cursor();
            let outcome = self.ask(to, LeaderCall::CopyCatalog, copy).await?;
            is_refused = matches!(outcome, CopyOutcome::Refused(_));
            if let CopyOutcome::Copied(missing) = &outcome {
                cursor = next.filter(|_| missing.takes_differences);
                if missing.is_empty() {
                    break;
                }
            }
            self.ask(owner, LeaderCall::MergeCatalog, outcome).await?;
        }
        match is_refused {
            false => Ok(cursor),
            true => Err(Refusal::Unavailable(format!(
                "the shard {owner} gives an older catalog than {to} has copied"
            ))),
        }
    }
}
