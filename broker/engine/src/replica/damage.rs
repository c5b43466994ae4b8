//! What a replica does about damage in its log. With other voters, it asks for a new copy. Without,
//! it has retention relocate all that is sound and trim the log past the damage.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_protocol::problem::{Problem, ProblemKind};
use tminus_store::RELOCATION_LEVEL;
use tracing::{error, warn};

use super::ActiveReplica;
use super::host::Host;
use super::scrub::Scrubbed;

/// A damaged leader leads for at least this long. Damaged replicas may have to take turns at leading, and
/// each must have time to be useful.
const SHORTEST_TERM: Duration = Duration::from_secs(2);
/// Damage that is gone is still reported for this long, since the disk may be failing.
const REPORTED_FOR: Duration = Duration::from_secs(3600);

/// The damage that lies furthest on in the log.
pub(super) struct Damage {
    offset: u64,
    /// When the log was trimmed past the damage.
    trimmed_at: Option<Duration>,
}

impl ActiveReplica {
    pub fn found_damage(&mut self, host: &Host, offset: u64) {
        let is_new = self.damage.as_ref().is_none_or(|known| offset > known.offset);
        if is_new && offset >= self.store.start().offset {
            host.metrics.damage_found.fetch_add(1, Relaxed);
            self.damage = Some(Damage { offset, trimmed_at: None });
            self.mend_damage(host.clock.now().steady);
            self.damage_problem(host).inspect(|problem| warn!("{}", problem.message));
        }
    }

    pub(super) fn finish_scrub(&mut self, host: &Host, step: Scrubbed) {
        self.scrubber.finish(&step, &self.store, host.clock.now().steady);
        host.metrics.scrubbed_bytes.fetch_add(step.bytes, Relaxed);
        if let Some(cause) = step.fault {
            error!("the scrub has found a fault: {cause}");
            self.found_damage(host, step.reached.offset);
        }
    }

    fn is_only_voter(&self) -> bool {
        self.consensus.members().iter().all(|it| it.voter == (it.id == self.sender.replica))
    }

    /// Chooses the remedy for any damage. The choice is made anew in each turn, since members and leaders
    /// change.
    pub(super) fn mend_damage(&mut self, now: Duration) {
        let is_only_voter = self.is_only_voter() && !self.consensus.members().is_empty();
        let Some(Damage { offset, trimmed_at }) = &mut self.damage else { return };
        if *offset < self.store.start().offset {
            trimmed_at.get_or_insert(now);
        }
        // The replica keeps its files, and its vote, until a leader accepts it under a new id.
        self.join_request.is_damaged = trimmed_at.is_none() && !is_only_voter;
        if let Some(leadership) = &mut self.leadership {
            leadership
                .leader
                .trim_past(Some(*offset).filter(|_| trimmed_at.is_none() && is_only_voter));
            if self.join_request.is_damaged {
                leadership.should_go = true;
                leadership.next_handover =
                    leadership.next_handover.max(leadership.since + SHORTEST_TERM);
            }
        }
        if trimmed_at.is_some_and(|at| now > at + REPORTED_FOR) {
            self.damage = None;
        }
    }

    pub(super) fn damage_problem(&self, host: &Host) -> Option<Problem> {
        let Some(Damage { offset, trimmed_at }) = &self.damage else {
            let message =
                "this replica found its commit log damaged, and has been given a new copy";
            let is_recent = host.clock.now().steady <= self.replaced_damaged_log_at? + REPORTED_FOR;
            return is_recent.then(|| Problem::new(ProblemKind::LogDamaged, message));
        };
        let format =
            self.leadership.as_ref().map(|leadership| leadership.leader.format(&self.store));
        let held_back = format.and_then(|it| it.check(RELOCATION_LEVEL, "mending that").err());
        let state = match held_back {
            _ if trimmed_at.is_some() => {
                let lost = host.metrics.damaged_messages.load(Relaxed);
                format!(
                    "it has saved all that was sound, and its log names the messages that were not: {lost} since it started"
                )
            }
            _ if self.join_request.is_damaged => {
                "it is asking the leader for a new copy".to_owned()
            }
            Some(cause) => cause,
            None => "it is moving all that is sound out of the damaged file".to_owned(),
        };
        let message =
            format!("this replica found its commit log damaged at offset {offset}; {state}");
        Some(Problem::new(ProblemKind::LogDamaged, message))
    }
}
