//! The queues of one run, over which its numbered messages are dealt in turn.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use tminus_client::{Connection, Queue};
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tminus_protocol::names::TEMPLATE_TOPIC;

use crate::brokers::{NAME_SERVER, connect, retry};

pub const QUEUES: u32 = 4;
const MAX_IN_A_TOPIC: u32 = 1000;

pub struct Topics {
    pub names: Vec<String>,
    pub queues: u32,
}

impl Topics {
    /// Makes new topics. More than 1,000 queues must be whole thousands.
    pub async fn create(queues: u32) -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (connection, mut names) = (connect().await?, Vec::new());
        for _ in 0..queues.div_ceil(MAX_IN_A_TOPIC) {
            let name = format!("bench-{:03}", MADE.fetch_add(1, Ordering::Relaxed));
            let create = Command::request(request::UPDATE_AND_CREATE_TOPIC)
                .field("topic", &name)
                .field("defaultTopic", TEMPLATE_TOPIC)
                .field("readQueueNums", queues.min(MAX_IN_A_TOPIC))
                .field("writeQueueNums", queues.min(MAX_IN_A_TOPIC))
                .field("perm", 6)
                .field("topicFilterType", "SINGLE_TAG")
                .field("order", false);
            connection.call(create).await?;
            retry(async || Ok(Connection::open(NAME_SERVER).await?.route(&name).await?)).await?;
            names.push(name);
        }
        Ok(Self { names, queues })
    }

    /// Where the message with this number goes.
    pub fn queue(&self, number: u64) -> Queue<'_> {
        let index = (number % u64::from(self.queues)) as u32;
        let topic = &self.names[(index / MAX_IN_A_TOPIC) as usize];
        Queue { topic, number: index % MAX_IN_A_TOPIC }
    }

    /// Each queue, and how many of `count` messages it gets.
    pub fn shares(&self, count: u64) -> impl Iterator<Item = (Queue<'_>, u64)> {
        let queues = u64::from(self.queues);
        (0..queues).map(move |first| (self.queue(first), (count + queues - 1 - first) / queues))
    }
}
