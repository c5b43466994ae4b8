//! Setting topics and groups, one at a time or by the list. What Tminus cannot honour is refused.

use std::collections::BTreeMap;

use tminus_engine::api::{AdminOp, Answer, ReadCall, Refusal};
use tminus_engine::rules::catalog::DEFAULT_MAX_RETRIES;
use tminus_protocol::bodies::{
    CustomizedDelays, ExponentialDelays, GroupConfig, GroupList, GroupRetryPolicy, RetryKind,
    TopicChange, TopicList,
};
use tminus_protocol::codes::perm;
use tminus_protocol::{Command, names};
use tminus_store::metadata::{GroupSettings, RetryPolicy, TopicSettings};

use crate::remoting::topic_table::MESSAGE_TYPE;
use crate::remoting::{Failure, Frontend, Response};

const MESSAGE_TYPES: [&str; 6] = ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"];
/// Attributes that ask for what Tminus does anyway. They are Apache's defaults, which exported metadata can name.
const ONLY_VALUES: [(&str, &str); 3] =
    [("+queue.type", "SimpleCQ"), ("+cleanup.policy", "DELETE"), ("+reserve.time", "-1")];
/// The longest list. Each entry is a write of its own, and `mqadmin` waits only 5 s for them all.
const MAX_LISTED: usize = 256;

pub(super) async fn set_topic(frontend: &Frontend, request: &Command) -> Response {
    let fields = &request.fields;
    let change = TopicChange {
        topic_name: fields.required("topic")?,
        read_queue_nums: fields.required("readQueueNums")?,
        write_queue_nums: fields.required("writeQueueNums")?,
        perm: fields.required("perm")?,
        order: fields.flag("order")?.unwrap_or(false),
        topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
        attributes: attributes(fields.get("attributes").unwrap_or_default()),
    };
    frontend.shared.shards.admin(topic_op(frontend, &change).await?).await?;
    Ok(Command::success())
}

pub(super) async fn set_group(frontend: &Frontend, request: &Command) -> Response {
    let config = serde_json::from_slice(&request.body)?;
    frontend.shared.shards.admin(group_op(frontend, &config).await?).await?;
    Ok(Command::success())
}

pub(super) async fn set_topics(frontend: &Frontend, request: &Command) -> Response {
    let TopicList { topic_config_list: list } = serde_json::from_slice(&request.body)?;
    check_length(list.len())?;
    let mut ops = Vec::new();
    for change in &list {
        let op = topic_op(frontend, change).await;
        ops.push(op.map_err(|refusal| stopped_at(&change.topic_name, 0, refusal))?);
    }
    apply_all(frontend, ops).await
}

pub(super) async fn set_groups(frontend: &Frontend, request: &Command) -> Response {
    let GroupList { group_config_list: list } = serde_json::from_slice(&request.body)?;
    check_length(list.len())?;
    let mut ops = Vec::new();
    for config in &list {
        let op = group_op(frontend, config).await;
        ops.push(op.map_err(|refusal| stopped_at(&config.group_name, 0, refusal))?);
    }
    apply_all(frontend, ops).await
}

fn check_length(length: usize) -> Answer<()> {
    match length <= MAX_LISTED {
        true => Ok(()),
        false => Err(Refusal::Invalid(format!("a list can have {MAX_LISTED} entries; split it"))),
    }
}

async fn apply_all(frontend: &Frontend, ops: Vec<AdminOp>) -> Response {
    for (done, op) in ops.into_iter().enumerate() {
        let name = op.name().to_owned();
        frontend.shared.shards.admin(op).await.map_err(|it| stopped_at(&name, done, it))?;
    }
    Ok(Command::success())
}

/// The failure of a list, which says how far it got.
fn stopped_at(name: &str, done: usize, refusal: Refusal) -> Failure {
    let remark = format!("{done} of the list's entries are set, because of {name:?}: {refusal}");
    match Failure::from(refusal) {
        Failure::Refused { code, .. } => Failure::new(code, remark),
        unanswered => unanswered,
    }
}

async fn topic_op(frontend: &Frontend, change: &TopicChange) -> Answer<AdminOp> {
    let name = change.topic_name.trim().to_owned();
    names::check_topic(&name)?;
    let TopicChange { read_queue_nums: queues, write_queue_nums: written, .. } = *change;
    let draining = queues.checked_sub(written).ok_or_else(|| {
        Refusal::Invalid(format!("with {written} write queues and {queues} read queues, some messages would never be consumed"))
    })?;
    if change.topic_sys_flag != 0 {
        return Err(Refusal::Invalid("unit topics are not supported".to_owned()));
    }
    let old = frontend.engine.call(ReadCall::Topic, name.clone()).await?;
    let old_type = old.and_then(|old| old.settings.message_type);
    let settings = TopicSettings {
        draining,
        no_reads: change.perm & perm::READ == 0,
        no_writes: change.perm & perm::WRITE == 0,
        ordered: change.order,
        message_type: message_type(old_type, &change.attributes)?,
        ..TopicSettings::default()
    };
    Ok(AdminOp::Topic { name, queues, settings })
}

/// Splits changes of attributes, such as `+message.type=DELAY,-reserve.time`, into keys and values.
fn attributes(changes: &str) -> BTreeMap<String, String> {
    let changes = changes.split(',').filter(|change| !change.trim().is_empty());
    let pairs = changes.map(|change| change.split_once('=').unwrap_or((change, "")));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

/// Applies changes of attributes to a topic's message type.
fn message_type(
    mut kind: Option<String>,
    changes: &BTreeMap<String, String>,
) -> Answer<Option<String>> {
    for (key, value) in changes {
        match key.strip_suffix(MESSAGE_TYPE) {
            Some("-") => kind = None,
            Some("+") if MESSAGE_TYPES.contains(&&*value.to_uppercase()) => {
                kind = Some(value.to_uppercase())
            }
            _ if ONLY_VALUES.contains(&(key, value)) => {}
            _ => {
                let (change, kinds) = (format!("{key}={value}"), MESSAGE_TYPES.join(", "));
                return Err(Refusal::Invalid(format!(
                    "the attribute {change:?} is not supported; +{MESSAGE_TYPE} can be {kinds}"
                )));
            }
        }
    }
    Ok(kind)
}

async fn group_op(frontend: &Frontend, config: &GroupConfig) -> Answer<AdminOp> {
    let name = config.group_name.trim().to_owned();
    names::check_group(&name)?;
    if let Some(cause) = unsupported(config) {
        return Err(Refusal::Invalid(cause));
    }
    let old = frontend.engine.group(&name, |it| (it.settings.ordered, it.settings.unordered));
    let (was_ordered, was_unordered) = old.await?.unwrap_or_default();
    let ordered = config.consume_message_orderly.unwrap_or(was_ordered);
    let unordered = !ordered && config.tminus_unordered.unwrap_or(was_unordered);
    let settings = GroupSettings {
        no_reads: !config.consume_enable,
        no_broadcast: !config.consume_broadcast_enable,
        max_retries: config.retry_max_times,
        ordered,
        unordered,
        retry_policy: config.group_retry_policy.as_ref().map_or(Ok(None), retry_policy)?,
        ..GroupSettings::default()
    };
    Ok(AdminOp::Group { name, settings })
}

/// Why a group cannot have these settings, if one of them would have no effect.
fn unsupported(config: &GroupConfig) -> Option<String> {
    if let Some(key) = config.attributes.keys().find(|key| !key.starts_with('-')) {
        return Some(format!(
            "the attribute {key:?} is not supported; there are no lite topics or priorities"
        ));
    }
    let plain = GroupConfig::default();
    let cause = match () {
        // On Apache, a `retryQueueNums` of 0 silently drops every failed message.
        () if config.retry_queue_nums != plain.retry_queue_nums => {
            "retryQueueNums must be 1; for more, update the group's %RETRY% topic"
        }
        () if config.broker_id != plain.broker_id
            || config.which_broker_when_consume_slowly > 1 =>
        {
            "a consumer cannot be sent to another broker id, since every replica serves as id 0"
        }
        () if !config.notify_consumer_ids_changed_enable => {
            "notifyConsumerIdsChangedEnable must be true; members are always told of a change"
        }
        () if config.group_sys_flag != plain.group_sys_flag => "groupSysFlag must be 0",
        () if config.consume_timeout_minute != plain.consume_timeout_minute => {
            "consumeTimeoutMinute must be 15; set the consumer's own timeout instead"
        }
        () if !config.subscription_data_set.is_empty() => {
            "subscriptionDataSet must be empty; a group's subscriptions come from its consumers"
        }
        () => return None,
    };
    Some(cause.to_owned())
}

/// Reads a retry policy. `mqadmin` sends a customized one with no delays when it is given none.
fn retry_policy(policy: &GroupRetryPolicy) -> Answer<Option<RetryPolicy>> {
    match (policy.kind, &policy.customized_retry_policy, policy.exponential_retry_policy) {
        (RetryKind::Customized, Some(delays), _) => {
            Ok(Some(RetryPolicy::Customized(delays.next.clone())))
        }
        (RetryKind::Customized, None, None) => Ok(None),
        (RetryKind::Customized, None, Some(_)) | (RetryKind::Exponential, Some(_), None) => {
            Err(Refusal::Invalid("the retry policy's delays are not of its type".to_owned()))
        }
        (RetryKind::Exponential, _, delays) => {
            let ExponentialDelays { initial, max, multiplier } = delays.unwrap_or_default();
            Ok(Some(RetryPolicy::Exponential { initial_ms: initial, max_ms: max, multiplier }))
        }
    }
}

/// A group's settings as tools read them. Setting what they have read changes nothing.
pub(super) fn describe_group(name: String, settings: GroupSettings) -> GroupConfig {
    let policy = settings.retry_policy.map(|policy| match policy {
        RetryPolicy::Customized(next) => CustomizedDelays { next }.into(),
        RetryPolicy::Exponential { initial_ms, max_ms, multiplier } => {
            ExponentialDelays { initial: initial_ms, max: max_ms, multiplier }.into()
        }
    });
    GroupConfig {
        group_name: name,
        consume_enable: !settings.no_reads,
        consume_broadcast_enable: !settings.no_broadcast,
        consume_message_orderly: (settings.ordered || settings.unordered)
            .then_some(settings.ordered),
        retry_max_times: settings.max_retries.or(Some(DEFAULT_MAX_RETRIES)),
        group_retry_policy: policy,
        ..GroupConfig::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_change_the_message_type_or_are_refused() {
        let changed = |changes| message_type(Some("FIFO".to_owned()), &attributes(changes));
        assert_eq!(changed(""), Ok(Some("FIFO".to_owned())));
        assert_eq!(
            changed(" +message.type = delay ,+queue.type=SimpleCQ"),
            Ok(Some("DELAY".to_owned()))
        );
        assert_eq!(changed("+message.type=MIXED"), Ok(Some("MIXED".to_owned())));
        assert_eq!(changed("-message.type"), Ok(None));
        for refused in [
            "+message.type=PRIORITY",
            "+message.type=LITE",
            "message.type=DELAY",
            "+cleanup.policy=COMPACTION",
        ] {
            assert!(changed(refused).unwrap_err().to_string().contains(refused));
        }
    }
}
