//! Consuming by lease: receiving, acknowledging, and changing the invisible time.

use axum::body::Body;
use serde::{Deserialize, Serialize};
use tminus_engine::api::{
    AckAction, AckOutcome, Delivery, FilterText, GroupTopic, MAX_HIDE_MS, Receive, Refusal,
};
use tminus_protocol::{names, sql};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::call::{Call, topic_name};
use super::failure::{Code, Failure, Handled};
use super::message::Message;
use super::values::{Duration, Few, at_most_one};
use crate::admission::permits::{NO_PERMIT, PermitKind};
use crate::service::waiting::Wait;
use crate::shards::receipts::{
    self, ALREADY_ACKED, INVISIBLE_MS, LONGEST_WAIT, MAX_ACKS, MAX_RECEIVED, SUPERSEDED,
};
use crate::users::Permission;

const DEFAULT_INVISIBLE_MS: u64 = 30_000;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(examples(json!({"topic": "orders", "max": 10})))]
struct ReceiveRequest {
    #[schema(examples("orders"))]
    topic: String,
    /// The most messages to receive. By default, 1.
    #[schema(minimum = 1, maximum = 32)]
    max: Option<usize>,
    /// How long to wait for a message, up to `30s`. By default, not at all.
    #[schema(value_type = Option<String>, examples("10ms"))]
    wait: Option<Duration>,
    /// How long the messages are hidden from the rest of the group, from `1s` to `12h`. By default, `30s`.
    invisible: Option<Duration>,
    /// A tag filter, such as `paid || shipped`.
    tags: Option<String>,
    /// An SQL92 filter, in place of `tags`.
    sql: Option<String>,
    /// Whether a new group starts at the oldest message, however old that is.
    from_start: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct ReceivedMessages {
    /// Empty if the wait ended with no message.
    messages: Vec<Received>,
}

#[derive(Serialize, ToSchema)]
struct Received {
    /// The receipt handle, by which to acknowledge this delivery.
    receipt: String,
    /// The number of this delivery, counted from 1.
    attempt: u32,
    #[serde(flatten)]
    message: Message,
}

/// Receive messages
///
/// Each message comes again after its invisible time, unless it is acknowledged.
#[utoipa::path(
    post, path = "/v1/groups/{group}/receive", tag = "Groups", operation_id = "receive",
    params(("group" = String, Path, example = "shop")), request_body = ReceiveRequest,
    responses((status = 200, description = "The leased messages.", body = ReceivedMessages), Failure),
)]
pub async fn receive(call: Call, body: Body) -> Handled {
    let (request, room) = call.json::<ReceiveRequest>(body).await?;
    let wait = std::time::Duration::from_millis(request.wait.map_or(0, |Duration(ms)| ms));
    if wait > LONGEST_WAIT {
        return Err(Failure::invalid("wait", "a receive can wait for 30 s at most"));
    }
    let receive = request.check(&call)?;
    call.check_room_to_answer()?;
    let shared = &call.site.shared;
    // A receive takes a memory permit in place of its share of the budget.
    let _permit = shared.permits.take(PermitKind::Receive).ok_or_else(|| call.busy(NO_PERMIT))?;
    drop(room);
    let stopping = &call.api.acceptor.stopping;
    let asks_other_shards = shared.shards.are_several();
    let wait = Wait { until: Instant::now() + wait, stopping, asks_other_shards };
    call.api.members.note(&shared.shards, &receive, call.connection.address).await?;
    let ask = || async {
        // The caller may have lost a right while it waited.
        check_rights(&call, &receive.group_topic)?;
        Ok::<_, Failure>(shared.shards.receive(&receive, || call.api.flow.turn_to_read()).await?)
    };
    let received = shared.receives.wait(&shared.engine, &receive, wait, ask).await?;
    // Receives pass over a shard that is down, so "nothing" is true only if all are up.
    if received.is_none() && asks_other_shards && !stopping.is_cancelled() {
        shared.shards.check_all_answer().await?;
    }
    let (shard, deliveries) = received.unwrap_or_default();
    let show = |Delivery { receipt, attempt, message }| {
        let receipt = receipts::handle(&shard, receipt);
        Ok(Received { receipt, attempt, message: Message::decode(&message)? })
    };
    call.answer(ReceivedMessages {
        messages: deliveries.into_iter().map(show).collect::<Handled<_>>()?,
    })
}

impl ReceiveRequest {
    fn check(self, call: &Call) -> Handled<Receive> {
        let group_topic = group_topic(call, &self.topic)?;
        let count = self.max.unwrap_or(1);
        if !(1..=MAX_RECEIVED).contains(&count) {
            return Err(Failure::invalid("max", format!("this must be from 1 to {MAX_RECEIVED}")));
        }
        let invisible_ms = self.invisible.map_or(DEFAULT_INVISIBLE_MS, |Duration(ms)| ms);
        if !INVISIBLE_MS.contains(&invisible_ms) {
            return Err(Failure::invalid(
                "invisible",
                "the invisible time must be from 1 s to 12 h",
            ));
        }
        let field = at_most_one(&[("tags", self.tags.is_some()), ("sql", self.sql.is_some())])?;
        let field = field.unwrap_or("tags");
        let language = if self.sql.is_some() { "SQL92" } else { "TAG" }.to_owned();
        let expression = self.sql.or(self.tags).unwrap_or_else(|| "*".to_owned());
        if expression.len() > sql::MAX_BYTES {
            return Err(Failure::invalid(
                field,
                format!("a filter can have {} bytes", sql::MAX_BYTES),
            ));
        }
        let filter = FilterText { language, expression };
        filter.parse().map_err(|cause| Failure::invalid(field, cause))?;
        let starts_at_first = self.from_start.unwrap_or_default();
        Ok(Receive { group_topic, count, invisible_ms, renews: false, filter, starts_at_first })
    }
}

/// Checks the names of the call's group and of a topic, and that the caller may consume the topic as that group.
fn group_topic(call: &Call, topic: &str) -> Handled<GroupTopic> {
    let group_topic = GroupTopic { group: call.group()?, topic: topic_name(topic)? };
    if names::lease_retry_source(&group_topic.topic).is_some() {
        let cause = "a group receives its retries from the topic that they were sent to";
        return Err(Failure::invalid("topic", cause));
    }
    check_rights(call, &group_topic).map(|()| group_topic)
}

fn check_rights(call: &Call, GroupTopic { group, topic }: &GroupTopic) -> Handled<()> {
    call.check(Permission::Join(group))?;
    call.check(Permission::Subscribe(topic))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AckRequest {
    #[schema(examples("orders"))]
    topic: String,
    #[schema(value_type = Vec<String>, max_items = 1024)]
    receipts: Few<String, MAX_ACKS>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HideRequest {
    #[schema(examples("orders"))]
    topic: String,
    #[schema(value_type = Vec<String>, max_items = 1024)]
    receipts: Few<String, MAX_ACKS>,
    /// How long from now the messages stay hidden, from `0s` to `366d`.
    invisible: Duration,
}

#[derive(Serialize, ToSchema)]
struct Done {
    count: usize,
}

/// Acknowledge messages
///
/// Each receipt is tried. If one fails, the call fails and names it, and the others have still taken effect.
#[utoipa::path(
    post, path = "/v1/groups/{group}/ack", tag = "Groups", operation_id = "ack",
    params(("group" = String, Path, example = "shop")), request_body = AckRequest,
    responses((status = 200, description = "The group is done with the messages.", body = Done), Failure),
)]
pub async fn ack(call: Call, body: Body) -> Handled {
    let (AckRequest { topic, receipts: Few(receipts) }, _room) = call.json(body).await?;
    apply(&call, &topic, &receipts, AckAction::Ack).await
}

/// Change messages' invisible time
///
/// A consumer can take longer over a message in this way, or choose when it comes again. Receipts stay the same.
#[utoipa::path(
    post, path = "/v1/groups/{group}/hide", tag = "Groups", operation_id = "hide",
    params(("group" = String, Path, example = "shop")), request_body = HideRequest,
    responses((status = 200, description = "The messages have their new time.", body = Done), Failure),
)]
pub async fn hide(call: Call, body: Body) -> Handled {
    let (HideRequest { topic, receipts: Few(receipts), invisible: Duration(ms) }, _room) =
        call.json(body).await?;
    if ms > MAX_HIDE_MS {
        return Err(Failure::invalid("invisible", "the invisible time must be from 0 to 366 days"));
    }
    apply(&call, &topic, &receipts, AckAction::HideMs(ms)).await
}

async fn apply(call: &Call, topic: &str, receipts: &[String], action: AckAction) -> Handled {
    let group_topic = group_topic(call, topic)?;
    let handles = Vec::from_iter(receipts.iter().map(|handle| handle.trim()));
    let answers = call.shards().acknowledge_each(&group_topic, &handles, action).await;
    let failures = answers.into_iter().enumerate().filter_map(|(at, answer)| {
        let failure = match (answer, action) {
            (Ok(AckOutcome::Done), _) | (Ok(AckOutcome::Absent), AckAction::Ack) => return None,
            (Ok(AckOutcome::Absent), _) => Failure::new(Code::TooLate, ALREADY_ACKED),
            (Ok(AckOutcome::Superseded), _) => Failure::new(Code::TooLate, SUPERSEDED),
            (Err(refusal @ (Refusal::NoTopic(_) | Refusal::NoGroup(_))), _) => {
                return Some(refusal.into());
            }
            (Err(refusal), _) => refusal.into(),
        };
        Some(failure.of(&format!("receipts[{at}]")))
    });
    // A failure that a retry can mend comes first, or the caller would not know to try again.
    let is_final =
        |it: &Failure| !matches!(it.code, Code::Busy | Code::Unavailable | Code::InDoubt);
    failures.min_by_key(is_final).map_or_else(|| call.answer(Done { count: handles.len() }), Err)
}
