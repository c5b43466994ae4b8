//! Giving dead letters back to their group.

use std::collections::BTreeSet;

use bytes::Bytes;
use tminus_engine::api::{Answer, Delay, NewMessage, Queue, QueueRange, ReadCall, SendRequest};
use tminus_protocol::message::Message;
use tminus_protocol::names::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX};
use tminus_protocol::overview::Redrive;
use tminus_protocol::properties::{self, DELAY, FIRST_POP_TIME, RETRY_TOPIC};
use tminus_store::{QueueId, Record};

use crate::runtime::handle::Handle;

const BATCH: u64 = 64;

impl Handle {
    /// The offsets in a range of dead letters that have been redriven singly, ahead of their group's offset.
    pub async fn redriven(&self, redrive: &Redrive) -> Answer<BTreeSet<u64>> {
        let Redrive { group, queue, offsets, .. } = redrive.clone();
        let mut redriven = self
            .inspect(move |store| {
                let topic = store.catalog().topic(&format!("{DEAD_LETTER_PREFIX}{group}"))?;
                store.catalog().group(&group)?.acked_ahead.get(&QueueId(topic.id, queue)).cloned()
            })
            .await?
            .unwrap_or_default();
        redriven.retain(|offset| offsets.contains(offset));
        Ok(redriven)
    }

    /// Sends the first few dead letters in `offsets` to where the group reads its retries, with no attempts
    /// used. Returns the offset to go on from.
    pub async fn redrive(&self, Redrive { group, queue, offsets, .. }: Redrive) -> Answer<u64> {
        let queue = Queue { topic: format!("{DEAD_LETTER_PREFIX}{group}"), number: queue };
        let wanted = offsets.start..offsets.end.min(offsets.start.saturating_add(BATCH));
        let reader =
            self.call(ReadCall::Queue, QueueRange { queue, offsets: wanted.clone() }).await?;
        let log = self.call(ReadCall::Snapshot, ()).await?.log;
        let retained = reader.offsets();
        let entries = self.read(move || reader.entries()).await?;
        let first = retained.start;
        let listed_end = retained.start + entries.len() as u64;
        for (entry, offset) in entries.into_iter().zip(first..) {
            let log = log.clone();
            let group = group.clone();
            let send = self.read(move || {
                let bytes = log.read(entry.location, entry.size as usize)?;
                Ok(Record::decode(entry.location, &bytes)?.message().map(|it| again(&group, it)))
            });
            let sent = async {
                let Some(send) = send.await? else { return Ok(()) };
                self.send(send).await.map(drop)
            };
            match sent.await {
                // The caller must learn what was sent, so the refusal is left for its next call to meet.
                Err(_) if offset > first => return Ok(offset),
                sent => sent?,
            }
        }
        // The entries stop short if a trim has just relocated the rest.
        Ok(if listed_end < retained.end { listed_end } else { wanted.end })
    }
}

fn again(group: &str, message: Message) -> SendRequest {
    let mut text = message.properties.to_owned();
    let topic = match [RETRY_TOPIC, FIRST_POP_TIME].map(|key| properties::get(&text, key)) {
        [Some(topic), Some(_)] => names::lease_retry_topic(group, topic),
        _ => format!("{RETRY_PREFIX}{group}"),
    };
    [DELAY, FIRST_POP_TIME].into_iter().for_each(|key| properties::remove(&mut text, key));
    let Message { flag, sys_flag, born_ms, born_host, .. } = message;
    let body = Bytes::copy_from_slice(message.body);
    let delay = Delay::None;
    let new_message = NewMessage {
        flag,
        sys_flag,
        born_ms,
        born_host,
        reconsume_times: 0,
        properties: text,
        body,
        delay,
    };
    SendRequest {
        topic,
        queue: None,
        new_topic_queues: 1,
        messages: vec![new_message],
        is_transaction: false,
        naming: None,
    }
}
