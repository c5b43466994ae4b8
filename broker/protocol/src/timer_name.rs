//! Names of delayed messages. A key is a label that many messages can share, but a topic has at most one
//! pending message of each name, on all its shards together.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::properties::{self, PENDING_NAME};

pub const MAX_BYTES: usize = 256;
/// Names hash to this many slots, and each slot has one owner among the shards. Logs hold slots, so neither
/// this number nor the hash may ever change.
pub const SLOTS: u16 = 1024;
/// The character between a name and a fingerprint, in the name of one send. No sender's name has it.
const SEND_SEPARATOR: char = '\u{1f}';

/// What a named send does if its name is known already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IfExists {
    #[default]
    Keep,
    Replace,
    /// Replaces a pending message only if the new time is later.
    Later,
}

impl FromStr for IfExists {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "keep" => Ok(Self::Keep),
            "replace" => Ok(Self::Replace),
            "later" => Ok(Self::Later),
            _ => Err(format!("{text:?} is not keep, replace or later")),
        }
    }
}

impl fmt::Display for IfExists {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keep => "keep",
            Self::Replace => "replace",
            Self::Later => "later",
        })
    }
}

/// A hash that a send shares with its retries, and with no other send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub u128);

impl Fingerprint {
    /// Hashes a send's parts. Logs hold fingerprints, so the hash must never change.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = Xxh3Default::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.digest128())
    }

    /// The name under which this one send of `name` is remembered. With an empty `name`, the result can name a
    /// message whose sender gave it none.
    pub fn name_under(self, name: &str) -> String {
        format!("{name}{SEND_SEPARATOR}{:x}", self.0)
    }

    /// Reads what [`Self::name_under`] gives for an empty name.
    pub fn in_hidden_name(name: &str) -> Option<Self> {
        u128::from_str_radix(name.strip_prefix(SEND_SEPARATOR)?, 16).ok().map(Self)
    }
}

/// Checks a name that a user gave, and drops the spaces around it.
pub fn parse(text: &str) -> Result<String, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("a name cannot be blank".to_owned()),
        name if name.len() > MAX_BYTES => {
            Err(format!("a name can have {MAX_BYTES} bytes, and this one has {}", name.len()))
        }
        name if name.contains(char::is_control) => {
            Err(format!("the name {name:?} has a control character"))
        }
        name => Ok(name.to_owned()),
    }
}

/// Whether a sender gave this name, or the name that it is under.
pub fn is_given(name: &str) -> bool {
    !name.starts_with(SEND_SEPARATOR)
}

/// A name's slot. The sends that are remembered under a name share its slot, so they move with it.
pub fn slot(name: &str) -> u16 {
    let own = name.split(SEND_SEPARATOR).next().filter(|own| !own.is_empty()).unwrap_or(name);
    (crc32fast::hash(own.as_bytes()) % u32::from(SLOTS)) as u16
}

/// The name of a pending message, and the send that gave it that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingName<'a> {
    pub name: &'a str,
    pub send: Fingerprint,
}

impl<'a> PendingName<'a> {
    /// Reads the name from a pending message's properties.
    pub fn of(properties: &'a str) -> Option<Self> {
        // This is asked of every delayed record, and a search is far quicker than reading each property.
        static KEY: LazyLock<Finder> =
            LazyLock::new(|| Finder::new(&format!("\u{2}{PENDING_NAME}\u{1}")).into_owned());
        let rest = &properties[KEY.find(properties.as_bytes())? + KEY.needle().len()..];
        Self::parse(&rest[..memchr::memchr(2, rest.as_bytes())?])
    }

    /// Reads the value of the property [`PENDING_NAME`].
    pub fn parse(value: &'a str) -> Option<Self> {
        let (send, name) = value.split_once(' ')?;
        // Two halves are parsed several times as fast as the whole.
        let (high, low) = send.split_at_checked(16)?;
        let [high, low] = [high, low].map(|half| u64::from_str_radix(half, 16).map(u128::from));
        Some(Self { name, send: Fingerprint(high.ok()? << 64 | low.ok()?) })
    }

    /// Adds the name to a new message's properties. It must not be the first of them, in any copy.
    pub fn add_to(self, properties: &mut String) {
        properties::add(properties, PENDING_NAME, &format!("{:032x} {}", self.send.0, self.name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_as_people_type_it_is_the_clean_one_and_a_mistake_is_named() {
        assert_eq!(parse("\u{feff} table 12\r\n").unwrap(), "table 12");
        assert_eq!(" Later ".parse(), Ok(IfExists::Later));
        for (text, cause) in [(" ", "blank"), ("a\tb", "control"), (&"é".repeat(129), "258")] {
            assert!(parse(text).unwrap_err().contains(cause));
        }
    }

    #[test]
    fn the_hashes_that_logs_hold_never_change() {
        let send = Fingerprint::of([&b"key"[..], b"body"]);
        assert_eq!(send.name_under(""), "\u{1f}e7d56e2bd3709ee01d11ebd45a1543b1");
        assert_eq!([slot("order-42"), slot(&send.name_under("order-42"))], [734; 2]);
    }
}
