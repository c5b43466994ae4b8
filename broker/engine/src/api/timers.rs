//! TODO

use serde::{Deserialize, Serialize};
use tminus_store::Outcome;

use super::send::Delay;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerOp {
    pub topic: String,
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// If a unique key is given, a pending message must have it too.
    Id { id: u64, unique_key: Option<String> },
    /// Every message with this key that was sent before the change.
    Key(String),
    /// A transaction's message, which must have been sent to this topic with this unique key.
    Sent { id: u64, topic: String, unique_key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Cancel,
    Reschedule(Delay),
    /// For a transaction's message. Cancelling it is the rollback.
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimerOpResult {
    /// How many messages this call changed, the last of them, and their new due time.
    Now {
        count: u64,
        id: u64,
        due_ms: Option<u64>,
    },
    /// Nothing was pending, and this is what became of the message settled last.
    Before {
        id: u64,
        outcome: Outcome,
    },
    Unknown,
}

impl TimerOpResult {
    /// Why the message is not as this action would have it, if it is known and is not.
    pub fn too_late(self, action: Action) -> Option<&'static str> {
        let Self::Before { outcome, .. } = self else { return None };
        match outcome {
            Outcome::Cancelled => (action != Action::Cancel).then_some("already cancelled"),
            Outcome::Damaged => Some("undeliverable: its record could not be read"),
            Outcome::Pending | Outcome::Delivered => Some("already delivered"),
        }
    }
}
