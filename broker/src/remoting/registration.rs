//! Registering with Apache name servers, so that their clients find this broker too.
//!
//! Only the leader registers. A name server forgets a broker when the connection that registered it closes,
//! so the connection stays open even after this replica has stopped leading.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::select_ok;
use serde_json::json;
use tminus_client::Connection;
use tminus_engine::api::LocalCall;
use tminus_engine::peers::Address;
use tminus_protocol::Command;
use tminus_protocol::bodies::to_json;
use tminus_protocol::codes::{perm, request};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::topic_table;
use crate::config::Config;
use crate::resolver::Resolver;
use crate::runtime::handle::Handle;
use crate::shards::Shards;

const POLL: Duration = Duration::from_millis(100);
/// The pause between registrations, which doubles from the range's start to its end. The last
/// leader's connection may close just after this leader has registered, and the name server may
/// then forget the wrong one.
const PERIOD: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The task that keeps this shard registered with one Apache name server.
pub struct Registration {
    pub engine: Handle,
    pub shards: Arc<Shards>,
    pub resolver: Resolver,
    pub config: Config,
    pub name_server: Address,
    /// Where clients reach this shard, as `host:port`.
    pub address: String,
}

impl Registration {
    pub async fn run(self) {
        let mut reported = String::new();
        loop {
            while !matches!(self.engine.call(LocalCall::VersionIfLeading, ()).await, Ok(Some(_))) {
                sleep(POLL).await;
            }
            if let Err(cause) = self.stay_registered(&mut reported).await {
                let cause = format!("{cause:#}");
                if std::mem::replace(&mut reported, cause.clone()) != cause {
                    warn!(
                        name_server = %self.name_server,
                        "not registered, and trying again: {cause}"
                    );
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Connects to the name server, and registers whenever this replica leads. Returns once the
    /// connection has closed.
    async fn stay_registered(&self, reported: &mut String) -> anyhow::Result<()> {
        let addresses = self.resolver.fresh(&self.name_server, TIMEOUT).await?;
        let open = async |address: SocketAddr| Connection::open_serving(&address.to_string()).await;
        let opening =
            timeout(TIMEOUT, select_ok(addresses.into_iter().map(|it| Box::pin(open(it)))));
        let ((connection, mut requests), _) = opening.await.context("it does not answer")??;
        timeout(TIMEOUT, self.check_name(&connection)).await.context("it does not answer")??;
        let mut registered = None;
        let mut pause = PERIOD.start;
        let mut next = Instant::now();
        while !matches!(timeout(POLL, requests.recv()).await, Ok(None)) {
            let Ok(Some(version)) = self.engine.call(LocalCall::VersionIfLeading, ()).await else {
                pause = PERIOD.start;
                continue;
            };
            // The shard's registration also changes when the shard begins or ceases to drain.
            let version = 2 * version + u64::from(self.shards.takes_sends());
            if registered == Some(version) && Instant::now() < next {
                continue;
            }
            let Ok(request) = self.request(version).await else { continue };
            timeout(TIMEOUT, connection.call(request)).await.context("it does not answer")??;
            if registered.replace(version).is_none() {
                reported.clear();
                info!(name_server = %self.name_server, address = %self.address, "registered");
            }
            next = Instant::now() + pause;
            pause = (pause * 2).min(PERIOD.end);
        }
        Ok(())
    }

    /// Fails if another broker has registered this one's name. A name server would let this broker take the
    /// name, and with it the routes to the other's messages.
    async fn check_name(&self, connection: &Connection) -> anyhow::Result<()> {
        let name = &self.config.broker_name;
        let known = connection.cluster().await?.broker_addr_table.remove(name);
        let mut addresses = known.into_iter().flat_map(|broker| broker.broker_addrs.into_values());
        match addresses.find(|address| *address != self.address) {
            Some(address) => bail!("the broker at {address} has the name {name} already"),
            None => Ok(()),
        }
    }

    async fn request(&self, version: u64) -> anyhow::Result<Command> {
        let mut topics = topic_table::all(&self.engine, &self.config).await?;
        if !self.shards.takes_sends() {
            topics.values_mut().for_each(|topic| topic.perm &= !perm::WRITE);
        }
        let body = to_json(&json!({
            "topicConfigSerializeWrapper": {
                "topicConfigTable": topics,
                "dataVersion": {"counter": version, "stateVersion": 0, "timestamp": 0},
            },
            "filterServerList": [],
        }));
        Ok(Command::request(request::REGISTER_BROKER)
            .field("clusterName", &self.config.cluster_name)
            .field("brokerName", &self.config.broker_name)
            .field("brokerId", 0)
            .field("brokerAddr", &self.address)
            .field("haServerAddr", "")
            .field("compressed", false)
            .field("bodyCrc32", crc32fast::hash(&body) & 0x7FFF_FFFF)
            .body(body))
    }
}
