//! Reading a pull's messages. The read runs outside the engine, so a slow one holds up nobody else.

use tminus_protocol::message::Message;
use tminus_store::{LogReader, QueueEntry, QueueReader, Record, Result};

use super::filter::Filter;

/// How much one pull reads for an SQL92 filter, however little of it passes.
const SCAN_BYTES: usize = 1 << 20;

/// How much of a queue one pull takes.
#[derive(Clone)]
pub struct Limits {
    pub filter: Filter,
    /// The filters of the group's members, if those disagree. The pull stops before a message that only they want.
    pub disputed: Vec<Filter>,
    pub messages: usize,
    pub bytes: usize,
}

/// The entries that a pull takes, each with its queue offset, and where the next pull starts.
pub struct Picked {
    pub entries: Vec<(u64, QueueEntry)>,
    pub next_offset: u64,
}

impl Limits {
    /// Whether the queue entries are enough to choose the messages. Pull clients check the tag itself, as they do
    /// with RocketMQ.
    fn goes_by_entries(&self) -> bool {
        self.filter.selector.is_none() && self.disputed.is_empty()
    }

    fn room_for(&self, entries: &[(u64, QueueEntry)]) -> usize {
        let mut sizes = entries.iter().take(self.messages).map(|(_, entry)| entry.size as usize);
        sizes.next().map_or(0, |first| (first + sizes.sum::<usize>()).min(self.bytes.max(first)))
    }

    pub fn pick(&self, first_offset: u64, entries: &[QueueEntry]) -> Picked {
        let mut picked = Picked { entries: Vec::new(), next_offset: first_offset };
        let mut bytes = 0;
        let (most_messages, most_bytes) = match self.goes_by_entries() {
            true => (self.messages, self.bytes),
            false if self.filter.selector.is_some() => (usize::MAX, SCAN_BYTES),
            false => (self.messages, SCAN_BYTES),
        };
        for entry in entries {
            if [&self.filter].into_iter().chain(&self.disputed).any(|it| it.takes(entry.tag_hash)) {
                bytes += entry.size as usize;
                // The first message goes whatever its size.
                if picked.entries.len() == most_messages
                    || (bytes > most_bytes && !picked.entries.is_empty())
                {
                    break;
                }
                picked.entries.push((picked.next_offset, *entry));
            }
            picked.next_offset += 1;
        }
        picked
    }
}

/// The queue entries that a [`Fetch`] reads the messages of.
pub enum Source {
    /// The entries have been read and chosen.
    Picked(Picked),
    /// The entries are on disk too, and are still to be read and chosen.
    Stored(QueueReader),
}

impl Source {
    fn pick(self, limits: &Limits) -> Result<Picked> {
        Ok(match self {
            Self::Picked(picked) => picked,
            Self::Stored(queue) => limits.pick(queue.offsets().start, &queue.entries()?),
        })
    }
}

/// The read of one pull's messages, which the engine prepares and its caller runs.
pub struct Fetch {
    pub source: Source,
    pub limits: Limits,
    pub log: LogReader,
}

/// The messages that a [`Fetch`] has read, and where the next pull starts.
pub struct Fetched {
    /// The encoded messages, back to back, with `storeHost` still empty. There may be none.
    pub messages: Vec<u8>,
    /// Where the next pull starts. That is where this one did, if its first message is for another member.
    pub next_offset: u64,
}

impl Fetch {
    /// Whether [`Fetch::run`] is unlikely to wait for the disk.
    pub fn is_quick(&self) -> bool {
        let is_recent = match &self.source {
            Source::Picked(picked) => {
                picked.entries.iter().all(|(_, entry)| self.log.is_recent(entry.location))
            }
            Source::Stored(queue) => queue.written_at().is_some_and(|at| self.log.is_recent(at)),
        };
        is_recent && self.limits.goes_by_entries()
    }

    pub fn is_picked(&self) -> bool {
        matches!(self.source, Source::Picked(_))
    }

    pub fn pick(mut self: Box<Self>) -> Result<Box<Self>> {
        self.source = Source::Picked(self.source.pick(&self.limits)?);
        Ok(self)
    }

    /// Estimates the size of the messages. The estimate is an upper bound only once the entries are picked.
    pub fn expected_bytes(&self) -> usize {
        match &self.source {
            Source::Picked(picked) => self.limits.room_for(&picked.entries),
            Source::Stored(_) => self.limits.bytes,
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.limits.bytes = self.limits.bytes.min(bytes);
    }

    pub fn run(self) -> Result<Fetched> {
        let Picked { entries, next_offset } = self.source.pick(&self.limits)?;
        let mut messages = Vec::with_capacity(self.limits.room_for(&entries));
        let mut count = 0;
        let passes = |filter: &Filter, mut message: &[u8]| {
            Message::decode(&mut message).is_ok_and(|it| filter.passes(it.properties))
        };
        for (at, &(offset, QueueEntry { location, size, .. })) in entries.iter().enumerate() {
            let is_full =
                count == self.limits.messages || messages.len() + size as usize > self.limits.bytes;
            if count > 0 && is_full {
                return Ok(Fetched { messages, next_offset: offset });
            }
            let is_for_another = self.log.read(location, size as usize).and_then(|bytes| {
                let Some(message) = Record::queued_bytes(location, &bytes)? else {
                    return Ok(false);
                };
                if self.limits.goes_by_entries() || passes(&self.limits.filter, message) {
                    messages.extend_from_slice(message);
                    count += 1;
                    return Ok(false);
                }
                Ok(self.limits.disputed.iter().any(|filter| passes(filter, message)))
            });
            match is_for_another {
                Ok(false) => {}
                Err(damage) if at == 0 => return Err(damage),
                // The messages before any damage are served. The next pull reports the damage.
                Ok(true) | Err(_) => return Ok(Fetched { messages, next_offset: offset }),
            }
        }
        Ok(Fetched { messages, next_offset })
    }
}
