//! The records that the leader has decided but not yet applied, and the answers that wait for them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;
use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, ENTRY_HEADER_BYTES, QueueId, Record, Store, TimerKey, TopicId};

use crate::api::Reply;
use crate::budget::ENTRY_BYTES;
use crate::space::intake::Intake;

/// The timers in flight are limited, because each scan for due messages must pass over them.
const MAX_IN_FLIGHT: usize = 8192;
/// The limit on unapplied bytes is above what sends may fill, so that sends cannot hold firing up.
const MAX_BYTES: u64 = 96 << 20;

/// Stands for a topic and a name, where keeping the name itself would cost an allocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(topic: TopicId, name: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((topic, name)))
    }

    /// The hash of the name whose state a record sets.
    pub fn in_record(record: &Record) -> Option<Self> {
        record.name().map(|(topic, name)| Self::of(topic, name))
    }
}

/// The leader's unapplied records, gathered into entries, and the state that they will lead to.
pub struct Proposals {
    /// The catalog as it will be once every proposal is applied. Decisions are checked against it.
    catalog: Catalog,
    /// The ids of the timers that unapplied records end. A timer has one such record at most, so the loser
    /// of a race is never written.
    in_flight: HashSet<u64>,
    /// Where the last unapplied record of each name lies, and the same in the order of the log.
    names: HashMap<NameHash, u64>,
    names_in_order: VecDeque<(u64, NameHash)>,
    /// Each topic's unapplied timers, as log offset and firing order. A timer is dropped when a newer one
    /// fires before it, so the front is always the first to fire.
    timers: HashMap<TopicId, VecDeque<(u64, TimerKey)>>,
    closed: Vec<Bytes>,
    open: Vec<u8>,
    /// The log offset of the entry that will hold the records in `open`.
    open_at: u64,
    applied: u64,
    delayed_end: u64,
    pub intake: Intake,
    /// The starts that an unapplied level 1 trim will give some queues, sorted by queue.
    pub unstated_starts: Vec<(QueueId, u64)>,
    waiting: VecDeque<(u64, Box<dyn FnOnce() + Send>)>,
}

impl Proposals {
    /// Begins with no proposals. All of the log must be applied.
    pub fn new(store: &Store) -> Self {
        Self {
            catalog: store.catalog().clone(),
            in_flight: HashSet::new(),
            names: HashMap::new(),
            names_in_order: VecDeque::new(),
            timers: HashMap::new(),
            closed: Vec::new(),
            open: Vec::new(),
            open_at: store.applied().offset,
            applied: store.applied().offset,
            delayed_end: 0,
            intake: Intake::default(),
            unstated_starts: Vec::new(),
            waiting: VecDeque::new(),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn is_in_flight(&self, id: u64) -> bool {
        self.in_flight.contains(&id)
    }

    pub fn is_name_in_flight(&self, name: NameHash) -> bool {
        self.names.contains_key(&name)
    }

    /// The least due time and id among a topic's unapplied timers.
    pub fn first_unapplied_timer(&self, topic: TopicId) -> Option<TimerKey> {
        Some(self.timers.get(&topic)?.front()?.1)
    }

    /// The log offset that the next record will get.
    pub fn next_offset(&self) -> u64 {
        self.open_at + ENTRY_HEADER_BYTES + self.open.len() as u64
    }

    /// A queue's start once every proposal is applied: no message before this offset will be left.
    pub fn queue_start(&self, queue: QueueId) -> u64 {
        let at = self.unstated_starts.binary_search_by_key(&queue, |(queue, _)| *queue);
        at.map_or(self.catalog.stated_offsets(queue).start, |at| self.unstated_starts[at].1)
    }

    /// Where the log will end once every proposal is written.
    pub fn end(&self) -> u64 {
        if self.open.is_empty() { self.open_at } else { self.next_offset() }
    }

    /// The log offset that must be applied before the index knows every timer proposed so far.
    pub fn delayed_end(&self) -> u64 {
        self.delayed_end
    }

    pub fn write(&mut self, record: &Record) {
        let offset = self.next_offset();
        record.encode(offset, &mut self.open);
        self.catalog.apply(record);
        if let Some(timer) = record.ends() {
            assert!(self.in_flight.insert(timer.id), "two records end one timer");
        }
        if let Some(name) = NameHash::in_record(record) {
            self.names.insert(name, offset);
            self.names_in_order.push_back((offset, name));
        }
        self.intake.written(record);
        if let Record::Delayed { topic, due_ms, message, .. } = *record {
            let timers = self.timers.entry(topic).or_default();
            let order = (due_ms, message.log_offset);
            while timers.pop_back_if(|(_, earlier)| *earlier >= order).is_some() {}
            timers.push_back((offset, order));
            self.delayed_end = self.end();
        }
    }

    pub fn write_metadata(&mut self, metadata: Metadata) {
        self.write(&Record::Metadata(metadata));
        self.may_close_entry();
    }

    /// Proposes metadata as the only record of an entry.
    pub fn write_alone(&mut self, metadata: Metadata) {
        self.close_entry();
        self.write(&Record::Metadata(metadata));
        self.close_entry();
    }

    /// Closes the open entry if it is large. Call this only where the records so far may be committed
    /// without those that follow.
    pub fn may_close_entry(&mut self) {
        if self.open.len() >= ENTRY_BYTES {
            self.close_entry();
        }
    }

    fn close_entry(&mut self) {
        if !self.open.is_empty() {
            self.open_at = self.end();
            let next = Vec::with_capacity(self.open.len().min(ENTRY_BYTES));
            self.closed.push(std::mem::replace(&mut self.open, next).into());
        }
    }

    pub fn has_entries(&self) -> bool {
        !self.closed.is_empty() || !self.open.is_empty()
    }

    /// Takes the encoded records of each entry to propose, in order.
    pub fn take_entries(&mut self) -> impl Iterator<Item = Bytes> {
        self.close_entry();
        self.closed.drain(..)
    }

    /// Sends the answer once all that has been proposed so far is applied.
    pub fn answer_when_applied<T: Send + 'static>(&mut self, reply: Reply<T>, answer: T) {
        let send = move || reply.send(Ok(answer));
        if self.is_idle() { send() } else { self.waiting.push_back((self.end(), Box::new(send))) }
    }

    pub fn observe(&mut self, record: &Record) {
        self.intake.applied(record);
        if let Record::Metadata(Metadata::Trim(_)) = record {
            self.unstated_starts = Vec::new();
        }
        if let Some(timer) = record.ends() {
            self.in_flight.remove(&timer.id);
        }
    }

    pub fn applied(&mut self, offset: u64) {
        self.applied = offset;
        self.timers.retain(|_, timers| {
            timers.drain(..timers.partition_point(|(at, _)| *at < offset));
            !timers.is_empty()
        });
        while let Some((at, name)) = self.names_in_order.pop_front_if(|(at, _)| *at < offset) {
            if self.names.get(&name) == Some(&at) {
                self.names.remove(&name);
            }
        }
        while let Some((_, send)) = self.waiting.pop_front_if(|(end, _)| *end <= offset) {
            send();
        }
    }

    /// Whether so much waits for a majority that the leader should add no work of its own.
    pub fn is_backed_up(&self) -> bool {
        self.in_flight.len() >= MAX_IN_FLIGHT || self.end() - self.applied >= MAX_BYTES
    }

    pub fn is_idle(&self) -> bool {
        self.end() <= self.applied
    }
}
