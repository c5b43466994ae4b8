//! Sends, single and batch, under their long and their one-letter field names.

use std::fmt;

use bytes::Bytes;
use tminus_protocol::codes::{request, response};
use tminus_protocol::message::{BatchItem, TRANSACTION_FLAGS};
use tminus_protocol::properties::{self, *};
use tminus_protocol::{Command, MessageId};

use super::peer::Peer;
use super::{Failure, Frontend, Response};
use crate::engine::calls::{Delay, Draft, Place, Send, Stored};
use crate::engine::retry;

/// The properties that ask for a delay. The first that is set wins.
const DELAY_KEYS: [&str; 5] =
    [DELAY, TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS, START_DELIVER_TIME];
/// Room for what the broker adds to the properties, so that they are allocated once.
const ADDED_BYTES: usize = 160;

pub(super) async fn send(frontend: &Frontend, peer: &Peer, request: Command) -> Response {
    let receipt = frontend.engine.send(parse(frontend, peer, request)?).await?;
    let queue_offset = match receipt.messages.first() {
        Some(Stored { place: Place::Queued { offset }, .. }) => *offset,
        // A delayed message gets its place in the queue when it fires.
        _ => 0,
    };
    let ids = fmt::from_fn(|f| {
        receipt.messages.iter().enumerate().try_for_each(|(at, stored)| {
            let id = MessageId { host: peer.store_host, offset: stored.id };
            write!(f, "{}{id}", if at == 0 { "" } else { "," })
        })
    });
    Ok(Command::success()
        .field("msgId", ids)
        .field("queueId", receipt.queue)
        .field("queueOffset", queue_offset)
        .field("MSG_REGION", "DefaultRegion")
        .field("TRACE_ON", "true"))
}

fn parse(frontend: &Frontend, peer: &Peer, request: Command) -> Result<Send, Failure> {
    let Command { code, fields, body, .. } = request;
    let is_short = code != request::SEND_MESSAGE && fields.get("b").is_some();
    let name = |short, long| if is_short { short } else { long };
    let header_properties = fields.get(name("i", "properties")).unwrap_or_default();
    let template = Draft {
        flag: fields.optional(name("h", "flag"))?.unwrap_or(0),
        sys_flag: fields.optional(name("f", "sysFlag"))?.unwrap_or(0),
        born_ms: fields.optional(name("g", "bornTimestamp"))?.unwrap_or(0),
        born_host: peer.address,
        reconsume_times: fields.optional(name("j", "reconsumeTimes"))?.unwrap_or(0),
        properties: String::new(),
        body: Bytes::new(),
        delay: Delay::None,
    };
    let header = Asked::read(header_properties)?;
    if header.is_transactional || template.sys_flag & TRANSACTION_FLAGS != 0 {
        return Err(illegal("transactional messages are not supported"));
    }
    let is_batch =
        code == request::SEND_BATCH_MESSAGE || fields.get(name("m", "batch")) == Some("true");
    let messages = if is_batch {
        if header.delay != Delay::None {
            return Err(illegal(
                "a batch cannot have a delay of its own; set one on each of its messages",
            ));
        }
        batch(&template, &body)?
    } else {
        let mut text = String::with_capacity(header_properties.len() + ADDED_BYTES);
        text.push_str(header_properties);
        properties::set(&mut text, CLUSTER, &frontend.cluster_name);
        if !header.has_unique_key {
            let random = fastrand::u128(..1 << 96);
            properties::set(
                &mut text,
                UNIQ_KEY,
                format_args!("{:08X}{random:024X}", peer.store_host.ip().to_bits()),
            );
        }
        vec![Draft { properties: text, body, delay: header.delay, ..template }]
    };
    let mut send = Send {
        topic: fields.text(name("b", "topic"))?.to_owned(),
        queue: fields
            .optional::<i32>(name("e", "queueId"))?
            .and_then(|queue| queue.try_into().ok()),
        new_topic_queues: fields.optional(name("d", "defaultTopicQueueNums"))?.unwrap_or(4),
        messages,
    };
    retry::divert_exhausted(&mut send, fields.optional(name("l", "maxReconsumeTimes"))?);
    Ok(send)
}

fn batch(template: &Draft, body: &Bytes) -> Result<Vec<Draft>, Failure> {
    let (mut rest, mut drafts) = (&body[..], Vec::new());
    // One more than the engine takes is enough for it to refuse them.
    while !rest.is_empty() && drafts.len() <= Send::MAX_MESSAGES {
        let item = BatchItem::decode(&mut rest)?;
        drafts.push(Draft {
            flag: item.flag,
            properties: item.properties.to_owned(),
            body: body.slice_ref(item.body),
            delay: Asked::read(item.properties)?.delay,
            ..template.clone()
        });
    }
    Ok(drafts)
}

/// What a message's properties ask of the broker.
struct Asked {
    delay: Delay,
    is_transactional: bool,
    has_unique_key: bool,
}

impl Asked {
    fn read(text: &str) -> Result<Self, Failure> {
        let mut asked = Self { delay: Delay::None, is_transactional: false, has_unique_key: false };
        let mut delays = [None; DELAY_KEYS.len()];
        for (key, value) in properties::iter(text) {
            match key {
                UNIQ_KEY => asked.has_unique_key = true,
                TRAN_MSG => asked.is_transactional = value.eq_ignore_ascii_case("true"),
                _ => {
                    if let Some(at) = DELAY_KEYS.iter().position(|name| *name == key) {
                        delays[at] = Some(value);
                    }
                }
            }
        }
        for (key, value) in DELAY_KEYS.into_iter().zip(delays) {
            let Some(value) = value else { continue };
            let number: i64 = value.trim().parse().map_err(|_| {
                illegal(format!("the property {key} must be a whole number, not {value:?}"))
            })?;
            let number = number.max(0) as u64;
            asked.delay = match key {
                DELAY if number == 0 => continue,
                DELAY => Delay::Level(number.try_into().unwrap_or(u32::MAX)),
                TIMER_DELAY_SEC => Delay::AfterMs(number.saturating_mul(1000)),
                TIMER_DELAY_MS => Delay::AfterMs(number),
                _ => Delay::AtMs(number),
            };
            break;
        }
        Ok(asked)
    }
}

fn illegal(remark: impl ToString) -> Failure {
    Failure::new(response::MESSAGE_ILLEGAL, remark)
}
