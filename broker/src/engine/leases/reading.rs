//! Reading leased messages, outside the engine, and sorting out those that are not for delivery.

use tminus_protocol::compression;
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, TAGS};
use tminus_store::{Error, LogReader, QueueEntry, QueueId, QueueReader, Record, Store};
use tracing::warn;

use super::attempts;
use super::calls::{Delivery, Granted, Receive, Received, Settle, Settled, Ticket, Verdict};
use super::grants::MOST_AT_ONCE;
use crate::engine::calls::{Action, Answer, Change, Changed, Delay, Target};
use crate::engine::{Filter, Handle};

/// One receive's worth. The first message goes whatever its size, so a large one goes alone.
const MOST_BYTES: usize = 4 << 20;
/// After this many grants with nothing to deliver, the caller has its turn again.
const MOST_ROUNDS: usize = 8;

pub struct Reading {
    receive: Receive,
    max_attempts: u32,
    /// Runs of neighbouring offsets.
    runs: Vec<(QueueReader, Vec<(Ticket, u32)>)>,
    log: LogReader,
}

#[derive(Default)]
pub struct Sorted {
    pub deliveries: Vec<Delivery>,
    /// For the rest.
    pub verdicts: Vec<(Ticket, Verdict)>,
    /// A message that cannot be read keeps its lease, and is tried again when that ends.
    pub fault: Option<Error>,
}

impl Reading {
    pub(in crate::engine) fn new(store: &Store, receive: Receive, granted: Granted) -> Self {
        let topics = receive.feed.topic_ids(store.catalog());
        let follows = |(a, _): &(Ticket, u32), (b, _): &(Ticket, u32)| {
            Ticket { offset: a.offset + 1, ..*a } == *b
        };
        let run = |run: &[(Ticket, u32)]| {
            let Ticket { is_retry, queue, offset, .. } = run[0].0;
            let queue = QueueId(topics[usize::from(is_retry)]?, queue);
            Some((store.queue(queue, offset..offset + run.len() as u64), run.to_vec()))
        };
        let runs = granted.tickets.chunk_by(follows).filter_map(run).collect();
        Self { receive, max_attempts: granted.max_attempts, runs, log: store.applied_log() }
    }

    /// Whether [`Reading::run`] has little to do, and is unlikely to wait for the disk.
    fn is_quick(&self) -> bool {
        let is_quick = |entry: &QueueEntry| entry.size < 4096 && self.log.is_recent(entry.location);
        let runs = self.runs.iter().map(|(reader, _)| reader.in_memory());
        !Filter::is_sql(&self.receive.filter.0)
            && runs.into_iter().all(|entries| entries.is_some_and(|it| it.iter().all(is_quick)))
    }

    pub fn run(self, filter: &Filter) -> Sorted {
        let (mut sorted, mut bytes) = (Sorted::default(), 0);
        for (reader, tickets) in &self.runs {
            let entries = match reader.entries() {
                // A trim has just deleted or relocated them. The next reader knows that.
                Ok(entries) if entries.len() < reader.offsets().count() => continue,
                Ok(entries) => entries,
                Err(fault) => {
                    sorted.fault = Some(fault);
                    continue;
                }
            };
            // Nothing may overtake a message that is held back.
            let mut is_blocked = false;
            for &(ticket, attempts) in tickets {
                let at = ticket.offset.checked_sub(reader.offsets().start);
                let is_full = sorted.deliveries.len() >= self.receive.count || bytes >= MOST_BYTES;
                let outcome = match at.and_then(|at| entries.get(at as usize)) {
                    None => Ok(Err(Verdict::Ack)),
                    Some(entry) if !filter.takes(entry.tag_hash) => Ok(Err(Verdict::Ack)),
                    Some(_) if is_full || is_blocked => Ok(Err(Verdict::GiveBack)),
                    Some(entry) => self.read(entry, filter, (ticket, attempts)),
                };
                match outcome {
                    Ok(Ok(delivery))
                        if bytes > 0 && bytes + delivery.message.len() > MOST_BYTES =>
                    {
                        sorted.verdicts.push((ticket, Verdict::GiveBack));
                        bytes = MOST_BYTES;
                    }
                    Ok(Ok(delivery)) => {
                        bytes += delivery.message.len();
                        sorted.deliveries.push(delivery);
                    }
                    Ok(Err(verdict)) => sorted.verdicts.push((ticket, verdict)),
                    Err(fault) => (sorted.fault, is_blocked) = (Some(fault), true),
                }
            }
        }
        sorted
    }

    fn read(
        &self,
        entry: &QueueEntry,
        filter: &Filter,
        (ticket, lease_attempts): (Ticket, u32),
    ) -> Result<Result<Delivery, Verdict>, Error> {
        let bytes = self.log.read(entry.location, entry.size as usize)?;
        let Some(message) = Record::decode(entry.location, &bytes)?.queued(entry.location)? else {
            return Ok(Err(Verdict::Ack));
        };
        // These clients do not check the tag themselves, and two can have one hash.
        let tag = properties::get(message.properties, TAGS);
        let passes = match &filter.selector {
            Some(selector) => selector.matches(message.properties),
            None => {
                filter.takes_all() || Filter::tags(&self.receive.filter.1).any(|it| Some(it) == tag)
            }
        };
        let attempt = attempts(&message, ticket.is_retry, lease_attempts);
        if !passes || attempt > self.max_attempts {
            return Ok(Err(if passes { Verdict::DeadLetter } else { Verdict::Ack }));
        }
        let body = match compression::expand(message.sys_flag, message.body) {
            Ok(body) => body,
            Err(cause) => {
                let (group, id) = (&self.receive.feed.group, message.log_offset);
                warn!(group, id, "a message goes to the dead letters: {cause}");
                return Ok(Err(Verdict::DeadLetter));
            }
        };
        let mut encoded = Vec::with_capacity(bytes.len());
        Message { body: &body, ..message }.encode(&mut encoded);
        Ok(Ok(Delivery { ticket, attempt, message: encoded.into() }))
    }
}

impl Handle {
    /// The messages that are there now, without waiting for more. A large or slow read waits for its `turn`.
    pub async fn receive<Turn: Future>(
        &self,
        receive: Receive,
        turn: impl Fn() -> Turn,
    ) -> Answer<Received> {
        let filter = Filter::parse(&receive.filter.0, &receive.filter.1)?;
        let mut count = receive.count;
        for _ in 0..MOST_ROUNDS {
            let granted = self.grant(Receive { count, ..receive.clone() }).await?;
            if granted.tickets.is_empty() {
                return Ok(Received { deliveries: Vec::new(), wait_ms: granted.wait_ms });
            }
            let (reading, filter) =
                (self.read_leased((receive.clone(), granted)).await?, filter.clone());
            let (_turn, Sorted { deliveries, verdicts, fault }) = match reading.is_quick() {
                true => (None, reading.run(&filter)),
                false => (Some(turn().await), self.read(move || Ok(reading.run(&filter))).await?),
            };
            let fault = self.report(fault.map_or(Ok(()), Err));
            if !verdicts.is_empty() {
                // If this fails, their leases end and they are sorted again.
                let _ = self.decide_leases(Settle { feed: receive.feed.clone(), verdicts }).await;
            }
            if !deliveries.is_empty() {
                return Ok(Received { deliveries, wait_ms: None });
            }
            fault?;
            // The filter takes few, so look through more at a time.
            count = (count * 4).min(MOST_AT_ONCE);
        }
        Ok(Received { deliveries: Vec::new(), wait_ms: Some(0) })
    }

    /// Follows a lease that has been evicted to its message's copy.
    pub async fn settle(&self, settle: Settle) -> Answer<Vec<Answer<Settled>>> {
        let mut answers = self.decide_leases(settle.clone()).await?;
        for (answer, (ticket, verdict)) in answers.iter_mut().zip(&settle.verdicts) {
            if let (Ok(Settled::Absent), Some(change)) = (&answer, settle.change(*ticket, *verdict))
            {
                *answer = self.change(change).await.map(Settled::from);
            }
        }
        Ok(answers)
    }
}

impl Settle {
    /// What a verdict means for an evicted lease.
    pub fn change(&self, ticket: Ticket, verdict: Verdict) -> Option<Change> {
        let action = match verdict {
            Verdict::Ack => Action::Cancel,
            Verdict::HideMs(ms) => Action::Reschedule(Delay::AfterMs(ms)),
            Verdict::RenewMs(_) | Verdict::DeadLetter | Verdict::GiveBack => return None,
        };
        Some(Change { topic: self.feed.retry_topic(), target: Target::Key(ticket.key()), action })
    }
}

impl From<Changed> for Settled {
    fn from(changed: Changed) -> Self {
        match changed {
            Changed::Now { .. } => Self::Done,
            Changed::Before { outcome: tminus_store::Outcome::Delivered, .. } => Self::Superseded,
            Changed::Before { .. } | Changed::Unknown => Self::Absent,
        }
    }
}
