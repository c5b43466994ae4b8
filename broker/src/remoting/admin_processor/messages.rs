//! Looking messages up, and handing one to a consumer.

use tminus_engine::api::{ReadCall, Refusal};
use tminus_protocol::codes::response;
use tminus_protocol::message::set_store_host;
use tminus_protocol::{Command, MessageId};

use super::groups::call_consumer;
use crate::remoting::client::Client;
use crate::remoting::{Failure, Frontend, Response, now_ms};

/// The most messages that a query by key returns, as in RocketMQ.
const MAX_FOUND: usize = 64;

pub(super) async fn by_key(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let fields = &request.fields;
    let engine = &frontend.engine;
    if fields.get("indexType") == Some("T") {
        return Err(Refusal::Invalid("messages cannot be looked up by tag".to_owned()).into());
    }
    if fields.get("lastKey").is_some_and(|key| !key.is_empty()) {
        let cause = "a look-up has one page; to see more, narrow its times";
        return Err(Refusal::Invalid(cause.to_owned()).into());
    }
    let time =
        |key, absent| fields.optional(key).map(|ms| i64::max(ms.unwrap_or(absent), 0) as u64);
    let store_ms = time("beginTimestamp", 0)?..=time("endTimestamp", i64::MAX)?;
    let topic = fields.required("topic")?;
    let key = fields.text("key")?.trim().to_owned();
    let limit = fields.optional("maxNum")?.unwrap_or(MAX_FOUND).clamp(1, MAX_FOUND);
    let _permit = client.disk_reads.acquire().await;
    let mut messages = engine.messages_by_key(topic, key, store_ms, limit).await?;
    set_store_host(&mut messages, client.store_host);
    let response = match messages.is_empty() {
        true => {
            Command::response(response::QUERY_NOT_FOUND).remark("no retained message has this key")
        }
        false => Command::success().body(messages),
    };
    // The index is never behind the log.
    let now_ms = now_ms();
    let end = engine.call(ReadCall::Snapshot, ()).await?.readable.end;
    Ok(response.field("indexLastUpdateTimestamp", now_ms).field("indexLastUpdatePhyoffset", end))
}

pub(super) async fn by_id(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let _permit = client.disk_reads.acquire().await;
    Ok(Command::success()
        .body(message(frontend, client, request.fields.required("offset")?).await?))
}

/// Hands a stored message to one consumer's listener, and passes the result back. No offset moves.
pub(super) async fn consume_directly(
    frontend: &Frontend,
    client: &Client,
    request: &Command,
) -> Response {
    let offset = MessageId::parse_offset(request.fields.text("msgId")?)?;
    let _permit = client.disk_reads.acquire().await;
    let mut call = Command::request(request.code).field("brokerName", &frontend.config.broker_name);
    for (key, value) in request.fields.iter().filter(|(key, _)| *key != "brokerName") {
        call.fields.push(key, value);
    }
    call_consumer(frontend, call.body(message(frontend, client, offset).await?)).await
}

async fn message(frontend: &Frontend, client: &Client, offset: u64) -> Result<Vec<u8>, Failure> {
    let mut message = frontend.engine.message(offset).await?;
    set_store_host(&mut message, client.store_host);
    Ok(message)
}
