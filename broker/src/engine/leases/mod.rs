//! Consuming a message at a time, which RocketMQ calls POP.
//!
//! A receive writes a lease, which hides its messages from the rest of the group for a time, and
//! an acknowledgement ends it. Both are in the log before they are answered, so a new leader
//! neither repeats an acknowledged message nor shows a hidden one early.

mod bells;
pub mod calls;
mod eviction;
mod grants;
mod reading;
mod verdicts;

use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_protocol::properties::{self, KEYS};
use tminus_store::metadata::{Lease, Metadata};
use tminus_store::{Catalog, Leases, QueueId, Record, Result, TopicId};

pub(super) use self::bells::Bells;
use self::calls::Feed;
pub(super) use self::eviction::{Evictor, evict_before};
pub(super) use self::grants::Grants;
pub use self::reading::{Reading, Sorted};
pub(super) use self::verdicts::settle;
use super::leader::Context;

/// Starts the key by which a receipt finds its message's copy in the retry topic.
const KEY_PREFIX: &str = "TMINUS_LEASE_";

/// The keys that a message's sender gave it.
pub fn own_keys(text: &str) -> impl Iterator<Item = &str> {
    let keys = properties::keys(properties::get(text, KEYS).unwrap_or_default());
    keys.filter(|key| !key.starts_with(KEY_PREFIX))
}

/// Gives a copy its own keys, and this one.
fn set_keys(text: &mut String, extra: Option<&str>) {
    let keys = Vec::from_iter(own_keys(text).chain(extra)).join(" ");
    match keys.is_empty() {
        true => properties::remove(text, KEYS),
        false => properties::set(text, KEYS, keys),
    }
}

/// Earlier deliveries count only in the group's own retry topic: a dead letter starts afresh.
fn attempts(message: &Message, is_retry: bool, lease_attempts: u32) -> u32 {
    let earlier = if is_retry { message.reconsume_times.max(0) as u32 } else { 0 };
    earlier.saturating_add(lease_attempts)
}

impl Feed {
    pub fn retry_topic(&self) -> String {
        names::lease_retry_topic(&self.group, &self.topic)
    }

    /// Its topic, and then its retry topic.
    fn topic_ids(&self, catalog: &Catalog) -> [Option<TopicId>; 2] {
        [&self.topic, &self.retry_topic()].map(|name| Some(catalog.topic(name)?.id))
    }
}

fn leases_of<'a>(cx: &'a Context, group: &str, queue: QueueId) -> Option<&'a Leases> {
    cx.proposals.catalog().group(group)?.leases.get(&queue)
}

/// Gives the offsets this lease, whether they had one or not.
fn write_lease(cx: &mut Context, group: &str, queue: QueueId, lease: Lease, offsets: Vec<u64>) {
    let unseen = cx.proposals.catalog().group(group).and_then(|it| it.next_unseen(queue));
    let next = offsets.iter().map(|offset| offset + 1).chain(unseen).max().unwrap_or(0);
    let group = group.to_owned();
    cx.proposals.write_metadata(Metadata::Leased { group, queue, next, lease, offsets });
}

fn write_acked(cx: &mut Context, group: &str, queue: QueueId, offsets: Vec<u64>) {
    cx.proposals.write_metadata(Metadata::Acked { group: group.to_owned(), queue, offsets });
}

/// Reads a queued message on the engine's thread. `None` if retention has deleted it.
fn with_queued<T>(
    cx: &mut Context,
    (queue, offset): (QueueId, u64),
    act: impl FnOnce(&mut Context, Message) -> T,
) -> Result<Option<T>> {
    let Some(entry) = cx.store.queue(queue, offset..offset + 1).entries()?.pop() else {
        return Ok(None);
    };
    let bytes = cx.store.log().read(entry.location, entry.size as usize)?;
    let message = Record::decode(entry.location, &bytes)?.queued(entry.location)?;
    Ok(message.map(|message| act(cx, message)))
}
