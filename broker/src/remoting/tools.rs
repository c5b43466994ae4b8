//! Tminus's own requests, for its command line.

use tminus_protocol::Command;
use tminus_protocol::overview::TopicLimit;

use super::peer::Peer;
use super::{Frontend, Response, json};
use crate::engine::calls::{Decide, Edit};

pub(super) async fn overview(frontend: &Frontend, peer: &Peer) -> Response {
    let _permit = peer.admin_requests.acquire().await;
    json(&frontend.engine.overview(()).await?)
}

/// The id of a shard's history. A tool asks the name server and the shard's own address, and so finds
/// out whether that address leads to another broker.
pub(super) async fn history(frontend: &Frontend, request: &Command) -> Response {
    let shard = request.fields.text("shard")?;
    let history = match shard == frontend.config.broker_name {
        true => frontend.engine.status(()).await?.history,
        false => frontend.parts.shards.ask(shard, |reply| Decide::Lead((), reply)).await?.history,
    };
    Ok(Command::success().field("history", history))
}

pub(super) async fn redrive(frontend: &Frontend, peer: &Peer, request: &Command) -> Response {
    let _permit = peer.disk_reads.acquire().await;
    json(&frontend.engine.redrive(serde_json::from_slice(&request.body)?).await?)
}

pub(super) async fn set_topic_limit(frontend: &Frontend, request: &Command) -> Response {
    let TopicLimit { topic: name, max_bytes } = serde_json::from_slice(&request.body)?;
    json(&frontend.parts.shards.edit(Edit::TopicLimit { name, max_bytes }).await?)
}
