//! The name index: for each name of a topic, its pending message, or else what became of the last one.
//!
//! Names lie in the order of their slots, so that one slot's can be listed and handed to another shard. A
//! second table has the remembered names by location, so that a trim can find those in its way.

use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use tminus_protocol::timer_name::{self, Fingerprint, PendingName};

use crate::index::{Index, Key, Table};
use crate::{Error, Outcome, Result, ScheduleReader, Timer, TopicId};

/// What is remembered of a name that has no pending message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// When the name is forgotten. Zero forgets it at once.
    pub until_ms: u64,
    pub outcome: Outcome,
    /// The id of the name's last message, or zero if it was cancelled before it had one.
    pub id: u64,
    /// The send that made the last message.
    pub send: Option<Fingerprint>,
}

impl Settled {
    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        out.put_u8(self.outcome as u8);
        out.put_u64(self.until_ms);
        out.put_u64(self.id);
        out.put_u128(self.send.map_or(0, |send| send.0));
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self {
            outcome: Outcome::from_byte(input.try_get_u8().ok()?)?,
            until_ms: input.try_get_u64().ok()?,
            id: input.try_get_u64().ok()?,
            send: Some(Fingerprint(input.try_get_u128().ok()?)).filter(|send| send.0 != 0),
        })
    }
}

/// What the index knows of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameState {
    Pending(Timer),
    /// The state is that of the record at `location`. Its time may have passed.
    Settled {
        location: u64,
        settled: Settled,
    },
}

/// A place in the order of all names, from which a listing can go on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameCursor {
    pub slot: u16,
    pub topic: TopicId,
    pub name: String,
}

fn key_in_slot(slot: u16, topic: TopicId, name: &str) -> Key {
    Table::Names.key(&[&slot.to_be_bytes(), &topic.to_be_bytes(), name.as_bytes()])
}

fn name_key(topic: TopicId, name: &str) -> Key {
    key_in_slot(timer_name::slot(name), topic, name)
}

fn location_key(location: u64) -> Key {
    Table::NamesByLocation.key(&[&location.to_be_bytes()])
}

fn unreadable() -> Error {
    Error::Index("a name's entry cannot be read".to_owned())
}

fn topic_and_name(mut bytes: &[u8]) -> Result<(TopicId, &str)> {
    Ok((bytes.try_get_u32()?, str::from_utf8(bytes).map_err(|_| unreadable())?))
}

pub(crate) fn set_pending(index: &Index, timer: Timer, PendingName { name, .. }: PendingName) {
    index.map.put(&name_key(timer.topic, name), &timer.to_bytes());
}

pub(crate) fn set_settled(
    index: &Index,
    topic: TopicId,
    name: &str,
    location: u64,
    settled: Settled,
) {
    if settled.until_ms == 0 {
        return index.map.remove(&name_key(topic, name));
    }
    let mut value = Vec::with_capacity(64);
    value.put_u64(location);
    settled.encode(&mut value);
    index.map.put(&name_key(topic, name), &value);
    value.truncate(size_of_val(&location));
    value.put_u64(settled.until_ms);
    value.put_u32(topic);
    value.put_slice(name.as_bytes());
    index.map.put_new(&location_key(location), &value);
}

impl ScheduleReader {
    pub fn by_name(&self, topic: TopicId, name: &str) -> Result<Option<NameState>> {
        let value = self.index.get(&name_key(topic, name))?;
        value.map_or(Ok(None), |value| self.decode_name(&value))
    }

    fn decode_name(&self, mut value: &[u8]) -> Result<Option<NameState>> {
        // The two kinds of value differ in their size.
        if value.len() == Timer::BYTES {
            let timer = Timer::decode(&mut value)?;
            return Ok(self.is_pending(timer)?.then_some(NameState::Pending(timer)));
        }
        let location = value.try_get_u64()?;
        let settled = Settled::decode(&mut value).ok_or_else(unreadable)?;
        Ok(Some(NameState::Settled { location, settled }))
    }

    /// Visits the names of one slot, from a cursor on.
    pub fn names_in_slot(
        &self,
        from: &NameCursor,
        mut visit: impl FnMut(TopicId, &str, NameState) -> ControlFlow<()>,
    ) -> Result<()> {
        let end = key_in_slot(from.slot + 1, 0, "");
        self.index.scan(&key_in_slot(from.slot, from.topic, &from.name), &end, &mut |key, value| {
            let (topic, name) = topic_and_name(key.get(3..).unwrap_or_default())?;
            let state = self.decode_name(value)?;
            Ok(state.map_or(ControlFlow::Continue(()), |state| visit(topic, name, state)))
        })
    }

    /// Visits each offset in a stretch of the log where a name was remembered. The name comes with it if that
    /// record is still its state, and lasts past `now_ms`.
    pub fn names_by_location(
        &self,
        offsets: Range<u64>,
        now_ms: u64,
        mut visit: impl FnMut(u64, Option<(TopicId, &str, Settled)>) -> ControlFlow<()>,
    ) -> Result<()> {
        let [from, to] = [offsets.start, offsets.end].map(location_key);
        self.index.scan(&from, &to, &mut |_, mut value| {
            let offset = value.try_get_u64()?;
            if value.try_get_u64()? <= now_ms {
                return Ok(visit(offset, None));
            }
            let (topic, name) = topic_and_name(value)?;
            Ok(match self.by_name(topic, name)? {
                Some(NameState::Settled { location, settled }) if location == offset => {
                    visit(offset, Some((topic, name, settled)))
                }
                _ => visit(offset, None),
            })
        })
    }
}
