//! What consumers ask besides pulls: joining and leaving groups, offsets, locks, and sending
//! a failed message back.

use std::sync::Arc;

use tminus_engine::api::{
    Consumer, Filter, Heartbeat, LeaderCall, Lock, OffsetCommit, OffsetQuery, ProducerHeartbeat,
    Queue, Refusal, SessionCall,
};
use tminus_protocol::bodies::{
    self, CheckClient, ConsumerData, ConsumerList, LockBatch, Locked, to_json,
};
use tminus_protocol::codes::{request, response};
use tminus_protocol::message::Message;
use tminus_protocol::names::check_group;
use tminus_protocol::{Command, MessageId};
use tminus_store::metadata::{ConsumerInfo, Subscription};

use super::client::Client;
use super::pop::assignments::is_apaches_retry_topic;
use super::{Failure, Frontend, Response, auth, queue_of, retry};

const MAX_PRODUCER_GROUPS: usize = 256;

pub(super) async fn heartbeat(
    frontend: &Frontend,
    client: &Arc<Client>,
    request: &Command,
) -> Response {
    let mut body: bodies::Heartbeat = serde_json::from_slice(&request.body)?;
    if body.without_sub {
        // Tminus never offers such heartbeats, but a client remembers that Apache did at this address.
        return Ok(Command::success().field("IS_SUB_CHANGE", true));
    }
    // One refused group must not cost the client its place in the others.
    let mut refusal = None;
    body.consumer_data_set
        .retain_mut(|data| admit(client, data).map_err(|it| refusal = Some(it)).is_ok());
    client.introduce(request);
    let groups: Vec<_> = body
        .producer_data_set
        .into_iter()
        .map(|it| it.group_name)
        .filter(|name| check_group(name).is_ok())
        .take(MAX_PRODUCER_GROUPS)
        .collect();
    let old = std::mem::replace(&mut *client.producer_groups.lock(), groups.clone());
    // Both calls are made before either is awaited, so that neither waits for the other.
    let producer = (!groups.is_empty() || !old.is_empty()).then(|| {
        frontend.engine.call(
            SessionCall::ProducerHeartbeat,
            ProducerHeartbeat { session: client.clone(), client: body.client_id.clone(), groups },
        )
    });
    if !body.consumer_data_set.is_empty() {
        let groups = body.consumer_data_set.into_iter().map(consumer_info).collect();
        frontend
            .engine
            .call(
                SessionCall::Heartbeat,
                Heartbeat { session: client.clone(), client: body.client_id, groups },
            )
            .await?;
    }
    if let Some(producer) = producer {
        producer.await?;
    }
    refusal.map_or(Ok(Command::success()), Err)
}

/// Checks one of a heartbeat's groups, and drops the subscriptions that the client has added for Apache's sake.
fn admit(client: &Client, data: &mut ConsumerData) -> Result<(), Failure> {
    let ConsumerData { group_name, subscription_data_set: subscriptions, .. } = data;
    subscriptions.retain(|it| !is_apaches_retry_topic(group_name, &it.topic));
    if subscriptions.iter().any(|it| it.class_filter_mode) {
        let cause = "a filter cannot be a Java class; use tags or SQL92";
        return Err(Refusal::BadFilter(cause.to_owned()).into());
    }
    auth::may_join(client, data)
}

fn consumer_info(data: ConsumerData) -> (String, ConsumerInfo) {
    let broadcast = data.is_broadcast();
    let starts_at_time = data.starts_at_timestamp();
    let starts_at_first = data.starts_at_first();
    let polls = data.polls();
    let subscriptions = data.subscription_data_set.into_iter().map(|data| Subscription {
        version: data.version(),
        topic: data.topic,
        language: data.expression_type,
        expression: data.sub_string,
    });
    let subscriptions = subscriptions.collect();
    (
        data.group_name,
        ConsumerInfo {
            subscriptions,
            broadcast,
            starts_at_time,
            starts_at_first,
            polls,
            ..ConsumerInfo::default()
        },
    )
}

pub(super) async fn unregister(
    frontend: &Frontend,
    client: &Arc<Client>,
    request: &Command,
) -> Response {
    if let Some(group) = request.fields.get("producerGroup") {
        client.producer_groups.lock().retain(|name| name != group);
        let groups = client.producer_groups.lock().clone();
        frontend
            .engine
            .call(
                SessionCall::ProducerHeartbeat,
                ProducerHeartbeat {
                    session: client.clone(),
                    client: request.fields.required("clientID")?,
                    groups,
                },
            )
            .await?;
    }
    if let Some(group) = request.fields.optional("consumerGroup")? {
        frontend
            .engine
            .call(
                SessionCall::Leave,
                Consumer { group, client: request.fields.required("clientID")? },
            )
            .await?;
    }
    Ok(Command::success())
}

pub(super) fn check_filter(request: &Command) -> Response {
    let CheckClient { subscription_data: data } = serde_json::from_slice(&request.body)?;
    Filter::parse(&data.expression_type, &data.sub_string)?;
    Ok(Command::success())
}

pub(super) async fn members(frontend: &Frontend, request: &Command) -> Response {
    let group = request.fields.text("consumerGroup")?;
    let consumer_id_list = frontend.shared.shards.client_ids(group).await?;
    if consumer_id_list.is_empty() {
        if !frontend.config.auto_create_groups
            && frontend.engine.group(group, |_| ()).await?.is_none()
        {
            return Err(Refusal::NoGroup(group.to_owned()).into());
        }
        return Err(Refusal::NotFound(format!("the group {group:?} has no consumers")).into());
    }
    Ok(Command::success().body(to_json(&ConsumerList { consumer_id_list })))
}

pub(super) async fn query_offset(frontend: &Frontend, request: &Command) -> Response {
    let query = OffsetQuery {
        group: request.fields.required("consumerGroup")?,
        queue: queue_of(request)?,
        committed_only: request.fields.flag("setZeroIfNotFound")? == Some(false),
    };
    match frontend.engine.call(LeaderCall::QueryOffset, query).await? {
        Some(offset) => Ok(Command::success().field("offset", offset)),
        None => {
            Err(Failure::new(response::QUERY_NOT_FOUND, "the group has no offset in this queue"))
        }
    }
}

pub(super) async fn commit_offset(frontend: &Frontend, request: &Command) -> Response {
    let group = request.fields.required("consumerGroup")?;
    let offset = request.fields.required("commitOffset")?;
    frontend
        .engine
        .call(
            LeaderCall::CommitOffset,
            OffsetCommit { group, queue: queue_of(request)?, offset, wait: !request.is_one_way() },
        )
        .await?;
    Ok(Command::success())
}

/// Locks or unlocks queues for an orderly consumer.
pub(super) async fn lock(frontend: &Frontend, request: &Command) -> Response {
    let LockBatch { consumer_group: group, client_id: client, mq_set } =
        serde_json::from_slice(&request.body)?;
    let own = mq_set.into_iter().filter(|queue| queue.broker_name == frontend.config.broker_name);
    let queues = own.map(|queue| Queue { topic: queue.topic, number: queue.queue_id }).collect();
    let lock = Lock { consumer: Consumer { group, client }, queues };
    if request.code == request::UNLOCK_BATCH_MQ {
        frontend.engine.call(LeaderCall::Unlock, lock).await?;
        return Ok(Command::success());
    }
    let held = frontend
        .engine
        .call(LeaderCall::Lock, lock)
        .await?
        .into_iter()
        .map(|queue| frontend.message_queue(queue));
    Ok(Command::success().body(to_json(&Locked { held: held.collect() })))
}

pub(super) async fn send_back(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let group = request.fields.text("group")?;
    let offset = request.fields.required("offset")?;
    let level = request.fields.optional("delayLevel")?.unwrap_or(0);
    let max_retries = match request.fields.optional("maxReconsumeTimes")? {
        None => frontend.engine.group(group, |group| group.settings.max_retries).await?.flatten(),
        given => given,
    };
    let _permit = client.disk_reads.acquire().await;
    let bytes = frontend.engine.message(offset).await?;
    let message = Message::decode(&mut &bytes[..])?;
    let id = &MessageId { host: client.store_host, offset }.to_string();
    frontend
        .engine
        .send(retry::send_back(&retry::FailedMessage { group, message, id, level, max_retries }))
        .await?;
    Ok(Command::success())
}
