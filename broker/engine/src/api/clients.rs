//! TODO

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::Language;
use tminus_store::metadata::ConsumerInfo;

use super::queue::Queue;
use super::reply::Reply;
use crate::peers::Address;

/// Unique among all replicas, and across their restarts.
pub type SessionId = u64;

/// A client's connection, as the core sees it.
pub trait Session: Send + Sync {
    fn id(&self) -> SessionId;
    fn origin(&self) -> Option<Origin> {
        None
    }
    /// Tells the client to divide a group's queues again. It must not block.
    fn rebalance(&self, group: &str);
    /// Asks a producer what became of the transaction that has this message. It must not block.
    fn check_transaction(&self, message: Bytes);
    /// Passes a request to the client, and its response to `reply`. It must not block.
    fn ask(&self, request: Bytes, reply: Reply<Bytes>);
}

pub struct Heartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<(String, ConsumerInfo)>,
}

/// A connection, and the replica that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientLocation {
    pub replica: Address,
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What tools show of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub address: SocketAddr,
    pub language: Language,
    pub version: i32,
}

/// A heartbeat, as the leader gets it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinGroups {
    #[serde(rename = "seat")]
    pub location: ClientLocation,
    pub client: String,
    pub groups: Vec<(String, ConsumerInfo)>,
}

/// Tells a new leader where a member is, and how long ago its last heartbeat was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reannounce {
    pub consumer: Consumer,
    #[serde(rename = "seat")]
    pub location: ClientLocation,
    pub silence: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub client: String,
    pub groups: Vec<String>,
    #[serde(rename = "seat")]
    pub location: ClientLocation,
    pub silence: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub consumer: Consumer,
    pub queues: Vec<Queue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Consumer {
    pub group: String,
    pub client: String,
}

/// A connection that has closed, and the consumers that were on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClosedSession(pub SessionId, pub Vec<Consumer>);

/// The producer groups that a connection has, in place of those that it had.
pub struct ProducerHeartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<String>,
}

/// A request from the broker to a client.
pub struct ClientRequest {
    pub location: ClientLocation,
    /// Encoded by the front end that the client is connected to.
    pub request: Bytes,
}
