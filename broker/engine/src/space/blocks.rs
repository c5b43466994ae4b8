//! Summaries of each queue's entries, a block at a time. The summaries last from one census to the next, so
//! that a census reads only what is new, and the few blocks that a query covers only in part.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use tminus_store::{Error, QueueEntry, QueueId, Result, StoreView};

const MAX_BLOCK_ENTRIES: u64 = 1024;
/// A slow queue's block ends sooner, once it has this many entries and they lie far apart. Otherwise every
/// trim point would fall inside every such queue's only block.
const MIN_BLOCK_ENTRIES: u64 = 32;

/// A summary of some consecutive entries of a queue.
#[derive(Clone)]
pub struct Block {
    pub offsets: Range<u64>,
    pub bytes: u64,
    pub least_location: u64,
    pub greatest_location: u64,
    pub oldest_ms: u64,
    pub newest_ms: u64,
}

impl Block {
    fn of(offset: u64, entry: QueueEntry) -> Self {
        Self {
            offsets: offset..offset + 1,
            bytes: entry.size.into(),
            least_location: entry.location,
            greatest_location: entry.location,
            oldest_ms: entry.store_ms,
            newest_ms: entry.store_ms,
        }
    }

    fn takes(&self, next: &Self, max_width: u64) -> bool {
        let count = self.offsets.end - self.offsets.start;
        let is_near = next.least_location.abs_diff(self.least_location) <= max_width;
        count < MIN_BLOCK_ENTRIES || (count < MAX_BLOCK_ENTRIES && is_near)
    }

    fn extend(&mut self, next: &Self) {
        self.offsets.end = next.offsets.end;
        self.bytes += next.bytes;
        self.least_location = self.least_location.min(next.least_location);
        self.greatest_location = self.greatest_location.max(next.greatest_location);
        self.oldest_ms = self.oldest_ms.min(next.oldest_ms);
        self.newest_ms = self.newest_ms.max(next.newest_ms);
    }
}

/// What a walk does after a block.
pub enum Step {
    Next,
    /// Visit the block's entries, each as a block of one. For a block of one, this is the same as `Next`.
    Split,
    Stop,
}

/// Each queue's blocks, in order, as the last census left them.
#[derive(Default)]
pub struct Summaries(BTreeMap<QueueId, Vec<Block>>);

/// The queues of a view, with summaries that are up to date.
pub struct Queues<'a> {
    pub view: &'a StoreView,
    summaries: &'a Summaries,
    /// The cost so far, counted in entries read. Each reader that is made adds `READER_WORK`.
    work: &'a Cell<u64>,
}

/// Making a reader costs about as much as reading this many entries.
const READER_WORK: u64 = 64;

fn read(
    view: &StoreView,
    queue: QueueId,
    offsets: Range<u64>,
    work: &Cell<u64>,
    mut visit: impl FnMut(Block) -> ControlFlow<()>,
) -> Result<ControlFlow<()>> {
    let mut next = offsets.start;
    let mut flow = ControlFlow::Continue(());
    if offsets.is_empty() {
        return Ok(flow);
    }
    view.queue(queue, offsets.clone()).visit(|offset, entry| {
        if offset != next {
            return ControlFlow::Break(());
        }
        next = offset + 1;
        flow = visit(Block::of(offset, entry));
        flow
    })?;
    work.set(work.get() + READER_WORK + next - offsets.start);
    match flow.is_break() || next == offsets.end {
        true => Ok(flow),
        false => Err(Error::Index(format!("{queue:?} has no entry for its offset {next}"))),
    }
}

impl Summaries {
    /// Brings the summaries up to a view. `max_width` is how far apart in the log the entries of a block
    /// may usually lie.
    pub fn refresh<'a>(
        &'a mut self,
        view: &'a StoreView,
        max_width: u64,
        work: &'a Cell<u64>,
    ) -> Result<Queues<'a>> {
        self.0.retain(|queue, _| !view.queue_offsets(*queue).is_empty());
        // Most queues never need a second block.
        let new = || Vec::with_capacity(1);
        for queue in view.queue_ids() {
            let blocks = self.0.entry(queue).or_insert_with(new);
            let offsets = view.queue_offsets(queue);
            // A block that names a trimmed location has been relocated since it was read.
            let is_current = |block: &Block| {
                block.offsets.start >= offsets.start && block.least_location >= view.readable.start
            };
            let outdated = blocks.iter().position(|it| !is_current(it)).unwrap_or(blocks.len());
            let later = Vec::from_iter(blocks.drain(outdated..).filter(is_current));
            for kept in later.into_iter().map(Some).chain([None]) {
                let from = blocks.last().map_or(offsets.start, |last| last.offsets.end);
                let to = kept.as_ref().map_or(offsets.end, |kept| kept.offsets.start);
                _ = read(view, queue, from..to, work, |entry| {
                    match blocks.last_mut().filter(|last| last.takes(&entry, max_width)) {
                        Some(last) => last.extend(&entry),
                        None => blocks.push(entry),
                    }
                    ControlFlow::Continue(())
                })?;
                blocks.extend(kept);
            }
        }
        Ok(Queues { view, summaries: self, work })
    }
}

impl Queues<'_> {
    /// Visits the blocks that make up some retained offsets of a queue, in order.
    pub fn walk(
        &self,
        queue: QueueId,
        offsets: Range<u64>,
        mut visit: impl FnMut(&Block) -> Step,
    ) -> Result<()> {
        let blocks = self.summaries.0.get(&queue).map_or(&[][..], Vec::as_slice);
        let first = blocks.partition_point(|block| block.offsets.end <= offsets.start);
        for block in blocks[first..].iter().take_while(|block| block.offsets.start < offsets.end) {
            let part = block.offsets.start.max(offsets.start)..block.offsets.end.min(offsets.end);
            match if part == block.offsets { visit(block) } else { Step::Split } {
                Step::Next => {}
                Step::Stop => break,
                Step::Split => {
                    let flow = read(self.view, queue, part, self.work, |it| match visit(&it) {
                        Step::Next | Step::Split => ControlFlow::Continue(()),
                        Step::Stop => ControlFlow::Break(()),
                    })?;
                    if flow.is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn bytes(&self, queue: QueueId, offsets: Range<u64>) -> Result<u64> {
        let mut bytes = 0;
        self.walk(queue, offsets, |block| {
            bytes += block.bytes;
            Step::Next
        })?;
        Ok(bytes)
    }

    /// Takes messages from the front of `offsets` until they add up to `wanted` bytes. Returns the offset
    /// after them, and their exact size.
    pub fn take_bytes(
        &self,
        queue: QueueId,
        offsets: Range<u64>,
        wanted: u64,
    ) -> Result<(u64, u64)> {
        let mut end = offsets.start;
        let mut bytes = 0;
        self.walk(queue, offsets, |block| {
            if bytes >= wanted {
                return Step::Stop;
            }
            if bytes + block.bytes > wanted && block.offsets.end > block.offsets.start + 1 {
                return Step::Split;
            }
            end = block.offsets.end;
            bytes += block.bytes;
            Step::Next
        })?;
        Ok((end, bytes))
    }

    /// Visits the blocks of `offsets` that have a record before the log offset `location`.
    pub fn walk_before(
        &self,
        queue: QueueId,
        offsets: Range<u64>,
        location: u64,
        mut visit: impl FnMut(&Block) -> Step,
    ) -> Result<()> {
        let relocated_end = self.view.relocated_end(queue);
        self.walk(queue, offsets, |block| match block.least_location < location {
            true => visit(block),
            // Past the relocated messages, locations rise with offsets.
            false if block.offsets.start >= relocated_end => Step::Stop,
            false => Step::Next,
        })
    }

    /// The offset after the last of `offsets` whose record lies before the log offset `location`.
    pub fn end_before(&self, queue: QueueId, offsets: Range<u64>, location: u64) -> Result<u64> {
        let mut end = offsets.start;
        self.walk_before(queue, offsets, location, |block| {
            if block.greatest_location >= location {
                return Step::Split;
            }
            end = block.offsets.end;
            Step::Next
        })?;
        Ok(end)
    }

    /// Where the record of a queue's offset lies, unless the queue ends before it.
    pub fn location(&self, queue: QueueId, offset: u64) -> Result<Option<u64>> {
        let mut location = None;
        self.walk(queue, offset..offset + 1, |block| {
            location = Some(block.least_location);
            Step::Stop
        })?;
        Ok(location)
    }
}
