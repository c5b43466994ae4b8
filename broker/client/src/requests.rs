//! The requests that producers and consumers make.

use std::time::{Duration, SystemTime};

use tminus_protocol::bodies::{ClusterInfo, Route};
use tminus_protocol::codes::{pull_flag, request, response};
use tminus_protocol::message::BatchItem;
use tminus_protocol::names::TEMPLATE_TOPIC;
use tminus_protocol::{Command, MessageId};

use crate::{Connection, Error, Outgoing, Received, Result};

/// One queue of a topic, on the connection's broker.
#[derive(Clone, Copy, Debug)]
pub struct Queue<'a> {
    pub topic: &'a str,
    pub number: u32,
}

impl Queue<'_> {
    /// Begins a request that names this queue.
    pub fn request(self, code: i32) -> Command {
        Command::request(code).field("topic", self.topic).field("queueId", self.number)
    }
}

/// The broker's answer to a send: the message's id, and where it was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub id: String,
    pub log_offset: u64,
    pub queue: u32,
    pub queue_offset: u64,
    /// The handle that cancels the message, if it is a delayed one.
    pub recall_handle: Option<String>,
    /// False if the send had a name, and its message is not the one that is pending under it.
    pub is_stored: bool,
}

/// A request to read one queue from an offset.
#[derive(Clone, Copy, Debug)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub queue: Queue<'a>,
    pub offset: u64,
    pub max_messages: u32,
    /// A tag expression. `None` uses the one in the group's heartbeat.
    pub tags: Option<&'a str>,
    /// How long the broker may wait for a message.
    pub hold: Duration,
}

impl<'a> Pull<'a> {
    pub fn new(group: &'a str, queue: Queue<'a>, offset: u64) -> Self {
        Self { group, queue, offset, max_messages: 32, tags: Some("*"), hold: Duration::ZERO }
    }
}

/// The answer to a pull: its response code, its messages, and where to go on from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulled {
    pub code: i32,
    pub messages: Vec<Received>,
    pub next_offset: u64,
    pub max_offset: u64,
}

impl Outgoing {
    pub fn into_request(self) -> Command {
        self.into_command(request::SEND_MESSAGE_V2)
    }

    fn into_command(self, code: i32) -> Command {
        Command::request(code)
            .field("a", "tminus-client")
            .field("b", self.topic)
            .field("c", TEMPLATE_TOPIC)
            .field("d", "4")
            .field("e", self.queue.map_or(-1, i64::from))
            .field("f", "0")
            .field("g", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
            .field("h", "0")
            .field("i", self.properties)
            .field("j", "0")
            .field("k", "false")
            .field("m", code == request::SEND_BATCH_MESSAGE)
            .body(self.body)
    }
}

impl Connection {
    /// Asks a name server for a topic's brokers and queues.
    pub async fn route(&self, topic: &str) -> Result<Route> {
        let answer = self
            .call(Command::request(request::GET_ROUTEINFO_BY_TOPIC).field("topic", topic))
            .await?;
        Ok(serde_json::from_slice(&answer.body)?)
    }

    pub async fn cluster(&self) -> Result<ClusterInfo> {
        let answer = self.call(Command::request(request::GET_BROKER_CLUSTER_INFO)).await?;
        ClusterInfo::parse(&answer.body).map_err(Into::into)
    }

    /// Connects to the first broker that a name server lists.
    pub async fn open_by_name_server(address: &str) -> Result<Self> {
        let cluster = Self::open(address).await?.cluster().await?;
        let broker =
            cluster.broker_addr_table.values().find_map(|broker| broker.broker_addrs.get(&0));
        Self::open(broker.ok_or_else(|| Error::Malformed("it lists no broker".to_owned()))?).await
    }

    pub async fn send(&self, message: Outgoing) -> Result<Sent> {
        let fields = self.call(message.into_request()).await?.fields;
        let id: String = fields.required("msgId")?;
        let log_offset =
            MessageId::parse_offset(&id).map_err(|error| Error::Malformed(error.to_string()))?;
        Ok(Sent {
            id,
            log_offset,
            queue: fields.required("queueId")?,
            queue_offset: fields.required("queueOffset")?,
            recall_handle: fields.optional("recallHandle")?,
            is_stored: fields.get("notPending").is_none(),
        })
    }

    /// Sends several messages to the first one's topic and queue. All are stored, or none.
    pub async fn send_batch(&self, messages: &[Outgoing]) -> Result<()> {
        let Some(first) = messages.first() else { return Ok(()) };
        let mut body = Vec::new();
        for message in messages {
            BatchItem { flag: 0, body: &message.body, properties: &message.properties }
                .encode(&mut body);
        }
        let batch = Outgoing { properties: String::new(), body: body.into(), ..first.clone() };
        self.call(batch.into_command(request::SEND_BATCH_MESSAGE)).await.map(drop)
    }

    pub async fn pull(&self, pull: Pull<'_>) -> Result<Pulled> {
        let hold = if pull.hold.is_zero() { 0 } else { pull_flag::HOLD };
        let request = (pull.queue.request(request::PULL_MESSAGE))
            .field("consumerGroup", pull.group)
            .field("queueOffset", pull.offset)
            .field("maxMsgNums", pull.max_messages)
            .field("sysFlag", hold | pull.tags.map_or(0, |_| pull_flag::SUBSCRIPTION))
            .field("commitOffset", "0")
            .field("suspendTimeoutMillis", pull.hold.as_millis())
            .field("subscription", pull.tags.unwrap_or_default())
            .field("subVersion", "0")
            .field("expressionType", "TAG");
        let Command { code, remark, fields, body, .. } = self.exchange(request).await?;
        if code != response::SUCCESS
            && !(response::PULL_NOT_FOUND..=response::PULL_OFFSET_MOVED).contains(&code)
        {
            return Err(Error::Refused { code, remark });
        }
        Ok(Pulled {
            code,
            messages: Received::all(&body)?,
            next_offset: fields.required("nextBeginOffset")?,
            max_offset: fields.required("maxOffset")?,
        })
    }

    /// The offset that the queue's next message will get.
    pub async fn max_offset(&self, queue: Queue<'_>) -> Result<u64> {
        Ok(self.call(queue.request(request::GET_MAX_OFFSET)).await?.fields.required("offset")?)
    }

    pub async fn commit(&self, group: &str, queue: Queue<'_>, offset: u64) -> Result<()> {
        let request = queue.request(request::UPDATE_CONSUMER_OFFSET).field("consumerGroup", group);
        self.call(request.field("commitOffset", offset)).await.map(drop)
    }

    /// Returns the offset at which a group continues, or `None` if the broker leaves that to the consumer.
    pub async fn resume_offset(&self, group: &str, queue: Queue<'_>) -> Result<Option<u64>> {
        self.query_offset(
            queue.request(request::QUERY_CONSUMER_OFFSET).field("consumerGroup", group),
        )
        .await
    }

    /// Returns the offset that the group has committed, or `None` if it has committed none.
    pub async fn committed_offset(&self, group: &str, queue: Queue<'_>) -> Result<Option<u64>> {
        let request = queue.request(request::QUERY_CONSUMER_OFFSET).field("consumerGroup", group);
        self.query_offset(request.field("setZeroIfNotFound", false)).await
    }

    async fn query_offset(&self, request: Command) -> Result<Option<u64>> {
        match self.call(request).await {
            Err(Error::Refused { code: response::QUERY_NOT_FOUND, .. }) => Ok(None),
            answer => Ok(Some(answer?.fields.required("offset")?)),
        }
    }
}
