//! When to campaign, and when to give leadership up. The timer is ours, not the library's, so
//! that it follows a seed and can be cut short.

use std::ops::Range;
use std::time::Duration;

use raft::{INVALID_ID, StateRole};

use super::Consensus;

/// The period of Raft's tick, and so of the leader's heartbeats.
pub const TICK: Duration = Duration::from_millis(100);
/// A leader needs to hear a majority within this many ticks, and its followers vote for no other.
pub(super) const LEASE_TICKS: usize = 10;
/// A follower campaigns after it has heard no leader for a time drawn from this range.
const SILENCE_MS: Range<u64> = 1100..1500;
/// A pre-vote changes nothing, so it can be asked for often.
const PRE_VOTE_MS: Range<u64> = 100..300;
/// When the leader's connection closes, its followers campaign this far apart.
const TURN: Duration = Duration::from_millis(50);
/// A process that stood still for this long cannot know that it still leads.
const LONGEST_STALL: Duration = Duration::from_secs(2);

/// A replica with an incomplete log votes only after this long without a leader, since it needs a leader to
/// catch up. The vote is safe: its log begins at a committed entry, and lacks nothing that it vouched for.
const LAST_RESORT: Duration = Duration::from_secs(5);
const MAX_DOUBLINGS: u32 = 4;

/// The times that decide when this replica ticks and campaigns.
pub(super) struct Timers {
    rng: fastrand::Rng,
    last_tick: Duration,
    campaign_at: Duration,
    led_at: Duration,
    /// The last time at which this replica did not lead.
    followed_at: Duration,
    /// The votes cast since there was a leader. The wait to campaign grows with them, since an election on
    /// slow disks needs more time.
    ballots: u32,
}

impl Timers {
    pub fn new(seed: u64, now: Duration) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, last_tick: now, campaign_at: now, led_at: now, followed_at: now, ballots: 0 }
    }

    fn draw(&mut self, wait_ms: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(wait_ms))
    }

    pub fn heard_leader(&mut self, now: Duration) {
        self.led_at = now;
        self.ballots = 0;
        self.campaign_at = now + self.draw(SILENCE_MS);
    }

    pub fn voted(&mut self, now: Duration) {
        self.campaign_at = now + self.draw(SILENCE_MS) * (1 << self.ballots.min(MAX_DOUBLINGS));
        self.ballots += 1;
    }
}

impl Consensus {
    /// Ticks Raft and campaigns, when either is due. Returns whether a tick has passed.
    pub fn keep_time(&mut self, now: Duration) -> bool {
        self.notice_stall(now);
        if !self.leads() {
            self.timers.followed_at = now;
        }
        let is_tick = now >= self.timers.last_tick + TICK;
        if is_tick {
            let led = self.leads();
            self.timers.last_tick = now;
            self.node.tick();
            if led && !self.leads() {
                self.is_cut_off = true;
            }
        }
        if self.leads() {
            self.timers.heard_leader(now);
        } else if now >= self.timers.campaign_at {
            self.timers.campaign_at = now + self.timers.draw(PRE_VOTE_MS);
            self.forget_leader();
            if self.may_campaign() {
                self.node.campaign().expect("a campaign is never refused");
            }
        }
        is_tick
    }

    pub fn notice_stall(&mut self, now: Duration) {
        if self.leads()
            && self.membership.current.len() > 1
            && now > self.timers.last_tick + LONGEST_STALL
        {
            self.step_down();
            self.is_cut_off = true;
        }
    }

    pub fn deadline(&self) -> Duration {
        (self.timers.last_tick + TICK).min(self.timers.campaign_at)
    }

    /// How long there has been no leader, this replica included.
    pub fn leaderless_for(&self, now: Duration) -> Duration {
        now - self.timers.led_at
    }

    pub fn leading_for(&self, now: Duration) -> Duration {
        now - self.timers.followed_at
    }

    pub(super) fn may_vote(&self, now: Duration) -> bool {
        self.is_complete || self.leaderless_for(now) >= LAST_RESORT
    }

    pub fn is_voter(&self) -> bool {
        self.membership.current.iter().any(|it| it.voter && it.id == self.node.raft.id)
    }

    /// A candidate must be a voter with a complete log. The log must be synced too, since raft-rs takes a
    /// new leader's log to be durable.
    pub(super) fn may_campaign(&self) -> bool {
        let raft = &self.node.raft;
        let is_durable =
            self.unpersisted.is_empty() && raft.raft_log.persisted == raft.raft_log.last_index();
        self.is_complete && self.is_voter() && is_durable
    }

    pub(super) fn forget_leader(&mut self) {
        if self.node.raft.state == StateRole::Follower {
            self.node.raft.leader_id = INVALID_ID;
        }
    }

    pub fn step_down(&mut self) {
        let term = self.node.raft.term;
        self.node.raft.become_follower(term, INVALID_ID);
    }

    /// Notes that a connection has closed. If the leader's process has died, there is no need to wait out
    /// its silence; if it has not, the others refuse the pre-vote.
    pub fn peer_lost(&mut self, address: &str, now: Duration) {
        let id = self.node.raft.id;
        if self.leads() {
            let gone =
                self.membership.current.iter().filter(|replica| *replica.address == *address);
            gone.for_each(|replica| self.node.report_unreachable(replica.id));
        } else if self.leader().is_some_and(|(leader, _)| **leader == *address) {
            let ahead =
                self.membership.current.iter().filter(|replica| {
                    replica.voter && replica.id < id && *replica.address != *address
                });
            self.timers.campaign_at = now + TURN / 5 + TURN * ahead.count() as u32;
            self.forget_leader();
        }
    }

    /// Whether a follower has every entry.
    pub fn has_all(&self, follower: u64) -> bool {
        let raft = &self.node.raft;
        raft.prs().get(follower).is_some_and(|it| it.matched == raft.raft_log.last_index())
    }

    /// Steps down, and has a follower campaign at once. Unlike the library's transfer, this
    /// leaves no time in which the leader would drop proposals.
    pub fn hand_over(&mut self, successor: u64) {
        self.node.raft.send_timeout_now(successor);
        self.step_down();
    }
}
