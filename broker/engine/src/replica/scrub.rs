//! The scrub: reading the whole log slowly, again and again, so that damage is found before a backup,
//! a new replica or a rebuild of the indexes needs those bytes.

use std::time::Duration;

use tminus_store::{Error, LogReader, Position, Store};

/// One step of this size after each `STEP_PAUSE` makes 4 MiB a second.
const STEP_BYTES: u64 = 1 << 20;
const STEP_PAUSE: Duration = Duration::from_millis(250);
/// The first step waits this long, since a replica that has just started has more urgent reads.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// After a pass the scrub rests for this many times as long as the pass took, and at least for `MIN_REST`.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_secs(30);

/// The scrub's progress through the log, and its pace.
pub struct Scrubber {
    /// When the running pass began, and how far it has got.
    pass: Option<(Duration, Position)>,
    /// When the next step is due, or `None` while a step is running.
    next_step: Option<Duration>,
}

/// One step of the scrub, to run on another thread.
pub struct Scrub {
    log: LogReader,
    from: Position,
    end: u64,
}

/// What one step of the scrub has read and found.
pub struct Scrubbed {
    pub bytes: u64,
    /// The end of the last sound entry.
    pub reached: Position,
    /// Why the next entry cannot be read.
    pub fault: Option<Error>,
}

impl Scrub {
    pub fn run(self) -> Scrubbed {
        let mut reached = self.from;
        let mut fault = None;
        while reached.offset < self.end && fault.is_none() {
            match self.log.entry_after(reached) {
                Ok(entry) => reached = entry.end(),
                Err(cause) => fault = Some(cause),
            }
        }
        Scrubbed { bytes: reached.offset - self.from.offset, reached, fault }
    }
}

impl Scrubber {
    pub fn new(now: Duration) -> Self {
        Self { pass: None, next_step: Some(now + FIRST_PAUSE) }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.next_step
    }

    /// Gives the next step, if one is due.
    pub fn begin(&mut self, store: &Store, now: Duration) -> Option<Scrub> {
        self.next_step.take_if(|at| now >= *at)?;
        let (_, reached) = *self.pass.get_or_insert((now, store.start()));
        let from = if reached.offset < store.start().offset { store.start() } else { reached };
        let end = store.applied().offset.min(from.offset + STEP_BYTES);
        // A memory map would turn an unreadable sector into a crash.
        Some(Scrub { log: store.applied_log().unmapped(), from, end })
    }

    pub fn finish(&mut self, step: &Scrubbed, store: &Store, now: Duration) {
        let began = self.pass.take().map_or(now, |(began, _)| began);
        let next = match step.fault {
            // Nothing says where the entry after a damaged one begins, so the scrub skips to the next
            // segment.
            Some(_) => {
                let mut starts = store.segment_stats().iter().map(|segment| segment.start);
                starts.find(|start| start.offset > step.reached.offset)
            }
            None => (step.bytes >= STEP_BYTES).then_some(step.reached),
        };
        self.pass = next.map(|position| (began, position));
        self.next_step = Some(match next {
            Some(_) => now + STEP_PAUSE,
            None => now + MIN_REST.max((now - began) * REST_FACTOR),
        });
    }
}
