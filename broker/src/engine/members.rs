//! Who is in each consumer group. The log holds the members; the leader knows their connections.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tminus_protocol::names::RETRY_PREFIX;
use tminus_store::Catalog;
use tminus_store::metadata::{Member, Metadata};

use super::calls::{Answer, Consumer, Heartbeat, Refusal, Session, SessionId};
use super::leader::Context;
use super::space::{Need, Space};
use crate::clock::Now;

const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// Clients send a heartbeat every 30 s, so a member that outlived the last leader is back by then.
const GRACE: Duration = Duration::from_secs(40);
const MAX_MEMBERS: usize = 50_000;
const MAX_CLIENT_ID_BYTES: usize = 255;
const MAX_SUBSCRIPTION_BYTES: usize = 64 << 10;

pub(super) struct Members {
    present: BTreeMap<Consumer, Presence>,
    by_session: BTreeSet<(SessionId, Consumer)>,
    /// Groups that must rebalance once the log is applied up to an offset.
    changes: VecDeque<(u64, String)>,
    next_expiry: Duration,
}

struct Presence {
    session: Option<Arc<dyn Session>>,
    deadline: Duration,
}

impl Members {
    pub fn new(catalog: &Catalog, now: Now) -> Self {
        let mut present = BTreeMap::new();
        for (name, group) in catalog.groups() {
            for client in group.members.keys() {
                let consumer = Consumer { group: name.clone(), client: client.clone() };
                present.insert(consumer, Presence { session: None, deadline: now.steady + GRACE });
            }
        }
        Self {
            present,
            by_session: BTreeSet::new(),
            changes: VecDeque::new(),
            next_expiry: now.steady,
        }
    }

    /// Returns whether the answer must wait for a record.
    pub fn heartbeat(
        &mut self,
        cx: &mut Context,
        space: &Space,
        heartbeat: Heartbeat,
    ) -> Answer<bool> {
        let Heartbeat { session, client, groups } = heartbeat;
        let (mut must_wait, mut refusal) = (false, None);
        for (group, mut member) in groups {
            member.subscriptions.sort_by(|a, b| a.topic.cmp(&b.topic));
            must_wait |= logged(cx.store.catalog(), &group, &client) != Some(&member);
            let consumer = Consumer { group, client: client.clone() };
            // One bad group must not cost the client its place in the others.
            match self.join(cx, space, &consumer, member) {
                Ok(()) => self.attach(consumer, &session, cx.now),
                Err(cause) => refusal = Some(cause),
            }
        }
        refusal.map_or(Ok(must_wait), Err)
    }

    fn join(
        &mut self,
        cx: &mut Context,
        space: &Space,
        consumer: &Consumer,
        member: Member,
    ) -> Answer<()> {
        let Consumer { group, client } = consumer;
        let known = logged(cx.proposals.catalog(), group, client);
        if known == Some(&member) {
            return Ok(());
        }
        // Java renews a subscription's version when it rebalances, so that alone must not ask it to.
        let topics = |member: &Member| {
            member.subscriptions.iter().map(|s| s.topic.clone()).collect::<Vec<_>>()
        };
        let is_news = known.map(topics) != Some(topics(&member));
        if known.is_none() && self.present.len() >= MAX_MEMBERS {
            return Err(Refusal::Limit(MAX_MEMBERS, "group members"));
        }
        space.admit(cx, checked_size(client, &member)? as u64, Need::Membership, None)?;
        cx.check_writable()?;
        cx.ensure_group(group)?;
        let retry_topic = format!("{RETRY_PREFIX}{group}");
        if !member.broadcast && cx.proposals.catalog().topic(&retry_topic).is_none() {
            cx.create_topic(&retry_topic, 1)?;
        }
        cx.proposals.write_metadata(Metadata::Joined {
            group: group.clone(),
            client: client.clone(),
            member,
        });
        if is_news {
            self.changes.push_back((cx.proposals.end(), group.clone()));
        }
        Ok(())
    }

    fn attach(&mut self, consumer: Consumer, session: &Arc<dyn Session>, now: Now) {
        let old = self.detach(&consumer);
        // It may have missed a notice while it had no connection.
        if old.is_some_and(|old| old.session.is_none_or(|old| old.id() != session.id())) {
            session.rebalance(&consumer.group);
        }
        self.by_session.insert((session.id(), consumer.clone()));
        self.present.insert(
            consumer,
            Presence { session: Some(session.clone()), deadline: now.steady + SILENCE_LIMIT },
        );
    }

    fn detach(&mut self, consumer: &Consumer) -> Option<Presence> {
        let presence = self.present.remove(consumer)?;
        if let Some(session) = &presence.session {
            self.by_session.remove(&(session.id(), consumer.clone()));
        }
        Some(presence)
    }

    pub fn leave(&mut self, cx: &mut Context, consumer: Consumer) {
        if self.detach(&consumer).is_some() {
            let Consumer { group, client } = consumer;
            cx.proposals.write_metadata(Metadata::Left { group: group.clone(), client });
            self.changes.push_back((cx.proposals.end(), group));
        }
    }

    pub fn disconnect(&mut self, cx: &mut Context, session: SessionId) {
        let consumers: Vec<_> = self.on_session(session).cloned().collect();
        consumers.into_iter().for_each(|consumer| self.leave(cx, consumer));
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

    pub fn session(&self, consumer: &Consumer) -> Option<SessionId> {
        Some(self.present.get(consumer)?.session.as_ref()?.id())
    }

    pub fn client_on(&self, session: SessionId, group: &str) -> Option<&String> {
        self.on_session(session)
            .find(|consumer| consumer.group == group)
            .map(|consumer| &consumer.client)
    }

    fn on_session(&self, session: SessionId) -> impl Iterator<Item = &Consumer> {
        let first = (session, Consumer { group: String::new(), client: String::new() });
        self.by_session
            .range(first..)
            .map_while(move |(id, consumer)| (*id == session).then_some(consumer))
    }

    /// Tells the members of each group whose change is now applied to rebalance.
    pub fn notify(&mut self, applied: u64) {
        let changed = std::iter::from_fn(|| self.changes.pop_front_if(|(end, _)| *end <= applied));
        for group in changed.map(|(_, group)| group).collect::<BTreeSet<_>>() {
            let first = Consumer { group: group.clone(), client: String::new() };
            let members =
                self.present.range(first..).take_while(|(consumer, _)| consumer.group == group);
            let sessions = members.filter_map(|(_, presence)| presence.session.as_ref());
            sessions.for_each(|session| session.rebalance(&group));
        }
    }
}

fn logged<'a>(catalog: &'a Catalog, group: &str, client: &str) -> Option<&'a Member> {
    catalog.group(group)?.members.get(client)
}

fn checked_size(client: &str, member: &Member) -> Answer<usize> {
    if !(1..=MAX_CLIENT_ID_BYTES).contains(&client.len()) {
        return Err(Refusal::Invalid(format!(
            "a client id must have 1 to {MAX_CLIENT_ID_BYTES} bytes"
        )));
    }
    let sizes = member
        .subscriptions
        .iter()
        .map(|s| 16 + s.topic.len() + s.language.len() + s.expression.len());
    let size = sizes.sum();
    if size > MAX_SUBSCRIPTION_BYTES {
        return Err(Refusal::Limit(
            MAX_SUBSCRIPTION_BYTES,
            "bytes of subscriptions for one consumer",
        ));
    }
    Ok(size)
}
