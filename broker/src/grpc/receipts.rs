//! What a consumer does with a message's receipt handle. A handle stays the same when the message's
//! invisible time changes, and any replica of any shard takes it.

use std::collections::BTreeMap;

use tminus_engine::api::{
    AckAction, AckOutcome, Answer, GroupTopic, LeaseAcks, MAX_HIDE_MS, ReceiptHandle, Refusal,
};
use tminus_protocol::grpc::*;

use super::caller::Caller;
use super::failure::{Failure, Handled};

pub(super) const MAX_INVISIBLE_MS: u64 = 12 * 3600 * 1000;
const MAX_ENTRIES: usize = 1024;

pub(super) fn handle(shard: &str, receipt: ReceiptHandle) -> String {
    format!("{receipt}@{shard}")
}

fn invalid(cause: &str) -> Failure {
    Failure::new(code::INVALID_RECEIPT_HANDLE, cause)
}

fn read(handle: &str) -> Handled<(&str, ReceiptHandle)> {
    let parts =
        handle.split_once('@').and_then(|(receipt, shard)| Some((shard, receipt.parse().ok()?)));
    parts.ok_or_else(|| invalid("the receipt handle is malformed, or was not issued by Tminus"))
}

/// The status for one ack action's answer. Push consumers repeat a call for ever, unless it succeeds or
/// its handle is invalid.
fn status(action: AckAction, answer: Answer<AckOutcome>) -> Status {
    match (answer, action) {
        (Ok(AckOutcome::Done), _) | (Ok(AckOutcome::Absent), AckAction::Ack) => Status::ok(),
        // Push consumers repeat a dead-lettering whatever the error. The message is dealt with, or
        // will be delivered again.
        (Ok(_) | Err(Refusal::NotFound(_)), AckAction::DeadLetter) => Status::ok(),
        (Ok(AckOutcome::Absent), _) => invalid("the message has been acknowledged already").0,
        (Ok(AckOutcome::Superseded), _) => {
            invalid("the invisible time ran out, and the message has been offered again").0
        }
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
    let mut statuses = vec![Status::default(); handles.len()];
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for (at, handle) in handles.iter().enumerate() {
        match read(handle) {
            Ok((shard, receipt)) => by_shard.entry(shard).or_default().push((at, receipt)),
            Err(Failure(status)) => statuses[at] = status,
        }
    }
    for (shard, receipts) in by_shard {
        let actions = receipts.iter().map(|(_, receipt)| (*receipt, action)).collect();
        let answers = caller
            .frontend
            .shared
            .shards
            .acknowledge(shard, LeaseAcks::new(group_topic.clone(), actions))
            .await;
        let answers = answers.unwrap_or_else(|refusal| vec![Err(refusal); receipts.len()]);
        let settled = receipts.iter().zip(&answers).filter(|(_, answer)| answer.is_ok());
        caller.client.held.let_go(shard, group_topic, settled.map(|((_, receipt), _)| *receipt));
        for ((at, _), answer) in receipts.into_iter().zip(answers) {
            statuses[at] = status(action, answer);
        }
    }
    statuses
}

pub(super) async fn ack(caller: Caller, request: AckRequest) -> Handled<AckResponse> {
    let group_topic = caller.group_topic(request.group, request.topic)?;
    if !(1..=MAX_ENTRIES).contains(&request.entries.len()) {
        return Err(Failure::new(
            code::BAD_REQUEST,
            format!("an acknowledgement has 1 to {MAX_ENTRIES} entries"),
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
