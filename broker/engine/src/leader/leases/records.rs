//! Consuming a message at a time, which RocketMQ calls POP.
//!
//! A receive writes a lease, which hides its messages from the rest of the group for a time, and
//! an acknowledgement ends it. Both are in the log before they are answered, so a new leader
//! neither repeats an acknowledged message nor shows a hidden one early.

use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, KEYS};
use tminus_store::metadata::{Lease, Metadata};
use tminus_store::{Leases, QueueId, Record, Result};

use crate::api::own_keys;
use crate::leader::context::Context;

/// Gives a copy its own keys, and this one.
pub fn set_keys(text: &mut String, extra: Option<&str>) {
    let keys = Vec::from_iter(own_keys(text).chain(extra)).join(" ");
    match keys.is_empty() {
        true => properties::remove(text, KEYS),
        false => properties::set(text, KEYS, keys),
    }
}

pub fn leases_of<'a>(cx: &'a Context, group: &str, queue: QueueId) -> Option<&'a Leases> {
    cx.proposals.catalog().group(group)?.leases.get(&queue)
}

/// Gives the offsets this lease, whether they had one or not.
pub fn write_lease(cx: &mut Context, group: &str, queue: QueueId, lease: Lease, offsets: Vec<u64>) {
    let unseen = cx.proposals.catalog().group(group).and_then(|it| it.next_unseen(queue));
    let next = offsets.iter().map(|offset| offset + 1).chain(unseen).max().unwrap_or(0);
    let group = group.to_owned();
    cx.proposals.write_metadata(Metadata::Leased { group, queue, next, lease, offsets });
}

pub fn write_acked(cx: &mut Context, group: &str, queue: QueueId, offsets: Vec<u64>) {
    cx.proposals.write_metadata(Metadata::Acked { group: group.to_owned(), queue, offsets });
}

/// Reads a queued message on the engine's thread. `None` if retention has deleted it.
pub fn with_queued<T>(
    cx: &mut Context,
    queue: QueueId,
    offset: u64,
    act: impl FnOnce(&mut Context, Message) -> T,
) -> Result<Option<T>> {
    let Some(entry) = cx.store.queue(queue, offset..offset + 1).entries()?.pop() else {
        return Ok(None);
    };
    let bytes = cx.store.log().read(entry.location, entry.size as usize)?;
    let message = Record::decode(entry.location, &bytes)?.queued(entry.location)?;
    Ok(message.map(|message| act(cx, message)))
}
