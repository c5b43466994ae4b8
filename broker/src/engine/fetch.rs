//! Reading a pull's messages. It happens outside the engine, so a slow read holds up nobody else.

use tminus_store::{LogReader, QueueEntry, QueueReader, Record, Result};

use super::Filter;

/// How much of a queue one pull takes.
#[derive(Clone)]
pub(super) struct Limits {
    pub filter: Filter,
    pub messages: usize,
    pub bytes: usize,
}

/// The entries that a pull takes, each with its queue offset, and where the next pull starts.
pub(super) struct Picked {
    pub entries: Vec<(u64, QueueEntry)>,
    pub next_offset: u64,
}

impl Limits {
    pub fn pick(&self, first_offset: u64, entries: &[QueueEntry]) -> Picked {
        let (mut picked, mut bytes) =
            (Picked { entries: Vec::new(), next_offset: first_offset }, 0);
        for entry in entries {
            if self.filter.takes(entry.tag_hash) {
                bytes += entry.size as usize;
                // The first message goes whatever its size.
                if picked.entries.len() == self.messages
                    || (bytes > self.bytes && !picked.entries.is_empty())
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

pub(super) enum Source {
    Picked(Picked),
    /// The queue's entries are on disk too.
    Stored(QueueReader, Limits),
}

pub struct Fetch {
    pub(super) source: Source,
    pub(super) log: LogReader,
}

pub struct Fetched {
    /// Back to back, with `storeHost` still empty. There may be none.
    pub messages: Vec<u8>,
    pub next_offset: u64,
}

impl Fetch {
    /// Whether [`Fetch::run`] is unlikely to wait for the disk.
    pub fn is_quick(&self) -> bool {
        let Source::Picked(picked) = &self.source else { return false };
        picked.entries.first().is_none_or(|(_, first)| self.log.is_recent(first.location))
    }

    pub fn run(self) -> Result<Fetched> {
        let Picked { entries, next_offset } = match self.source {
            Source::Picked(picked) => picked,
            Source::Stored(queue, limits) => limits.pick(queue.offsets().start, &queue.entries()?),
        };
        let mut messages =
            Vec::with_capacity(entries.iter().map(|(_, entry)| entry.size as usize).sum());
        for (offset, QueueEntry { location, size, .. }) in entries {
            let copied = self.log.read(location, size as usize).and_then(|bytes| {
                messages.extend_from_slice(Record::queued_message(location, &bytes)?);
                Ok(())
            });
            match copied {
                // What comes before the damage is served. The next pull reports it.
                Err(_) if !messages.is_empty() => {
                    return Ok(Fetched { messages, next_offset: offset });
                }
                copied => copied?,
            }
        }
        Ok(Fetched { messages, next_offset })
    }
}
