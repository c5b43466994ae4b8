//! What a consumer does with a message's receipt handle. A handle stays the same when the message's
//! invisible time changes, and any replica of any shard takes it.

use std::collections::BTreeMap;

use tminus_engine::api::{Answer, Feed, Refusal, Settle, Settled, Ticket, Verdict};
use tminus_protocol::grpc::*;

use super::caller::Caller;
use super::failure::{Failure, Handled};

pub(super) const MAX_INVISIBLE_MS: u64 = 12 * 3600 * 1000;
/// A push consumer's retry is a change too, and a level can be this long.
const MAX_CHANGE_MS: u64 = 366 * tminus_protocol::duration::DAY_MS;
const MAX_ENTRIES: usize = 1024;

pub(super) fn handle(shard: &str, ticket: Ticket) -> String {
    format!("{ticket}@{shard}")
}

fn invalid(cause: &str) -> Failure {
    Failure::new(code::INVALID_RECEIPT_HANDLE, cause)
}

fn read(handle: &str) -> Handled<(&str, Ticket)> {
    let parts =
        handle.split_once('@').and_then(|(ticket, shard)| Some((shard, ticket.parse().ok()?)));
    parts.ok_or_else(|| invalid("the receipt handle is malformed, or was not issued by Tminus"))
}

/// Push consumers repeat a call for ever, unless it succeeds or its handle is invalid.
fn status(verdict: Verdict, answer: Answer<Settled>) -> Status {
    match (answer, verdict) {
        (Ok(Settled::Done), _) | (Ok(Settled::Absent), Verdict::Ack) => Status::ok(),
        // They repeat this one whatever the error. The message is settled, or will be offered again.
        (Ok(_) | Err(Refusal::NotFound(_)), Verdict::DeadLetter) => Status::ok(),
        (Ok(Settled::Absent), _) => invalid("the message has been acknowledged already").0,
        (Ok(Settled::Superseded), _) => {
            invalid("the invisible time ran out, and the message has been offered again").0
        }
        (Err(refusal @ (Refusal::NotFound(_) | Refusal::IllegalMessage(_))), _) => {
            invalid(&refusal.to_string()).0
        }
        (Err(refusal), _) => Failure::from(refusal).0,
    }
}

/// One status for each handle.
async fn settle(caller: &Caller, feed: &Feed, handles: &[&str], verdict: Verdict) -> Vec<Status> {
    let (mut statuses, mut by_shard) =
        (vec![Status::default(); handles.len()], BTreeMap::<_, Vec<_>>::new());
    for (at, handle) in handles.iter().enumerate() {
        match read(handle) {
            Ok((shard, ticket)) => by_shard.entry(shard).or_default().push((at, ticket)),
            Err(Failure(status)) => statuses[at] = status,
        }
    }
    for (shard, tickets) in by_shard {
        let verdicts = tickets.iter().map(|(_, ticket)| (*ticket, verdict)).collect();
        let answers = caller
            .frontend
            .parts
            .shards
            .settle(shard, Settle { feed: feed.clone(), verdicts })
            .await;
        let answers = answers.unwrap_or_else(|refusal| vec![Err(refusal); tickets.len()]);
        let settled = tickets.iter().zip(&answers).filter(|(_, answer)| answer.is_ok());
        caller.client.let_go((shard, feed), settled.map(|((_, ticket), _)| *ticket));
        for ((at, _), answer) in tickets.into_iter().zip(answers) {
            statuses[at] = status(verdict, answer);
        }
    }
    statuses
}

pub(super) async fn ack(caller: Caller, request: AckRequest) -> Handled<AckResponse> {
    let feed = caller.feed(request.group, request.topic)?;
    if !(1..=MAX_ENTRIES).contains(&request.entries.len()) {
        return Err(Failure::new(
            code::BAD_REQUEST,
            format!("an acknowledgement has 1 to {MAX_ENTRIES} entries"),
        ));
    }
    let handles = Vec::from_iter(request.entries.iter().map(|entry| &*entry.receipt_handle));
    let statuses = settle(&caller, &feed, &handles, Verdict::Ack).await;
    // Java takes the code for mixed results as a success.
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
        let feed = caller.feed(group, topic)?;
        if suspend {
            return Err(invalid("suspending a message is not supported"));
        }
        let ms = invisible_duration.and_then(Time::ms).filter(|ms| *ms <= MAX_CHANGE_MS);
        let ms = ms.ok_or_else(|| {
            Failure::new(
                code::ILLEGAL_INVISIBLE_TIME,
                "the invisible time must be from 0 to 366 days",
            )
        })?;
        Ok(settle(&caller, &feed, &[&receipt_handle], Verdict::HideMs(ms)).await.remove(0))
    };
    // Java and Python keep the handle in the answer, even if that is an error.
    Ok(ChangeResponse {
        status: Some(change.await.unwrap_or_else(|Failure(status)| status)),
        receipt_handle,
    })
}

pub(super) async fn dead_letter(caller: Caller, request: DeadLetterRequest) -> Handled<Done> {
    let feed = caller.feed(request.group, request.topic)?;
    Ok(Done {
        status: settle(&caller, &feed, &[&request.receipt_handle], Verdict::DeadLetter).await.pop(),
    })
}
