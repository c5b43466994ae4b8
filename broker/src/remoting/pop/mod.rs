//! POP: consuming by lease over remoting, on the leases that gRPC's receives use.
//!
//! This folder may import the rest of `remoting`, and whatever that may. Start here, at [`pop`].
//! `assignments.rs` tells a consumer to pop or to pull, `handle.rs` has the form of a receipt handle, and
//! `acks.rs` has what a consumer does with one.

pub(super) mod acks;
pub(super) mod assignments;
mod handle;

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_engine::api::{
    AckAction, Delivery, FilterText, GroupTopic, LeaseAcks, ReadCall, ReceiptHandle, Receive,
    Refusal,
};
use tminus_protocol::codes::response;
use tminus_protocol::message::{COMPRESSION_FLAGS, Message, set_store_host};
use tminus_protocol::names::RETRY_PREFIX;
use tminus_protocol::properties::{self, POP_CK};
use tminus_protocol::{Command, FieldError, sql};
use tokio::time::Instant;
use tracing::warn;

use self::assignments::ALL_QUEUES;
use super::client::Client;
use super::{Failure, Frontend, Response, auth, go_away, heeds_go_away, now_ms};
use crate::admission::budget::OVER_BUDGET;
use crate::admission::permits::NO_PERMIT;
use crate::service::waiting::Wait;

/// The most messages that one pop asks for, as on Apache.
const MAX_MESSAGES: usize = 32;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A shorter invisible time would be over before the message could be acknowledged.
const INVISIBLE_MS: std::ops::RangeInclusive<u64> = 1000..=12 * 3600 * 1000;
/// The `initMode` of a consumer that starts at the oldest message.
const FROM_FIRST: i32 = 0;

fn invalid(remark: impl ToString) -> Failure {
    Failure::new(response::INVALID_PARAMETER, remark)
}

fn group_topic(request: &Command) -> Result<GroupTopic, FieldError> {
    let fields = &request.fields;
    Ok(GroupTopic { group: fields.required("consumerGroup")?, topic: fields.required("topic")? })
}

/// Leases this shard's next messages. `has_permit` says whether the pop has a memory permit, and so may wait.
pub(super) async fn pop(
    frontend: &Frontend,
    client: &Client,
    request: &Command,
    has_permit: bool,
) -> Response {
    let Frontend { engine, shared, .. } = frontend;
    let receive = parse(request)?;
    check(frontend, request, &receive.group_topic).await?;
    let asked_ms = request.fields.optional::<i64>("pollTime")?.unwrap_or(0).max(0) as u64;
    let hold = Duration::from_millis(if has_permit { asked_ms } else { 0 }).min(LONGEST_WAIT);
    let ask = || async {
        if frontend.answers.is_pressed() {
            return Err(shared.pushbacks.busy(OVER_BUDGET));
        }
        // The time is taken before the grant, so that the client never counts on a lease that has ended.
        let pop_ms = now_ms();
        Ok((pop_ms, engine.receive(receive.clone(), || client.disk_reads.acquire()).await?))
    };
    let wait =
        Wait { until: Instant::now() + hold, stopping: &client.leaving, asks_other_shards: false };
    match shared.receives.wait(engine, &receive, wait, ask).await? {
        Some((pop_ms, deliveries)) => {
            deliver(frontend, client, request, &receive, pop_ms, deliveries).await
        }
        // After "nothing yet" the client pops again at once. After an error it pauses.
        None if frontend.stopping.is_cancelled() && heeds_go_away(request) => Err(go_away()),
        None if frontend.stopping.is_cancelled() => Err(Refusal::Closing.into()),
        None if asked_ms > 0 && !has_permit => Err(shared.pushbacks.busy(NO_PERMIT).into()),
        None => Ok(answer(response::POLLING_TIMEOUT, &receive, now_ms())),
    }
}

fn parse(request: &Command) -> Result<Receive, Failure> {
    let fields = &request.fields;
    if fields.optional("queueId")?.unwrap_or(ALL_QUEUES) > ALL_QUEUES {
        return Err(invalid("a pop takes from all of a topic's queues, so its queueId must be -1"));
    }
    let count = fields.required("maxMsgNums")?;
    if !(1..=MAX_MESSAGES).contains(&count) {
        return Err(invalid(format!("a pop asks for 1 to {MAX_MESSAGES} messages")));
    }
    let invisible_ms = fields.required("invisibleTime")?;
    if !INVISIBLE_MS.contains(&invisible_ms) {
        return Err(invalid("the invisible time must be from 1 s to 12 h"));
    }
    let [language, expression] = match fields.get("exp").filter(|it| !it.trim().is_empty()) {
        Some(expression) => [fields.get("expType").unwrap_or("TAG"), expression],
        None => ["TAG", "*"],
    };
    if expression.len() > sql::MAX_BYTES {
        return Err(
            Refusal::BadFilter(format!("a filter can have {} bytes", sql::MAX_BYTES)).into()
        );
    }
    Ok(Receive {
        group_topic: group_topic(request)?,
        count,
        invisible_ms,
        renews: false,
        filter: FilterText { language: language.to_owned(), expression: expression.to_owned() },
        starts_at_first: fields.optional("initMode")? == Some(FROM_FIRST),
    })
}

/// Checks that the topic can be popped, and in order if the request asks for that.
async fn check(
    frontend: &Frontend,
    request: &Command,
    GroupTopic { group, topic }: &GroupTopic,
) -> Result<(), Failure> {
    let engine = &frontend.engine;
    if topic.starts_with(RETRY_PREFIX) {
        return Err(invalid(
            "a retry topic cannot be popped; its messages come with their topic's",
        ));
    }
    if engine.call(ReadCall::Topic, topic.clone()).await?.is_none() {
        return Err(Refusal::NoTopic(topic.clone()).into());
    }
    if request.fields.flag("order")? == Some(true)
        && engine.group(group, |group| group.settings.ordered).await? != Some(true)
    {
        return Err(invalid(
            "order is a setting of the group; set it with `updateSubGroup -o true`",
        ));
    }
    Ok(())
}

/// Answers with leased messages. If the client may not have them now, they are given back.
async fn deliver(
    frontend: &Frontend,
    client: &Client,
    request: &Command,
    receive: &Receive,
    pop_ms: u64,
    deliveries: Vec<Delivery>,
) -> Response {
    let mut share = frontend.answers.share();
    let admitted = if client.leaving.is_cancelled() {
        Err(Refusal::Closing.into())
    } else if !share.try_set(deliveries.iter().map(|it| it.message.len()).sum()) {
        Err(frontend.shared.pushbacks.busy(OVER_BUDGET).into())
    } else {
        // The user may have lost the right while the pop waited.
        auth::check(frontend, client, request).await
    };
    if let Err(failure) = admitted {
        let receipts = deliveries.iter().map(|it| it.receipt).collect();
        withhold(frontend, receive, receipts, AckAction::GiveBack).await;
        return Err(failure);
    }
    let mut body = Vec::new();
    let mut offsets = BTreeMap::<u32, Vec<String>>::new();
    let mut too_large = Vec::new();
    for Delivery { receipt, attempt, message } in deliveries {
        let message = Message::decode(&mut &message[..])?;
        let until_ms = pop_ms + receive.invisible_ms;
        let mut text = message.properties.to_owned();
        let handle = handle::write(receipt, until_ms, &frontend.config.broker_name);
        properties::set(&mut text, POP_CK, handle);
        if text.len() > properties::MAX_BYTES {
            let (group, id) = (&receive.group_topic.group, message.log_offset);
            warn!(
                group,
                id,
                "a message goes to the dead letters: its properties leave no room for a receipt handle"
            );
            too_large.push(receipt);
            continue;
        }
        offsets.entry(message.queue_id).or_default().push(message.queue_offset.to_string());
        let popped = Message {
            topic: &receive.group_topic.topic,
            // The engine has expanded the body.
            sys_flag: message.sys_flag & !COMPRESSION_FLAGS,
            reconsume_times: attempt.saturating_sub(1).try_into().unwrap_or(i32::MAX),
            properties: &text,
            ..message
        };
        popped.encode(&mut body);
    }
    withhold(frontend, receive, too_large, AckAction::DeadLetter).await;
    if body.is_empty() {
        return Ok(answer(response::POLLING_TIMEOUT, receive, pop_ms));
    }
    set_store_host(&mut body, client.store_host);
    // Without these two lists the client would overwrite the messages' receipt handles with its own.
    let list = |part: fn(&[String]) -> String| {
        let of_queue = |(queue, offsets): (&u32, &Vec<_>)| format!("0 {queue} {}", part(offsets));
        Vec::from_iter(offsets.iter().map(of_queue)).join(";")
    };
    Ok(answer(response::SUCCESS, receive, pop_ms)
        .field("startOffsetInfo", list(|offsets| offsets[0].clone()))
        .field("msgOffsetInfo", list(|offsets| offsets.join(",")))
        .body(body))
}

/// Ends the leases of messages that the client does not get. If that fails, the leases run out.
async fn withhold(
    frontend: &Frontend,
    receive: &Receive,
    receipts: Vec<ReceiptHandle>,
    action: AckAction,
) {
    if !receipts.is_empty() {
        let actions = receipts.into_iter().map(|receipt| (receipt, action)).collect();
        let acks = LeaseAcks::new(receive.group_topic.clone(), actions);
        let _ = frontend.engine.acknowledge(acks).await;
    }
}

/// An answer with the fields that the client needs in each. It makes no use of the last two.
fn answer(code: i32, receive: &Receive, pop_ms: u64) -> Command {
    Command::response(code)
        .field("popTime", pop_ms)
        .field("invisibleTime", receive.invisible_ms)
        .field("reviveQid", 0)
        .field("restNum", 0)
}
