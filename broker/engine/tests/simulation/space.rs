//! A small disk: what may refuse a send, and what goes when there is no room.

use tminus_engine::api::{
    Action, AdminOp, Delay, Heartbeat, LeaderCall, OffsetCommit, Place, Refusal, SessionCall,
    Target, TimerOp, TimerOpResult,
};
use tminus_engine::settings::{Settings, WhenFull};
use tminus_protocol::duration::DAY_MS;
use tminus_store::Options;
use tminus_store::metadata::TopicSettings;

use crate::edits::{edit, topic};
use crate::groups::{client, heartbeat, member};
use crate::world::*;

pub const SIZE_BYTES: u64 = 1 << 20;
pub const MONTH: Delay = Delay::AfterMs(30 * DAY_MS);

/// The disk is exactly as large as the broker is told, so a write beyond that fails.
pub fn small_disk(settings: Settings) -> World {
    let store = Options { segment_bytes: SIZE_BYTES / 128, checkpoint_bytes: SIZE_BYTES / 16 };
    let world = World::new(Settings { size_bytes: SIZE_BYTES, store, ..settings });
    world.disk.set_capacity(SIZE_BYTES);
    world
}

fn delete_oldest() -> World {
    small_disk(Settings { when_full: WhenFull::DeleteOldest, ..settings() })
}

/// Sends until a send is refused. Gives how many were not, and the refusal.
pub fn fill(world: &mut World, topic: &str, delay: Delay) -> (u64, String) {
    let mut answers = (0..10_000).map(|n| (n, world.try_send(topic, new_message(n, 1000, delay))));
    let refused = answers.find_map(|(number, answer)| Some((number, answer.err()?.to_string())));
    refused.expect("the disk fills")
}

/// Messages that a group consumes at once, until they have taken some laps of the disk.
#[track_caller]
pub fn traffic(world: &mut World, laps: u64) {
    for _ in 0..laps * SIZE_BYTES / 10_000 {
        let send = send_of("traffic", 0, vec![new_message(0, 1000, Delay::None); 10]);
        world.call(LeaderCall::Send, send).unwrap();
        let end = world.bounds(queue("traffic", 0)).end;
        world.commit("drain", "traffic", end);
        world.tick(time("1ms"));
    }
}

#[track_caller]
fn assert_idle(world: &mut World) {
    world.run_for("2m");
    let changes = world.disk.changes();
    world.run_for("10m");
    assert_eq!(world.disk.changes(), changes, "an idle broker writes");
}

#[test]
fn one_message_that_nobody_consumes_stops_no_traffic_and_stays() {
    for topic in ["%DLQ%shop", "misspelt"] {
        let mut world = small_disk(settings());
        world.send(topic, 7..8, Delay::None);
        let before = world.read(topic);
        traffic(&mut world, 5);
        assert_eq!(world.read(topic), before);
        assert_idle(&mut world);
    }
}

#[test]
fn traffic_flows_past_timers_that_leave_a_quarter_or_an_eighth_as_headroom() {
    for divisor in [4, 8] {
        let mut world = small_disk(settings());
        while world.status().disk.headroom_bytes > SIZE_BYTES / divisor + 4000 {
            world.try_send("later", new_message(0, 1000, MONTH)).unwrap();
            world.run_for("2s");
        }
        let pending = world.pending();
        traffic(&mut world, 4);
        assert_idle(&mut world);
        world.step_wall_clock(30 * DAY_MS as i64);
        world.run_for("2s");
        assert_eq!(world.numbers("later").len() as u64, pending);
    }
}

#[test]
fn traffic_flows_through_many_topics_and_groups_with_a_timer_now_and_then() {
    let (mut world, mut timers) = (small_disk(settings()), 0);
    let name = |number: u64| format!("t{}", number % 40);
    for number in 0..40 {
        edit(&mut world, topic(&name(number), 8, TopicSettings::default())).unwrap();
    }
    for number in 0..5000 {
        let (topic, delay) = (name(number), if number % 200 == 0 { MONTH } else { Delay::None });
        let send =
            send_of(&topic, (number / 40 % 8) as u32, vec![new_message(number, 1000, delay)]);
        let receipt = world.call(LeaderCall::Send, send).unwrap();
        let Place::Queued { offset } = receipt.messages[0].place else {
            timers += 1;
            continue;
        };
        let queue = queue(&topic, receipt.queue);
        let commit = OffsetCommit { group: topic, queue, offset: offset + 1, wait: false };
        world.call(LeaderCall::CommitOffset, commit).unwrap();
        world.tick(time("5ms"));
    }
    assert_idle(&mut world);
    let catalog = world.store().catalog().clone();
    world.rebuild_indexes();
    assert!(*world.store().catalog() == catalog && world.pending() == timers);
}

#[test]
fn a_full_disk_refuses_sends_while_all_that_is_pending_can_still_fire() {
    let mut world = small_disk(settings());
    let (count, refusal) = fill(&mut world, "a", Delay::AfterMs(3_600_000));
    assert!(
        refusal.contains("disk is full") && refusal.contains(&format!("{count} pending")),
        "{refusal}"
    );
    assert!(count * 1000 > SIZE_BYTES / 4, "only {count} fitted");
    assert!(world.status().disk.is_full());
    world.run_for("1h");
    assert_eq!(world.numbers("a"), Vec::from_iter(0..count));
    world.commit("shop", "a", count);
    world.try_send("a", new_message(0, 1000, Delay::None)).unwrap();
}

#[test]
fn the_topic_that_holds_the_space_is_refused_first_and_no_refusal_names_another() {
    let mut world = small_disk(settings());
    world.send("orders", 0..1, Delay::None);
    let (_, refusal) = fill(&mut world, "ads", MONTH);
    assert!(refusal.contains("The topic ads holds") && !refusal.contains("orders"), "{refusal}");
    for number in 1..2000 {
        world.try_send("orders", new_message(number, 1000, Delay::None)).unwrap();
        world.commit("shop", "orders", number);
    }
    // Each takes a part of what is left, until a newcomer finds nothing.
    let mut refusals = (0..20).map(|number| fill(&mut world, &format!("t{number}"), MONTH));
    let (_, refusal) = refusals.find(|(count, _)| *count == 0).unwrap();
    assert!(refusal.contains("disk is full") && !refusal.contains("ads"), "{refusal}");
}

#[test]
fn young_unread_data_is_never_deleted_and_the_refusal_names_its_holder() {
    let mut world = small_disk(settings());
    let (count, refusal) = fill(&mut world, "a", Delay::None);
    assert!(
        refusal.contains("The topic a holds") && refusal.contains("no group consumes"),
        "{refusal}"
    );
    world.commit("slow", "a", 0);
    world.commit("fast", "a", count);
    let (_, refusal) = fill(&mut world, "a", Delay::None);
    assert!(refusal.contains("the group slow has not consumed"), "{refusal}");
    assert_eq!(world.bounds(queue("a", 0)).start, 0);

    world.commit("slow", "a", 100);
    assert!((90..=110).contains(&fill(&mut world, "a", Delay::None).0));
    assert!((1..=100).contains(&world.bounds(queue("a", 0)).start));
}

#[test]
fn old_unread_data_goes_before_a_send_is_refused_from_the_topic_that_holds_most() {
    let mut world = small_disk(settings());
    for (topic, count) in [("%DLQ%shop", 1), ("little", 50), ("much", 400)] {
        (0..count)
            .for_each(|n| _ = world.try_send(topic, new_message(n, 1000, Delay::None)).unwrap());
        world.commit("shop", topic, 0);
    }
    world.tick(time("4d"));
    traffic(&mut world, 2);
    assert_eq!(world.store().catalog().losses().count(), 0, "there was room");

    (0..250).for_each(|n| _ = world.try_send("new", new_message(n, 1000, Delay::None)).unwrap());
    let much = world.bounds(queue("much", 0)).start;
    assert!((50..250).contains(&much), "{much}");
    assert_eq!([world.lost("much", "shop"), world.lost("little", "shop")], [much, 0]);

    fill(&mut world, "new", Delay::None);
    assert_eq!(world.bounds(queue("new", 0)).start, 0);
    assert!(world.lost("little", "shop") > 45 && world.lost("much", "shop") > 395);
    assert_eq!(world.numbers("%DLQ%shop"), [0]);
}

#[test]
fn delete_oldest_gives_up_the_largest_topics_unread_messages_and_counts_them() {
    let mut world = delete_oldest();
    world.send("later", 0..10, Delay::AfterMs(600_000));
    world.send("small", 0..10, Delay::None);
    for _ in 0..400 {
        world.send("a", 0..30, Delay::None);
        world.run_for("1s");
    }
    let retained = world.bounds(queue("a", 0));
    assert!(retained.start > 0 && retained.end - retained.start > 1200, "{retained:?}");
    assert_eq!(world.lost("a", ""), retained.start);
    assert!(!world.status().disk.is_full());
    world.run_for("200s");
    assert_eq!(
        [world.numbers("later"), world.numbers("small")],
        [(); 2].map(|()| Vec::from_iter(0..10))
    );
}

#[test]
fn delete_oldest_takes_nothing_from_a_small_topic_for_another_topics_timers() {
    let mut world = delete_oldest();
    world.send("orders", 0..100, Delay::None);
    (0..10).for_each(|_| drop(world.send("large", 0..100, Delay::None)));
    let (_, refusal) = fill(&mut world, "ads", MONTH);
    assert!(refusal.contains("The topic ads holds"), "{refusal}");
    assert_eq!(world.bounds(queue("orders", 0)), 0..100);
    assert!(world.lost("large", "") > 500);
    world.send("orders", 0..1, Delay::None);
}

#[test]
fn a_send_that_could_never_fit_costs_no_unread_message() {
    let mut world = delete_oldest();
    world.send("a", 0..500, Delay::None);
    world.run_for("2s");
    world.try_send("b", new_message(0, 2 << 20, Delay::None)).unwrap_err();
    world.run_for("2s");
    assert_eq!(world.bounds(queue("a", 0)), 0..500);
}

#[test]
fn a_topics_own_limit_refuses_only_its_live_data_and_outlasts_other_edits() {
    let mut world = World::new(settings());
    let limit = |max_bytes| AdminOp::TopicLimit { name: "a".to_owned(), max_bytes };
    assert_eq!(edit(&mut world, limit(Some(1))), Err(Refusal::NoTopic("a".to_owned())));
    edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
    edit(&mut world, limit(Some(100_000))).unwrap();
    edit(&mut world, topic("a", 2, TopicSettings::default())).unwrap();
    world.reboot();
    // All at once, so that none is applied or counted when the last is judged.
    let send = |_| send_of("a", 0, vec![new_message(0, 1000, Delay::None)]);
    let mut answers =
        Vec::from_iter((0..200).map(send).map(|it| world.submit(LeaderCall::Send, it)));
    world.run_for("3s");
    let count = answers.iter_mut().filter_map(|it| it.try_recv().unwrap().ok()).count() as u64;
    assert!((80..=90).contains(&count), "{count}");
    let (more, refusal) = fill(&mut world, "a", Delay::None);
    assert!(refusal.contains("the topic a is full: its maxBytes is 97.7 KiB"), "{refusal}");
    let refusal =
        world.try_send("a", new_message(0, 200_000, Delay::None)).unwrap_err().to_string();
    assert!(refusal.starts_with("this send takes 195."), "{refusal}");
    world.send("b", 0..1000, Delay::None);

    world.commit("shop", "a", count + more);
    assert!(fill(&mut world, "a", MONTH).0 >= 75);
    edit(&mut world, limit(None)).unwrap();
    world.send("a", 0..1000, Delay::None);
}

#[test]
fn a_cancellation_finds_a_message_whose_send_was_still_waiting_for_space() {
    let mut world = small_disk(settings());
    let (count, _) = fill(&mut world, "a", Delay::None);
    world.commit("shop", "a", count);
    let send = send_of("a", 0, vec![new_message(77, 1000, Delay::AfterMs(5000))]);
    let mut sent = world.submit(LeaderCall::Send, send);
    let target = Target::Key("order-77".to_owned());
    let cancel = TimerOp { topic: "a".to_owned(), target, action: Action::Cancel };
    let changed = world.call(LeaderCall::TimerOp, cancel).unwrap();
    world.run_for("10s");
    let is_stored = sent.try_recv().unwrap().is_ok();
    assert_eq!(is_stored, matches!(changed, TimerOpResult::Applied { count: 1, .. }));
    assert_eq!((world.pending(), world.bounds(queue("a", 0)).end), (0, count));
}

#[test]
fn a_full_disk_still_says_what_is_wrong_with_a_send_itself() {
    let mut world = small_disk(settings());
    fill(&mut world, "a", Delay::None);
    let refusal = world.try_send("a", new_message(0, 1000, Delay::AtMs(5))).unwrap_err();
    assert!(matches!(refusal, Refusal::IllegalMessage(_)), "{refusal}");
}

#[test]
fn restless_members_cannot_take_the_room_that_is_kept_for_firing() {
    let mut world = small_disk(settings());
    let (count, _) = fill(&mut world, "a", Delay::AfterMs(60_000));
    heartbeat(&mut world, &client(1), "shop", member(0));
    for version in 1..3000 {
        let (session, groups) = (client(1), vec![("shop".to_owned(), member(version))]);
        let heartbeat = Heartbeat { session, client: "c1".to_owned(), groups };
        // It may be refused for a while.
        _ = world.call(SessionCall::Heartbeat, heartbeat);
    }
    world.run_for("1m");
    assert_eq!(world.numbers("a"), Vec::from_iter(0..count));
}

#[test]
fn a_trim_of_many_queues_takes_many_short_turns() {
    const TOPICS: u32 = 40;
    let mut world = World::new(Settings { retention_ms: 10_000, ..settings() });
    for name in (0..TOPICS).map(|number| format!("t{number}")) {
        edit(&mut world, topic(&name, 1024, TopicSettings::default())).unwrap();
        for send in
            (0..1024).map(|queue| send_of(&name, queue, vec![new_message(0, 8, Delay::None)]))
        {
            world.submit(LeaderCall::Send, send);
        }
    }
    world.settle();
    world.tick(time("11s"));
    let (start, mut longest) = (world.store().start(), 0);
    while world.store().start() == start {
        let end = world.store().log().end();
        if !world.step().unwrap() {
            world.tick(time("100ms"));
        }
        longest = longest.max(world.store().log().end() - end);
    }
    // Stating every queue at once would take over a megabyte.
    assert!(longest < 200_000, "one turn wrote {longest} bytes");
    world.settle();
    world.rebuild_indexes();
    assert_eq!(world.bounds(queue("t39", 1023)), 1..1);
}

#[test]
fn a_size_that_is_lowered_below_what_the_log_holds_is_mended_by_trims() {
    let mut world = small_disk(settings());
    world.send("%DLQ%shop", 7..8, Delay::None);
    world.send("later", 0..1, MONTH);
    traffic(&mut world, 2);
    world.settings.size_bytes = SIZE_BYTES / 2;
    world.start().unwrap();
    traffic(&mut world, 1);
    assert!(world.disk.used_bytes() <= SIZE_BYTES / 2);
    assert_eq!((world.numbers("%DLQ%shop"), world.pending()), (vec![7], 1));
}

#[test]
fn a_send_that_cannot_wait_for_a_census_is_told_to_try_again_and_not_that_the_topic_is_full() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    edit(&mut world, AdminOp::TopicLimit { name: "a".to_owned(), max_bytes: Some(2000) }).unwrap();
    world.try_send("a", new_message(0, 1000, Delay::None)).unwrap();
    world.commit("shop", "a", 2);
    let send = send_of("a", 0, vec![new_message(1, 1000, Delay::None)]);
    let mut sent = world.submit(LeaderCall::Send, send);
    world.engine().stop();
    world.settle();
    assert!(matches!(sent.try_recv().unwrap(), Err(Refusal::Busy(_))));
}
