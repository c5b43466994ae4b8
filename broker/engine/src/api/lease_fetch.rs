//! Reading leased messages, outside the engine, and sorting out those that are not for delivery.

use std::collections::BTreeSet;

use tminus_protocol::compression;
use tminus_protocol::message::Message;
use tminus_store::{Error, LogReader, QueueEntry, QueueId, QueueReader, Record, Store};
use tracing::warn;

use super::evicted::{encode_as_first_leased, first_filter};
use super::filter::{Filter, FilterText};
use super::leases::{AckAction, Delivery, Granted, ReceiptHandle, Receive, attempts};

/// The most that one receive delivers. The first message goes whatever its size, so a large one goes alone.
const MAX_BYTES: usize = 4 << 20;

/// The read of one receive's leased messages, which the engine prepares and its caller runs.
pub struct LeaseFetch {
    receive: Receive,
    max_attempts: u32,
    other_filters: Vec<FilterText>,
    is_ordered: bool,
    refiltered: BTreeSet<ReceiptHandle>,
    /// The leases in runs of neighbouring offsets, each run with a reader for its queue entries.
    runs: Vec<(QueueReader, Vec<(ReceiptHandle, u32)>)>,
    log: LogReader,
}

/// The result of a [`LeaseFetch`]: the messages to deliver, and what to do with the other leases.
#[derive(Default)]
pub struct LeaseFetched {
    pub deliveries: Vec<Delivery>,
    /// The ack actions for the leased messages that are not delivered.
    pub actions: Vec<(ReceiptHandle, AckAction)>,
    /// Why a message could not be read. That message keeps its lease, and is tried again when the lease
    /// ends.
    pub fault: Option<Error>,
}

/// What becomes of one leased message.
enum Fate {
    Deliver(Delivery),
    /// The consumer does not get the message, and its lease gets this ack action.
    Skip(AckAction),
}

impl LeaseFetch {
    pub fn new(store: &Store, receive: Receive, granted: Granted) -> Self {
        let topics = receive.group_topic.topic_ids(store.catalog());
        let follows = |(a, _): &(ReceiptHandle, u32), (b, _): &(ReceiptHandle, u32)| {
            ReceiptHandle { offset: a.offset + 1, ..*a } == *b
        };
        let run = |run: &[(ReceiptHandle, u32)]| {
            let ReceiptHandle { is_retry, queue, offset, .. } = run[0].0;
            let queue = QueueId(topics[usize::from(is_retry)]?, queue);
            Some((store.queue(queue, offset..offset + run.len() as u64), run.to_vec()))
        };
        let runs = granted.receipts.chunk_by(follows).filter_map(run).collect();
        let Granted { max_attempts, other_filters, is_ordered, refiltered, .. } = granted;
        Self {
            receive,
            max_attempts,
            other_filters,
            is_ordered,
            refiltered,
            runs,
            log: store.applied_log(),
        }
    }

    /// Whether [`LeaseFetch::run`] has little to do, and is unlikely to wait for the disk.
    pub fn is_quick(&self) -> bool {
        let is_quick = |entry: &QueueEntry| entry.size < 4096 && self.log.is_recent(entry.location);
        let runs = self.runs.iter().map(|(reader, _)| reader.in_memory());
        !Filter::is_sql(&self.receive.filter.language)
            && self.other_filters.is_empty()
            && runs.into_iter().all(|entries| entries.is_some_and(|it| it.iter().all(is_quick)))
    }

    pub fn run(self, filter: &Filter) -> LeaseFetched {
        let mut fetched = LeaseFetched::default();
        let mut bytes = 0;
        // A member whose filter is malformed wants nothing.
        let others = Vec::from_iter(
            self.other_filters.iter().filter_map(|text| Some((text.id(), text.parse().ok()?))),
        );
        let is_wanted = |entry: &QueueEntry| {
            filter.takes(entry.tag_hash)
                || others.iter().any(|(_, other)| other.takes(entry.tag_hash))
        };
        // In an ordered batch, nothing may overtake a message that is held back.
        let mut is_blocked = false;
        for (reader, receipts) in &self.runs {
            let entries = match reader.entries() {
                // A trim has just deleted or relocated these messages. The next reader will see that.
                Ok(entries) if entries.len() < reader.offsets().count() => {
                    is_blocked = self.is_ordered;
                    continue;
                }
                Ok(entries) => entries,
                Err(fault) => {
                    fetched.fault = Some(fault);
                    is_blocked = self.is_ordered;
                    continue;
                }
            };
            is_blocked &= self.is_ordered;
            for &(receipt, attempts) in receipts {
                let at = receipt.offset.checked_sub(reader.offsets().start);
                let is_full = fetched.deliveries.len() >= self.receive.count || bytes >= MAX_BYTES;
                let outcome = match at.and_then(|at| entries.get(at as usize)) {
                    None => Ok(Fate::Skip(AckAction::Ack)),
                    Some(entry)
                        if !is_wanted(entry)
                            && !receipt.is_retry
                            && !self.refiltered.contains(&receipt) =>
                    {
                        Ok(Fate::Skip(AckAction::Ack))
                    }
                    Some(_) if is_full || is_blocked => Ok(Fate::Skip(AckAction::GiveBack)),
                    Some(entry) => self.read(entry, filter, &others, receipt, attempts),
                };
                match outcome {
                    Ok(Fate::Deliver(delivery))
                        if bytes > 0 && bytes + delivery.message.len() > MAX_BYTES =>
                    {
                        fetched.actions.push((receipt, AckAction::GiveBack));
                        bytes = MAX_BYTES;
                    }
                    Ok(Fate::Deliver(delivery)) => {
                        bytes += delivery.message.len();
                        fetched.deliveries.push(delivery);
                    }
                    Ok(Fate::Skip(action)) => {
                        is_blocked |= self.is_ordered && matches!(action, AckAction::HandOver(_));
                        fetched.actions.push((receipt, action));
                    }
                    Err(fault) => {
                        fetched.fault = Some(fault);
                        is_blocked = true;
                    }
                }
            }
        }
        fetched
    }

    fn read(
        &self,
        entry: &QueueEntry,
        filter: &Filter,
        others: &[(u32, Filter)],
        receipt: ReceiptHandle,
        lease_attempts: u32,
    ) -> Result<Fate, Error> {
        let bytes = self.log.read(entry.location, entry.size as usize)?;
        let Some(message) = Record::decode(entry.location, &bytes)?.queued(entry.location)? else {
            return Ok(Fate::Skip(AckAction::Ack));
        };
        if !filter.passes(message.properties) {
            let wanted_by = others.iter().find(|(_, other)| other.passes(message.properties));
            // A message that an earlier member took and did not finish must not go quietly. One that was first leased
            // with this very filter was never delivered: its receive was cut off.
            let is_unfinished = match receipt.is_retry {
                true => first_filter(&message) != Some(self.receive.filter.id_in_lease()),
                false => self.refiltered.contains(&receipt),
            };
            return Ok(Fate::Skip(match wanted_by {
                Some((id, _)) => AckAction::HandOver(*id),
                None if is_unfinished => AckAction::DeadLetter,
                None => AckAction::Ack,
            }));
        }
        let attempt = attempts(&message, receipt.is_retry, lease_attempts);
        if attempt > self.max_attempts {
            return Ok(Fate::Skip(AckAction::DeadLetter));
        }
        let body = match compression::expand(message.sys_flag, message.body) {
            Ok(body) => body,
            Err(cause) => {
                let group = &self.receive.group_topic.group;
                let id = message.log_offset;
                warn!(group, id, "a message goes to the dead letters: {cause}");
                return Ok(Fate::Skip(AckAction::DeadLetter));
            }
        };
        let mut encoded = Vec::with_capacity(bytes.len());
        let message = Message { body: &body, ..message };
        match receipt.is_retry {
            true => encode_as_first_leased(message, &mut encoded),
            false => message.encode(&mut encoded),
        }
        Ok(Fate::Deliver(Delivery { receipt, attempt, message: encoded.into() }))
    }
}
