//! What a consumer does with a popped message's receipt handle: acknowledging, and changing the invisible time.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tminus_engine::api::{
    AckAction, AckOutcome, GroupTopic, LeaseAcks, MAX_HIDE_MS, ReadCall, ReceiptHandle, Refusal,
};
use tminus_protocol::Command;
use tminus_protocol::bodies::{AckRun, BatchAck};
use tminus_protocol::codes::response;

use super::handle::{self, Stamp};
use super::{group_topic, invalid};
use crate::remoting::{Failure, Frontend, Response, now_ms, unsupported};

const MAX_IN_BATCH: usize = 1024;

fn foreign_handle() -> Failure {
    invalid("the receipt handle is malformed, or was not issued by Tminus")
}

fn read_handle(request: &Command) -> Result<(ReceiptHandle, &str), Failure> {
    handle::read(request.fields.text("extraInfo")?).ok_or_else(foreign_handle)
}

pub async fn ack(frontend: &Frontend, request: &Command) -> Response {
    unsupported::check_lite_topic(request)?;
    let (receipt, shard) = read_handle(request)?;
    apply(frontend, shard, group_topic(request)?, &[receipt], AckAction::Ack).await?;
    Ok(Command::success())
}

pub async fn ack_batch(frontend: &Frontend, request: &Command) -> Response {
    let BatchAck { broker_name, acks } = serde_json::from_slice(&request.body)?;
    let shard = broker_name.as_ref().unwrap_or(&frontend.config.broker_name);
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    let mut count = 0;
    for run in acks {
        let receipts = receipts(&run, MAX_IN_BATCH + 1 - count)?;
        count += receipts.len();
        if count > MAX_IN_BATCH {
            break;
        }
        if !receipts.is_empty() {
            by_topic.entry((run.group, run.topic)).or_default().extend(receipts);
        }
    }
    if !(1..=MAX_IN_BATCH).contains(&count) {
        return Err(invalid(format!("an acknowledgement has 1 to {MAX_IN_BATCH} messages")));
    }
    // One lease that has ended must not keep the others from being acknowledged.
    let mut response = Ok(Command::success());
    for ((group, topic), receipts) in by_topic {
        let applied =
            apply(frontend, shard, GroupTopic { group, topic }, &receipts, AckAction::Ack);
        response = applied.await.and(response);
    }
    response
}

/// The first `most` receipt handles that a part of a batch stands for.
fn receipts(run: &AckRun, most: usize) -> Result<Vec<ReceiptHandle>, Failure> {
    let stamp = Stamp { pop_time: run.pop_time, invisible_time: 0, passed: run.passed };
    let bytes = STANDARD.decode(&run.bits).map_err(|_| foreign_handle())?;
    let steps = (0..bytes.len() * 8).filter(|at| bytes[at / 8] >> (at % 8) & 1 == 1);
    let receipt = |step| stamp.receipt(run.queue, run.start_offset.checked_add(step as u64)?);
    steps.take(most).map(receipt).collect::<Option<_>>().ok_or_else(foreign_handle)
}

/// Changes a message's invisible time. The client makes its new handle from the answer's fields.
pub async fn change(frontend: &Frontend, request: &Command) -> Response {
    let (receipt, shard) = read_handle(request)?;
    if request.fields.flag("suspend")? == Some(true) {
        return Err(invalid("suspending a message is not supported"));
    }
    let invisible_ms = u64::try_from(request.fields.required::<i64>("invisibleTime")?).ok();
    let invisible_ms = (invisible_ms.filter(|ms| *ms <= MAX_HIDE_MS))
        .ok_or_else(|| invalid("the invisible time must be from 0 to 366 days"))?;
    let stamp = Stamp::new(receipt, now_ms() + invisible_ms);
    let action = AckAction::HideMs(invisible_ms);
    apply(frontend, shard, group_topic(request)?, &[receipt], action).await?;
    Ok(Command::success()
        .field("popTime", stamp.pop_time)
        .field("invisibleTime", stamp.invisible_time)
        .field("reviveQid", stamp.passed))
}

/// Applies an ack action to each lease, on the shard that granted them, and fails if it does for any.
async fn apply(
    frontend: &Frontend,
    shard: &str,
    group_topic: GroupTopic,
    receipts: &[ReceiptHandle],
    action: AckAction,
) -> Result<(), Failure> {
    let topic = group_topic.topic.clone();
    let actions = receipts.iter().map(|receipt| (*receipt, action)).collect();
    let answers = frontend.shared.shards.acknowledge(shard, LeaseAcks::new(group_topic, actions));
    let outcomes = answers.await?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let ended = |remark| Err(Failure::new(response::NO_MESSAGE, remark));
    if outcomes.contains(&AckOutcome::Superseded) {
        return ended("the invisible time ran out, and the message has been offered again");
    }
    if !outcomes.contains(&AckOutcome::Absent) {
        return Ok(());
    }
    match frontend.engine.call(ReadCall::Topic, topic.clone()).await? {
        None => Err(Refusal::NoTopic(topic).into()),
        Some(_) if action == AckAction::Ack => Ok(()),
        Some(_) => ended("the message has been acknowledged already"),
    }
}
