//! Where a message goes when its consumer fails it.

use bytes::Bytes;
use tminus_engine::api::{Delay, NewMessage, SendRequest};
use tminus_engine::rules::catalog::DEFAULT_MAX_RETRIES;
use tminus_protocol::message::Message;
use tminus_protocol::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, retry_group};
use tminus_protocol::properties::{self, DELAY, ORIGIN_MESSAGE_ID, RETRY_TOPIC};

const FIRST_RETRY_LEVEL: i32 = tminus_protocol::levels::FIRST_RETRY_LEVEL as i32;

/// A consumer's report that it has failed to consume a message.
pub struct FailedMessage<'a> {
    pub group: &'a str,
    pub message: Message<'a>,
    /// The failed message's id, as its consumer knows it.
    pub id: &'a str,
    /// The delay level of the retry. Zero lets the broker pick it, and a negative level
    /// dead-letters the message at once.
    pub level: i32,
    pub max_retries: Option<i32>,
}

/// The send that brings a failed message back through the levels, or makes it a dead letter.
pub fn send_back(failure: &FailedMessage) -> SendRequest {
    let FailedMessage { group, message, id, level, max_retries } = *failure;
    let mut text = message.properties.to_owned();
    for (key, value) in [(RETRY_TOPIC, message.topic), (ORIGIN_MESSAGE_ID, id)] {
        if properties::get(&text, key).is_none() {
            properties::set(&mut text, key, value);
        }
    }
    let attempts = message.reconsume_times;
    let level = match level {
        _ if attempts >= max_retries.unwrap_or(DEFAULT_MAX_RETRIES) => 0,
        0 => attempts.max(0).saturating_add(FIRST_RETRY_LEVEL),
        level => level.max(0),
    };
    properties::set(&mut text, DELAY, level);
    let (prefix, delay) = match level {
        0 => (DEAD_LETTER_PREFIX, Delay::None),
        level if failure.level == 0 => (RETRY_PREFIX, Delay::Retry(level as u32)),
        level => (RETRY_PREFIX, Delay::Level(level as u32)),
    };
    let new_message = NewMessage {
        flag: message.flag,
        sys_flag: message.sys_flag,
        born_ms: message.born_ms,
        born_host: message.born_host,
        reconsume_times: attempts.saturating_add(1),
        properties: text,
        body: Bytes::copy_from_slice(message.body),
        delay,
    };
    SendRequest {
        topic: format!("{prefix}{group}"),
        queue: None,
        new_topic_queues: 1,
        messages: vec![new_message],
        is_transaction: false,
        naming: None,
    }
}

/// Treats a client's own send to its retry topic as a send-back. Java makes such a send when a send-back
/// fails. The message is dead-lettered if it is past its limit, or if the group has locked queues: an orderly
/// consumer retries in place, and sends only when it gives up.
pub fn recognize(send: &mut SendRequest, max_retries: Option<i32>, is_orderly: bool) {
    let most = max_retries.unwrap_or(DEFAULT_MAX_RETRIES);
    if is_orderly || send.messages.iter().all(|new_message| new_message.reconsume_times > most) {
        send.topic =
            format!("{DEAD_LETTER_PREFIX}{}", retry_group(&send.topic).unwrap_or_default());
        for new_message in &mut send.messages {
            properties::set(&mut new_message.properties, DELAY, 0);
            new_message.delay = Delay::None;
        }
    } else if let [new_message] = &mut send.messages[..]
        && let (Delay::Level(level), attempts @ 1..) =
            (new_message.delay, new_message.reconsume_times)
        && level == (attempts - 1).saturating_add(FIRST_RETRY_LEVEL) as u32
    {
        new_message.delay = Delay::Retry(level);
    }
}
