//! Whether a replica should have clients.

use std::time::Duration;

/// A replica counts as caught up if it was so this recently.
pub const CURRENT: Duration = Duration::from_secs(1);
/// A ready replica stays so through an election, or a burst that it is slow to apply.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the shard's address may go on sending clients to a replica that has turned unready.
pub const LINGER: Duration = Duration::from_secs(5);

/// Longer than an election takes. Only after this may a replica be told to regroup.
pub const LEADERLESS: Duration = Duration::from_secs(5);
pub const HAS_LEADER: &str = "this replica has a leader, or had one within the last 5 s";
pub const DIFFERS: &str = "its log differs from its leader's, and it is waiting for a new copy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It takes no clients, for this reason.
    Unready(&'static str),
    /// It wants no more clients, but serves those that come.
    Leaving,
    Ready,
}

impl Readiness {
    pub const OPENING: Self = Self::Unready("it is opening its log");
    pub const STUCK: Self = Self::Unready("its disk does not answer");

    /// Why it is not ready, or nothing.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unready(reason) => reason,
            Self::Leaving => "it is about to stop, or to leave its group",
            Self::Ready => "",
        }
    }

    /// Then the engine takes no calls at all.
    pub fn is_busy(&self) -> bool {
        [Self::OPENING, Self::STUCK].contains(self)
    }

    pub fn serves(self) -> bool {
        !matches!(self, Self::Unready(_))
    }
}

/// What decides a member's standing.
pub(crate) struct ReadinessInputs {
    pub is_alone: bool,
    pub is_voter: bool,
    pub is_complete: bool,
    pub is_open: bool,
    pub has_catalog: bool,
    pub leads: bool,
    pub has_leader: bool,
    pub differs: bool,
    pub caught_up_at: Option<Duration>,
    pub stopping_since: Option<Duration>,
}

pub(crate) struct ReadinessTracker {
    pub readiness: Readiness,
    /// When the leader first and last said that it will remove this replica.
    removal_notices: Option<(Duration, Duration)>,
    met_foreign_group_at: Option<Duration>,
}

impl ReadinessTracker {
    pub(super) fn new() -> Self {
        Self { readiness: Readiness::OPENING, removal_notices: None, met_foreign_group_at: None }
    }

    pub fn prepare_removal(&mut self, now: Duration) {
        self.removal_notices.get_or_insert((now, now)).1 = now;
    }

    pub fn is_being_removed(&self) -> bool {
        self.removal_notices.is_some()
    }

    /// Returns whether that is news.
    pub fn meet_foreign_group(&mut self, now: Duration) -> bool {
        self.met_foreign_group_at.replace(now).is_none()
    }

    pub fn update(&mut self, facts: ReadinessInputs, now: Duration) {
        // A removed replica may never hear of it, so this lasts until it has missed its leader.
        self.removal_notices.take_if(|(_, last)| now > *last + TIMEOUT);
        self.met_foreign_group_at.take_if(|at| now > *at + TIMEOUT);
        let allowance = if self.readiness.serves() { TIMEOUT } else { CURRENT };
        let is_current = facts.caught_up_at.is_some_and(|at| now <= at + allowance);
        let since =
            facts.stopping_since.into_iter().chain(self.removal_notices.map(|it| it.0)).min();
        let may_linger = |since| self.readiness.serves() && !facts.is_alone && now < since + LINGER;
        self.readiness = match since {
            Some(since) if may_linger(since) && is_current => Readiness::Leaving,
            Some(_) if facts.stopping_since.is_some() => Readiness::Unready("it is stopping"),
            Some(_) => Readiness::Unready("it is leaving its group"),
            None if is_current && facts.is_complete && facts.is_voter && facts.is_open => {
                match facts.has_catalog {
                    true => Readiness::Ready,
                    false => {
                        Readiness::Unready("it is waiting for the first shard's list of topics")
                    }
                }
            }
            None if facts.leads && !facts.is_open => {
                Readiness::Unready("its new group is waiting for a majority of its peers")
            }
            None if facts.differs => Readiness::Unready(DIFFERS),
            None if facts.has_leader => Readiness::Unready("it is catching up with its leader"),
            None if self.met_foreign_group_at.is_some() => {
                Readiness::Unready("it holds the data of another group than its peers'")
            }
            None => Readiness::Unready(
                "it has no leader, and no majority to elect one; start its peers, or see `tminus regroup`",
            ),
        };
    }
}
