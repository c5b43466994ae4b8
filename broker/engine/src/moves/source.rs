//! What the mover reads of its own shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tminus_store::metadata::{Cargo, Due, SlotPlace, Topic};
use tminus_store::{
    LogReader, Moves, Outcome, QueueId, QueueReader, Record, Result, ScheduleIndex, ScheduleReader,
    Store, TopicId,
};

use crate::api::MovedMessage;
use crate::rules::moves::{dead_letter_group, movable_dead_letters};

/// How many messages one move holds, at most.
pub(super) const MOVE_MESSAGES: usize = 256;
/// About the least that the record of a remembered name takes.
const NAME_RECORD_BYTES: u64 = 56;

/// A shard's applied state, for the mover to read on another thread.
pub struct Source {
    pub format_level: u32,
    pub(super) moves: Moves,
    pub(super) topics: Arc<BTreeMap<TopicId, Topic>>,
    pub(super) index: ScheduleReader,
    pub(super) log: LogReader,
    /// The schedule index, for its pending counts, which only a drain needs.
    pub(super) schedule: ScheduleIndex,
    /// The dead letters that are held, or else the next that a drain can move.
    pub(super) dead_letters: Option<(QueueId, QueueReader)>,
    /// Those of the dead letters that have been redriven singly, and so stay behind.
    redriven: BTreeSet<u64>,
    /// An upper estimate of how many names the shard has, pending or remembered.
    pub(super) most_names: u64,
    pub(super) now_ms: u64,
    is_first_shard: bool,
}

impl Source {
    /// Takes a view of a store, and reads nothing from the disk.
    pub fn new(store: &Store, is_first_shard: bool, is_draining: bool, now_ms: u64) -> Self {
        let catalog = store.catalog();
        let dead_letters = match catalog.moves().running().map(|running| &running.cargo) {
            Some(Cargo::DeadLetters { queue, offsets }) => Some((*queue, offsets.clone())),
            None if is_draining => {
                movable_dead_letters(catalog, |queue| store.queue_offsets(queue)).next().map(
                    |(queue, all)| {
                        (queue, all.start..all.end.min(all.start + MOVE_MESSAGES as u64))
                    },
                )
            }
            Some(Cargo::Pending(_)) | None => None,
        };
        let redriven = dead_letters.as_ref().and_then(|(queue, _)| {
            dead_letter_group(catalog, queue.0)?.1.acked_ahead.get(queue).cloned()
        });
        let name_bytes = store.segment_stats().iter().map(|it| it.remembered_names(now_ms).bytes);
        Self {
            format_level: catalog.shard().format,
            moves: catalog.moves().clone(),
            topics: catalog.shared_topics(),
            index: store.schedule_reader(),
            log: store.applied_log(),
            schedule: if is_draining { store.schedule().clone() } else { ScheduleIndex::default() },
            dead_letters: dead_letters.map(|(queue, offsets)| (queue, store.queue(queue, offsets))),
            redriven: redriven.unwrap_or_default(),
            most_names: store.schedule().counts().messages
                + name_bytes.sum::<u64>() / NAME_RECORD_BYTES,
            now_ms,
            is_first_shard,
        }
    }

    pub(super) fn slot_place(&self, slot: u16) -> SlotPlace {
        self.moves.slot(slot, self.is_first_shard).place
    }

    /// Reads the messages that a move holds. Returns `None` if one has been relocated since this view was taken.
    pub(super) fn read(&self, cargo: &Cargo) -> Result<Option<Vec<MovedMessage>>> {
        let mut records = Vec::new();
        if let Cargo::Pending(ids) = cargo {
            for id in ids {
                // A held message ends only with its topic, or by damage.
                let found =
                    self.index.by_id(*id)?.filter(|(_, outcome)| *outcome == Outcome::Pending);
                let timer =
                    found.map(|(timer, _)| timer).filter(|it| self.topics.contains_key(&it.topic));
                records.extend(timer.map(|it| {
                    (it.location, it.size, Some(Due { due_ms: it.due_ms, level: it.level }))
                }));
            }
        } else if let Some((_, reader)) = &self.dead_letters {
            let entries = reader.entries()?;
            if entries.len() < reader.offsets().count() {
                return Ok(None);
            }
            let left =
                reader.offsets().zip(entries).filter(|(offset, _)| !self.redriven.contains(offset));
            records.extend(left.map(|(_, entry)| (entry.location, entry.size, None)));
        }
        if records.iter().any(|(location, ..)| *location >= self.log.end()) {
            return Ok(None);
        }
        let mut messages = Vec::new();
        for (location, size, due) in records {
            let bytes = self.log.read(location, size as usize)?;
            messages.extend(Record::decode(location, &bytes)?.message().map(|message| {
                let mut encoded = Vec::with_capacity(bytes.len());
                message.encode(&mut encoded);
                MovedMessage { due, encoded: encoded.into() }
            }));
        }
        Ok(Some(messages))
    }
}
