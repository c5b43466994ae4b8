//! One producer or consumer on a connection.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tminus_engine::api::{
    ClosedSession, Consumer, Heartbeat, LeaderCall, Origin, Refusal, Reply, Session, SessionId,
};
use tminus_protocol::Language;
use tminus_protocol::codes::version;
use tminus_protocol::grpc::TelemetryCommand;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Frontend;
use super::caller::Signature;
use super::held::HeldLeases;
use super::interests::Interests;

/// A client, which is also its [`Session`] for the engine.
pub(super) struct Client {
    session: SessionId,
    pub name: String,
    origin: Origin,
    heard_at: Mutex<Instant>,
    /// Ends the client's telemetry stream when the client is forgotten. One that is alive after all opens another.
    pub forgotten: CancellationToken,
    pub profile: Mutex<Profile>,
    pub interests: Mutex<Interests>,
    pub held: HeldLeases,
    pub publisher: Mutex<Publisher>,
}

/// What a client's settings say that its other calls depend on.
#[derive(Clone, Copy, Default)]
pub(super) struct Profile {
    pub is_lite: bool,
    pub request_timeout: Option<Duration>,
}

/// What the broker needs in order to send a producer its transactions' checks.
#[derive(Default)]
pub(super) struct Publisher {
    /// The topics that the producer's settings list.
    pub listed: BTreeSet<String>,
    /// The topics that the producer has sent a transaction to.
    pub used: BTreeSet<String>,
    pub namespace: String,
    /// The producer's telemetry stream, and the signature of the user who opened it.
    pub stream: Option<(mpsc::WeakSender<TelemetryCommand>, Option<Signature>)>,
}

impl Client {
    pub fn new(name: &str, address: SocketAddr, language: Language) -> Self {
        Self {
            session: fastrand::u64(..),
            name: name.to_owned(),
            origin: Origin { address, language, version: version::FIRST_WITH_GRPC },
            heard_at: Mutex::new(Instant::now()),
            forgotten: CancellationToken::new(),
            profile: Mutex::default(),
            interests: Mutex::default(),
            held: HeldLeases::default(),
            publisher: Mutex::default(),
        }
    }

    pub fn hear(&self) {
        *self.heard_at.lock() = Instant::now();
    }

    pub fn heard_at(&self) -> Instant {
        *self.heard_at.lock()
    }

    /// Tells every shard of the client's groups and subscriptions.
    pub async fn announce(self: &Arc<Self>, frontend: &Frontend) {
        let groups = self.interests.lock().describe();
        if !groups.is_empty() {
            let heartbeat = Heartbeat { session: self.clone(), client: self.name.clone(), groups };
            Box::pin(frontend.shared.shards.join_everywhere(heartbeat)).await;
        }
    }

    pub async fn renew_leases(&self, frontend: &Frontend) {
        self.held.renew(&frontend.shared.shards, &self.name, self.heard_at()).await;
    }

    /// Takes the client out of its groups.
    pub async fn leave(&self, frontend: &Frontend) {
        let groups = std::mem::take(&mut *self.interests.lock()).describe();
        let consumers = Vec::from_iter(
            groups.into_iter().map(|(group, _)| Consumer { group, client: self.name.clone() }),
        );
        if !consumers.is_empty() {
            frontend.shared.shards.leave_everywhere(ClosedSession(self.session, consumers)).await;
        }
    }

    /// Forgets a client that has gone silent here. Behind a proxy it may have moved to another connection, and then keeps
    /// its leases.
    pub async fn forget(&self, frontend: &Frontend) {
        self.forgotten.cancel();
        let groups = self.interests.lock().describe();
        self.leave(frontend).await;
        let engine = &frontend.shared.engine;
        for (group, _) in groups {
            let consumer = Consumer { group, client: self.name.clone() };
            if !matches!(engine.call(LeaderCall::LocateConsumer, consumer).await, Ok(None)) {
                return;
            }
        }
        self.held.release_all(&frontend.shared.shards).await;
    }

    /// Forgets a client that has shut down. What it was given and has not consumed goes to the rest of its group.
    pub async fn end(&self, frontend: &Frontend) {
        self.forgotten.cancel();
        self.held.release_all(&frontend.shared.shards).await;
        self.leave(frontend).await;
    }
}

impl Session for Client {
    fn id(&self) -> SessionId {
        self.session
    }

    fn origin(&self) -> Option<Origin> {
        Some(self.origin)
    }

    /// Does nothing, since every gRPC consumer reads every queue.
    fn rebalance(&self, _: &str) {}

    /// Does nothing, since a gRPC client is in no producer group. [`super::transactions::pass_on`] fetches its checks.
    fn check_transaction(&self, _: Bytes) -> bool {
        false
    }

    fn ask(&self, _: Bytes, reply: Reply<Bytes>) {
        reply.send(Err(Refusal::Invalid("speaks gRPC, which has no such request".to_owned())));
    }
}
