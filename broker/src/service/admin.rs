//! What tools ask about topics, groups and the store. Each answer is as current as the leader's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tminus_engine::api::{Answer, Queue, QueueRange, ReadCall, Refusal};
use tminus_engine::rules::catalog::check_group;
use tminus_protocol::names;
use tminus_store::backup::{Backup, Origin};
use tminus_store::metadata::{GroupSettings, Topic};
use tminus_store::{Catalog, Group, QueueId, QueueReader, Store};
use tokio::sync::oneshot;

use crate::runtime::handle::Handle;

/// A queue's bounds and one position in it, as tools show them.
pub struct QueueState {
    pub queue: Queue,
    pub bounds: Range<u64>,
    /// How far a group has got, or else the queue's end.
    pub offset: u64,
    /// When the message before `offset` was stored, if it is retained.
    pub stored_ms: Option<u64>,
}

/// What the store holds: the log's extent, its disk space, and its pending messages.
pub struct Usage {
    pub log: Range<u64>,
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub oldest_ms: Option<u64>,
    /// The count of pending messages at each delay level. Level 0 has those that were
    /// given a time or a duration.
    pub pending_by_level: BTreeMap<u16, u64>,
}

impl Handle {
    /// Runs `look` on the store. `look` runs on the engine's thread, so it must not wait for the disk.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> Answer<T> {
        let (sender, seen) = oneshot::channel();
        let look = Box::new(move |store: &Store| drop(sender.send(look(store))));
        self.call(ReadCall::Inspect, look).await?;
        seen.await.map_err(|_| Refusal::Closing)
    }

    pub async fn topics(&self) -> Answer<Vec<Topic>> {
        self.inspect(|store| store.catalog().topics().cloned().collect()).await
    }

    pub async fn groups(&self) -> Answer<Vec<(String, GroupSettings)>> {
        self.inspect(|store| {
            let groups = store.catalog().groups().filter(|(_, group)| group.exists);
            groups.map(|(name, group)| (name.clone(), group.settings.clone())).collect()
        })
        .await
    }

    /// Reads `part` of a group, if the group exists.
    pub async fn group<T: Send + 'static>(
        &self,
        name: &str,
        part: fn(&Group) -> T,
    ) -> Answer<Option<T>> {
        let name = name.to_owned();
        self.inspect(move |store| store.catalog().existing_group(&name).map(part)).await
    }

    /// The groups that subscribe to a topic, or have offsets in it.
    pub async fn readers(&self, topic: String) -> Answer<Vec<String>> {
        self.inspect(move |store| {
            let reads = |group| topics_of(store.catalog(), group).contains(&topic.as_str());
            let groups = store.catalog().groups().filter(|(_, group)| group.exists && reads(group));
            groups.map(|(name, _)| name.clone()).collect()
        })
        .await
    }

    pub async fn queues(&self, topic: String) -> Answer<Vec<QueueState>> {
        let queues = self.inspect(move |store| {
            let topic = store.catalog().topic(&topic).ok_or(Refusal::NoTopic(topic))?;
            Answer::Ok(topic.queue_ids().map(|id| state(store, topic, id, u64::MAX)).collect())
        });
        self.add_times(queues.await??).await
    }

    /// A group's progress in the topics named, or else in all that it consumes.
    pub async fn progress(&self, group: String, topics: Vec<String>) -> Answer<Vec<QueueState>> {
        let queues = self.inspect(move |store| {
            let catalog = store.catalog();
            check_group(catalog, &group, false)?;
            let Some(group) = catalog.existing_group(&group) else { return Ok(Vec::new()) };
            // A running group's consumers say which topics it consumes. Broadcast consumers keep their own
            // offsets, so their topics are left out.
            let is_tracked = |topic: &&str| {
                let mut members = group.members.values();
                let topic = names::lease_retry_source(topic).map_or(*topic, |(_, source)| source);
                group.members.is_empty()
                    || members.any(|it| !it.broadcast && it.subscription(topic).is_some())
            };
            let names: BTreeSet<_> = match topics.is_empty() {
                true => topics_of(catalog, group).into_iter().filter(is_tracked).collect(),
                false => topics.iter().map(String::as_str).collect(),
            };
            let offset = |id| group.progress(id).unwrap_or(0);
            let queues = names.into_iter().filter_map(|name| catalog.topic(name));
            let queues = queues.flat_map(|topic| topic.queue_ids().map(move |id| (topic, id)));
            Answer::Ok(queues.map(|(topic, id)| state(store, topic, id, offset(id))).collect())
        });
        self.add_times(queues.await??).await
    }

    async fn add_times(&self, queues: Vec<(QueueState, QueueReader)>) -> Answer<Vec<QueueState>> {
        let add = |(state, reader): (QueueState, QueueReader)| {
            Ok(QueueState {
                stored_ms: reader.entries()?.first().map(|entry| entry.store_ms),
                ..state
            })
        };
        self.read(move || queues.into_iter().map(add).collect()).await
    }

    /// When a queue's oldest retained message was stored.
    pub async fn oldest_ms(&self, queue: Queue) -> Answer<Option<u64>> {
        let first = self.call(ReadCall::Bounds, queue.clone()).await?.start;
        let reader =
            self.call(ReadCall::Queue, QueueRange { queue, offsets: first..first + 1 }).await?;
        self.read(move || Ok(reader.entries()?.first().map(|entry| entry.store_ms))).await
    }

    pub async fn begin_backup(&self, origin: Origin) -> Answer<Backup> {
        self.inspect(move |store| Backup::new(store, &origin)).await
    }

    pub async fn usage(&self) -> Answer<Usage> {
        self.inspect(|store| Usage {
            log: store.readable(),
            used_bytes: store.used_bytes().total(),
            free_bytes: store.free_bytes().unwrap_or(u64::MAX),
            oldest_ms: store
                .segment_stats()
                .iter()
                .find_map(|segment| Some(segment.stored?.oldest_ms)),
            pending_by_level: store.schedule().counts().by_level.clone(),
        })
        .await
    }
}

pub fn topics_of<'a>(catalog: &'a Catalog, group: &'a Group) -> BTreeSet<&'a str> {
    let subscribed =
        group.members.values().flat_map(|member| &member.subscriptions).map(|it| it.topic.as_str());
    let committed = group.offsets.keys().filter_map(|queue| catalog.topic_by_id(queue.0));
    subscribed.chain(committed.map(|topic| topic.name.as_str())).collect()
}

fn state(store: &Store, topic: &Topic, id: QueueId, offset: u64) -> (QueueState, QueueReader) {
    let bounds = store.queue_offsets(id);
    let queue = Queue { topic: topic.name.clone(), number: id.1 };
    let offset = offset.clamp(bounds.start, bounds.end);
    (
        QueueState { queue, bounds, offset, stored_ms: None },
        store.queue(id, offset.saturating_sub(1)..offset),
    )
}
