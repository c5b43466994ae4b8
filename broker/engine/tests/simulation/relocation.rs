//! A relocated message is the same message.

use std::ops::ControlFlow;

use tminus_engine::api::{
    AckAction, AckOutcome, Action, AdminOp, Delay, LeaderCall, Place, ReadCall, Target, TimerOp,
    TimerOpResult,
};
use tminus_store::Outcome;
use tminus_store::metadata::GroupSettings;

use crate::edits::{deletion, edit};
use crate::faults::{FIRST_FILE, flip};
use crate::leases::{ask, settle_ticket, take};
use crate::space::{small_disk, traffic};
use crate::world::*;

/// What a broker may go through between laps of its disk.
const MISHAPS: [fn(&mut World); 4] =
    [|_| {}, World::reboot, World::rebuild_indexes, |world| world.restore_after("1s")];

#[test]
fn its_order_offset_id_time_keys_and_outcome_stay() {
    let mut world = small_disk(settings());
    let timer = world.send("a", 0..1, Delay::AfterMs(10))[0];
    world.run_for("1s");
    world.commit("shop", "a", 0);
    let mut expected = Vec::new();
    for (round, mishap) in (1..).zip(MISHAPS) {
        // Each lap leaves the older messages' copies after newer messages' first records.
        world.send("a", round * 20..round * 20 + 20, Delay::None);
        expected.extend(world.read_from(queue("a", 0), expected.len() as u64));
        traffic(&mut world, 2);
        mishap(&mut world);
        assert_eq!(world.read("a"), expected);

        let store = world.store();
        let topic = store.catalog().topic("a").unwrap().id;
        let reader = store.queue(tminus_store::QueueId(topic, 0), 0..u64::MAX);
        for (seen, entry) in expected.iter().zip(reader.entries().unwrap()) {
            assert!(seen.log_offset < store.start().offset, "it was relocated");
            assert_eq!(
                store.relocation_index().location(seen.log_offset).unwrap(),
                Some(entry.location)
            );
            let mut first = None;
            let search = store.search(topic, &format!("order-{}", seen.number), 0..=u64::MAX);
            let note = |found| {
                first = Some(found);
                Ok(ControlFlow::Break(()))
            };
            search.run(note).unwrap();
            assert_eq!(
                first.map(|it| (it.location, it.store_ms)),
                Some((entry.location, seen.store_ms))
            );
        }
        let last_ms = expected.last().unwrap().store_ms;
        assert_eq!(reader.first_at_time(last_ms, u64::MAX).unwrap(), Some(round * 20 - 19));
        for target in [by_id(timer.id), Target::Key("order-0".to_owned())] {
            let cancel = TimerOp { topic: "a".to_owned(), target, action: Action::Cancel };
            let changed = world.call(LeaderCall::TimerOp, cancel);
            assert_eq!(
                changed,
                Ok(TimerOpResult::AlreadySettled { id: timer.id, outcome: Outcome::Delivered })
            );
        }
    }
}

#[test]
fn its_lease_still_ends_and_can_be_settled_and_it_can_still_become_a_dead_letter() {
    for mishap in MISHAPS {
        let mut world = small_disk(settings());
        // A FIFO group's leases are never evicted.
        let settings = GroupSettings { ordered: true, ..GroupSettings::default() };
        edit(&mut world, AdminOp::Group { name: "shop".to_owned(), settings }).unwrap();
        world.send("a", 0..4, Delay::None);
        let receipts = world.call(LeaderCall::GrantLeases, ask(3, "1m")).unwrap().receipts;
        traffic(&mut world, 2);
        mishap(&mut world);
        assert_eq!(settle_ticket(&mut world, receipts[0].0, AckAction::Ack), AckOutcome::Done);
        assert_eq!(
            settle_ticket(&mut world, receipts[1].0, AckAction::DeadLetter),
            AckOutcome::Done
        );
        traffic(&mut world, 2);
        world.run_for("1m");
        assert_eq!(take(&mut world, 9, "1m"), [(2, 2)]);
        assert_eq!(world.numbers("%DLQ%shop"), [1]);
    }
}

#[test]
fn a_damaged_one_is_counted_and_skipped_and_holds_nothing_up() {
    let mut world = small_disk(settings());
    let sent = world.send("a", 0..3, Delay::None);
    world.commit("shop", "a", 0);
    flip(&world, FIRST_FILE, sent[1].id + 150);
    traffic(&mut world, 3);
    world.rebuild_indexes();
    let pulled = world.call(ReadCall::Pull, pull_of(queue("a", 0), 0)).unwrap();
    assert_eq!(Vec::from_iter(seen(pulled.found).unwrap().iter().map(|it| it.number)), [0, 2]);
    assert_eq!(take(&mut world, 9, "1m"), [(0, 1), (2, 1)]);
    assert_eq!(world.lost("a", "shop"), 1);
}

#[test]
fn a_topic_that_is_deleted_at_any_step_of_its_relocation_stays_deleted() {
    for steps in 0..16 {
        let mut world =
            World::new(tminus_engine::settings::Settings { retention_ms: 1000, ..settings() });
        world.send("a", 0..5, Delay::None);
        world.commit("shop", "a", 0);
        (0..8).for_each(|_| _ = world.send("expired", 0..100, Delay::None));
        world.tick(time("2s"));
        (0..steps).for_each(|_| _ = world.step().unwrap());
        world.submit(LeaderCall::Admin, deletion("a"));
        world.run_for("5s");
        world.rebuild_indexes();
        assert!(world.store().start().offset > 0 && world.store().view().queue_ids().len() == 0);
        assert_eq!(world.send("a", 0..1, Delay::None)[0].place, Place::Queued { offset: 5 });
    }
}
