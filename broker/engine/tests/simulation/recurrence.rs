//! Recurring schedules on one shard. Most tests are of a fault that another scheduler has had.

use std::collections::{BTreeMap, BTreeSet};

use tminus_engine::api::{
    Action, AdminOp, Answer, Delay, LeaderCall, SendReceipt, SendRequest, Target, TimerOp,
    TimerOpResult,
};
use tminus_engine::clock::Clock;
use tminus_engine::settings::Settings;
use tminus_protocol::properties::{self, *};
use tminus_protocol::schedule::{self, Schedule};
use tminus_protocol::timer_name::{IfExists, PendingName};
use tminus_store::metadata::Shift;

use crate::edits::edit;
use crate::firing::{pause, set_firing};
use crate::names::named;
use crate::world::*;

/// A send that declares a schedule. `send` tells it from a retry, and `body` is the number in its messages.
pub fn declaration(name: &str, send: u64, body: u64, pairs: &[(&str, &str)]) -> SendRequest {
    let mut message = new_message(body, 8, Delay::AfterMs(0));
    let value_of = |key: &str| pairs.iter().find(|(own, _)| *own == key).map(|(_, value)| *value);
    Schedule::parse(value_of).unwrap().unwrap().add_to(&mut message.properties);
    value_of(JITTER).inspect(|jitter| properties::add(&mut message.properties, JITTER, jitter));
    SendRequest { messages: vec![message], ..named(name, send, IfExists::Replace, Delay::None) }
}

fn try_declare(world: &mut World, body: u64, pairs: &[(&str, &str)]) -> Answer<SendReceipt> {
    let send = declaration("job", world.rng.u64(..), body, pairs);
    world.call(LeaderCall::SendNamed, send)
}

fn declare(world: &mut World, body: u64, pairs: &[(&str, &str)]) -> u64 {
    try_declare(world, body, pairs).unwrap().messages[0].id
}

fn change(world: &mut World, target: Target, action: Action) -> TimerOpResult {
    world.call(LeaderCall::TimerOp, TimerOp { topic: "a".into(), target, action }).unwrap()
}

fn job() -> Target {
    Target::Name("job".into())
}

/// A broker at the start of a minute, and that time.
fn on_the_minute() -> (World, u64) {
    let mut world = World::new(settings());
    world.run_for(&format!("{}ms", 60_000 - world.now_ms() % 60_000));
    let start_ms = world.now_ms();
    (world, start_ms)
}

/// Each occurrence's scheduled time in seconds since the start, and its body.
fn runs(world: &mut World, start_ms: u64) -> Vec<(u64, u64)> {
    let run = |seen: Seen| {
        ((schedule::scheduled_ms(&seen.properties).unwrap() - start_ms) / 1000, seen.number)
    };
    world.read("a").into_iter().map(run).collect()
}

fn stop_for(world: &mut World, pause: &str) {
    world.cut_power();
    world.tick(time(pause));
    world.start().unwrap();
    world.settle();
}

#[test]
fn an_occurrence_is_on_time_and_has_its_own_id_and_nothing_that_asks_for_a_schedule() {
    let (mut world, start_ms) = on_the_minute();
    let until = (start_ms + 30_000).to_string();
    declare(&mut world, 7, &[(CRON, "*/10 * * * * *"), (UNTIL_MS, &until)]);
    world.run_for("1m");
    let seen = world.read("a");
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| it.store_ms - start_ms)),
        [10_000, 20_000, 30_000]
    );
    assert_eq!(
        BTreeSet::from_iter(seen.iter().map(|it| properties::get(&it.properties, UNIQ_KEY))).len(),
        3
    );
    for seen in &seen {
        let own = properties::iter(&seen.properties)
            .map(|(key, _)| key)
            .filter(|key| key.starts_with("TMINUS_"));
        assert_eq!(BTreeSet::from_iter(own), [FIRED_NAME, SCHEDULED_MS].into());
    }
    assert_eq!(
        change(&mut world, job(), Action::Cancel).too_late(Action::Cancel),
        Some("already delivered")
    );
    assert!(
        try_declare(&mut world, 7, &[(EVERY, "1s"), (UNTIL_MS, &until)])
            .unwrap_err()
            .to_string()
            .contains("never fires")
    );
}

#[test]
fn a_schedule_keeps_its_name_and_its_id_and_an_identical_one_gets_that_id() {
    let (mut world, start_ms) = on_the_minute();
    let id = declare(&mut world, 1, &[(EVERY, "2h")]);
    world.run_for("3h");
    assert_eq!(declare(&mut world, 1, &[(EVERY, "120m")]), id);
    world.run_for("2h");
    assert!(matches!(change(&mut world, by_id(id), Action::Cancel), TimerOpResult::Applied { .. }));
    world.run_for("2h");
    assert_eq!(runs(&mut world, start_ms), [(7200, 1), (14_400, 1)]);
}

#[test]
fn a_cancellation_by_an_old_id_leaves_the_replacement_and_going_back_to_an_old_version_works() {
    let (mut world, start_ms) = on_the_minute();
    let old = declare(&mut world, 1, &[(EVERY, "10s")]);
    declare(&mut world, 2, &[(EVERY, "10s")]);
    assert!(matches!(
        change(&mut world, by_id(old), Action::Cancel),
        TimerOpResult::AlreadySettled { .. }
    ));
    world.run_for("15s");
    declare(&mut world, 1, &[(EVERY, "10s")]);
    world.run_for("10s");
    assert_eq!(runs(&mut world, start_ms), [(10, 2), (20, 1)]);
}

#[test]
fn a_replacement_that_races_a_firing_leaves_one_run_for_each_time() {
    for rule in [(CRON, "*/10 * * * * *"), (EVERY, "10s")] {
        for (early_ms, steps) in
            (0..2).flat_map(|early_ms| (0..8).map(move |steps| (early_ms, steps)))
        {
            let (mut world, start_ms) = on_the_minute();
            declare(&mut world, 1, &[rule]);
            world.run_for("9998ms");
            world.tick(time("2ms") - time(&format!("{early_ms}ms")));
            (0..steps).for_each(|_| _ = world.step().unwrap());
            world.submit(LeaderCall::SendNamed, declaration("job", 2, 2, &[rule]));
            world.tick(time("1ms"));
            world.run_for("15s");
            let times =
                Vec::from_iter(runs(&mut world, start_ms).into_iter().map(|(time, _)| time));
            assert_eq!(times, [10, 20], "{rule:?}, {early_ms} ms early, after {steps} steps");
        }
    }
}

#[test]
fn a_schedule_that_is_cancelled_and_made_again_within_a_period_runs() {
    let (mut world, start_ms) = on_the_minute();
    for _ in 0..3 {
        change(&mut world, job(), Action::Cancel);
        declare(&mut world, 1, &[(CRON, "* * * * *")]);
        world.run_for("40s");
    }
    assert_eq!(runs(&mut world, start_ms), [(60, 1), (120, 1)]);
}

#[test]
fn a_replacement_inside_the_jitter_loses_no_run() {
    let (mut world, start_ms) = on_the_minute();
    let due_ms = due_ms(
        try_declare(&mut world, 1, &[(CRON, "* * * * *"), (JITTER, "50s")]).unwrap().messages[0],
    );
    assert!((start_ms + 60_002..=start_ms + 110_000).contains(&due_ms));
    world.run_for("60001ms");
    declare(&mut world, 2, &[(CRON, "*/1 * * * *"), (JITTER, "50s")]);
    world.run_for("110s");
    assert_eq!(runs(&mut world, start_ms), [(60, 2), (120, 2)]);
    assert_eq!(
        Vec::from_iter(world.read("a").iter().map(|it| it.store_ms)),
        [due_ms, due_ms + 60_000]
    );
}

#[test]
fn after_an_outage_or_a_pause_the_missed_runs_come_once_or_all_or_not_at_all() {
    let hourly = |hours: &[u64]| Vec::from_iter(hours.iter().map(|hour| (hour * 3600, 1)));
    for is_outage in [true, false] {
        for (mode, hours) in [("once", &[3, 4][..]), ("all", &[1, 2, 3, 4]), ("skip", &[4])] {
            let (mut world, start_ms) = on_the_minute();
            declare(&mut world, 1, &[(EVERY, "1h"), (IF_MISSED, mode)]);
            if is_outage {
                stop_for(&mut world, "3h30m");
            } else {
                pause(&mut world, true);
                world.run_for("3h30m");
                pause(&mut world, false);
            }
            world.run_for("1h");
            assert_eq!(runs(&mut world, start_ms), hourly(hours), "{mode}");
        }
    }
}

#[test]
fn a_failover_misses_nothing_and_after_a_year_a_schedule_resumes_at_once() {
    let (mut world, start_ms) = on_the_minute();
    declare(
        &mut world,
        1,
        &[(CRON, "* * * * *"), (TIME_ZONE, "Europe/Berlin"), (IF_MISSED, "skip")],
    );
    stop_for(&mut world, "90s");
    assert_eq!(runs(&mut world, start_ms), [(60, 1)]);
    world.commit("reader", "a", 0);
    stop_for(&mut world, "365d");
    assert_eq!(runs(&mut world, start_ms), [(60, 1), (365 * 86_400 + 60, 1)]);
}

#[test]
fn firing_a_schedule_adds_a_run_and_a_reschedule_moves_only_the_next() {
    let (mut world, start_ms) = on_the_minute();
    let id = declare(&mut world, 1, &[(EVERY, "1m")]);
    for target in [job(), by_id(id), Target::Key("order-1".into())] {
        world.run_for("10s");
        change(&mut world, target, Action::Reschedule(Delay::AfterMs(0)));
    }
    change(&mut world, job(), Action::Reschedule(Delay::AfterMs(45_000)));
    world.run_for("100s");
    assert_eq!(runs(&mut world, start_ms), [10, 20, 30, 60, 120].map(|time| (time, 1)));
    assert_eq!((world.read("a")[3].store_ms - start_ms, world.pending()), (75_000, 1));
}

#[test]
fn a_stored_schedule_that_cannot_be_read_is_delivered_once_and_ends() {
    let mut world = World::new(settings());
    let mut send = named("job", 1, IfExists::Keep, Delay::AfterMs(1000));
    properties::add(&mut send.messages[0].properties, CRON, "TZ=UTC");
    properties::add(&mut send.messages[0].properties, IF_MISSED, "once");
    assert!(
        world
            .call(LeaderCall::SendNamed, send.clone())
            .unwrap_err()
            .to_string()
            .contains("time zone")
    );
    // A send that is not marked as named goes round that check, and stores what a later program might meet.
    PendingName { name: "job", send: send.naming.take().unwrap().send }
        .add_to(&mut send.messages[0].properties);
    world.call(LeaderCall::Send, send).unwrap();
    world.run_for("1m");
    assert_eq!((world.numbers("a"), world.pending()), (vec![1], 0));
}

#[test]
fn a_schedule_that_nobody_consumes_stops_at_its_topics_limit_and_goes_on_when_there_is_room() {
    let (mut world, _) = on_the_minute();
    declare(&mut world, 1, &[(EVERY, "1s")]);
    world.commit("reader", "a", 0);
    edit(&mut world, AdminOp::TopicLimit { name: "a".into(), max_bytes: Some(8192) }).unwrap();
    world.run_for("5m");
    let end = world.bounds(queue("a", 0)).end;
    assert!((5..40).contains(&end), "{end}");
    world.commit("reader", "a", end);
    world.run_for("10s");
    assert!(world.bounds(queue("a", 0)).end > end);
}

#[test]
fn schedules_that_have_no_room_hold_up_no_timer_and_all_go_on_later() {
    let (mut world, _) = on_the_minute();
    for at in 0..3000 {
        world.submit(LeaderCall::SendNamed, declaration(&at.to_string(), at, at, &[(EVERY, "1h")]));
        (at % 100 == 99).then(|| world.settle());
    }
    world.send("a", 5000..5001, Delay::AfterMs(3_601_000));
    let limit = |max_bytes| AdminOp::TopicLimit { name: "a".into(), max_bytes };
    edit(&mut world, limit(Some(8192))).unwrap();
    world.run_for("1h2s");
    assert_eq!(world.numbers("a"), [5000]);
    world.reboot();
    world.run_for("5s");
    edit(&mut world, limit(None)).unwrap();
    world.run_for("3s");
    assert_eq!(world.numbers("a"), Vec::from_iter([5000].into_iter().chain(0..3000)));
}

#[test]
fn a_wait_behind_a_fire_rate_skips_nothing_however_it_ends_and_a_long_pause_still_does() {
    for (pause_for, expected) in [("1s", 200), ("2m", 101)] {
        let (mut world, _) = on_the_minute();
        for at in 0..200 {
            let send = declaration(&at.to_string(), at, at, &[(EVERY, "1h"), (IF_MISSED, "skip")]);
            world.call(LeaderCall::SendNamed, send).unwrap();
        }
        set_firing(&mut world, |it| it.fire_rate = Some(1));
        world.run_for("1h100s500ms");
        pause(&mut world, true);
        world.run_for(pause_for);
        pause(&mut world, false);
        world.run_for("10s");
        set_firing(&mut world, |it| it.fire_rate = Some(0));
        world.run_for("1s");
        assert_eq!(world.numbers("a").len(), expected);
    }
}

#[test]
fn a_new_body_keeps_the_time_of_a_rescheduled_occurrence() {
    let (mut world, start_ms) = on_the_minute();
    declare(&mut world, 1, &[(EVERY, "1h")]);
    change(&mut world, job(), Action::Reschedule(Delay::AfterMs(6 * 3_600_000)));
    world.run_for("2h");
    declare(&mut world, 2, &[(EVERY, "1h")]);
    world.run_for("3h59m");
    assert_eq!(runs(&mut world, start_ms), []);
    world.run_for("2m");
    assert_eq!(runs(&mut world, start_ms), [(6 * 3600, 2)]);
}

#[test]
fn only_a_fire_adds_a_run_and_its_repeats_amid_moves_add_none() {
    let (mut world, start_ms) = on_the_minute();
    let op = |target, action| TimerOp { topic: "a".into(), target, action };
    let fire = Action::Reschedule(Delay::AfterMs(0));
    world.send("a", 9..10, Delay::AfterMs(86_400_000));
    world.submit(LeaderCall::SendNamed, declaration("job", 1, 1, &[(EVERY, "1h")]));
    world.submit(LeaderCall::TimerOp, op(job(), fire));
    world.run_for("10s");
    for _ in 0..3 {
        world.call(LeaderCall::TimerOpAmidMoves, op(Target::Key("order-1".into()), fire)).unwrap();
    }
    world.run_for("10s");
    pause(&mut world, true);
    world.run_for("90m");
    for (token, target) in (0..).zip([job(), Target::Key("order-1".into())]) {
        change(&mut world, target, Action::Shift(Shift { by_ms: -1, token }));
    }
    pause(&mut world, false);
    world.run_for("10s");
    assert_eq!(runs(&mut world, start_ms), [(0, 1), (10, 1), (3600, 1)]);
}

/// Each schedule's occurrences are its beat, with no gap unless it may have some, through all that can happen to it.
#[test]
fn schedules_pauses_and_rates_agree_with_a_model_through_power_cuts_clock_steps_and_trims() {
    const MODES: [&str; 3] = ["all", "once", "skip"];
    const RATE: u64 = 20;
    for_each_seed(12, |seed| {
        let mut world = World::off(Settings { retention_ms: 5000, ..settings() }, seed);
        world.start().unwrap();
        let declare = |world: &mut World, at: u64| {
            let every = format!("{}s", 1 + at % 4);
            let pairs = [(EVERY, &*every), (IF_MISSED, MODES[at as usize % 3]), (JITTER, "3s")];
            let mut send = declaration(&at.to_string(), world.rng.u64(..), at, &pairs);
            properties::add(
                &mut send.messages[0].properties,
                "version",
                &world.rng.u8(..2).to_string(),
            );
            world.call(LeaderCall::SendNamed, send).unwrap();
        };
        let start_ms = world.now_ms();
        (0..6).for_each(|at| declare(&mut world, at));
        world.commit("reader", "a", 0);
        let (mut is_paused, mut has_rate, mut offset) = (false, false, 0);
        let mut last_runs = BTreeMap::from_iter((0..6).map(|at| (at, start_ms)));
        for step in 0..=200 {
            let began = world.clock.now().steady;
            let (was_paused, had_rate) = (is_paused, has_rate);
            match if step == 200 { 99 } else { world.rng.u8(..20) } {
                0..4 => {
                    let at = world.rng.u64(..6);
                    declare(&mut world, at)
                }
                4..6 => {
                    is_paused = world.rng.u8(..3) == 0;
                    pause(&mut world, is_paused);
                }
                6 => {
                    has_rate = world.rng.bool();
                    set_firing(&mut world, |it| {
                        it.fire_rate = Some(if has_rate { RATE as u32 } else { 0 })
                    });
                }
                7 => stop_for(&mut world, "20s"),
                8 => world.rebuild_indexes(),
                9 => {
                    let by_ms = world.rng.i64(-5000..90_000);
                    world.step_wall_clock(by_ms)
                }
                99 => {
                    (is_paused, has_rate) = (false, false);
                    set_firing(&mut world, |it| (it.paused, it.fire_rate) = (Some(false), Some(0)));
                    world.run_for("10s");
                }
                _ => {
                    world.send("b", 0..30, Delay::None);
                    world.run_for("1500ms")
                }
            }
            let seen = world.read_from(queue("a", 0), offset);
            let seconds = (world.clock.now().steady - began).as_secs_f64();
            assert!(seen.is_empty() || !(was_paused && is_paused), "a paused topic has fired");
            assert!(
                !(had_rate && has_rate) || seen.len() as f64 <= RATE as f64 * (seconds + 0.1) + 2.0,
                "{} fired",
                seen.len()
            );
            for seen in &seen {
                let scheduled_ms = schedule::scheduled_ms(&seen.properties).unwrap();
                let every_ms = 1000 * (1 + seen.number % 4);
                let gap_ms = scheduled_ms
                    .checked_sub(last_runs.insert(seen.number, scheduled_ms).unwrap())
                    .unwrap();
                let is_right = if seen.number % 3 == 0 {
                    gap_ms == every_ms
                } else {
                    gap_ms > 0 && gap_ms % every_ms == 0
                };
                assert!(
                    is_right && seen.store_ms >= scheduled_ms,
                    "{seen:?} came after {gap_ms} ms"
                );
            }
            offset += seen.len() as u64;
            world.commit("reader", "a", offset);
        }
        assert!(
            last_runs.values().all(|last_ms| last_ms + 7000 >= world.now_ms()),
            "a schedule has stopped"
        );
        assert!(world.pending() == 6 && world.store().readable().start > 0);
    });
}
