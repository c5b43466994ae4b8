//! Listing the next batch to move: a frozen slot's names, or a draining shard's messages.

use std::ops::ControlFlow;

use tminus_store::metadata::Cargo;
use tminus_store::{NameCursor, NameState, Result, Timer, TimerKey, TopicId};

use super::source::{MOVE_MESSAGES, Source};
use crate::api::{RememberedName, SlotEpochs};
use crate::budget::BATCH_BYTES;
use crate::rules::moves::may_move_pending;

/// How many names one page looks through.
const PAGE_NAMES: usize = 1024;
/// A drain leaves a message that is due within this time, since a move could make it late.
const SOON_MS: u64 = 5000;

/// The next of some frozen slots' names.
pub enum NamePage {
    /// The page has pending messages, which must move before it can be listed again.
    Pending(Vec<u64>),
    /// The page's remembered names, and where the next page begins.
    Remembered(Vec<RememberedName>, Option<NameCursor>),
}

/// Pending messages that are being gathered for one move.
#[derive(Default)]
struct Batch {
    timers: Vec<Timer>,
    bytes: u64,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.timers.len() == MOVE_MESSAGES || self.bytes >= BATCH_BYTES
    }

    fn add(&mut self, timer: Timer) {
        self.bytes += u64::from(timer.size);
        self.timers.push(timer);
    }

    /// Gives the ids, once all that the engine will read of them is in memory.
    fn into_ids(self, source: &Source) -> Result<Vec<u64>> {
        source.log.warm(self.timers.iter().map(|timer| (timer.location, timer.size)));
        self.timers.iter().map(|timer| source.index.by_id(timer.id).map(|_| timer.id)).collect()
    }
}

pub fn names(source: &Source, slots: &SlotEpochs, from: &NameCursor) -> Result<NamePage> {
    let mut pending = Batch::default();
    let mut remembered = Vec::new();
    let mut visited = 0;
    let mut next = None;
    for &(slot, _) in slots.iter().filter(|(slot, _)| *slot >= from.slot) {
        let start = from.clone().max(NameCursor { slot, ..NameCursor::default() });
        source.index.names_in_slot(&start, |topic, name, state| {
            if visited == PAGE_NAMES || pending.is_full() {
                next = Some(NameCursor { slot, topic, name: name.to_owned() });
                return ControlFlow::Break(());
            }
            visited += 1;
            match (source.topics.get(&topic), state) {
                (Some(_), NameState::Pending(timer)) => pending.add(timer),
                (Some(topic), NameState::Settled { settled, .. })
                    if source.now_ms < settled.until_ms =>
                {
                    remembered.push(RememberedName {
                        topic: topic.name.clone(),
                        name: name.to_owned(),
                        settled,
                    })
                }
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        if next.is_some() {
            break;
        }
    }
    Ok(match pending.timers.is_empty() {
        true => NamePage::Remembered(remembered, next),
        false => NamePage::Pending(pending.into_ids(source)?),
    })
}

/// Lists a batch of pending messages from `next` on, and moves `next` past them. An empty batch ends a pass, and
/// the next pass finds what this one could not move.
pub fn pending(source: &Source, next: &mut (TopicId, TimerKey)) -> Result<Vec<u64>> {
    let mut batch = Batch::default();
    let (first_topic, first_timer) = *next;
    for (&topic, _) in source.schedule.counts().by_topic.range(first_topic..) {
        if batch.is_full()
            || !source.topics.get(&topic).is_some_and(|it| may_move_pending(&it.name))
        {
            continue;
        }
        let from = if topic == first_topic { first_timer } else { (0, 0) };
        let from = from.max((source.now_ms + SOON_MS, 0));
        source.index.by_due(topic, from, u64::MAX, |timer| {
            batch.add(timer);
            *next = (topic, (timer.due_ms, timer.id + 1));
            if batch.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    }
    if batch.timers.is_empty() {
        *next = Default::default();
    }
    batch.into_ids(source)
}

/// Lists a batch of dead letters, if there are any to move.
pub fn dead_letters(source: &Source) -> Result<Option<Cargo>> {
    let Some((queue, reader)) = &source.dead_letters else { return Ok(None) };
    let mut bytes = 0;
    let entries = reader.entries()?.into_iter().take_while(|entry| {
        let has_room = bytes < BATCH_BYTES;
        bytes += u64::from(entry.size);
        has_room
    });
    let start = reader.offsets().start;
    let offsets = start..start + entries.count() as u64;
    Ok((!offsets.is_empty()).then_some(Cargo::DeadLetters { queue: *queue, offsets }))
}
