//! `tminus regroup`: making one surviving replica a new Raft group.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tminus::config::Config;
use tminus::replication::Replication;

use super::serve::PeerAddress;

// The arguments of `tminus regroup`.
#[derive(Args)]
pub struct Regroup {
    /// The configuration file of the replica that is to survive. It must be running
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    peer: PeerAddress,
    /// Accept the loss of whatever only the other replicas had
    #[arg(long)]
    yes: bool,
}

impl Regroup {
    pub async fn run(self) -> Result<()> {
        let mut config = Config::read(&self.config)?;
        self.peer.apply(&mut config)?;
        let replication = Replication::from_config(&config)?;
        let replication = replication.context("the configuration has no `replication` section")?;
        ensure!(
            self.yes,
            "this gives up the other replicas for good, with any message that only they had; \
             if a majority cannot be brought back, repeat it with --yes"
        );
        replication.regroup().await.context("the replica did not regroup")?;
        println!(
            "This replica is now a group of one. Its peers join it once their data folders are empty."
        );
        Ok(())
    }
}
