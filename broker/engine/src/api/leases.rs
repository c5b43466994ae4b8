//! What a front end asks about leases, and what it gets back.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_protocol::properties::{self, KEYS};
use tminus_store::{Catalog, TopicId};

use super::filter::FilterText;
use super::send::Delay;
use super::timers::{Action, Target, TimerOp, TimerOpResult};

/// Starts the key by which a receipt finds its message's copy in the retry topic.
const KEY_PREFIX: &str = "TMINUS_LEASE_";

pub const MAX_AT_ONCE: usize = 1024;

/// A topic, as one group consumes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupTopic {
    pub group: String,
    pub topic: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    #[serde(rename = "feed")]
    pub group_topic: GroupTopic,
    pub count: usize,
    pub invisible_ms: u64,
    /// The caller will extend the leases with [`AckAction::RenewMs`].
    pub renews: bool,
    pub filter: FilterText,
}

/// A receive, and the leases that the leader gave it.
pub struct LeasedRead {
    pub receive: Receive,
    pub granted: Granted,
}

/// What the leader has leased. It has read none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Granted {
    /// Each with the number of times that it has now been leased.
    #[serde(rename = "tickets")]
    pub receipts: Vec<(ReceiptHandle, u32)>,
    pub max_attempts: u32,
    /// Every message is before this offset of the log.
    pub applied: u64,
    /// In how long a lease ends, if nothing was granted.
    pub wait_ms: Option<u64>,
}

/// One delivery of one message of a feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptHandle {
    /// The queue is one of the feed's retry topic.
    pub is_retry: bool,
    pub queue: u32,
    pub offset: u64,
    pub token: u64,
}

impl ReceiptHandle {
    /// The key of the message's copy, if its lease has been evicted.
    pub fn key(&self) -> String {
        format!("{KEY_PREFIX}{self}")
    }
}

impl fmt::Display for ReceiptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { is_retry, queue, offset, token } = *self;
        write!(f, "{}-{queue}-{offset}-{token}", if is_retry { 'r' } else { 'q' })
    }
}

impl FromStr for ReceiptHandle {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [kind @ ("r" | "q"), queue, offset, token] = Vec::from_iter(text.splitn(4, '-'))[..]
        else {
            return Err(());
        };
        Ok(Self {
            is_retry: kind == "r",
            queue: queue.parse().map_err(drop)?,
            offset: offset.parse().map_err(drop)?,
            token: token.parse().map_err(drop)?,
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Received {
    pub deliveries: Vec<Delivery>,
    pub wait_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(rename = "ticket")]
    pub receipt: ReceiptHandle,
    /// Counts from 1.
    pub attempt: u32,
    /// Encoded, with its body not compressed.
    pub message: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseAcks {
    #[serde(rename = "feed")]
    pub group_topic: GroupTopic,
    #[serde(rename = "verdicts")]
    pub actions: Vec<(ReceiptHandle, AckAction)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckAction {
    Ack,
    /// From now.
    HideMs(u64),
    /// The same, unless its consumer has hidden it. Zero releases the message.
    RenewMs(u64),
    DeadLetter,
    /// It was leased and not delivered, so this attempt does not count.
    GiveBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckOutcome {
    Done,
    /// Its lease ran out, and the message has been offered again.
    Superseded,
    /// It has no lease: it was settled before, or evicted.
    Absent,
}

/// The keys that a message's sender gave it.
pub fn own_keys(text: &str) -> impl Iterator<Item = &str> {
    let keys = properties::keys(properties::get(text, KEYS).unwrap_or_default());
    keys.filter(|key| !key.starts_with(KEY_PREFIX))
}

/// Earlier deliveries count only in the group's own retry topic: a dead letter starts afresh.
pub fn attempts(message: &Message, is_retry: bool, lease_attempts: u32) -> u32 {
    let earlier = if is_retry { message.reconsume_times.max(0) as u32 } else { 0 };
    earlier.saturating_add(lease_attempts)
}

impl GroupTopic {
    pub fn retry_topic(&self) -> String {
        names::lease_retry_topic(&self.group, &self.topic)
    }

    /// Its topic, and then its retry topic.
    pub fn topic_ids(&self, catalog: &Catalog) -> [Option<TopicId>; 2] {
        [&self.topic, &self.retry_topic()].map(|name| Some(catalog.topic(name)?.id))
    }
}

impl LeaseAcks {
    /// What a verdict means for an evicted lease.
    pub fn change(&self, receipt: ReceiptHandle, action: AckAction) -> Option<TimerOp> {
        let action = match action {
            AckAction::Ack => Action::Cancel,
            AckAction::HideMs(ms) => Action::Reschedule(Delay::AfterMs(ms)),
            AckAction::RenewMs(_) | AckAction::DeadLetter | AckAction::GiveBack => return None,
        };
        Some(TimerOp {
            topic: self.group_topic.retry_topic(),
            target: Target::Key(receipt.key()),
            action,
        })
    }
}

impl From<TimerOpResult> for AckOutcome {
    fn from(changed: TimerOpResult) -> Self {
        match changed {
            TimerOpResult::Now { .. } => Self::Done,
            TimerOpResult::Before { outcome: tminus_store::Outcome::Delivered, .. } => {
                Self::Superseded
            }
            TimerOpResult::Before { .. } | TimerOpResult::Unknown => Self::Absent,
        }
    }
}
