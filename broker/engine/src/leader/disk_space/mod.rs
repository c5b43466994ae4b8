//! The space rule: only live data can refuse a send, and all that is pending has room to fire.
//!
//! [`Space`] judges each write by the [`Usage`] of the disk. A [`Census`] finds what is live, and the
//! [intake](crate::space::intake) adds what has come since. `Space` also asks a census for the [`plan`]
//! that retention carries out. The sends that are to have another try wait in the leader's
//! `waiting_sends.rs`.
//!
//! This folder may import the leader's `proposals` and `format_level`, and the layers below `leader`. Read
//! [`usage`] first, for the arithmetic of room and headroom, and then `Space::check_send` in this file.

mod refusal;

use std::sync::Arc;
use std::time::Duration;

use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::overview::Disk;
use tminus_store::metadata::Topic;
use tminus_store::{RELOCATION_LEVEL, Store, TopicId};
use tracing::{info, warn};

use super::format_level::FormatLevels;
use super::proposals::Proposals;
use crate::api::{Answer, Refusal};
use crate::clock::Now;
use crate::settings::Settings;
use crate::space::counts::Census;
use crate::space::deletion::{self, Shortage};
use crate::space::intake::Amount;
use crate::space::plan::{self, PlanRequest};
use crate::space::usage::{self, SMALL_TOPICS_DIVISOR, Usage};

/// Past this many unapplied bytes the disk is not keeping up, and holding more would only use memory.
const MAX_UNAPPLIED_BYTES: u64 = 64 << 20;
/// A low guess at how many bytes a second trims relocate, used until a trim has been timed.
const FIRST_RELOCATION_RATE: f64 = 32e6;
/// About how long a trim takes that copies nothing.
const MIN_LAP_SECONDS: f64 = 0.5;
/// Paced sends go in bursts of this length, so that they can share a sync.
const PACE_BURST: Duration = Duration::from_millis(10);
const MAX_PACE_PAUSE: Duration = Duration::from_secs(1);

/// The kind of a write, as the space rule sees it. `Retry` and `Membership` may use some of the slack, and
/// need no headroom: refusing them would stop the very consumers whose progress frees space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpaceClass {
    Send,
    Transaction,
    Retry,
    Metadata,
}

impl SpaceClass {
    fn is_new_data(self) -> bool {
        matches!(self, Self::Send | Self::Transaction)
    }
}

/// How many bytes the shard's voters can hold.
#[derive(Clone, Copy, Default)]
pub struct Capacities {
    pub own: u64,
    /// What a majority can hold, going by the voters whose capacity is known.
    pub majority: u64,
    /// What a majority could hold if the silent voters came back. Unread data is deleted only to fit this,
    /// and so none is deleted while the silent voters are a majority themselves.
    pub hoped_majority: Option<u64>,
    /// The least capacity among the voters that take writes.
    pub smallest: u64,
}

/// What the space rule reads besides its own state.
pub struct SpaceInputs<'a> {
    pub store: &'a Store,
    pub proposals: &'a Proposals,
    pub settings: &'a Settings,
    pub format_levels: &'a FormatLevels,
    pub now: Now,
}

/// What the space rule says of a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Accept,
    /// There is room, but sends are being slowed so that it lasts until a trim has made more.
    Paced,
    /// Retention is about to make room.
    NoRoom,
    NoHeadroom,
    OverTopicLimit,
}

/// The leader's view of the shard's space.
#[derive(Default)]
pub struct Space {
    usage: Usage,
    capacities: Capacities,
    /// Where the log ended when `usage` was measured.
    measured_end: u64,
    census: Option<Arc<Census>>,
    /// The greatest shortage that a send has met or come close to, since a plan was last requested.
    shortage: Option<Shortage>,
    /// The most room that a waiting send needs.
    pub wanted_room: u64,
    /// The time at which the paced sends so far will have used up their pauses.
    paced_until: Duration,
    /// The bytes a second that were relocated by the last trim that copied much.
    relocation_rate: Option<f64>,
    /// The offset of damage that no other replica can mend, and that trims are to pass.
    pub damaged_at: Option<u64>,
    /// Whether the disk was full when that was last logged.
    is_full: bool,
}

impl Space {
    pub fn new(census: Option<Arc<Census>>) -> Self {
        Self { census, ..Self::default() }
    }

    /// Measures the usage again. `copied_bytes` is what the running trim has written, which counts against
    /// the trim's own reserve.
    pub fn refresh(&mut self, inputs: &SpaceInputs, capacities: Capacities, copied_bytes: u64) {
        let uncounted = inputs.proposals.intake.uncounted();
        let live = self.census.as_ref().map(|census| usage::Live {
            bytes: census.live.bytes + uncounted.bytes,
            unrelocated: census.live.unrelocated + uncounted.messages,
            ..census.live
        });
        self.usage = Usage::measure(inputs.store, capacities.own.min(capacities.majority), live);
        let copied =
            copied_bytes.min(self.usage.relocation_bytes() + self.usage.live.snapshot_bytes);
        self.usage.used.log = self.usage.used.log.saturating_sub(copied);
        self.capacities = capacities;
        self.measured_end = inputs.store.log().end();
        self.report(inputs);
    }

    pub fn set_census(&mut self, census: Arc<Census>) {
        self.census = Some(census);
    }

    /// The usage as the last census found it. This is the one to show, since newer messages may have been
    /// consumed.
    pub fn counted_usage(&self) -> Usage {
        let mut usage = self.usage;
        usage.live = self.census.as_ref().map_or(usage.live, |census| census.live);
        usage
    }

    pub fn describe(&self) -> Disk {
        self.counted_usage().describe(self.census.as_ref().map(|census| census.message_bytes))
    }

    /// Whether a census has seen the log up to this offset.
    pub fn has_counted(&self, offset: u64) -> bool {
        self.census.as_ref().is_some_and(|census| census.applied >= offset)
    }

    pub fn was_counted_full(&self) -> bool {
        self.census.is_some() && self.counted_usage().headroom() <= 0
    }

    /// Logs a change between full and not full. The two thresholds differ, so that a disk at the brink does
    /// not flood the log with warnings.
    fn report(&mut self, inputs: &SpaceInputs) {
        let Some(census) = &self.census else { return };
        let disk = self.counted_usage().describe(None);
        let is_full =
            disk.is_full() || (self.is_full && disk.headroom_bytes < disk.capacity_bytes / 10);
        match (std::mem::replace(&mut self.is_full, is_full), is_full) {
            (false, true) => {
                let largest = census.topics.iter().max_by_key(|(_, holding)| holding.bytes());
                let topic = largest.and_then(|(id, _)| inputs.store.catalog().topic_by_id(*id));
                warn!(
                    limit = self.limiter(inputs),
                    largest_topic = topic.map(|topic| topic.name.as_str()),
                    "the disk is all but full, and sends to the topics that hold most will be refused"
                );
            }
            (true, false) => info!("the disk has room for sends again"),
            _ => {}
        }
    }

    fn limiter(&self, inputs: &SpaceInputs) -> &'static str {
        match self.capacities {
            Capacities { own, majority, .. } if majority < own => "a majority of the replicas",
            Capacities { own, .. } if own < inputs.settings.size_bytes => "its file system",
            _ => "storage.size",
        }
    }

    /// Whether this replica's own disk is getting short, while a majority has more.
    pub fn is_squeezed(&self) -> bool {
        let Capacities { own, majority, .. } = self.capacities;
        own + own / 128 < majority && self.usage.headroom() < own as i64 / 8
    }

    /// The capacity that a new voter must have. One with less would make space short, and so have data
    /// deleted for its sake. There is a margin, because volumes of one size differ a little in what they
    /// hold.
    pub fn least_capacity(&self) -> u64 {
        let taken = (self.usage.capacity as i64 - self.usage.room()) as u64;
        let needed = taken.saturating_sub(self.usage.slack() + self.usage.relocation_bytes());
        (needed / 4 * 5).min(self.usage.capacity / 8 * 7)
    }

    fn room(&self, inputs: &SpaceInputs, class: SpaceClass) -> i64 {
        let slack = match class {
            SpaceClass::Send | SpaceClass::Transaction => 0,
            SpaceClass::Retry => self.usage.slack() / 2,
            SpaceClass::Metadata => self.usage.slack() / 4 * 3,
        };
        let unwritten = inputs.proposals.end().saturating_sub(self.measured_end);
        let intake = &inputs.proposals.intake;
        let unmeasured = unwritten + intake.unapplied().overhead() + intake.undecided_cost;
        self.usage.room() + slack as i64 - unmeasured as i64
    }

    /// The live bytes of a topic, with all that it has taken in since the census.
    fn held_bytes(&self, inputs: &SpaceInputs, topic: TopicId) -> u64 {
        let holding = self.census.as_ref().and_then(|census| census.topics.get(&topic));
        holding.map_or(0, |holding| holding.bytes()) + inputs.proposals.intake.topic_bytes(topic)
    }

    pub fn check_unapplied(inputs: &SpaceInputs) -> Answer<()> {
        match inputs.proposals.end() - inputs.store.applied().offset > MAX_UNAPPLIED_BYTES {
            true => {
                Err(Refusal::Busy("the broker's disk is not keeping up with its sends".to_owned()))
            }
            false => Ok(()),
        }
    }

    /// Checks that there is room for a record that is not a send, and so cannot wait for room.
    pub fn admit(&self, inputs: &SpaceInputs, bytes: u64, class: SpaceClass) -> Answer<()> {
        Self::check_unapplied(inputs)?;
        match self.room(inputs, class) >= Amount::of_message(bytes, true).cost() as i64 {
            true => Ok(()),
            false => Err(self.refuse_full(inputs, None)),
        }
    }

    /// Checks that live data leaves room to remember a name that has no message. Such names may take half of what
    /// is kept for small topics, so that a payment is still remembered while its topic's sends are refused.
    pub fn check_headroom_for_name(&self, inputs: &SpaceInputs) -> Answer<()> {
        let least = (self.usage.capacity / SMALL_TOPICS_DIVISOR / 2) as i64;
        match self.census.is_some() && self.counted_usage().headroom() < least {
            true => Err(self.refuse_full(inputs, None)),
            false => Ok(()),
        }
    }

    /// Judges a send. `topic` is `None` if the send would create it.
    pub fn check_send(
        &mut self,
        inputs: &SpaceInputs,
        topic: Option<&Topic>,
        amount: Amount,
        class: SpaceClass,
    ) -> Admission {
        let cost = amount.cost();
        let kept = self.usage.capacity / SMALL_TOPICS_DIVISOR;
        let held = || topic.map_or(0, |topic| self.held_bytes(inputs, topic.id));
        if let Some(max_bytes) = topic.and_then(|topic| topic.settings.max_bytes)
            && (self.census.is_none() || held() + amount.bytes > max_bytes)
        {
            return Admission::OverTopicLimit;
        }
        let intake = &inputs.proposals.intake;
        let headroom =
            self.usage.headroom() - (intake.unapplied().cost() + intake.undecided_cost) as i64;
        let is_near = |wanted| deletion::is_due(headroom, wanted, self.usage.capacity);
        if class.is_new_data() && is_near(kept + cost) {
            // An undecided transaction's message is held by a topic of the broker's own.
            let half = inputs
                .proposals
                .catalog()
                .topic(HALF_TOPIC)
                .filter(|_| class == SpaceClass::Transaction);
            let wanted =
                kept.min(held() + half.map_or(0, |it| self.held_bytes(inputs, it.id))) + cost;
            let pending =
                topic.and_then(|it| inputs.store.schedule().counts().bytes_by_topic.get(&it.id));
            let shortage = Shortage {
                wanted_headroom: wanted,
                spares_small_topics: pending.is_some_and(|bytes| *bytes >= kept),
            };
            let can_free = is_near(wanted) && self.can_free(inputs, shortage, headroom);
            if can_free {
                self.shortage = self.shortage.max(Some(shortage));
            }
            if headroom < wanted as i64 {
                return if can_free { Admission::NoRoom } else { Admission::NoHeadroom };
            }
        }
        let room = self.room(inputs, class);
        match () {
            () if room < cost as i64 && self.usage.can_reclaim() => Admission::NoRoom,
            () if room < cost as i64 => Admission::NoHeadroom,
            () if self.is_pacing(room)
                && class.is_new_data()
                && inputs.now.steady < self.next_paced() =>
            {
                Admission::Paced
            }
            () => Admission::Accept,
        }
    }

    /// Whether deleting unread data, or raising the format level, would end a shortage.
    fn can_free(&self, inputs: &SpaceInputs, shortage: Shortage, headroom: i64) -> bool {
        let Some(census) = &self.census else { return false };
        let deletable = match self.deletion_capacity() {
            // A shortage that the silent voters' return would end is no reason to delete.
            Some(capacity) if capacity <= self.usage.capacity + self.usage.capacity / 128 => {
                deletion::worthwhile_bytes(census, shortage, capacity)
            }
            _ => 0,
        };
        let pinned =
            if self.should_raise_level(inputs.format_levels) { census.pinned_bytes } else { 0 };
        (deletable + pinned) as i64 > (shortage.wanted_headroom as i64 - headroom).max(0)
    }

    /// Whether relocation is supported, and would free enough to be worth raising the format level. A log
    /// that has relocation already has nothing pinned.
    fn should_raise_level(&self, levels: &FormatLevels) -> bool {
        let pinned = self.census.as_ref().map_or(0, |census| census.pinned_bytes);
        pinned >= self.usage.capacity / 64 && levels.supports(RELOCATION_LEVEL)
    }

    /// Whether sends are about to be refused, or damage stays, because the log cannot relocate.
    pub fn needs_relocation(&self, levels: &FormatLevels) -> bool {
        (self.shortage.is_some() && self.should_raise_level(levels))
            || (self.damaged_at.is_some() && levels.supports(RELOCATION_LEVEL))
    }

    /// The capacity that unread data may be deleted to fit. There is none if the shard has outgrown its
    /// followers: they may be a majority again in a moment, and fitting them could cost most of the log.
    fn deletion_capacity(&self) -> Option<u64> {
        let Capacities { own, hoped_majority, .. } = self.capacities;
        hoped_majority.filter(|bytes| *bytes >= own.min(self.usage.used.total()))
    }

    fn is_pacing(&self, room: i64) -> bool {
        room - self.usage.lap_overhead() < self.usage.low_room() / 2 && self.usage.can_reclaim()
    }

    pub fn next_paced(&self) -> Duration {
        self.paced_until.saturating_sub(PACE_BURST)
    }

    /// Notes an accepted send. While room is short, sends are paced so that the room would last for a lap
    /// of the log, since the first dead data may lie that far on.
    pub fn pace(&mut self, inputs: &SpaceInputs, amount: Amount) {
        let room = self.room(inputs, SpaceClass::Send);
        if self.is_pacing(room) {
            let rate = self.relocation_rate.unwrap_or(FIRST_RELOCATION_RATE);
            let lap_seconds = MIN_LAP_SECONDS + self.usage.live.bytes as f64 / rate;
            let seconds = lap_seconds * (amount.bytes + amount.delayed_bytes) as f64
                / (room - self.usage.lap_overhead()).max(1) as f64;
            let pause = Duration::from_secs_f64(seconds.min(MAX_PACE_PAUSE.as_secs_f64()));
            self.paced_until = (self.paced_until.max(inputs.now.steady) + pause)
                .min(inputs.now.steady + MAX_PACE_PAUSE);
        }
    }

    /// Learns the rate of relocation from a trim that has ended, which copied these bytes in this time.
    pub fn note_trim(&mut self, copied_bytes: u64, time: Duration) {
        if copied_bytes >= self.usage.relocation_bytes() / 2 && !time.is_zero() {
            self.relocation_rate = Some(copied_bytes as f64 / time.as_secs_f64());
        }
    }

    /// Whether retention should have a plan as soon as it can.
    pub fn wants_plan(&self) -> bool {
        self.shortage.is_some()
            || self.damaged_at.is_some()
            || plan::wanted_bytes(self.usage, self.capacities.smallest, self.wanted_room).is_some()
    }

    pub fn take_plan_request(&mut self, store: &Store, is_expiry_due: bool) -> PlanRequest {
        PlanRequest {
            usage: self.usage,
            smallest_capacity: self.capacities.smallest,
            free_bytes: store.free_bytes().unwrap_or(u64::MAX),
            wanted_room: self.wanted_room,
            shortage: self.shortage.take().zip(self.deletion_capacity()),
            is_expiry_due,
            damaged_at: self.damaged_at,
        }
    }
}
