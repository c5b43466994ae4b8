//! A delay-level table in a file that can change while the broker runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tminus_protocol::levels::DelayLevels;
use tracing::error;

use crate::engine::Handle;

/// Polling also sees Kubernetes swap the symbolic link that it shows a pod's annotations through.
const PERIOD: Duration = Duration::from_millis(100);

pub fn read(path: &Path) -> anyhow::Result<DelayLevels> {
    let read = || anyhow::Ok(std::fs::read_to_string(path)?.parse()?);
    read().with_context(|| format!("cannot use the delay levels in {}", path.display()))
}

pub async fn watch(path: PathBuf, running: DelayLevels, engine: Handle) {
    let (mut previous, mut settled) = (Ok(running.clone()), Ok(running));
    loop {
        tokio::time::sleep(PERIOD).await;
        let path = path.clone();
        let Ok(current) = tokio::task::spawn_blocking(move || read(&path)).await else { return };
        let current = current.map_err(|error| format!("{error:#}"));
        // Half of a table that is still being written can be a valid table, so read it twice.
        if current == previous && current != settled {
            settled = current.clone();
            match &current {
                Ok(levels) => engine.set_levels(levels.clone()),
                Err(cause) => error!("keeping the current table: {cause}"),
            }
        }
        previous = current;
    }
}
