//! Due times, level edits and the clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_engine::api::{Delay, LeaderCall, Pull, ReadCall};
use tminus_engine::settings::Settings;
use tminus_protocol::properties;
use tminus_store::Options;

use crate::world::*;

#[test]
fn a_message_fires_in_its_due_millisecond_and_wakes_a_held_pull() {
    let mut world = World::new(settings());
    let second = world.now_ms() + 5000;
    for (number, offset_ms) in [(0, 0), (1, 1), (2, 999)] {
        world.send("a", number..number + 1, Delay::AtMs(second + offset_ms));
    }
    let pull = Pull { hold: time("20s"), ..pull_of(queue("a", 0), 0) };
    let mut held = world.submit(ReadCall::Pull, pull);
    world.run_for("4999ms");
    assert!(held.try_recv().is_err());
    world.run_for("1ms");
    assert_eq!(seen(held.try_recv().unwrap().unwrap().found).unwrap().len(), 1);
    world.run_for("2s");
    let times: Vec<_> = world.read("a").iter().map(|seen| seen.store_ms - second).collect();
    assert_eq!(times, [0, 1, 999]);
}

#[test]
fn a_delay_is_rounded_up_and_equal_due_times_keep_their_order() {
    let mut world = World::new(settings());
    world.tick(Duration::from_micros(1));
    let sent = world.send("a", 0..3000, Delay::Level(3));
    assert_eq!(due_ms(sent[0]), world.now_ms() + 10_001);
    world.run_for("10s");
    assert_eq!(world.numbers("a"), [0; 0]);
    world.run_for("1ms");
    assert_eq!(world.numbers("a"), Vec::from_iter(0..3000));
    let delivered = &world.read("a")[0].properties;
    assert_eq!(properties::get(delivered, "REAL_TOPIC"), Some("a"));
    assert_eq!(properties::get(delivered, "REAL_QID"), Some("0"));
}

#[test]
fn editing_the_levels_moves_and_strands_nothing_even_through_a_rebuild() {
    let mut world = World::new(settings());
    let start = world.now_ms();
    world.send("a", 0..1, Delay::Level(16));
    world.send("a", 1..2, Delay::Level(18));
    world.set_levels("1s 1m");
    world.send("a", 2..3, Delay::Level(16));
    assert_eq!(world.status().metrics.clamped_levels.load(Relaxed), 1);
    world.rebuild_indexes();
    world.run_for("2h");
    let fired = world.read("a");
    let minutes: Vec<_> =
        fired.iter().map(|seen| (seen.number, (seen.store_ms - start) as f64 / 6e4)).collect();
    assert_eq!(minutes, [(2, 1.0), (0, 30.0), (1, 120.0)]);
    assert_eq!(properties::get(&fired[0].properties, "DELAY"), Some("+2"));
}

#[test]
fn a_stepping_clock_makes_nothing_early_repeated_or_skipped() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::AfterMs(1000));
    let waiting = world.send("a", 1..2, Delay::AfterMs(60_000))[0];
    world.run_for("2s");
    world.step_wall_clock(-3_600_000);
    world.send("a", 2..3, Delay::AfterMs(5000));
    world.run_for("2m");
    assert_eq!(world.numbers("a"), [0, 2]);
    world.step_wall_clock(7_200_000);
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [0, 2, 1]);
    assert!(world.read("a")[2].store_ms >= due_ms(waiting));
}

#[test]
fn a_burst_on_one_topic_takes_turns_with_other_topics_and_with_sends() {
    let mut world = World::new(settings());
    let due = Delay::AtMs(world.now_ms() + 1000);
    world.send("burst", 0..10_000, due);
    world.send("quiet", 0..1, Delay::AtMs(world.now_ms() + 1001));
    world.tick(time("2s"));
    world.step().unwrap();
    world.send("plain", 0..1, Delay::None);
    let burst = world.read("burst");
    assert!(burst.iter().map(|seen| seen.number).eq(0..10_000));
    for topic in ["quiet", "plain"] {
        let at = world.read(topic)[0].log_offset;
        let before = burst.iter().filter(|seen| seen.log_offset < at).count();
        assert!(before < 2000, "{topic} waited for {before} messages");
    }
}

#[test]
fn a_refused_batch_stores_nothing() {
    let mut world = World::new(settings());
    let too_late = new_message(1, 8, Delay::AfterMs(world.settings.max_delay_ms + 1));
    let send = send_of("a", 0, vec![new_message(0, 8, Delay::None), too_late]);
    let refusal = world.call(LeaderCall::Send, send).unwrap_err();
    assert_eq!(refusal.to_string(), "a delay of 366d1ms is longer than the maximum of 366d");
    assert_eq!(world.store().catalog().topics().len(), 0);
}

#[test]
fn only_messages_that_are_nearly_due_are_read_ahead_and_only_once() {
    let mut world = World::new(settings());
    let soon = world.send("a", 0..100, Delay::AfterMs(60_000));
    world.send("a", 100..200, Delay::AfterMs(600_000));
    world.reboot();
    world.run_for("50s");
    assert_eq!(world.disk.bytes_read_ahead(), 0);
    world.run_for("9s");
    let index = world.store().schedule_reader();
    let bytes: u64 =
        soon.iter().map(|stored| u64::from(index.by_id(stored.id).unwrap().unwrap().0.size)).sum();
    assert_eq!((world.disk.bytes_read_ahead(), world.pending()), (bytes, 200));
}

#[test]
fn a_slow_sync_is_shared_by_a_whole_batch_of_firings() {
    let mut world = World::new(Settings {
        store: Options { segment_bytes: 1 << 30, checkpoint_bytes: 1 << 30 },
        ..settings()
    });
    (0..5).for_each(|batch| {
        drop(world.send("a", batch * 10_000..(batch + 1) * 10_000, Delay::Level(1)))
    });
    world.tick(time("1s"));
    let due_ms = world.now_ms();
    while world.pending() > 0 {
        world.step().unwrap();
        world.tick(time("5ms"));
    }
    assert!(world.now_ms() - due_ms < 1000, "{} ms", world.now_ms() - due_ms);
    assert!(world.numbers("a").into_iter().eq(0..50_000));
}
