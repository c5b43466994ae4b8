//! Refusals: the ways in which a call can fail.

use serde::{Deserialize, Serialize};
use tminus_protocol::names::NameError;

/// Why a call failed. Every refusal but [`Refusal::InDoubt`] says that nothing was stored, unless it
/// is of a timer operation, and says how many messages were changed before it stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Another broker, or this one later, may serve the same call.
    #[error("{0}")]
    Unavailable(String),
    #[error("this replica is closing its connections; connect again")]
    Closing,
    /// The call may or may not have been carried out.
    #[error(
        "the leader changed, stopped or did not answer in time, so this may or may not have been stored"
    )]
    InDoubt,
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    IllegalMessage(Illegal),
    #[error("the broker has reached its limit of {0}")]
    Limit(String),
    #[error("the topic {0:?} does not exist")]
    NoTopic(String),
    #[error("the group {0:?} does not exist")]
    NoGroup(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("no member of the group has sent a heartbeat that subscribes to this topic")]
    NoSubscription,
    #[error("the broker has an older subscription than the pull names")]
    StaleSubscription,
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Storage(String),
    /// A named send came after its name's message was settled.
    #[error("{0}")]
    TooLate(String),
    #[error("no shard answers for this name just now")]
    NameElsewhere,
    /// What the call is about may be on its way to one of these shards. The caller is to try again.
    #[error("pending messages are moving between shards")]
    Moving(Vec<String>),
}

/// What is wrong with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{remark}")]
#[serde(transparent)]
pub struct Illegal {
    pub remark: String,
    /// The part at fault. Between replicas it travels beside the refusal, which is only text there.
    #[serde(skip)]
    pub part: MessagePart,
}

/// The part of a message that was refused, for the front ends whose protocols have a code for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessagePart {
    /// The body is too large.
    Body,
    /// The properties, of which keys and tag are two, are too large.
    Properties,
    DeliveryTime,
    #[default]
    #[serde(other)]
    Other,
}

impl Refusal {
    pub fn illegal(part: MessagePart, remark: impl ToString) -> Self {
        Self::IllegalMessage(Illegal { remark: remark.to_string(), part })
    }

    pub fn limit(count: usize, what: &str) -> Self {
        Self::Limit(format!("{count} {what}"))
    }

    /// The refusal for a client that is not connected. Its text continues a sentence that names the client.
    pub fn offline() -> Self {
        Self::NotFound("is not online".to_owned())
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A call's answer: a value or a refusal.
pub type Answer<T> = Result<T, Refusal>;
