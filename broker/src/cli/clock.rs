//! `tminus clock`: reading and advancing a test clock.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use tminus_protocol::duration;

use super::{Client, times};

/// An advance is given up when nothing has fired for this long, though something is due.
const STALL_LIMIT: Duration = Duration::from_secs(10);

// The arguments of `tminus clock`.
#[derive(Args)]
pub struct Clock {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// Show the test clock. This is the default
    Show,
    /// Skip time, and return once what fell due is in its queue
    Advance {
        /// Such as 30m or 365d
        #[arg(value_parser = times::parse_duration, allow_hyphen_values = true)]
        duration: u64,
    },
}

impl Clock {
    pub async fn run(self) -> Result<()> {
        let shard = self.client.shards().await?.any().await?;
        let mut reading = shard.advance_clock(0).await?;
        if let Some(Command::Advance { duration }) = self.command {
            let target_ms = reading.ahead_ms.saturating_add(duration);
            let mut last_progress = (None, Instant::now());
            loop {
                reading = shard.advance_clock(target_ms).await?;
                if reading.is_done {
                    break;
                }
                let queued: u64 =
                    shard.overview().await?.topics.iter().map(|topic| topic.total).sum();
                if last_progress.0 != Some((reading.ahead_ms, queued)) {
                    last_progress = (Some((reading.ahead_ms, queued)), Instant::now());
                }
                ensure!(
                    last_progress.1.elapsed() < STALL_LIMIT,
                    "the clock has stopped short, since a due message cannot fire; see `tminus status`"
                );
            }
        }
        self.client.output.print(
            &json!({"nowMs": reading.now_ms, "aheadMs": reading.ahead_ms}),
            || {
                format!(
                    "{}, which is {} ahead",
                    times::show(reading.now_ms),
                    duration::format(reading.ahead_ms)
                )
            },
        )
    }
}
