//! The target's part in a move, and in a transfer of slots: taking what another shard offers.

use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, FORMER_IDS};
use tminus_protocol::{names, timer_name};
use tminus_store::metadata::{Due, Metadata, SlotPlace, Taking};
use tminus_store::{NAME_LEVEL, QueueId, Record, TopicId};
use tracing::warn;

use crate::api::{Answer, Goods, MovedMessage, Offer, Refusal, RememberedName};
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;

/// A message that moves more often than this keeps its first id, and its latest ones.
const MAX_FORMER_IDS: usize = 4;

pub fn take(cx: &mut Context, offer: Offer) -> Answer<Option<Taking>> {
    cx.require_format_level(NAME_LEVEL, "moving messages between shards")?;
    let readiness = check_ready(cx, &offer);
    let Offer { from, mut slots, goods } = offer;
    // A slot that this shard has had at this epoch or a later one is handed over already.
    slots.retain(|(slot, epoch)| cx.slot(*slot).epoch < *epoch);
    match goods {
        Goods::Messages { number, messages } => {
            return Ok(Some(take_messages(cx, from, number, &messages, readiness)));
        }
        _ if slots.is_empty() => {}
        Goods::Names(names) => {
            readiness?;
            for RememberedName { topic, name, settled } in names {
                let is_coming = slots.iter().any(|(slot, _)| *slot == timer_name::slot(&name));
                if let Some(topic) = cx.proposals.catalog().topic(&topic).filter(|_| is_coming) {
                    cx.proposals.write(&Record::Remembered {
                        topic: topic.id,
                        name: &name,
                        settled,
                    });
                }
            }
        }
        Goods::Slots => {
            readiness?;
            cx.proposals.write_metadata(Metadata::Slots { slots, place: SlotPlace::Here });
        }
    }
    Ok(None)
}

/// Checks that there is room for an offer, and that this shard has its topics.
fn check_ready(cx: &Context, offer: &Offer) -> Answer<()> {
    // A slot may come back before this shard has noted that it arrived. What came with it now would be taken for
    // something that has yet to leave.
    if offer.slots.iter().any(|(slot, _)| matches!(cx.slot(*slot).place, SlotPlace::LeavingFor(_)))
    {
        return Err(Refusal::Moving(Vec::new()));
    }
    if let Goods::Names(names) = &offer.goods
        && let Some(unknown) =
            names.iter().find(|it| cx.proposals.catalog().topic(&it.topic).is_none())
    {
        return Err(Refusal::NoTopic(unknown.topic.clone()));
    }
    cx.admit(offer.size_bytes() as u64, SpaceClass::Retry)
}

/// Decides on a move, unless that has been done, and returns the last decision on that shard's moves. A move is
/// declined by a record too: the source then frees its messages, so no earlier offer of it may still be taken.
fn take_messages(
    cx: &mut Context,
    from: String,
    number: u64,
    messages: &[MovedMessage],
    readiness: Answer<()>,
) -> Taking {
    if let Some(last) =
        cx.proposals.catalog().moves().last_taking(&from).filter(|it| it.number >= number)
    {
        return last.clone();
    }
    let placed = readiness
        .and_then(|()| messages.iter().map(|it| find_place(cx, it)).collect::<Answer<Vec<_>>>());
    let placed =
        placed.inspect_err(|refusal| warn!(from, "declining another shard's messages: {refusal}"));
    let taking = Taking { from, number, is_accepted: placed.is_ok() };
    // Nothing closes the entry between these records, so they count in full or not at all.
    placed.into_iter().flatten().for_each(|(topic, due, message)| store(cx, topic, due, message));
    cx.proposals.write_metadata(Metadata::Taken(taking.clone()));
    taking
}

/// Decodes a message, and finds its topic here. A group's own topic is created, as a send would create it. Any
/// other must come with the catalog.
fn find_place<'a>(
    cx: &mut Context,
    moved: &'a MovedMessage,
) -> Answer<(TopicId, Option<Due>, Message<'a>)> {
    let message = Message::decode(&mut &moved.encoded[..])
        .map_err(|cause| Refusal::Invalid(cause.to_string()))?;
    let topic = match cx.proposals.catalog().topic(message.topic) {
        Some(topic) => topic.id,
        None if names::retry_group(message.topic).is_some() => cx.ensure_topic(message.topic)?,
        None => return Err(Refusal::NoTopic(message.topic.to_owned())),
    };
    Ok((topic, moved.due, message))
}

fn store(cx: &mut Context, topic: TopicId, due: Option<Due>, moved: Message) {
    let message = Message { log_offset: cx.proposals.next_offset(), ..moved };
    let Some(Due { due_ms, level }) = due else {
        let queue_offset = cx.proposals.catalog().next_offset(QueueId(topic, 0));
        let message = Message { queue_id: 0, queue_offset, store_ms: cx.now.wall_ms(), ..message };
        return cx.proposals.write(&Record::Message { topic, message, ends: None });
    };
    let last_id = properties::id_key(moved.log_offset);
    let former_ids = properties::get(moved.properties, FORMER_IDS).unwrap_or_default();
    let mut ids = Vec::from_iter(properties::keys(former_ids).chain([&*last_id]));
    if ids.len() > MAX_FORMER_IDS {
        ids.remove(1);
    }
    let mut text = moved.properties.to_owned();
    properties::set(&mut text, FORMER_IDS, ids.join(" "));
    let message = Message { properties: &text, ..message };
    cx.proposals.write(&Record::Delayed { topic, due_ms, level, message, ends: None });
}
