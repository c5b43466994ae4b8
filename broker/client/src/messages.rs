//! Messages, as an application sends and receives them.

use std::fmt::Display;
use std::net::SocketAddrV4;

use bytes::Bytes;
use tminus_protocol::message::{self, Message};
use tminus_protocol::properties;

use crate::Result;

/// A message to be sent.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub topic: String,
    /// The queue to send to. `None` lets the broker pick.
    pub queue: Option<u32>,
    pub properties: String,
    pub body: Bytes,
}

impl Outgoing {
    pub fn new(topic: &str, body: impl Into<Bytes>) -> Self {
        let mut text = String::with_capacity(128);
        properties::set(
            &mut text,
            properties::UNIQ_KEY,
            format_args!("{:032X}", fastrand::u128(..)),
        );
        Self { topic: topic.to_owned(), queue: None, properties: text, body: body.into() }
    }

    pub fn queue(self, queue: u32) -> Self {
        Self { queue: Some(queue), ..self }
    }

    pub fn property(mut self, key: &str, value: impl Display) -> Self {
        properties::set(&mut self.properties, key, value);
        self
    }

    pub fn key(self, key: impl Display) -> Self {
        self.property(properties::KEYS, key)
    }

    pub fn tag(self, tag: &str) -> Self {
        self.property(properties::TAGS, tag)
    }

    pub fn name(self, name: impl Display) -> Self {
        self.property(properties::NAME, name)
    }

    pub fn level(self, level: u32) -> Self {
        self.property(properties::DELAY, level)
    }

    pub fn delay_ms(self, delay_ms: u64) -> Self {
        self.property(properties::TIMER_DELAY_MS, delay_ms)
    }

    pub fn deliver_at_ms(self, time_ms: u64) -> Self {
        self.property(properties::TIMER_DELIVER_MS, time_ms)
    }
}

/// A stored message, as a pull or a look-up returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub queue_offset: u64,
    pub log_offset: u64,
    pub store_ms: u64,
    pub reconsume_times: i32,
    pub queue: u32,
    pub sys_flag: i32,
    pub store_host: SocketAddrV4,
    pub body: Bytes,
    topic: Bytes,
    properties: Bytes,
}

impl Received {
    /// Decodes the messages that a response's body holds.
    pub(crate) fn all(response: &Bytes) -> Result<Vec<Self>> {
        let mut rest = &response[..];
        let mut all = Vec::new();
        while !rest.is_empty() {
            let store_host = message::store_host(rest).unwrap_or(SocketAddrV4::new(0.into(), 0));
            let message = Message::decode(&mut rest)?;
            let Message {
                queue_offset,
                log_offset,
                store_ms,
                reconsume_times,
                queue_id: queue,
                sys_flag,
                ..
            } = message;
            let [body, topic, properties] =
                [message.body, message.topic.as_bytes(), message.properties.as_bytes()]
                    .map(|it| response.slice_ref(it));
            all.push(Self {
                queue_offset,
                log_offset,
                store_ms,
                reconsume_times,
                queue,
                sys_flag,
                store_host,
                body,
                topic,
                properties,
            });
        }
        Ok(all)
    }

    pub fn topic(&self) -> &str {
        str::from_utf8(&self.topic).unwrap_or_default()
    }

    pub fn properties(&self) -> &str {
        str::from_utf8(&self.properties).unwrap_or_default()
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        properties::get(self.properties(), key)
    }
}
