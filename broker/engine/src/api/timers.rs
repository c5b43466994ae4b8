//! Timer operations and their results.

use serde::{Deserialize, Serialize};
use tminus_protocol::pending;
use tminus_protocol::timer_name::Fingerprint;
use tminus_store::Outcome;
use tminus_store::metadata::Shift;

use super::send::Delay;

/// A timer operation: a cancellation, a reschedule, or the commit of a transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerOp {
    pub topic: String,
    pub target: Target,
    pub action: Action,
}

/// The messages that a timer operation is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The message with this id. If a unique key is given, a pending message must have that too.
    Id { id: u64, unique_key: Option<String> },
    /// Every message with this key that was sent before the timer operation.
    Key(String),
    /// The message with this name. A shard that does not own the name's slot can only cancel a pending one.
    Name(String),
    /// A transaction's message, which must have been sent to this topic with this unique key.
    Sent { id: u64, topic: String, unique_key: String },
}

impl Target {
    /// The remark of a refusal that found no message.
    pub fn unknown(&self) -> &'static str {
        match self {
            Self::Id { .. } | Self::Sent { .. } => pending::UNKNOWN_ID,
            Self::Key(_) => pending::UNKNOWN_KEY,
            Self::Name(_) => pending::UNKNOWN_NAME,
        }
    }
}

/// What a timer operation does to its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Cancel,
    Reschedule(Delay),
    Shift(Shift),
    /// Commits a transaction's message. To roll the transaction back, cancel the message.
    Commit,
}

/// Describes a send, so that the copies which its retries have stored can be found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Twins {
    pub topic: String,
    pub unique_key: String,
    /// `None` if the send can have no twins, because it had a name.
    pub send: Option<Fingerprint>,
    /// When one of the copies was stored.
    pub store_ms: u64,
}

/// What came of a timer operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimerOpResult {
    /// The operation took effect. The fields say on how many messages, the last of them, and their new due
    /// time.
    #[serde(rename = "Now")]
    Applied {
        count: u64,
        id: u64,
        due_ms: Option<u64>,
        /// Whether the operation is logged, and goes on to change more messages than `count`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        continues: bool,
    },
    /// Nothing was pending. The fields say what became of the message that was settled last.
    #[serde(rename = "Before")]
    AlreadySettled { id: u64, outcome: Outcome },
    /// The shard knows of no such message.
    Unknown,
}

impl TimerOpResult {
    /// Says why `action` came too late, if the message had already been settled in another way.
    pub fn too_late(self, action: Action) -> Option<&'static str> {
        let Self::AlreadySettled { outcome, .. } = self else { return None };
        (outcome != Outcome::Cancelled || action != Action::Cancel).then(|| why_too_late(outcome))
    }
}

/// The words that refuse a change to a message with this outcome. Programs rely on them.
pub fn why_too_late(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Cancelled => "already cancelled",
        Outcome::Damaged => "undeliverable: its record could not be read",
        Outcome::Pending | Outcome::Delivered | Outcome::Moved => "already delivered",
    }
}
