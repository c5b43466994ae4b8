//! A record: one fact. `u32 checksum | u32 size | u8 kind | u16 + tagged fields | payload`.

use bytes::{Buf, BufMut, TryGetError};
use serde::{Deserialize, Serialize};
use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_protocol::timer_name::PendingName;

use crate::entry::{claimed_size, seal, verify};
use crate::metadata::Metadata;
use crate::{Error, NAME_LEVEL, RELOCATION_LEVEL, Result, Settled, TimerKey};

const HEADER_BYTES: usize = 11;
const METADATA: u8 = 1;
const MESSAGE: u8 = 2;
const DELAYED: u8 = 3;
const DISCARDED: u8 = 4;
const RELOCATED: u8 = 5;
const UNREADABLE: u8 = 6;
const REMEMBERED: u8 = 7;
/// The tagged field that names the timer which a record ends.
const ENDS_TIMER: u8 = 1;
/// The tagged field of a relocated message that names the timer which once fired it.
const FIRED_BY: u8 = 2;

/// Whether an entry's first record is a `Replicas`. The record is not decoded, since this is asked of every
/// entry that Raft handles.
pub(crate) fn starts_with_replicas(records: &[u8]) -> bool {
    let payload = records.get(HEADER_BYTES..).unwrap_or_default();
    payload.starts_with(br#"{"replicas":"#) && records[8] == METADATA
}

/// Whether bytes could be a record. This test spares a search for records nearly all of its checksums.
pub(crate) fn may_begin(bytes: &[u8]) -> bool {
    // The second pattern is the high byte of the tagged fields' size.
    matches!(bytes.get(8..HEADER_BYTES), Some([METADATA..=REMEMBERED, 0, _]))
}

/// A topic's id within its shard. An id is never reused.
pub type TopicId = u32;

/// A topic, and the number of one of its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub TopicId, pub u32);

/// When a delayed message is due, and where its newest record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub location: u64,
    pub size: u32,
    /// The delay level, or zero when the sender gave a time or a duration.
    pub level: u16,
    pub topic: TopicId,
    pub due_ms: u64,
    /// The message's id: the log offset of its first record, which no later copy changes.
    pub id: u64,
}

impl Timer {
    pub(crate) const BYTES: usize = 34;

    pub fn order(&self) -> TimerKey {
        (self.due_ms, self.id)
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_u64(self.location);
        out.put_u32(self.size);
        out.put_u16(self.level);
        out.put_u32(self.topic);
        out.put_u64(self.due_ms);
        out.put_u64(self.id);
        bytes
    }

    pub(crate) fn decode(input: &mut impl Buf) -> Result<Self, TryGetError> {
        Ok(Self {
            location: input.try_get_u64()?,
            size: input.try_get_u32()?,
            level: input.try_get_u16()?,
            topic: input.try_get_u32()?,
            due_ms: input.try_get_u64()?,
            id: input.try_get_u64()?,
        })
    }
}

/// What became of a delayed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Pending = 0,
    Delivered = 1,
    /// The message's record was damaged or unreadable, so there was nothing to deliver.
    Damaged = 2,
    Cancelled = 3,
    /// Another shard has taken the message.
    Moved = 4,
}

impl Outcome {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Pending, Self::Delivered, Self::Damaged, Self::Cancelled, Self::Moved]
            .get(usize::from(byte))
            .copied()
    }
}

/// One fact in the commit log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Metadata(Metadata),
    /// A message in its queue. One that `ends` a timer is that timer's firing.
    Message {
        topic: TopicId,
        message: Message<'a>,
        ends: Option<Timer>,
    },
    /// A delayed message. One that `ends` a timer is a new copy of that timer's message, with the same id.
    Delayed {
        topic: TopicId,
        due_ms: u64,
        level: u16,
        message: Message<'a>,
        ends: Option<Timer>,
    },
    /// The end of a delayed message that will not be delivered.
    Discarded {
        outcome: Outcome,
        at_ms: u64,
        keys: &'a str,
        ends: Timer,
    },
    /// A new copy of a queued message, so that the log can be trimmed past the old one. The message
    /// is unchanged: `log_offset` is still where its first record was.
    Relocated {
        topic: TopicId,
        message: Message<'a>,
        fired_by: Option<Timer>,
    },
    /// A placeholder for a queued message whose only record was found damaged when it was to be relocated.
    /// Readers skip it.
    Unreadable {
        queue: QueueId,
        offset: u64,
        store_ms: u64,
    },
    /// What is remembered of a name that has no pending message. A trim writes the same record again.
    Remembered {
        topic: TopicId,
        name: &'a str,
        settled: Settled,
    },
}

impl<'a> Record<'a> {
    /// The timer that the record begins, given where it lies in the log.
    pub fn begins(&self, location: u64, size: u32) -> Option<Timer> {
        let Self::Delayed { topic, due_ms, level, ends, .. } = *self else { return None };
        let id = ends.map_or(location, |timer| timer.id);
        Some(Timer { location, size, level, topic, due_ms, id })
    }

    pub fn ends(&self) -> Option<Timer> {
        match self {
            Self::Metadata(_)
            | Self::Relocated { .. }
            | Self::Unreadable { .. }
            | Self::Remembered { .. } => None,
            Self::Message { ends, .. } | Self::Delayed { ends, .. } => *ends,
            Self::Discarded { ends, .. } => Some(*ends),
        }
    }

    pub fn message(&self) -> Option<Message<'a>> {
        match self {
            Self::Message { message, .. }
            | Self::Delayed { message, .. }
            | Self::Relocated { message, .. } => Some(*message),
            Self::Metadata(_)
            | Self::Discarded { .. }
            | Self::Unreadable { .. }
            | Self::Remembered { .. } => None,
        }
    }

    /// The topic and the name whose state the record sets.
    pub fn name(&self) -> Option<(TopicId, &'a str)> {
        match *self {
            Self::Delayed { topic, message, .. } => {
                Some((topic, PendingName::of(message.properties)?.name))
            }
            Self::Remembered { topic, name, .. } => Some((topic, name)),
            _ => None,
        }
    }

    /// The message that a queue's entry points at, or `None` where it was unreadable. `location` is
    /// for the error that any other record gives.
    pub fn queued(&self, location: u64) -> Result<Option<Message<'a>>> {
        match self {
            Self::Message { message, .. } | Self::Relocated { message, .. } => Ok(Some(*message)),
            Self::Unreadable { .. } => Ok(None),
            _ => Err(not_queued(location)),
        }
    }

    /// The least format level of a log that holds this record.
    pub fn format_level(&self) -> u32 {
        match self {
            Self::Metadata(metadata) => metadata.format_level(),
            Self::Relocated { .. } | Self::Unreadable { .. } => RELOCATION_LEVEL,
            Self::Remembered { .. } | Self::Discarded { outcome: Outcome::Moved, .. } => NAME_LEVEL,
            Self::Message { .. } | Self::Delayed { .. } | Self::Discarded { .. } => 1,
        }
    }

    /// The `KEYS` of the message that the record holds or discards.
    pub fn keys(&self) -> &'a str {
        match *self {
            Self::Discarded { keys, .. } => keys,
            _ => self
                .message()
                .and_then(|message| properties::get(message.properties, properties::KEYS))
                .unwrap_or_default(),
        }
    }

    /// Appends the record to `out`, as it must be if it is to stand at `offset` in the log.
    pub fn encode(&self, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64(0);
        out.put_u8(match self {
            Self::Metadata(_) => METADATA,
            Self::Message { .. } => MESSAGE,
            Self::Delayed { .. } => DELAYED,
            Self::Discarded { .. } => DISCARDED,
            Self::Relocated { .. } => RELOCATED,
            Self::Unreadable { .. } => UNREADABLE,
            Self::Remembered { .. } => REMEMBERED,
        });
        let field = match self {
            Self::Relocated { fired_by, .. } => fired_by.map(|timer| (FIRED_BY, timer)),
            _ => self.ends().map(|timer| (ENDS_TIMER, timer)),
        };
        match field {
            None => out.put_u16(0),
            Some((tag, timer)) => {
                out.put_u16(3 + Timer::BYTES as u16);
                out.put_u8(tag);
                out.put_u16(Timer::BYTES as u16);
                out.put_slice(&timer.to_bytes());
            }
        }
        match self {
            Self::Metadata(metadata) => {
                serde_json::to_writer(&mut *out, metadata).expect("metadata has no map keys");
            }
            Self::Message { topic, message, .. } | Self::Relocated { topic, message, .. } => {
                out.put_u32(*topic);
                message.encode(out);
            }
            Self::Delayed { topic, due_ms, level, message, .. } => {
                out.put_u32(*topic);
                out.put_u64(*due_ms);
                out.put_u16(*level);
                message.encode(out);
            }
            Self::Discarded { outcome, at_ms, keys, .. } => {
                out.put_u8(*outcome as u8);
                out.put_u64(*at_ms);
                out.put_slice(keys.as_bytes());
            }
            Self::Unreadable { queue: QueueId(topic, queue), offset, store_ms } => {
                out.put_u32(*topic);
                out.put_u32(*queue);
                out.put_u64(*offset);
                out.put_u64(*store_ms);
            }
            Self::Remembered { topic, name, settled } => {
                out.put_u32(*topic);
                settled.encode(out);
                out.put_slice(name.as_bytes());
            }
        }
        seal(offset, &mut out[start..]);
    }

    /// Checks and reads the one record that `bytes` holds.
    pub fn decode(offset: u64, bytes: &'a [u8]) -> Result<Self> {
        verify(offset, bytes, HEADER_BYTES)?;
        Self::parse(offset, bytes)
    }

    /// Works like [`Record::queued`], but returns the message undecoded, as a pull response needs it.
    pub fn queued_bytes(offset: u64, bytes: &[u8]) -> Result<Option<&[u8]>> {
        verify(offset, bytes, HEADER_BYTES)?;
        match split(bytes) {
            Some((MESSAGE | RELOCATED, _, [_, _, _, _, message @ ..])) => Ok(Some(message)),
            Some((UNREADABLE, ..)) => Ok(None),
            _ => Err(not_queued(offset)),
        }
    }

    /// Parses a record whose checksum has passed, so what cannot be read was written by a newer version.
    fn parse(offset: u64, bytes: &'a [u8]) -> Result<Self> {
        let record =
            split(bytes).and_then(|(kind, fields, payload)| Self::build(kind, fields, payload));
        record.ok_or_else(|| Error::Newer(format!("an unknown kind of record at offset {offset}")))
    }

    fn build(kind: u8, mut fields: &[u8], mut payload: &'a [u8]) -> Option<Self> {
        let mut ends = None;
        let mut fired_by = None;
        while let Ok(tag) = fields.try_get_u8() {
            let mut value = take_sized(&mut fields)?;
            match tag {
                ENDS_TIMER => ends = Some(Timer::decode(&mut value).ok()?),
                FIRED_BY => fired_by = Some(Timer::decode(&mut value).ok()?),
                _ => {}
            }
        }
        Some(match kind {
            METADATA => Self::Metadata(serde_json::from_slice(payload).ok()?),
            MESSAGE => Self::Message {
                topic: payload.try_get_u32().ok()?,
                message: Message::decode(&mut payload).ok()?,
                ends,
            },
            DELAYED => Self::Delayed {
                topic: payload.try_get_u32().ok()?,
                due_ms: payload.try_get_u64().ok()?,
                level: payload.try_get_u16().ok()?,
                message: Message::decode(&mut payload).ok()?,
                ends,
            },
            DISCARDED => Self::Discarded {
                outcome: Outcome::from_byte(payload.try_get_u8().ok()?)?,
                at_ms: payload.try_get_u64().ok()?,
                keys: str::from_utf8(payload).ok()?,
                ends: ends?,
            },
            RELOCATED => Self::Relocated {
                topic: payload.try_get_u32().ok()?,
                message: Message::decode(&mut payload).ok()?,
                fired_by,
            },
            UNREADABLE => Self::Unreadable {
                queue: QueueId(payload.try_get_u32().ok()?, payload.try_get_u32().ok()?),
                offset: payload.try_get_u64().ok()?,
                store_ms: payload.try_get_u64().ok()?,
            },
            REMEMBERED => Self::Remembered {
                topic: payload.try_get_u32().ok()?,
                settled: Settled::decode(&mut payload)?,
                name: str::from_utf8(payload).ok()?,
            },
            _ => return None,
        })
    }
}

fn not_queued(location: u64) -> Error {
    Error::Index(format!("offset {location} holds no queued message"))
}

/// A record's kind, tagged fields and payload.
fn split(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (kind, mut rest) = bytes.get(8..)?.split_first()?;
    Some((*kind, take_sized(&mut rest)?, rest))
}

fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = input.try_get_u16().ok()?;
    input.split_off(..usize::from(size))
}

/// The records of an entry whose checksum has passed, each with its offset and size.
pub(crate) struct Records<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<(u64, u32, Record<'a>)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.bytes.is_empty() {
            return None;
        }
        let offset = self.offset;
        let size = claimed_size(self.bytes).filter(|size| *size >= HEADER_BYTES);
        let Some(bytes) = size.and_then(|size| self.bytes.split_off(..size)) else {
            self.bytes = &[];
            return Some(Err(Error::Damaged { offset, cause: "a record does not fit its entry" }));
        };
        self.offset += bytes.len() as u64;
        Some(Record::parse(offset, bytes).map(|record| (offset, bytes.len() as u32, record)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMER: Timer = Timer { location: 1, size: 2, level: 3, topic: 4, due_ms: 5, id: 6 };

    fn encoded(record: &Record) -> Vec<u8> {
        let mut bytes = Vec::new();
        record.encode(100, &mut bytes);
        bytes
    }

    #[test]
    fn a_record_is_valid_only_whole_and_at_its_offset() {
        let record =
            Record::Discarded { outcome: Outcome::Damaged, at_ms: 7, keys: "a", ends: TIMER };
        let bytes = encoded(&record);
        assert_eq!(Record::decode(100, &bytes).unwrap(), record);
        assert!(matches!(Record::decode(101, &bytes), Err(Error::Damaged { offset: 101, .. })));
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            assert!(matches!(Record::decode(100, &flipped), Err(Error::Damaged { .. })));
            assert!(matches!(Record::decode(100, &bytes[..at]), Err(Error::Damaged { .. })));
        }
    }

    #[test]
    fn an_unknown_field_is_skipped_but_an_unknown_kind_is_not() {
        let record = |kind: u8, json: &str| {
            let mut bytes = [&[0; 8][..], &[kind, 0, 4, 99, 0, 1, 0xFF], json.as_bytes()].concat();
            seal(100, &mut bytes);
            bytes
        };
        let known = record(METADATA, r#"{"newTerm":{"added":1}}"#);
        assert_eq!(Record::decode(100, &known).unwrap(), Record::Metadata(Metadata::NewTerm {}));
        for unknown in [record(200, ""), record(METADATA, r#"{"lease":{}}"#)] {
            assert!(matches!(Record::decode(100, &unknown), Err(Error::Newer(_))));
        }
    }
}
