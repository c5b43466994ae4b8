//! The recall handle that a delayed send returns: RocketMQ's five fields, and the message's id.

use std::fmt::{self, Write};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};

/// Names one delayed message, so that its sender can cancel it. Clients see the handle as base64 text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    pub due_ms: u64,
    pub unique_key: String,
    pub id: u64,
}

/// The error for a text that is not one of Tminus's recall handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the recall handle is malformed, or was not issued by Tminus")]
pub struct MalformedHandle;

impl fmt::Display for RecallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, broker_name, due_ms, unique_key, id } = self;
        let mut text = String::with_capacity(128);
        write!(text, "v1 {topic} {broker_name} {due_ms} {unique_key} {id}")?;
        f.write_str(&URL_SAFE.encode(text))
    }
}

impl FromStr for RecallHandle {
    type Err = MalformedHandle;

    fn from_str(handle: &str) -> Result<Self, MalformedHandle> {
        let parse = || {
            let bytes = URL_SAFE_NO_PAD.decode(handle.trim().trim_end_matches('=')).ok()?;
            // The unique key is the sender's, and may hold spaces.
            let (fields, id) =
                str::from_utf8(&bytes).ok()?.strip_prefix("v1 ")?.rsplit_once(' ')?;
            let mut fields = fields.splitn(4, ' ');
            Some(Self {
                topic: fields.next()?.to_owned(),
                broker_name: fields.next()?.to_owned(),
                due_ms: fields.next()?.parse().ok()?,
                unique_key: fields.next()?.to_owned(),
                id: id.parse().ok()?,
            })
        };
        parse().ok_or(MalformedHandle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn apaches_own_handle_has_no_id_and_is_refused() {
        let handle = URL_SAFE.encode("v1 orders broker-a 1800000000001 0123456789");
        assert_eq!(handle.parse::<RecallHandle>(), Err(MalformedHandle));
    }

    proptest! {
        #[test]
        fn a_handle_reads_back_with_or_without_its_padding(due_ms: u64, unique_key: String, id: u64) {
            let handle = RecallHandle { topic: "t".into(), broker_name: "b".into(), due_ms, unique_key, id };
            let text = handle.to_string();
            prop_assert_eq!(format!(" {}\n", text.trim_end_matches('=')).parse(), Ok(handle.clone()));
            prop_assert_eq!(text.parse(), Ok(handle));
        }
    }
}
