//! Transactional messages: commits, rollbacks, checks with the producer, and delays.

use std::sync::Arc;

use tminus_engine::api::{
    Action, Delay, LeaderCall, ProducerHeartbeat, SendRequest, Session, SessionCall, Target,
    TimerOp, TimerOpResult,
};
use tminus_engine::settings::Settings;
use tminus_protocol::message::Message;
use tminus_protocol::names::{HALF_TOPIC, UNRESOLVED_TOPIC};
use tminus_protocol::properties;
use tminus_store::Outcome;

use crate::groups::{Client, client};
use crate::world::*;

pub fn half(mut send: SendRequest) -> SendRequest {
    properties::set(&mut send.messages[0].properties, properties::PRODUCER_GROUP, "shop");
    SendRequest { is_transaction: true, ..send }
}

pub fn end(id: u64, action: Action) -> TimerOp {
    TimerOp { topic: HALF_TOPIC.to_owned(), target: by_id(id), action }
}

pub fn announcement(producer: &Arc<Client>) -> ProducerHeartbeat {
    ProducerHeartbeat {
        session: producer.clone(),
        client: format!("p{}", producer.id()),
        groups: vec!["shop".to_owned()],
    }
}

fn begin(world: &mut World, number: u64, delay: Delay) -> u64 {
    let send = half(send_of("a", 0, vec![new_message(number, 128, delay)]));
    world.call(LeaderCall::Send, send).unwrap().messages[0].id
}

fn decide(world: &mut World, id: u64, action: Action) -> TimerOpResult {
    world.call(LeaderCall::TimerOp, end(id, action)).unwrap()
}

#[test]
fn the_first_outcome_stands_through_restarts_trims_and_rebuilds() {
    let mut world = World::new(Settings { retention_ms: 5000, ..settings() });
    let ids = [0, 1].map(|number| begin(&mut world, number, Delay::None));
    for _ in 0..20 {
        world.send("b", 0..50, Delay::None);
        world.run_for("1s");
    }
    assert!(world.store().readable().start > ids[1], "both were carried");
    world.reboot();
    assert!(world.numbers("a").is_empty());
    decide(&mut world, ids[0], Action::Commit);
    decide(&mut world, ids[1], Action::Cancel);
    world.rebuild_indexes();
    for action in [Action::Commit, Action::Cancel] {
        for (id, outcome) in ids.into_iter().zip([Outcome::Delivered, Outcome::Cancelled]) {
            assert_eq!(
                decide(&mut world, id, action),
                TimerOpResult::AlreadySettled { id, outcome }
            );
        }
    }
    assert_eq!((world.numbers("a"), world.pending()), (vec![0], 0));
}

#[test]
fn a_delayed_one_is_delivered_once_after_both_its_commit_and_its_delay() {
    let mut world = World::new(settings());
    let start = world.now_ms();
    let [early, late, cancelled] =
        [0, 1, 2].map(|number| begin(&mut world, number, Delay::Level(3)));
    world.run_for("2s");
    [early, early, cancelled].into_iter().for_each(|id| _ = decide(&mut world, id, Action::Commit));
    let target = Target::Key("order-2".to_owned());
    let cancel = TimerOp { topic: "a".to_owned(), target, action: Action::Cancel };
    assert!(matches!(
        world.call(LeaderCall::TimerOp, cancel),
        Ok(TimerOpResult::Applied { count: 1, .. })
    ));
    assert_eq!(decide(&mut world, early, Action::Cancel), TimerOpResult::Unknown);
    world.run_for("18s");
    decide(&mut world, late, Action::Commit);
    world.run_for("1m");
    let seen = world.read("a");
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| (it.number, it.store_ms - start))),
        [(0, 10_000), (1, 20_000)]
    );
    assert!(seen.iter().all(|it| !it.properties.contains("TMINUS_")));
}

#[test]
fn a_producer_is_asked_fifteen_times_and_then_the_message_is_set_aside() {
    let (mut world, producer) = (World::new(settings()), client(1));
    let id = begin(&mut world, 7, Delay::AfterMs(1000));
    let checks_after = |world: &mut World, time| {
        world.call(SessionCall::ProducerHeartbeat, announcement(&producer)).unwrap();
        world.run_for(time);
        producer.checks.lock().len()
    };
    assert_eq!([checks_after(&mut world, "5999ms"), checks_after(&mut world, "1ms")], [0, 1]);
    world.reboot();
    let counts = Vec::from_iter((0..16).map(|_| checks_after(&mut world, "30s")));
    // The new leader does not know that the first check reached a producer.
    assert_eq!(counts, Vec::from_iter((2..=16).chain([16])));
    let last = producer.checks.lock().pop().unwrap();
    let asked = Message::decode(&mut &last[..]).unwrap();
    assert_eq!((asked.topic, asked.log_offset), ("a", id));
    assert!(!asked.properties.contains("TMINUS_"));
    assert_eq!(
        (world.numbers(UNRESOLVED_TOPIC), world.numbers("a"), world.pending()),
        (vec![7], vec![], 0)
    );
}

#[test]
fn a_producer_that_has_gone_is_not_asked() {
    let (mut world, producers) = (World::new(settings()), [1, 2].map(client));
    for producer in &producers {
        world.call(SessionCall::ProducerHeartbeat, announcement(producer)).unwrap();
    }
    world.call(SessionCall::Disconnect, 1).unwrap();
    begin(&mut world, 0, Delay::None);
    world.run_for("40s");
    assert_eq!(producers.each_ref().map(|it| it.checks.lock().len()), [0, 2]);
}

#[test]
fn a_transaction_waits_for_a_producer_to_ask_until_it_is_as_old_as_the_retention_time() {
    let mut world = World::new(Settings { retention_ms: 3_600_000, ..settings() });
    let ids = [0, 1].map(|number| begin(&mut world, number, Delay::None));
    world.run_for("59m");
    assert!(matches!(decide(&mut world, ids[0], Action::Commit), TimerOpResult::Applied { .. }));
    world.run_for("10m");
    assert_eq!([world.numbers("a"), world.numbers(UNRESOLVED_TOPIC)], [[0], [1]]);
}

#[test]
fn the_brokers_own_topics_take_no_sends_once_they_exist() {
    let mut world = World::new(settings());
    begin(&mut world, 0, Delay::None);
    let refusal = world.try_send(HALF_TOPIC, new_message(1, 8, Delay::AfterMs(1))).unwrap_err();
    assert!(refusal.to_string().contains("reserved"), "{refusal}");
}

#[test]
fn a_cancellation_just_after_a_delayed_commit_finds_the_message() {
    let mut world = World::new(settings());
    let id = begin(&mut world, 0, Delay::AfterMs(1000));
    let _commit = world.submit(LeaderCall::TimerOp, end(id, Action::Commit));
    let cancel = TimerOp { topic: "a".to_owned(), target: by_id(id), action: Action::Cancel };
    let changed = world.call(LeaderCall::TimerOp, cancel);
    assert_eq!(
        changed,
        Ok(TimerOpResult::Applied { count: 1, id, due_ms: None, continues: false })
    );
}

#[test]
fn checks_do_not_count_while_a_full_disk_refuses_the_commit() {
    let (mut world, producer) =
        (World::new(Settings { size_bytes: 2 << 20, ..settings() }), client(1));
    let send = half(send_of("a", 0, vec![new_message(7, 64 << 10, Delay::AfterMs(1000))]));
    let id = world.call(LeaderCall::Send, send).unwrap().messages[0].id;
    while world.try_send("b", new_message(0, 1000, Delay::None)).is_ok() {}
    world.run_for("10m");
    world.call(SessionCall::ProducerHeartbeat, announcement(&producer)).unwrap();
    let commit = |world: &mut World| world.call(LeaderCall::TimerOp, end(id, Action::Commit));
    assert!(commit(&mut world).unwrap_err().to_string().contains("disk is full"));
    world.run_for("2s");
    assert!(!producer.checks.lock().is_empty(), "it is still asked");
    crate::edits::edit(&mut world, crate::edits::deletion("b")).unwrap();
    world.run_for("10s");
    commit(&mut world).unwrap();
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [7]);
}

#[test]
fn a_cancellation_by_key_that_follows_a_commit_takes_the_committed_message() {
    let mut world = World::new(settings());
    let id = begin(&mut world, 0, Delay::AfterMs(1000));
    world.submit(LeaderCall::TimerOp, end(id, Action::Commit));
    let target = Target::Key("order-0".to_owned());
    let cancel = TimerOp { topic: "a".to_owned(), target, action: Action::Cancel };
    let answer = world.call(LeaderCall::TimerOp, cancel);
    assert!(matches!(answer, Ok(TimerOpResult::Applied { count: 1, .. })), "{answer:?}");
    world.run_for("2s");
    assert_eq!((world.numbers("a").len(), world.pending()), (0, 0));
}
