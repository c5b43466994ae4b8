//! The [`Context`] that every part of the leader decides in, and the ways to answer a call.

use std::collections::HashMap;
use std::time::Duration;

use tminus_store::Store;
use tminus_store::metadata::{Metadata, Shard, Slot};
use tracing::info;

use super::disk_space::{Space, SpaceClass, SpaceInputs};
use super::format_level::FormatLevels;
use super::producers::{Check, Producers};
use super::proposals::Proposals;
use crate::api::{Answer, Refusal, Reply};
use crate::clock::Now;
use crate::expiry::Expiry;
use crate::metrics::counters::Metrics;
use crate::settings::Settings;

/// What the replica lends its leader for one step.
pub struct Env<'a> {
    pub store: &'a mut Store,
    pub settings: &'a Settings,
    pub metrics: &'a Metrics,
    pub now: Now,
    pub expiry: Expiry,
    /// Why the disk takes no writes, if it does not.
    pub fault: Option<&'a str>,
}

/// The leader's state that more than one of its parts uses.
pub struct CommonState {
    pub proposals: Proposals,
    pub space: Space,
    pub format_levels: FormatLevels,
    pub unreadable: Unreadable,
    pub producers: Producers,
    /// The transaction checks that are still to be sent to producers.
    pub checks: Vec<Check>,
}

/// The records that the leader has failed to read.
#[derive(Default)]
pub struct Unreadable {
    /// For each record's location: how often its read has failed, and when to try again.
    pub failures: HashMap<u64, (u32, Duration)>,
    /// The location of a record that this replica has given up reading, until the replica takes note of it.
    pub damaged_at: Option<u64>,
}

/// All that a decision may read and write: an [`Env`] and the [`CommonState`], side by side.
///
/// `store` is the applied state, and `proposals` adds what is decided but not yet applied.
pub struct Context<'a> {
    pub store: &'a mut Store,
    pub settings: &'a Settings,
    pub metrics: &'a Metrics,
    pub now: Now,
    pub expiry: Expiry,
    pub fault: Option<&'a str>,
    pub proposals: &'a mut Proposals,
    pub space: &'a mut Space,
    pub format_levels: &'a FormatLevels,
    pub unreadable: &'a mut Unreadable,
    pub producers: &'a mut Producers,
    pub checks: &'a mut Vec<Check>,
}

/// A call's answer, and when the caller may have it.
pub enum Decided<T> {
    /// The answer depends on nothing unapplied, so it need not wait for other calls' writes.
    Now(T),
    /// The answer is true only once all that has been proposed so far is applied.
    WhenApplied(T),
}

impl<T> Decided<T> {
    pub fn waiting_if(must_wait: bool, answer: T) -> Self {
        if must_wait { Self::WhenApplied(answer) } else { Self::Now(answer) }
    }
}

impl<'a> Context<'a> {
    pub fn new(env: &'a mut Env, common: &'a mut CommonState) -> Self {
        let Env { settings, metrics, now, expiry, fault, .. } = *env;
        let CommonState { proposals, space, format_levels, unreadable, producers, checks } = common;
        let store = &mut *env.store;
        Self {
            store,
            settings,
            metrics,
            now,
            expiry,
            fault,
            proposals,
            space,
            format_levels,
            unreadable,
            producers,
            checks,
        }
    }

    pub fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, decision: Answer<Decided<T>>) {
        match decision {
            Ok(Decided::Now(answer)) => reply.send(Ok(answer)),
            Ok(Decided::WhenApplied(answer)) => self.proposals.answer_when_applied(reply, answer),
            Err(refusal) => reply.send(Err(refusal)),
        }
    }

    /// Calls [`Context::answer`] for a call that always writes, and so always waits.
    pub fn answer_when_applied<T: Send + 'static>(&mut self, reply: Reply<T>, decision: Answer<T>) {
        self.answer(reply, decision.map(Decided::WhenApplied));
    }

    /// Checks that a record of about `bytes` may be written now: the disk takes writes, and has room.
    pub fn admit(&self, bytes: u64, class: SpaceClass) -> Answer<()> {
        self.check_disk()?;
        self.space.admit(&self.space_inputs(), bytes, class)
    }

    /// Checks only that the disk takes writes, which is enough for a record that is too small to need room,
    /// or that frees some. `Leader::call` has done this already for a call that is declared `needs_disk`.
    pub fn check_disk(&self) -> Answer<()> {
        match self.fault {
            Some(cause) => {
                Err(Refusal::Unavailable(format!("the broker's disk takes no writes: {cause}")))
            }
            None => Ok(()),
        }
    }

    pub fn space_inputs(&self) -> SpaceInputs<'_> {
        let Self { store, proposals, settings, format_levels, now, .. } = self;
        SpaceInputs { store, proposals, settings, format_levels, now: *now }
    }

    /// Borrows the [`Space`] mutably, together with the inputs that its methods read.
    pub fn space_mut(&mut self) -> (&mut Space, SpaceInputs<'_>) {
        let Self { space, store, proposals, settings, format_levels, now, .. } = self;
        (space, SpaceInputs { store, proposals, settings, format_levels, now: *now })
    }

    /// Where a slot of names is, once every proposal is applied.
    pub fn slot(&self, slot: u16) -> Slot {
        self.proposals.catalog().moves().slot(slot, !self.settings.copies_catalog)
    }

    pub fn format_level(&self) -> u32 {
        self.proposals.catalog().shard().format
    }

    /// Raises the log to a format level, unless the log has it already. `feature` names what needs the
    /// level.
    pub fn require_format_level(&mut self, level: u32, feature: &str) -> Answer<()> {
        let shard = self.proposals.catalog().shard();
        if shard.format < level {
            let format = self.format_levels.describe(shard.format);
            format.check(level, feature).map_err(Refusal::Invalid)?;
            self.check_disk()?;
            info!(
                "raising the log to format level {level} for {feature}; older versions cannot open it now"
            );
            self.proposals.write_metadata(Metadata::Shard(Shard { format: level, ..shard }));
        }
        Ok(())
    }
}
