//! Cancelling and rescheduling.

use tminus_engine::api::{
    Action, Answer, Delay, LeaderCall, NewMessage, Refusal, Stored, Target, TimerOp, TimerOpResult,
};
use tminus_engine::settings::Settings;
use tminus_protocol::duration::DAY_MS;
use tminus_protocol::properties;
use tminus_store::Outcome;

use crate::world::*;

fn submit(world: &mut World, target: Target, action: Action) -> Pending<TimerOpResult> {
    world.submit(LeaderCall::TimerOp, TimerOp { topic: "a".to_owned(), target, action })
}

fn change(world: &mut World, target: Target, action: Action) -> Answer<TimerOpResult> {
    let mut pending = submit(world, target, action);
    world.settle();
    pending.try_recv().unwrap()
}

fn cancel(world: &mut World, target: Target) -> TimerOpResult {
    change(world, target, Action::Cancel).unwrap()
}

fn order(number: u64) -> Target {
    Target::Key(format!("order-{number}"))
}

fn before(stored: Stored, outcome: Outcome) -> TimerOpResult {
    TimerOpResult::AlreadySettled { id: stored.id, outcome }
}

#[test]
fn of_a_hundred_timeouts_the_forty_that_were_not_cancelled_arrive() {
    let mut world = World::new(settings());
    let sent =
        [world.send("a", 0..50, Delay::Level(5)), world.send("a", 50..100, Delay::AfterMs(60_000))]
            .concat();
    for number in 20..80 {
        let id = sent[number as usize].id;
        let target = if number % 2 == 0 { by_id(id) } else { order(number) };
        assert_eq!(
            cancel(&mut world, target),
            TimerOpResult::Applied { count: 1, id, due_ms: None, continues: false }
        );
    }
    world.reboot();
    world.run_for("1m");
    assert_eq!(world.numbers("a"), Vec::from_iter((0..20).chain(80..100)));
    assert_eq!(cancel(&mut world, order(1)), before(sent[1], Outcome::Delivered));
    assert_eq!(cancel(&mut world, by_id(sent[21].id)), before(sent[21], Outcome::Cancelled));
    for unknown in
        [order(100), Target::Key("order-".to_owned()), by_id(sent[1].id + 1), by_id(u64::MAX)]
    {
        assert_eq!(cancel(&mut world, unknown), TimerOpResult::Unknown);
    }
}

#[test]
fn an_id_counts_only_with_its_own_topic_and_unique_key() {
    let mut world = World::new(settings());
    let (mine, other) =
        (world.send("a", 0..1, Delay::Level(5))[0], world.send("b", 0..1, Delay::Level(5))[0]);
    assert_eq!(cancel(&mut world, by_id(other.id)), TimerOpResult::Unknown);
    assert_eq!(
        cancel(&mut world, Target::Id { id: mine.id, unique_key: Some("stranger".into()) }),
        TimerOpResult::Unknown
    );
    assert_eq!(world.pending(), 2);
}

#[test]
fn the_loser_of_a_race_with_the_firing_is_told_once_the_winner_is_committed() {
    let mut world = World::new(Settings { retention_ms: 10_000, ..settings() });
    let sent = world.send("a", 0..2, Delay::Level(1));
    world.tick(time("1s"));
    let mut winner = submit(&mut world, order(0), Action::Cancel);
    world.turn().unwrap();
    let mut loser = submit(&mut world, order(1), Action::Cancel);
    assert!(winner.try_recv().is_err() && loser.try_recv().is_err());
    world.settle();
    assert!(matches!(winner.try_recv(), Ok(Ok(TimerOpResult::Applied { .. }))));
    assert_eq!(loser.try_recv().unwrap(), Ok(before(sent[1], Outcome::Delivered)));
    world.rebuild_indexes();
    assert_eq!(world.numbers("a"), [1]);
    assert_eq!(cancel(&mut world, order(0)), before(sent[0], Outcome::Cancelled));

    world.run_for("30s");
    world.rebuild_indexes();
    assert_eq!((world.bounds(queue("a", 0)), world.pending()), (1..1, 0));
    assert_eq!(cancel(&mut world, order(0)), TimerOpResult::Unknown);
}

#[test]
fn a_cancellation_by_key_takes_the_sends_before_it_and_none_after() {
    let mut world = World::new(settings());
    let send = |world: &mut World, number| {
        let message = NewMessage {
            properties: "KEYS\u{1}order-0".to_owned(),
            ..new_message(number, 8, Delay::Level(1))
        };
        world.submit(LeaderCall::Send, send_of("a", 0, vec![message]))
    };
    send(&mut world, 1);
    let mut answer = submit(&mut world, order(0), Action::Cancel);
    send(&mut world, 2);
    world.run_for("1s");
    assert!(matches!(answer.try_recv(), Ok(Ok(TimerOpResult::Applied { count: 1, .. }))));
    assert_eq!(world.numbers("a"), [2]);
}

#[test]
fn a_key_with_many_messages_is_changed_in_full() {
    let mut world = World::new(settings());
    let shared = |number| NewMessage {
        properties: "KEYS\u{1}order-0".to_owned(),
        ..new_message(number, 500, Delay::Level(1))
    };
    world.call(LeaderCall::Send, send_of("a", 0, (0..3000).map(shared).collect())).unwrap();
    let later = change(&mut world, order(0), Action::Reschedule(Delay::Level(2)));
    assert!(matches!(later, Ok(TimerOpResult::Applied { count: 3000, .. })), "{later:?}");
    world.run_for("4s");
    assert!(matches!(cancel(&mut world, order(0)), TimerOpResult::Applied { count: 3000, .. }));
    world.run_for("4s");
    assert_eq!((world.numbers("a").len(), world.pending()), (0, 0));
}

#[test]
fn a_rescheduled_message_fires_once_at_its_new_time() {
    let mut world = World::new(settings());
    let (start, sent) = (world.now_ms(), world.send("a", 0..3, Delay::Level(16)));
    let later = change(&mut world, order(0), Action::Reschedule(Delay::AfterMs(2_400_000)));
    assert_eq!(
        later,
        Ok(TimerOpResult::Applied {
            count: 1,
            id: sent[0].id,
            due_ms: Some(start + 2_400_000),
            continues: false
        })
    );
    change(&mut world, by_id(sent[2].id), Action::Reschedule(Delay::AfterMs(0))).unwrap();
    let too_far = change(&mut world, order(1), Action::Reschedule(Delay::AfterMs(367 * DAY_MS)));
    assert!(matches!(too_far, Err(Refusal::IllegalMessage(_))));
    world.reboot();
    world.run_for("1h");
    let fired = world.read("a");
    let times: Vec<_> = fired.iter().map(|seen| (seen.number, seen.store_ms - start)).collect();
    assert_eq!(times, [(2, 0), (1, 1_800_000), (0, 2_400_000)]);
    assert_eq!(
        properties::get(&fired[2].properties, "TIMER_OUT_MS"),
        Some(&*fired[2].store_ms.to_string())
    );
}

#[test]
fn ids_and_cancellations_hold_while_the_log_moves_on_under_them() {
    let mut world = World::new(Settings { retention_ms: 5000, ..settings() });
    let sent = world.send("a", 0..3, Delay::AfterMs(10 * DAY_MS));
    cancel(&mut world, by_id(sent[0].id));
    for _ in 0..3 {
        let location =
            world.store().schedule_reader().by_id(sent[1].id).unwrap().unwrap().0.location;
        while world.store().readable().start <= location {
            world.send("traffic", 0..50, Delay::None);
            world.run_for("1s");
        }
        world.rebuild_indexes();
    }
    assert_eq!(
        cancel(&mut world, by_id(sent[1].id)),
        TimerOpResult::Applied { count: 1, id: sent[1].id, due_ms: None, continues: false }
    );
    world.step_wall_clock(10 * DAY_MS as i64);
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [2]);
}
