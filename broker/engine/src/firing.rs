//! What holds a topic's due messages back, and how shards share a fire rate.

use serde::{Deserialize, Serialize};
use tminus_protocol::names;
use tminus_store::{Catalog, TopicId};

/// All that controls one topic's firing: its own settings, its group's if it has retries, and the shard's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    pub is_paused: bool,
    pub rate: Option<u32>,
    /// When the last pause began, and when it ended.
    paused_ms: u64,
    resumed_ms: u64,
    rate_ended_ms: u64,
}

impl Control {
    pub fn of(catalog: &Catalog, topic: TopicId) -> Self {
        let Some(topic) = catalog.topic_by_id(topic) else { return Self::default() };
        let group = names::retry_group(&topic.name).and_then(|name| catalog.group(name));
        let pauses = [
            topic.settings.firing.pause,
            group.map(|it| it.settings.pause).unwrap_or_default(),
            catalog.shard().hold,
        ];
        let last = pauses.into_iter().max_by_key(|pause| pause.resumed_ms).unwrap_or_default();
        Self {
            is_paused: pauses.iter().any(|pause| pause.is_on),
            rate: topic.settings.firing.rate,
            paused_ms: last.began_ms,
            resumed_ms: last.resumed_ms,
            rate_ended_ms: topic.settings.firing.rate_ended_ms,
        }
    }

    /// Whether the topic's due messages are held, rather than late.
    pub fn holds_back(self) -> bool {
        self.is_paused || self.rate.is_some()
    }

    /// The time from which a message counts as late, if it can be late at all.
    pub fn late_from_ms(self, due_ms: u64) -> Option<u64> {
        (!self.holds_back()).then_some(due_ms.max(self.resumed_ms).max(self.rate_ended_ms))
    }

    /// For how long a due message could not have fired. While its topic had a fire rate, only a pause counts.
    pub fn missed_for_ms(self, due_ms: u64, now_ms: u64) -> u64 {
        let paced_until_ms = if self.rate.is_some() { now_ms } else { self.rate_ended_ms };
        let paused_for_ms =
            self.resumed_ms.min(paced_until_ms).saturating_sub(due_ms.max(self.paused_ms));
        paused_for_ms + now_ms.saturating_sub(due_ms.max(paced_until_ms))
    }
}

/// What one shard wants of a topic's fire rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateDemand {
    pub topic: String,
    /// Whether the shard has more due than its share lets it fire.
    pub is_backlogged: bool,
    /// The part of the whole rate that the shard has lately used, from 0 to 1.
    pub used: f64,
}

/// The parts of their fire rates that one shard may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RateShares {
    /// A topic that is not listed gets one part in this many, which is safe whatever the other shards do.
    pub shard_count: u32,
    pub by_topic: Vec<(String, f64)>,
}

impl RateShares {
    /// Divides what the other shards leave of each rate evenly among those that have a backlog. A shard that has not
    /// answered is `None`. It may be borrowing too, so then nothing is borrowed.
    pub fn divide(own: &[RateDemand], others: &[Option<Vec<RateDemand>>]) -> Self {
        let shard_count = others.len() as u32 + 1;
        let even = 1.0 / f64::from(shard_count);
        let share = |topic: &String| {
            let (mut left, mut sharers) = (1.0, 1.0);
            for demands in others {
                match demands.as_ref().map(|all| all.iter().find(|it| it.topic == *topic)) {
                    None => return (topic.clone(), even),
                    Some(Some(demand)) if demand.is_backlogged => sharers += 1.0,
                    Some(demand) => left -= demand.map_or(0.0, |it| it.used),
                }
            }
            (topic.clone(), even.max(left / sharers))
        };
        Self {
            shard_count,
            by_topic: own.iter().filter(|it| it.is_backlogged).map(|it| share(&it.topic)).collect(),
        }
    }
}
