//! Counts what a shard still has to deliver before it can be removed.

use tminus_protocol::status::Drain;
use tminus_protocol::timer_name::SLOTS;
use tminus_store::metadata::SlotPlace;
use tminus_store::{NAME_LEVEL, Result};

use super::moves::movable_dead_letters;
use super::unread::{ALL_TOPICS, Readers, slowest};
use crate::api::ShardView;
use crate::expiry::{Expiry, MAX_AHEAD_MS};

/// Counts a shard's pending and unread messages. Both counts come from one view, or a message that fires
/// meanwhile could be in neither.
///
/// Unread messages count only for the retention time, or a group that never returns would keep a shard for
/// ever.
pub fn count_drain(shard: &ShardView) -> Result<Drain> {
    let view = &shard.store;
    let Expiry { now_ms, retention_ms } = shard.expiry;
    let all_readers = Readers::new(&view.catalog, ALL_TOPICS, true);
    let mut drain = Drain { pending_messages: view.schedule.counts().messages, ..Drain::default() };
    if view.catalog.shard().format >= NAME_LEVEL {
        // Only the first shard has slots that no record has placed, and it never drains.
        let has_slot =
            |slot: &u16| view.catalog.moves().slot(*slot, false).place != SlotPlace::Elsewhere;
        drain.slots = (0..SLOTS).filter(has_slot).count() as u64;
        let dead_letters = movable_dead_letters(&view.catalog, |queue| view.queue_offsets(queue));
        drain.dead_letters = dead_letters.map(|(_, offsets)| offsets.end - offsets.start).sum();
    }
    let mut most = 0;
    for topic in view.catalog.topics() {
        let readers = all_readers.of(topic);
        for queue in topic.queue_ids() {
            let Some((offset, group)) = slowest(&readers, queue) else { continue };
            let unread = view.queue(queue, offset..u64::MAX);
            let young_ms = (now_ms + 1).saturating_sub(retention_ms);
            let young = unread.first_at_time(young_ms, now_ms + MAX_AHEAD_MS)?;
            let count = young.map_or(0, |first| unread.offsets().end - first);
            drain.unread_messages += count;
            if count > most {
                most = count;
                drain.unread_topic = Some(topic.name.clone());
                drain.slowest_group = (!group.is_empty()).then(|| group.to_owned());
            }
        }
    }
    Ok(drain)
}
