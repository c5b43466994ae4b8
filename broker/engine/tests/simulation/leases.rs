//! Receiving and acknowledging a message at a time.

use std::collections::{BTreeMap, BTreeSet};

use tminus_engine::api::{
    AckAction, AckOutcome, AdminOp, CopyStep, Delay, Delivery, FilterText, GroupTopic, LeaderCall,
    LeaseAcks, LeaseFetched, LeasedRead, OffsetReset, ReadCall, ReceiptHandle, Receive,
    TimerOpResult,
};
use tminus_engine::settings::Settings;
use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_store::QueueId;
use tminus_store::metadata::GroupSettings;

use crate::edits::{deletion, edit};
use crate::world::*;

pub fn group_topic() -> GroupTopic {
    GroupTopic { group: "shop".to_owned(), topic: "a".to_owned() }
}

pub fn ask(count: usize, invisible: &str) -> Receive {
    let (invisible_ms, filter) = (time(invisible).as_millis() as u64, Default::default());
    Receive {
        group_topic: group_topic(),
        count,
        invisible_ms,
        renews: false,
        filter,
        starts_at_first: false,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Got {
    pub number: u64,
    pub attempt: u32,
    pub receipt: ReceiptHandle,
}

/// The steps of `Handle::receive`, which needs a runtime.
pub fn deliveries(world: &mut World, receive: Receive) -> Vec<Delivery> {
    loop {
        let granted = world.call(LeaderCall::GrantLeases, receive.clone()).unwrap();
        let is_all = granted.receipts.is_empty();
        let reading =
            world.call(ReadCall::Leased, LeasedRead { receive: receive.clone(), granted }).unwrap();
        let LeaseFetched { deliveries, actions, fault } =
            reading.run(&receive.filter.parse().unwrap());
        assert!(fault.is_none(), "{fault:?}");
        world.call(LeaderCall::AckLeases, LeaseAcks::new(group_topic(), actions)).unwrap();
        if is_all || !deliveries.is_empty() {
            return deliveries;
        }
    }
}

pub fn receive(world: &mut World, receive: Receive) -> Vec<Got> {
    let got = |Delivery { receipt, attempt, message }| {
        let message = Message::decode(&mut &message[..]).unwrap();
        let number = u64::from_be_bytes(*message.body.first_chunk().unwrap());
        assert_eq!(
            properties::get(message.properties, properties::KEYS),
            Some(&*format!("order-{number}"))
        );
        Got { number, attempt, receipt }
    };
    deliveries(world, receive).into_iter().map(got).collect()
}

fn settle(world: &mut World, got: Got, action: AckAction) -> AckOutcome {
    settle_ticket(world, got.receipt, action)
}

/// The steps of `Handle::acknowledge`.
pub fn settle_ticket(world: &mut World, receipt: ReceiptHandle, action: AckAction) -> AckOutcome {
    let acks = LeaseAcks::new(group_topic(), vec![(receipt, action)]);
    let outcome = world.call(LeaderCall::AckLeases, acks).unwrap().remove(0).unwrap();
    if outcome != AckOutcome::Absent || !action.is_consumers() {
        return outcome;
    }
    match world.call(ReadCall::Copies, group_topic()).unwrap().run(receipt, action).unwrap() {
        CopyStep::Answer(outcome) => Some(outcome),
        CopyStep::ChangeTimer(timer_op) => {
            let result = world.call(LeaderCall::TimerOp, timer_op).unwrap();
            matches!(result, TimerOpResult::Applied { .. }).then_some(AckOutcome::Done)
        }
        CopyStep::Ask(ack) => world.call(LeaderCall::AckCopy, ack).unwrap(),
        CopyStep::SearchAgain => None,
    }
    .unwrap_or_else(|| settle_ticket(world, receipt, action))
}

/// Each one's number and attempt.
pub fn take(world: &mut World, count: usize, invisible: &str) -> Vec<(u64, u32)> {
    receive(world, ask(count, invisible)).iter().map(|got| (got.number, got.attempt)).collect()
}

pub fn set_group(world: &mut World, settings: GroupSettings) {
    edit(world, AdminOp::Group { name: "shop".to_owned(), settings }).unwrap();
}

/// The group's offset in the first queue, and how many leases it has in all.
fn readiness(world: &World) -> (u64, usize) {
    let catalog = world.store().catalog();
    let group = catalog.group("shop").unwrap();
    let held = group.leases.values().map(|leases| leases.iter().len()).sum();
    (group.offsets[&QueueId(catalog.topic("a").unwrap().id, 0)], held)
}

#[test]
fn a_lease_and_an_acknowledgement_each_outlast_a_power_cut_and_a_rebuild() {
    let mut world = World::new(settings());
    world.send("a", 0..4, Delay::None);
    let got = receive(&mut world, ask(3, "10s"));
    assert_eq!(settle(&mut world, got[1], AckAction::Ack), AckOutcome::Done);
    world.reboot();
    assert_eq!(settle(&mut world, got[2], AckAction::HideMs(15_000)), AckOutcome::Done);
    world.rebuild_indexes();
    assert_eq!(take(&mut world, 9, "1h"), [(3, 1)]);
    world.run_for("9999ms");
    assert_eq!(take(&mut world, 9, "1h"), []);
    world.run_for("1ms");
    assert_eq!(take(&mut world, 9, "1h"), [(0, 2)]);
    assert_eq!(settle(&mut world, got[0], AckAction::Ack), AckOutcome::Superseded);
    assert_eq!(settle(&mut world, got[1], AckAction::Ack), AckOutcome::Absent);
    world.run_for("5s");
    assert_eq!(take(&mut world, 9, "1h"), [(2, 2)]);
}

#[test]
fn a_lingering_lease_lets_the_offset_pass_and_its_receipt_still_works_after_retention() {
    let mut world = World::new(Settings { retention_ms: 5000, keep_unread: false, ..settings() });
    let first = world.send("a", 0..3, Delay::None)[0];
    let got = receive(&mut world, ask(3, "1h"));
    for _ in 0..20 {
        world.send("b", 0..50, Delay::None);
        world.run_for("1s");
    }
    assert!(world.store().readable().start > first.id);
    assert_eq!((readiness(&world), world.pending()), ((3, 0), 3));
    world.reboot();
    assert_eq!(settle(&mut world, got[0], AckAction::Ack), AckOutcome::Done);
    assert_eq!(settle(&mut world, got[1], AckAction::HideMs(1000)), AckOutcome::Done);
    world.run_for("1s");
    let again = receive(&mut world, ask(9, "1h"))[0];
    assert_eq!((again.number, again.attempt), (1, 2));
    assert_eq!(settle(&mut world, got[1], AckAction::Ack), AckOutcome::Superseded);
    world.run_for("1m");
    assert_eq!(settle(&mut world, again, AckAction::Ack), AckOutcome::Done);
    world.run_for("58m38s");
    assert_eq!(take(&mut world, 9, "1h"), []);
    world.run_for("1s");
    assert_eq!(take(&mut world, 9, "1h"), [(2, 2)]);
}

#[test]
fn a_message_that_retention_is_deleting_is_not_leased() {
    let outlasts = |seconds| {
        let mut world = World::new(Settings { retention_ms: 5000, ..settings() });
        world.send("a", 0..1, Delay::None);
        world.run_for(&format!("{seconds}s"));
        world.tick(time("1s"));
        // Any trim that this proposes is not applied yet.
        world.turn().unwrap();
        let granted = world.call(LeaderCall::GrantLeases, ask(1, "1h")).unwrap();
        for _ in 0..20 {
            world.send("b", 0..50, Delay::None);
            world.run_for("1s");
        }
        let (receipt, _) = granted.receipts.first()?;
        Some(settle_ticket(&mut world, *receipt, AckAction::Ack))
    };
    let mut outcomes = Vec::from_iter((1..10).map(outlasts));
    outcomes.dedup();
    assert_eq!(outcomes, [Some(AckOutcome::Done), None]);
}

#[test]
fn attempts_are_counted_across_evictions_and_end_in_one_dead_letter() {
    let mut world = World::new(settings());
    set_group(&mut world, GroupSettings { max_retries: Some(3), ..Default::default() });
    world.send("a", 7..8, Delay::None);
    for (attempt, invisible) in (1..).zip(["5s", "2m", "2m", "5s"]) {
        assert_eq!(take(&mut world, 9, invisible), [(7, attempt)]);
        world.run_for(invisible);
    }
    assert_eq!(take(&mut world, 9, "5s"), []);
    let dead = world.read("%DLQ%shop");
    assert_eq!((dead.len(), readiness(&world), world.pending()), (1, (1, 0), 0));
    assert!(!dead[0].properties.contains("TMINUS_"));
    assert_eq!(properties::get(&dead[0].properties, properties::RETRY_TOPIC), Some("a"));
}

#[test]
fn a_fifo_queue_waits_for_its_message_and_no_other_does() {
    let mut world = World::new(settings());
    set_group(
        &mut world,
        GroupSettings { ordered: true, max_retries: Some(1), ..Default::default() },
    );
    world.send("a", 0..3, Delay::None);
    assert_eq!(take(&mut world, 2, "2m"), [(0, 1), (1, 1)]);
    let other = send_of("a", 1, vec![new_message(9, 8, Delay::None)]);
    world.call(LeaderCall::Send, other).unwrap();
    assert_eq!(take(&mut world, 9, "1h"), [(9, 1)]);
    world.run_for("119s");
    assert_eq!(take(&mut world, 9, "1s"), []);
    world.run_for("1s");
    assert_eq!(take(&mut world, 9, "1s"), [(0, 2)]);
    assert_eq!(take(&mut world, 9, "1s"), []);
    world.run_for("1s");
    let second = receive(&mut world, ask(9, "1s"));
    assert_eq!((second.len(), second[0].number, world.numbers("%DLQ%shop")), (1, 1, vec![0]));
    settle(&mut world, second[0], AckAction::Ack);
    assert_eq!(take(&mut world, 9, "1s"), [(2, 1)]);
}

#[test]
fn only_renewed_leases_stay_hidden_and_a_failed_message_is_not_renewed() {
    let mut world = World::new(settings());
    world.send("a", 0..3, Delay::None);
    let push = |count| Receive { renews: true, ..ask(count, "1m") };
    let (kept, _lost) = (receive(&mut world, push(2)), receive(&mut world, push(1)));
    settle(&mut world, kept[1], AckAction::HideMs(20_000));
    for _ in 0..30 {
        assert_eq!(settle(&mut world, kept[0], AckAction::RenewMs(60_000)), AckOutcome::Done);
        assert_ne!(settle(&mut world, kept[1], AckAction::RenewMs(60_000)), AckOutcome::Done);
        world.run_for("10s");
    }
    assert_eq!(take(&mut world, 9, "1h"), [(1, 2), (2, 2)]);
    settle(&mut world, kept[0], AckAction::RenewMs(0));
    assert_eq!(take(&mut world, 9, "1h"), [(0, 2)]);
}

#[test]
fn a_filter_settles_what_it_passes_over_even_if_the_hash_is_the_same() {
    let mut world = World::new(settings());
    for (number, tag) in (0..).zip(["Aa", "BB", "other", "Aa"]) {
        let mut new_message = new_message(number, 8, Delay::None);
        properties::set(&mut new_message.properties, properties::TAGS, tag);
        world.try_send("a", new_message).unwrap();
    }
    let got = receive(
        &mut world,
        Receive {
            filter: FilterText { language: "TAG".into(), expression: "BB".into() },
            ..ask(9, "10s")
        },
    );
    assert_eq!((got.len(), got[0].number, readiness(&world)), (1, 1, (1, 1)));
}

#[test]
fn leases_are_bounded_and_a_crowd_of_stuck_messages_makes_way() {
    let mut world = World::new(settings());
    (0..2).for_each(|at| drop(world.send("a", at * 5000..(at + 1) * 5000, Delay::None)));
    let mut count = 0;
    while let more @ 1.. = take(&mut world, 1024, "1h").len() {
        count += more;
    }
    assert_eq!(count, 8192);
    world.run_for("3s");
    assert_eq!(take(&mut world, 1, "1h"), [(8192, 1)]);
}

#[test]
fn a_reset_and_a_deletion_each_end_the_leases() {
    let mut world = World::new(settings());
    world.send("a", 0..2, Delay::None);
    let old = receive(&mut world, ask(2, "1h"));
    let reset = OffsetReset {
        group: "shop".into(),
        topic: "a".into(),
        offsets: vec![(0, 1)],
        may_skip: true,
    };
    world.call(LeaderCall::ResetOffsets, reset).unwrap();
    assert_eq!(take(&mut world, 9, "1h"), [(1, 1)]);
    assert_eq!(settle(&mut world, old[1], AckAction::Ack), AckOutcome::Superseded);
    world.run_for("1m");
    edit(&mut world, deletion("a")).unwrap();
    world.run_for("2s");
    assert!(
        world.pending() == 0
            && world.store().catalog().topic(&group_topic().retry_topic()).is_none()
    );
}

#[test]
fn a_group_that_is_deleted_with_its_offsets_kept_keeps_all_its_progress() {
    let mut world = World::new(settings());
    world.send("a", 0..3, Delay::None);
    assert_eq!(take(&mut world, 1, "2m"), [(0, 1)]);
    world.run_for("1m");
    let got = receive(&mut world, ask(2, "10s"));
    settle(&mut world, got[1], AckAction::Ack);
    edit(&mut world, AdminOp::DeleteGroup { name: "shop".into(), with_offsets: false }).unwrap();
    world.run_for("1m");
    assert_eq!(BTreeSet::from_iter(take(&mut world, 9, "1h")), [(0, 2), (1, 2)].into());
}

/// Every message is offered until it is acknowledged, never while it is hidden, and never after.
#[test]
fn random_receives_agree_with_a_model_through_power_cuts_and_retention() {
    for seed in 0..8 * seeds() {
        let mut world = World::off(Settings { retention_ms: 40_000, ..settings() }, seed);
        world.start().unwrap();
        set_group(&mut world, GroupSettings { max_retries: Some(1000), ..Default::default() });
        // By number: its last delivery, and until when it is hidden.
        let (mut held, mut unseen, mut sent) =
            (BTreeMap::<u64, (Got, u64)>::new(), BTreeSet::new(), 0);
        for _ in 0..400 {
            let (now_ms, any) =
                (world.now_ms(), held.values().nth(world.rng.usize(..=held.len())).copied());
            let ms = [1000, 5000, 50_000, 200_000][world.rng.usize(..4)];
            match (world.rng.u8(..12), any) {
                (0..3, _) => {
                    unseen.extend(sent..sent + 3);
                    world.send("a", sent..sent + 3, Delay::None);
                    sent += 3;
                }
                (3..6, Some((got, until_ms))) => {
                    let action =
                        if world.rng.bool() { AckAction::Ack } else { AckAction::HideMs(ms) };
                    match (settle(&mut world, got, action), action) {
                        (AckOutcome::Done, AckAction::Ack) => drop(held.remove(&got.number)),
                        (AckOutcome::Done, _) => drop(held.insert(got.number, (got, now_ms + ms))),
                        (settled, _) => assert!(
                            settled == AckOutcome::Superseded && until_ms <= now_ms,
                            "seed {seed}"
                        ),
                    }
                }
                (6, _) => world.reboot(),
                (7, _) if world.rng.u8(..4) == 0 => world.rebuild_indexes(),
                _ => {
                    // Less than retention, since a message that nobody asks for does expire.
                    let pause = format!("{}ms", world.rng.u64(1..8000));
                    world.run_for(&pause);
                    let now_ms = world.now_ms();
                    while let all = receive(&mut world, ask(5, &format!("{ms}ms")))
                        && !all.is_empty()
                    {
                        for got in all {
                            match held.insert(got.number, (got, now_ms + ms)) {
                                Some((old, until_ms)) => assert!(
                                    until_ms <= now_ms && got.attempt == old.attempt + 1,
                                    "seed {seed}"
                                ),
                                None => assert!(
                                    unseen.remove(&got.number),
                                    "seed {seed}: {got:?} was acknowledged"
                                ),
                            }
                        }
                    }
                    assert!(
                        unseen.is_empty() && held.values().all(|(_, until_ms)| *until_ms > now_ms),
                        "seed {seed}"
                    );
                }
            }
        }
        assert!(world.store().readable().start > 0, "retention has run");
    }
}
