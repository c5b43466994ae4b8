//! The JSON bodies of requests and responses. Each has only the fields that the broker needs.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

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
        self.message_model.as_ref().is_some_and(|model| model.is("BROADCASTING", 0))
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

/// A group's settings, as RocketMQ's admin requests carry them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_broadcast_enable: bool,
    pub consume_message_orderly: bool,
    pub retry_queue_nums: i32,
    pub retry_max_times: Option<i32>,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            retry_queue_nums: 1,
            retry_max_times: None,
        }
    }
}
