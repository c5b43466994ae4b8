//! The client at the other end of a connection, and the broker's calls to it.

use std::collections::HashMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Service;
use crate::engine::calls::{Session, SessionId};

const OUTBOX_COMMANDS: usize = 256;
/// Bounds the memory that one client can tie up in messages that are read for it.
const CONCURRENT_DISK_READS: usize = 4;

pub(super) struct Peer {
    id: SessionId,
    pub service: Service,
    pub address: SocketAddr,
    /// The broker's address as this client should know it, for routes and message ids.
    pub store_host: SocketAddrV4,
    /// The client's release, from its heartbeats. Negative until it has sent one.
    pub version: AtomicI32,
    pub disk_reads: Semaphore,
    outbox: mpsc::Sender<Command>,
    next_opaque: AtomicI32,
    calls: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
}

impl Peer {
    pub fn new(
        id: SessionId,
        service: Service,
        address: SocketAddr,
        store_host: SocketAddrV4,
    ) -> (Arc<Self>, mpsc::Receiver<Command>) {
        let (outbox, receiver) = mpsc::channel(OUTBOX_COMMANDS);
        let peer = Self {
            id,
            service,
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            store_host,
            version: AtomicI32::new(-1),
            disk_reads: Semaphore::new(CONCURRENT_DISK_READS),
            outbox,
            next_opaque: AtomicI32::new(0),
            calls: Mutex::default(),
        };
        (Arc::new(peer), receiver)
    }

    fn numbered(&self, command: Command) -> Command {
        Command { opaque: self.next_opaque.fetch_add(1, Ordering::Relaxed), ..command }
    }

    /// The client's response, or `None` if its connection closes first.
    pub async fn call(&self, request: Command) -> Option<Command> {
        let request = self.numbered(request);
        let (reply, response) = oneshot::channel();
        {
            let mut calls = self.calls.lock();
            calls.retain(|_, reply| !reply.is_closed());
            calls.insert(request.opaque, reply);
        }
        self.outbox.send(request).await.ok()?;
        tokio::select! {
            biased;
            response = response => response.ok(),
            () = self.outbox.closed() => None,
        }
    }

    pub fn deliver_response(&self, response: Command) {
        if let Some(reply) = self.calls.lock().remove(&response.opaque) {
            let _ = reply.send(response);
        }
    }
}

impl Session for Peer {
    fn id(&self) -> SessionId {
        self.id
    }

    fn rebalance(&self, group: &str) {
        let notice =
            Command::one_way(request::NOTIFY_CONSUMER_IDS_CHANGED).field("consumerGroup", group);
        // A client that misses it rebalances within 20 s anyway.
        let _ = self.outbox.try_send(self.numbered(notice));
    }
}
