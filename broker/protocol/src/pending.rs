//! Tminus's own requests about delayed messages: their JSON bodies, and the answers'.
//! They are private to the `tminus` program, but it prints the answers, so those are public.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const UNKNOWN: &str = "unknown: the topic has no such delayed message, or retention has deleted its outcome \
    (an id must be the send's offset message id, not its unique key)";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub topic: String,
    #[serde(flatten)]
    pub by: By,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum By {
    /// The offset message id that the send returned.
    Id(String),
    /// Every message that has this key.
    Key(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    #[serde(flatten)]
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Cancel,
    RescheduleToLevel(u32),
    RescheduleAfterMs(u64),
    RescheduleAtMs(u64),
}

/// A change that succeeded. One that found nothing to change is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    /// Zero for a cancellation that was made before.
    pub count: u64,
    /// The new due time, after a rescheduling.
    pub due_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct List {
    pub topic: String,
    /// Due at or after this time.
    pub from_ms: u64,
    /// Due before this time.
    pub until_ms: Option<u64>,
    pub limit: Option<usize>,
    /// The last page's `next`.
    pub page: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub messages: Vec<Delayed>,
    /// Present if there are more.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Pending,
    Delivered,
    Cancelled,
    Undeliverable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delayed {
    pub id: String,
    pub topic: String,
    pub state: State,
    pub due_ms: u64,
    /// `None` if the sender gave a time.
    pub level: Option<u16>,
    pub keys: Vec<String>,
    pub tag: Option<String>,
    /// When it was delivered or withdrawn.
    pub settled_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub pending: u64,
    /// The part of `pending` whose due time has passed.
    pub overdue: u64,
}

/// Only topics and levels that have pending messages. Level 0 stands for those sent with a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub topics: BTreeMap<String, Count>,
    pub levels: BTreeMap<u16, Count>,
}
