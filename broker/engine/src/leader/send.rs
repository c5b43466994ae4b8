//! Deciding a send: checking its messages, and choosing their queue, offsets and due times.

use tminus_protocol::levels::FIRST_RETRY_LEVEL;
use tminus_protocol::message::MAX_BODY_BYTES;
use tminus_protocol::schedule::Schedule;
use tminus_protocol::timer_name::{self, PendingName};
use tminus_protocol::{names, properties};
use tminus_store::metadata::Due;
use tminus_store::{QueueId, Record, TopicId};

use super::context::Context;
use super::schedule::names::{NameCalls, NamedSend};
use super::schedule::timers::due_time;
use super::schedule::{recurrence, transactions};
use crate::api::{
    Answer, Delay, MessagePart, Naming, NewMessage, Place, Refusal, SendReceipt, SendRequest,
    Stored,
};
use crate::rules::catalog::{check_group, check_queue_number};
use crate::space::intake::{Amount, RECORD_BYTES};

const MAX_NEW_TOPIC_QUEUES: u32 = 8;
/// A new message must leave this much of its properties free, for what delays and retries add.
const BROKER_PROPERTY_BYTES: usize = 1024;
/// Every message must leave this much of its properties free, for what rescheduling, moving and firing add.
const FIRING_PROPERTY_BYTES: usize = 320;
/// What a name adds to its message's record, besides itself.
const NAME_BYTES: usize = 64;
/// A batch's keys are limited, because each key of a delayed message is an entry in the index.
const MAX_KEYS: usize = 32_768;

/// A batch is one entry, and this limit keeps it well within the largest entry that the log reads.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// A send that has passed its checks: where its messages go, and when each is due.
pub struct Checked {
    /// The topic's id, or `None` if the topic must be created.
    existing: Option<TopicId>,
    queues: u32,
    queue: u32,
    dues: Vec<Option<Due>>,
}

/// About how much a send adds to the live data.
pub fn amount(send: &SendRequest) -> Amount {
    let mut amount = Amount::default();
    for new_message in &send.messages {
        let bytes =
            RECORD_BYTES + send.topic.len() + new_message.properties.len() + new_message.body.len();
        let bytes = bytes + send.naming.as_ref().map_or(0, |naming| NAME_BYTES + naming.name.len());
        let is_delayed = send.is_transaction || new_message.delay != Delay::None;
        amount.add(Amount::of_message(bytes as u64, is_delayed));
    }
    amount
}

/// Checks all of a send but its need for space, and adds the broker's properties to its messages.
pub fn check(cx: &Context, send: &mut SendRequest) -> Answer<Checked> {
    let &mut SendRequest {
        topic: ref name,
        queue,
        new_topic_queues,
        ref mut messages,
        is_transaction,
        ref naming,
    } = send;
    if !(1..=SendRequest::MAX_MESSAGES).contains(&messages.len()) {
        return Err(Refusal::illegal(
            MessagePart::Other,
            format!("a batch must have 1 to {} messages", SendRequest::MAX_MESSAGES),
        ));
    }
    if is_transaction && messages.len() > 1 {
        return Err(Refusal::illegal(
            MessagePart::Other,
            "a transaction has one message, not a batch".to_owned(),
        ));
    }
    if naming.is_some() {
        let [new_message] = &messages[..] else { return Err(unnameable("a batch")) };
        if is_transaction {
            return Err(unnameable("a transaction"));
        }
        // A send to a retry topic may have more properties than others, but then none is left for a name.
        check_size(
            MessagePart::Properties,
            new_message.properties.len(),
            properties::MAX_BYTES - BROKER_PROPERTY_BYTES,
        )?;
        if new_message.delay == Delay::None {
            return Err(unnameable("a message with no delay"));
        }
    }
    let retry_group = names::retry_group(name);
    let is_retry = retry_group.is_some();
    let (existing, queues, write_queues) = match cx.proposals.catalog().topic(name) {
        Some(topic) if topic.settings.no_writes => {
            return Err(Refusal::Forbidden(format!("the topic {name} may not be written")));
        }
        Some(topic) if !names::is_reserved(name) => {
            (Some(topic.id), topic.queues, topic.write_queues())
        }
        _ => {
            names::check_topic(name)?;
            let queues = match retry_group {
                Some(group) => {
                    check_group(cx.proposals.catalog(), group, cx.settings.auto_create_groups)
                        .map(|()| 1)?
                }
                None if name == names::TRACE_TOPIC => 1,
                None if cx.settings.auto_create_topics => {
                    new_topic_queues.clamp(1, MAX_NEW_TOPIC_QUEUES)
                }
                None => return Err(Refusal::NoTopic(name.clone())),
            };
            (None, queues, queues)
        }
    };
    // A message group keeps to one queue. Other messages are spread by any number that varies.
    let pick = || {
        let order = properties::get(&messages[0].properties, properties::SHARDING_KEY);
        let varies = cx.proposals.next_offset().to_be_bytes();
        crc32fast::hash(order.map_or(&varies, str::as_bytes)) % write_queues
    };
    let queue = queue.filter(|_| !is_retry).unwrap_or_else(pick);
    // A draining queue still takes sends, since a producer may need 30 s to learn that it is draining.
    check_queue_number(name, queues, queue)?;

    let given_name = naming.as_ref().map(|it| &*it.name).filter(|name| timer_name::is_given(name));
    let place = Destination { topic: name, queue, given_name, is_transaction };
    let prepare = |new_message| prepare(cx, new_message, &place);
    let dues = messages.iter_mut().map(prepare).collect::<Answer<Vec<_>>>()?;
    // The name comes after the properties of a delay, and so is never the first.
    if let Some(Naming { name, send, .. }) = naming {
        PendingName { name, send: *send }.add_to(&mut messages[0].properties);
    }
    if messages.len() > 1 {
        let keys = |new_message: &NewMessage| {
            properties::get(&new_message.properties, properties::KEYS)
                .map_or(0, |keys| properties::keys(keys).count())
        };
        if messages.iter().map(keys).sum::<usize>() > MAX_KEYS {
            return Err(Refusal::illegal(
                MessagePart::Other,
                format!("a batch can have {MAX_KEYS} keys at most"),
            ));
        }
    }
    check_size(MessagePart::Other, amount(send).bytes as usize, MAX_BATCH_BYTES)?;
    Ok(Checked { existing, queues, queue, dues })
}

/// Proposes the records of a send. The caller has checked that there is room.
pub fn accept(cx: &mut Context, mut send: SendRequest) -> Answer<SendReceipt> {
    let Checked { existing, queues, queue, dues } = check(cx, &mut send)?;
    let SendRequest { topic: name, messages, is_transaction, .. } = send;
    let topic = existing.map_or_else(|| cx.create_topic(&name, queues, Default::default()), Ok)?;
    let topic = if is_transaction { cx.ensure_topic(names::HALF_TOPIC)? } else { topic };

    let store = |(new_message, due): (&NewMessage, Option<Due>)| {
        let id = cx.proposals.next_offset();
        let mut message = new_message.stored_as(&name, queue, id, cx.now.wall_ms());
        let Some(Due { due_ms, level }) = due else {
            message.queue_offset = cx.proposals.catalog().next_offset(QueueId(topic, queue));
            cx.proposals.write(&Record::Message { topic, message, ends: None });
            return Stored { id, place: Place::Queued { offset: message.queue_offset } };
        };
        if let Delay::Level(asked) = new_message.delay {
            cx.metrics.sent_with_level(asked, level.into());
        }
        cx.proposals.write(&Record::Delayed { topic, due_ms, level, message, ends: None });
        Stored { id, place: Place::Pending { due_ms } }
    };
    let messages = messages.iter().zip(dues).map(store).collect();
    Ok(SendReceipt {
        queue,
        messages,
        is_first: existing.is_none(),
        is_dropped: false,
        unique_key: None,
    })
}

/// Checks a named send, and creates its topic if need be. Returns the topic's id, the name, and the send as it is
/// to wait for that name's look-up. The caller has checked that there is room.
pub fn accept_named(
    cx: &mut Context,
    names: &NameCalls,
    mut send: SendRequest,
) -> Answer<(TopicId, String, Box<NamedSend>)> {
    let cost = amount(&send).cost();
    let Checked { existing, queues, queue, mut dues } = check(cx, &mut send)?;
    let parts = send.naming.zip(send.messages.pop()).zip(dues.pop().flatten());
    let ((Naming { name, if_exists, send: fingerprint }, message), due) =
        parts.ok_or_else(|| Refusal::Invalid("a named send needs a name".to_owned()))?;
    let schedule = Schedule::of(&message.properties).map_err(recurrence::refusal)?;
    if let Some(schedule) = &schedule {
        // A schedule that never fires must not create its topic.
        let start_ms = recurrence::start_ms(message.delay, due.due_ms);
        recurrence::first_scheduled_ms(
            schedule,
            &message.properties,
            start_ms,
            "",
            cx.now.wall_ms(),
        )?;
    }
    names.admit(cx)?;
    let topic =
        existing.map_or_else(|| cx.create_topic(&send.topic, queues, Default::default()), Ok)?;
    if let Delay::Level(asked) = message.delay {
        cx.metrics.sent_with_level(asked, due.level.into());
    }
    let is_first = existing.is_none();
    Ok((
        topic,
        name,
        NamedSend {
            topic: send.topic,
            message,
            queue,
            due,
            if_exists,
            fingerprint,
            cost,
            is_first,
            schedule,
        }
        .into(),
    ))
}

fn unnameable(what: &str) -> Refusal {
    Refusal::illegal(MessagePart::Other, format!("{what} cannot have a name"))
}

/// What the messages of one send have in common.
struct Destination<'a> {
    topic: &'a str,
    queue: u32,
    given_name: Option<&'a str>,
    is_transaction: bool,
}

/// Checks a message, fixes its due time, and adds the properties that RocketMQ's consumers expect.
fn prepare(
    cx: &Context,
    new_message: &mut NewMessage,
    &Destination { topic, queue, given_name, is_transaction }: &Destination,
) -> Answer<Option<Due>> {
    let retry_group = names::retry_group(topic);
    // A message that was stored under a higher limit must still be able to come again.
    let max_body_bytes =
        if retry_group.is_some() { MAX_BODY_BYTES } else { cx.settings.max_body_bytes };
    check_size(MessagePart::Body, new_message.body.len(), max_body_bytes)?;
    if retry_group.is_none() {
        check_size(
            MessagePart::Properties,
            new_message.properties.len(),
            properties::MAX_BYTES - BROKER_PROPERTY_BYTES,
        )?;
    }
    let group = retry_group.and_then(|name| cx.proposals.catalog().group(name));
    let policy = group.and_then(|group| group.settings.retry_policy.as_ref());
    let mut due = match (new_message.delay, policy) {
        (Delay::Retry(level), Some(policy)) => {
            let delay_ms = policy.delay_ms(level.saturating_sub(FIRST_RETRY_LEVEL));
            Some(Due::at(cx.now.wall_ms_up().saturating_add(delay_ms)))
        }
        (delay, _) => due_time(cx, delay)?,
    };
    let text = &mut new_message.properties;
    // A schedule's delay is only its start. Its first due time is fixed once its name has been looked up.
    if let Some(due) = due.as_mut().filter(|_| retry_group.is_none() && !Schedule::is_in(text)) {
        let seed = || {
            given_name.or_else(|| properties::get(text, properties::UNIQ_KEY)).unwrap_or_default()
        };
        due.due_ms += recurrence::jitter_ms(cx.proposals.catalog().topic(topic), text, seed);
    }
    if due.is_some() || is_transaction {
        properties::set(text, properties::REAL_TOPIC, topic);
        properties::set(text, properties::REAL_QID, queue);
    }
    if let Some(Due { due_ms, level }) = due {
        if level == 0 {
            properties::set(text, properties::TIMER_OUT_MS, due_ms);
            properties::set(text, properties::TIMER_ENQUEUE_MS, cx.now.wall_ms());
        } else if new_message.delay != Delay::Level(level.into()) {
            properties::set(text, properties::DELAY, level);
        }
    }
    if is_transaction {
        due = Some(transactions::begin(cx, text, due)?);
    }
    check_size(
        MessagePart::Properties,
        new_message.properties.len(),
        properties::MAX_BYTES - FIRING_PROPERTY_BYTES,
    )?;
    Ok(due)
}

fn check_size(part: MessagePart, bytes: usize, max_bytes: usize) -> Answer<()> {
    if bytes <= max_bytes {
        return Ok(());
    }
    let name = match part {
        MessagePart::Body => "body",
        MessagePart::Properties => "properties",
        MessagePart::DeliveryTime | MessagePart::Other => "messages",
    };
    Err(Refusal::illegal(
        part,
        format!("{bytes} bytes of {name} are more than the limit of {max_bytes}"),
    ))
}
