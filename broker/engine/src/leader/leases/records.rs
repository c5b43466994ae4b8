//! What grants, acknowledgements and eviction share: proposing lease records, and reading a leased message.

use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, KEYS};
use tminus_store::metadata::{Lease, Metadata};
use tminus_store::{Leases, QueueId, Record, Result};

use crate::api::own_keys;
use crate::leader::context::Context;

/// Sets the keys in a copy's properties to those that its sender gave it, plus `extra`.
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

/// Reads a queued message on the engine's thread, and passes it to `act`. Returns `None` if retention has
/// deleted the message, or has recorded it as unreadable.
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
