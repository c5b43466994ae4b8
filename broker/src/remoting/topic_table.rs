//! Topics as RocketMQ describes them: those in the log, and those that every broker has.

use std::collections::BTreeMap;

use tminus_engine::api::{Answer, Call, ReadCall, Refusal};
use tminus_protocol::bodies::TopicConfig;
use tminus_protocol::codes::perm::{INHERIT, READ, WRITE};
use tminus_protocol::names::{
    self, REPLY_SUFFIX, RETRY_PREFIX, SCHEDULE_TOPIC, TEMPLATE_TOPIC, TRACE_TOPIC,
};
use tminus_store::metadata::Topic;

use crate::config::Config;
use crate::runtime::handle::Handle;

pub(super) const MESSAGE_TYPE: &str = "message.type";
const TEMPLATE_QUEUES: u32 = 8;

pub(super) async fn find(engine: &Handle, config: &Config, name: &str) -> Answer<TopicConfig> {
    if let Some(topic) = engine.call(ReadCall::Topic, name.to_owned()).await? {
        return Ok(stored(topic));
    }
    let found = match name.strip_prefix(RETRY_PREFIX) {
        // A consumer asks before its first heartbeat creates the topic, and not again for 30 s.
        Some(group) => {
            let may_exist = config.auto_create_groups
                || names::is_tool_group(group)
                || engine.group(group, |_| ()).await?.is_some();
            (may_exist && names::check_group(group).is_ok()).then(|| plain(name, 1, READ | WRITE))
        }
        None if name == SCHEDULE_TOPIC => Some(schedule(engine).await?),
        None => built_in(config).into_iter().find(|topic| topic.topic_name == name),
    };
    found.ok_or_else(|| Refusal::NoTopic(name.to_owned()))
}

/// Every topic, stored or built in, by name.
pub(super) async fn all(engine: &Handle, config: &Config) -> Answer<BTreeMap<String, TopicConfig>> {
    let own = built_in(config).into_iter().chain([schedule(engine).await?]);
    let topics = own.chain(engine.topics().await?.into_iter().map(stored));
    Ok(topics.map(|topic| (topic.topic_name.clone(), topic)).collect())
}

pub(super) fn is_system(config: &Config, name: &str) -> bool {
    names::is_reserved(name) || built_in(config).iter().any(|topic| topic.topic_name == name)
}

/// How many messages are pending at each level, from the first. The result can be longer than the table of
/// levels, since a change of the table may have dropped a level that still has messages.
pub(super) async fn pending_by_level(engine: &Handle) -> Answer<Vec<u64>> {
    let pending = engine.usage().await?.pending_by_level;
    let levels = engine.call(Call::Status, ()).await?.levels;
    let last = pending.keys().copied().fold(levels.count() as u16, u16::max);
    Ok((1..=last).map(|level| pending.get(&level).copied().unwrap_or(0)).collect())
}

async fn schedule(engine: &Handle) -> Answer<TopicConfig> {
    Ok(plain(SCHEDULE_TOPIC, pending_by_level(engine).await?.len() as u32, READ))
}

fn built_in(config: &Config) -> Vec<TopicConfig> {
    let reply_topic = format!("{}{REPLY_SUFFIX}", config.cluster_name);
    // Tools find a cluster's brokers by the route of its name.
    let names = [TRACE_TOPIC, &reply_topic, &config.cluster_name, &config.broker_name];
    let template = config
        .auto_create_topics
        .then(|| plain(TEMPLATE_TOPIC, TEMPLATE_QUEUES, READ | WRITE | INHERIT));
    names.into_iter().map(|name| plain(name, 1, READ | WRITE)).chain(template).collect()
}

fn plain(name: &str, queues: u32, perm: u8) -> TopicConfig {
    let topic_name = name.to_owned();
    let attributes = BTreeMap::new();
    TopicConfig {
        topic_name,
        read_queue_nums: queues,
        write_queue_nums: queues,
        perm,
        order: false,
        attributes,
    }
}

fn stored(topic: Topic) -> TopicConfig {
    let write_queue_nums = topic.write_queues();
    let settings = topic.settings;
    let perm =
        if settings.no_reads { 0 } else { READ } | if settings.no_writes { 0 } else { WRITE };
    TopicConfig {
        write_queue_nums,
        order: settings.ordered,
        attributes: settings
            .message_type
            .map(|kind| (MESSAGE_TYPE.to_owned(), kind))
            .into_iter()
            .collect(),
        ..plain(&topic.name, topic.queues, perm)
    }
}
