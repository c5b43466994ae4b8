//! Pulls, and holding them at a queue's end until a message arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tminus_store::{QueueId, Record, Store};

use super::calls::{Answer, Found, Pull, Pulled, Refusal, Reply, Selection};
use super::leader::{Context, answer, find_queue};
use super::members::Members;
use super::{Fetch, Filter};

const MAX_HELD: usize = 100_000;
const MAX_HOLD: Duration = Duration::from_secs(60);
const MAX_MESSAGES: usize = 1024;
const MAX_BYTES: usize = 1 << 20;
/// How many entries one filtered pull looks through.
const FILTER_WINDOW: u64 = 4096;

#[derive(Default)]
pub(super) struct Pulls {
    /// By queue, then by deadline and a number that makes the key unique.
    held: BTreeMap<(QueueId, Duration, u64), Cursor>,
    deadlines: BTreeSet<(Duration, u64, QueueId)>,
    count: u64,
    /// The queues that have grown since held pulls were last woken.
    grown: BTreeSet<QueueId>,
    stopped: bool,
}

struct Cursor {
    queue: QueueId,
    offset: u64,
    filter: Filter,
    max_messages: usize,
    max_bytes: usize,
    reply: Reply<Pulled>,
}

impl Cursor {
    fn look(&self, store: &Store) -> Found {
        let bounds = store.queue_offsets(self.queue);
        if self.offset < bounds.start || self.offset > bounds.end {
            return Found::Moved(self.offset.clamp(bounds.start, bounds.end));
        }
        let window = if self.filter.takes_all() { self.max_messages as u64 } else { FILTER_WINDOW };
        let queue = store.queue(self.queue, self.offset..self.offset + window);
        if queue
            .in_memory()
            .is_some_and(|entries| !entries.iter().any(|entry| self.filter.takes(entry.tag_hash)))
        {
            return Found::NothingBefore(queue.offsets().end);
        }
        let (log, filter) = (store.log().clone(), self.filter.clone());
        Found::Messages(Box::new(Fetch {
            queue,
            log,
            filter,
            max_messages: self.max_messages,
            max_bytes: self.max_bytes,
        }))
    }

    fn answer(self, store: &Store, found: Found) {
        answer(self.reply, Ok(Pulled { bounds: store.queue_offsets(self.queue), found }));
    }
}

impl Pulls {
    pub fn pull(&mut self, cx: &Context, members: &Members, pull: Pull, reply: Reply<Pulled>) {
        let resolve =
            || Ok((find_queue(cx.store.catalog(), &pull.queue)?, filter(cx, members, &pull)?));
        let (queue, filter) = match resolve() {
            Ok(resolved) => resolved,
            Err(refusal) => return answer(reply, Err(refusal)),
        };
        let (max_messages, max_bytes) =
            (pull.max_messages.clamp(1, MAX_MESSAGES), pull.max_bytes.min(MAX_BYTES));
        let cursor = Cursor { queue, offset: pull.offset, filter, max_messages, max_bytes, reply };
        match cursor.look(cx.store) {
            Found::NothingBefore(end)
                if end == pull.offset && !pull.hold.is_zero() && !self.stopped =>
            {
                if self.held.len() >= MAX_HELD {
                    return answer(
                        cursor.reply,
                        Err(Refusal::Busy(format!("{MAX_HELD} pulls are waiting already"))),
                    );
                }
                let deadline = cx.now.steady + pull.hold.min(MAX_HOLD);
                self.count += 1;
                self.deadlines.insert((deadline, self.count, queue));
                self.held.insert((queue, deadline, self.count), cursor);
            }
            found => cursor.answer(cx.store, found),
        }
    }

    pub fn observe(&mut self, record: &Record) {
        if let Record::Message { topic, message, .. } = record
            && !self.held.is_empty()
        {
            self.grown.insert(QueueId(*topic, message.queue_id));
        }
    }

    pub fn wake(&mut self, store: &Store) {
        while let Some(queue) = self.grown.pop_first() {
            let range = (queue, Duration::ZERO, 0)..(queue, Duration::MAX, 0);
            let woken: Vec<_> = self.held.extract_if(range, |_, _| true).collect();
            for (key @ (_, deadline, number), cursor) in woken {
                match cursor.look(store) {
                    // None of the new messages is for this consumer, so it sleeps on.
                    Found::NothingBefore(offset) if offset == store.queue_offsets(queue).end => {
                        self.held.insert(key, Cursor { offset, ..cursor });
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
                let found = cursor.look(store);
                cursor.answer(store, found);
            }
        }
    }

    /// Older clients do not notice that a connection closed under a held pull, so all are answered.
    pub fn stop_holding(&mut self, store: &Store) {
        self.stopped = true;
        self.expire(store, Duration::MAX);
    }
}

fn filter(cx: &Context, members: &Members, pull: &Pull) -> Answer<Filter> {
    let (session, version) = match &pull.selection {
        Selection::Given(filter) => return Ok(filter.clone()),
        Selection::Subscribed { session, version } => (*session, *version),
    };
    let group = cx.store.catalog().group(&pull.group).ok_or(Refusal::NoSubscription)?;
    let own = members.client_on(session, &pull.group).and_then(|client| group.members.get(client));
    // A pull can come on a connection that has not carried a heartbeat yet.
    let any = || group.members.values().filter_map(|member| member.subscription(&pull.queue.topic));
    let subscription = own.and_then(|member| member.subscription(&pull.queue.topic));
    let subscription = subscription.filter(|own| own.version >= version);
    match subscription.or_else(|| any().max_by_key(|subscription| subscription.version)) {
        None => Err(Refusal::NoSubscription),
        Some(subscription) if subscription.version < version => Err(Refusal::StaleSubscription),
        Some(subscription) => Filter::parse(&subscription.language, &subscription.expression),
    }
}
