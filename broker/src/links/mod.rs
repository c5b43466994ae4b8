//! The real network between replicas, and between shards: authenticated TCP connections.
//!
//! A connection carries messages both ways. So a replica that returns with a new IP address is reached as
//! soon as it dials out, however long its name takes to follow.
//!
//! This folder may import `service`, `runtime`, `admission` and `config`, and it uses `tls` and `resolver`.
//! Start here, at [`Links`]. `handshake.rs` opens a connection, `frames.rs` carries its messages, and
//! `siblings.rs` calls other shards.

mod frames;
pub(crate) mod handshake;
pub(crate) mod siblings;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tminus_engine::peers::Address;
use tminus_engine::transport::messages::{Envelope, PeerMessage};
use tminus_engine::transport::network::Network;
use tokio::net::TcpListener;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::frames::{MAX_FRAME_BYTES, PING_PERIOD, Writer};
use self::handshake::{Callee, Identity, Link};
use crate::runtime::handle::Handle;

const REDIAL: Duration = Duration::from_millis(300);
/// A peer that is this many messages behind is cut off. Their bytes are bounded by Raft and by the forwarder.
const OUTBOX_MESSAGES: usize = 1 << 18;
const MAX_HANDSHAKES: usize = 256;
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// The engine's [`Network`]: the connections to this replica's peers, and the listener that accepts them.
pub struct Links {
    this: Weak<Self>,
    identity: Identity,
    engine: Handle,
    runtime: tokio::runtime::Handle,
    peers: Mutex<HashMap<Address, Peer>>,
    next_warning: Mutex<Instant>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Peer {
    /// The open connections, of which the first is written to. There are two if both sides dialled at once.
    connections: Vec<Connection>,
    is_dialling: bool,
    /// Why the last dial failed, so that a cause is logged once.
    failure: String,
}

struct Connection {
    process: u64,
    outbox: mpsc::Sender<Envelope>,
    closed: CancellationToken,
}

impl Links {
    /// Starts accepting peers and other shards. All the tasks run until `closed` is cancelled.
    pub fn start(
        identity: Identity,
        listener: TcpListener,
        engine: Handle,
        closed: CancellationToken,
    ) -> Arc<Self> {
        let links = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            identity,
            engine,
            runtime: tokio::runtime::Handle::current(),
            peers: Mutex::default(),
            next_warning: Mutex::new(Instant::now()),
            closed,
        });
        links.spawn(links.clone().listen(listener));
        links
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let Ok((socket, from)) = listener.accept().await else {
                // Accepting usually fails for lack of descriptors, which an immediate retry would not mend.
                sleep(REDIAL).await;
                continue;
            };
            let links = self.clone();
            self.spawn(async move {
                let link = links.identity.accept(socket).await;
                drop(permit);
                match link {
                    Ok(link) if link.is_from_shard => siblings::serve(link, &links.engine).await,
                    Ok(link) => links.add_connection(link),
                    Err(cause) if links.may_warn() => warn!(%from, "refusing a peer: {cause:#}"),
                    Err(_) => {}
                }
            });
        }
    }

    fn may_warn(&self) -> bool {
        let mut next = self.next_warning.lock();
        let now = Instant::now();
        now >= *next && std::mem::replace(&mut *next, now + WARNING_PERIOD) <= now
    }

    async fn connect(self: Arc<Self>, address: Address) {
        let failure = match self.identity.dial(Callee::Replica(&address)).await {
            Ok(link) => {
                self.add_connection(link);
                String::new()
            }
            Err(cause) => format!("{cause:#}"),
        };
        if let Some(peer) = self.peers.lock().get_mut(&address)
            && std::mem::replace(&mut peer.failure, failure.clone()) != failure
            && peer.connections.is_empty()
        {
            warn!(peer = %address, "cannot reach a peer: {failure}");
        }
        sleep(REDIAL).await;
        self.peers.lock().entry(address).or_default().is_dialling = false;
    }

    fn add_connection(self: &Arc<Self>, link: Link) {
        let Link { peer: address, process, mut reader, writer, .. } = link;
        let (outbox, envelopes) = mpsc::channel(OUTBOX_MESSAGES);
        let closed = CancellationToken::new();
        {
            let mut peers = self.peers.lock();
            let connections = &mut peers.entry(address.clone()).or_default().connections;
            connections
                .extract_if(.., |old| old.process != process)
                .for_each(|old| old.closed.cancel());
            if connections.is_empty() {
                info!(peer = %address, "connected to a peer");
            }
            connections.push(Connection { process, outbox, closed: closed.clone() });
        }
        let links = self.clone();
        self.spawn(async move {
            let mut was_used = false;
            let read = async {
                loop {
                    let envelopes = reader.receive(MAX_FRAME_BYTES).await?;
                    if !envelopes.is_empty() {
                        was_used = true;
                        links.engine.deliver(address.clone(), envelopes);
                    }
                }
            };
            let ended: Result<()> = tokio::select! {
                ended = read => ended,
                ended = write(writer, envelopes) => ended,
                () = closed.cancelled() => Ok(()),
            };
            let mut peers = links.peers.lock();
            let connections = &mut peers.entry(address.clone()).or_default().connections;
            was_used |= connections.first().is_none_or(|first| first.outbox.is_closed());
            connections.retain(|connection| !connection.outbox.is_closed());
            if let (Err(cause), true) = (ended, connections.is_empty()) {
                info!(peer = %address, "lost a peer: {cause:#}");
            }
            if was_used {
                links.engine.peer_lost(address);
            }
        });
    }
}

pub async fn write(mut writer: Writer, mut envelopes: mpsc::Receiver<Envelope>) -> Result<()> {
    loop {
        let first = match timeout(PING_PERIOD, envelopes.recv()).await {
            Ok(None) => return Ok(()),
            first => first.ok().flatten(),
        };
        writer
            .send(first.into_iter().chain(std::iter::from_fn(|| envelopes.try_recv().ok())))
            .await?;
    }
}

impl Network for Links {
    fn dial(&self, to: &Address) {
        let mut peers = self.peers.lock();
        let peer = peers.entry(to.clone()).or_default();
        if peer.connections.is_empty()
            && !peer.is_dialling
            && let Some(links) = self.this.upgrade()
        {
            peer.is_dialling = true;
            self.spawn(links.connect(to.clone()));
        }
    }

    fn is_connected(&self, to: &Address) -> bool {
        self.peers.lock().get(to).is_some_and(|peer| !peer.connections.is_empty())
    }

    fn send(&self, to: &Address, envelope: Envelope) {
        let peers = self.peers.lock();
        if let Some(connection) = peers.get(to).and_then(|peer| peer.connections.first())
            && let Err(TrySendError::Full(_)) = connection.outbox.try_send(envelope)
            && !connection.closed.is_cancelled()
        {
            warn!(peer = %to, "closing the connection to a peer that does not keep up");
            connection.closed.cancel();
        }
    }
}

/// Has the running replica at `address` become a new Raft group of one.
pub async fn regroup(identity: Identity, address: &Address) -> Result<()> {
    let Link { mut reader, mut writer, .. } = identity.dial(Callee::Replica(address)).await?;
    let mut request = Some(Envelope { group: 0, replica: 0, message: PeerMessage::Regroup });
    loop {
        writer.send(request.take().into_iter()).await?;
        for envelope in reader.receive(MAX_FRAME_BYTES).await? {
            match envelope.message {
                PeerMessage::Regrouped(Ok(())) => return Ok(()),
                PeerMessage::Regrouped(Err(refusal)) => bail!(refusal),
                _ => {}
            }
        }
    }
}
