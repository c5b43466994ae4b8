//! Whether a replica should have clients.

use std::time::Duration;

/// A replica counts as caught up if it was so this recently.
pub const CURRENT: Duration = Duration::from_secs(1);
/// A ready replica stays so through an election, or a burst that it is slow to apply.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the shard's address may go on sending clients to a replica that has turned unready.
pub const LINGER: Duration = Duration::from_secs(5);

/// Longer than an election takes. Only after this may a replica be told to regroup.
pub const LEADERLESS: Duration = Duration::from_secs(5);
pub const HAS_LEADER: &str = "this replica has a leader, or had one within the last 5 s";
pub const DIFFERS: &str = "its log differs from its leader's, and it is waiting for a new copy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It takes no clients, for this reason.
    Out(&'static str),
    /// It wants no more clients, but serves those that come.
    Leaving,
    Ready,
}

impl Standing {
    pub const OPENING: Self = Self::Out("it is opening its log");
    pub const STUCK: Self = Self::Out("its disk does not answer");

    /// Why it is not ready, or nothing.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Out(reason) => reason,
            Self::Leaving => "it is about to stop, or to leave its group",
            Self::Ready => "",
        }
    }

    /// Then the engine takes no calls at all.
    pub fn is_busy(&self) -> bool {
        [Self::OPENING, Self::STUCK].contains(self)
    }

    pub fn serves(self) -> bool {
        !matches!(self, Self::Out(_))
    }
}

/// What decides a member's standing.
pub struct Facts {
    pub is_alone: bool,
    pub is_voter: bool,
    pub is_whole: bool,
    pub is_open: bool,
    pub has_list: bool,
    pub leads: bool,
    pub has_leader: bool,
    pub differs: bool,
    pub caught_up_at: Option<Duration>,
    pub stopping_since: Option<Duration>,
}

pub struct Judge {
    pub standing: Standing,
    /// When the leader first and last said that it will remove this replica.
    dismissed: Option<(Duration, Duration)>,
    met_strangers_at: Option<Duration>,
}

impl Judge {
    pub fn new() -> Self {
        Self { standing: Standing::OPENING, dismissed: None, met_strangers_at: None }
    }

    pub fn dismiss(&mut self, now: Duration) {
        self.dismissed.get_or_insert((now, now)).1 = now;
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.is_some()
    }

    /// Returns whether that is news.
    pub fn meet_strangers(&mut self, now: Duration) -> bool {
        self.met_strangers_at.replace(now).is_none()
    }

    pub fn update(&mut self, facts: Facts, now: Duration) {
        // A removed replica may never hear of it, so this lasts until it has missed its leader.
        self.dismissed.take_if(|(_, last)| now > *last + PATIENCE);
        self.met_strangers_at.take_if(|at| now > *at + PATIENCE);
        let allowance = if self.standing.serves() { PATIENCE } else { CURRENT };
        let is_current = facts.caught_up_at.is_some_and(|at| now <= at + allowance);
        let since = facts.stopping_since.into_iter().chain(self.dismissed.map(|it| it.0)).min();
        let may_linger = |since| self.standing.serves() && !facts.is_alone && now < since + LINGER;
        self.standing = match since {
            Some(since) if may_linger(since) && is_current => Standing::Leaving,
            Some(_) if facts.stopping_since.is_some() => Standing::Out("it is stopping"),
            Some(_) => Standing::Out("it is leaving its group"),
            None if is_current && facts.is_whole && facts.is_voter && facts.is_open => {
                match facts.has_list {
                    true => Standing::Ready,
                    false => Standing::Out("it is waiting for the first shard's list of topics"),
                }
            }
            None if facts.leads && !facts.is_open => {
                Standing::Out("its new group is waiting for a majority of its peers")
            }
            None if facts.differs => Standing::Out(DIFFERS),
            None if facts.has_leader => Standing::Out("it is catching up with its leader"),
            None if self.met_strangers_at.is_some() => {
                Standing::Out("it holds the data of another group than its peers'")
            }
            None => Standing::Out(
                "it has no leader, and no majority to elect one; start its peers, or see `tminus regroup`",
            ),
        };
    }
}
