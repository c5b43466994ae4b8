//! What a consumer wants. Its settings list that, but an SDK may send them again only every few minutes, so each receive
//! counts too.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_engine::api::{FilterText, GroupTopic, Receive, Refusal};
use tminus_store::metadata::{ConsumerInfo, Subscription};
use tokio::time::Instant;

use super::failure::Handled;

/// A topic that a consumer neither lists nor has asked for in this long is one that it has unsubscribed from.
const SUBSCRIPTION_LIMIT: Duration = Duration::from_secs(120);
pub(super) const MAX_TOPICS: usize = 1024;
/// An SDK's client has one group.
const MAX_GROUPS: usize = 1024;

/// A client's groups, each with its subscriptions by topic.
#[derive(Default)]
pub(super) struct Interests {
    groups: BTreeMap<String, BTreeMap<String, Interest>>,
    is_push: bool,
}

struct Interest {
    filter: FilterText,
    is_listed: bool,
    asked_at: Option<Instant>,
}

impl Interests {
    pub fn join(&mut self, group: String) {
        if self.groups.len() < MAX_GROUPS {
            self.groups.entry(group).or_default();
        }
    }

    /// Takes the subscriptions that a consumer's settings list, in place of those that they listed before.
    pub fn list(&mut self, group: &str, is_push: bool, listed: Vec<(String, FilterText)>) {
        self.is_push = is_push;
        self.join(group.to_owned());
        let room = MAX_TOPICS.saturating_sub(self.count());
        let Some(topics) = self.groups.get_mut(group) else { return };
        let most = topics.len() + room;
        topics.retain(|topic, old| !old.is_listed || listed.iter().any(|(name, _)| name == topic));
        for (topic, filter) in listed {
            if topics.len() < most || topics.contains_key(&topic) {
                topics.insert(topic, Interest { filter, is_listed: true, asked_at: None });
            }
        }
    }

    /// Notes a receive's subscription, and returns whether that is news.
    pub fn note(&mut self, receive: &Receive) -> Handled<bool> {
        let GroupTopic { group, topic } = &receive.group_topic;
        self.is_push = receive.renews;
        let asked_at = Some(Instant::now());
        if let Some(known) = self.groups.get_mut(group).and_then(|topics| topics.get_mut(topic)) {
            known.asked_at = asked_at;
            let is_news = known.filter != receive.filter;
            known.filter.clone_from(&receive.filter);
            return Ok(is_news);
        }
        self.join(group.clone());
        let has_room = self.count() < MAX_TOPICS;
        let Some(topics) = self.groups.get_mut(group).filter(|_| has_room) else {
            return Err(Refusal::Limit(format!("{MAX_TOPICS} subscriptions for a client")).into());
        };
        topics.insert(
            topic.clone(),
            Interest { filter: receive.filter.clone(), is_listed: false, asked_at },
        );
        Ok(true)
    }

    pub fn forget(&mut self, GroupTopic { group, topic }: &GroupTopic) {
        if let Some(topics) = self.groups.get_mut(group) {
            topics.remove(topic);
        }
    }

    fn count(&self) -> usize {
        self.groups.values().map(BTreeMap::len).sum()
    }

    /// Describes the client as a member of each of its groups, and drops the subscriptions that have lapsed.
    pub fn describe(&mut self) -> Vec<(String, ConsumerInfo)> {
        let polls = !self.is_push;
        let describe = |(group, topics): (&String, &mut BTreeMap<String, Interest>)| {
            topics.retain(|_, it| {
                it.is_listed || it.asked_at.is_some_and(|at| at.elapsed() < SUBSCRIPTION_LIMIT)
            });
            let subscriptions = topics.iter().map(|(topic, interest)| {
                let FilterText { language, expression } = interest.filter.clone();
                Subscription { topic: topic.clone(), language, expression, version: 0 }
            });
            let subscriptions = subscriptions.collect();
            (
                group.clone(),
                ConsumerInfo { subscriptions, polls, leases: true, ..ConsumerInfo::default() },
            )
        };
        self.groups.iter_mut().map(describe).collect()
    }
}
