//! The JSON bodies of requests and responses. Each has only the fields that the broker needs.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::codes::perm;

/// Encodes a body as compact JSON: the Go client splits a route's text by hand, and fails on white space.
pub fn to_json(body: &impl Serialize) -> Bytes {
    serde_json::to_vec(body).expect("bodies have only string and integer keys").into()
}

/// Encodes a body whose `offsetTable` has objects for keys. Such a body is not JSON, but Java reads no other
/// form.
pub fn offset_table<T: Serialize>(
    rows: impl IntoIterator<Item = (MessageQueue, T)>,
    rate: Option<(&str, f64)>,
) -> Bytes {
    let rows: Vec<_> =
        rows.into_iter().map(|(queue, row)| [to_json(&queue), to_json(&row)].join(&b':')).collect();
    let rate = rate.map_or(String::new(), |(name, rate)| format!(r#""{name}":{rate:?},"#));
    [b"{", rate.as_bytes(), br#""offsetTable":{"#, &rows.join(&b','), b"}}"].concat().into()
}

/// Reads null as the default value, because Go writes an empty list as null.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    d: D,
) -> Result<T, D::Error> {
    Option::deserialize(d).map(Option::unwrap_or_default)
}

/// A value of a Java enumeration. Some clients write its name, and the C++ one its ordinal.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Variant {
    Name(String),
    Ordinal(i64),
}

impl Variant {
    fn is(&self, name: &str, ordinal: i64) -> bool {
        match self {
            Self::Name(own) => own.eq_ignore_ascii_case(name),
            Self::Ordinal(own) => *own == ordinal,
        }
    }

    fn is_broadcast(&self) -> bool {
        self.is("BROADCASTING", 0)
    }
}

/// The body of a heartbeat: the client's id, and the groups that it consumes and produces in.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "or_default")]
    pub consumer_data_set: Vec<ConsumerData>,
    #[serde(deserialize_with = "or_default")]
    pub producer_data_set: Vec<ProducerData>,
    /// Whether the client has left its subscriptions out, as it does for a broker that remembers them.
    pub without_sub: bool,
}

/// One producer group in a heartbeat.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: String,
}

/// One consumer in a heartbeat: its group, how it consumes, and its subscriptions.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: Option<Variant>,
    pub message_model: Option<Variant>,
    pub consume_from_where: Option<Variant>,
    #[serde(deserialize_with = "or_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
}

impl ConsumerData {
    pub fn is_broadcast(&self) -> bool {
        self.message_model.as_ref().is_some_and(Variant::is_broadcast)
    }

    pub fn polls(&self) -> bool {
        self.consume_type.as_ref().is_some_and(|kind| kind.is("CONSUME_ACTIVELY", 0))
    }

    pub fn starts_at_first(&self) -> bool {
        self.consume_from_where.as_ref().is_some_and(|from| from.is("CONSUME_FROM_FIRST_OFFSET", 4))
    }

    pub fn starts_at_timestamp(&self) -> bool {
        self.consume_from_where.as_ref().is_some_and(|from| from.is("CONSUME_FROM_TIMESTAMP", 5))
    }
}

/// A consumer's subscription: a topic and a filter expression.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionData {
    pub topic: String,
    #[serde(deserialize_with = "or_default")]
    pub sub_string: String,
    #[serde(deserialize_with = "or_default")]
    pub expression_type: String,
    pub sub_version: Option<Variant>,
    /// Whether `sub_string` names a Java class that is to filter the messages.
    pub class_filter_mode: bool,
}

impl SubscriptionData {
    /// The subscription's version, which the C++ client writes as a string.
    pub fn version(&self) -> i64 {
        match &self.sub_version {
            Some(Variant::Ordinal(version)) => *version,
            Some(Variant::Name(digits)) => digits.parse().unwrap_or(0),
            None => 0,
        }
    }
}

/// The body of a request that asks whether the broker accepts a subscription's filter.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckClient {
    pub subscription_data: SubscriptionData,
}

/// The answer that lists the client ids of a group's consumers.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerList {
    pub consumer_id_list: Vec<String>,
}

/// One queue of a topic on one broker, as remoting bodies name it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    pub broker_name: String,
    pub queue_id: u32,
    pub topic: String,
}

/// The body of a request to lock or unlock queues for one consumer.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LockBatch {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(deserialize_with = "or_default")]
    pub mq_set: Vec<MessageQueue>,
}

/// The answer to a lock request: the queues that the consumer holds.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Locked {
    #[serde(rename = "lockOKMQSet")]
    pub held: Vec<MessageQueue>,
}

/// The body of a request in which a consumer asks what it is to consume of a topic.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignmentQuery {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    pub strategy_name: String,
    pub message_model: Option<Variant>,
}

impl AssignmentQuery {
    pub fn is_broadcast(&self) -> bool {
        self.message_model.as_ref().is_some_and(Variant::is_broadcast)
    }
}

/// How a group consumes a topic, when the broker makes its assignments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    #[default]
    Pull,
    Pop,
}

/// The body of a request that sets a group's [`Mode`] for one topic.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumeMode {
    pub topic: String,
    pub consumer_group: String,
    pub mode: Mode,
}

/// The body of a request that acknowledges several popped messages.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchAck {
    pub broker_name: Option<String>,
    pub acks: Vec<AckRun>,
}

/// The messages of a [`BatchAck`] whose receipt handles differ only in their offsets.
#[derive(Clone, Debug, Deserialize)]
pub struct AckRun {
    #[serde(rename = "c", alias = "consumerGroup")]
    pub group: String,
    #[serde(rename = "t", alias = "topic")]
    pub topic: String,
    #[serde(rename = "q", alias = "queueId")]
    pub queue: u32,
    #[serde(rename = "so", alias = "startOffset")]
    pub start_offset: u64,
    /// A bit for each offset from `start_offset` on, lowest first, in Base64.
    #[serde(rename = "b", alias = "bitSet")]
    pub bits: String,
    #[serde(rename = "pt", alias = "popTime")]
    pub pop_time: u64,
    /// The number that a client passes on from a receipt handle without reading it.
    #[serde(rename = "rq", alias = "reviveQueueId")]
    pub passed: u32,
}

/// A topic's route: the brokers that have the topic, and its queues on each.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Route {
    pub broker_datas: Vec<BrokerData>,
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    pub queue_datas: Vec<QueueData>,
}

/// One broker's name, cluster and addresses, in a route or in [`ClusterInfo`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    /// The addresses, by broker id. Clients send to id 0.
    pub broker_addrs: BTreeMap<u64, String>,
    pub broker_name: String,
    pub cluster: String,
}

/// A topic's queue counts and permissions on one broker, in a route.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    pub perm: u8,
    pub read_queue_nums: u32,
    pub topic_sys_flag: i32,
    pub write_queue_nums: u32,
}

/// A name server's list of all brokers, and of the brokers in each cluster.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    pub cluster_addr_table: BTreeMap<String, Vec<String>>,
}

impl ClusterInfo {
    /// Parses the body, even as Apache writes it, with no quotes around the broker ids that are keys.
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        let text = String::from_utf8_lossy(body);
        let quote = |piece: &str| match piece.split_once(':') {
            Some((id, rest)) if id.parse::<u64>().is_ok() => format!("\"{id}\":{rest}"),
            _ => piece.to_owned(),
        };
        serde_json::from_str(&text.split_inclusive(['{', ',']).map(quote).collect::<String>())
    }
}

/// A topic's settings, as RocketMQ's admin requests carry them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
    pub order: bool,
    pub attributes: BTreeMap<String, String>,
}

/// What a tool asks a topic's settings to be. The defaults are RocketMQ's.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicChange {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
    pub order: bool,
    pub topic_sys_flag: i32,
    /// Each key begins with `+` to set an attribute, or with `-` to remove it.
    #[serde(deserialize_with = "or_default")]
    pub attributes: BTreeMap<String, String>,
}

impl Default for TopicChange {
    fn default() -> Self {
        Self {
            topic_name: String::new(),
            read_queue_nums: 16,
            write_queue_nums: 16,
            perm: perm::READ | perm::WRITE,
            order: false,
            topic_sys_flag: 0,
            attributes: BTreeMap::new(),
        }
    }
}

/// The body of a request that sets many topics.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicList {
    pub topic_config_list: Vec<TopicChange>,
}

/// The body of a request that sets many groups.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupList {
    pub group_config_list: Vec<GroupConfig>,
}

/// A group's settings, as RocketMQ's admin requests carry them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_broadcast_enable: bool,
    /// `None` keeps what the group has. A group that was never told either way follows its topic's type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_message_orderly: Option<bool>,
    /// Tminus's own: whether the group needs no order even in a FIFO topic. The field above cannot say that, since
    /// RocketMQ's tools send it as false whenever it is not given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tminus_unordered: Option<bool>,
    pub retry_max_times: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_retry_policy: Option<GroupRetryPolicy>,

    // The fields below are read only so that a value which would have no effect can be refused.
    pub retry_queue_nums: i32,
    pub broker_id: i64,
    pub which_broker_when_consume_slowly: i64,
    pub notify_consumer_ids_changed_enable: bool,
    pub group_sys_flag: i32,
    pub consume_timeout_minute: i32,
    #[serde(deserialize_with = "or_default", skip_serializing)]
    pub subscription_data_set: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub attributes: BTreeMap<String, String>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: None,
            tminus_unordered: None,
            retry_max_times: None,
            group_retry_policy: None,
            retry_queue_nums: 1,
            broker_id: 0,
            which_broker_when_consume_slowly: 1,
            notify_consumer_ids_changed_enable: true,
            group_sys_flag: 0,
            consume_timeout_minute: 15,
            subscription_data_set: Vec::new(),
            attributes: BTreeMap::new(),
        }
    }
}

/// How long a group's failed messages wait. `kind` says which of the two sets of delays counts.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupRetryPolicy {
    #[serde(rename = "type")]
    pub kind: RetryKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customized_retry_policy: Option<CustomizedDelays>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exponential_retry_policy: Option<ExponentialDelays>,
}

/// The type of a [`GroupRetryPolicy`].
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RetryKind {
    #[default]
    Customized,
    Exponential,
}

/// The wait before each retry, in milliseconds.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CustomizedDelays {
    pub next: Vec<u64>,
}

/// Waits that grow from `initial` to `max` milliseconds. The defaults are RocketMQ's.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct ExponentialDelays {
    pub initial: u64,
    pub max: u64,
    pub multiplier: u64,
}

impl Default for ExponentialDelays {
    fn default() -> Self {
        Self { initial: 5000, max: 2 * 3600 * 1000, multiplier: 2 }
    }
}

impl From<CustomizedDelays> for GroupRetryPolicy {
    fn from(delays: CustomizedDelays) -> Self {
        Self { customized_retry_policy: Some(delays), ..Self::default() }
    }
}

impl From<ExponentialDelays> for GroupRetryPolicy {
    fn from(delays: ExponentialDelays) -> Self {
        let kind = RetryKind::Exponential;
        Self { kind, exponential_retry_policy: Some(delays), ..Self::default() }
    }
}
