//! The mover: works out a shard's next step in moving slots, pending messages and dead letters to other shards.
//!
//! A shard hands over each slot that the list of shards gives to another: it freezes the slot, moves its pending
//! messages, offers its remembered names, and last the slot itself. A draining shard then moves all else that can
//! go. The mover only reads. Its caller makes the calls, and the leaders' `moves` folders decide them, so a mover
//! may stop at any point and another can take over.
//!
//! This folder may import `rules`, `api` and the modules below those. Read [`Mover::next`] in this file first.

mod listing;
pub mod owners;
mod source;

use std::time::Duration;

use tminus_protocol::shards::Shard;
use tminus_protocol::timer_name::SLOTS;
use tminus_store::metadata::{Cargo, SlotPlace, Taking};
use tminus_store::{NameCursor, Result, TimerKey, TopicId};
use tracing::warn;

use self::listing::NamePage;
use self::owners::{GONE_AFTER, Owners};
pub use self::source::Source;
use crate::api::{Goods, MoveStep, Offer, SlotEpochs};

/// A freeze takes as many slots as hold about this many names, so that it is over long before a client times out.
const NAMES_PER_FREEZE: u64 = 4096;
const MAX_SLOTS_PER_FREEZE: u64 = 128;

/// The next call to make.
#[derive(Debug)]
pub enum Step {
    /// A step on this shard, which begins something new for the shard `to`. That shard should be well.
    Begin {
        to: String,
        step: MoveStep,
    },
    Own(MoveStep),
    /// An offer to another shard. Pass its answer to [`Mover::offered`].
    Offer {
        to: String,
        offer: Offer,
    },
}

/// What an offer was, for what follows its answer.
enum Offered {
    Messages(u64),
    Names(Option<NameCursor>),
    Slots(SlotEpochs),
}

/// One shard's progress in its moves. None of it need last: a new mover only repeats some reads and offers.
pub struct Mover {
    own: String,
    owners: Owners,
    /// The frozen slots, and the first of their names that is not handed over. `None` once all are.
    frozen: SlotEpochs,
    next_name: Option<NameCursor>,
    /// The first timer that the drain has not looked at in this pass.
    next_timer: (TopicId, TimerKey),
    /// How many batches the drain has begun, by which the other shards take turns.
    batches: usize,
    offered: Option<Offered>,
    /// Since when the list of shards has lacked the target of an unfinished move or transfer.
    target_missing_since: Option<Duration>,
}

impl Mover {
    pub fn new(own: String) -> Self {
        Self {
            own,
            owners: Owners::default(),
            frozen: Vec::new(),
            next_name: None,
            next_timer: Default::default(),
            batches: 0,
            offered: None,
            target_missing_since: None,
        }
    }

    /// Works out the next step, if there is one for now. This may wait for the disk.
    pub fn next(
        &mut self,
        source: &Source,
        shards: &[Shard],
        now: Duration,
    ) -> Result<Option<Step>> {
        let leaving = source.moves.leaving().map(|(.., to)| to).next();
        let Some(to) = source.moves.running().map(|running| &*running.to).or(leaving) else {
            self.target_missing_since = None;
            return self.begin(source, shards);
        };
        let slots = source.moves.leaving().filter(|(.., owner)| *owner == to);
        let slots = Vec::from_iter(slots.map(|(slot, epoch, _)| (slot, epoch)));
        if shards.iter().all(|shard| shard.name != to) {
            let since = *self.target_missing_since.get_or_insert(now);
            return Ok((now >= since + GONE_AFTER).then(|| self.give_up(source, to, slots)));
        }
        self.target_missing_since = None;
        let goods = match source.moves.running() {
            Some(running) => {
                let Some(messages) = source.read(&running.cargo)? else { return Ok(None) };
                self.offered = Some(Offered::Messages(running.number));
                Goods::Messages { number: running.number, messages }
            }
            None => match self.next_names(source, &slots)? {
                Some(NamePage::Pending(ids)) => {
                    let step = MoveStep::Hold { cargo: Cargo::Pending(ids), to: to.to_owned() };
                    return Ok(Some(Step::Begin { to: to.to_owned(), step }));
                }
                Some(NamePage::Remembered(names, next)) => {
                    self.offered = Some(Offered::Names(next));
                    Goods::Names(names)
                }
                None => {
                    self.offered = Some(Offered::Slots(slots.clone()));
                    Goods::Slots
                }
            },
        };
        let offer = Offer { from: self.own.clone(), slots, goods };
        Ok(Some(Step::Offer { to: to.to_owned(), offer }))
    }

    /// Takes the answer to the last offer, and returns the step that this shard must take for it, if any.
    pub fn offered(&mut self, taking: Option<Taking>) -> Option<MoveStep> {
        match self.offered.take()? {
            Offered::Messages(number) => Some(MoveStep::End { number, taking: taking? }),
            Offered::Slots(slots) => Some(MoveStep::Release(slots)),
            Offered::Names(next) => {
                self.next_name = next;
                None
            }
        }
    }

    fn next_names(&mut self, source: &Source, slots: &SlotEpochs) -> Result<Option<NamePage>> {
        if self.frozen != *slots {
            self.frozen.clone_from(slots);
            self.next_name = Some(NameCursor::default());
        }
        self.next_name.as_ref().map(|from| listing::names(source, slots, from)).transpose()
    }

    /// Ends a move or a transfer whose target has been removed for good, and keeps what was on its way. A
    /// message that the target took and fired then fires twice, where waiting would never fire the others.
    fn give_up(&self, source: &Source, to: &str, slots: SlotEpochs) -> Step {
        warn!(shard = to, "keeping what was on its way to a shard that has been removed");
        Step::Own(match source.moves.running().map(|running| running.number) {
            Some(number) => MoveStep::End {
                number,
                taking: Taking { from: self.own.clone(), number, is_accepted: false },
            },
            None => {
                MoveStep::Adopt(slots.into_iter().map(|(slot, epoch)| (slot, epoch + 1)).collect())
            }
        })
    }

    /// Begins a transfer, or else a drain's next batch.
    fn begin(&mut self, source: &Source, shards: &[Shard]) -> Result<Option<Step>> {
        // A shard that its own list leaves out may be one whose list is merely behind.
        let Some(own) = shards.iter().find(|shard| shard.name == self.own) else { return Ok(None) };
        self.owners.follow(shards);
        self.batches += 1;
        let owned =
            Vec::from_iter((0..SLOTS).filter(|slot| source.slot_place(*slot) == SlotPlace::Here));
        let misplaced = owned.iter().filter_map(|slot| Some((*slot, self.owners.of(*slot)?)));
        let misplaced = Vec::from_iter(misplaced.filter(|(_, owner)| *owner != self.own));
        // The targets take turns, so that one which is down already is passed over.
        if let Some((_, to)) = misplaced.get(self.batches % misplaced.len().max(1)) {
            let names_per_slot = source.most_names / owned.len() as u64 + 1;
            let count = (NAMES_PER_FREEZE / names_per_slot).clamp(1, MAX_SLOTS_PER_FREEZE);
            let slots = misplaced.iter().filter(|(_, owner)| owner == to).map(|(slot, _)| *slot);
            let step = MoveStep::Freeze {
                slots: slots.take(count as usize).collect(),
                to: to.to_string(),
            };
            return Ok(Some(Step::Begin { to: to.to_string(), step }));
        }
        let targets = Vec::from_iter(shards.iter().filter(|shard| !shard.draining));
        let Some(to) = targets.get(self.batches % targets.len().max(1)).filter(|_| own.draining)
        else {
            return Ok(None);
        };
        let cargo = match listing::pending(source, &mut self.next_timer)? {
            ids if ids.is_empty() => listing::dead_letters(source)?,
            ids => Some(Cargo::Pending(ids)),
        };
        let to = to.name.clone();
        Ok(cargo.map(|cargo| Step::Begin { step: MoveStep::Hold { cargo, to: to.clone() }, to }))
    }
}
