//! The broker's core. It takes typed calls, knows no wire protocol, and owns no thread: whoever
//! drives it passes in calls and finished jobs, and gives it a turn.
//!
//! A call is decided by the [`leader`], written as records to [`proposals`], ordered by
//! [`consensus`], applied to the store, and only then answered.

pub mod calls;
mod changes;
mod consensus;
mod fetch;
mod filter;
mod handle;
mod leader;
mod lookup;
mod members;
mod offsets;
mod parked;
pub mod pending;
mod proposals;
mod pulls;
mod read_ahead;
mod retention;
pub mod retry;
mod schedule_service;
mod sends;
mod space;
pub mod threads;
mod unread;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use tminus_protocol::levels::DelayLevels;
use tminus_store::disk::Disk;
use tminus_store::{Error, Options, Result, Store};
use tracing::{error, info};

pub use fetch::{Fetch, Fetched};
pub use filter::Filter;
pub use handle::Handle;
pub use upkeep::{Done, Job};

use self::calls::{Call, Refusal};
use self::consensus::Consensus;
use self::leader::Leader;
use self::upkeep::Upkeep;
use crate::clock::{Clock, Now};
use crate::config::{Flush, WhenFull};

/// The wall clock can step, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const WRITE_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Settings {
    pub levels: DelayLevels,
    pub max_delay_ms: u64,
    pub flush: Flush,
    /// The most that the data folder may hold. The file system may allow less.
    pub size_bytes: u64,
    pub retention_ms: u64,
    pub when_full: WhenFull,
    pub store: Options,
}

pub struct Engine {
    settings: Settings,
    clock: Box<dyn Clock>,
    store: Store,
    consensus: Consensus,
    upkeep: Upkeep,
    /// Present once this replica has applied the first entry of its own term as leader.
    leader: Option<Leader>,
    /// Why the log cannot be written, and when to try again.
    write_fault: Option<(String, Duration)>,
    stopping: bool,
}

impl Engine {
    /// Recovers the store. `ids` name the group and the replica if the disk is empty. Each job
    /// given to `spawn` must be run, and its result passed to [`Engine::finish`].
    pub fn open(
        settings: Settings,
        disk: Arc<dyn Disk>,
        clock: Box<dyn Clock>,
        ids: (u64, u64),
        spawn: Box<dyn FnMut(Job) + Send>,
    ) -> Result<Self> {
        let (store, tail) = Store::open(disk, settings.store, ids)?;
        let consensus = Consensus::new(&store, tail);
        let upkeep = Upkeep::new(&store, settings.flush, clock.now(), spawn);
        Ok(Self {
            settings,
            clock,
            store,
            consensus,
            upkeep,
            leader: None,
            write_fault: None,
            stopping: false,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.leader.is_some()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn set_levels(&mut self, levels: DelayLevels) {
        info!(revision = levels.revision(), "new sends get the delay levels {levels}");
        self.settings.levels = levels;
    }

    pub fn call(&mut self, call: Call) -> Result<()> {
        let fault = self.write_fault.as_ref().map(|(cause, _)| cause.as_str());
        let fault = fault.or_else(|| self.upkeep.fault());
        match &mut self.leader {
            Some(leader) => {
                leader.call(call, &mut self.store, &self.settings, self.clock.now(), fault)
            }
            None => {
                call.refuse(Refusal::Unavailable("the broker is starting".to_owned()));
                Ok(())
            }
        }
    }

    pub fn finish(&mut self, done: Done) -> Result<()> {
        self.upkeep.finish(done, &mut self.store, self.clock.now())
    }

    /// Does all that can be done now, and says how long to wait if no call or job comes first.
    /// After an error the engine must be dropped.
    pub fn turn(&mut self) -> Result<Duration> {
        let now = self.clock.now();
        if self.settings.flush == Flush::Sync {
            self.consensus.persisted(self.upkeep.synced());
        }
        let may_propose = self.may_propose();
        if let Some(leader) = &mut self.leader {
            leader.expire(&mut self.store, &self.settings, now);
            if may_propose {
                leader.work(&mut self.store, &self.settings, now, self.stopping)?;
                leader.take_proposals().for_each(|records| self.consensus.propose(records));
            }
        }
        self.write(now)?;
        // The next sync runs while the last one's entries are applied.
        self.upkeep.sync(&mut self.store, now, self.stopping);
        self.apply(now)?;
        self.upkeep.checkpoint(&mut self.store, now, self.stopping)?;
        if let Some(leader) = &self.leader {
            self.upkeep.read_ahead(
                &self.store,
                now,
                leader.due_by(now.wall_ms() + read_ahead::LEAD_MS),
            );
        }
        Ok(self.sleep(self.clock.now()))
    }

    /// While a sync runs, writers gather to share the next one.
    fn may_propose(&self) -> bool {
        self.write_fault.is_none() && !self.upkeep.holds_writes()
    }

    fn write(&mut self, now: Now) -> Result<()> {
        self.consensus.collect(self.store.state())?;
        if self.write_fault.as_ref().is_some_and(|(_, retry_at)| now.steady < *retry_at) {
            return Ok(());
        }
        match self.consensus.write(self.store.log_mut()) {
            Err(cause @ Error::Io { .. }) => {
                if self.write_fault.replace((cause.to_string(), now.steady + WRITE_RETRY)).is_none()
                {
                    error!("refusing sends until the disk takes writes again: {cause}");
                }
            }
            Err(error) => return Err(error),
            Ok(()) if self.write_fault.take().is_some() => info!("the disk takes writes again"),
            Ok(()) => {}
        }
        if self.settings.flush == Flush::Async {
            self.consensus.persisted(self.store.log().end());
            self.consensus.collect(self.store.state())?;
        }
        Ok(())
    }

    fn apply(&mut self, now: Now) -> Result<()> {
        let before = self.store.applied();
        while let Some(entry) = self.consensus.next_committed() {
            self.store.apply(&entry, |record| {
                if let Some(leader) = &mut self.leader {
                    leader.observe(record);
                }
            })?;
        }
        match &mut self.leader {
            Some(leader) if self.store.applied() != before => {
                leader.applied(&mut self.store, &self.settings, now)?
            }
            None if self.consensus.leads_after(self.store.applied()) => {
                self.leader = Some(Leader::new(&self.store, &self.settings, now));
            }
            _ => {}
        }
        Ok(())
    }

    fn sleep(&self, now: Now) -> Duration {
        let leader = self
            .leader
            .as_ref()
            .map(|leader| leader.deadline(now, self.may_propose(), self.stopping));
        let retry = self.write_fault.as_ref().map(|(_, retry_at)| *retry_at);
        let deadline =
            [leader, retry, self.upkeep.deadline(&self.store)].into_iter().flatten().min();
        deadline.map_or(LONGEST_SLEEP, |at| at.saturating_sub(now.steady).min(LONGEST_SLEEP))
    }

    /// Answers the held pulls and starts no more work of its own. Calls are still served.
    pub fn begin_stop(&mut self) {
        self.stopping = true;
        if let Some(leader) = &mut self.leader {
            leader.begin_stop(&self.store);
        }
    }

    /// After [`Engine::begin_stop`]: all is synced and checkpointed, or the disk will not take it.
    pub fn is_settled(&self) -> bool {
        let is_idle = self.leader.as_ref().is_none_or(Leader::is_idle);
        let is_stuck = self.upkeep.fault().is_some();
        self.write_fault.is_some() || ((is_idle || is_stuck) && self.upkeep.is_settled(&self.store))
    }
}
