//! Ending and extending leases.

use std::collections::{BTreeMap, BTreeSet};

use tminus_protocol::message::Message;
use tminus_protocol::names::DEAD_LETTER_PREFIX;
use tminus_protocol::properties::{self, FIRST_POP_TIME, RETRY_TOPIC};
use tminus_store::metadata::Lease;
use tminus_store::{Error, QueueId, Record, Result};

use super::calls::{Feed, Settle, Settled, Verdict};
use super::{attempts, leases_of, set_keys, with_queued, write_acked, write_lease};
use crate::engine::calls::{Answer, Refusal};
use crate::engine::leader::Context;
use crate::engine::rates::Rates;
use crate::engine::space::{Need, Space};

/// Each verdict has an answer of its own, so that one that fails holds up no other.
pub fn settle(
    cx: &mut Context,
    (space, rates): (&Space, &mut Rates),
    Settle { feed, verdicts }: Settle,
) -> Result<Vec<Answer<Settled>>> {
    let (group, topics) = (&feed.group, feed.topic_ids(cx.proposals.catalog()));
    let (mut answers, mut done) = (Vec::new(), BTreeSet::new());
    // By queue, and by the new lease if there is one.
    let mut records = BTreeMap::<_, Vec<u64>>::new();
    let (now_ms, new_token) = (cx.now.wall_ms_up(), cx.proposals.next_offset());
    for (ticket, verdict) in verdicts {
        let queue = topics[usize::from(ticket.is_retry)].map(|id| QueueId(id, ticket.queue));
        let lease = queue.and_then(|queue| leases_of(cx, group, queue)?.get(ticket.offset));
        let Some((queue, lease)) = queue.zip(lease).filter(|_| !done.contains(&ticket)) else {
            answers.push(Ok(Settled::Absent));
            continue;
        };
        let new = match verdict {
            _ if lease.token != ticket.token => Err(Ok(Settled::Superseded)),
            Verdict::Ack => Ok(None),
            Verdict::RenewMs(_) if !lease.renews => Err(Ok(Settled::Superseded)),
            Verdict::HideMs(ms) | Verdict::RenewMs(ms) => {
                let until_ms = if ms == 0 { 0 } else { now_ms.saturating_add(ms) };
                Ok(Some(Lease {
                    until_ms,
                    renews: matches!(verdict, Verdict::RenewMs(_)),
                    ..lease
                }))
            }
            Verdict::GiveBack => {
                let attempts = lease.attempts.saturating_sub(1);
                Ok(Some(Lease { token: new_token, attempts, until_ms: 0, renews: false }))
            }
            Verdict::DeadLetter => {
                let bury = |cx: &mut Context, message: Message| {
                    let attempts = attempts(&message, ticket.is_retry, lease.attempts);
                    bury(cx, space, &feed, attempts, message)
                };
                match with_queued(cx, (queue, ticket.offset), bury) {
                    Ok(None) => Ok(None),
                    // In the same entry as the dead letter.
                    Ok(Some(Ok(()))) => {
                        write_acked(cx, group, queue, vec![ticket.offset]);
                        Err(Ok(Settled::Done))
                    }
                    Ok(Some(Err(refusal))) => Err(Err(refusal)),
                    Err(cause @ (Error::Io { .. } | Error::Damaged { .. })) => {
                        Err(Err(Refusal::Storage(cause.to_string())))
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        answers.push(new.map_or_else(std::convert::identity, |new| {
            done.insert(ticket);
            records.entry((queue, new)).or_default().push(ticket.offset);
            Ok(Settled::Done)
        }));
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

fn bury(
    cx: &mut Context,
    space: &Space,
    feed: &Feed,
    attempts: u32,
    message: Message,
) -> Answer<()> {
    let (name, mut text) =
        (format!("{DEAD_LETTER_PREFIX}{}", feed.group), message.properties.to_owned());
    set_keys(&mut text, None);
    properties::set(&mut text, FIRST_POP_TIME, cx.now.wall_ms());
    properties::set(&mut text, RETRY_TOPIC, &feed.topic);
    let properties = if text.len() <= properties::MAX_BYTES { &text } else { message.properties };
    space.admit(cx, (message.body.len() + properties.len()) as u64, Need::Retry)?;
    let topic = cx.ensure_topic(&name)?;
    let message = Message {
        topic: &name,
        queue_id: 0,
        queue_offset: cx.proposals.catalog().next_offset(QueueId(topic, 0)),
        log_offset: cx.proposals.next_offset(),
        store_ms: cx.now.wall_ms(),
        reconsume_times: attempts.try_into().unwrap_or(i32::MAX),
        properties,
        ..message
    };
    cx.proposals.write(&Record::Message { topic, message, ends: None });
    Ok(())
}
