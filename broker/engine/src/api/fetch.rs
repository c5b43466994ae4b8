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
    pub messages: usize,
    pub bytes: usize,
}

/// The entries that a pull takes, each with its queue offset, and where the next pull starts.
pub struct Picked {
    pub entries: Vec<(u64, QueueEntry)>,
    pub next_offset: u64,
}

impl Limits {
    fn room_for(&self, entries: &[(u64, QueueEntry)]) -> usize {
        let mut sizes = entries.iter().take(self.messages).map(|(_, entry)| entry.size as usize);
        sizes.next().map_or(0, |first| (first + sizes.sum::<usize>()).min(self.bytes.max(first)))
    }

    pub fn pick(&self, first_offset: u64, entries: &[QueueEntry]) -> Picked {
        let mut picked = Picked { entries: Vec::new(), next_offset: first_offset };
        let mut bytes = 0;
        let (most_messages, most_bytes) = match self.filter.selector {
            Some(_) => (usize::MAX, SCAN_BYTES),
            None => (self.messages, self.bytes),
        };
        for entry in entries {
            if self.filter.takes(entry.tag_hash) {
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
        is_recent && self.limits.filter.selector.is_none()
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
        let passes = |mut message: &[u8]| {
            self.limits.filter.selector.as_ref().is_none_or(|selector| {
                Message::decode(&mut message).is_ok_and(|it| selector.matches(it.properties))
            })
        };
        for (at, &(offset, QueueEntry { location, size, .. })) in entries.iter().enumerate() {
            let is_full =
                count == self.limits.messages || messages.len() + size as usize > self.limits.bytes;
            if count > 0 && is_full {
                return Ok(Fetched { messages, next_offset: offset });
            }
            let copied = self.log.read(location, size as usize).and_then(|bytes| {
                if let Some(message) =
                    Record::queued_bytes(location, &bytes)?.filter(|it| passes(it))
                {
                    messages.extend_from_slice(message);
                    count += 1;
                }
                Ok(())
            });
            match copied {
                // The messages before the damage are served. The next pull reports the damage.
                Err(_) if at > 0 => return Ok(Fetched { messages, next_offset: offset }),
                copied => copied?,
            }
        }
        Ok(Fetched { messages, next_offset })
    }
}
