//! The shard's time: this replica's wall clock, unless the other voters' clocks show it to be wrong.
//!
//! Every replica asks every other for its time at each tick. So a new leader has already compared its
//! clock when it is elected, and a failover takes no longer for it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_protocol::duration;
use tminus_protocol::problem::{Problem, ProblemKind};
use tminus_store::metadata::Replica;
use tracing::{info, warn};

use crate::clock::Now;
use crate::metrics::counters::Metrics;

/// The wall clock and the steady clock are not read at one instant, so their difference wavers.
const JITTER_MS: u64 = 20;
const STEP_REPORTED_FOR: Duration = Duration::from_secs(600);

/// How far a wall clock is ahead of this replica's steady clock. A peer's is known only to within
/// the round trip of the question.
#[derive(Clone, Copy)]
struct ClockOffset {
    least_ms: i64,
    most_ms: i64,
}

impl ClockOffset {
    /// The least that two clocks can differ by.
    fn distance_ms(self, other: Self) -> u64 {
        (self.least_ms - other.most_ms).max(other.least_ms - self.most_ms).max(0) as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Agreement {
    /// Too few voters have told their time.
    Unknown,
    WithMajority,
    /// A majority agrees on another time, which has this offset.
    Outvoted(i64),
    /// No majority agrees.
    Split {
        /// The earliest clock's offset, unless that clock is this replica's own.
        earliest_ms: Option<i64>,
        /// How far the latest clock is ahead of the earliest.
        spread_ms: u64,
    },
}

/// Compares this replica's clock with the other members', and gives the shard's time.
pub struct Clocks {
    own_id: u64,
    max_skew_ms: u64,
    own_offset_ms: i64,
    voters: Vec<u64>,
    /// Each member's last answer, and when it was asked. An answer stands while its member is down, so that
    /// a restart does not leave two clocks with nobody to say which is right. A member that runs format
    /// level 1 tells no time, and is taken to agree with all.
    answers: BTreeMap<u64, (Option<ClockOffset>, Duration)>,
    agreement: Agreement,
    /// When this replica's clock last stepped while no other could correct it, and by how much.
    unchecked_step: Option<(Duration, i64)>,
}

impl Clocks {
    pub fn new(own_id: u64, max_skew_ms: u64, now: Now) -> Self {
        Self {
            own_id,
            max_skew_ms,
            own_offset_ms: now.offset_ms(),
            voters: Vec::new(),
            answers: BTreeMap::new(),
            agreement: Agreement::Unknown,
            unchecked_step: None,
        }
    }

    /// Gives the shard's time for a reading of this replica's clock, which may have stepped.
    pub fn read(&mut self, now: Now, metrics: &Metrics) -> Now {
        let step_ms = now.offset_ms() - self.own_offset_ms;
        if step_ms.unsigned_abs() > JITTER_MS {
            if step_ms.unsigned_abs() > self.max_skew_ms {
                warn!("{}", describe_step(step_ms));
                self.unchecked_step = self.answers.is_empty().then_some((now.steady, step_ms));
                metrics.clock_steps.fetch_add(1, Relaxed);
            }
            self.own_offset_ms = now.offset_ms();
            self.compare();
        }
        self.unchecked_step.take_if(|(at, _)| now.steady > *at + STEP_REPORTED_FOR);
        self.correct(now)
    }

    /// Gives the shard's time without looking for a step, for use just after [`Clocks::read`].
    pub fn correct(&self, now: Now) -> Now {
        let now = self.other_offset_ms().map_or(now, |offset_ms| now.with_offset_ms(offset_ms));
        match self.agreement {
            Agreement::Split { spread_ms, .. } => {
                Now { doubt: Duration::from_millis(spread_ms), ..now }
            }
            _ => now,
        }
    }

    fn other_offset_ms(&self) -> Option<i64> {
        match self.agreement {
            Agreement::Unknown | Agreement::WithMajority => None,
            Agreement::Outvoted(offset_ms) => Some(offset_ms),
            Agreement::Split { earliest_ms, .. } => earliest_ms,
        }
    }

    pub fn follow_members(&mut self, members: &[Replica]) {
        let voters = members.iter().filter(|member| member.voter).map(|member| member.id);
        if !voters.clone().eq(self.voters.iter().copied()) {
            self.voters = voters.collect();
            self.compare();
        }
        self.answers.retain(|id, _| members.iter().any(|member| member.id == *id));
    }

    /// Notes the time that a member has told, in answer to a question sent at `asked`. Both `asked` and
    /// `now` are steady times.
    pub fn hear(&mut self, id: u64, asked: Duration, wall_ms: u64, now: Duration) {
        let is_newest = self.answers.get(&id).is_none_or(|(_, last)| *last <= asked);
        if is_newest && asked <= now && wall_ms < 1 << 60 {
            let offset_at = |steady: Duration| wall_ms as i64 - steady.as_millis() as i64;
            let offset = ClockOffset { least_ms: offset_at(now), most_ms: offset_at(asked) };
            self.answers.insert(id, (Some(offset), asked));
            self.compare();
        }
    }

    /// Notes that a member tells no time, so that it counts as agreeing with every clock.
    pub fn excuse(&mut self, id: u64, now: Duration) {
        self.answers.insert(id, (None, now));
        self.compare();
    }

    /// What these members' clocks say of this replica's.
    fn agreement_among(&self, ids: &[u64]) -> Agreement {
        let own = ClockOffset { least_ms: self.own_offset_ms, most_ms: self.own_offset_ms };
        let answer = |id: &u64| match *id == self.own_id {
            true => Some(Some(own)),
            false => self.answers.get(id).map(|(offset, _)| *offset),
        };
        let known = Vec::from_iter(ids.iter().filter_map(answer));
        let is_majority = |count: usize| 2 * count > ids.len();
        let is_near = |a: ClockOffset, b: ClockOffset| a.distance_ms(b) <= self.max_skew_ms;
        let has_majority = |offset: ClockOffset| {
            is_majority(known.iter().filter(|it| it.is_none_or(|it| is_near(it, offset))).count())
        };
        let offsets = || known.iter().flatten();
        let agreed =
            offsets().filter(|offset| has_majority(**offset)).map(|offset| offset.least_ms).min();
        match agreed {
            _ if !is_majority(known.len()) => Agreement::Unknown,
            _ if has_majority(own) => Agreement::WithMajority,
            Some(offset_ms) => Agreement::Outvoted(offset_ms),
            None => {
                let earlier = offsets().filter(|offset| offset.most_ms < own.least_ms);
                let earliest_ms = earlier.map(|offset| offset.least_ms).min();
                let latest_ms = offsets().map(|offset| offset.most_ms).fold(own.most_ms, i64::max);
                let spread_ms = latest_ms.abs_diff(earliest_ms.unwrap_or(own.least_ms));
                Agreement::Split { earliest_ms, spread_ms }
            }
        }
    }

    fn compare(&mut self) {
        let mut agreement = self.agreement_among(&self.voters);
        // A shard has two voters while it replaces a third, and the joining replica's clock breaks their
        // tie.
        if let Agreement::Split { .. } = agreement {
            let all = Vec::from_iter(self.answers.keys().copied().chain([self.own_id]));
            if let found @ (Agreement::WithMajority | Agreement::Outvoted(_)) =
                self.agreement_among(&all)
            {
                agreement = found;
            }
        }
        let had_problem = self.has_problem();
        let old = std::mem::replace(&mut self.agreement, agreement);
        if std::mem::discriminant(&old) != std::mem::discriminant(&agreement) {
            match self.problem() {
                Some(problem) => warn!("{}", problem.message),
                None if had_problem => {
                    info!("the clock agrees with a majority of the replicas again")
                }
                None => {}
            }
        }
    }

    /// Whether a majority of the voters have told their time. Until then a leader must decide nothing,
    /// since it cannot know the time.
    pub fn is_compared(&self) -> bool {
        self.agreement != Agreement::Unknown
    }

    /// Whether a majority agrees on another time. An outvoted replica leads only while no other can.
    pub fn is_outvoted(&self) -> bool {
        matches!(self.agreement, Agreement::Outvoted(_))
    }

    fn has_problem(&self) -> bool {
        matches!(self.agreement, Agreement::Outvoted(_) | Agreement::Split { .. })
    }

    /// How far this replica's clock is ahead of the time that it goes by.
    pub fn skew_ms(&self) -> Option<i64> {
        self.is_compared()
            .then(|| self.other_offset_ms().map_or(0, |offset| self.own_offset_ms - offset))
    }

    pub fn problem(&self) -> Option<Problem> {
        let Some(skew_ms) = self.skew_ms().filter(|_| self.has_problem()) else {
            let (_, step_ms) = self.unchecked_step?;
            let message =
                format!("{}, and messages fire by its new reading", describe_step(step_ms));
            return Some(Problem::new(ProblemKind::ClockSkew, message));
        };
        let skew = rounded(skew_ms);
        let side = if skew_ms > 0 { "ahead of" } else { "behind" };
        Some(Problem::new(ProblemKind::ClockSkew, match self.agreement {
            Agreement::Split { earliest_ms: None, .. } => "no majority of the replicas' clocks agree, so the shard goes by the earliest, which is this replica's".to_owned(),
            Agreement::Split { .. } => format!("no majority of the replicas' clocks agree, so the shard goes by the earliest; this replica's clock is {skew} {side} that"),
            _ => format!("this replica's clock is {skew} {side} the majority's, so it does not lead"),
        }))
    }
}

fn describe_step(step_ms: i64) -> String {
    let direction = if step_ms > 0 { "forward" } else { "back" };
    format!("the clock has stepped {direction} by {}", rounded(step_ms))
}

/// Formats a duration coarsely, so that the text does not change with each answer.
fn rounded(ms: i64) -> String {
    let unit = if ms.unsigned_abs() < 10_000 { 100 } else { 1000 };
    duration::format((ms.unsigned_abs() + unit / 2) / unit * unit)
}
