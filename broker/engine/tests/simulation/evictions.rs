//! An evicted lease behaves as one that is still in memory.

use std::collections::BTreeMap;

use tminus_engine::api::{AckAction, AckOutcome, Delay, LeaderCall, OffsetReset, ReceiptHandle};
use tminus_engine::rules::progress::progress;
use tminus_engine::settings::Settings;
use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_store::metadata::GroupSettings;

use crate::leases::{ask, deliveries, set_group, settle_ticket};
use crate::world::*;

/// A broker whose every span of time is some number of units. With a short unit no lease is ever old enough to be evicted,
/// and with a long one each is evicted whenever time passes.
struct Scaled {
    world: World,
    unit_ms: u64,
    /// Every receipt handle so far, in an order that does not depend on the unit.
    receipts: Vec<ReceiptHandle>,
    /// Each message as it was first delivered.
    first_forms: BTreeMap<u64, String>,
}

/// One thing that is done to a group.
#[derive(Clone, Copy, Debug)]
enum Step {
    Send(u64, Delay),
    Receive { invisible_units: u64 },
    Ack(usize),
    Hide(usize, u64),
    DeadLetter(usize),
    Wait(u64),
    ResetToEnd,
    Reboot,
}

/// All that a consumer or an operator can see of a step.
#[derive(Debug, Default, PartialEq)]
struct Shown {
    /// Each delivered message's number and attempt.
    delivered: Vec<(u64, u32)>,
    outcome: Option<AckOutcome>,
    /// The group's consumed, lagging and hidden messages.
    progress: [u64; 3],
    dead_letters: Vec<u64>,
}

impl Scaled {
    fn new(unit_ms: u64) -> Self {
        // An invisible time may be longer than the longest delay.
        let mut world = World::new(Settings { max_delay_ms: 1, ..settings() });
        set_group(&mut world, GroupSettings { max_retries: Some(3), ..Default::default() });
        Self { world, unit_ms, receipts: Vec::new(), first_forms: BTreeMap::new() }
    }

    fn receive(&mut self, invisible_units: u64) -> Vec<(u64, u32)> {
        let mut all = BTreeMap::new();
        let receive = ask(1024, &format!("{}ms", invisible_units * self.unit_ms));
        for delivery in deliveries(&mut self.world, receive) {
            let message = Message::decode(&mut &delivery.message[..]).unwrap();
            let number = u64::from_be_bytes(*message.body.first_chunk().unwrap());
            let text = BTreeMap::from_iter(properties::iter(message.properties));
            let Message { topic, queue_id, queue_offset, log_offset, store_ms, .. } = message;
            let form =
                format!("{topic} {queue_id} {queue_offset} {log_offset} {store_ms} {text:?}");
            assert_eq!(*self.first_forms.entry(number).or_insert(form.clone()), form);
            assert!(all.insert(number, (delivery.attempt, delivery.receipt)).is_none());
        }
        self.receipts.extend(all.values().map(|(_, receipt)| *receipt));
        all.into_iter().map(|(number, (attempt, _))| (number, attempt)).collect()
    }

    fn take(&mut self, step: Step) -> Shown {
        let mut shown = Shown::default();
        let mut act = |at: usize, action| {
            shown.outcome = Some(settle_ticket(&mut self.world, self.receipts[at], action))
        };
        match step {
            Step::Ack(at) => act(at, AckAction::Ack),
            Step::Hide(at, units) => act(at, AckAction::HideMs(units * self.unit_ms)),
            Step::DeadLetter(at) => act(at, AckAction::DeadLetter),
            Step::Send(number, delay) => drop(self.world.send("a", number..number + 1, delay)),
            Step::Receive { invisible_units } => shown.delivered = self.receive(invisible_units),
            Step::Wait(units) => self.world.run_for(&format!("{}ms", units * self.unit_ms)),
            Step::ResetToEnd => {
                let offsets = vec![(0, u64::MAX), (1, u64::MAX)];
                let reset = OffsetReset {
                    group: "shop".into(),
                    topic: "a".into(),
                    offsets,
                    may_skip: true,
                };
                self.world.call(LeaderCall::ResetOffsets, reset).unwrap();
            }
            Step::Reboot => self.world.reboot(),
        }
        self.world.settle();
        let view = self.world.store().view();
        let (group, topic) =
            (view.catalog.group("shop").unwrap(), view.catalog.topic("a").unwrap());
        let progress = progress(&view, "shop", group, topic, self.world.now_ms());
        shown.progress = [progress.consumed, progress.lag, progress.hidden];
        shown.dead_letters = self.world.numbers("%DLQ%shop");
        shown.dead_letters.sort_unstable();
        shown
    }

    fn has_evicted(&self) -> bool {
        self.world.store().catalog().topic("%RETRY%shop+a").is_some()
    }
}

#[test]
fn every_operation_on_a_group_gives_the_same_result_before_and_after_eviction() {
    for_each_seed(24, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut kept, mut evicted) = (Scaled::new(10), Scaled::new(35_000));
        let mut steps =
            vec![Step::Send(0, Delay::None), Step::Receive { invisible_units: 2 }, Step::Wait(1)];
        for number in 0..120 {
            if number >= steps.len() {
                // Most actions are on a message's latest deliveries.
                let at = kept.receipts.len() - 1 - rng.usize(..kept.receipts.len().min(6));
                steps.push(match rng.u8(..40) {
                    0..4 => Step::Send(number as u64, Delay::None),
                    4..6 => Step::Send(number as u64, Delay::AfterMs(0)),
                    6..14 => Step::Receive { invisible_units: rng.u64(1..4) },
                    14..18 => Step::Ack(at),
                    18..25 => Step::Hide(at, rng.u64(0..4)),
                    25..27 => Step::DeadLetter(at),
                    27 => Step::ResetToEnd,
                    28..30 => Step::Reboot,
                    _ => Step::Wait(rng.u64(1..3)),
                });
            }
            let step = steps[number];
            assert_eq!(evicted.take(step), kept.take(step), "after {:?}", &steps[..=number]);
        }
        assert!(evicted.has_evicted() && !kept.has_evicted());
    });
}
