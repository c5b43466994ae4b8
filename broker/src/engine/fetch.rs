//! Reading a pull's messages. It happens outside the engine, so a slow read holds up nobody else.

use tminus_store::{LogReader, QueueReader, Record, Result};

use super::Filter;

pub struct Fetch {
    pub(super) queue: QueueReader,
    pub(super) log: LogReader,
    pub(super) filter: Filter,
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
}

pub struct Fetched {
    /// Back to back, with `storeHost` still empty. There may be none.
    pub messages: Vec<u8>,
    pub next_offset: u64,
}

impl Fetch {
    /// Whether [`Fetch::run`] is unlikely to wait for the disk.
    pub fn is_quick(&self) -> bool {
        self.queue.in_memory().is_some_and(|entries| {
            entries.first().is_none_or(|first| self.log.is_recent(first.location))
        })
    }

    pub fn run(self) -> Result<Fetched> {
        let entries = self.queue.entries()?;
        let wanted = entries
            .iter()
            .filter(|entry| self.filter.takes(entry.tag_hash))
            .take(self.max_messages);
        let capacity = wanted.map(|entry| entry.size as usize).sum::<usize>().min(self.max_bytes);
        let mut fetched = Fetched {
            messages: Vec::with_capacity(capacity),
            next_offset: self.queue.offsets().start,
        };
        let mut count = 0;
        for entry in entries {
            if self.filter.takes(entry.tag_hash) {
                let size = entry.size as usize;
                // The first message goes whatever its size.
                if count == self.max_messages
                    || (count > 0 && fetched.messages.len() + size > self.max_bytes)
                {
                    break;
                }
                let copied = self.log.read(entry.location, size).and_then(|bytes| {
                    fetched
                        .messages
                        .extend_from_slice(Record::queued_message(entry.location, &bytes)?);
                    Ok(())
                });
                match copied {
                    // What comes before the damage is served. The next pull reports it.
                    Err(_) if count > 0 => break,
                    copied => copied?,
                }
                count += 1;
            }
            fetched.next_offset += 1;
        }
        Ok(fetched)
    }
}
