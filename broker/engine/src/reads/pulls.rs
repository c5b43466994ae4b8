//! Pulls, and holding them at a queue's end until a message arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, QueueId, Record, Store};

use super::sessions::Sessions;
use super::subscriptions::{Access, Subscriptions};
use crate::api::{Answer, Fetch, Found, Limits, Pull, Pulled, Refusal, Reply, Source};
use crate::rules::catalog::{find_queue, is_new_to, is_paused, reset_offset};

const MAX_HELD: usize = 100_000;
const MAX_HOLD: Duration = Duration::from_secs(60);
const MAX_MESSAGES: usize = 1024;
const MAX_BYTES: usize = 1 << 20;
/// How many entries one filtered pull looks through.
const FILTER_WINDOW: u64 = 2048;

/// Serves pulls, and holds those that wait for a message.
#[derive(Default)]
pub struct Pulls {
    /// The held pulls, by queue, then by deadline and a number that makes the key unique.
    held: BTreeMap<(QueueId, Duration, u64), Cursor>,
    deadlines: BTreeSet<(Duration, u64, QueueId)>,
    count: u64,
    /// The queues that have grown or changed since held pulls were last woken.
    grown: BTreeSet<QueueId>,
    access: Subscriptions,
    is_holding: bool,
}

/// A pull, with its offset moved past the messages that it has slept through.
struct Cursor {
    queue: QueueId,
    pull: Pull,
    reply: Reply<Pulled>,
    was_held: bool,
}

impl Cursor {
    /// Looks for the pull's messages. Access is checked each time, since it can change while the pull is
    /// held.
    fn look(
        &self,
        store: &Store,
        sessions: &Sessions,
        access: &mut Subscriptions,
    ) -> Answer<Found> {
        let offset = self.pull.offset;
        let Access { queue, filter, disputed } =
            access.check(store.catalog(), sessions, &self.pull)?;
        if queue != self.queue {
            return Err(Refusal::NoTopic(self.pull.queue.topic.clone()));
        }
        let group = &self.pull.group;
        let bounds = store.queue_offsets(queue);
        if let Some(reset) = reset_offset(store.catalog(), store, group, queue) {
            // A consumer that only happens to be at the reset offset must still drop what it has fetched.
            let has_moved =
                offset == reset && !self.was_held && self.pull.commit.is_none_or(|it| it == reset);
            return Ok(if has_moved { Found::Reset } else { Found::Moved(reset) });
        }
        if offset < bounds.start || offset > bounds.end {
            let is_at_start = offset < bounds.start || is_new_to(store.catalog(), group, queue);
            return Ok(Found::Moved(if is_at_start { bounds.start } else { bounds.end }));
        }
        if is_paused(store.catalog(), group) {
            return Ok(Found::NothingBefore(offset));
        }
        let messages = self.pull.max_messages.clamp(1, MAX_MESSAGES);
        let bytes = self.pull.max_bytes.min(MAX_BYTES);
        let window = if filter.takes_all() { messages as u64 } else { FILTER_WINDOW };
        let queue = store.queue(self.queue, offset..offset + window);
        let limits = Limits { filter, disputed, messages, bytes };
        let source = match queue.in_memory().map(|entries| limits.pick(offset, entries)) {
            _ if offset == bounds.end => return Ok(Found::NothingBefore(offset)),
            Some(picked) if picked.entries.is_empty() => {
                return Ok(Found::NothingBefore(picked.next_offset));
            }
            Some(picked) => Source::Picked(picked),
            None => Source::Stored(queue),
        };
        Ok(Found::Messages(Box::new(Fetch { source, limits, log: store.applied_log() })))
    }

    fn answer(self, store: &Store, found: Answer<Found>) {
        self.reply
            .send(found.map(|found| Pulled { bounds: store.queue_offsets(self.queue), found }));
    }
}

impl Pulls {
    pub fn new(auto_create_groups: bool) -> Self {
        let mut pulls = Self::default();
        pulls.access.auto_create_groups = auto_create_groups;
        pulls
    }

    /// Whether the store has the pull's queue, offset and subscription, and lets it read.
    pub fn knows(&mut self, store: &Store, sessions: &Sessions, pull: &Pull) -> bool {
        let checked = self.access.check(store.catalog(), sessions, pull);
        checked.is_ok_and(|access| pull.offset <= store.queue_offsets(access.queue).end)
    }

    pub fn pull(
        &mut self,
        store: &Store,
        sessions: &Sessions,
        pull: Pull,
        reply: Reply<Pulled>,
        now: Duration,
    ) {
        let queue = match find_queue(store.catalog(), &pull.queue) {
            Ok(queue) => queue,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let offset = pull.offset;
        let hold = pull.hold.min(MAX_HOLD);
        let cursor = Cursor { queue, pull, reply, was_held: false };
        match cursor.look(store, sessions, &mut self.access) {
            Ok(Found::NothingBefore(end)) if end == offset && !hold.is_zero() => {
                if !self.is_holding {
                    return cursor.reply.send(Err(Refusal::Closing));
                }
                if self.held.len() >= MAX_HELD {
                    return cursor
                        .reply
                        .send(Err(Refusal::Busy(format!("{MAX_HELD} pulls are waiting already"))));
                }
                let deadline = now + hold;
                self.count += 1;
                self.deadlines.insert((deadline, self.count, queue));
                self.held
                    .insert((queue, deadline, self.count), Cursor { was_held: true, ..cursor });
            }
            found => cursor.answer(store, found),
        }
    }

    /// Notes a record that is being applied to `catalog`.
    pub fn observe(&mut self, record: &Record, catalog: &Catalog) {
        match record {
            _ if self.held.is_empty() => {}
            Record::Message { topic, message, .. } => {
                self.grown.insert(QueueId(*topic, message.queue_id));
            }
            Record::Metadata(Metadata::Reset { offsets, .. }) => {
                self.grown.extend(offsets.iter().map(|(queue, _)| queue))
            }
            Record::Metadata(Metadata::Group { name, settings, .. })
                if !settings.pause.is_on && is_paused(catalog, name) =>
            {
                self.grown.extend(
                    self.held.values().filter(|it| it.pull.group == *name).map(|it| it.queue),
                );
            }
            Record::Metadata(Metadata::TopicDeleted { id }) => {
                let [first, last] =
                    [0, u32::MAX].map(|number| (QueueId(*id, number), Duration::ZERO, 0));
                self.grown.extend(self.held.range(first..last).map(|((queue, ..), _)| queue));
            }
            _ => {}
        }
    }

    pub fn wake(&mut self, store: &Store, sessions: &Sessions) {
        while let Some(queue) = self.grown.pop_first() {
            let range = (queue, Duration::ZERO, 0)..(queue, Duration::MAX, 0);
            let woken: Vec<_> = self.held.extract_if(range, |_, _| true).collect();
            for (key @ (_, deadline, number), mut cursor) in woken {
                match cursor.look(store, sessions, &mut self.access) {
                    // None of the new messages is for this consumer, so its pull stays held.
                    Ok(Found::NothingBefore(offset))
                        if [cursor.pull.offset, store.queue_offsets(queue).end]
                            .contains(&offset) =>
                    {
                        cursor.pull.offset = offset;
                        self.held.insert(key, cursor);
                    }
                    found => {
                        self.deadlines.remove(&(deadline, number, queue));
                        cursor.answer(store, found);
                    }
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, ..)| *deadline)
    }

    pub fn expire(&mut self, store: &Store, now: Duration) {
        while let Some(&(deadline, number, queue)) = self.deadlines.first()
            && deadline <= now
        {
            self.deadlines.pop_first();
            if let Some(cursor) = self.held.remove(&(queue, deadline, number)) {
                let found = Found::NothingBefore(cursor.pull.offset);
                cursor.answer(store, Ok(found));
            }
        }
    }

    /// Starts or stops holding pulls. Stopping answers every held pull, since older clients do not notice
    /// that a connection closed under one.
    pub fn set_holding(&mut self, is_holding: bool) {
        self.is_holding = is_holding;
        if !is_holding {
            self.deadlines.clear();
            let held = std::mem::take(&mut self.held).into_values();
            held.for_each(|cursor| cursor.reply.send(Err(Refusal::Closing)));
        }
    }
}
