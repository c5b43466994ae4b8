//! Tminus's own requests that control firing, for its command line.

use tminus_engine::api::{AdminOp, LeaderCall};
use tminus_protocol::Command;
use tminus_protocol::codes::request::*;
use tminus_store::FIRING_LEVEL;

use super::{Frontend, Response, json};

pub(super) async fn serve(frontend: &Frontend, request: &Command) -> Response {
    let Frontend { engine, shared, config, .. } = frontend;
    let body = &request.body;
    match request.code {
        SET_TOPIC_FIRING => {
            json(&shared.shards.admin(AdminOp::TopicFiring(serde_json::from_slice(body)?)).await?)
        }
        PAUSE_GROUP => {
            json(&shared.shards.admin(AdminOp::PauseGroup(serde_json::from_slice(body)?)).await?)
        }
        HOLD_FIRING => {
            let is_on = serde_json::from_slice(body)?;
            if is_on {
                shared
                    .shards
                    .check_shard_level(&config.broker_name, FIRING_LEVEL, "holding all firing")
                    .await?;
            }
            json(&engine.call(LeaderCall::HoldFiring, is_on).await?)
        }
        _ => json(&engine.advance_clock(config, serde_json::from_slice(body)?).await?),
    }
}
