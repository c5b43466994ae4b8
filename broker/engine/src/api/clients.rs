//! Clients as the engine sees them: their sessions and locations, their heartbeats, and their queue locks.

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

/// A session's id, which is unique among all replicas and across their restarts.
pub type SessionId = u64;

/// A client's connection, as the engine sees it. No method may block, since the engine calls them.
pub trait Session: Send + Sync {
    fn id(&self) -> SessionId;
    fn origin(&self) -> Option<Origin> {
        None
    }
    /// Tells the client to divide a group's queues again.
    fn rebalance(&self, group: &str);
    /// Asks a producer what became of the transaction that has this message. Returns whether the question
    /// was put on the connection.
    fn check_transaction(&self, message: Bytes) -> bool;
    /// Passes a request to the client, and the client's response to `reply`.
    fn ask(&self, request: Bytes, reply: Reply<Bytes>);
}

/// A consumer's heartbeat, as a front end gives it to the replica that holds the connection.
pub struct Heartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<(String, ConsumerInfo)>,
}

/// Where a client is: its session, and the replica that holds that session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientLocation {
    pub replica: Address,
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// The details of a client that admin tools show.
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

/// Tells a new leader where a consumer is, and how long ago its last heartbeat was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reannounce {
    pub consumer: Consumer,
    #[serde(rename = "seat")]
    pub location: ClientLocation,
    pub silence: Duration,
}

/// A producer client, as the leader is told of it. A producer with no groups has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub client: String,
    pub groups: Vec<String>,
    #[serde(rename = "seat")]
    pub location: ClientLocation,
    pub silence: Duration,
}

/// The queues that a consumer asks to lock or unlock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub consumer: Consumer,
    pub queues: Vec<Queue>,
}

/// One client in one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Consumer {
    pub group: String,
    pub client: String,
}

/// A connection that has closed, and the consumers that were on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClosedSession(pub SessionId, pub Vec<Consumer>);

/// A producer's heartbeat. Its groups replace those that the connection had before.
pub struct ProducerHeartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<String>,
}

/// A request from the broker to a client.
pub struct ClientRequest {
    pub location: ClientLocation,
    /// The request, encoded by the front end that the client is connected to.
    pub request: Bytes,
}
