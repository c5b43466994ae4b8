//! Sends, single and batch, under their long and their one-letter field names.

use std::fmt::{self, Display};

use bytes::Bytes;
use tminus_engine::api::{Delay, NewMessage, Place, Refusal, SendRequest, TimerOp};
use tminus_protocol::codes::request;
use tminus_protocol::message::{BatchItem, INNER_BATCH_FLAGS, TRANSACTION_FLAGS};
use tminus_protocol::names::{RETRY_PREFIX, retry_group};
use tminus_protocol::properties::{self, CLUSTER, UNIQ_KEY};
use tminus_protocol::recall::RecallHandle;
use tminus_protocol::shards::NO_NEW_SENDS;
use tminus_protocol::{Command, FieldError, MessageId};

use super::client::Client;
use super::{Failure, Frontend, Response, illegal, pending, retry};
use crate::service::send_options::{INNER_BATCH, RequestedOp, SendOptions};

/// Room for what the broker adds to the properties, so that they are allocated once.
const ADDED_BYTES: usize = 200;
const NAMED_BATCH: &str = "a batch cannot have a name; send each named message alone";
const REGION: (&str, &str) = (properties::MSG_REGION, "DefaultRegion");
const TRACING: (&str, &str) = (properties::TRACE_ON, "true");

/// The fields that a reply passes on to its requester, besides its properties.
pub(super) const SHORT_NAMES: [(&str, &str); 9] = [
    ("a", "producerGroup"),
    ("b", "topic"),
    ("c", "defaultTopic"),
    ("d", "defaultTopicQueueNums"),
    ("e", "queueId"),
    ("f", "sysFlag"),
    ("g", "bornTimestamp"),
    ("h", "flag"),
    ("j", "reconsumeTimes"),
];

enum Parsed {
    Send {
        send: SendRequest,
        /// The id that the producer knows the send by. Only a batch can have none.
        unique_key: Option<String>,
        /// The topic, if the send is of one delayed message and so gets a recall handle.
        recallable: Option<String>,
        max_retries: Option<i32>,
    },
    /// A send that asks for a timer operation, with the queue that it named.
    Change(TimerOp, u32),
}

pub(super) async fn send(frontend: &Frontend, client: &Client, request: Command) -> Response {
    let id = |offset| MessageId { host: client.store_host, offset };
    let is_one_way = request.is_one_way();
    let (send, unique_key, recallable) = match parse(frontend, client, request)? {
        Parsed::Send { mut send, unique_key, recallable, max_retries } => {
            if let Some(group) =
                retry_group(&send.topic).filter(|_| send.topic.starts_with(RETRY_PREFIX))
            {
                let rules = frontend
                    .engine
                    .group(group, |it| (it.settings.max_retries, !it.locks.is_empty()));
                let (most, is_orderly) = Box::pin(rules).await?.unwrap_or_default();
                retry::recognize(&mut send, max_retries.or(most), is_orderly);
            } else if !frontend.shared.shards.takes_sends() && !is_one_way && send.naming.is_none()
            {
                // Clients try another shard after this refusal's code. A one-way send cannot be told, and
                // would lose its message, so it is taken.
                let remark = format!(
                    "the shard {} {NO_NEW_SENDS}; use a newer route",
                    frontend.config.broker_name
                );
                return Err(Refusal::Unavailable(remark).into());
            }
            (send, unique_key, recallable)
        }
        Parsed::Change(timer_op, queue) => {
            let (offset, _) = pending::apply(frontend, timer_op).await?;
            return Ok(sent(id(offset), queue, 0));
        }
    };
    let (owner, receipt) = if send.naming.is_some() {
        let (owner, receipt) = frontend.shared.shards.send_named(send).await?;
        (Some(owner), receipt)
    } else {
        let receipt = frontend.engine.send(send).await?;
        if receipt.is_first {
            Box::pin(frontend.shared.shards.try_to_copy_catalog()).await;
        }
        (None, receipt)
    };
    let ids = fmt::from_fn(|f| {
        let mut ids = receipt.messages.iter().map(|stored| id(stored.id)).enumerate();
        ids.try_for_each(|(at, id)| if at == 0 { id.fmt(f) } else { write!(f, ",{id}") })
    });
    let first = receipt.messages[0];
    let queue_offset = match first.place {
        Place::Queued { offset } => offset,
        // A delayed message gets its place in the queue when it fires.
        Place::Pending { .. } => 0,
    };
    let mut response = sent(ids, receipt.queue, queue_offset);
    let Some(unique_key) = unique_key else { return Ok(response) };
    response.fields.push_text("transactionId", &unique_key);
    if let (Place::Pending { due_ms }, Some(topic)) = (first.place, recallable) {
        let broker_name = owner.unwrap_or_else(|| frontend.config.broker_name.clone());
        let unique_key = receipt.unique_key.unwrap_or(unique_key);
        let handle = RecallHandle { topic, broker_name, due_ms, unique_key, id: first.id };
        response.fields.push("recallHandle", handle);
        // Stock clients ignore this field, and `tminus send` tells its user.
        if receipt.is_dropped {
            response.fields.push("notPending", true);
        }
    }
    Ok(response)
}

pub(super) fn is_send(request: &Command) -> bool {
    use request::*;
    matches!(request.code, SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE)
}

pub(super) fn sent(ids: impl Display, queue: u32, queue_offset: u64) -> Command {
    let mut response = Command::success();
    let fields = &mut response.fields;
    fields.push("msgId", ids);
    fields.push("queueId", queue);
    fields.push("queueOffset", queue_offset);
    fields.push_text(REGION.0, REGION.1);
    fields.push_text(TRACING.0, TRACING.1);
    response
}

pub(super) fn has_short_names(request: &Command) -> bool {
    request.code != request::SEND_MESSAGE && request.fields.get("b").is_some()
}

pub(super) fn topic(request: &Command) -> Result<&str, FieldError> {
    request.fields.text(if has_short_names(request) { "b" } else { "topic" })
}

fn parse(frontend: &Frontend, client: &Client, request: Command) -> Result<Parsed, Failure> {
    let is_short = has_short_names(&request);
    let topic = topic(&request)?.to_owned();
    let Command { code, fields, body, .. } = request;
    let name = |short, long| if is_short { short } else { long };
    let header_properties = fields.get(name("i", "properties")).unwrap_or_default();
    let mut template = NewMessage {
        flag: fields.optional(name("h", "flag"))?.unwrap_or(0),
        sys_flag: fields.optional(name("f", "sysFlag"))?.unwrap_or(0),
        born_ms: fields.optional(name("g", "bornTimestamp"))?.unwrap_or(0),
        born_host: client.address,
        reconsume_times: fields.optional(name("j", "reconsumeTimes"))?.unwrap_or(0),
        properties: String::new(),
        body: Bytes::new(),
        delay: Delay::None,
    };
    if template.sys_flag & INNER_BATCH_FLAGS != 0 {
        return Err(illegal(INNER_BATCH));
    }
    let header = SendOptions::read(header_properties, &body)?;
    // A committed message keeps its marks, and a client may send it to its retry topic with them.
    let is_transaction = header.is_transactional && template.reconsume_times <= 0;
    if is_transaction && header.timer_op.is_some() {
        return Err(illegal("a transaction cannot cancel or reschedule"));
    }
    if !is_transaction {
        template.sys_flag &= !TRANSACTION_FLAGS;
    }

    let queue =
        fields.optional::<i32>(name("e", "queueId"))?.and_then(|queue| queue.try_into().ok());
    let mut unique_key = header.unique_key.map(str::to_owned);
    let mut recallable = None;
    let mut naming = None;
    let messages = if code == request::SEND_BATCH_MESSAGE
        || fields.flag(name("m", "batch"))? == Some(true)
    {
        if header.delay != Delay::None {
            return Err(illegal(
                "a batch cannot have a delay of its own; set one on each of its messages",
            ));
        }
        if header.name.is_some() {
            return Err(illegal(NAMED_BATCH));
        }
        match batch(&topic, &template, &body)? {
            (new_messages, None) if header.timer_op.is_none() => new_messages,
            // Java's automatic batching wraps even a lone message.
            (new_messages, Some((target, action)))
                if new_messages.len() == 1 && header.timer_op.is_none() =>
            {
                return Ok(Parsed::Change(TimerOp { topic, target, action }, queue.unwrap_or(0)));
            }
            // A batch has one answer, which could not be true of each of its messages and timer operations.
            _ => {
                return Err(illegal("a batch cannot cancel or reschedule; send each change alone"));
            }
        }
    } else if let Some((target, action)) = header.timer_op {
        return Ok(Parsed::Change(TimerOp { topic, target, action }, queue.unwrap_or(0)));
    } else {
        let mut text = String::with_capacity(header_properties.len() + ADDED_BYTES);
        header.write_stored(&topic, &mut text);
        // Replies go by the cluster's name, and consumers trace only messages that have
        // the other two properties.
        for (key, value) in [(CLUSTER, &*frontend.config.cluster_name), REGION, TRACING] {
            if header.is_stamped {
                properties::remove(&mut text, key);
            }
            properties::add(&mut text, key, value);
        }
        let unique_key = unique_key.get_or_insert_with(|| {
            let key = format!(
                "{:08X}{:024X}",
                client.store_host.ip().to_bits(),
                fastrand::u128(..1 << 96)
            );
            properties::set(&mut text, UNIQ_KEY, &key);
            key
        });
        naming = header.naming(unique_key, &body);
        recallable = (header.delay != Delay::None).then(|| topic.clone());
        vec![NewMessage { properties: text, body, delay: header.delay, ..template }]
    };
    let new_topic_queues = fields.optional(name("d", "defaultTopicQueueNums"))?.unwrap_or(4);

    let send = SendRequest { topic, queue, new_topic_queues, messages, is_transaction, naming };
    Ok(Parsed::Send {
        send,
        unique_key,
        recallable,
        max_retries: fields.optional(name("l", "maxReconsumeTimes"))?,
    })
}

/// Decodes a batch's messages, and returns the first timer operation that any of them asks for.
fn batch(
    topic: &str,
    template: &NewMessage,
    body: &Bytes,
) -> Result<(Vec<NewMessage>, Option<RequestedOp>), Failure> {
    let mut requested_op = None;
    let mut rest = &body[..];
    let mut new_messages = Vec::new();
    // One message more than the engine takes is enough for the engine to refuse the batch.
    while !rest.is_empty() && new_messages.len() <= SendRequest::MAX_MESSAGES {
        let item = BatchItem::decode(&mut rest)?;
        let asked = SendOptions::read(item.properties, item.body)?;
        if asked.name.is_some() {
            return Err(illegal(NAMED_BATCH));
        }
        if asked.is_transactional {
            return Err(illegal("a message in a batch cannot be a transaction; send it alone"));
        }
        let mut text = String::new();
        asked.write_stored(topic, &mut text);
        requested_op = requested_op.or(asked.timer_op);
        new_messages.push(NewMessage {
            flag: item.flag,
            properties: text,
            body: body.slice_ref(item.body),
            delay: asked.delay,
            ..template.clone()
        });
    }
    Ok((new_messages, requested_op))
}
