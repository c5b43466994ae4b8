//! Sends, and the timer operations that a send or a recall asks for.

use tminus_engine::api::{
    Action, Delay, NewMessage, Place, SendRequest, Stored, TimerOp, TimerOpResult,
};
use tminus_protocol::grpc::*;
use tminus_protocol::pending::UNKNOWN_ID;
use tminus_protocol::properties::{self, CLUSTER, PRODUCER_GROUP, TRAN_MSG};
use tminus_protocol::recall::RecallHandle;

use super::caller::{Caller, topic_name};
use super::failure::{Failure, Handled};
use super::interests::MAX_TOPICS;
use super::{envelope, transactions};
use crate::service::send_options::SendOptions;
use crate::shards::namespaces::TopicUse;
use crate::shards::sends::{MAX_MESSAGES, NEW_TOPIC_QUEUES};
use crate::users::Permission;

/// Room for what the broker adds to the properties, so that they are allocated once.
const ADDED_BYTES: usize = 256;

/// A gRPC send request whose messages can be counted before each is decoded and takes its hundreds of bytes.
#[derive(prost::Message)]
pub(super) struct UndecodedSend {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    messages: Vec<bytes::Bytes>,
}

impl UndecodedSend {
    fn read(self) -> Handled<Vec<Envelope>> {
        if self.messages.len() > MAX_MESSAGES {
            return Err(bad(format!("a send can have {MAX_MESSAGES} messages")));
        }
        self.messages.into_iter().map(|bytes| prost::Message::decode(bytes).map_err(bad)).collect()
    }
}

pub(super) async fn send(mut caller: Caller, request: UndecodedSend) -> Handled<SendResponse> {
    let envelopes = request.read()?;
    let count = envelopes.len();
    let first = envelopes.first().ok_or_else(|| bad("a send needs a message"))?;
    let topic = topic_name(first.topic.clone())?;
    caller.check(&[Permission::Publish(&topic)])?;
    caller.note_namespace(first.topic.as_ref());
    caller.check_namespace(&topic, TopicUse::Send).await?;
    let frontend = &caller.frontend;
    let shards = &frontend.shared.shards;
    let order = first.system.as_ref().and_then(envelope::message_group).map(str::to_owned);
    let mut messages = Vec::new();
    let mut ids = Vec::new();
    let mut is_transaction = false;
    let mut naming = None;
    let max_body_bytes = frontend.config.max_body_bytes;
    let mut room = max_body_bytes;
    for mut message in envelopes {
        let system = message.system.take().unwrap_or_default();
        if message.topic.as_ref().is_none_or(|it| it.name != topic)
            || envelope::message_group(&system) != order.as_deref()
        {
            return Err(bad("the messages of one send must have the same topic and message group"));
        }
        let sent_text = envelope::properties(&message, &system)?;
        let body = envelope::body(&message, &system, max_body_bytes);
        let mut asked = SendOptions::read(&sent_text, body.as_deref().unwrap_or_default())?;
        is_transaction |= system.message_type == kind::TRANSACTION;
        if let Some((target, action)) = asked.timer_op.take() {
            if count > 1 || is_transaction {
                return Err(bad("a batch or a transaction cannot cancel or reschedule"));
            }
            let unknown = target.unknown();
            let result = Box::pin(shards.timer_op(TimerOp { topic, target, action })).await?;
            outcome(result, action, unknown)?;
            return Ok(SendResponse { status: None, entries: vec![entry(system.message_id)] });
        }
        let mut text = String::with_capacity(sent_text.len() + ADDED_BYTES);
        asked.write_stored(&topic, &mut text);
        properties::add(&mut text, CLUSTER, &frontend.config.cluster_name);
        if is_transaction {
            properties::add(&mut text, TRAN_MSG, "true");
            properties::add(&mut text, PRODUCER_GROUP, &transactions::producer_group(&topic));
        }
        let body = body?;
        naming = naming.or(asked.naming(&system.message_id, &body));
        // An SDK gives each send a message id of its own, and keeps it when it tries again.
        if naming.is_none() && count == 1 && !is_transaction {
            naming = shards.name_to_store_once(&asked, &system.message_id, &body, order.as_deref());
        }
        room = room.checked_sub(body.len()).ok_or_else(|| {
            Failure::new(
                code::BODY_TOO_LARGE,
                format!("a send's bodies can have {max_body_bytes} bytes in all"),
            )
        })?;
        messages.push(NewMessage {
            flag: 0,
            sys_flag: 0,
            born_ms: system.born_timestamp.and_then(Time::ms).unwrap_or(0) as i64,
            born_host: caller.connection.address,
            reconsume_times: 0,
            properties: text,
            body,
            delay: asked.delay,
        });
        ids.push(system.message_id);
    }
    if is_transaction
        && let used = &mut caller.client.publisher.lock().used
        && used.len() < MAX_TOPICS
    {
        used.insert(topic.clone());
    }
    let is_delayed = messages.iter().any(|new_message| new_message.delay != Delay::None);
    let send = SendRequest {
        topic: topic.clone(),
        queue: None,
        new_topic_queues: NEW_TOPIC_QUEUES,
        messages,
        is_transaction,
        naming,
    };
    let (shard, receipt) = shards.send_anywhere(send, order.as_deref()).await?;
    let describe = |(unique_key, Stored { id, place }): (String, Stored)| {
        let mut entry = entry(unique_key.clone());
        match place {
            Place::Queued { offset } => entry.offset = offset as i64,
            Place::Pending { due_ms } => {
                let unique_key = receipt.unique_key.clone().unwrap_or(unique_key);
                let topic = topic.clone();
                let broker_name = shard.clone();
                let handle =
                    RecallHandle { topic, broker_name, due_ms, unique_key, id }.to_string();
                entry.transaction_id = if is_transaction {
                    transactions::transaction_id(&shard, id)
                } else {
                    String::new()
                };
                entry.recall_handle = if is_delayed { handle } else { String::new() };
            }
        }
        entry
    };
    Ok(SendResponse {
        status: None,
        entries: ids.into_iter().zip(receipt.messages).map(describe).collect(),
    })
}

fn entry(message_id: String) -> SendEntry {
    SendEntry { status: Some(Status::ok()), message_id, ..SendEntry::default() }
}

fn bad(cause: impl ToString) -> Failure {
    Failure::new(code::BAD_REQUEST, cause)
}

pub(super) async fn recall(mut caller: Caller, request: RecallRequest) -> Handled<RecallResponse> {
    caller.note_namespace(request.topic.as_ref());
    let handle: RecallHandle = request.recall_handle.parse().map_err(bad)?;
    let topic = &handle.topic;
    if *topic != topic_name(request.topic)? {
        return Err(bad(format!("the recall handle is for the topic {topic:?}")));
    }
    caller.check(&[Permission::Publish(topic)])?;
    caller.check_namespace(topic, TopicUse::Other).await?;
    outcome(caller.frontend.shared.shards.recall(&handle).await?, Action::Cancel, UNKNOWN_ID)?;
    Ok(RecallResponse { status: None, message_id: handle.unique_key })
}

/// Turns a timer operation's result into an answer, which is a success only if the message
/// is as the caller asked. `unknown` is the remark if there is no such message.
pub(super) fn outcome(changed: TimerOpResult, action: Action, unknown: &str) -> Handled<()> {
    match changed.too_late(action) {
        _ if changed == TimerOpResult::Unknown => Err(Failure::new(code::NOT_FOUND, unknown)),
        Some(cause) => Err(bad(cause)),
        None => Ok(()),
    }
}
