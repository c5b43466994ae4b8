//! The messages that the leader has taken in since the last census, which all count as live.

use std::collections::HashMap;

use tminus_store::{Record, TopicId};

/// An upper estimate of what a record takes besides its message's body, topic and properties.
pub const RECORD_BYTES: usize = 192;
/// An upper estimate of what a new message takes outside the log, or has reserved for it.
const INDEX_BYTES: u64 = 768;

/// The number and size of some new messages.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
    /// The part of `bytes` that is delayed messages, which need as much again to fire.
    pub delayed_bytes: u64,
}

impl Amount {
    pub fn of_message(bytes: u64, is_delayed: bool) -> Self {
        Self { messages: 1, bytes, delayed_bytes: if is_delayed { bytes } else { 0 } }
    }

    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.delayed_bytes += other.delayed_bytes;
    }

    /// The room that the messages take beyond their records.
    pub fn overhead(&self) -> u64 {
        self.delayed_bytes + self.messages * INDEX_BYTES
    }

    pub fn cost(&self) -> u64 {
        self.bytes + self.overhead()
    }
}

#[derive(Default)]
struct Amounts {
    total: Amount,
    bytes_by_topic: HashMap<TopicId, u64>,
}

impl Amounts {
    fn add(&mut self, topic: TopicId, amount: Amount) {
        self.total.add(amount);
        *self.bytes_by_topic.entry(topic).or_default() += amount.bytes;
    }

    fn subtract(&mut self, topic: TopicId, amount: Amount) {
        self.total.messages -= amount.messages;
        self.total.bytes -= amount.bytes;
        self.total.delayed_bytes -= amount.delayed_bytes;
        self.bytes_by_topic.entry(topic).and_modify(|bytes| *bytes -= amount.bytes);
    }
}

/// The new messages that no finished census has counted. A message moves through the three counts in their
/// order, and leaves when a census has it.
#[derive(Default)]
pub struct Intake {
    /// The room that is promised to named sends whose names are being looked up.
    pub undecided_cost: u64,
    unapplied: Amounts,
    applied: Amounts,
    in_running_census: Amounts,
}

/// The topic and amount of a record that adds live data. A firing or a copy adds none.
fn new_message(record: &Record) -> Option<(TopicId, Amount)> {
    let (topic, message, is_delayed) = match record {
        Record::Message { topic, message, ends: None } => (topic, message, false),
        Record::Delayed { topic, message, ends: None, .. } => (topic, message, true),
        _ => return None,
    };
    let bytes = RECORD_BYTES + message.topic.len() + message.properties.len() + message.body.len();
    Some((*topic, Amount::of_message(bytes as u64, is_delayed)))
}

impl Intake {
    pub fn written(&mut self, record: &Record) {
        if let Some((topic, amount)) = new_message(record) {
            self.unapplied.add(topic, amount);
        }
    }

    /// Notes that a record is applied. The record must have been passed to [`Intake::written`].
    pub fn applied(&mut self, record: &Record) {
        if let Some((topic, amount)) = new_message(record) {
            self.unapplied.subtract(topic, amount);
            self.applied.add(topic, amount);
        }
    }

    pub fn begin_census(&mut self) {
        let Amounts { total, bytes_by_topic } = std::mem::take(&mut self.applied);
        // The last census may have failed, and left its part here.
        self.in_running_census.total.add(total);
        for (topic, bytes) in bytes_by_topic {
            *self.in_running_census.bytes_by_topic.entry(topic).or_default() += bytes;
        }
    }

    pub fn finish_census(&mut self) {
        self.in_running_census = Amounts::default();
        self.unapplied.bytes_by_topic.retain(|_, bytes| *bytes > 0);
    }

    pub fn unapplied(&self) -> Amount {
        self.unapplied.total
    }

    /// The messages that are in the store, and not in the last census.
    pub fn uncounted(&self) -> Amount {
        let mut total = self.applied.total;
        total.add(self.in_running_census.total);
        total
    }

    pub fn topic_bytes(&self, topic: TopicId) -> u64 {
        let counts = [&self.unapplied, &self.applied, &self.in_running_census];
        counts.iter().filter_map(|count| count.bytes_by_topic.get(&topic)).sum()
    }
}
