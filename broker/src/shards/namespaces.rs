//! Keeping each topic to one namespace.
//!
//! A namespace is not part of a topic's name here, so two of them would share a topic, and read and cancel each
//! other's messages. The first namespace to use a topic claims it, on the first shard, and others are refused.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{AdminOp, Answer, ReadCall, Refusal};
use tminus_protocol::names;
use tminus_store::CONSUMER_LEVEL;
use tokio::time::Instant;

use super::Shards;

/// How long a topic's namespace is taken to hold, so that most requests need no look-up.
const MEMORY: Duration = Duration::from_secs(1);

/// The namespace that each topic was last seen to have, and when.
pub(super) type Namespaces = Mutex<HashMap<String, (String, Instant)>>;

/// What a client wants of a topic. Only a send creates one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TopicUse {
    Send,
    Other,
}

impl Shards {
    /// Checks that a client in `namespace` may use a topic. A client that names none may use any.
    ///
    /// Returns false if that cannot be told yet, because the topic does not exist. A reader must then read nothing,
    /// since another namespace may be creating the topic.
    pub async fn check_namespace(
        &self,
        topic: &str,
        namespace: &str,
        topic_use: TopicUse,
    ) -> Answer<bool> {
        let namespace = namespace.trim();
        let is_known = |(own, at): &(String, Instant)| own == namespace && at.elapsed() < MEMORY;
        if namespace.is_empty()
            || is_shared(topic, topic_use)
            || self.namespaces.lock().get(topic).is_some_and(is_known)
        {
            return Ok(true);
        }
        Box::pin(self.look_up_namespace(topic, namespace, topic_use)).await
    }

    async fn look_up_namespace(
        &self,
        name: &str,
        namespace: &str,
        topic_use: TopicUse,
    ) -> Answer<bool> {
        names::check_namespace(namespace)?;
        if let Some(group) = name.strip_prefix(names::DEAD_LETTER_PREFIX) {
            self.check_dead_letters(group, namespace).await?;
        }
        let owner = match self.engine.call(ReadCall::Topic, name.to_owned()).await? {
            None if topic_use == TopicUse::Other => return Ok(false),
            Some(topic) if topic.settings.namespace.is_some() => topic.settings.namespace,
            _ => self.claim(name, namespace).await?,
        };
        if let Some(owner) = owner.filter(|owner| owner != namespace) {
            return Err(Refusal::Forbidden(format!(
                "the topic {name} serves the namespace {owner:?}, and not {namespace:?}; give each namespace its own \
                 topics, or change this with `tminus topics set {name} --namespace`"
            )));
        }
        let mut known = self.namespaces.lock();
        if known.len() == known.capacity() {
            known.retain(|_, (_, at)| at.elapsed() < MEMORY);
        }
        known.insert(name.to_owned(), (namespace.to_owned(), Instant::now()));
        Ok(true)
    }

    /// Checks that a group reads no other namespace's topic, whose messages could be among its dead letters.
    async fn check_dead_letters(&self, group: &str, namespace: &str) -> Answer<()> {
        let (name, own) = (group.to_owned(), namespace.to_owned());
        let other = self.engine.inspect(move |store| {
            let catalog = store.catalog();
            let topics = catalog
                .group(&name)?
                .offsets
                .keys()
                .filter_map(|queue| catalog.topic_by_id(queue.0));
            topics
                .filter_map(|topic| topic.settings.namespace.as_ref())
                .find(|it| **it != own)
                .cloned()
        });
        other.await?.map_or(Ok(()), |other| {
            Err(Refusal::Forbidden(format!(
                "the group {group} reads a topic of the namespace {other:?}, so its dead letters are not for {namespace:?}"
            )))
        })
    }

    /// Claims a topic, and returns the namespace that it then has. Traffic alone never raises a format level, so
    /// nothing is claimed until every shard has the one that namespaces need.
    async fn claim(&self, name: &str, namespace: &str) -> Answer<Option<String>> {
        for shard in self.names() {
            if self.format_of(&shard).await?.level < CONSUMER_LEVEL {
                return Ok(None);
            }
        }
        self.admin(AdminOp::ClaimTopic { name: name.to_owned(), namespace: namespace.to_owned() })
            .await?;
        // The empty inspection is a read barrier: a follower answers it only once it has the claim.
        self.engine.inspect(|_| ()).await?;
        Ok(self
            .engine
            .call(ReadCall::Topic, name.to_owned())
            .await?
            .and_then(|topic| topic.settings.namespace))
    }
}

/// Whether the broker makes a topic for its own ends, so that no namespace can claim it. Dead letters are claimed by
/// their reader.
fn is_shared(topic: &str, topic_use: TopicUse) -> bool {
    let is_dead = topic.starts_with(names::DEAD_LETTER_PREFIX);
    let is_retry = topic.starts_with(names::RETRY_PREFIX);
    names::is_reserved(topic)
        || topic == names::TRACE_TOPIC
        || is_retry
        || (is_dead && topic_use == TopicUse::Send)
}
