//! What the retention time deletes, and what it does not.

use tminus_engine::api::{
    Delay, Found, LeaderCall, LocalCall, OffsetReset, Place, QueueRange, ReadCall,
};
use tminus_engine::rules::drain::count_drain;
use tminus_engine::settings::Settings;
use tminus_protocol::duration::DAY_MS;

use crate::groups::{client, heartbeat, member};
use crate::world::*;

const YEAR_MS: i64 = 365 * DAY_MS as i64;

fn short_retention() -> World {
    World::new(Settings { retention_ms: 10_000, ..settings() })
}

fn traffic(world: &mut World, seconds: u64) {
    for _ in 0..seconds {
        world.send("traffic", 0..50, Delay::None);
        world.run_for("1s");
    }
}

#[test]
fn a_delay_outlasts_retention_which_counts_from_the_firing() {
    let mut world = short_retention();
    let sent = world.send("a", 0..1, Delay::AfterMs(60_000))[0];
    traffic(&mut world, 69);
    assert!(world.store().readable().start > sent.id);
    assert_eq!(
        world.read("a").iter().map(|seen| seen.store_ms).collect::<Vec<_>>(),
        [due_ms(sent)]
    );
    traffic(&mut world, 6);
    assert_eq!(world.bounds(queue("a", 0)), 1..1);
}

#[test]
fn one_long_delay_does_not_pin_the_log() {
    let mut world = short_retention();
    world.send("a", 0..1, Delay::AfterMs(30 * DAY_MS));
    traffic(&mut world, 100);
    world.run_for("30s");
    assert!(
        world.disk.used_bytes() < 3 * world.settings.store.segment_bytes,
        "{}",
        world.disk.used_bytes()
    );
    world.rebuild_indexes();
    assert_eq!(world.pending(), 1);
    world.step_wall_clock(30 * DAY_MS as i64);
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [0]);
}

#[test]
fn offsets_and_topics_outlive_their_last_message_and_the_indexes() {
    let mut world = short_retention();
    world.send("a", 0..5, Delay::None);
    world.commit("shop", "a", 5);
    world.run_for("25s");
    assert_eq!(world.bounds(queue("a", 0)), 5..5);
    let catalog = world.store().catalog().clone();
    world.rebuild_indexes();
    assert_eq!(world.store().catalog(), &catalog);
    assert_eq!(world.send("a", 5..6, Delay::None)[0].place, Place::Queued { offset: 5 });
    let pulled = world.call(ReadCall::Pull, pull_of(queue("a", 0), 3)).unwrap();
    assert!(matches!(pulled.found, Found::Moved(5)));
}

#[test]
fn relocation_stops_when_most_of_the_log_is_waiting() {
    let mut world = short_retention();
    for batch in 0..40 {
        world.send("a", batch * 20..batch * 20 + 20, Delay::AfterMs(DAY_MS));
        world.send("traffic", 0..60, Delay::None);
    }
    world.run_for("3m");
    assert!(world.store().readable().start > 0);
    let changes = world.disk.changes();
    world.run_for("10m");
    assert_eq!((world.disk.changes(), world.pending()), (changes, 800));
}

#[test]
fn snapshots_of_large_metadata_do_not_keep_relocation_going() {
    let mut world = short_retention();
    (0..60).for_each(|id| heartbeat(&mut world, &client(id), &format!("group-{id}"), member(1)));
    for batch in 0..10 {
        world.send("a", batch * 20..batch * 20 + 20, Delay::AfterMs(DAY_MS));
        world.send("traffic", 0..400, Delay::None);
    }
    world.run_for("3m");
    assert!(world.store().readable().start > 0);
    let changes = world.disk.changes();
    world.run_for("3m");
    assert_eq!((world.disk.changes(), world.pending()), (changes, 200));
}

#[test]
fn every_stretch_of_a_slow_queue_reads_as_its_old_files_go() {
    let mut world = World::new(Settings { retention_ms: 4000, ..settings() });
    for round in 0..30 {
        if round % 3 == 0 {
            world.send("slow", round..round + 2, Delay::None);
        }
        world.send("busy", 0..400, Delay::None);
        world.run_for("1s");
        let bounds = world.bounds(queue("slow", 0));
        for wanted in
            (0..=bounds.end).flat_map(|start| [start..start, start..start + 1, start..start + 3])
        {
            let retained = wanted.clone().filter(|offset| bounds.contains(offset)).count();
            let reader = world
                .call(ReadCall::Queue, QueueRange { queue: queue("slow", 0), offsets: wanted })
                .unwrap();
            assert_eq!(reader.entries().unwrap().len(), retained);
        }
    }
    assert!(world.bounds(queue("slow", 0)).start > 0);
}

/// A group has consumed the first 100 of 400.
fn with_unread(settings: Settings) -> World {
    let mut world = World::new(settings);
    (0..8).for_each(|batch| _ = world.send("a", batch * 50..batch * 50 + 50, Delay::None));
    world.commit("shop", "a", 100);
    world
}

#[test]
fn unread_messages_outlast_an_absence_and_a_late_restore_and_consumed_ones_do_not() {
    let pauses: [fn(&mut World); 2] = [|it| it.tick(time("4d")), |it| it.restore_after("4d")];
    for pause in pauses {
        let mut world = with_unread(settings());
        pause(&mut world);
        world.run_for("2m");
        assert_eq!((world.numbers("a"), world.lost("a", "shop")), (Vec::from_iter(100..400), 0));
        world.commit("shop", "a", 400);
        world.run_for("2m");
        assert_eq!(world.bounds(queue("a", 0)), 400..400);
    }
}

#[test]
fn a_clock_that_is_wrong_for_two_seconds_deletes_nothing() {
    for keep_unread in [true, false] {
        let mut world = with_unread(Settings { keep_unread, ..settings() });
        for step_ms in [YEAR_MS, -YEAR_MS, -YEAR_MS, YEAR_MS] {
            world.step_wall_clock(step_ms);
            world.run_for("2s");
        }
        world.run_for("5m");
        assert_eq!(world.bounds(queue("a", 0)), 0..400);
    }
}

#[test]
fn without_keep_unread_the_retention_time_is_a_hard_limit_and_each_loss_is_counted() {
    let mut world =
        with_unread(Settings { keep_unread: false, retention_ms: 10_000, ..settings() });
    world.commit("audit", "a", 350);
    world.send("nobody", 0..5, Delay::None);
    world.run_for("9s");
    assert_eq!(world.bounds(queue("a", 0)), 0..400);
    world.run_for("5s");
    world.rebuild_indexes();
    assert_eq!((world.bounds(queue("a", 0)), world.bounds(queue("nobody", 0))), (400..400, 5..5));
    let lost = [("a", "shop"), ("a", "audit"), ("nobody", "")];
    assert_eq!(lost.map(|(topic, group)| world.lost(topic, group)), [300, 50, 0]);
}

#[test]
fn dead_letters_and_retries_stay_and_what_no_group_reads_goes() {
    let mut world = short_retention();
    heartbeat(&mut world, &client(1), "shop", member(1));
    let topics = ["%DLQ%shop", "%DLQ%deleted", "%RETRY%shop", "misspelt"];
    topics.iter().for_each(|topic| _ = world.send(topic, 0..1, Delay::None));
    topics[..2].iter().for_each(|topic| world.commit("TOOLS_CONSUMER", topic, 1));
    traffic(&mut world, 30);
    assert_eq!(topics.map(|topic| world.numbers(topic).len()), [1, 1, 1, 0]);
    assert_eq!(world.store().catalog().losses().count(), 0);
}

#[test]
fn a_message_from_the_future_stops_neither_expiry_nor_a_search_by_time() {
    let mut world = short_retention();
    world.send("a", 0..1, Delay::None);
    world.step_wall_clock(YEAR_MS);
    ["a", "lone"].into_iter().for_each(|topic| _ = world.send(topic, 1..2, Delay::None));
    world.step_wall_clock(-YEAR_MS);
    let start_ms = world.now_ms();
    for second in 1..=8 {
        world.run_for("1s");
        world.send("a", 0..100, Delay::None);
        let reader = world
            .call(ReadCall::Queue, QueueRange { queue: queue("a", 0), offsets: 0..999 })
            .unwrap();
        let find = |second| reader.first_at_time(start_ms + second * 1000, world.now_ms() + 60_000);
        // The message of unknown age counts as stored with the next.
        let first = if second == 1 { 1 } else { second * 100 - 98 };
        assert_eq!((find(second).unwrap(), find(second + 1).unwrap()), (Some(first), None));
    }
    world.run_for("25s");
    assert_eq!((world.bounds(queue("a", 0)), world.bounds(queue("lone", 0))), (802..802, 1..1));
    assert!(world.store().readable().count() < 2 * world.settings.store.segment_bytes as usize);
}

#[test]
fn a_reset_that_overtakes_a_plan_keeps_its_messages() {
    for (steps, max_format_level) in (0..20).flat_map(|steps| [(steps, 1), (steps, 2)]) {
        let mut world =
            with_unread(Settings { retention_ms: 10_000, max_format_level, ..settings() });
        world.commit("shop", "a", 400);
        world.tick(time("11s"));
        (0..steps).for_each(|_| _ = world.step().unwrap());
        let offsets = vec![(0, 0)];
        let reset =
            OffsetReset { group: "shop".into(), topic: "a".into(), offsets, may_skip: true };
        let mut done = world.submit(LeaderCall::ResetOffsets, reset);
        while done.try_recv().is_err() {
            world.step().unwrap();
        }
        let start = world.bounds(queue("a", 0)).start;
        world.run_for("5s");
        // The messages were either gone when the reset came, or are kept for it.
        assert_eq!(world.bounds(queue("a", 0)).start, start, "after {steps} steps");
        assert!(start == 0 || steps > 1);
        assert_eq!(world.lost("a", "shop"), 0);
    }
}

#[test]
fn unread_messages_hold_a_drain_only_for_the_retention_time() {
    let mut world = with_unread(Settings { retention_ms: 10_000, ..settings() });
    world.run_for("6s");
    world.send("a", 400..407, Delay::None);
    for (wait, unread) in [("3s", 307), ("2s", 7), ("6s", 0)] {
        world.run_for(wait);
        let drain = count_drain(&world.call(LocalCall::View, ()).unwrap()).unwrap();
        assert_eq!(drain.unread_messages, unread);
    }
    assert_eq!(world.bounds(queue("a", 0)), 100..407);
}
