//! How many messages are stored and consumed, for tools to show. Each leader counts afresh.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_protocol::properties::{self, RETRY_TOPIC};
use tminus_store::{Catalog, Record, TopicId};

const PERIOD: Duration = Duration::from_secs(1);
/// Samples are thinned until they lie about this share of their age apart.
const AGE_DIVISOR: u32 = 16;

/// A flow of messages whose rate is counted. `None` stands for the whole shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Flow {
    /// Messages that enter a topic's queues. A delayed message counts when it fires.
    Stored(Option<String>),
    /// Messages that a group consumes from a topic, counted as its committed offsets advance.
    Consumed(Option<(String, String)>),
    #[serde(rename = "Parked")]
    Delayed,
    Fired,
    /// The bytes of the messages that enter a topic's queues.
    StoredBytes(String),
    /// The failed messages of a group and a topic that become retries or dead letters.
    SentBack(String, String),
}

/// One flow's running total, with samples of its past from which rates are worked out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RateHistory {
    pub total: u64,
    /// The total at some times of the leader's steady clock, oldest first.
    samples: Vec<(Duration, u64)>,
    now: Duration,
}

impl RateHistory {
    /// The count over the last `period`, which is lengthened to reach back to a sample.
    pub fn last(&self, period: Duration) -> u64 {
        let before = self.samples.iter().rfind(|(at, _)| *at + period <= self.now);
        self.total - before.map_or(0, |(_, total)| *total)
    }

    pub fn per_second(&self, period: Duration) -> f64 {
        self.last(period) as f64 / period.as_secs_f64()
    }

    fn sample(&mut self, now: Duration) {
        if self.samples.last().map_or(0, |(_, total)| *total) == self.total {
            return;
        }
        self.samples.push((now, self.total));
        let is_crowded =
            |three: &[(Duration, u64)]| three[2].0 - three[0].0 < (now - three[2].0) / AGE_DIVISOR;
        if let Some(at) = self.samples.windows(3).position(is_crowded) {
            self.samples.remove(at + 1);
        }
    }
}

/// The leader's [`RateHistory`] for each flow.
#[derive(Default)]
pub struct Rates {
    stored: RateHistory,
    consumed: RateHistory,
    delayed: RateHistory,
    fired: RateHistory,
    by_topic: HashMap<TopicId, RateHistory>,
    bytes_by_topic: HashMap<TopicId, RateHistory>,
    /// By group, and by the name of the topic that the message failed in.
    sent_back: BTreeMap<(String, String), RateHistory>,
    by_group: BTreeMap<String, HashMap<TopicId, RateHistory>>,
    next_sample: Duration,
}

impl Rates {
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Message { topic, message, ends } => {
                self.stored.total += 1;
                self.fired.total += u64::from(ends.is_some());
                self.by_topic.entry(*topic).or_default().total += 1;
                let bytes = message.body.len() + message.properties.len();
                self.bytes_by_topic.entry(*topic).or_default().total += bytes as u64;
                if ends.is_none() {
                    self.count_sent_back(message);
                }
            }
            Record::Delayed { message, ends: None, .. } => {
                self.delayed.total += 1;
                self.count_sent_back(message);
            }
            _ => {}
        }
    }

    /// Counts a new message if it is a retry or a dead letter. The copy of an evicted lease is neither.
    fn count_sent_back(&mut self, message: &Message) {
        if let Some(group) = names::retry_group(message.topic)
            && names::lease_retry_source(message.topic).is_none()
            && let Some(topic) = properties::get(message.properties, RETRY_TOPIC)
        {
            self.sent_back.entry((group.to_owned(), topic.to_owned())).or_default().total += 1;
        }
    }

    pub fn count_consumed(&mut self, group: &str, topic: TopicId, count: u64) {
        self.consumed.total += count;
        self.by_group.entry(group.to_owned()).or_default().entry(topic).or_default().total += count;
    }

    pub fn sample(&mut self, catalog: &Catalog, now: Duration) {
        if now < self.next_sample {
            return;
        }
        self.next_sample = now + PERIOD;
        self.by_group.retain(|group, _| catalog.group(group).is_some());
        self.sent_back.retain(|(group, topic), history| {
            history.sample(now);
            catalog.group(group).is_some() && catalog.topic(topic).is_some()
        });
        let of_shard = [&mut self.by_topic, &mut self.bytes_by_topic];
        for topics in self.by_group.values_mut().chain(of_shard) {
            topics.retain(|id, _| catalog.topic_by_id(*id).is_some());
            topics.values_mut().for_each(|history| history.sample(now));
        }
        for history in [&mut self.stored, &mut self.consumed, &mut self.delayed, &mut self.fired] {
            history.sample(now);
        }
    }

    pub fn history(&self, catalog: &Catalog, flow: &Flow, now: Duration) -> RateHistory {
        let find = || match flow {
            Flow::Delayed => Some(&self.delayed),
            Flow::Fired => Some(&self.fired),
            Flow::Stored(None) => Some(&self.stored),
            Flow::Consumed(None) => Some(&self.consumed),
            Flow::Stored(Some(topic)) => self.by_topic.get(&catalog.topic(topic)?.id),
            Flow::StoredBytes(topic) => self.bytes_by_topic.get(&catalog.topic(topic)?.id),
            Flow::SentBack(group, topic) => self.sent_back.get(&(group.clone(), topic.clone())),
            Flow::Consumed(Some((group, topic))) => {
                self.by_group.get(group)?.get(&catalog.topic(topic)?.id)
            }
        };
        RateHistory { now, ..find().cloned().unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_steady_traffic_takes_few_samples_and_reads_within_a_sixteenth() {
        let mut history = RateHistory::default();
        for second in 1..=100_000 {
            (history.total, history.now) = (history.total + 10, Duration::from_secs(second));
            history.sample(history.now);
        }
        assert!(history.samples.len() < 300, "{}", history.samples.len());
        for seconds in [10, 60, 3600, 86_400] {
            let rate = history.per_second(Duration::from_secs(seconds));
            assert!((10.0..=10.625).contains(&rate), "{rate} over {seconds} s");
        }
    }
}
