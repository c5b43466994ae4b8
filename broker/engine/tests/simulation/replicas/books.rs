//! What clients were told, and the one log that every replica must agree with.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tminus_engine::api::{Delay, Place, Refusal, SendReceipt, SendRequest, Stored, TimerOpResult};
use tminus_store::metadata::{Metadata, Replica};
use tminus_store::{ENTRY_HEADER_BYTES, Entry, Outcome, Position, Record, Store};

use super::shard::{EPOCH, Shard, outcome};
use crate::leases::group_topic;
use crate::ledger::QUEUES;
use crate::world::*;

/// The number of a message that the books do not follow.
pub const UNBOOKED: u64 = u64::MAX;

#[derive(Default)]
pub struct Books {
    /// The most that any clock may be wrong by.
    pub skew: Duration,
    /// By offset: every entry that any replica has applied.
    log: BTreeMap<u64, Entry>,
    pub members: Vec<Replica>,
    /// The replicas whose files a test has damaged.
    pub damaged: BTreeSet<u64>,
    /// The numbers in each of `QUEUES`, by queue offset.
    pub queues: [Vec<u64>; QUEUES.len()],
    /// By number: its time of delivery, by the leader's clock.
    pub delivered: BTreeMap<u64, u64>,
    pub stored: BTreeSet<u64>,
    /// By number: the earliest true time for each message.
    not_before: Vec<Duration>,
    batches: Vec<Range<u64>>,
    sends: Vec<(Range<u64>, Pending<SendReceipt>)>,
    cancels: Vec<(u64, Pending<TimerOpResult>)>,
    pub acknowledged: BTreeMap<u64, Stored>,
    pub refused: BTreeSet<u64>,
    pub in_doubt: BTreeSet<u64>,
    /// By number: what a cancellation was told, or `None` while one may have worked.
    cancelled: BTreeMap<u64, Option<Outcome>>,
    pub catch_ups: u64,
    pub restarts_at_cut: u64,
}

impl Books {
    pub fn compose(
        &mut self,
        to: usize,
        delays: &[Delay],
        now: Duration,
        rng: &mut Rng,
    ) -> (Range<u64>, SendRequest) {
        let first = self.not_before.len() as u64;
        self.not_before.extend(delays.iter().map(|delay| match *delay {
            Delay::None => now,
            Delay::Retry(_) => unreachable!(),
            Delay::AfterMs(ms) => now + Duration::from_millis(ms),
            Delay::AtMs(ms) => Duration::from_millis(ms) - EPOCH,
            Delay::Level(level) => now + Duration::from_millis(settings().levels.clamp(level).1),
        }));
        let new_messages = (first..)
            .zip(delays)
            .map(|(number, delay)| new_message(number, rng.usize(..200), *delay));
        (
            first..self.not_before.len() as u64,
            send_of(QUEUES[to].0, QUEUES[to].1, new_messages.collect()),
        )
    }

    pub fn expect(&mut self, numbers: Range<u64>, pending: Pending<SendReceipt>) {
        self.batches.push(numbers.clone());
        self.sends.push((numbers, pending));
    }

    pub fn expect_cancel(&mut self, number: u64, pending: Pending<TimerOpResult>) {
        self.cancelled.insert(number, None);
        self.cancels.push((number, pending));
    }

    pub fn was_cancelled(&self, number: u64) -> bool {
        self.cancelled.contains_key(&number)
    }

    pub fn is_waiting(&self) -> bool {
        !self.sends.is_empty() || !self.cancels.is_empty()
    }

    pub fn collect_answers(&mut self) {
        self.sends.retain_mut(|(numbers, pending)| {
            match outcome(pending) {
                None => return true,
                Some(Ok(receipt)) => {
                    self.acknowledged.extend(numbers.clone().zip(receipt.messages))
                }
                Some(Err(Refusal::InDoubt)) => self.in_doubt.extend(numbers.clone()),
                Some(Err(_)) => self.refused.extend(numbers.clone()),
            }
            false
        });
        self.cancels.retain_mut(|(number, pending)| {
            match outcome(pending) {
                None => return true,
                Some(Err(Refusal::InDoubt)) => None,
                Some(Ok(TimerOpResult::Applied { .. })) => {
                    self.cancelled.insert(*number, Some(Outcome::Cancelled))
                }
                Some(Ok(TimerOpResult::AlreadySettled { outcome, .. })) => {
                    self.cancelled.insert(*number, Some(outcome))
                }
                Some(Ok(TimerOpResult::Unknown) | Err(_)) => self.cancelled.remove(number),
            };
            false
        });
    }

    /// Compares what a replica has newly applied, as its disk has it, with everyone else's.
    pub fn audit(
        &mut self,
        store: Option<&Store>,
        checked: &mut Option<(u64, Position)>,
        now: Duration,
    ) {
        let Some(store) = store else { return };
        if checked.is_some_and(|(_, at)| at == store.applied()) {
            return;
        }
        let id = store.state().get().replica;
        let known = checked.filter(|(old, _)| *old == id).map(|(_, at)| at);
        self.restarts_at_cut +=
            u64::from(known.is_some() && !store.is_complete() && store.applied() == store.start());
        let mut at = known.filter(|at| at.offset >= store.start().offset).unwrap_or(store.start());
        while at.offset < store.applied().offset {
            let entry = match store.log().entry_after(at) {
                Err(_) if self.damaged.contains(&id) && self.log.contains_key(&at.offset) => {
                    self.log[&at.offset].clone()
                }
                entry => entry.unwrap(),
            };
            // A newcomer has its first term from the log's start.
            let saved_term = store.state().get().term.max(store.start().term);
            assert!(saved_term >= entry.term, "a term was used and not saved");
            at = entry.end();
            match self.log.get(&entry.offset) {
                Some(first) => assert!(*first == entry, "two logs differ at {}", entry.offset),
                None => self.enter(entry, now),
            }
        }
        *checked = Some((id, at));
    }

    pub fn end(&self) -> u64 {
        self.log.last_key_value().map_or(0, |(_, last)| last.end().offset)
    }

    pub fn entries_from(&self, offset: u64) -> impl Iterator<Item = &Entry> {
        self.log.range(offset..).map(|(_, entry)| entry)
    }

    fn enter(&mut self, entry: Entry, now: Duration) {
        assert!(
            [0, entry.offset].contains(&self.end()),
            "a second log has begun at {}",
            entry.offset
        );
        let (mut offset, mut rest) = (entry.offset + ENTRY_HEADER_BYTES, &entry.records[..]);
        while !rest.is_empty() {
            let size = u32::from_be_bytes(rest[4..8].try_into().unwrap());
            let record = Record::decode(offset, rest.split_off(..size as usize).unwrap()).unwrap();
            offset += u64::from(size);
            let number =
                record.message().map(|it| u64::from_be_bytes(*it.body.first_chunk().unwrap()));
            let number = number.filter(|number| *number != UNBOOKED);
            self.stored.extend(number);
            match (record, number) {
                (Record::Metadata(Metadata::Replicas(members)), _)
                    if !members[0].address.is_empty() =>
                {
                    self.members = members
                }
                (Record::Discarded { outcome, .. }, _) => {
                    assert!(matches!(outcome, Outcome::Cancelled | Outcome::Moved))
                }
                // The copy of a leased message that retention would have deleted.
                (Record::Message { message, .. }, _)
                    if message.topic == group_topic().retry_topic() => {}
                (Record::Message { message, .. }, Some(number)) => {
                    assert!(
                        now + 2 * self.skew >= self.not_before[number as usize],
                        "{number} is early"
                    );
                    assert_eq!(
                        self.delivered.insert(number, message.store_ms),
                        None,
                        "{number} came twice"
                    );
                    let at = QUEUES.iter().position(|it| *it == (message.topic, message.queue_id));
                    let queue = &mut self.queues[at.unwrap()];
                    assert_eq!(message.queue_offset, queue.len() as u64);
                    queue.push(number);
                }
                _ => {}
            }
        }
        self.log.insert(entry.offset, entry);
    }

    /// What a pull found must be what the log put there.
    pub fn check_pulled(&self, at: usize, seen: &[Seen]) {
        for seen in seen {
            assert_eq!(self.queues[at].get(seen.queue_offset as usize), Some(&seen.number));
        }
    }

    /// Once nothing is pending.
    pub fn check_all_delivered(&self) {
        for (number, stored) in &self.acknowledged {
            assert!(self.stored.contains(number), "{number} was acknowledged, and is lost");
            let due_ms = if let Place::Pending { due_ms } = stored.place { due_ms } else { 0 };
            assert!(
                self.delivered.get(number).is_none_or(|ms| *ms >= due_ms),
                "{number} was early"
            );
        }
        for number in &self.stored {
            let is_delivered = self.delivered.contains_key(number);
            match self.cancelled.get(number) {
                Some(Some(Outcome::Cancelled)) => assert!(!is_delivered, "{number} was cancelled"),
                Some(None) => {}
                _ => assert!(is_delivered, "{number} was stored, and never delivered"),
            }
        }
        assert!(self.refused.is_disjoint(&self.stored), "a refused send was stored");
        for batch in &self.batches {
            let count = self.stored.range(batch.clone()).count();
            assert!(count == 0 || count == batch.clone().count(), "part of a batch was stored");
        }
    }
}

impl Shard {
    /// Lets all that is pending fire, and then checks the books and each member's own indexes.
    #[track_caller]
    pub fn close_books(&mut self, members: usize) {
        self.run_until("2m", "every member has fired everything", |shard| {
            let state =
                |at| shard.store(at).map(|it| (it.applied(), it.schedule().counts().messages));
            shard.has_members(members)
                && !shard.books.is_waiting()
                && (0..members).all(|at| state(at) == state(0).filter(|(_, pending)| *pending == 0))
        });
        self.books.check_all_delivered();
        for at in 0..members {
            let store = self.store(at).unwrap();
            assert!(
                store.catalog() == self.store(0).unwrap().catalog(),
                "m{at} has another catalog"
            );
            for ((topic, number), numbers) in QUEUES.into_iter().zip(&self.books.queues) {
                let Some(topic) = store.catalog().topic(topic) else { continue };
                let id = tminus_store::QueueId(topic.id, number);
                let offsets = store.queue_offsets(id);
                assert_eq!(
                    (offsets.end, &offsets),
                    (numbers.len() as u64, &self.store(0).unwrap().queue_offsets(id))
                );
                let entries = |store: &Store| store.queue(id, offsets.clone()).entries().unwrap();
                let locations =
                    |store| Vec::from_iter(entries(store).into_iter().map(|it| it.location));
                assert_eq!(locations(store), locations(self.store(0).unwrap()));
            }
        }
    }
}
