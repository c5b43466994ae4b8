//! Reads as one stock push consumer does: one connection, one long poll of 32 messages at a time on
//! each queue, the subscription in a heartbeat, and the group's offset in each pull.

use std::cell::RefCell;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::stream::{self, TryStreamExt};
use serde_json::json;
use tminus_client::{Connection, Queue};
use tminus_protocol::Command;
use tminus_protocol::codes::{pull_flag, request, response};
use tminus_protocol::message::Message;

use super::{Topics, now};
use crate::brokers::{BROKER_NAME, connect};

const QUEUES_AT_ONCE: usize = 64;
/// How long a queue may give nothing before its messages count as lost.
const TIMEOUT: Duration = Duration::from_secs(150);

pub struct Reader<'a> {
    connection: Connection,
    topics: &'a Topics,
    group: String,
    version: u64,
}

impl<'a> Reader<'a> {
    pub async fn open(topics: &'a Topics) -> Result<Self> {
        let (group, version) = (format!("{}-readers", topics.names[0]), now().as_millis() as u64);
        let subscription = |topic| {
            json!({"topic": topic, "subString": "*", "tagsSet": [], "codeSet": [],
                "subVersion": version, "expressionType": "TAG"})
        };
        let heartbeat = json!({"clientID": "127.0.0.1@bench", "producerDataSet": [],
            "consumerDataSet": [{"groupName": group, "consumeType": "CONSUME_PASSIVELY",
                "messageModel": "CLUSTERING", "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
                "subscriptionDataSet": topics.names.iter().map(subscription).collect::<Vec<_>>()}]});
        let connection = connect().await?;
        connection.call(Command::request(request::HEART_BEAT).body(heartbeat.to_string())).await?;
        Ok(Self { connection, topics, group, version })
    }

    /// Reads from the start, and checks that the queues hold each of `count` numbers once, and nothing else.
    pub async fn read(&self, count: u64, each: impl Fn(u64, &Message)) -> Result<()> {
        self.read_from(0, count, each).await
    }

    /// Reads on where `first` messages have been read. The order within a queue is free, but the numbers
    /// before `first` must all have come before the rest.
    pub async fn read_from(
        &self,
        first: u64,
        count: u64,
        each: impl Fn(u64, &Message),
    ) -> Result<()> {
        let seen = RefCell::new(Vec::from_iter((0..count).map(|number| number < first)));
        let take = |mut body: &[u8]| {
            let mut seen = seen.borrow_mut();
            while !body.is_empty() {
                let message = Message::decode(&mut body)?;
                let number = message.body.first_chunk().map_or(count, |it| u64::from_be_bytes(*it));
                let was_seen = seen.get_mut(number as usize).map(|seen| mem::replace(seen, true));
                ensure!(was_seen == Some(false), "a message is repeated or unknown");
                each(number, &message);
            }
            Ok(())
        };
        let shares = self.topics.shares(first).zip(self.topics.shares(count));
        stream::iter(shares.map(|((queue, start), (_, end))| Ok((queue, start..end))))
            .try_for_each_concurrent(QUEUES_AT_ONCE, |(queue, offsets)| {
                self.drain(queue, offsets, &take)
            })
            .await?;
        ensure!(seen.into_inner().iter().all(|seen| *seen), "acknowledged messages are lost");
        Ok(())
    }

    async fn drain(
        &self,
        queue: Queue<'_>,
        Range { start, end }: Range<u64>,
        take: impl Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut offset, mut last_news) = (start, Instant::now());
        while offset < end {
            let Command { code, remark, fields, body, .. } =
                self.connection.exchange(self.pull(queue, offset)).await?;
            if matches!(code, response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY) {
                ensure!(last_news.elapsed() < TIMEOUT, "acknowledged messages are lost");
                continue;
            }
            ensure!(code == response::SUCCESS, "a pull was refused: {remark} (code {code})");
            ensure!(fields.required::<u64>("maxOffset")? <= end, "a queue has too many messages");
            take(&body)?;
            (offset, last_news) = (fields.required("nextBeginOffset")?, Instant::now());
        }
        Ok(())
    }

    fn pull(&self, queue: Queue, offset: u64) -> Command {
        (queue.request(request::PULL_MESSAGE))
            .field("consumerGroup", &self.group)
            .field("queueOffset", offset)
            .field("maxMsgNums", "32")
            .field("maxMsgBytes", "262144")
            .field("sysFlag", pull_flag::HOLD | if offset > 0 { pull_flag::COMMIT } else { 0 })
            .field("commitOffset", offset)
            .field("suspendTimeoutMillis", "15000")
            .field("subVersion", self.version)
            .field("expressionType", "TAG")
            .field("bname", BROKER_NAME)
    }
}
