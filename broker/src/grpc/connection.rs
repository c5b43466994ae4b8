//! The clients of one connection: what they consume, and the leases that are renewed for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tminus_engine::api::{
    AckAction, AckOutcome, Delivery, FilterText, GroupTopic, Heartbeat, LeaseAcks, Origin,
    ReceiptHandle, Receive, Refusal, Reply, Session, SessionCall, SessionId,
};
use tminus_protocol::Language;
use tminus_protocol::codes::version;
use tminus_protocol::grpc::{ClientNotice, Done, TelemetryCommand, code};
use tminus_store::metadata::{ConsumerInfo, Subscription};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Frontend;
use super::caller::{Caller, Signature};
use super::failure::{Failure, Handled};
use super::flow::Unsent;

/// The invisible time of a push consumer's leases. Push consumers never renew them. As on Apache, the broker
/// does, a minute at a time for three hours.
pub(super) const RENEWED_MS: u64 = 60_000;
const RENEWAL_PERIOD: Duration = Duration::from_secs(10);
const RENEWAL_LIMIT: Duration = Duration::from_secs(3 * 3600);
/// A topic that a consumer has not asked for in this long is one that it has unsubscribed from.
const SUBSCRIPTION_LIMIT: Duration = Duration::from_secs(120);
const MAX_CLIENTS: usize = 1024;
const MAX_CLIENT_ID_BYTES: usize = 255;
pub(super) const MAX_TOPICS: usize = 1024;

/// One HTTP/2 connection, and the clients that use it.
pub(super) struct Connection {
    pub address: SocketAddr,
    /// Whether the connection came in plain text to a broker that takes only TLS.
    pub lacks_tls: bool,
    pub unsent: Unsent,
    /// The connection's clients, by client id. There can be several, since Python's clients share a connection.
    clients: Mutex<HashMap<String, Arc<Client>>>,
}

/// One producer or consumer on a connection, which is also its [`Session`] for the engine.
pub(super) struct Client {
    session: SessionId,
    name: String,
    origin: Origin,
    /// Each subscription, with whether it is a push consumer's, and when the client last asked for its messages.
    subscriptions: Mutex<HashMap<GroupTopic, (Subscription, bool, Instant)>>,
    held: Mutex<HashMap<GroupTopic, Held>>,
    pub publisher: Mutex<Publisher>,
}

/// The leases that a push consumer has been given for one group and topic, and has not acknowledged.
#[derive(Default)]
struct Held {
    /// Each lease's shard and receipt handle, and when it was given.
    receipts: BTreeMap<(Arc<str>, ReceiptHandle), Instant>,
    /// The last receive's attempt id, and the token in its receipt handles.
    last: Option<(String, u64)>,
}

/// What the broker needs in order to send a producer its transactions' checks.
#[derive(Default)]
pub(super) struct Publisher {
    /// The topics that the producer's settings list.
    pub listed: BTreeSet<String>,
    /// The topics that the producer has sent a transaction to.
    pub used: BTreeSet<String>,
    /// The producer's telemetry stream, and the signature of the user who opened it.
    pub stream: Option<(mpsc::WeakSender<TelemetryCommand>, Option<Signature>)>,
}

impl Connection {
    pub fn new(address: SocketAddr, lacks_tls: bool) -> Arc<Self> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Arc::new(Self { address, lacks_tls, unsent: Unsent::default(), clients: Mutex::default() })
    }

    pub fn client(&self, name: &str, language: impl FnOnce() -> Language) -> Handled<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(name) {
            return Ok(client.clone());
        }
        if !(1..=MAX_CLIENT_ID_BYTES).contains(&name.len()) {
            let cause = format!("x-mq-client-id must have 1 to {MAX_CLIENT_ID_BYTES} bytes");
            return Err(Failure::new(code::CLIENT_ID_REQUIRED, cause));
        }
        if clients.len() >= MAX_CLIENTS {
            return Err(Refusal::Limit(format!("{MAX_CLIENTS} clients on a connection")).into());
        }
        let client = Client {
            session: fastrand::u64(..),
            name: name.to_owned(),
            origin: Origin {
                address: self.address,
                language: language(),
                version: version::FIRST_WITH_GRPC,
            },
            subscriptions: Mutex::default(),
            held: Mutex::default(),
            publisher: Mutex::default(),
        };
        Ok(clients.entry(name.to_owned()).or_insert(client.into()).clone())
    }

    pub fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().values().cloned().collect()
    }

    pub async fn keep_leases<T>(&self, frontend: &Frontend) -> T {
        loop {
            sleep(RENEWAL_PERIOD).await;
            let clients = self.clients();
            futures::future::join_all(
                clients
                    .iter()
                    .map(|it| it.renew(frontend, RENEWED_MS, |_, _, age| age >= RENEWAL_PERIOD)),
            )
            .await;
        }
    }

    /// Ends the clients' sessions, unless the broker is stopping. Leases stay until they end, since their
    /// client may go on through another connection.
    pub fn close(&self, frontend: &Frontend) {
        let clients = std::mem::take(&mut *self.clients.lock());
        if !frontend.stopping.is_cancelled() {
            clients.values().for_each(|client| {
                drop(frontend.shared.engine.call(SessionCall::Disconnect, client.session))
            });
        }
    }
}

impl Client {
    /// Notes a receive's subscription. If that is new or changed, registers the client with its
    /// group, for tools to show.
    pub fn subscribe(self: &Arc<Self>, frontend: &Frontend, receive: &Receive) -> Handled<()> {
        let group_topic = &receive.group_topic;
        let FilterText { language, expression } = receive.filter.clone();
        let new =
            Subscription { topic: group_topic.topic.clone(), language, expression, version: 0 };
        let mut all = self.subscriptions.lock();
        if all.len() >= MAX_TOPICS && !all.contains_key(group_topic) {
            return Err(Refusal::Limit(format!("{MAX_TOPICS} subscriptions for a client")).into());
        }
        let old = all.insert(group_topic.clone(), (new.clone(), receive.renews, Instant::now()));
        drop(all);
        if old.is_none_or(|(old, ..)| old != new) {
            self.announce(frontend);
        }
        Ok(())
    }

    /// Sends the engine a heartbeat with the client's current subscriptions. The answer is not awaited, since
    /// nothing that the client receives depends on it.
    fn announce(self: &Arc<Self>, frontend: &Frontend) {
        let mut groups = BTreeMap::<_, ConsumerInfo>::new();
        self.subscriptions.lock().retain(|group_topic, (subscription, is_push, asked)| {
            let is_current = asked.elapsed() < SUBSCRIPTION_LIMIT;
            if is_current {
                let member = groups.entry(group_topic.group.clone()).or_default();
                member.subscriptions.push(subscription.clone());
                member.polls = !*is_push;
            }
            is_current
        });
        if !groups.is_empty() {
            let session = self.clone();
            let client = self.name.clone();
            let groups = Vec::from_iter(groups);
            drop(
                frontend
                    .shared
                    .engine
                    .call(SessionCall::Heartbeat, Heartbeat { session, client, groups }),
            );
        }
    }

    pub fn hold(
        &self,
        shard: &str,
        group_topic: &GroupTopic,
        attempt: Option<String>,
        given: &[Delivery],
    ) {
        let mut all = self.held.lock();
        let shard = Arc::<str>::from(shard);
        let now = Instant::now();
        let held = all.entry(group_topic.clone()).or_default();
        held.receipts.extend(given.iter().map(|it| ((shard.clone(), it.receipt), now)));
        held.last = attempt.zip(given.first().map(|it| it.receipt.token));
    }

    pub fn let_go(
        &self,
        shard: &str,
        group_topic: &GroupTopic,
        receipts: impl Iterator<Item = ReceiptHandle>,
    ) {
        if let Some(held) = self.held.lock().get_mut(group_topic) {
            let shard = Arc::<str>::from(shard);
            receipts.for_each(|receipt| _ = held.receipts.remove(&(shard.clone(), receipt)));
        }
    }

    /// Ends the leases of the last receive if it had this attempt id. A client repeats the id if the
    /// answer did not reach it.
    pub async fn take_back(&self, frontend: &Frontend, group_topic: &GroupTopic, attempt: &str) {
        let last = self
            .held
            .lock()
            .get_mut(group_topic)
            .and_then(|it| it.last.take_if(|(id, _)| id == attempt));
        if let Some((_, token)) = last {
            self.renew(frontend, 0, |own, receipt, _| own == group_topic && receipt.token == token)
                .await;
        }
    }

    async fn renew(
        &self,
        frontend: &Frontend,
        ms: u64,
        is_chosen: impl Fn(&GroupTopic, ReceiptHandle, Duration) -> bool,
    ) {
        let mut calls = HashMap::<_, Vec<_>>::new();
        self.held.lock().retain(|group_topic, held| {
            held.receipts.retain(|(shard, receipt), since| {
                let is_chosen = is_chosen(group_topic, *receipt, since.elapsed());
                if is_chosen {
                    calls
                        .entry((shard.clone(), group_topic.clone()))
                        .or_default()
                        .push((*receipt, AckAction::RenewMs(ms)));
                }
                since.elapsed() < RENEWAL_LIMIT && !(is_chosen && ms == 0)
            });
            !held.receipts.is_empty()
        });
        let call = async |((shard, group_topic), actions): ((Arc<str>, GroupTopic), Vec<_>)| {
            let acks = LeaseAcks { group_topic: group_topic.clone(), actions: actions.clone() };
            let answers =
                frontend.shared.shards.acknowledge(&shard, acks).await.unwrap_or_default();
            let gone =
                actions.iter().zip(answers).filter(|(_, answer)| *answer != Ok(AckOutcome::Done));
            self.let_go(&shard, &group_topic, gone.map(|((receipt, _), _)| *receipt));
        };
        futures::future::join_all(calls.into_iter().map(call)).await;
    }
}

pub(super) async fn heartbeat(caller: Caller, _: ClientNotice) -> Handled<Done> {
    caller.client.announce(&caller.frontend);
    Ok(Done::default())
}

/// Handles a client's shutdown. What a push consumer was given and has not consumed goes to the
/// rest of its group at once.
pub(super) async fn terminate(caller: Caller, _: ClientNotice) -> Handled<Done> {
    let Caller { frontend, connection, client, .. } = caller;
    connection.clients.lock().remove(&client.name);
    client.subscriptions.lock().clear();
    client.renew(&frontend, 0, |_, _, _| true).await;
    drop(frontend.shared.engine.call(SessionCall::Disconnect, client.session));
    Ok(Done::default())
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

    /// Does nothing, since a gRPC client is in no producer group.
    /// [`super::transactions::pass_on`] fetches its checks.
    fn check_transaction(&self, _: Bytes) -> bool {
        false
    }

    fn ask(&self, _: Bytes, reply: Reply<Bytes>) {
        reply.send(Err(Refusal::Invalid("speaks gRPC, which has no such request".to_owned())));
    }
}
