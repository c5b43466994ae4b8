//! One line of an export: a pending message as JSON. docs/export.md describes the fields for users.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tminus_engine::api::own_keys;
use tminus_protocol::compression;
use tminus_protocol::export::{ANY_QUEUE, Carried};
use tminus_protocol::leftovers::{self, DELAY_KEYS};
use tminus_protocol::message::{COMPRESSION_FLAGS, DEFAULT_BODY_BYTES, MAX_BODY_BYTES, Message};
use tminus_protocol::properties::{self, *};
use tminus_protocol::timer_name::{self, Fingerprint, PendingName};

use crate::cli::times;

/// A time below this is in seconds, or is a duration.
const EARLIEST_MS: u64 = 100_000_000_000;
/// Begins an id that an export has made. The rest is the identity itself, so that it outlasts any number of imports.
const OWN_ID_PREFIX: &str = "tminus:";

/// A pending message, with all that an import needs to store it again.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// What tells a message that has no name from all others.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due_ms: Option<u64>,
    /// When a schedule's next occurrence fires, if jitter or a reschedule has made that differ from `due_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    fires_ms: Option<u64>,
    /// The due time as people write it. An export does not use this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    every: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    if_missed: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jitter: Option<String>,
    /// The delay's properties with which a schedule was declared, so that the same declaration changes nothing later.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    start: BTreeMap<String, String>,
    /// The unique key, which clients call the message's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    born_ms: Option<i64>,
    #[serde(skip_serializing_if = "is_zero")]
    flag: i32,
    #[serde(skip_serializing_if = "is_zero")]
    reconsume_times: i32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<String, String>,
    /// The bits of `sysFlag` that say how a body is compressed, if it could not be exported plain.
    #[serde(skip_serializing_if = "is_zero")]
    compression: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

/// Whether a property has a field of its own, or would ask a broker for something that an import must not.
fn is_reserved(key: &str) -> bool {
    let key = key.trim();
    matches!(key, UNIQ_KEY | KEYS | TAGS | SHARDING_KEY | TRAN_MSG)
        || DELAY_KEYS.contains(&key)
        || key.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("TMINUS_"))
}

/// Whether a property can give a schedule its start. A level cannot.
fn is_start(key: &str) -> bool {
    key != DELAY && DELAY_KEYS.contains(&key)
}

/// Whether a property is worth exporting. Of what a broker or a client has added, only a retry's origin is.
fn is_exported(key: &str) -> bool {
    let is_added = leftovers::describes_delivery(key)
        || matches!(key, CLUSTER | MSG_REGION | TRACE_ON | PRODUCER_GROUP | "WAIT");
    matches!(key, RETRY_TOPIC | ORIGIN_MESSAGE_ID) || !(is_added || is_reserved(key))
}

impl Record {
    pub fn of(Carried { identity, due_ms, message }: Carried) -> Self {
        let text = message.properties;
        let get = |key: &str| properties::get(text, key).map(str::to_owned);
        let name = PendingName::of(text).map(|it| it.name).filter(|it| timer_name::is_given(it));
        let exported = properties::iter(text).filter(|(key, _)| is_exported(key));
        let mut record = Self {
            name: name.map(str::to_owned),
            id: name.is_none().then(|| format!("{OWN_ID_PREFIX}{identity:032x}")),
            due_ms: Some(due_ms),
            message_id: get(UNIQ_KEY),
            keys: own_keys(text).map(str::to_owned).collect(),
            tag: get(TAGS),
            message_group: get(SHARDING_KEY),
            queue: Some(message.queue_id),
            born_ms: Some(message.born_ms),
            flag: message.flag,
            reconsume_times: message.reconsume_times,
            properties: exported.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            ..Self::default()
        };
        if name.is_some() && (get(CRON).is_some() || get(EVERY).is_some()) {
            let number = |key| get(key)?.trim().parse().ok();
            record.due_ms = number(SCHEDULED_MS).or(record.due_ms);
            record.fires_ms = Some(due_ms).filter(|_| record.due_ms != Some(due_ms));
            let start = properties::iter(text).filter(|(key, _)| is_start(key));
            record.start = start.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            record.until_ms = number(UNTIL_MS);
            [record.cron, record.time_zone, record.every, record.if_missed, record.jitter] =
                [CRON, TIME_ZONE, EVERY, IF_MISSED, JITTER].map(get);
        }
        record.set_body(&message);
        record
    }

    fn set_body(&mut self, message: &Message) {
        let body = match compression::expand(message.sys_flag, message.body) {
            Ok(plain @ Cow::Borrowed(_)) => plain,
            // A larger plain body might be refused by a broker that takes the compressed one.
            Ok(plain) if plain.len() <= DEFAULT_BODY_BYTES => plain,
            _ => {
                self.compression = message.sys_flag & COMPRESSION_FLAGS;
                message.body.into()
            }
        };
        // JSON takes six bytes for most control characters, and a body that has them is not for reading anyway.
        let is_binary = |byte: &u8| *byte < b' ' && !b"\t\r\n".contains(byte);
        match str::from_utf8(&body) {
            Ok(text) if !body.iter().any(is_binary) => self.body = Some(text.to_owned()),
            _ => self.body_base64 = Some(STANDARD.encode(body)),
        }
    }

    pub fn parse(line: &str) -> Result<Self> {
        ensure!(line.trim_start().starts_with('{'), "a record is one JSON object, all on one line");
        serde_json::from_str(line).map_err(|cause| {
            // The parser counts lines from the start of this one.
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            anyhow!("{}, at column {}", cause.to_string().replace(&place, ""), cause.column())
        })
    }

    pub fn has_message_group(&self) -> bool {
        self.message_group.is_some()
    }

    /// A hash of the record's name or id, if it has either.
    pub fn label(&self) -> Option<u128> {
        let name = self.name.as_ref().map(|name| ("name", name));
        let (kind, text) = name.or(self.id.as_ref().map(|id| ("id", id)))?;
        let own = text.trim().strip_prefix(OWN_ID_PREFIX).filter(|_| name.is_none());
        let own = own.and_then(|hex| u128::from_str_radix(hex, 16).ok());
        Some(own.unwrap_or_else(|| Fingerprint::of([kind.as_bytes(), text.trim().as_bytes()]).0))
    }

    /// A hash of all the record's values, which does not depend on how its line is spaced or ordered.
    pub fn content(&self) -> u128 {
        Fingerprint::of([&*tminus_protocol::bodies::to_json(self)]).0
    }

    /// Checks the record, and encodes it for an import request. `identity` must be the same in every import.
    pub fn encode(&self, identity: u128) -> Result<Vec<u8>> {
        let is_schedule = self.cron.is_some() || self.every.is_some();
        let due_ms = self.due_ms()?;
        let last_ms = match is_schedule {
            true => self.until_ms.unwrap_or(u64::MAX),
            false => due_ms.context("it has no time; give `at` or `dueMs`")?,
        };
        ensure!(!is_schedule || self.name.is_some(), "a schedule needs a `name`");
        ensure!(
            self.fires_ms.is_none() || is_schedule && self.due_ms.is_some(),
            "`firesMs` is for a schedule that has `dueMs`"
        );
        let text = self.wire_properties(identity, due_ms, is_schedule)?;
        let body = self.body()?;
        let message = Message {
            queue_id: self.queue.unwrap_or(ANY_QUEUE),
            flag: self.flag,
            queue_offset: 0,
            log_offset: 0,
            sys_flag: self.compression,
            born_ms: self.born_ms.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond()),
            born_host: SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
            store_ms: 0,
            reconsume_times: self.reconsume_times,
            body: &body,
            topic: "",
            properties: &text,
        };
        let group = self.message_group.as_deref().filter(|_| self.name.is_none());
        let identity = group.map_or(identity, |group| in_slot_of(group, identity));
        let mut out = Vec::with_capacity(128 + text.len() + body.len());
        Carried { identity, due_ms: last_ms, message }.encode(&mut out);
        Ok(out)
    }

    fn due_ms(&self) -> Result<Option<u64>> {
        let due_ms = match (self.due_ms, &self.at) {
            (Some(_), Some(_)) => bail!("it has both `at` and `dueMs`; keep one"),
            (_, Some(at)) => Some(times::parse_time(at).map_err(|why| anyhow!("`at`: {why}"))?),
            (due_ms, None) => due_ms,
        };
        for time_ms in [due_ms, self.until_ms, self.fires_ms].into_iter().flatten() {
            ensure!(
                time_ms >= EARLIEST_MS,
                "the time {time_ms} is before 1973; give milliseconds since 1970, not seconds"
            );
        }
        Ok(due_ms)
    }

    fn body(&self) -> Result<Cow<'_, [u8]>> {
        let body: Cow<_> = match (&self.body, &self.body_base64) {
            (Some(text), None) => text.as_bytes().into(),
            (None, Some(text)) => STANDARD.decode(text.trim()).context("`bodyBase64`")?.into(),
            _ => bail!("it needs either `body` or `bodyBase64`"),
        };
        ensure!(
            body.len() <= MAX_BODY_BYTES,
            "no broker takes a body of over {MAX_BODY_BYTES} bytes"
        );
        Ok(body)
    }

    fn wire_properties(
        &self,
        identity: u128,
        due_ms: Option<u64>,
        is_schedule: bool,
    ) -> Result<String> {
        if let Some(key) = self.properties.keys().find(|key| is_reserved(key)) {
            bail!(
                "{key:?} cannot be in `properties`; times, names, keys and the tag have their own fields"
            );
        }
        if let Some(key) = self.keys.iter().find(|key| properties::keys(key).count() != 1) {
            bail!("the key {key:?} is not one word");
        }
        let unique_key = self.message_id.clone().unwrap_or_else(|| format!("{identity:032X}"));
        let keys = Some(self.keys.join(" ")).filter(|keys| !keys.is_empty());
        let [due_ms, until_ms, fires_ms] =
            [due_ms, self.until_ms, self.fires_ms].map(|ms| ms.map(|ms| ms.to_string()));
        // An exported time has had its jitter, and the topic's must not be added to it.
        let jitter = self.jitter.as_deref().or((!is_schedule).then_some("0s"));
        // A schedule's `dueMs` is an occurrence that it owes even if that has passed. Its `at` is only its start.
        let is_owed = is_schedule && self.due_ms.is_some();
        ensure!(
            self.start.keys().all(|key| is_owed && is_start(key)),
            "`start` is for a schedule that has `dueMs`, and takes only a delay's properties"
        );
        let time_key = if is_owed { SCHEDULED_MS } else { TIMER_DELIVER_MS };
        let fields = [
            (UNIQ_KEY, Some(&*unique_key)),
            (KEYS, keys.as_deref()),
            (TAGS, self.tag.as_deref().map(str::trim)),
            (SHARDING_KEY, self.message_group.as_deref()),
            (time_key, due_ms.as_deref()),
            (FIRES_MS, fires_ms.as_deref()),
            (NAME, self.name.as_deref()),
            (CRON, self.cron.as_deref()),
            (TIME_ZONE, self.time_zone.as_deref()),
            (EVERY, self.every.as_deref()),
            (UNTIL_MS, until_ms.as_deref()),
            (IF_MISSED, self.if_missed.as_deref()),
            (JITTER, jitter),
        ];
        let fields = fields.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let mut text = String::with_capacity(192);
        for (key, value) in
            fields.chain(self.properties.iter().chain(&self.start).map(|(k, v)| (&**k, &**v)))
        {
            ensure!(
                !key.bytes().chain(value.bytes()).any(|byte| matches!(byte, 1 | 2)),
                "the property {key:?} has the control character 0x01 or 0x02"
            );
            properties::add(&mut text, key, value);
        }
        ensure!(text.len() <= MAX_BYTES, "its properties take more than {MAX_BYTES} bytes");
        Ok(text)
    }
}

/// The next identity whose hidden name is in the slot of `group`. A message goes to the shard that owns its name's
/// slot, and the messages of a message group keep their order only on one shard.
fn in_slot_of(group: &str, mut identity: u128) -> u128 {
    let slot = timer_name::slot(group);
    while timer_name::slot(&Fingerprint(identity).name_under("")) != slot {
        identity = identity.wrapping_add(1);
    }
    identity
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_in_a_record_is_named() {
        let at = r#""at":"2030-01-31T18:00:00Z""#;
        let long = "x".repeat(MAX_BYTES);
        for (fields, cause) in [
            (r#""body":"a""#.to_owned(), "no time"),
            (at.to_owned(), "either `body`"),
            (r#""body":"a","at":"2030-01-31 18:00""#.to_owned(), "time zone"),
            (r#""body":"a","dueMs":1896112800"#.to_owned(), "not seconds"),
            (r#""body":"a","every":"1h""#.to_owned(), "needs a `name`"),
            (format!(r#"{at},"body":"a","dueMs":1896112800000"#), "both"),
            (format!(r#"{at},"bodyBase64":"a b""#), "bodyBase64"),
            (format!(r#"{at},"body":"a","tags":"b""#), "unknown field `tags`"),
            (format!(r#"{at},"body":"a","keys":["b c"]"#), "one word"),
            (format!(r#"{at},"body":"a","tag":"b\u0002DELAY\u00011""#), "control character"),
            (format!(r#"{at},"body":"a","properties":{{"tminus_cancel_key":"b"}}"#), "cannot be"),
            (format!(r#"{at},"body":"a","tag":"{long}""#), "more than"),
        ] {
            let error = Record::parse(&format!("{{{fields}}}")).and_then(|it| it.encode(0));
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn what_identifies_a_record_never_changes() {
        let record =
            Record::parse(r#" { "body": "a", "dueMs": 1896112800000, "id": "7" }"#).unwrap();
        let canonical = r#"{"id":"7","dueMs":1896112800000,"body":"a"}"#;
        assert_eq!(record.content(), Fingerprint::of([canonical.as_bytes()]).0);
        assert_eq!(record.label(), Some(Fingerprint::of([&b"id"[..], b"7"]).0));
    }
}
