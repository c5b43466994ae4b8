//! How much work one shard has for a group: its lag, and what falls due soon. An autoscaler asks for that.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use tminus_engine::api::{Answer, Demand, DemandQuery, LocalCall, Refusal, ShardView};
use tminus_engine::rules::progress::progress;
use tminus_protocol::names;
use tminus_store::Group;
use tminus_store::metadata::Topic;

use super::admin::topics_of;
use crate::runtime::handle::Handle;

/// The most timers that one answer counts, which takes about a fifth of a second.
const MAX_COUNTED: u64 = 500_000;

impl Handle {
    pub async fn demand(&self, query: DemandQuery) -> Answer<Vec<Demand>> {
        // The empty inspection is a read barrier: a follower answers it only once it has caught up.
        self.inspect(|_| ()).await?;
        let view = self.call(LocalCall::View, ()).await?;
        match &query.topic {
            Some(topic) if view.store.catalog.topic(topic).is_none() => {
                Err(Refusal::NoTopic(topic.clone()))
            }
            None if view.store.catalog.group(&query.group).is_none_or(|it| !it.exists) => {
                Err(Refusal::NoGroup(query.group))
            }
            _ => self.read(move || count(&view, &query)).await,
        }
    }
}

fn count(view: &ShardView, query: &DemandQuery) -> tminus_store::Result<Vec<Demand>> {
    let ShardView { store, backlog, .. } = view;
    // A group that has never run has all of the topic before it, so that it can be scaled up from nothing.
    let new_group = Group::default();
    let group = store.catalog.group(&query.group).unwrap_or(&new_group);
    let topics = match &query.topic {
        Some(topic) => BTreeSet::from([topic.as_str()]),
        None => consumed_topics(topics_of(&store.catalog, group), group),
    };
    // More consumers would get nothing.
    let topics = if group.settings.pause.is_on { BTreeSet::new() } else { topics };
    let until_ms = backlog.now_ms.saturating_add(query.within_ms);
    let mut room = MAX_COUNTED;
    let count = |topic: &Topic| {
        let control = backlog.control(topic.id);
        let lag = progress(store, &query.group, group, topic, backlog.now_ms).lag;
        let mut demand =
            Demand { topic: topic.name.clone(), lag, rate: control.rate, ..Demand::default() };
        if let Some(floor) = backlog.index.floor(topic.id).filter(|_| !control.is_paused) {
            backlog.reader.by_due(topic.id, floor, until_ms, |_| {
                demand.is_partial = demand.due == room;
                demand.due += u64::from(!demand.is_partial);
                if demand.is_partial { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        room -= demand.due;
        Ok(demand)
    };
    topics.into_iter().filter_map(|name| store.catalog.topic(name)).map(count).collect()
}

/// The topics in which a group has lag. Its retries by lease count in their first topic, and its dead letters
/// are no work for it.
fn consumed_topics<'a>(topics: BTreeSet<&'a str>, group: &Group) -> BTreeSet<&'a str> {
    let first = |topic| names::lease_retry_source(topic).map_or(topic, |(_, source)| source);
    let is_work = |topic: &&str| {
        !topic.starts_with(names::DEAD_LETTER_PREFIX) && !group.broadcasts.contains(*topic)
    };
    topics.into_iter().map(first).filter(is_work).collect()
}
