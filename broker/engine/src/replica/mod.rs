//! A running replica. This folder ties the leader, the reads and Raft to one store, and owns what lies
//! between them: routing, leadership, membership changes, background work and readiness. `joining.rs`
//! covers the time before a replica has a log.
//!
//! This folder may import every module but `engine`. Read `ActiveReplica::turn` in this file first, and
//! then `routing.rs`.

mod background;
mod clocks;
mod damage;
mod forwarder;
pub(crate) mod history;
pub mod host;
pub mod jobs;
pub(crate) mod joining;
mod leadership;
pub mod readiness;
mod reconfigure;
mod routing;
mod scrub;

use std::collections::VecDeque;
use std::time::Duration;

use tminus_store::{Error, Result, Store};
use tracing::{error, info};

use self::background::Background;
use self::clocks::Clocks;
use self::damage::Damage;
use self::forwarder::Forwarder;
use self::host::Host;
use self::jobs::{Done, Job};
use self::readiness::ReadinessTracker;
use self::reconfigure::PeerTracker;
use self::scrub::Scrubber;
use crate::api::{ClientLocation, Request};
use crate::clock::Now;
use crate::consensus::Consensus;
use crate::expiry::{Expiry, TrustedClock};
use crate::leader::Leader;
use crate::leader::context::Env;
use crate::peers::Address;
use crate::reads::Reads;
use crate::reads::sessions::Sessions;
use crate::settings::Flush;
use crate::space::census::CensusTaker;
use crate::space::usage::{OwnCapacity, Usage};
use crate::transport::messages::{JoinRequest, PeerMessage};
use crate::transport::network::PeerSender;

/// No sleep is longer than this, because the wall clock can step meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const WRITE_RETRY: Duration = Duration::from_millis(100);

/// A replica that has a log. In each turn it proposes, writes, syncs, applies and answers.
pub(crate) struct ActiveReplica {
    pub store: Store,
    pub(crate) readiness_tracker: ReadinessTracker,
    pub is_ending: bool,
    /// When the program started, for as long as this replica would hold all firing if it came to lead.
    started_held_ms: Option<u64>,
    /// When this log took the place of a damaged one.
    pub replaced_damaged_log_at: Option<Duration>,
    sender: PeerSender,
    consensus: Consensus,
    background: Background,
    capacity: OwnCapacity,
    census: CensusTaker,
    clocks: Clocks,
    trusted_clock: TrustedClock,
    scrubber: Scrubber,
    damage: Option<Damage>,
    reads: Reads,
    sessions: Sessions,
    forwarder: Forwarder,
    /// The leader's state, present once this replica has applied the first entry of its own term as leader.
    leadership: Option<LeaderState>,
    /// Other replicas' calls, while this one leads and cannot decide them yet.
    arrivals: VecDeque<(Address, u64, Request)>,
    /// The leader's term when it was last told of this replica's consumers.
    announced: Option<u64>,
    join_request: JoinRequest,
    /// The extra time that this replica's first sync as leader gets. The time grows with each failure,
    /// since every replica's disk may be slow.
    slow_start: Duration,
    /// Why the log cannot be written, and when to try again.
    write_fault: Option<(String, Duration)>,
    /// Whether the disk is full. While sends are refused, there may be no failed write to show that.
    lacks_room: bool,
    stopping_since: Option<Duration>,
    next_turn: Duration,
}

/// What a replica keeps for one term as leader, and drops when its leadership ends.
pub struct LeaderState {
    leader: Leader,
    tracker: PeerTracker,
    term: u64,
    since: Duration,
    /// When the leader stopped deciding calls in order to hand over.
    handover: Option<Duration>,
    next_handover: Duration,
    /// Whether the leader should hand over, because it is leaving the Raft group or has met damage in its
    /// log.
    should_go: bool,
    next_probe: Duration,
    /// Whether a majority has sent a follower status lately. If not, there may be a newer leader already.
    is_heard: bool,
}

impl ActiveReplica {
    pub fn open(host: &mut Host) -> Result<Self> {
        let (store, tail) = Store::open(host.disk.clone(), host.settings.store)?;
        history::note_address(&store, &tail, &host.settings)?;
        let state = store.state().get();
        let now = host.clock.now();
        let sender = PeerSender {
            network: host.network.clone(),
            group: state.group,
            replica: state.replica,
        };
        let mut capacity = OwnCapacity::default();
        capacity.refresh(&store, &host.settings, false, now.steady);
        Ok(Self {
            capacity,
            census: CensusTaker::new(),
            clocks: Clocks::new(state.replica, host.settings.max_clock_skew_ms, now),
            trusted_clock: TrustedClock::new(now),
            scrubber: Scrubber::new(now.steady),
            damage: None,
            consensus: Consensus::new(
                &store,
                tail,
                sender.clone(),
                host.settings.size_bytes,
                host.new_id(),
                now.steady,
            ),
            background: Background::new(&store, now, host.spawn.clone()),
            store,
            readiness_tracker: ReadinessTracker::new(),
            is_ending: false,
            started_held_ms: host.settings.started_held_ms,
            replaced_damaged_log_at: None,
            sender,
            reads: Reads::new(host.settings.auto_create_groups),
            sessions: Sessions::new(host.new_id()),
            forwarder: Forwarder::new(host.new_id()),
            leadership: None,
            arrivals: VecDeque::new(),
            announced: None,
            join_request: host.new_join_request(false),
            slow_start: Duration::ZERO,
            write_fault: None,
            lacks_room: false,
            stopping_since: None,
            next_turn: now.steady,
        })
    }

    pub fn finish(&mut self, host: &Host, done: Done) -> Result<()> {
        let now = host.clock.now();
        match (done, &mut self.leadership) {
            (Done::CatchUp(read), _) => {
                if let Err(cause) = self.consensus.send_catch_up(read, now.steady) {
                    error!("cannot send a follower what it lacks: {cause}");
                    self.found_damage(
                        host,
                        match cause {
                            Error::Damaged { offset, .. } => offset,
                            _ => self.store.start().offset,
                        },
                    );
                }
            }
            (Done::Scrubbed(step), _) => self.finish_scrub(host, step),
            (Done::Census(done), leadership) => {
                let found = self.census.finish(*done, &self.store, now.steady)?;
                if let Some(((census, plan), leadership)) = found.zip(leadership.as_mut()) {
                    leadership.leader.finish_census(census, plan, now);
                }
            }
            (Done::Leader(term, done), Some(leadership)) if term == leadership.term => {
                leadership.leader.finish_job(done, self.clocks.correct(now))?
            }
            (done, _) => self.background.finish(done, &mut self.store, now)?,
        }
        Ok(())
    }

    /// The shard's time, which is not this replica's own if that is wrong.
    fn now(&mut self, host: &Host) -> Now {
        self.clocks.read(host.clock.now(), &host.metrics)
    }

    /// Does one round of work: moves waiting calls on, proposes, writes, syncs, applies and starts jobs.
    /// Returns how long the engine may sleep if nothing arrives.
    pub fn turn(&mut self, host: &Host) -> Result<Duration> {
        self.clocks.follow_members(self.consensus.members());
        let now = self.now(host);
        // Another replica must never be given, or told of, what a power cut could take back.
        let is_async = host.settings.flush == Flush::Async && self.is_alone(host);
        self.background.flush = if is_async { Flush::Async } else { Flush::Sync };
        // Withholding acknowledgements is how a follower slows its leader down.
        let is_behind = self.background.is_far_behind() || self.consensus.has_entries_to_apply();
        if self.consensus.leads() || !is_behind {
            self.consensus.persisted(self.background.synced());
        }
        self.capacity.refresh(
            &self.store,
            &host.settings,
            self.background.is_compacting(),
            now.steady,
        );
        self.mend_damage(now.steady);
        self.tend_raft_group(host, now);
        self.route(host, now)?;
        self.propose(host, now)?;
        // The leader's reads run while this turn writes and applies. Applying may make more of them ready.
        self.start_leader_jobs(host);
        self.write(now)?;
        // The next sync runs while the last one's entries are applied.
        let is_stopping = self.is_stopping();
        self.background.sync(&mut self.store, now, is_stopping);
        self.apply(host, now)?;
        let sweep_after = self.usage().sweep_after();
        self.background.checkpoint(&mut self.store, now, is_stopping, sweep_after)?;
        self.take_census(host, now);
        if let Some(step) = self.scrubber.begin(&self.store, now.steady) {
            (host.spawn)(Job::Scrub(step));
        }
        for read in self.consensus.start_catch_ups(&self.store, now.steady) {
            (host.spawn)(Job::CatchUp(read));
        }
        self.start_leader_jobs(host);
        self.update_readiness(host, now.steady);
        self.forget_held_start(now);
        self.sessions.expire(now.steady);
        self.reads.resume(&self.store, &self.sessions, now);
        self.reads.pulls.expire(&self.store, now.steady);
        let now = self.now(host);
        let sleep = self.sleep(host, now);
        self.next_turn = now.steady + sleep;
        Ok(sleep)
    }

    fn start_leader_jobs(&mut self, host: &Host) {
        if let Some(LeaderState { leader, term, .. }) = &mut self.leadership {
            leader.take_jobs(&self.store).for_each(|job| (host.spawn)(Job::Leader(*term, job)));
        }
    }

    pub fn wants_earlier_turn(&self, host: &Host) -> bool {
        let now = self.clocks.correct(host.clock.now());
        // The extra millisecond allows for the wall clock and the steady clock drifting apart a little.
        !self.forwarder.is_empty()
            || now.steady + self.sleep(host, now) + Duration::from_millis(1) < self.next_turn
    }

    fn expiry(&mut self, host: &Host, now: Now) -> Expiry {
        self.trusted_clock.expiry(now, host.settings.retention_ms)
    }

    /// The disk's usage, with the live data as the last census found it.
    fn usage(&self) -> Usage {
        match &self.leadership {
            Some(leadership) => leadership.leader.space().counted_usage(),
            None => {
                let live = self.census.last().map(|census| census.live);
                Usage::measure(&self.store, self.capacity.bytes, live)
            }
        }
    }

    fn is_census_urgent(&self) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| leadership.leader.needs_census())
    }

    fn census_deadline(&self, host: &Host) -> Option<Duration> {
        let deadline = self.census.deadline(&self.store, &host.settings, self.is_census_urgent());
        deadline.filter(|_| !self.is_stopping())
    }

    fn take_census(&mut self, host: &Host, now: Now) {
        if self.census_deadline(host).is_some_and(|at| now.steady >= at) {
            let expiry = self.expiry(host, now);
            let is_urgent = self.is_census_urgent();
            let leadership = self.leadership.as_mut().filter(|_| self.clocks.is_compared());
            let plan_request = leadership.and_then(|it| it.leader.begin_census(&self.store, now));
            let capacity = self.capacity.bytes;
            let job = self.census.begin(
                &self.store,
                &host.settings,
                expiry,
                capacity,
                is_urgent,
                plan_request,
            );
            (host.spawn)(Job::Census(job.into()));
        }
    }

    /// Whether this replica has no peers, and none are on their way.
    fn is_alone(&self, host: &Host) -> bool {
        let members = self.store.catalog().replicas();
        !host.settings.peers.are_several()
            && matches!(members, [only] if only.id == self.sender.replica)
            && self
                .leadership
                .as_ref()
                .is_none_or(|leadership| leadership.leader.replicas().len() == 1)
    }

    /// Whether this replica has stopped serving for good, and starts no more work of its own.
    fn is_stopping(&self) -> bool {
        self.stopping_since.is_some() && !self.readiness_tracker.readiness.serves()
    }

    fn fault(&self) -> Option<&str> {
        fault(&self.write_fault, &self.background)
    }

    fn is_disk_unhealthy(&self, now: Duration) -> bool {
        self.fault().is_some() || self.background.is_stalled(now)
    }

    /// A follower that is about to exit ignores Raft, since more entries would only keep it from finishing
    /// its last checkpoint.
    fn ignores_raft(&self) -> bool {
        self.is_ending && self.leadership.is_none()
    }

    /// Whether the leader may propose now. While a sync runs, proposals gather to share the next one.
    fn may_propose(&self) -> bool {
        self.write_fault.is_none() && !self.background.holds_writes()
    }

    /// Lets the leader do its own work, and passes its proposals to Raft.
    fn propose(&mut self, host: &Host, now: Now) -> Result<()> {
        let may_propose = self.may_propose();
        let is_stopping = self.is_stopping();
        let expiry = self.expiry(host, now);
        let peers = self.peer_facts(host);
        let Some(leadership) = &mut self.leadership else { return Ok(()) };
        let writes_paused = is_stopping || leadership.handover.is_some();
        let env = &mut Env {
            store: &mut self.store,
            settings: &host.settings,
            metrics: &host.metrics,
            now,
            expiry,
            fault: fault(&self.write_fault, &self.background),
        };
        leadership.leader.hear(env, peers);
        leadership.leader.resume_sends(env, writes_paused);
        leadership.leader.step_timer_ops(env, writes_paused || !self.clocks.is_compared())?;
        env.fault = None;
        leadership.leader.expire(env);
        if may_propose {
            leadership.leader.work(env, writes_paused || !self.clocks.is_compared())?;
            leadership.leader.take_proposals().for_each(|records| self.consensus.propose(records));
        }
        let checks = Vec::from_iter(leadership.leader.take_checks(now));
        for (ClientLocation { replica, session, .. }, message) in checks {
            match replica == host.settings.address {
                true => {
                    if let Some(id) = self.sessions.check_transaction(session, message) {
                        leadership.leader.note_check_reached(id, now);
                    }
                }
                false => {
                    self.sender.send(&replica, PeerMessage::CheckTransaction { session, message })
                }
            }
        }
        if let Some(offset) = leadership.leader.take_damage() {
            self.found_damage(host, offset);
        }
        Ok(())
    }

    fn write(&mut self, now: Now) -> Result<()> {
        self.consensus.collect(self.store.state())?;
        if let Some(offset) = self.consensus.replaced() {
            if !self.background.truncate(&mut self.store, offset)? {
                return Ok(());
            }
            self.consensus.was_truncated();
        }
        if self.write_fault.as_ref().is_some_and(|(_, retry_at)| now.steady < *retry_at) {
            return Ok(());
        }
        match self.consensus.write(self.store.log_mut()) {
            Err(cause @ Error::Io { .. }) => {
                if self.write_fault.replace((cause.to_string(), now.steady + WRITE_RETRY)).is_none()
                {
                    error!(
                        "this replica stores nothing until its disk takes writes again: {cause}"
                    );
                }
            }
            Err(error) => return Err(error),
            Ok(()) if self.write_fault.take().is_some() => info!("the disk takes writes again"),
            Ok(()) => {}
        }
        if self.background.flush == Flush::Async {
            self.consensus.persisted(self.store.log().end());
            self.consensus.collect(self.store.state())?;
        }
        Ok(())
    }

    fn apply(&mut self, host: &Host, now: Now) -> Result<()> {
        let before = self.store.applied();
        let last_index = self.consensus.last_to_apply();
        while let Some(entry) = self.consensus.next_committed(last_index) {
            self.store.apply(&entry, |record, begun, catalog| {
                self.reads.pulls.observe(record, catalog);
                self.reads.wakeups.observe(record, catalog);
                self.sessions.observe(record, catalog);
                if let Some(leadership) = &mut self.leadership {
                    leadership.leader.observe(record, begun, catalog, now);
                    host.metrics.observe(record, catalog, now);
                }
            })?;
            self.consensus.compare_applied(&self.store);
        }
        self.consensus.applied(&self.store, now.steady);
        if self.store.applied() == before {
            return Ok(());
        }
        self.reads.pulls.wake(&self.store, &self.sessions);
        self.sessions.notify();
        let env = &mut Env {
            expiry: self.expiry(host, now),
            store: &mut self.store,
            settings: &host.settings,
            metrics: &host.metrics,
            now,
            fault: None,
        };
        match &mut self.leadership {
            Some(leadership) => leadership.leader.applied(env),
            None if self.consensus.may_decide() => self.become_leader(host, now),
            None => {}
        }
        Ok(())
    }

    fn sleep(&self, host: &Host, now: Now) -> Duration {
        let writes_paused = |leadership: &LeaderState| {
            self.is_stopping() || leadership.handover.is_some() || !self.clocks.is_compared()
        };
        let leader = self.leadership.as_ref();
        let deadlines = [
            leader.map(|it| it.leader.deadline(now, self.may_propose(), writes_paused(it))),
            (self.consensus.has_work() || self.has_work(host)).then_some(Duration::ZERO),
            (!self.ignores_raft() && (!self.is_alone(host) || leader.is_none()))
                .then(|| self.consensus.deadline()),
            self.write_fault.as_ref().map(|(_, retry_at)| *retry_at),
            self.background.deadline(&self.store),
            self.census_deadline(host),
            self.scrubber.deadline(),
            self.reads.pulls.deadline(),
            self.forwarder.deadline(),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        deadline.map_or(LONGEST_SLEEP, |at| at.saturating_sub(now.steady).min(LONGEST_SLEEP))
    }

    pub fn begin_stop(&mut self, host: &Host) {
        let now = host.clock.now().steady;
        self.stopping_since.get_or_insert(now);
        self.update_readiness(host, now);
    }

    pub fn may_exit(&self) -> bool {
        let is_idle = self.leadership.as_ref().is_none_or(|leadership| leadership.leader.is_idle());
        let is_stuck = self.background.fault().is_some();
        self.write_fault.is_some()
            || ((is_idle || is_stuck) && self.background.may_exit(&self.store))
    }

    pub fn close(mut self) {
        self.reads.pulls.set_holding(false);
    }
}

/// Why the disk takes no writes, if it does not.
pub fn fault<'a>(
    write_fault: &'a Option<(String, Duration)>,
    background: &'a Background,
) -> Option<&'a str> {
    write_fault.as_ref().map(|(cause, _)| cause.as_str()).or_else(|| background.fault())
}
