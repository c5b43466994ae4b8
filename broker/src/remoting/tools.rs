//! Tminus's own requests, for its command line.

use tminus_protocol::Command;
use tminus_protocol::overview::TopicLimit;
use tminus_store::backup::{Backup, Origin};

use super::peer::Peer;
use super::{Frontend, Response, json};
use crate::clock::{Clock, SystemClock};
use crate::engine::calls::{Edit, Refusal};

pub(super) async fn overview(frontend: &Frontend, peer: &Peer) -> Response {
    let _permit = peer.admin_requests.acquire().await;
    json(&frontend.engine.overview(()).await?)
}

pub(super) async fn redrive(frontend: &Frontend, peer: &Peer, request: &Command) -> Response {
    let _permit = peer.disk_reads.acquire().await;
    json(&frontend.engine.redrive(serde_json::from_slice(&request.body)?).await?)
}

pub(super) async fn set_topic_limit(frontend: &Frontend, request: &Command) -> Response {
    let TopicLimit { topic: name, max_bytes } = serde_json::from_slice(&request.body)?;
    json(&frontend.parts.shards.edit(Edit::TopicLimit { name, max_bytes }).await?)
}

/// A connection's first such request begins a backup, and each gives its next piece.
pub(super) async fn backup(frontend: &Frontend, peer: &Peer) -> Response {
    let mut slot = peer.backup.lock().await;
    let mut backup = match slot.take() {
        Some(backup) => backup,
        None => {
            let (shard, taken_ms) =
                (frontend.config.broker_name.clone(), SystemClock::default().now().wall_ms());
            frontend.engine.begin_backup(Origin { shard, taken_ms }).await?
        }
    };
    let read =
        tokio::task::spawn_blocking(move || backup.next_piece().map(|piece| (backup, piece)));
    let (backup, piece): (Backup, _) = read
        .await
        .map_err(|_| Refusal::Closing)?
        .map_err(|cause| Refusal::Storage(cause.to_string()))?;
    let left = backup.bytes_left();
    *slot = (left > 0).then_some(backup);
    Ok(Command::success().field("left", left).body(piece))
}
