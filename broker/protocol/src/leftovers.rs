//! What a consumed message carries from its delivery, and how that is kept from acting when an application
//! sends the message on.
//!
//! A property that asked for something is delivered **spent**: a delay of `3` becomes `+3`, and a
//! transaction's `true` becomes `TRUE`. Clients' getters read those as before, but their setters never write
//! them so. A send thus shows what the application has just set, even if that is the same value again.

use crate::properties::{self, *};
use crate::schedule;

/// The properties that ask for a delay. The first that is above zero wins.
pub const DELAY_KEYS: [&str; 6] = [
    DELAY,
    TIMER_DELAY_SEC,
    TIMER_DELAY_MS,
    TIMER_DELIVER_MS,
    START_DELIVER_TIME,
    TIMER_DELAY_LEVEL,
];
/// The value of a delivered message's [`TRAN_MSG`].
pub const SPENT_TRANSACTION: &str = "TRUE";

/// Whether a property only describes an earlier delivery. The broker or a consumer's client has added it.
pub fn describes_delivery(key: &str) -> bool {
    matches!(
        key,
        REAL_TOPIC
            | REAL_QID
            | TIMER_OUT_MS
            | TIMER_ENQUEUE_MS
            | TIMER_DEQUEUE_MS
            | RETRY_TOPIC
            | ORIGIN_MESSAGE_ID
            | FIRST_POP_TIME
            | CHECK_TIMES
            | FIRED_NAME
            | SCHEDULED_MS
            | EXTRA_MS
            | FIRES_MS
            | FORMER_IDS
            | "CONSUME_START_TIME"
            | "MAX_OFFSET"
            | "MIN_OFFSET"
            | "RECONSUME_TIME"
            | "MAX_RECONSUME_TIMES"
            // Only a message that was consumed from an Apache broker has the rest.
            | "ORIGIN_GROUP"
            | "TIMER_ROLL_LABEL"
            | "TIMER_ROLL_TIMES"
    ) || is_never_resent(key)
}

/// Whether a property would mislead even a retry of the delivery that it describes.
pub fn is_never_resent(key: &str) -> bool {
    matches!(key, POP_CK | LEASED_FROM | "POP_CK_OFFSET" | "INNER_MULTI_QUEUE_OFFSET" | "__CRC32#")
        || key.starts_with("__RMQ.TRANSIENT.")
        || is_pending_only(key)
}

/// Whether a property acts on a pending message's record, so that no other record may have it. A tool that
/// looks a pending message up gets these too.
pub fn is_pending_only(key: &str) -> bool {
    matches!(key, PENDING_NAME | SHIFTS | TRANSACTION_DUE)
}

/// Whether a property is a spent request. This holds only in a message that has [`REAL_TOPIC`], since a
/// person may type `+3` into a new one.
pub fn is_spent(key: &str, value: &str) -> bool {
    (value.starts_with('+') && DELAY_KEYS.contains(&key.trim()))
        || (value == SPENT_TRANSACTION && key == TRAN_MSG)
}

/// A pending message's properties as consumers are to get them, with room for a few more.
pub fn for_delivery(pending: &str) -> String {
    let mut text = String::with_capacity(pending.len() + 96);
    for (key, value) in properties::iter(pending) {
        match key {
            _ if is_pending_only(key) || schedule::KEYS.contains(&key) => {}
            TRAN_MSG if value.eq_ignore_ascii_case("true") => {
                properties::add(&mut text, key, SPENT_TRANSACTION)
            }
            _ if value.trim_start().starts_with(|first: char| first.is_ascii_digit())
                && DELAY_KEYS.contains(&key.trim()) =>
            {
                properties::add(&mut text, key, "+");
                text.insert_str(text.len() - 1, value.trim());
            }
            _ => properties::add(&mut text, key, value),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivery_spends_each_request_once_and_leaves_the_rest() {
        let text = |text: &str| text.replace('=', "\u{1}").replace(';', "\u{2}");
        let pending = text("DELAY= 3;count=3;TIMER_DELAY_SEC=+9;TRAN_MSG=true;TMINUS_DUE=1 0;");
        let delivered = text("DELAY=+3;count=3;TIMER_DELAY_SEC=+9;TRAN_MSG=TRUE;");
        assert_eq!(for_delivery(&pending), delivered);
        assert_eq!(for_delivery(&delivered), delivered);
    }
}
