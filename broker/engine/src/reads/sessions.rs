//! The clients that are connected to this replica. The leader decides who is in a group; the
//! replica that holds the socket keeps the session, and makes the broker's calls to the client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tminus_protocol::message::Message;
use tminus_store::metadata::{ConsumerInfo, Metadata};
use tminus_store::{Catalog, Record};

use crate::api::{
    Answer, ClientLocation, ClientRequest, Consumer, Heartbeat, JoinGroups, LeaderCall, Producer,
    ProducerHeartbeat, Reannounce, Refusal, Reply, Session, SessionId,
};
use crate::peers::Address;
use crate::rules::clients::{MAX_CLIENTS, SILENCE_LIMIT, check_names};
use crate::transport::messages::PeerMessage;
use crate::transport::network::PeerSender;

/// How long a call to another replica's client is remembered, which is longer than a front end waits for
/// it.
const ASK_LIMIT: Duration = Duration::from_secs(15);
const CLIENTS_PER_CALL: usize = 1000;

/// The consumers and producers on this replica's connections.
pub struct Sessions {
    /// Each consumer's session, with the time of its last heartbeat.
    consumers: BTreeMap<(SessionId, Consumer), (Arc<dyn Session>, Duration)>,
    by_group: BTreeMap<(String, SessionId), Arc<dyn Session>>,
    producers: BTreeMap<SessionId, (Arc<dyn Session>, Producer, Duration)>,
    /// The groups whose consumers must rebalance once the current entries are applied.
    changed: BTreeSet<String>,
    /// Calls to clients of other replicas, and when each was made.
    asked: BTreeMap<u64, (Reply<Bytes>, Duration)>,
    next_id: u64,
    next_expiry: Duration,
}

impl Sessions {
    pub fn new(first_id: u64) -> Self {
        Self {
            consumers: BTreeMap::new(),
            by_group: BTreeMap::new(),
            producers: BTreeMap::new(),
            changed: BTreeSet::new(),
            asked: BTreeMap::new(),
            next_id: first_id >> 1,
            next_expiry: Duration::ZERO,
        }
    }

    /// Notes a heartbeat, and returns what the leader is to be told of it.
    pub fn heartbeat(
        &mut self,
        Heartbeat { session, client, mut groups }: Heartbeat,
        replica: &Address,
        catalog: &Catalog,
        now: Duration,
    ) -> JoinGroups {
        for (group, member) in &mut groups {
            let key = (session.id(), Consumer { group: group.clone(), client: client.clone() });
            let is_new = !self.consumers.contains_key(&key);
            // The leader checks the heartbeat too, and gives the refusal.
            if check_names(&client, group).is_err()
                || (is_new && self.consumers.len() >= MAX_CLIENTS)
            {
                continue;
            }
            let is_twin = |other: &Arc<dyn Session>| {
                other.id() != session.id()
                    && self.consumers.contains_key(&(other.id(), key.1.clone()))
            };
            member.shares_id = !member.leases && self.in_group(group).any(is_twin);
            // The client may have missed a notice to rebalance while it had no connection.
            if is_new && catalog.group(group).is_some_and(|it| it.members.contains_key(&client)) {
                session.rebalance(group);
            }
            self.by_group.insert((group.clone(), session.id()), session.clone());
            self.consumers.insert(key, (session.clone(), now));
        }
        JoinGroups { location: location(replica, &*session), client, groups }
    }

    /// Notes a heartbeat, and returns what the leader is to be told of it.
    pub fn producer_heartbeat(
        &mut self,
        ProducerHeartbeat { session, client, mut groups }: ProducerHeartbeat,
        replica: &Address,
        now: Duration,
    ) -> Option<Producer> {
        groups.retain(|group| check_names(&client, group).is_ok());
        if groups.is_empty() {
            return self.retire(session.id());
        }
        let location = location(replica, &*session);
        let producer = Producer { client, groups, location, silence: Duration::ZERO };
        self.producers.insert(session.id(), (session, producer.clone(), now));
        Some(producer)
    }

    pub fn retire(&mut self, session: SessionId) -> Option<Producer> {
        Some(Producer { groups: Vec::new(), ..self.producers.remove(&session)?.1 })
    }

    /// Passes a check to a producer. Returns the id of the transaction's message if the check has reached one.
    pub fn check_transaction(&self, session: SessionId, message: Bytes) -> Option<u64> {
        let id = Message::decode(&mut &message[..]).ok()?.log_offset;
        self.producers.get(&session)?.0.check_transaction(message).then_some(id)
    }

    fn on_session(&self, session: SessionId) -> impl Iterator<Item = &Consumer> {
        let consumers = self.consumers.range((session, Consumer::default())..);
        consumers.map_while(move |((id, consumer), _)| (*id == session).then_some(consumer))
    }

    pub fn client_on(&self, session: SessionId, group: &str) -> Option<&String> {
        let consumer = self.on_session(session).find(|consumer| consumer.group == group)?;
        Some(&consumer.client)
    }

    fn remove(&mut self, session: SessionId, consumer: Consumer) {
        let group = consumer.group.clone();
        self.consumers.remove(&(session, consumer));
        if self.client_on(session, &group).is_none() {
            self.by_group.remove(&(group, session));
        }
    }

    fn in_group(&self, group: &str) -> impl Iterator<Item = &Arc<dyn Session>> {
        let first = (group.to_owned(), 0);
        let last = (group.to_owned(), SessionId::MAX);
        self.by_group.range(first..=last).map(|(_, session)| session)
    }

    pub fn leave(&mut self, consumer: &Consumer) {
        let sessions: Vec<_> = self.in_group(&consumer.group).map(|session| session.id()).collect();
        sessions.into_iter().for_each(|session| self.remove(session, consumer.clone()));
    }

    pub fn disconnect(&mut self, session: SessionId) -> Vec<Consumer> {
        let consumers: Vec<_> = self.on_session(session).cloned().collect();
        consumers.iter().for_each(|consumer| self.remove(session, consumer.clone()));
        consumers
    }

    /// Forgets every client. The replica's connections are closing, and their clients will come back
    /// elsewhere.
    pub fn clear(&mut self) {
        self.consumers.clear();
        self.by_group.clear();
        self.producers.clear();
    }

    /// The calls that tell a new leader where this replica's clients are.
    pub fn announce(&self, replica: &Address, now: Duration) -> Vec<LeaderCall> {
        let consumers = self.consumers.iter().map(|((_, consumer), (session, heard))| Reannounce {
            consumer: consumer.clone(),
            location: location(replica, &**session),
            silence: now - *heard,
        });
        let producers = self
            .producers
            .values()
            .map(|(_, it, heard)| Producer { silence: now - *heard, ..it.clone() });
        let consumers = Vec::from_iter(consumers);
        let producers = Vec::from_iter(producers);
        let consumers = consumers
            .chunks(CLIENTS_PER_CALL)
            .map(|some| LeaderCall::Reannounce(some.to_vec(), Reply::ignored()));
        let producers = producers
            .chunks(CLIENTS_PER_CALL)
            .map(|some| LeaderCall::AnnounceProducers(some.to_vec(), Reply::ignored()));
        consumers.chain(producers).collect()
    }

    pub fn expire(&mut self, now: Duration) {
        if now >= self.next_expiry {
            self.next_expiry = now + Duration::from_secs(1);
            let silent =
                self.consumers.iter().filter(|(_, (_, heard))| now > *heard + SILENCE_LIMIT);
            let silent: Vec<_> = silent.map(|(key, _)| key.clone()).collect();
            silent.into_iter().for_each(|(session, consumer)| self.remove(session, consumer));
            self.producers.retain(|_, (.., heard)| now <= *heard + SILENCE_LIMIT);
            self.asked.retain(|_, (_, at)| now < *at + ASK_LIMIT);
        }
    }

    /// Notes a group that a record obliges to rebalance. `catalog` is as it was before the record.
    pub fn observe(&mut self, record: &Record, catalog: &Catalog) {
        let (group, client, new) = match record {
            Record::Metadata(Metadata::Joined { group, client, member }) => {
                (group, client, Some(member))
            }
            Record::Metadata(Metadata::Left { group, client }) => (group, client, None),
            _ => return,
        };
        // The Java client renews a subscription's version when it rebalances, so a new version alone must
        // not cause another rebalance.
        let topics = |member: &ConsumerInfo| {
            Vec::from_iter(member.subscriptions.iter().map(|it| it.topic.clone()))
        };
        let old = catalog.group(group).and_then(|group| group.members.get(client));
        if old.map(topics) != new.map(topics) {
            self.changed.insert(group.clone());
        }
    }

    pub fn notify(&mut self) {
        for group in std::mem::take(&mut self.changed) {
            self.in_group(&group).for_each(|session| session.rebalance(&group));
        }
    }

    /// Calls a client of this replica.
    pub fn ask_own(&self, id: SessionId, request: Bytes, reply: Reply<Bytes>) {
        let consumer = self.consumers.range((id, Consumer::default())..).next();
        let consumer =
            consumer.filter(|((found, _), _)| *found == id).map(|(_, (session, _))| session);
        match consumer.or_else(|| Some(&self.producers.get(&id)?.0)) {
            Some(session) => session.ask(request, reply),
            None => reply.send(Err(Refusal::offline())),
        }
    }

    /// Calls a client of another replica.
    pub fn ask(
        &mut self,
        sender: &PeerSender,
        ClientRequest { location, request }: ClientRequest,
        reply: Reply<Bytes>,
        now: Duration,
    ) {
        if !sender.network.is_connected(&location.replica) {
            return reply.send(Err(Refusal::offline()));
        }
        self.next_id += 1;
        let id = self.next_id;
        let session = location.session;
        self.asked.insert(id, (reply, now));
        sender.send(&location.replica, PeerMessage::AskClient { id, session, request });
    }

    pub fn answered(&mut self, id: u64, answer: Answer<Bytes>) {
        if let Some((reply, _)) = self.asked.remove(&id) {
            reply.send(answer);
        }
    }
}

fn location(replica: &Address, session: &dyn Session) -> ClientLocation {
    ClientLocation { replica: replica.clone(), session: session.id(), origin: session.origin() }
}
