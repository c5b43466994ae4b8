//! Named timers on one shard, and shifts.

use tminus_engine::api::{
    Action, Answer, Delay, LeaderCall, MoveStep, Naming, Refusal, SendReceipt, SendRequest, Target,
    TimerOp, TimerOpResult,
};
use tminus_engine::settings::Settings;
use tminus_protocol::properties;
use tminus_protocol::timer_name::IfExists::{self, Keep, Later, Replace};
use tminus_protocol::timer_name::{Fingerprint, SLOTS};
use tminus_store::Outcome;
use tminus_store::metadata::Shift;

use crate::world::*;

/// The send of a numbered message. Sends with the same number are retries of one another.
pub fn named(name: &str, number: u64, if_exists: IfExists, delay: Delay) -> SendRequest {
    let naming = Naming {
        name: name.to_owned(),
        if_exists,
        send: Fingerprint::of([&number.to_be_bytes()[..]]),
    };
    SendRequest { naming: Some(naming), ..send_of("a", 0, vec![new_message(number, 8, delay)]) }
}

fn send(
    world: &mut World,
    name: &str,
    number: u64,
    if_exists: IfExists,
    seconds: u64,
) -> Answer<u64> {
    let send = named(name, number, if_exists, Delay::AfterMs(seconds * 1000));
    world.call(LeaderCall::SendNamed, send).map(|receipt| receipt.messages[0].id)
}

fn op(target: Target, action: Action) -> TimerOp {
    TimerOp { topic: "a".to_owned(), target, action }
}

fn cancel(world: &mut World, name: &str) -> Option<&'static str> {
    let result =
        world.call(LeaderCall::TimerOp, op(Target::Name(name.into()), Action::Cancel)).unwrap();
    assert_ne!(result, TimerOpResult::Unknown);
    result.too_late(Action::Cancel)
}

fn too_late(words: &str) -> Answer<u64> {
    Err(Refusal::TooLate(words.to_owned()))
}

#[test]
fn each_mode_does_what_the_table_says_in_each_state() {
    // Each row gives the second send's answer, and what is delivered, for keep, replace and later.
    let (cancelled, delivered) = (Some("already cancelled"), Some("already delivered"));
    type Cell = (Option<&'static str>, &'static [u64]);
    let rows: [(&str, u64, [Cell; 3]); 6] = [
        ("unknown", 20, [(None, &[2]); 3]),
        ("pending", 20, [(None, &[1]), (None, &[2]), (None, &[2])]),
        ("pending", 5, [(None, &[1]), (None, &[2]), (None, &[1])]),
        ("cancelled", 20, [(None, &[]), (None, &[2]), (cancelled, &[])]),
        ("overtaken", 20, [(None, &[]), (None, &[2]), (cancelled, &[])]),
        ("fired", 20, [(delivered, &[1]), (None, &[1, 2]), (delivered, &[1])]),
    ];
    for (state, seconds, cells) in rows {
        for (mode, (refusal, numbers)) in [Keep, Replace, Later].into_iter().zip(cells) {
            let mut world = World::new(settings());
            let was_sent = !["unknown", "overtaken"].contains(&state);
            was_sent.then(|| send(&mut world, "n", 1, mode, 10).unwrap());
            match state {
                "cancelled" | "overtaken" => assert_eq!(cancel(&mut world, "n"), None),
                "fired" => world.run_for("10s"),
                _ => {}
            }
            world.reboot();
            let answer = send(&mut world, "n", 2, mode, seconds);
            assert_eq!(
                answer.clone().err(),
                refusal.and_then(|it| too_late(it).err()),
                "{state} {mode}"
            );
            // A retry succeeds and changes nothing, now and after the firing.
            for _ in 0..2 {
                was_sent.then(|| send(&mut world, "n", 1, mode, 10).unwrap());
                answer.is_ok().then(|| send(&mut world, "n", 2, mode, seconds).unwrap());
                world.run_for("1m");
                assert_eq!(world.numbers("a"), numbers, "{state} {mode}");
            }
        }
    }
}

#[test]
fn a_send_that_changes_nothing_is_told_which_message_has_the_name() {
    let mut world = World::new(settings());
    let mut first = named("n", 1, Keep, Delay::Level(5));
    properties::set(&mut first.messages[0].properties, "UNIQ_KEY", "first");
    let first = world.call(LeaderCall::SendNamed, first).unwrap();
    let second = world.call(LeaderCall::SendNamed, named("n", 2, Keep, Delay::Level(9))).unwrap();
    assert_eq!(
        (second.messages, second.unique_key),
        (first.messages.clone(), Some("first".into()))
    );
    world.call(LeaderCall::TimerOp, op(by_id(first.messages[0].id), Action::Cancel)).unwrap();
    assert_eq!(send(&mut world, "n", 3, Later, 10), too_late("already cancelled"));
}

#[test]
fn a_consumer_gets_the_name_and_nothing_that_asks_for_anything() {
    let mut world = World::new(settings());
    let mut send = named("table 12", 1, Keep, Delay::Level(1));
    properties::set(&mut send.messages[0].properties, "DELAY", 1);
    world.call(LeaderCall::SendNamed, send).unwrap();
    world.run_for("1s");
    let text = world.read("a").remove(0).properties;
    let own =
        properties::iter(&text).filter(|(key, _)| key.starts_with("TMINUS_") || *key == "DELAY");
    assert_eq!(Vec::from_iter(own), [("DELAY", "+1"), ("TMINUS_FIRED_NAME", "table 12")]);
}

#[test]
fn a_name_needs_one_delayed_message_and_the_format_level() {
    let mut world = World::new(settings());
    let good = named("n", 1, Keep, Delay::Level(1));
    let batch = SendRequest { messages: [&good.messages[..]; 2].concat(), ..good.clone() };
    let transaction = SendRequest { is_transaction: true, ..good.clone() };
    for (send, cause) in [
        (batch, "batch"),
        (transaction, "transaction"),
        (named("n", 1, Keep, Delay::None), "no delay"),
    ] {
        assert!(world.call(LeaderCall::SendNamed, send).unwrap_err().to_string().contains(cause));
    }
    let mut world = World::new(Settings { max_format_level: 1, ..settings() });
    assert!(
        world.call(LeaderCall::SendNamed, good).unwrap_err().to_string().contains("format level 2")
    );
    assert_eq!((world.pending(), world.store().format_level()), (0, 1));
}

#[test]
fn calls_that_arrive_together_take_effect_in_their_order_and_store_one_message() {
    let mut world = World::new(settings());
    send(&mut world, "cart", 0, Replace, 10).unwrap();
    let start = world.store().applied().offset;
    let big = |number| SendRequest {
        messages: vec![new_message(number, 4096, Delay::Level(3))],
        ..named("cart", number, Replace, Delay::None)
    };
    let mut answers: Vec<Pending<SendReceipt>> = Vec::new();
    // The last send is a late retry of an earlier one.
    answers.extend(
        (1..=1000).chain([500]).map(|number| world.submit(LeaderCall::SendNamed, big(number))),
    );
    let shift = Action::Shift(Shift { by_ms: 5000, token: 1 });
    let mut shifted = world.submit(LeaderCall::TimerOp, op(Target::Name("cart".into()), shift));
    world.settle();
    assert!(answers.iter_mut().all(|answer| answer.try_recv().unwrap().is_ok()));
    assert!(matches!(shifted.try_recv(), Ok(Ok(TimerOpResult::Applied { count: 1, .. }))));
    assert!(world.store().applied().offset - start < 200 << 10);
    world.run_for("14s");
    assert_eq!((world.pending(), world.numbers("a")), (1, vec![]));
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [1000]);
}

#[test]
fn a_cancellation_by_key_takes_the_named_sends_before_it_and_none_after() {
    let mut world = World::new(settings());
    let send = |world: &mut World, number: u64| {
        let mut send = named(&number.to_string(), number, Keep, Delay::Level(1));
        properties::set(&mut send.messages[0].properties, "KEYS", "k");
        world.submit(LeaderCall::SendNamed, send)
    };
    send(&mut world, 1);
    send(&mut world, 2);
    let mut answer = world.submit(LeaderCall::TimerOp, op(Target::Key("k".into()), Action::Cancel));
    send(&mut world, 3);
    world.run_for("1s");
    assert!(matches!(answer.try_recv(), Ok(Ok(TimerOpResult::Applied { count: 2, .. }))));
    assert_eq!(world.numbers("a"), [3]);
}

#[test]
fn a_call_that_arrives_in_time_wins_over_the_firing_and_later_ones_do_not_put_it_off() {
    let mut world = World::new(settings());
    ["paid", "unpaid"]
        .into_iter()
        .zip(1..)
        .for_each(|(name, number)| drop(send(&mut world, name, number, Keep, 1)));
    world.tick(time("999ms"));
    let mut answer =
        world.submit(LeaderCall::TimerOp, op(Target::Name("paid".into()), Action::Cancel));
    world.tick(time("2ms"));
    for number in 10..100 {
        world.submit(LeaderCall::SendNamed, named("unpaid", number, Keep, Delay::Level(1)));
        world.step().unwrap();
    }
    assert!(matches!(answer.try_recv(), Ok(Ok(TimerOpResult::Applied { .. }))));
    assert_eq!(world.store().catalog().next_offset(tminus_store::QueueId(0, 0)), 1);
    world.run_for("5s");
    assert_eq!(world.numbers("a"), [2]);
}

#[test]
fn names_are_remembered_through_trims_and_restarts_and_then_forgotten() {
    let mut world =
        World::new(Settings { retention_ms: 2000, name_memory_ms: 600_000, ..settings() });
    send(&mut world, "fired", 1, Keep, 1).unwrap();
    send(&mut world, "replaced", 2, Replace, 3000).unwrap();
    send(&mut world, "replaced", 3, Replace, 3000).unwrap();
    cancel(&mut world, "paid");
    world.run_for("1s");
    for lap in 0..4 {
        let end = world.store().applied().offset;
        while world.store().readable().start <= end {
            world.send("traffic", 0..50, Delay::None);
            world.run_for("1s");
        }
        match lap % 3 {
            0 => world.reboot(),
            1 => world.rebuild_indexes(),
            _ => world.restore_after("1s"),
        }
    }
    let id = send(&mut world, "replaced", 3, Replace, 3000);
    assert_eq!(send(&mut world, "replaced", 2, Replace, 3000), id);
    assert_eq!(send(&mut world, "fired", 4, Keep, 1), too_late("already delivered"));
    assert_eq!(cancel(&mut world, "fired"), Some("already delivered"));
    send(&mut world, "paid", 5, Keep, 3000).unwrap();
    assert_eq!(world.pending(), 1);

    world.run_for("10m");
    send(&mut world, "paid", 6, Keep, 3000).unwrap();
    send(&mut world, "fired", 7, Keep, 3000).unwrap();
    assert_eq!(world.pending(), 3);
}

#[test]
fn named_orders_flow_for_many_laps_of_a_small_disk_and_no_payment_is_forgotten() {
    let mut world =
        World::new(Settings { size_bytes: 4 << 20, name_memory_ms: 20_000, ..settings() });
    let order = |number: u64| SendRequest {
        messages: vec![new_message(number, 2048, Delay::AfterMs(60_000))],
        ..named(&format!("order-{number}"), number, Keep, Delay::None)
    };
    for number in 0..12_000 {
        world.call(LeaderCall::SendNamed, order(number)).unwrap();
        assert_eq!(cancel(&mut world, &format!("order-{number}")), None);
        // Another send for an order of 15 s ago, which is about two laps, must create nothing.
        if let Some(old) = number.checked_sub(1500).filter(|old| old % 50 == 0) {
            send(&mut world, &format!("order-{old}"), u64::MAX - old, Keep, 60).unwrap();
            assert_eq!(world.pending(), 0, "order {old} was forgotten");
        }
        world.tick(time("10ms"));
    }
    assert!(world.store().readable().start > 6 * (4 << 20));
    assert!(world.store().used_bytes().total() < 4 << 20);
}

#[test]
fn a_message_that_can_fire_can_be_cancelled_though_its_slot_is_frozen() {
    let mut world = World::new(settings());
    send(&mut world, "paid", 1, Keep, 10).unwrap();
    let freeze = MoveStep::Freeze { slots: (0..SLOTS).collect(), to: "down".to_owned() };
    world.call(LeaderCall::MoveStep, freeze).unwrap();
    assert!(matches!(send(&mut world, "new", 2, Keep, 10), Err(Refusal::Moving(_))));
    let unknown = world.call(LeaderCall::TimerOp, op(Target::Name("new".into()), Action::Cancel));
    assert!(matches!(unknown, Err(Refusal::Moving(_))));
    assert_eq!((cancel(&mut world, "paid"), world.pending()), (None, 0));
}

#[test]
fn no_more_slots_are_frozen_while_some_are() {
    let mut world = World::new(settings());
    for slot in [1, 2] {
        world
            .call(LeaderCall::MoveStep, MoveStep::Freeze { slots: vec![slot], to: "b".to_owned() })
            .unwrap();
    }
    assert_eq!(Vec::from_iter(world.store().catalog().moves().leaving()), [(1, 1, "b")]);
}

#[test]
fn cancellations_of_unknown_names_leave_the_disk_to_other_topics_and_give_it_back() {
    let mut world = World::new(Settings { size_bytes: 2 << 20, ..settings() });
    let mut try_cancel = |number: u64| {
        world.tick(time("20ms"));
        world.call(LeaderCall::TimerOp, op(Target::Name(format!("{number:0200}")), Action::Cancel))
    };
    let refusal = (0..100_000).find_map(|number| try_cancel(number).err()).unwrap();
    assert!(refusal.to_string().contains("full"), "{refusal}");
    world.send("other", 0..1, Delay::None);
    world.run_for("61m");
    assert_eq!(cancel(&mut world, "again"), None);
}

#[test]
fn a_shift_keeps_a_campaign_spread_and_is_made_once() {
    let mut world = World::new(settings());
    let start = world.now_ms();
    for number in 1..4 {
        let mut message = new_message(number, 8, Delay::AfterMs(number * 1000));
        message.properties = "KEYS\u{1}campaign".to_owned();
        world.try_send("a", message).unwrap();
    }
    let shift = |world: &mut World, by_ms, token| {
        world.call(
            LeaderCall::TimerOp,
            op(Target::Key("campaign".into()), Action::Shift(Shift { by_ms, token })),
        )
    };
    for (by_ms, token) in [(60_000, 1), (-10_000, 2), (60_000, 1)] {
        shift(&mut world, by_ms, token).unwrap();
    }
    assert!(matches!(shift(&mut world, i64::MIN, 3), Err(Refusal::IllegalMessage(_))));
    world.run_for("2m");
    let times = Vec::from_iter(world.read("a").iter().map(|seen| seen.store_ms - start));
    assert_eq!(times, [51_000, 52_000, 53_000]);
    assert!(matches!(
        shift(&mut world, 1, 4),
        Ok(TimerOpResult::AlreadySettled { outcome: Outcome::Delivered, .. })
    ));
}
