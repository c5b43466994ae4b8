//! Finding twins: the pending messages that one remoting send has stored, because its client tried it again.
//!
//! The broker cannot tell such a retry from one `Message` object that is sent twice on purpose, so it stores both.
//! A recall, though, is meant for all that its send has stored.

use std::ops::ControlFlow;

use tminus_engine::api::{Answer, ReadCall, Snapshot, Twins};
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, UNIQ_KEY};
use tminus_protocol::timer_name::PendingName;
use tminus_store::{Outcome, Record};

use super::send_options::twin_fingerprint;
use crate::runtime::handle::Handle;

/// Twins are stored no further apart than this. A search costs a little for each minute that it covers.
const TWIN_GAP_MS: u64 = 300_000;
const MAX_TWINS: usize = 64;

fn describe(topic: String, pending: Message) -> Option<Twins> {
    let send = twin_fingerprint(pending.properties, pending.body);
    let send = send.filter(|_| PendingName::of(pending.properties).is_none());
    let unique_key = properties::get(pending.properties, UNIQ_KEY)?.to_owned();
    Some(Twins { topic, unique_key, send, store_ms: pending.store_ms })
}

impl Handle {
    /// Describes the send of a message that has just been settled, if the log still has its pending copy.
    pub async fn twins_of(&self, (topic, id): (String, u64)) -> Answer<Option<Twins>> {
        let Some(topic) = self.call(ReadCall::Topic, topic).await? else { return Ok(None) };
        let Snapshot { readable, log, schedule, .. } = self.call(ReadCall::Snapshot, ()).await?;
        self.read(move || {
            let found = schedule.by_topic_and_id(topic.id, id)?;
            let Some((settled, _)) = found.filter(|(it, _)| readable.contains(&it.location)) else {
                return Ok(None);
            };
            let bytes = log.read(settled.location, settled.size as usize)?;
            let ended = Record::decode(settled.location, &bytes)?.ends();
            let Some(pending) = ended.filter(|it| readable.contains(&it.location)) else {
                return Ok(None);
            };
            let bytes = log.read(pending.location, pending.size as usize)?;
            Ok(Record::decode(pending.location, &bytes)?
                .message()
                .and_then(|it| describe(topic.name, it)))
        })
        .await
    }

    /// The ids of this shard's pending messages that a send has stored.
    pub async fn find_twins(
        &self,
        Twins { topic, unique_key, send, store_ms }: Twins,
    ) -> Answer<Vec<u64>> {
        let stored = store_ms.saturating_sub(TWIN_GAP_MS)..=store_ms.saturating_add(TWIN_GAP_MS);
        let search = self.inspect(move |store| {
            let topic = store.catalog().topic(&topic)?.id;
            Some((
                store.search(topic, &unique_key, stored),
                store.applied_log(),
                store.schedule_reader(),
            ))
        });
        let Some((search, log, schedule)) = search.await? else { return Ok(Vec::new()) };
        self.read(move || {
            let mut ids = Vec::new();
            search.run(|entry| {
                let bytes = log.read(entry.location, entry.size as usize)?;
                if let Record::Delayed { message, .. } = Record::decode(entry.location, &bytes)?
                    && !ids.contains(&message.log_offset)
                    && schedule
                        .by_id(message.log_offset)?
                        .is_some_and(|(_, it)| it == Outcome::Pending)
                    && describe(String::new(), message)
                        .is_some_and(|it| send.is_some() && it.send == send)
                {
                    ids.push(message.log_offset);
                }
                Ok(if ids.len() < MAX_TWINS {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
            Ok(ids)
        })
        .await
    }
}
