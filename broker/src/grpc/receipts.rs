//! What a consumer does with a message's receipt handle. A handle stays the same when the message's
//! invisible time changes, and any replica of any shard takes it.

use tminus_engine::api::{AckAction, AckOutcome, Answer, GroupTopic, MAX_HIDE_MS, Refusal};
use tminus_protocol::grpc::*;

use super::caller::Caller;
use super::failure::{Failure, Handled};
use crate::shards::receipts::{self, ALREADY_ACKED, MAX_ACKS, SUPERSEDED};

fn invalid(cause: &str) -> Failure {
    Failure::new(code::INVALID_RECEIPT_HANDLE, cause)
}

/// The status for one ack action's answer. Push consumers repeat a call for ever, unless it succeeds or
/// its handle is invalid.
fn status(action: AckAction, answer: Answer<AckOutcome>) -> Status {
    match (answer, action) {
        (Ok(AckOutcome::Done), _) | (Ok(AckOutcome::Absent), AckAction::Ack) => Status::ok(),
        // Push consumers repeat a dead-lettering whatever the error. The message is dealt with, or
        // will be delivered again.
        (Ok(_) | Err(Refusal::NotFound(_)), AckAction::DeadLetter) => Status::ok(),
        (Ok(AckOutcome::Absent), _) => invalid(ALREADY_ACKED).0,
        (Ok(AckOutcome::Superseded), _) => invalid(SUPERSEDED).0,
        (Err(refusal @ (Refusal::NotFound(_) | Refusal::IllegalMessage(_))), _) => {
            invalid(&refusal.to_string()).0
        }
        (Err(refusal), _) => Failure::from(refusal).0,
    }
}

/// Applies an ack action to each receipt handle, on the handle's own shard, and returns one status for each.
async fn acknowledge(
    caller: &Caller,
    group_topic: &GroupTopic,
    handles: &[&str],
    action: AckAction,
) -> Vec<Status> {
    let answers =
        caller.frontend.shared.shards.acknowledge_each(group_topic, handles, action).await;
    let settled = handles.iter().zip(&answers).filter(|(_, answer)| answer.is_ok());
    for (shard, receipt) in settled.filter_map(|(handle, _)| receipts::read(handle)) {
        caller.client.held.let_go(shard, group_topic, [receipt].into_iter());
    }
    answers.into_iter().map(|answer| status(action, answer)).collect()
}

pub(super) async fn ack(caller: Caller, request: AckRequest) -> Handled<AckResponse> {
    let group_topic = caller.group_topic(request.group, request.topic)?;
    if !(1..=MAX_ACKS).contains(&request.entries.len()) {
        return Err(Failure::new(
            code::BAD_REQUEST,
            format!("an acknowledgement has 1 to {MAX_ACKS} entries"),
        ));
    }
    let handles = Vec::from_iter(request.entries.iter().map(|entry| &*entry.receipt_handle));
    let statuses = acknowledge(&caller, &group_topic, &handles, AckAction::Ack).await;
    // The first failure stands for the whole call, since Java takes the code for mixed results as a success.
    let status = statuses.iter().find(|status| status.code != code::OK).cloned();
    let result = |(AckEntry { message_id, receipt_handle }, status)| AckResult {
        message_id,
        receipt_handle,
        status: Some(status),
    };
    Ok(AckResponse {
        status,
        entries: request.entries.into_iter().zip(statuses).map(result).collect(),
    })
}

pub(super) async fn change(caller: Caller, request: ChangeRequest) -> Handled<ChangeResponse> {
    let ChangeRequest { group, topic, receipt_handle, invisible_duration, suspend } = request;
    let change = async {
        let group_topic = caller.group_topic(group, topic)?;
        if suspend {
            return Err(invalid("suspending a message is not supported"));
        }
        let ms = invisible_duration.and_then(Time::ms).filter(|ms| *ms <= MAX_HIDE_MS);
        let ms = ms.ok_or_else(|| {
            Failure::new(
                code::ILLEGAL_INVISIBLE_TIME,
                "the invisible time must be from 0 to 366 days",
            )
        })?;
        Ok(acknowledge(&caller, &group_topic, &[&receipt_handle], AckAction::HideMs(ms))
            .await
            .remove(0))
    };
    // The handle is always returned, since Java and Python keep the one in the answer, even if that is an error.
    Ok(ChangeResponse {
        status: Some(change.await.unwrap_or_else(|Failure(status)| status)),
        receipt_handle,
    })
}

pub(super) async fn dead_letter(caller: Caller, request: DeadLetterRequest) -> Handled<Done> {
    let group_topic = caller.group_topic(request.group, request.topic)?;
    Ok(Done {
        status: acknowledge(
            &caller,
            &group_topic,
            &[&request.receipt_handle],
            AckAction::DeadLetter,
        )
        .await
        .pop(),
    })
}
