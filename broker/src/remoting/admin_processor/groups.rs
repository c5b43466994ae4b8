//! Groups: their settings, their progress and their clients.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use serde_json::json;
use tminus_engine::api::{
    AdminOp, Answer, ClientLocation, Consumer, Filter, LeaderCall, OffsetReset, Origin, Queue,
    Refusal,
};
use tminus_engine::metrics::rates::Flow;
use tminus_protocol::Command;
use tminus_protocol::bodies::{offset_table, to_json};
use tminus_protocol::codes::response;
use tminus_protocol::names::TOOLS_GROUP;
use tminus_protocol::signature::CREDENTIALS;
use tminus_store::metadata::{GroupSettings, Subscription};

use super::settings::describe_group;
use crate::remoting::client::Client;
use crate::remoting::{Failure, Frontend, Response, json, now_ms};
use crate::service::admin::QueueState;

const MAX_NAMED: usize = 1000;

pub(super) async fn delete(frontend: &Frontend, request: &Command) -> Response {
    let name = request.fields.text("groupName")?.trim().to_owned();
    let with_offsets = request.fields.flag("cleanOffset")?.unwrap_or(false);
    frontend.shared.shards.admin(AdminOp::DeleteGroup { name, with_offsets }).await?;
    Ok(Command::success())
}

pub(super) async fn config(frontend: &Frontend, request: &Command) -> Response {
    let name = request.fields.text("group")?;
    let settings = frontend.engine.group(name, |group| group.settings.clone()).await?;
    json(&describe_group(
        name.to_owned(),
        settings.ok_or_else(|| Refusal::NoGroup(name.to_owned()))?,
    ))
}

pub(super) async fn all(frontend: &Frontend) -> Response {
    // The tools' group is always listed, since the dashboard fails on an empty table.
    let groups = [(TOOLS_GROUP.to_owned(), GroupSettings::default())]
        .into_iter()
        .chain(frontend.engine.groups().await?);
    let table: BTreeMap<_, _> =
        groups.map(|(name, settings)| (name.clone(), describe_group(name, settings))).collect();
    json(
        &json!({"subscriptionGroupTable": table, "dataVersion": super::broker::data_version(frontend).await?}),
    )
}

pub fn named_topics(request: &Command) -> impl Iterator<Item = &str> {
    let named = ["topic", "topicList"].into_iter().filter_map(|key| request.fields.get(key));
    named.flat_map(|names| names.split(';')).map(str::trim).filter(|name| !name.is_empty())
}

pub(super) async fn progress(frontend: &Frontend, request: &Command) -> Response {
    let group = request.fields.text("consumerGroup")?;
    let named: Vec<_> = named_topics(request).take(MAX_NAMED + 1).map(str::to_owned).collect();
    if named.len() > MAX_NAMED {
        return Err(
            Refusal::Invalid(format!("a request can name {MAX_NAMED} topics at most")).into()
        );
    }
    let queues = frontend.engine.progress(group.to_owned(), named).await?;
    Ok(Command::success().body(progress_table(frontend, group, queues).await?))
}

/// Answers with every group's progress, or with `isOrder` only that in ordered topics.
pub(super) async fn progress_of_all(
    frontend: &Frontend,
    client: &Client,
    request: &Command,
) -> Response {
    let engine = &frontend.engine;
    let wants_ordered = request.fields.flag("isOrder")?.unwrap_or(false);
    let topics = engine.topics().await?.into_iter();
    let ordered = BTreeSet::from_iter(topics.filter(|it| it.settings.ordered).map(|it| it.name));
    let mut lag = 0;
    let mut tables = Vec::new();
    for (group, _) in engine.groups().await? {
        let mut queues = match engine.progress(group.clone(), Vec::new()).await {
            Err(Refusal::NoGroup(_)) => continue,
            queues => queues?,
        };
        queues.retain(|state| !wants_ordered || ordered.contains(&state.queue.topic));
        lag += queues.iter().map(|state| state.bounds.end - state.offset).sum::<u64>();
        let table = progress_table(frontend, &group, queues).await?;
        tables.push([b"{", &to_json(&group)[..], b":[", &table, b"]}"].concat());
    }
    // The tables are not JSON, so the body is put together by hand.
    let address = json!(client.route_address);
    let start = format!(r#"{{"brokerAddr":{address},"totalDiff":{lag},"consumeStatsList":["#);
    Ok(Command::success().body([start.as_bytes(), &tables.join(&b','), b"]}"].concat()))
}

async fn progress_table(
    frontend: &Frontend,
    group: &str,
    queues: Vec<QueueState>,
) -> Answer<Bytes> {
    let engine = &frontend.engine;
    let mut rate = 0.0;
    for topic in BTreeSet::from_iter(queues.iter().map(|state| &state.queue.topic)) {
        let flow = Flow::Consumed(Some((group.to_owned(), topic.clone())));
        rate +=
            engine.call(LeaderCall::RateHistory, flow).await?.per_second(Duration::from_secs(60));
    }
    let rows = queues.into_iter().map(|state| {
        let row = json!({
            "brokerOffset": state.bounds.end,
            "consumerOffset": state.offset,
            "pullOffset": state.offset,
            "lastTimestamp": state.stored_ms.unwrap_or(0),
        });
        (frontend.message_queue(state.queue), row)
    });
    Ok(offset_table(rows, Some(("consumeTps", rate))))
}

pub(super) async fn reset(frontend: &Frontend, request: &Command) -> Response {
    let engine = &frontend.engine;
    let fields = &request.fields;
    // A negative number stands for one that is not given. A negative time means the queue's end.
    let given = |key| fields.optional::<i64>(key).map(|number| u64::try_from(number?).ok());
    let topic = fields.text("topic")?;
    let time_ms = u64::try_from(fields.required::<i64>("timestamp")?).ok();
    let number = given("queueId")?;
    let offset = given("offset")?;
    let mut offsets = Vec::new();
    for state in engine.queues(topic.to_owned()).await? {
        let own = state.queue.number;
        let bounds = state.bounds;
        offsets.push(match (number, offset, time_ms) {
            (Some(number), ..) if number != u64::from(own) => continue,
            (Some(_), Some(offset), _) if (bounds.start..=bounds.end).contains(&offset) => {
                (own, offset)
            }
            (Some(_), Some(offset), _) => {
                return Err(Refusal::Invalid(format!(
                    "the offset {offset} is not from {} to {}",
                    bounds.start, bounds.end
                ))
                .into());
            }
            (.., Some(time_ms)) => (own, engine.offset_at_time(state.queue, time_ms).await?),
            (.., None) => (own, bounds.end),
        });
    }
    if let Some(number) = number.filter(|_| offsets.is_empty()) {
        return Err(Refusal::Invalid(format!("the topic {topic} has no queue {number}")).into());
    }
    // The tools send `isForce` false along with a single queue, whichever way it is to move.
    let may_skip = number.is_some() || fields.flag("isForce")?.unwrap_or(true);
    let reset = OffsetReset {
        group: fields.required("group")?,
        topic: topic.to_owned(),
        offsets,
        may_skip,
    };
    let row = |(number, offset)| {
        (frontend.message_queue(Queue { topic: topic.to_owned(), number }), offset)
    };
    Ok(Command::success().body(offset_table(
        engine.call(LeaderCall::ResetOffsets, reset).await?.into_iter().map(row),
        None,
    )))
}

fn connections(locations: Vec<(String, ClientLocation)>) -> Vec<Value> {
    let describe = |(client, location): (String, ClientLocation)| {
        let Origin { address, language, version } = location.origin?;
        Some(
            json!({"clientId": client, "clientAddr": address, "language": language, "version": version}),
        )
    };
    locations.into_iter().filter_map(describe).collect()
}

pub(super) async fn consumers(frontend: &Frontend, request: &Command) -> Response {
    let name = request.fields.text("consumerGroup")?;
    let connections =
        connections(frontend.engine.call(LeaderCall::Consumers, name.to_owned()).await?);
    let members =
        frontend.engine.group(name, |group| group.members.clone()).await?.unwrap_or_default();
    let Some(member) = members.values().next().filter(|_| !connections.is_empty()) else {
        return Err(Failure::new(
            response::CONSUMER_NOT_ONLINE,
            format!("the group {name:?} has no consumer online"),
        ));
    };
    // Of two subscriptions to a topic, the newer stands.
    let mut subscriptions: Vec<_> =
        members.values().flat_map(|member| &member.subscriptions).collect();
    subscriptions.sort_by_key(|subscription| subscription.version);
    json(&json!({
        "connectionSet": connections,
        "subscriptionTable": BTreeMap::from_iter(subscriptions.into_iter().map(|it| (&it.topic, subscription(it)))),
        "consumeType": if member.polls { "CONSUME_ACTIVELY" } else { "CONSUME_PASSIVELY" },
        "messageModel": if member.broadcast { "BROADCASTING" } else { "CLUSTERING" },
        "consumeFromWhere": match (member.starts_at_time, member.starts_at_first) {
            (true, _) => "CONSUME_FROM_TIMESTAMP",
            (_, true) => "CONSUME_FROM_FIRST_OFFSET",
            _ => "CONSUME_FROM_LAST_OFFSET",
        },
    }))
}

fn subscription(Subscription { topic, language, expression, version }: &Subscription) -> Value {
    let is_sql = Filter::is_sql(language);
    json!({
        "topic": topic,
        "subString": expression,
        "expressionType": if is_sql { "SQL92" } else { "TAG" },
        "tagsSet": Vec::from_iter(Filter::tags(expression).filter(|_| !is_sql)),
        "subVersion": version,
    })
}

pub(super) async fn producers(frontend: &Frontend, request: &Command) -> Response {
    let name = request.fields.text("producerGroup")?;
    match connections(frontend.engine.call(LeaderCall::Producers, name.to_owned()).await?) {
        none if none.is_empty() => {
            Err(Refusal::NotFound(format!("the group {name:?} has no producer online")).into())
        }
        connections => json(&json!({"connectionSet": connections})),
    }
}

pub(super) async fn all_producers(frontend: &Frontend) -> Response {
    super::broker::check_leader_knows(frontend, "the list of all producers").await?;
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for producer in frontend.engine.call(LeaderCall::AllProducers, ()).await? {
        let Some(Origin { address, language, version }) = producer.location.origin else {
            continue;
        };
        let row = json!({
            "clientId": producer.client,
            "remoteIP": address,
            "language": language,
            "version": version,
            "lastUpdateTimestamp": now_ms().saturating_sub(producer.silence.as_millis() as u64),
        });
        for group in producer.groups {
            by_group.entry(group).or_default().push(row.clone());
        }
    }
    json(&json!({"data": by_group}))
}

/// Passes a request to the consumer that it names, and its response back untouched.
pub(super) async fn call_consumer(frontend: &Frontend, request: Command) -> Response {
    let group = request.fields.required("consumerGroup")?;
    let client = request.fields.required("clientId")?;
    let consumer = Consumer { group, client };
    let name = format!("the consumer {:?} of the group {:?}", consumer.client, consumer.group);
    let mut call = Command::request(request.code).body(request.body);
    for (key, value) in request.fields.iter().filter(|(key, _)| !CREDENTIALS.contains(key)) {
        call.fields.push_text(key, value);
    }
    frontend
        .ask_client(frontend.engine.call(LeaderCall::LocateConsumer, consumer).await?, &call, &name)
        .await
}
