//! A message's properties: `key 0x01 value 0x02`, repeated, in one string.

use std::borrow::Cow;
use std::fmt::{Display, Write};

pub const BORN_HOST: &str = "__BORNHOST";
pub const CHECK_IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
pub const CLUSTER: &str = "CLUSTER";
pub const DELAY: &str = "DELAY";
/// As on Apache, only a message that was consumed by lease has this property.
pub const FIRST_POP_TIME: &str = "1ST_POP_TIME";
pub const KEYS: &str = "KEYS";
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
pub const MSG_REGION: &str = "MSG_REGION";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// A popped message's receipt handle.
pub const POP_CK: &str = "POP_CK";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";
pub const REAL_QID: &str = "REAL_QID";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The delivery time as Alibaba Cloud's ONS clients set it.
pub const START_DELIVER_TIME: &str = "__STARTDELIVERTIME";
pub const TAGS: &str = "TAGS";
pub const TIMER_DELAY_LEVEL: &str = "TIMER_DELAY_LEVEL";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
pub const TIMER_DEQUEUE_MS: &str = "TIMER_DEQUEUE_MS";
pub const TIMER_ENQUEUE_MS: &str = "TIMER_ENQUEUE_MS";
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub const TRACE_ON: &str = "TRACE_ON";
pub const TRAN_MSG: &str = "TRAN_MSG";
pub const UNIQ_KEY: &str = "UNIQ_KEY";

/// The properties that gRPC clients neither see nor set among a message's user properties.
#[rustfmt::skip]
pub const SYSTEM: [&str; 38] = [
    BORN_HOST, "BORN_TIMESTAMP", CHECK_IMMUNITY_SECONDS, CHECK_TIMES, CLUSTER, "CONSUME_START_TIME",
    DELAY, KEYS, LITE_TOPIC, "MAX_OFFSET", "MAX_RECONSUME_TIMES", "MIN_OFFSET", MSG_REGION,
    ORIGIN_MESSAGE_ID, PRIORITY, PRODUCER_GROUP, REAL_QID, REAL_TOPIC, "RECONSUME_TIME", RETRY_TOPIC,
    SHARDING_KEY, START_DELIVER_TIME, TAGS, TIMER_DELAY_LEVEL, TIMER_DELAY_MS, TIMER_DELAY_SEC,
    TIMER_DELIVER_MS, TIMER_DEQUEUE_MS, TIMER_ENQUEUE_MS, TIMER_OUT_MS, TRACE_CONTEXT, TRACE_ON,
    TRAN_MSG, UNIQ_KEY, "WAIT", FIRST_POP_TIME, FORMER_IDS, POP_CK,
];

// The properties below are Tminus's own. These two give a delayed message a name.
pub const NAME: &str = "TMINUS_NAME";
pub const IF_EXISTS: &str = "TMINUS_IF_EXISTS";

// These make a named message a [schedule](crate::schedule). Any delayed message can have the last.
pub const CRON: &str = "TMINUS_CRON";
pub const TIME_ZONE: &str = "TMINUS_TIME_ZONE";
pub const EVERY: &str = "TMINUS_EVERY";
pub const UNTIL_MS: &str = "TMINUS_UNTIL_MS";
pub const IF_MISSED: &str = "TMINUS_IF_MISSED";
pub const JITTER: &str = "TMINUS_JITTER";

// A send that has one of these is a timer operation on pending messages, and is not itself stored.
pub const CANCEL_ID: &str = "TMINUS_CANCEL_ID";
pub const CANCEL_KEY: &str = "TMINUS_CANCEL_KEY";
pub const CANCEL_NAME: &str = "TMINUS_CANCEL_NAME";
pub const RESCHEDULE_ID: &str = "TMINUS_RESCHEDULE_ID";
pub const RESCHEDULE_KEY: &str = "TMINUS_RESCHEDULE_KEY";
pub const RESCHEDULE_NAME: &str = "TMINUS_RESCHEDULE_NAME";
/// With a reschedule, how far to shift each message's own time.
pub const SHIFT_MS: &str = "TMINUS_SHIFT_MS";

// Only the broker writes these.
/// The name that a delivered message had while it was pending.
pub const FIRED_NAME: &str = "TMINUS_FIRED_NAME";
/// The time of a schedule's occurrence, before any jitter. In the schedule's own record, that of its next one.
pub const SCHEDULED_MS: &str = "TMINUS_SCHEDULED_MS";
/// In a schedule's own record, when it was last given an extra occurrence.
pub const EXTRA_MS: &str = "TMINUS_EXTRA_MS";
/// In a schedule that is being imported, when its next occurrence was due, after any jitter or reschedule.
pub const FIRES_MS: &str = "TMINUS_FIRES_MS";
/// The ids that a message had on the shards that it has moved from, each in the form of [`id_key`].
pub const FORMER_IDS: &str = "TMINUS_FORMER_IDS";
/// The tokens of the last shifts of a pending message's time, so that none is made twice.
pub const SHIFTS: &str = "TMINUS_SHIFTS";
/// See [`PendingName`](crate::timer_name::PendingName).
pub const PENDING_NAME: &str = "TMINUS_PENDING_NAME";
/// A delayed message's due time and level, until its transaction is committed.
pub const TRANSACTION_DUE: &str = "TMINUS_DUE";

/// Where the message of an evicted lease first was. Only its copy has this, and no consumer gets it.
pub const LEASED_FROM: &str = "TMINUS_LEASED_FROM";

const ID_KEY_PREFIX: &str = "TMINUS_ID_";

/// The most bytes that a message's properties may take, since their length field is an i16.
pub const MAX_BYTES: usize = i16::MAX as usize;

pub fn iter(mut properties: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = std::iter::from_fn(move || {
        let pair;
        (pair, properties) =
            split(properties, 2).or((!properties.is_empty()).then_some((properties, "")))?;
        Some(pair)
    });
    pairs.filter_map(|pair| split(pair, 1))
}

/// The separators are ASCII, so a search by byte is enough. The pieces are too short for `memchr`.
#[inline]
fn split(text: &str, separator: u8) -> Option<(&str, &str)> {
    memchr::memchr(separator, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
}

/// The last value of `key`, which is the one that a client's map keeps.
pub fn get<'a>(properties: &'a str, key: &str) -> Option<&'a str> {
    iter(properties).filter(|(name, _)| *name == key).last().map(|(_, value)| value)
}

pub fn remove(properties: &mut String, key: &str) {
    if properties.contains(key) {
        let is_other = |pair: &&str| pair.split_once('\u{1}').is_none_or(|(name, _)| name != key);
        *properties = properties.split_inclusive('\u{2}').filter(is_other).collect();
    }
}

pub fn set(properties: &mut String, key: &str, value: impl Display) {
    remove(properties, key);
    add(properties, key, "");
    properties.pop();
    let _ = write!(properties, "{value}\u{2}");
}

/// Sets a property as [`set`] does, for a key that is not there yet.
#[inline]
pub fn add(properties: &mut String, key: &str, value: &str) {
    if !properties.is_empty() && !properties.ends_with('\u{2}') {
        properties.push('\u{2}');
    }
    properties.push_str(key);
    properties.push('\u{1}');
    properties.push_str(value);
    properties.push('\u{2}');
}

/// The keys in a `KEYS` value.
pub fn keys(value: &str) -> impl Iterator<Item = &str> {
    value.split_ascii_whitespace()
}

/// The key under which the schedule index finds a moved message by an id that it had before.
pub fn id_key(id: u64) -> String {
    format!("{ID_KEY_PREFIX}{id:X}")
}

/// The id in a key that [`id_key`] made.
pub fn id_in_key(key: &str) -> Option<u64> {
    u64::from_str_radix(key.strip_prefix(ID_KEY_PREFIX)?, 16).ok()
}

/// Joins the values of [`KEYS`] and [`FORMER_IDS`] into all the keys that the schedule index has for a message.
pub fn index_keys<'a>(keys: &'a str, former_ids: Option<&str>) -> Cow<'a, str> {
    former_ids.map_or(keys.into(), |ids| format!("{keys} {ids}").into())
}

/// Java's `String.hashCode`, which consume queues keep for each tag.
pub fn tag_hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_replaces_one_key_and_leaves_the_rest_as_sent() {
        let mut properties = "DELAY\u{1}3\u{2}odd\u{2}MY_DELAY\u{1}DELAY".to_owned();
        set(&mut properties, DELAY, 4);
        assert_eq!(properties, "odd\u{2}MY_DELAY\u{1}DELAY\u{2}DELAY\u{1}4\u{2}");
        assert_eq!(get(&properties, DELAY), Some("4"));
        assert_eq!(get(&properties, TAGS), None);
    }

    #[test]
    fn the_tag_hash_is_javas() {
        assert_eq!([tag_hash(""), tag_hash("TagA"), tag_hash("😀")], [0, 2_598_919, 1_772_899]);
    }
}
