//! Converting between a gRPC message and the record that remoting and gRPC clients share.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use md5::{Digest as _, Md5};
use tminus_engine::api::own_keys;
use tminus_protocol::compression;
use tminus_protocol::grpc::{Digest, Envelope, Resource, SystemProperties, Time, code, kind};
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, *};

use super::failure::{Failure, Handled};
use crate::service::labels::{Label, Labels, is_storable, is_system};

/// How far the clock of the replica that fired a message may be ahead of this one's.
const CLOCK_SLACK_MS: i64 = 1000;

fn require(holds: bool, code: i32, cause: impl ToString) -> Handled<()> {
    if holds { Ok(()) } else { Err(Failure::new(code, cause)) }
}

pub(super) fn body(
    envelope: &Envelope,
    system: &SystemProperties,
    max_bytes: usize,
) -> Handled<Bytes> {
    let size = envelope.body.len();
    require(size > 0, code::BODY_EMPTY, "a message needs a body")?;
    let too_large = format_args!("{size} bytes of body are more than the limit of {max_bytes}");
    require(size <= max_bytes, code::BODY_TOO_LARGE, too_large)?;
    match system.body_encoding {
        0 | kind::IDENTITY => Ok(envelope.body.clone()),
        // A gzipped body is expanded, since remoting clients cannot read gzip.
        kind::GZIP => {
            compression::gunzip(&envelope.body, max_bytes).map(Bytes::from).map_err(|cause| {
                Failure::new(code::MESSAGE_CORRUPTED, format!("the message is refused: {cause}"))
            })
        }
        other => Err(Failure::new(code::BAD_REQUEST, format!("the encoding {other} is unknown"))),
    }
}

/// The record's properties, as far as the message gives them.
pub(super) fn properties(envelope: &Envelope, system: &SystemProperties) -> Handled<String> {
    // The Python SDK gives every message that it receives a priority of 0, and sends that on.
    let is_plain = system.priority.unwrap_or(0) == 0
        && system.lite_topic.as_ref().is_none_or(String::is_empty)
        && matches!(system.message_type, 0..=kind::TRANSACTION | kind::PRIORITY);
    require(is_plain, code::UNSUPPORTED, "message priority and lite topics are not supported")?;
    let labels = Labels {
        user_properties: envelope.user_properties.iter().collect(),
        message_id: &system.message_id,
        tag: system.tag.as_deref(),
        keys: &system.keys,
        message_group: message_group(system),
    };
    let mut text = labels.to_properties().map_err(|(label, cause)| {
        let code = match label {
            Label::AllProperties => code::PROPERTIES_TOO_LARGE,
            Label::Property => code::ILLEGAL_PROPERTY,
            Label::MessageId => code::ILLEGAL_MESSAGE_ID,
            Label::Tag => code::ILLEGAL_TAG,
            Label::Key => code::ILLEGAL_KEY,
            Label::MessageGroup => code::ILLEGAL_MESSAGE_GROUP,
        };
        Failure::new(code, cause)
    })?;
    if let Some(time) = system.delivery_timestamp.filter(|time| !is_left_over(system, *time)) {
        let time_ms = time.ms().ok_or_else(|| {
            Failure::new(code::ILLEGAL_DELIVERY_TIME, "the delivery time is before 1970")
        })?;
        properties::set(&mut text, TIMER_DELIVER_MS, time_ms.min(i64::MAX as u64));
    }
    if let Some(wait_ms) = system.orphaned_transaction_recovery_duration.and_then(Time::ms) {
        properties::set(&mut text, CHECK_IMMUNITY_SECONDS, wait_ms.div_ceil(1000));
    }
    let trace = system.trace_context.as_deref().unwrap_or_default();
    for (name, value) in [(BORN_HOST, &*system.born_host), (TRACE_CONTEXT, trace)] {
        require(
            is_storable(value),
            code::ILLEGAL_PROPERTY,
            format_args!("{name} has a control character"),
        )?;
        if !value.is_empty() {
            properties::add(&mut text, name, value);
        }
    }
    Ok(text)
}

/// Whether a delivery time is that of an earlier delivery. The Python SDK receives it in milliseconds, and sends
/// the same number on as seconds. Only a received message has the priority 0, so a mistake of units is still refused.
fn is_left_over(system: &SystemProperties, time: Time) -> bool {
    let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    system.priority == Some(0) && (now_ms / 2..=now_ms + CLOCK_SLACK_MS).contains(&time.seconds)
}

pub(super) fn message_group(system: &SystemProperties) -> Option<&str> {
    system.message_group.as_deref().filter(|group| !group.is_empty())
}

/// Makes the gRPC form of a stored message. `body` is the message's body, not compressed.
pub(super) fn wrap(topic: &str, message: &Message, body: Bytes) -> Envelope {
    // MD5 is the one digest that all the SDKs spell alike.
    let checksum = data_encoding::HEXUPPER.encode(&Md5::digest(&body));
    let mut system = SystemProperties {
        keys: own_keys(message.properties).map(Into::into).collect(),
        body_digest: Some(Digest { kind: kind::MD5, checksum }),
        body_encoding: kind::IDENTITY,
        born_timestamp: Some(Time::from_ms(message.born_ms.max(0) as u64)),
        store_timestamp: Some(Time::from_ms(message.store_ms)),
        queue_id: message.queue_id as i32,
        queue_offset: Some(message.queue_offset as i64),
        ..SystemProperties::default()
    };
    let mut envelope = Envelope::default();
    let mut is_transaction = false;
    let mut is_delayed = false;
    for (name, value) in properties::iter(message.properties) {
        match name {
            UNIQ_KEY => system.message_id = value.to_owned(),
            TAGS => system.tag = Some(value.to_owned()),
            SHARDING_KEY => system.message_group = Some(value.to_owned()),
            BORN_HOST => system.born_host = value.to_owned(),
            TRACE_CONTEXT => system.trace_context = Some(value.to_owned()),
            TRAN_MSG => is_transaction = value.eq_ignore_ascii_case("true"),
            DELAY => is_delayed |= value.trim_start_matches('+') != "0",
            TIMER_OUT_MS => system.delivery_timestamp = value.parse().ok().map(Time::from_ms),
            _ if is_system(name) => {}
            _ => drop(envelope.user_properties.insert(name.to_owned(), value.to_owned())),
        }
    }
    if system.message_id.is_empty() {
        system.message_id = format!("{:032X}", message.log_offset);
    }
    if system.born_host.is_empty() {
        system.born_host = message.born_host.ip().to_string();
    }
    system.message_type = match () {
        () if is_transaction => kind::TRANSACTION,
        () if is_delayed || system.delivery_timestamp.is_some() => kind::DELAY,
        () if system.message_group.is_some() => kind::FIFO,
        () => kind::NORMAL,
    };
    let topic = Some(Resource { name: topic.to_owned(), ..Resource::default() });
    Envelope { topic, system: Some(system), body, ..envelope }
}
