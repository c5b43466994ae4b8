//! The requests of `tminus pending export` and `tminus pending import`.
//!
//! An import stores each message under a name: its own, or else a hidden one that is made from its identity. A second
//! import finds that name pending or remembered, on whichever shard owns it, and so stores nothing.

use bytes::Bytes;
use futures::future::join_all;
use tminus_engine::api::{Answer, Naming, NewMessage, ReadCall, Refusal, SendRequest};
use tminus_protocol::Command;
use tminus_protocol::export::{ANY_QUEUE, Carried, Imported, MAX_IMPORTED};
use tminus_protocol::message::COMPRESSION_FLAGS;
use tminus_protocol::pending::List;
use tminus_protocol::properties::{self, CLUSTER, MSG_REGION, SCHEDULED_MS, TRACE_ON};
use tminus_protocol::timer_name::{Fingerprint, IfExists};

use super::client::Client;
use super::{Failure, Frontend, Response, json};
use crate::service::send_options::{SendOptions, illegal};

/// How many queues a topic gets if an import creates it. Stock clients ask for as many.
const NEW_TOPIC_QUEUES: u32 = 4;
/// An answer has a remark for each refused message, and a remark may quote its message.
const MAX_REMARK_BYTES: usize = 512;

pub(super) async fn export(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let List { topic, from_ms, until_ms, page, .. } = serde_json::from_slice(&request.body)?;
    let start = super::pending::page_start(page.as_deref())?;
    let _permit = client.disk_reads.acquire().await;
    let due_ms = from_ms..until_ms.unwrap_or(u64::MAX);
    let page = frontend.engine.export_pending(topic, due_ms, start).await?;
    let mut answer =
        Command::success().field("lastMove", page.last_move).field("damaged", page.damaged);
    if let Some((due_ms, id)) = page.next {
        answer = answer.field("next", format_args!("{due_ms}-{id}"));
    }
    Ok(answer.body(page.messages))
}

/// What the messages of one import request share.
struct Batch<'a> {
    frontend: &'a Frontend,
    client: &'a Client,
    topic: &'a str,
    body: &'a Bytes,
    /// A random number that is the same when the request is tried again, and at no other time.
    token: u128,
    queues: u32,
    /// A message that was due before this time is stale.
    stale_before_ms: u64,
}

pub(super) async fn import(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let Command { fields, body, .. } = request;
    let topic = fields.text("topic")?;
    let messages = Carried::all(body).take(MAX_IMPORTED + 1).collect::<Result<Vec<_>, _>>()?;
    if messages.len() > MAX_IMPORTED {
        return Err(illegal(format!("a request can import {MAX_IMPORTED} messages")).into());
    }
    let known = frontend.engine.call(ReadCall::Topic, topic.to_owned()).await?;
    let now_ms = frontend.engine.call(ReadCall::Snapshot, ()).await?.now_ms;
    let batch = Batch {
        frontend,
        client,
        topic,
        body,
        token: fields.required("token")?,
        queues: known.map_or(NEW_TOPIC_QUEUES, |topic| topic.write_queues().max(1)),
        // Half of the memory leaves the other half for the clocks of other shards, and for the wait until a decision.
        stale_before_ms: match fields.flag("takesStale")? {
            Some(true) => 0,
            _ => now_ms.saturating_sub(frontend.config.name_memory_ms / 2),
        },
    };
    json(&join_all((0..).zip(messages).map(|(at, carried)| batch.import(at, carried))).await)
}

impl Batch<'_> {
    async fn import(&self, at: u128, carried: Carried<'_>) -> Imported {
        if carried.due_ms < self.stale_before_ms {
            return Imported::Stale;
        }
        let send = async { self.frontend.shared.shards.send_named(self.send(at, carried)?).await };
        match send.await {
            Ok((_, receipt)) if !receipt.is_dropped => Imported::Stored,
            Ok(_) | Err(Refusal::TooLate(_)) => Imported::Known,
            Err(refusal) => {
                let (code, mut remark) = match refusal.into() {
                    Failure::Refused { code, remark } => (code, remark),
                    Failure::Unanswered => unreachable!("every refusal has a code"),
                };
                remark.truncate(remark.floor_char_boundary(MAX_REMARK_BYTES));
                Imported::Refused { code, remark }
            }
        }
    }

    fn send(&self, at: u128, Carried { identity, message, .. }: Carried) -> Answer<SendRequest> {
        let asked = SendOptions::read(message.properties, message.body)?;
        if asked.timer_op.is_some() || asked.is_transactional {
            return Err(illegal("a timer operation or a transaction cannot be imported"));
        }
        let mut text = String::with_capacity(message.properties.len() + 256);
        asked.write_stored(self.topic, &mut text);
        // No send keeps these properties, which make a new schedule go on from the occurrence that it had reached.
        for key in [SCHEDULED_MS, properties::FIRES_MS] {
            let time_ms =
                properties::get(message.properties, key).and_then(|ms| ms.parse::<u64>().ok());
            time_ms.into_iter().for_each(|ms| properties::set(&mut text, key, ms));
        }
        let cluster = &*self.frontend.config.cluster_name;
        for (key, value) in [(CLUSTER, cluster), (MSG_REGION, "DefaultRegion"), (TRACE_ON, "true")]
        {
            if asked.is_stamped {
                properties::remove(&mut text, key);
            }
            properties::add(&mut text, key, value);
        }
        let hidden = || Fingerprint(identity).name_under("");
        let naming = Naming {
            name: asked.name.clone().map_or_else(hidden, |(name, _)| name),
            if_exists: IfExists::Keep,
            // A second import is no retry of the first, so its receipt says that its message was dropped.
            send: Fingerprint(self.token.wrapping_add(at)),
        };
        let new_message = NewMessage {
            flag: message.flag,
            sys_flag: message.sys_flag & COMPRESSION_FLAGS,
            born_ms: message.born_ms,
            born_host: self.client.address,
            reconsume_times: message.reconsume_times,
            properties: text,
            body: self.body.slice_ref(message.body),
            delay: asked.delay,
        };
        Ok(SendRequest {
            topic: self.topic.to_owned(),
            queue: (message.queue_id != ANY_QUEUE).then(|| message.queue_id % self.queues),
            new_topic_queues: NEW_TOPIC_QUEUES,
            messages: vec![new_message],
            is_transaction: false,
            naming: Some(naming),
        })
    }
}
