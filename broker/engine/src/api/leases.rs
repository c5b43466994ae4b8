//! What a front end asks about leases, and what it gets back.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::duration::DAY_MS;
use tminus_protocol::message::Message;
use tminus_protocol::names;
use tminus_store::{Catalog, TopicId};

use super::filter::FilterText;

/// The most leases that one receive is granted.
pub const MAX_LEASES_PER_RECEIVE: usize = 1024;
/// The longest time of an [`AckAction::HideMs`]. A push consumer's retry is such an action, and a delay level can be
/// this long.
pub const MAX_HIDE_MS: u64 = 366 * DAY_MS;
/// The invisible time of a push consumer's leases. Push consumers never renew them. As on Apache, the broker does,
/// a minute at a time for three hours.
pub const RENEWED_MS: u64 = 60_000;
pub const RENEWAL_LIMIT_MS: u64 = 3 * 3600 * 1000;

/// A topic, as one group consumes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupTopic {
    pub group: String,
    pub topic: String,
}

/// A consumer's request for a topic's next messages, to be hidden from its group for `invisible_ms`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    #[serde(rename = "feed")]
    pub group_topic: GroupTopic,
    pub count: usize,
    pub invisible_ms: u64,
    /// Whether the caller will extend the leases with [`AckAction::RenewMs`].
    pub renews: bool,
    pub filter: FilterText,
    /// Whether a group that has no offset in a queue starts at the oldest message, however old that is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_at_first: bool,
}

/// A receive, and the leases that the leader gave it.
pub struct LeasedRead {
    pub receive: Receive,
    pub granted: Granted,
}

/// The leases that the leader has granted to a receive. The leader has read none of their messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Granted {
    /// The receipt handles, each with the number of times that its message has been leased, this time
    /// included.
    #[serde(rename = "tickets")]
    pub receipts: Vec<(ReceiptHandle, u32)>,
    pub max_attempts: u32,
    /// The leader's applied offset. Every leased message lies before it in the log.
    pub applied: u64,
    /// How long until a lease ends, which is when to ask again if nothing was granted.
    pub wait_ms: Option<u64>,
    /// The different filters of the group's other members. A message that only those want is handed over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_filters: Vec<FilterText>,
    /// Whether the leases are a batch of one queue, in which no message may overtake another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ordered: bool,
    /// The leases whose messages were first given to a member with another filter, which may have failed them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub refiltered: BTreeSet<ReceiptHandle>,
}

/// Names one lease: one delivery of one message, within a [`GroupTopic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptHandle {
    /// Whether the queue belongs to the group's retry topic, and not to the topic itself.
    pub is_retry: bool,
    pub queue: u32,
    pub offset: u64,
    /// Tells this lease from earlier and later leases of the same message.
    pub token: u64,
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

/// The answer to a receive: its messages, or else how long to wait before asking again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Received {
    pub deliveries: Vec<Delivery>,
    pub wait_ms: Option<u64>,
}

/// One leased message, ready for its consumer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(rename = "ticket")]
    pub receipt: ReceiptHandle,
    /// The number of this delivery attempt, counted from 1.
    pub attempt: u32,
    /// The encoded message, with its body not compressed.
    pub message: Bytes,
}

/// Ack actions for some of a group's leases on one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseAcks {
    #[serde(rename = "feed")]
    pub group_topic: GroupTopic,
    #[serde(rename = "verdicts")]
    pub actions: Vec<(ReceiptHandle, AckAction)>,
    /// The client id of the push consumer that the leases are renewed for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

/// What is to be done with a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckAction {
    Ack,
    /// Hides the message for this long from now.
    HideMs(u64),
    /// Extends a lease that its receive asked to renew, unless the consumer has since used `HideMs`. Zero
    /// releases the message.
    RenewMs(u64),
    DeadLetter,
    /// Releases a message that was leased and not delivered, so that this attempt does not count.
    GiveBack,
    /// Gives a message back, and reserves it for the members whose filter has this [id](FilterText::id).
    HandOver(u32),
}

/// What came of one [`AckAction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckOutcome {
    Done,
    /// The lease ran out, and the message has been offered again.
    Superseded,
    /// The message has no lease, because it has been dealt with. From the leader, this may also mean that the lease
    /// was evicted.
    Absent,
}

/// Counts a message's delivery attempts. Those before its lease count only in the group's own retry topic,
/// so that a dead letter starts afresh.
pub fn attempts(message: &Message, is_retry: bool, lease_attempts: u32) -> u32 {
    let earlier = if is_retry { message.reconsume_times.max(0) as u32 } else { 0 };
    earlier.saturating_add(lease_attempts)
}

impl GroupTopic {
    pub fn retry_topic(&self) -> String {
        names::lease_retry_topic(&self.group, &self.topic)
    }

    /// The ids of the topic and of its retry topic, in that order.
    pub fn topic_ids(&self, catalog: &Catalog) -> [Option<TopicId>; 2] {
        [&self.topic, &self.retry_topic()].map(|name| Some(catalog.topic(name)?.id))
    }
}

impl LeaseAcks {
    pub fn new(group_topic: GroupTopic, actions: Vec<(ReceiptHandle, AckAction)>) -> Self {
        Self { group_topic, actions, holder: None }
    }
}
