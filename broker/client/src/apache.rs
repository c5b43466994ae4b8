//! The requests that read an Apache RocketMQ broker's own topics. A pull would not do: it needs a consumer group, and
//! reaches only the first 18 delay levels.

use std::collections::HashMap;
use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::Deserialize;
use tminus_protocol::Command;
use tminus_protocol::codes::request;

use crate::{Connection, Error, Queue, Result};

// Tminus serves neither of these two requests.
const GET_TIMER_CHECK_POINT: i32 = 60;
const QUERY_CONSUME_QUEUE: i32 = 321;

/// An entry of a consume queue: where one message is in the commit log.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct QueueEntry {
    #[serde(rename = "physicOffset")]
    pub log_offset: u64,
    #[serde(rename = "physicSize")]
    pub size: u32,
    /// The hash of the message's tag. In a delay level's queue, it is the message's due time instead.
    #[serde(rename = "tagsCode")]
    pub tags_code: i64,
}

#[derive(Deserialize)]
struct Entries {
    #[serde(rename = "queueData")]
    entries: Vec<QueueEntry>,
}

#[derive(Deserialize)]
struct Figures {
    table: HashMap<String, String>,
}

impl Connection {
    /// The broker's settings, as `key=value` lines that have no escapes.
    pub async fn apache_settings(&self) -> Result<HashMap<String, String>> {
        let body = self.call(Command::request(request::GET_BROKER_CONFIG)).await?.body;
        let text = String::from_utf8_lossy(&body);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// What `mqadmin brokerStatus` prints.
    pub async fn apache_figures(&self) -> Result<HashMap<String, String>> {
        let body = self.call(Command::request(request::GET_BROKER_RUNTIME_INFO)).await?.body;
        Ok(serde_json::from_slice::<Figures>(&body)?.table)
    }

    /// The time of the first slot of the timer wheel that has not wholly fired.
    pub async fn apache_wheel_time_ms(&self) -> Result<u64> {
        let mut body = self.call(Command::request(GET_TIMER_CHECK_POINT)).await?.body;
        body.try_get_u64().map_err(|_| Error::Malformed("the timers' checkpoint is empty".into()))
    }

    /// The offsets of the messages that a queue still has.
    pub async fn apache_offsets(&self, queue: Queue<'_>) -> Result<Range<u64>> {
        let least = self.call(queue.request(request::GET_MIN_OFFSET)).await?;
        // A queue that has never had a message starts at -1.
        let least = least.fields.required::<i64>("offset")?.max(0) as u64;
        Ok(least..self.max_offset(queue).await?)
    }

    /// The offset of a queue's first message that was stored at or after a time.
    pub async fn apache_offset_at(&self, queue: Queue<'_>, time_ms: u64) -> Result<u64> {
        let request =
            queue.request(request::SEARCH_OFFSET_BY_TIMESTAMP).field("timestamp", time_ms);
        Ok(self.call(request).await?.fields.required::<i64>("offset")?.max(0) as u64)
    }

    /// From 1 to `most` entries of a queue, starting with the one at `offset`.
    pub async fn apache_entries(
        &self,
        queue: Queue<'_>,
        offset: u64,
        most: u64,
    ) -> Result<Vec<QueueEntry>> {
        let request = queue.request(QUERY_CONSUME_QUEUE).field("index", offset);
        let Command { body, remark, .. } = self.call(request.field("count", most)).await?;
        match serde_json::from_slice(&body) {
            Ok(Entries { entries }) if !entries.is_empty() => Ok(entries),
            _ => Err(Error::Malformed(format!("{queue:?} has no entry {offset}: {remark}"))),
        }
    }

    /// The encoded message at an offset of the commit log.
    pub async fn apache_message(&self, topic: &str, log_offset: u64) -> Result<Bytes> {
        let request = Command::request(request::VIEW_MESSAGE_BY_ID).field("topic", topic);
        Ok(self.call(request.field("offset", log_offset)).await?.body)
    }
}
