//! `tminus firing`: holding all firing, and letting it go on.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use futures::future::join_all;
use serde_json::json;

use super::Client;

// The arguments of `tminus firing`.
#[derive(Args)]
pub struct Firing {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// Fire nothing, in any topic, until `resume`. This lasts through restarts
    Hold,
    /// Let firing go on. Paused topics and groups stay paused
    Resume,
}

impl Firing {
    pub async fn run(self) -> Result<()> {
        let shards = self.client.shards().await?;
        let is_held = matches!(self.command, Command::Hold);
        // In an incident one shard may be down, and the others must be changed all the same.
        let change = async |name| {
            let changed =
                async { anyhow::Ok(shards.named(name).await?.hold_firing(is_held).await?) };
            changed
                .await
                .with_context(|| format!("the shard {name} is not changed, though others may be"))
        };
        join_all(shards.names().map(change)).await.into_iter().collect::<Result<()>>()?;
        let done = if is_held { "all firing is held" } else { "firing goes on" };
        self.client.output.print(&json!({"firingHeld": is_held}), || done.to_owned())
    }
}
