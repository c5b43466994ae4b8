//! The schedule index: delayed messages by topic and due time, by offset, and by topic and key.
//!
//! Applying a record only writes to the index, and memory holds only counts and each topic's floor.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use bytes::Buf;
use serde::{Deserialize, Serialize};
use tminus_protocol::properties;

use crate::disk::SECOND_HALF;
use crate::index::{Index, Key, Table};
use crate::{Error, Outcome, Result, Timer, TopicId};

/// A due time and an id: the order in which a topic's messages fire.
pub type TimerKey = (u64, u64);

/// The part of a timer that its key by due time does not hold: location, size and level.
const DUE_VALUE_BYTES: usize = 14;

/// The number and size of the pending messages, in all and by topic, and their number by delay level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingCounts {
    pub messages: u64,
    pub bytes: u64,
    pub by_topic: BTreeMap<TopicId, u64>,
    pub bytes_by_topic: BTreeMap<TopicId, u64>,
    pub by_level: BTreeMap<u16, u64>,
}

/// The part of the schedule index that is in memory. All writes to the index go through it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScheduleIndex {
    counts: PendingCounts,
    /// For each topic, a due time and id that nothing pending comes before. A scan starts there,
    /// past the tombstones of what has fired.
    floors: BTreeMap<TopicId, TimerKey>,
    /// Where a message was last discarded as damaged. Its keys could not be read, so its entries by key are
    /// still there, and an entry from before this offset must be checked against the one by id.
    last_damaged_at: u64,
}

/// A reader of the schedule index, for any thread. It is not a snapshot, and sees later writes.
#[derive(Clone)]
pub struct ScheduleReader {
    pub(crate) index: Index,
    last_damaged_at: u64,
}

fn due_key(topic: TopicId, (due_ms, id): TimerKey) -> Key {
    Table::TimersByDue.key(&[&topic.to_be_bytes(), &due_ms.to_be_bytes(), &id.to_be_bytes()])
}

fn offset_key(offset: u64) -> Key {
    Table::TimersByOffset.key(&[&offset.to_be_bytes()])
}

/// The name of the set of a key's messages. A pending one's number is its id, which is in the first half. A
/// settled one's is the complement of the offset of the record that settled it, so the second half has the
/// newest first.
fn set_name(topic: TopicId, key: &str) -> Key {
    // No UTF-8 text has the byte 0xFF, so one name is never the start of another.
    Table::TimersByKey.key(&[&topic.to_be_bytes(), key.as_bytes(), &[0xFF]])
}

fn member(mut set: Key, number: u64) -> Key {
    set.extend_from_slice(&number.to_be_bytes());
    set
}

fn put_by_offset(index: &Index, offset: u64, timer: Timer, outcome: Outcome) {
    let mut value = [outcome as u8; Timer::BYTES + 1];
    value[..Timer::BYTES].copy_from_slice(&timer.to_bytes());
    index.map.put(&offset_key(offset), &value);
}

fn decode_by_offset(mut value: &[u8]) -> Result<(Timer, Outcome)> {
    let timer = Timer::decode(&mut value)?;
    let outcome = Outcome::from_byte(value.try_get_u8()?);
    Ok((timer, outcome.ok_or_else(|| Error::Index("an outcome is unknown".to_owned()))?))
}

/// Takes one off a count, and says whether that emptied it.
fn count_down<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) -> bool {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => {
            *count -= 1;
            false
        }
        _ => counts.remove(&key).is_some(),
    }
}

impl ScheduleIndex {
    pub fn counts(&self) -> &PendingCounts {
        &self.counts
    }

    /// No message pending on `topic` comes before this due time and id.
    pub fn floor(&self, topic: TopicId) -> Option<TimerKey> {
        self.floors.get(&topic).copied()
    }

    pub(crate) fn reader(&self, index: &Index) -> ScheduleReader {
        ScheduleReader { index: index.clone(), last_damaged_at: self.last_damaged_at }
    }

    /// Adds a timer. `replaced` is the timer of the message's last copy, if it had one.
    pub(crate) fn insert(
        &mut self,
        index: &Index,
        timer: Timer,
        keys: &str,
        replaced: Option<Timer>,
    ) {
        let value = &timer.to_bytes()[..DUE_VALUE_BYTES];
        // An entry by key holds all of the timer that its key does not, so a cancellation reads no other.
        let mut by_key = [0; DUE_VALUE_BYTES + 8];
        by_key[..DUE_VALUE_BYTES].copy_from_slice(value);
        by_key[DUE_VALUE_BYTES..].copy_from_slice(&timer.due_ms.to_be_bytes());
        for key in properties::keys(keys) {
            let entry = member(set_name(timer.topic, key), timer.id);
            match replaced {
                None => index.map.put_new(&entry, &by_key),
                Some(_) => index.map.put(&entry, &by_key),
            }
            // A committed transaction's message has moved from the broker's topic to its own.
            if let Some(old) = replaced.filter(|old| old.topic != timer.topic) {
                index.map.remove(&member(set_name(old.topic, key), timer.id));
            }
        }
        let order = timer.order();
        let key = due_key(timer.topic, order);
        // The new entry goes in before the old one goes, so that a scan on another thread never misses the message.
        match replaced.map(|old| due_key(old.topic, old.order())) {
            None => index.map.put_new(&key, value),
            Some(old_key) if old_key == key => index.map.put(&key, value),
            Some(old_key) => {
                index.map.put_new(&key, value);
                index.map.remove(&old_key);
            }
        }
        put_by_offset(index, timer.id, timer, Outcome::Pending);
        if timer.location != timer.id {
            // A second entry lets retention find the copy by where it is.
            put_by_offset(index, timer.location, timer, Outcome::Pending);
        }
        self.counts.messages += 1;
        self.counts.bytes += u64::from(timer.size);
        *self.counts.by_topic.entry(timer.topic).or_default() += 1;
        *self.counts.bytes_by_topic.entry(timer.topic).or_default() += u64::from(timer.size);
        *self.counts.by_level.entry(timer.level).or_default() += 1;
        let floor = self.floors.entry(timer.topic).or_insert(order);
        *floor = order.min(*floor);
    }

    /// Takes a timer, which must be in the index, out of the counts. [`Self::insert`] or [`Self::settle`] follows.
    pub(crate) fn remove(&mut self, index: &Index, timer: Timer) {
        if timer.location != timer.id {
            index.map.remove(&offset_key(timer.location));
        }
        self.counts.messages -= 1;
        self.counts.bytes -= u64::from(timer.size);
        count_down(&mut self.counts.by_level, timer.level);
        let topic_bytes = self.counts.bytes_by_topic.entry(timer.topic);
        topic_bytes.and_modify(|bytes| *bytes -= u64::from(timer.size));
        if count_down(&mut self.counts.by_topic, timer.topic) {
            self.counts.bytes_by_topic.remove(&timer.topic);
            self.floors.remove(&timer.topic);
        }
    }

    /// Notes what became of a timer. `timer.location` must be that of the record which settled it.
    pub(crate) fn settle(&mut self, index: &Index, timer: Timer, outcome: Outcome, keys: &str) {
        // The outcome goes first, so that a reader on another thread that misses the pending entry finds it.
        // A moved message's outcome is its new shard's to tell, so no key leads to it here.
        let outcome_keys = if outcome == Outcome::Moved { "" } else { keys };
        Self::keep_outcome(index, timer, timer.location, outcome, outcome_keys);
        index.map.remove(&due_key(timer.topic, timer.order()));
        for key in properties::keys(keys) {
            index.map.remove(&member(set_name(timer.topic, key), timer.id));
        }
        if outcome == Outcome::Damaged {
            self.last_damaged_at = timer.location;
        }
    }

    /// Keeps an outcome for as long as the log has the timer's location, which is that of the record
    /// at `settled_at` or of its newest copy.
    pub(crate) fn keep_outcome(
        index: &Index,
        timer: Timer,
        settled_at: u64,
        outcome: Outcome,
        keys: &str,
    ) {
        put_by_offset(index, timer.id, timer, outcome);
        for key in properties::keys(keys) {
            let value = [timer.location, timer.id].map(u64::to_be_bytes);
            index.map.put(&member(set_name(timer.topic, key), !settled_at), value.as_flattened());
        }
    }

    /// Raises a topic's floor, once a scan has shown that nothing pending comes before `floor`.
    pub(crate) fn raise_floor(&mut self, topic: TopicId, floor: TimerKey) {
        self.floors.entry(topic).and_modify(|old| *old = floor.max(*old));
    }
}

impl ScheduleReader {
    /// Visits a topic's pending timers in order, from a due time and id until before `until_ms`.
    pub fn by_due(
        &self,
        topic: TopicId,
        from: TimerKey,
        until_ms: u64,
        mut visit: impl FnMut(Timer) -> ControlFlow<()>,
    ) -> Result<()> {
        self.index.scan(&due_key(topic, from), &due_key(topic, (until_ms, 0)), &mut |key, value| {
            Ok(visit(Timer::decode(&mut value.chain(&key[1..]))?))
        })
    }

    /// A delayed message's timer and outcome, for as long as its newest record is retained.
    pub fn by_id(&self, id: u64) -> Result<Option<(Timer, Outcome)>> {
        let found =
            self.index.get(&offset_key(id))?.map(|value| decode_by_offset(&value)).transpose()?;
        Ok(found.filter(|(timer, _)| timer.id == id))
    }

    /// Works like [`Self::by_id`] for an id from a client, which counts only on the topic that the client
    /// named. A message that has moved here is found by its former ids too, and one that has moved away by none.
    pub fn by_topic_and_id(&self, topic: TopicId, id: u64) -> Result<Option<(Timer, Outcome)>> {
        let is_here = |(timer, outcome): &(Timer, Outcome)| {
            timer.topic == topic && *outcome != Outcome::Moved
        };
        if let Some(found) = self.by_id(id)?.filter(is_here) {
            return Ok(Some(found));
        }
        let key = properties::id_key(id);
        let mut pending = None;
        self.pending_by_key(topic, &key, 0..u64::MAX, |timer| {
            pending = Some((timer, Outcome::Pending));
            ControlFlow::Break(())
        })?;
        match pending {
            None => Ok(self.settled_by_key(topic, &key, 0..u64::MAX, 1)?.pop()),
            pending => Ok(pending),
        }
    }

    /// Visits the pending timers of a key that have one of some ids, in their order of arrival.
    pub fn pending_by_key(
        &self,
        topic: TopicId,
        key: &str,
        ids: Range<u64>,
        mut visit: impl FnMut(Timer) -> ControlFlow<()>,
    ) -> Result<()> {
        let set = set_name(topic, key);
        self.index.scan_set(&set, ids.start..ids.end.min(SECOND_HALF), &mut |entry, value| {
            let (place, due_ms) = value.split_at(DUE_VALUE_BYTES.min(value.len()));
            let topic_bytes = topic.to_be_bytes();
            let mut parts = place.chain(&topic_bytes[..]).chain(due_ms).chain(&entry[set.len()..]);
            let timer = Timer::decode(&mut parts)?;
            Ok(if self.is_pending(timer)? { visit(timer) } else { ControlFlow::Continue(()) })
        })
    }

    /// Whether a timer that was found by key or by name is pending, and was not discarded as damaged.
    pub(crate) fn is_pending(&self, timer: Timer) -> Result<bool> {
        Ok(timer.location > self.last_damaged_at
            || self.by_id(timer.id)?.is_some_and(|(_, outcome)| outcome == Outcome::Pending))
    }

    /// What became of up to `limit` of a key's messages that have one of some ids, the last to be settled
    /// first.
    pub fn settled_by_key(
        &self,
        topic: TopicId,
        key: &str,
        ids: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(Timer, Outcome)>> {
        let mut found = Vec::new();
        self.index.scan_set(
            &set_name(topic, key),
            SECOND_HALF..u64::MAX,
            &mut |_, mut value| {
                let _location = value.try_get_u64()?;
                let id = value.try_get_u64()?;
                if found.len() < limit && ids.contains(&id) {
                    found.extend(self.by_id(id)?);
                }
                Ok(if found.len() < limit {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            },
        )?;
        Ok(found)
    }

    /// Visits each offset in a stretch of the log where a delayed message was stored, with its timer if the
    /// message is still pending there.
    pub fn by_location(
        &self,
        offsets: Range<u64>,
        mut visit: impl FnMut(u64, Option<Timer>) -> ControlFlow<()>,
    ) -> Result<()> {
        self.index.scan(&offset_key(offsets.start), &offset_key(offsets.end), &mut |key, value| {
            let offset = (&key[1..]).try_get_u64()?;
            let (timer, outcome) = decode_by_offset(value)?;
            let is_live = outcome == Outcome::Pending && timer.location == offset;
            Ok(visit(offset, is_live.then_some(timer)))
        })
    }
}
