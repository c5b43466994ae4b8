//! Ending and extending leases.

use std::collections::{BTreeMap, BTreeSet};

use tminus_protocol::message::Message;
use tminus_protocol::names::DEAD_LETTER_PREFIX;
use tminus_protocol::properties::{self, FIRST_POP_TIME, RETRY_TOPIC};
use tminus_store::metadata::Lease;
use tminus_store::{Error, QueueId, Result};

use super::records::{leases_of, with_queued, write_acked, write_lease, write_queued};
use super::renewal;
use crate::api::{
    AckAction, AckOutcome, Answer, GroupTopic, LeaseAcks, ReceiptHandle, Refusal, attempts,
    own_properties,
};
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::metrics::rates::Rates;

/// What an ack action does to its lease.
enum Effect {
    /// The lease is to be replaced by this one, or with `None` ended.
    Write(Option<Lease>),
    /// Nothing more is to be written, and this is the answer.
    Answer(Answer<AckOutcome>),
}

/// Carries out a batch of ack actions. Each has an answer of its own, so that a failure holds up no other.
pub fn acknowledge(
    cx: &mut Context,
    rates: &mut Rates,
    LeaseAcks { group_topic, actions, holder }: LeaseAcks,
) -> Result<Vec<Answer<AckOutcome>>> {
    let group = &group_topic.group;
    let topics = group_topic.topic_ids(cx.proposals.catalog());
    let mut answers = Vec::new();
    let mut done = BTreeSet::new();
    // The offsets to write, by queue and by their new lease.
    let mut records = BTreeMap::<_, Vec<u64>>::new();
    let new_token = cx.proposals.next_offset();
    let new_holder = holder.map(|client| renewal::holder(&client, cx.now));
    for (receipt, action) in actions {
        let queue = topics[usize::from(receipt.is_retry)].map(|id| QueueId(id, receipt.queue));
        let lease = queue.and_then(|queue| leases_of(cx, group, queue)?.get(receipt.offset));
        let Some((queue, lease)) = queue.zip(lease).filter(|_| !done.contains(&receipt)) else {
            answers.push(Ok(AckOutcome::Absent));
            continue;
        };
        let given_back = Lease {
            token: new_token,
            attempts: lease.attempts.saturating_sub(1),
            first_filter: lease.first_filter,
            ..Lease::default()
        };
        let effect = match action {
            _ if lease.token != receipt.token => Effect::Answer(Ok(AckOutcome::Superseded)),
            AckAction::Ack => Effect::Write(None),
            AckAction::RenewMs(_) if !lease.renews => Effect::Answer(Ok(AckOutcome::Superseded)),
            AckAction::HideMs(ms) | AckAction::RenewMs(ms) => {
                let until_ms = if ms == 0 { 0 } else { cx.now.wall_ms_up().saturating_add(ms) };
                let renews = matches!(action, AckAction::RenewMs(_));
                let holder = lease.holder.or(new_holder).filter(|_| renews && ms > 0);
                Effect::Write(Some(Lease { until_ms, renews, holder, ..lease }))
            }
            AckAction::GiveBack => Effect::Write(Some(given_back)),
            AckAction::HandOver(filter) => {
                Effect::Write(Some(Lease { reserved_for: Some(filter), ..given_back }))
            }
            AckAction::DeadLetter => dead_letter(cx, &group_topic, queue, receipt, lease)?,
        };
        answers.push(match effect {
            Effect::Answer(answer) => answer,
            Effect::Write(new) => {
                done.insert(receipt);
                records.entry((queue, new)).or_default().push(receipt.offset);
                Ok(AckOutcome::Done)
            }
        });
    }
    for ((queue, new), offsets) in records {
        match new {
            Some(lease) => write_lease(cx, group, queue, lease, offsets),
            None => {
                rates.count_consumed(group, queue.0, offsets.len() as u64);
                write_acked(cx, group, queue, offsets);
            }
        }
    }
    Ok(answers)
}

/// Copies a leased message to its group's dead letters, and ends the lease.
fn dead_letter(
    cx: &mut Context,
    group_topic: &GroupTopic,
    queue: QueueId,
    receipt: ReceiptHandle,
    lease: Lease,
) -> Result<Effect> {
    let copy = |cx: &mut Context, message: Message| {
        write_dead_letter(
            cx,
            group_topic,
            attempts(&message, receipt.is_retry, lease.attempts),
            message,
        )
    };
    Ok(match with_queued(cx, queue, receipt.offset, copy) {
        // Retention has deleted the message.
        Ok(None) => Effect::Write(None),
        Ok(Some(copied)) => {
            // The lease is ended at once, so that its end is in the same entry as the copy.
            if copied.is_ok() {
                write_acked(cx, &group_topic.group, queue, vec![receipt.offset]);
            }
            Effect::Answer(copied.map(|()| AckOutcome::Done))
        }
        Err(cause @ (Error::Io { .. } | Error::Damaged { .. })) => {
            Effect::Answer(Err(Refusal::Storage(cause.to_string())))
        }
        Err(error) => return Err(error),
    })
}

/// Proposes a dead letter. What ends its source must follow in the same entry.
pub(super) fn write_dead_letter(
    cx: &mut Context,
    group_topic: &GroupTopic,
    attempts: u32,
    message: Message,
) -> Answer<()> {
    let name = format!("{DEAD_LETTER_PREFIX}{}", group_topic.group);
    let mut text = own_properties(&message);
    properties::set(&mut text, FIRST_POP_TIME, cx.now.wall_ms());
    properties::set(&mut text, RETRY_TOPIC, &group_topic.topic);
    let properties = if text.len() <= properties::MAX_BYTES { &text } else { message.properties };
    cx.admit((message.body.len() + properties.len()) as u64, SpaceClass::Retry)?;
    let topic = cx.ensure_topic(&name)?;
    let reconsume_times = attempts.try_into().unwrap_or(i32::MAX);
    write_queued(
        cx,
        QueueId(topic, 0),
        Message { topic: &name, reconsume_times, properties, ..message },
    );
    Ok(())
}
