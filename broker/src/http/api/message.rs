//! Messages and timers as answers show them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use tminus_engine::api::{Listed, Refusal, own_keys};
use tminus_protocol::properties::{self, *};
use tminus_protocol::schedule::{self, ScheduleView};
use tminus_protocol::{compression, leftovers, message, pending};
use utoipa::ToSchema;

use super::failure::Handled;
use crate::http::Site;
use crate::service::labels::is_system;

/// What has become of a message. `delivered` means that it has entered its queue.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Pending,
    Delivered,
    Cancelled,
    Undeliverable,
}

impl From<pending::State> for State {
    fn from(state: pending::State) -> Self {
        match state {
            pending::State::Pending => Self::Pending,
            pending::State::Delivered => Self::Delivered,
            pending::State::Cancelled => Self::Cancelled,
            pending::State::Undeliverable => Self::Undeliverable,
        }
    }
}

/// A delayed message or a schedule.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timer {
    pub name: Option<String>,
    pub state: State,
    /// The broker's id for the message. It is null if only the name is remembered.
    pub id: Option<String>,
    /// When the message is or was due, in milliseconds since 1970.
    pub due_ms: Option<u64>,
    /// When the message was delivered or cancelled.
    settled_ms: Option<u64>,
    level: Option<u16>,
    keys: Vec<String>,
    tag: Option<String>,
    /// How the message recurs, while it is a pending schedule.
    schedule: Option<Schedule>,
    /// The message itself, if it was asked for and is still stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message>,
}

impl Timer {
    pub fn new(site: &Site, (shard, listed): (String, Listed)) -> Handled<Self> {
        let Listed { timer, delayed, message } = listed;
        Ok(Self {
            name: delayed.name,
            state: delayed.state.into(),
            id: timer.map(|(_, id)| site.message_id(&shard, id)),
            due_ms: delayed.due_ms,
            settled_ms: delayed.settled_ms,
            level: delayed.level,
            keys: delayed.keys,
            tag: delayed.tag,
            schedule: delayed.schedule.map(Schedule::from),
            message: message.as_deref().map(Message::decode).transpose()?,
        })
    }
}

/// A schedule has `cron` and `timeZone`, or `everyMs`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Schedule {
    cron: Option<String>,
    time_zone: Option<String>,
    every_ms: Option<u64>,
    until_ms: Option<u64>,
    if_missed: String,
    jitter_ms: Option<u64>,
    /// The times of the next few occurrences, before any jitter.
    next_ms: Vec<u64>,
}

impl From<ScheduleView> for Schedule {
    fn from(view: ScheduleView) -> Self {
        let ScheduleView { cron, time_zone, every_ms, until_ms, if_missed, jitter_ms, next_ms } =
            view;
        let if_missed = if_missed.to_string();
        Self { cron, time_zone, every_ms, until_ms, if_missed, jitter_ms, next_ms }
    }
}

/// A stored message. It has `body` if that is text in UTF-8, and otherwise `bodyBase64`.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    /// The sender's id for the message.
    message_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    /// The name that the message had when it fired.
    name: Option<String>,
    /// When the message was due, unless it had a level or no delay.
    due_ms: Option<u64>,
    /// The time of a schedule's occurrence, before any jitter.
    scheduled_ms: Option<u64>,
    /// When the message was stored. For one that has fired, that is when it entered its queue.
    stored_ms: u64,
    keys: Vec<String>,
    tag: Option<String>,
    message_group: Option<String>,
    properties: BTreeMap<String, String>,
}

impl Message {
    pub fn decode(mut bytes: &[u8]) -> Handled<Self> {
        let damaged = |cause: &dyn ToString| Refusal::Storage(cause.to_string());
        let stored = message::Message::decode(&mut bytes).map_err(|cause| damaged(&cause))?;
        let body =
            compression::expand(stored.sys_flag, stored.body).map_err(|cause| damaged(&cause))?;
        let text = str::from_utf8(&body).ok();
        let mut message = Self {
            body: text.map(Into::into),
            body_base64: text.is_none().then(|| STANDARD.encode(&body)),
            stored_ms: stored.store_ms,
            keys: own_keys(stored.properties).map(Into::into).collect(),
            ..Self::default()
        };
        for (name, value) in properties::iter(stored.properties) {
            match name {
                UNIQ_KEY => message.message_id = Some(value.to_owned()),
                FIRED_NAME => message.name = Some(value.to_owned()),
                TIMER_OUT_MS => message.due_ms = value.parse().ok(),
                SCHEDULED_MS => message.scheduled_ms = value.parse().ok(),
                TAGS => message.tag = Some(value.to_owned()),
                SHARDING_KEY => message.message_group = Some(value.to_owned()),
                _ if is_system(name)
                    || leftovers::is_pending_only(name)
                    || schedule::KEYS.contains(&name) => {}
                _ => drop(message.properties.insert(name.to_owned(), value.to_owned())),
            }
        }
        Ok(message)
    }
}
