//! `tminus message`, and how every command shows a message.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::Value;
use tminus_client::{Connection, Error, Received};
use tminus_protocol::bodies::ConsumerList;
use tminus_protocol::codes::{request, response};
use tminus_protocol::properties::{self, RETRY_TOPIC, TAGS};
use tminus_protocol::{MessageId, compression};

use super::client::Shards;
use super::output::{printable, table};
use super::{Client, Finding, times, trimmed};

// The arguments of `tminus message`.
#[derive(Args)]
pub struct Message {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// Show a message, by its offset message id. Its address may be one that has gone
    Show { id: String },
    /// Show a topic's newest messages that have a key, or a client's message id
    Find {
        #[arg(value_parser = trimmed)]
        topic: String,
        #[arg(value_parser = trimmed)]
        key: String,
    },
    /// Hand a message to a remoting consumer's listener, and show what that returns. No offset moves
    Deliver {
        id: String,
        #[arg(long, value_parser = trimmed)]
        group: String,
        /// One of the members that `tminus groups show` lists [default: the first]
        #[arg(long, value_name = "ID", value_parser = trimmed)]
        client: Option<String>,
    },
}

/// A message as the commands print it, in text or in JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    id: String,
    shard: String,
    topic: String,
    queue: u32,
    offset: u64,
    pub stored_ms: u64,
    retries: i32,
    keys: Vec<String>,
    tag: Option<String>,
    properties: BTreeMap<String, String>,
    /// The body, if it is UTF-8. Any other is in `body_base64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Shown {
    pub fn new(shard: &str, message: &Received) -> Self {
        let body =
            compression::expand(message.sys_flag, &message.body).unwrap_or(message.body[..].into());
        let text = str::from_utf8(&body).ok();
        Self {
            id: MessageId { host: message.store_host, offset: message.log_offset }.to_string(),
            shard: shard.to_owned(),
            topic: message.topic().to_owned(),
            queue: message.queue,
            offset: message.queue_offset,
            stored_ms: message.store_ms,
            retries: message.reconsume_times,
            keys: tminus_engine::api::own_keys(message.properties()).map(Into::into).collect(),
            tag: message.property(TAGS).map(Into::into),
            properties: properties::iter(message.properties())
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            body: text.map(Into::into),
            body_base64: text.is_none().then(|| STANDARD.encode(&body)),
        }
    }

    fn body(&self) -> String {
        self.body.clone().unwrap_or_else(|| {
            format!("base64:{}", self.body_base64.as_deref().unwrap_or_default())
        })
    }

    pub fn line(&self) -> String {
        let tag = self.tag.as_deref().unwrap_or("-");
        let keys = self.keys.join(",");
        let keys = if keys.is_empty() { "-" } else { &keys };
        printable(&format!(
            "{}  {}  {tag}  {keys}  {}",
            times::show(self.stored_ms),
            self.id,
            self.body()
        ))
    }

    /// A table of messages, with the start of each body, and the topic that each was first sent to.
    pub fn table(messages: &[Self]) -> String {
        let row = |it: &Self| {
            let topic = it.properties.get(RETRY_TOPIC).unwrap_or(&it.topic).clone();
            let tag = it.tag.clone().unwrap_or("-".to_owned());
            let body = it.body().chars().take(60).collect();
            [it.id.clone(), times::show(it.stored_ms), topic, tag, it.keys.join(" "), body]
        };
        table(["ID", "STORED", "TOPIC", "TAG", "KEYS", "BODY"], messages.iter().map(row))
    }

    fn whole(&self) -> String {
        let own = [
            ("id", self.id.clone()),
            (
                "place",
                format!(
                    "{}, queue {}, offset {}, on {}",
                    self.topic, self.queue, self.offset, self.shard
                ),
            ),
            ("stored", times::show(self.stored_ms)),
            ("retries", self.retries.to_string()),
        ];
        let rows = own.into_iter().map(|(name, value)| [name.to_owned(), value]);
        let rows =
            rows.chain(self.properties.iter().map(|(name, value)| [name.clone(), value.clone()]));
        let lines = Vec::from_iter(self.body().lines().map(printable));
        format!("{}\n\n{}", table(["FIELD", "VALUE"], rows), lines.join("\n"))
    }
}

/// Finds a message by its id, and returns its shard's name and connection too. Each shard's log has offsets
/// of its own, so the address in the id is not needed.
pub async fn locate(shards: &Shards, id: &str) -> Result<(String, Connection, Received)> {
    let offset = MessageId::parse_offset(id)?;
    let mut reasons = Vec::new();
    let mut failure = None;
    for name in shards.names() {
        let look = async {
            let shard = shards.named(name).await?;
            anyhow::Ok(shard.message(offset).await?.pop().map(|it| (name.to_owned(), shard, it)))
        };
        match look.await {
            Ok(found) => return found.context("the answer holds no message"),
            Err(cause) => match cause.downcast_ref() {
                Some(Error::Refused { remark, .. }) if remark.starts_with("no message has") => {
                    reasons.push(format!("{name}: {remark}"))
                }
                _ => failure = Some(cause),
            },
        }
    }
    Err(failure.unwrap_or_else(|| {
        Finding::Missing(format!(
            "{}; for a client's message id, use `tminus message find`",
            reasons.join("; ")
        ))
        .into()
    }))
}

impl Message {
    pub async fn run(self) -> Result<()> {
        let shards = self.client.shards().await?;
        let format = self.client.output;
        match self.command {
            Command::Show { id } => {
                let (shard, _, message) = locate(&shards, &id).await?;
                let shown = Shown::new(&shard, &message);
                format.print(&shown, || shown.whole())
            }
            Command::Find { topic, key } => {
                let mut found = Vec::new();
                for (name, shard) in shards.names().zip(shards.all().await?) {
                    match shard.messages_by_key(&topic, &key).await {
                        Err(Error::Refused { code: response::QUERY_NOT_FOUND, .. }) => {}
                        messages => found.extend(messages?.iter().map(|it| Shown::new(name, it))),
                    }
                }
                if found.is_empty() {
                    let cause = format!(
                        "{topic} has no retained message with that key; `tminus pending show` also knows cancelled ones"
                    );
                    return Err(Finding::Missing(cause).into());
                }
                found.sort_by_key(|it| it.stored_ms);
                format.print(&found, || Shown::table(&found))
            }
            Command::Deliver { id, group, client } => {
                let (_, shard, _) = locate(&shards, &id).await?;
                let ask =
                    |code| tminus_protocol::Command::request(code).field("consumerGroup", &group);
                let client = match client {
                    Some(client) => client,
                    None => {
                        let members = shard.call(ask(request::GET_CONSUMER_LIST_BY_GROUP)).await;
                        let members: ConsumerList = serde_json::from_slice(
                            &members
                                .with_context(|| format!("{group} has no consumer online"))?
                                .body,
                        )?;
                        members
                            .consumer_id_list
                            .into_iter()
                            .next()
                            .with_context(|| format!("{group} has no consumer online"))?
                    }
                };
                let answer = shard
                    .call(
                        ask(request::CONSUME_MESSAGE_DIRECTLY)
                            .field("clientId", &client)
                            .field("msgId", id.trim()),
                    )
                    .await?;
                let answer: Value = serde_json::from_slice(&answer.body)
                    .context("the consumer's answer is malformed")?;
                let result = answer["consumeResult"].as_str().unwrap_or_default();
                let shown = serde_json::json!({"client": client, "result": result, "remark": answer["remark"]});
                format.print(&shown, || printable(&format!("{client}: {result}")))?;
                match result {
                    "CR_SUCCESS" => Ok(()),
                    _ => Err(Finding::Unhealthy(format!(
                        "the consumer did not take it: {}",
                        answer["remark"].as_str().unwrap_or(result)
                    ))
                    .into()),
                }
            }
        }
    }
}
