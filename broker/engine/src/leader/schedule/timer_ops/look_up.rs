//! The job that finds timer operations' messages in the index, and reads them into the page cache.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use tminus_store::metadata::OpId;
use tminus_store::{LogReader, Outcome, Record, Result, ScheduleReader, Store, Timer, TopicId};

use super::waiting::{Op, WaitingOps, is_target};
use crate::api::{Target, TimerOpResult};
use crate::budget::BATCH_BYTES;

const JOB_OPS: usize = 256;
/// How many timers one job finds, or passes over. Each of its operations gets an equal share, so a key with
/// many messages takes turns with the others.
const JOB_TIMERS: usize = 2048;
const JOB_BYTES: u64 = 2 * BATCH_BYTES;

/// One job's look-ups.
pub struct LookUps {
    index: ScheduleReader,
    log: LogReader,
    requests: Vec<Request>,
}

struct Request {
    id: OpId,
    topic: TopicId,
    target: Target,
    from_id: u64,
    late_records: Vec<u64>,
    /// Whether the answer will need to say what became of the target, should nothing be pending.
    wants_outcome: bool,
}

/// What one look-up found.
pub struct Found {
    /// The pending messages that the operation names, by id.
    pub timers: VecDeque<Timer>,
    /// The id at which the next look-up begins, if there may be more.
    pub next_id: Option<u64>,
    /// The answer for an operation that changes nothing.
    pub settled: TimerOpResult,
}

impl LookUps {
    /// Gathers the operations that are ready for a look-up, if any are.
    pub(super) fn begin(waiting: &mut WaitingOps, store: &Store) -> Option<Self> {
        let request = |(id, op): (OpId, &Op)| Request {
            id,
            topic: op.topic,
            target: op.target.clone(),
            from_id: op.from_id,
            late_records: op.late_records.clone(),
            wants_outcome: op.changed == 0,
        };
        let next = || waiting.next_to_look_up(store.applied().offset).map(request);
        let requests = Vec::from_iter(std::iter::from_fn(next).take(JOB_OPS));
        (!requests.is_empty()).then(|| Self {
            index: store.schedule_reader(),
            log: store.log().clone(),
            requests,
        })
    }

    pub fn run(self) -> Vec<(OpId, Result<Found>)> {
        let found = Vec::from_iter(self.requests.iter().map(|it| (it.id, self.look_up(it))));
        let timers = found.iter().flat_map(|(_, found)| found).flat_map(|found| &found.timers);
        self.log.warm(timers.map(|timer| (timer.location, timer.size)));
        found
    }

    fn look_up(&self, request: &Request) -> Result<Found> {
        let mut found =
            Found { timers: VecDeque::new(), next_id: None, settled: TimerOpResult::Unknown };
        let is_named = |timer: &Timer| {
            timer.location < request.id.before || request.late_records.contains(&timer.location)
        };
        let settled = match &request.target {
            Target::Id { id, .. } | Target::Sent { id, .. } => {
                match self.index.by_topic_and_id(request.topic, *id)? {
                    Some((timer, Outcome::Pending)) => {
                        found.timers.extend(Some(timer).filter(is_named));
                        None
                    }
                    settled => settled.filter(|it| self.is_own_outcome(&request.target, *it)),
                }
            }
            Target::Name(_) => None,
            Target::Key(key) => {
                let mut visits_left = JOB_TIMERS / self.requests.len();
                let mut bytes_left = JOB_BYTES / self.requests.len() as u64;
                let last_late =
                    request.late_records.iter().max().map_or(0, |location| location + 1);
                let ids = request.from_id..request.id.before.max(last_late);
                self.index.pending_by_key(request.topic, key, ids, |timer| {
                    if visits_left == 0 || bytes_left == 0 {
                        found.next_id = Some(timer.id);
                        return ControlFlow::Break(());
                    }
                    visits_left -= 1;
                    if is_named(&timer) {
                        bytes_left = bytes_left.saturating_sub(timer.size.into());
                        found.timers.push_back(timer);
                    }
                    ControlFlow::Continue(())
                })?;
                // A key stands for the message that was settled last, so a repeated cancellation gets the
                // same answer.
                match found.timers.is_empty() && request.wants_outcome {
                    true => {
                        let ids = 0..request.id.before.max(last_late);
                        self.index.settled_by_key(request.topic, key, ids, 1)?.pop()
                    }
                    false => None,
                }
            }
        };
        if let Some((timer, outcome)) = settled {
            found.settled = TimerOpResult::AlreadySettled { id: timer.id, outcome };
        }
        Ok(found)
    }

    /// Whether an outcome is that of the target. A transaction that was given up was delivered too, but to
    /// another topic than its own.
    fn is_own_outcome(&self, target: &Target, (timer, outcome): (Timer, Outcome)) -> bool {
        if !matches!((target, outcome), (Target::Sent { .. }, Outcome::Delivered)) {
            return true;
        }
        self.log.read(timer.location, timer.size as usize).is_ok_and(|bytes| {
            let record = Record::decode(timer.location, &bytes);
            record.is_ok_and(|it| it.message().is_some_and(|it| is_target(target, &it)))
        })
    }
}
