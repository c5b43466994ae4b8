//! The refusals that say why there is no space. A client is told only of the topic that it sent to, since
//! it may have no right to know of others.

use bytesize::ByteSize;
use tminus_protocol::names::DEAD_LETTER_PREFIX;
use tminus_store::RELOCATION_LEVEL;
use tminus_store::metadata::Topic;

use super::{Space, SpaceInputs};
use crate::api::Refusal;
use crate::space::usage::SMALL_TOPICS_DIVISOR;

impl Space {
    pub fn refuse_full(&self, inputs: &SpaceInputs, topic: Option<&Topic>) -> Refusal {
        let capacity = self.usage.capacity;
        let limiter = self.limiter(inputs);
        let taken = (capacity as i64 - self.usage.headroom()) as u64;
        let mut text = format!(
            "the broker's disk is full: of the {} that {limiter} allows, {} is in use or reserved",
            ByteSize(capacity),
            ByteSize(taken.min(capacity)),
        );
        let held = topic.map_or(0, |topic| self.held_bytes(inputs, topic.id));
        let pinned = self.census.as_ref().map_or(0, |census| census.pinned_bytes);
        let is_to_blame = held >= pinned.max(capacity / SMALL_TOPICS_DIVISOR / 16);
        if let Some(topic) = topic.filter(|_| is_to_blame) {
            if self.usage.headroom() > 0 {
                text += ", and the rest is kept for topics that hold little";
            }
            text +=
                &format!(". The topic {} holds {}", topic.name, self.describe_topic(inputs, topic));
        } else {
            text += ". `tminus status` shows what holds it";
        }
        if pinned >= capacity / 64 {
            let feature = format!(
                "Freeing the {} of dead data after the oldest unread message",
                ByteSize(pinned)
            );
            let format = inputs.format_levels.describe(inputs.proposals.catalog().shard().format);
            text.extend(
                format.check(RELOCATION_LEVEL, &feature).err().map(|why| format!(". {why}")),
            );
        }
        Refusal::Unavailable(text)
    }

    pub fn refuse_over_limit(
        &self,
        inputs: &SpaceInputs,
        topic: &Topic,
        sent_bytes: u64,
    ) -> Refusal {
        let name = &topic.name;
        let max_bytes = topic.settings.max_bytes.unwrap_or_default();
        let sent = ByteSize(sent_bytes);
        let limit = ByteSize(max_bytes);
        Refusal::Unavailable(match sent_bytes > max_bytes {
            true => {
                format!("this send takes {sent}, and the topic {name} has a maxBytes of {limit}")
            }
            false => format!(
                "the topic {name} is full: its maxBytes is {limit}, and it holds {}",
                self.describe_topic(inputs, topic)
            ),
        })
    }

    fn describe_topic(&self, inputs: &SpaceInputs, topic: &Topic) -> String {
        let mut parts = Vec::new();
        let counts = inputs.store.schedule().counts();
        if let Some((count, bytes)) =
            counts.by_topic.get(&topic.id).zip(counts.bytes_by_topic.get(&topic.id))
        {
            let bytes = ByteSize(*bytes);
            parts.push(format!("{count} pending messages take {bytes}, and more than as much again is reserved to index and fire them"));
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
        let held = ByteSize(self.held_bytes(inputs, topic.id));
        if parts.is_empty() { held.to_string() } else { format!("{held}: {}", parts.join("; ")) }
    }
}
