//! The client at the other end of a connection, and the broker's calls to it.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tminus_engine::api::{Origin, Refusal, Reply, Session, SessionId};
use tminus_protocol::codes::{request, version};
use tminus_protocol::message::{Message, set_store_host};
use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::{Command, MessageId, properties};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::Port;
use super::backup::Transfer;
use super::failed_queries::FailedQueries;
use crate::users::{Permission, User, Users};

/// The most that the broker's unsent calls to one client may weigh. A burst of transaction checks should
/// fit, since one that does not comes again only after 30 s.
const OUTBOX_BYTES: usize = 16 << 20;
/// What a call weighs besides its fields and body.
const CALL_BYTES: usize = 1024;
const MAX_UNANSWERED: usize = 4096;
/// The most admin requests that one client has running, since one answer can list every topic.
const CONCURRENT_ADMIN_REQUESTS: usize = 8;
/// Bounds the memory that one client can tie up in messages that are read for it.
const CONCURRENT_DISK_READS: usize = 4;

/// A call to the client, with its room in the outbox. The command is boxed, since each connection's channel
/// starts with space for 32.
type Posted = (Box<Command>, OwnedSemaphorePermit);
/// The broker's calls to a client, which its connection has yet to write.
pub(super) type Outbox = mpsc::UnboundedReceiver<Posted>;

/// The state of one remoting connection's client, which is also its [`Session`] for the engine.
pub(super) struct Client {
    id: SessionId,
    pub port: Port,
    /// Whether the client came in plain text to a broker that takes only TLS.
    pub lacks_tls: bool,
    pub address: SocketAddr,
    /// The broker's address for this client's message ids, which have room only for IPv4.
    pub store_host: SocketAddrV4,
    /// The broker's address as this client should dial it.
    pub route_address: String,
    /// The client's address, language and version, from its first heartbeat.
    origin: OnceLock<Origin>,
    /// The users, and the access key of the client's last heartbeat, if the broker has users.
    user: Mutex<Option<(Users, String)>>,
    pub producer_groups: Mutex<Vec<String>>,
    pub backup: tokio::sync::Mutex<Option<Transfer>>,
    /// The last action of several requests, such as a backup, that got an audit line, so that it gets no more.
    pub audited: Mutex<Option<String>>,
    pub failed_queries: FailedQueries,
    /// Is cancelled when the connection is about to end, so that no more messages are leased to its client.
    pub leaving: CancellationToken,
    pub disk_reads: Semaphore,
    pub admin_requests: Semaphore,
    outbox: mpsc::UnboundedSender<Posted>,
    outbox_room: Arc<Semaphore>,
    next_opaque: AtomicI32,
    calls: Mutex<BTreeMap<i32, Reply<Bytes>>>,
}

impl Client {
    pub fn new(
        port: Port,
        address: SocketAddr,
        store_host: SocketAddrV4,
        route_address: String,
        lacks_tls: bool,
    ) -> (Arc<Self>, Outbox) {
        let (outbox, receiver) = mpsc::unbounded_channel();
        let client = Self {
            id: fastrand::u64(..),
            port,
            lacks_tls,
            user: Mutex::default(),
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            store_host,
            route_address,
            origin: OnceLock::new(),
            producer_groups: Mutex::default(),
            backup: Default::default(),
            audited: Mutex::default(),
            failed_queries: FailedQueries::default(),
            leaving: CancellationToken::new(),
            disk_reads: Semaphore::new(CONCURRENT_DISK_READS),
            admin_requests: Semaphore::new(CONCURRENT_ADMIN_REQUESTS),
            outbox,
            outbox_room: Arc::new(Semaphore::new(OUTBOX_BYTES)),
            next_opaque: AtomicI32::new(0),
            calls: Mutex::default(),
        };
        (Arc::new(client), receiver)
    }

    pub fn introduce(&self, &Command { language, version, .. }: &Command) {
        self.origin.get_or_init(|| Origin { address: self.address, language, version });
    }

    pub fn sign_in(&self, users: &Users, user: &User) {
        *self.user.lock() = Some((users.clone(), user.name().to_owned()));
    }

    /// Checks a right of the user who signed the client's last heartbeat.
    pub fn check(&self, need: Permission) -> Result<(), String> {
        let Some((users, name)) = &*self.user.lock() else { return Ok(()) };
        users.get(name).ok_or("its user no longer exists")?.check(need)
    }

    /// Queues a call to the client, and returns the call's number, unless the client is gone or far behind.
    fn post(&self, command: Command) -> Option<i32> {
        let text = command.fields.iter().map(|(key, value)| 16 + key.len() + value.len());
        let bytes = CALL_BYTES + text.sum::<usize>() + command.body.len();
        let room = self.outbox_room.clone().try_acquire_many_owned(bytes as u32).ok()?;
        let opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
        self.outbox.send((Box::new(Command { opaque, ..command }), room)).ok().map(|()| opaque)
    }

    pub fn deliver_response(&self, response: Command) {
        if let Some(reply) = self.calls.lock().remove(&response.opaque) {
            reply.send(Ok(to_frame(&response)));
        }
    }

    pub fn hang_up(&self) {
        for reply in std::mem::take(&mut *self.calls.lock()).into_values() {
            reply.send(Err(Refusal::NotFound("went offline before it answered".to_owned())));
        }
    }
}

/// Encodes a command. A call to a client, and its response, cross the engine as encoded frames.
pub(super) fn to_frame(command: &Command) -> Bytes {
    let mut frame = Vec::new();
    command.encode(&mut frame);
    frame.into()
}

pub(super) fn from_frame(frame: Bytes) -> Result<Command, Refusal> {
    let command = Command::decode(&mut frame.into()).ok().flatten();
    command.ok_or_else(|| Refusal::Invalid("was sent, or sent, more than a frame holds".to_owned()))
}

impl Session for Client {
    fn id(&self) -> SessionId {
        self.id
    }

    fn origin(&self) -> Option<Origin> {
        self.origin.get().copied()
    }

    fn rebalance(&self, group: &str) {
        let notice =
            Command::one_way(request::NOTIFY_CONSUMER_IDS_CHANGED).field("consumerGroup", group);
        // A client that misses the notice rebalances within 20 s anyway.
        self.post(notice);
    }

    fn check_transaction(&self, message: Bytes) -> bool {
        let Ok(half) = Message::decode(&mut &message[..]) else { return false };
        // Anybody can claim to be of the message's producer group, so the client must have
        // the right to its topic.
        if self.check(Permission::Publish(half.topic)).is_err() {
            return false;
        }
        let unique_key = properties::get(half.properties, properties::UNIQ_KEY).unwrap_or_default();
        let mut body = Vec::new();
        half.encode(&mut body);
        set_store_host(&mut body, self.store_host);
        let check = Command::one_way(request::CHECK_TRANSACTION_STATE)
            .field("topic", HALF_TOPIC)
            .field("commitLogOffset", half.log_offset)
            .field("tranStateTableOffset", 0)
            .field("msgId", unique_key)
            .field("transactionId", unique_key)
            .field("offsetMsgId", MessageId { host: self.store_host, offset: half.log_offset });
        // A check that finds no room in the outbox comes round again.
        self.post(check.body(body)).is_some()
    }

    fn ask(&self, request: Bytes, reply: Reply<Bytes>) {
        if self.origin().is_none_or(|origin| origin.version < version::ANSWERS_CALLS) {
            let cause = "is too old for this request, which needs client 3.1.8 or later";
            return reply.send(Err(Refusal::Invalid(cause.to_owned())));
        }
        let request = match from_frame(request) {
            Ok(request) => request,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let mut calls = self.calls.lock();
        let Some(opaque) = self.post(request) else { return reply.send(Err(Refusal::offline())) };
        calls.insert(opaque, reply);
        if calls.len() > MAX_UNANSWERED {
            calls.pop_first();
        }
    }
}
