//! Sharing each topic's fire rate with the other shards.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tminus_engine::api::{Answer, LeaderCall};
use tminus_engine::firing::RateShares;
use tminus_protocol::shards::Shard;
use tokio::time::{sleep, timeout};

use super::Shards;

const POLL: Duration = Duration::from_millis(200);

impl Shards {
    /// While this replica leads and has a backlog, asks the other shards what they leave of its rate.
    pub async fn keep_sharing_rates(self: Arc<Self>) {
        while !self.list().is_empty() {
            if self.leads().await {
                // A share that is not given again falls back to an even one.
                let _ = self.share_rates().await;
            }
            sleep(POLL).await;
        }
    }

    async fn share_rates(&self) -> Answer<()> {
        let own = self.engine.call(LeaderCall::RateDemands, ()).await?;
        let has_backlog = own.iter().any(|demand| demand.is_backlogged);
        let ask = async |shard: &Shard| match has_backlog {
            true => timeout(POLL, self.call(shard, LeaderCall::RateDemands, ())).await.ok()?.ok(),
            false => None,
        };
        let others = join_all(self.others().iter().map(ask)).await;
        self.engine.call(LeaderCall::ShareRates, RateShares::divide(&own, &others)).await
    }
}
