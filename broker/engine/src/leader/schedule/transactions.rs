//! Transactional messages.
//!
//! An undecided message is a delayed one on a topic of the broker's own, and its timer is the next check
//! with its producer. So it is relocated, replicated and settled exactly once like any other.

use tminus_protocol::leftovers;
use tminus_protocol::message::{Message, TRANSACTION_COMMITTED, TRANSACTION_FLAGS};
use tminus_protocol::names::UNRESOLVED_TOPIC;
use tminus_protocol::properties::{self, *};
use tminus_store::metadata::Due;
use tminus_store::{Timer, TopicId};
use tracing::warn;

use super::timers::{deliver, rewrite_timer};
use crate::api::{Answer, MessagePart, Refusal};
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::leader::producers::Check;

// The timing and number of checks are RocketMQ's.
const FIRST_CHECK_MS: u64 = 6_000;
const CHECK_PERIOD_MS: u64 = 30_000;
const MAX_CHECKS: u64 = 15;

/// Notes when a new message is due, if it is delayed, and returns the time of its first check.
pub fn begin(cx: &Context, text: &mut String, due: Option<Due>) -> Answer<Due> {
    if properties::get(text, PRODUCER_GROUP).is_none_or(str::is_empty) {
        let cause = format!("a transactional message needs the property {PRODUCER_GROUP}");
        return Err(Refusal::illegal(MessagePart::Other, cause));
    }
    // A consumed message that is being sent again may still have its old count of checks.
    properties::remove(text, CHECK_TIMES);
    if let Some(Due { due_ms, level }) = due {
        properties::set(text, TRANSACTION_DUE, format_args!("{due_ms} {level}"));
    }
    let asked_ms = number(text, CHECK_IMMUNITY_SECONDS).map(|seconds| seconds.saturating_mul(1000));
    Ok(Due::at(
        cx.now.wall_ms_up() + asked_ms.unwrap_or(FIRST_CHECK_MS).min(cx.settings.max_delay_ms),
    ))
}

fn number(text: &str, key: &str) -> Option<u64> {
    properties::get(text, key)?.trim().parse().ok()
}

/// When the message is due once it is committed, if it is delayed.
pub fn due(message: &Message) -> Option<Due> {
    let (due_ms, level) = properties::get(message.properties, TRANSACTION_DUE)?.split_once(' ')?;
    Some(Due { due_ms: due_ms.parse().ok()?, level: level.parse().ok()? })
}

fn for_clients(message: &Message) -> String {
    let mut text = message.properties.to_owned();
    properties::remove(&mut text, TRANSACTION_DUE);
    text
}

/// The topic that the message was sent to, unless that has been deleted.
pub fn topic(cx: &Context, timer: Timer, half: &Message) -> Option<TopicId> {
    cx.proposals.catalog().topic(half.topic).filter(|it| it.since < timer.id).map(|it| it.id)
}

/// Queues a committed message, or if it is delayed, gives it a timer on its own topic under the same id.
pub fn commit(cx: &mut Context, topic: TopicId, timer: Timer, half: Message) {
    let text = match due(&half) {
        Some(_) => for_clients(&half),
        None => leftovers::for_delivery(half.properties),
    };
    let sys_flag = half.sys_flag & !TRANSACTION_FLAGS | TRANSACTION_COMMITTED;
    let message = Message { properties: &text, sys_flag, ..half };
    match due(&half) {
        Some(due) => rewrite_timer(cx, topic, timer, due, message),
        None => deliver(cx, topic, timer, message),
    }
}

/// Asks a producer and sets the next check, or after the last one gives the message up. If the disk has no
/// room for another copy, the check does not count, and stays due.
pub fn check(cx: &mut Context, timer: Timer, half: Message) {
    let has_room = cx.admit(timer.size.into(), SpaceClass::Retry).is_ok();
    let checks = number(half.properties, CHECK_TIMES).unwrap_or(0);
    let group = properties::get(half.properties, PRODUCER_GROUP).unwrap_or_default().to_owned();
    // An outage of the producers can last longer than all the checks. So a check that has reached no producer
    // is made again under the same number, until the transaction is as old as the retention time.
    let last_counts =
        cx.producers.take_reached(timer.id) || checks == 0 || cx.expiry.is_expired(half.store_ms);
    if checks >= MAX_CHECKS
        && last_counts
        && has_room
        && let Ok(topic) = cx.ensure_topic(UNRESOLVED_TOPIC)
    {
        warn!(
            id = timer.id,
            group, "no producer has decided a transaction; it is in {UNRESOLVED_TOPIC}"
        );
        let text = leftovers::for_delivery(half.properties);
        let sys_flag = half.sys_flag & !TRANSACTION_FLAGS;
        let message =
            Message { topic: UNRESOLVED_TOPIC, queue_id: 0, properties: &text, sys_flag, ..half };
        return deliver(cx, topic, timer, message);
    }
    let mut text = half.properties.to_owned();
    properties::set(&mut text, CHECK_TIMES, checks + u64::from(last_counts));
    let message = Message { properties: &text, ..half };

    if has_room {
        rewrite_timer(
            cx,
            timer.topic,
            timer,
            Due::at(cx.now.wall_ms_up() + CHECK_PERIOD_MS),
            message,
        );
    }
    let mut bytes = Vec::new();
    Message { properties: &for_clients(&message), ..message }.encode(&mut bytes);
    cx.checks.push(Check {
        group,
        turn: timer.id + cx.now.wall_ms() / CHECK_PERIOD_MS,
        message: bytes,
    });
}
