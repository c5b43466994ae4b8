//! Who is in each consumer group. The log holds the consumers, and only the leader knows their locations.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_protocol::names::RETRY_PREFIX;
use tminus_store::metadata::{ConsumerInfo, Metadata};
use tminus_store::{Catalog, Group};
use tracing::warn;

use super::broadcasts;
use crate::api::{Answer, ClientLocation, Consumer, JoinGroups, Reannounce, Refusal, SessionId};
use crate::clock::Now;
use crate::leader::context::{Context, Decided};
use crate::leader::disk_space::SpaceClass;
use crate::rules::clients::{GRACE, MAX_CLIENTS, SILENCE_LIMIT, check_names};
use crate::rules::filters::disagreements;

const MAX_SUBSCRIPTION_BYTES: usize = 64 << 10;

/// Each consumer's location, and the time at which the consumer is dropped unless it is heard from.
pub struct ConsumerRegistry {
    present: BTreeMap<Consumer, Presence>,
    next_expiry: Duration,
}

#[derive(Default)]
struct Presence {
    location: Option<ClientLocation>,
    deadline: Duration,
    /// The session that the consumer had before its present one.
    former_session: Option<SessionId>,
    /// Until when the client id counts as shared, because its heartbeats have gone back to the former session.
    shared_until: Duration,
    /// Until when the consumer is taken to be naming its subscriptions on a new connection.
    moving_until: Duration,
}

impl ConsumerRegistry {
    pub fn new(catalog: &Catalog, now: Now) -> Self {
        let mut present = BTreeMap::new();
        for (name, group) in catalog.groups() {
            for client in group.members.keys() {
                let consumer = Consumer { group: name.clone(), client: client.clone() };
                present.insert(
                    consumer,
                    Presence { deadline: now.steady + GRACE, ..Presence::default() },
                );
            }
        }
        Self { present, next_expiry: now.steady }
    }

    pub fn heartbeat(&mut self, cx: &mut Context, join: JoinGroups) -> Answer<Decided<()>> {
        let JoinGroups { location, client, groups } = join;
        let mut must_wait = false;
        let mut refusal = None;
        for (group, mut member) in groups {
            let consumer = Consumer { group, client: client.clone() };
            if member.leases && self.has_just_moved(&consumer, &location, cx.now) {
                keep_subscriptions(cx.proposals.catalog(), &consumer, &mut member);
            }
            member.subscriptions.sort_by(|a, b| a.topic.cmp(&b.topic));
            member.shares_id |= !member.leases && self.is_shared(&consumer, &location, cx.now);
            must_wait |= !is_recorded(cx.store.catalog(), &consumer.group, &client, &member);
            // One bad group must not cost the client its place in the others.
            match self.join(cx, &consumer, member) {
                Ok(()) => self.attach(consumer, location.clone(), cx.now.steady + SILENCE_LIMIT),
                // A client takes a refusal for the failure of all its groups, so none is sent. The client's
                // pulls will say what is wrong.
                Err(cause @ Refusal::NoGroup(_)) => {
                    warn!(client, "a consumer cannot join: {cause}")
                }
                Err(cause) => refusal = Some(cause),
            }
        }
        refusal.map_or(Ok(Decided::waiting_if(must_wait, ())), Err)
    }

    fn has_just_moved(&mut self, consumer: &Consumer, location: &ClientLocation, now: Now) -> bool {
        let Some(presence) = self.present.get_mut(consumer) else { return false };
        if presence.location.as_ref().is_none_or(|old| old.session != location.session) {
            presence.moving_until = now.steady + GRACE;
        }
        now.steady < presence.moving_until
    }

    /// Whether two connections take turns with a consumer's heartbeats. A replica sees that by itself only if it has
    /// both. A client that merely reconnects never goes back to an old session.
    fn is_shared(&mut self, consumer: &Consumer, location: &ClientLocation, now: Now) -> bool {
        let Some(presence) = self.present.get_mut(consumer) else { return false };
        if presence.former_session == Some(location.session) {
            presence.shared_until = now.steady + GRACE;
        }
        now.steady < presence.shared_until
    }

    fn join(&mut self, cx: &mut Context, consumer: &Consumer, member: ConsumerInfo) -> Answer<()> {
        let Consumer { group, client } = consumer;
        if is_recorded(cx.proposals.catalog(), group, client, &member) {
            return Ok(());
        }
        check_names(client, group)?;
        if !self.present.contains_key(consumer) && self.present.len() >= MAX_CLIENTS {
            return Err(Refusal::limit(MAX_CLIENTS, "group members"));
        }
        cx.admit(checked_size(&member)? as u64, SpaceClass::Metadata)?;
        cx.ensure_group(group)?;
        if !member.broadcast {
            cx.ensure_topic(&format!("{RETRY_PREFIX}{group}"))?;
        }
        log_new_disagreements(cx.proposals.catalog(), consumer, &member);
        cx.proposals.write_metadata(Metadata::Joined {
            group: group.clone(),
            client: client.clone(),
            member,
        });
        Ok(())
    }

    /// Notes a location that a replica announces again. A consumer that has moved may have left its old
    /// connection open, so the newest heartbeat wins.
    pub fn reannounce(&mut self, Reannounce { consumer, location, silence }: Reannounce, now: Now) {
        let deadline = now.steady + SILENCE_LIMIT.saturating_sub(silence);
        if self
            .present
            .get(&consumer)
            .is_some_and(|old| old.location.is_none() || old.deadline < deadline)
        {
            self.attach(consumer, location, deadline);
        }
    }

    /// Gives the consumers of a lost replica only a grace period: the replica may be gone, and their
    /// connections with it.
    pub fn peer_lost(&mut self, replica: &str, now: Now) {
        for presence in self.present.values_mut() {
            if presence.location.as_ref().is_some_and(|location| *location.replica == *replica) {
                presence.deadline = presence.deadline.min(now.steady + GRACE);
            }
        }
    }

    fn attach(&mut self, consumer: Consumer, location: ClientLocation, deadline: Duration) {
        let presence = self.present.entry(consumer).or_default();
        presence.deadline = deadline;
        let session = location.session;
        if let Some(old) = presence.location.replace(location).filter(|old| old.session != session)
        {
            presence.former_session = Some(old.session);
        }
    }

    pub fn leave(&mut self, cx: &mut Context, consumer: Consumer) {
        if self.present.remove(&consumer).is_some() {
            broadcasts::note_leaving(cx, &consumer);
            let Consumer { group, client } = consumer;
            cx.proposals.write_metadata(Metadata::Left { group, client });
        }
    }

    /// Removes a closed session's consumers, unless they have moved to another session. One with no
    /// location is removed too, since a new leader may never have heard where it was.
    pub fn close_session(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        consumers: Vec<Consumer>,
    ) {
        for consumer in consumers {
            if self.location(&consumer).is_none_or(|location| location.session == session) {
                self.leave(cx, consumer);
            }
        }
    }

    pub fn expire(&mut self, cx: &mut Context) {
        if cx.now.steady >= self.next_expiry {
            self.next_expiry = cx.now.steady + Duration::from_secs(1);
            let silent =
                self.present.iter().filter(|(_, presence)| presence.deadline <= cx.now.steady);
            let silent: Vec<_> = silent.map(|(consumer, _)| consumer.clone()).collect();
            silent.into_iter().for_each(|consumer| self.leave(cx, consumer));
        }
    }

    pub fn location(&self, consumer: &Consumer) -> Option<ClientLocation> {
        self.present.get(consumer)?.location.clone()
    }

    pub fn locations(&self, group: &str) -> Vec<(String, ClientLocation)> {
        let from =
            self.present.range(Consumer { group: group.to_owned(), client: String::new() }..);
        let members = from.take_while(|(consumer, _)| consumer.group == group);
        members
            .filter_map(|(consumer, it)| Some((consumer.client.clone(), it.location.clone()?)))
            .collect()
    }
}

/// Adds the subscriptions that a gRPC consumer had on its last connection. It names them one by one on a new one, and
/// meanwhile the other members must not pass what it wants.
fn keep_subscriptions(catalog: &Catalog, consumer: &Consumer, member: &mut ConsumerInfo) {
    let old = catalog.group(&consumer.group).and_then(|group| group.members.get(&consumer.client));
    for subscription in old.into_iter().flat_map(|old| &old.subscriptions) {
        if member.subscription(&subscription.topic).is_none() {
            member.subscriptions.push(subscription.clone());
        }
    }
}

/// Logs what a consumer that is about to join, or to change, disagrees on with the rest of its group.
fn log_new_disagreements(catalog: &Catalog, consumer: &Consumer, member: &ConsumerInfo) {
    let Some(group) = catalog.group(&consumer.group) else { return };
    // One other member is enough, since any that differs from that one has been logged already.
    let other =
        group.members.iter().find(|(client, it)| **client != consumer.client && !it.broadcast);
    let beside_other = |own: &ConsumerInfo| {
        let other = other
            .map(|(client, it)| (client.clone(), ConsumerInfo { shares_id: false, ..it.clone() }));
        let members = other.into_iter().chain([(consumer.client.clone(), own.clone())]).collect();
        disagreements(&Group { members, ..Group::default() })
    };
    let known = group.members.get(&consumer.client).map(beside_other).unwrap_or_default();
    for disagreement in beside_other(member).into_iter().filter(|it| !known.contains(it)) {
        warn!(group = consumer.group, "{disagreement}");
    }
}

/// Whether the catalog has all that this heartbeat would put there.
fn is_recorded(catalog: &Catalog, group: &str, client: &str, member: &ConsumerInfo) -> bool {
    catalog.existing_group(group).is_some_and(|group| group.members.get(client) == Some(member))
        && (member.broadcast || catalog.topic(&format!("{RETRY_PREFIX}{group}")).is_some())
}

fn checked_size(member: &ConsumerInfo) -> Answer<usize> {
    let sizes = member
        .subscriptions
        .iter()
        .map(|s| 16 + s.topic.len() + s.language.len() + s.expression.len());
    let size = sizes.sum();
    if size > MAX_SUBSCRIPTION_BYTES {
        return Err(Refusal::limit(
            MAX_SUBSCRIPTION_BYTES,
            "bytes of subscriptions for one consumer",
        ));
    }
    Ok(size)
}
