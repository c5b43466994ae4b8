//! The shards' format levels. An older program cannot even read a newer call, so a caller checks the level first.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{Answer, LeaderCall, Refusal};
use tminus_protocol::overview::Format;
use tminus_store::FORMAT_LEVEL;
use tokio::time::Instant;

use super::Shards;

/// How long what a shard has said is taken to hold, while its log can still rise.
const MEMORY: Duration = Duration::from_secs(1);

/// What each shard last said of its format level, and when.
pub(super) type Formats = Mutex<HashMap<String, (Format, Instant)>>;

impl Shards {
    pub(super) async fn format_of(&self, shard: &str) -> Answer<Format> {
        if let Some((format, at)) = self.formats.lock().get(shard)
            && (format.level >= FORMAT_LEVEL || at.elapsed() < MEMORY)
        {
            return Ok(format.clone());
        }
        let format = Box::pin(self.ask(shard, LeaderCall::Describe, ())).await?.format;
        self.formats.lock().insert(shard.to_owned(), (format.clone(), Instant::now()));
        Ok(format)
    }

    /// Whether a shard is known to have reached the newest level. A level never falls, so this asks nobody.
    pub(super) fn is_at_newest_level(&self, shard: &str) -> bool {
        self.formats.lock().get(shard).is_some_and(|(format, _)| format.level >= FORMAT_LEVEL)
    }

    /// Checks that one shard's log can have `level`.
    pub async fn check_shard_level(&self, shard: &str, level: u32, feature: &str) -> Answer<()> {
        let check = self.format_of(shard).await?.check(level, feature);
        // A refusal is not remembered, so that an upgrade counts from the moment that it is complete.
        check.map_err(|cause| {
            self.formats.lock().remove(shard);
            Refusal::Invalid(format!("on the shard {shard}, {cause}"))
        })
    }

    /// Checks that every shard's log can have `level`, as a feature that crosses shards requires.
    pub(super) async fn check_format_level(&self, level: u32, feature: &str) -> Answer<()> {
        for shard in self.names() {
            self.check_shard_level(&shard, level, feature).await?;
        }
        Ok(())
    }
}
