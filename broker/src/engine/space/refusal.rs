//! Saying why there is no space. A client is told only of the topic that it sent to, since it may have
//! no right to know of others.

use bytesize::ByteSize;
use tminus_protocol::names::DEAD_LETTER_PREFIX;
use tminus_store::RELOCATION_LEVEL;
use tminus_store::metadata::Topic;

use super::{SMALL_TOPICS_DIVISOR, Space};
use crate::engine::calls::Refusal;
use crate::engine::leader::Context;

impl Space {
    pub(super) fn refuse_full(&self, cx: &Context, topic: Option<&Topic>) -> Refusal {
        let (capacity, limiter) = (self.usage.capacity, self.limiter(cx));
        let taken = (capacity as i64 - self.usage.headroom()) as u64;
        let mut text = format!(
            "the broker's disk is full: of the {} that {limiter} allows, {} is in use or reserved",
            ByteSize(capacity),
            ByteSize(taken.min(capacity)),
        );
        let held = topic.map_or(0, |topic| self.held_bytes(cx, topic.id));
        if let Some(topic) = topic.filter(|_| held >= capacity / SMALL_TOPICS_DIVISOR / 16) {
            if self.usage.headroom() > 0 {
                text += ", and the rest is kept for topics that hold little";
            }
            text += &format!(". The topic {} holds {}", topic.name, self.describe_topic(cx, topic));
        } else {
            text += ". `tminus status` shows what holds it";
        }
        if let Some(census) = self.census.as_ref().filter(|it| it.pinned_bytes >= capacity / 64) {
            let feature = format!("Freeing {} of dead data", ByteSize(census.pinned_bytes));
            let format = cx.format_levels.describe(cx.format_level());
            text.extend(
                format.check(RELOCATION_LEVEL, &feature).err().map(|why| format!(". {why}")),
            );
        }
        Refusal::Unavailable(text)
    }

    pub(super) fn refuse_over_limit(&self, cx: &Context, topic: &Topic) -> Refusal {
        Refusal::Unavailable(format!(
            "the topic {} is full: its maxBytes is {}, and it holds {}",
            topic.name,
            ByteSize(topic.settings.max_bytes.unwrap_or_default()),
            self.describe_topic(cx, topic)
        ))
    }

    fn describe_topic(&self, cx: &Context, topic: &Topic) -> String {
        let mut parts = Vec::new();
        let counts = cx.store.schedule().counts();
        if let Some((count, bytes)) =
            counts.by_topic.get(&topic.id).zip(counts.bytes_by_topic.get(&topic.id))
        {
            let bytes = ByteSize(*bytes);
            parts.push(format!("{count} pending messages take {bytes}, and as much again to fire"));
        }
        let holding = self.census.as_ref().and_then(|census| census.topics.get(&topic.id));
        let slowest =
            holding.and_then(|it| it.unread_by_group.iter().max_by_key(|(_, bytes)| **bytes));
        parts.extend(slowest.map(|(group, bytes)| match ByteSize(*bytes) {
            bytes if topic.name.starts_with(DEAD_LETTER_PREFIX) => {
                format!("dead letters take {bytes}")
            }
            bytes if group.is_empty() => {
                format!("no group consumes its {bytes} of queued messages")
            }
            bytes => format!("the group {group} has not consumed {bytes}"),
        }));
        let held = ByteSize(self.held_bytes(cx, topic.id));
        if parts.is_empty() { held.to_string() } else { format!("{held}: {}", parts.join("; ")) }
    }
}
