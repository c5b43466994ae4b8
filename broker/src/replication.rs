//! The `replication` section of the configuration, checked and ready for use.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tminus_engine::peers::{Address, Peers};
use tminus_engine::settings::Flush;
use tracing::warn;

use crate::config::Config;
use crate::links;
use crate::links::handshake::{self, Identity};
use crate::resolver::Resolver;
use crate::tls::Tls;
use crate::watched::Watched;

/// This replica's address, its peers, and the file of their shared secret.
pub struct Replication {
    pub(crate) address: Address,
    pub(crate) peers: Peers,
    pub(crate) peers_file: Option<Watched<Peers>>,

    shard: String,
    pub(crate) secret_file: PathBuf,
}

impl Replication {
    pub fn from_config(config: &Config) -> Result<Option<Self>> {
        let Some(section) = config.replication.clone() else { return Ok(None) };
        let address = section
            .address
            .context("replication needs this replica's `address`, or --peer-address")?;
        let secret_file = section.secret_file.context("replication needs a `secretFile`")?;
        handshake::read_secret(&secret_file)?;
        let own = address.clone();
        let with_own = move |peers: Peers| match peers.position(&own) {
            Some(_) => Ok(peers),
            None => Err(format!("this replica's own address, {own}, is not among the peers")),
        };
        let (peers, peers_file) = match (section.peers, section.peers_file) {
            (Some(peers), None) => {
                let is_async = config.flush == Flush::Async && peers.are_several();
                ensure!(!is_async, "`flush: Async` is for a single replica; several always sync");
                (with_own(peers).map_err(anyhow::Error::msg)?, None)
            }
            (None, Some(path)) => {
                let mut file = Watched::new("peers", path, move |text| with_own(text.parse()?));
                (file.read()?, Some(file))
            }
            _ => bail!("replication needs either `peers` or a `peersFile`"),
        };
        if config.flush == Flush::Async && peers.are_several() {
            warn!("`flush: Async` has no effect while there are several replicas");
        }
        if config.host.is_loopback()
            && !["127.", "localhost:", "[::1]"].iter().any(|it| address.starts_with(it))
        {
            warn!("peers on other machines cannot reach {address} while `host` is {}", config.host);
        }
        let shard = config.broker_name.clone();
        Ok(Some(Self { address, peers, peers_file, shard, secret_file }))
    }

    pub(crate) fn port(&self) -> u16 {
        let port = self.address.rsplit(':').next().and_then(|port| port.parse().ok());
        port.expect("an address ends with its port")
    }

    pub(crate) fn identity(
        &self,
        address: Address,
        tls: Option<Tls>,
        resolver: Resolver,
    ) -> Identity {
        let shard = self.shard.clone();
        let secret_file = self.secret_file.clone();
        Identity { shard, address, process: fastrand::u64(..), secret_file, tls, resolver }
    }

    /// Has this replica, which must be running, become a new Raft group of one.
    pub async fn regroup(&self) -> Result<()> {
        links::regroup(self.identity("command".into(), None, Resolver::default()), &self.address)
            .await
    }
}
