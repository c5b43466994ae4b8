//! Editing and deleting topics and groups, resetting offsets, and doing without auto-creation.

use std::time::Duration;

use tminus_engine::api::{
    Action, AdminOp, Answer, Consumer, Delay, Found, LeaderCall, Lock, OffsetCommit, OffsetQuery,
    OffsetReset, Pull, Pulled, ReadCall, Refusal, SessionCall,
};
use tminus_engine::metrics::rates::Flow;
use tminus_engine::settings::Settings;
use tminus_protocol::names::{HALF_TOPIC, TRACE_TOPIC};
use tminus_store::metadata::{ConsumerInfo, GroupSettings, TopicSettings};

use crate::groups::{client, heartbeat, member};
use crate::transactions;
use crate::world::*;

pub fn edit(world: &mut World, edit: AdminOp) -> Answer<()> {
    world.call(LeaderCall::Admin, edit)
}

pub fn topic(name: &str, queues: u32, settings: TopicSettings) -> AdminOp {
    AdminOp::Topic { name: name.to_owned(), queues, settings }
}

pub fn deletion(name: &str) -> AdminOp {
    AdminOp::DeleteTopic { name: name.to_owned() }
}

pub fn group(settings: GroupSettings) -> AdminOp {
    AdminOp::Group { name: "reader".to_owned(), settings }
}

pub fn group_deletion(with_offsets: bool) -> AdminOp {
    AdminOp::DeleteGroup { name: "reader".to_owned(), with_offsets }
}

fn reset_to(offset: u64, may_skip: bool) -> OffsetReset {
    OffsetReset {
        group: "reader".to_owned(),
        topic: "a".to_owned(),
        offsets: vec![(0, offset)],
        may_skip,
    }
}

fn commit_of(number: u32, offset: u64) -> OffsetCommit {
    OffsetCommit { group: "reader".to_owned(), queue: queue("a", number), offset, wait: true }
}

fn resume(world: &mut World) -> Option<u64> {
    let resume =
        OffsetQuery { group: "reader".to_owned(), queue: queue("a", 0), committed_only: true };
    world.call(LeaderCall::QueryOffset, resume).unwrap()
}

fn pull(world: &mut World, offset: u64) -> Answer<Found> {
    Ok(world.call(ReadCall::Pull, pull_of(queue("a", 0), offset))?.found)
}

#[track_caller]
fn assert_refused<T>(answer: Answer<T>, part: &str) {
    let text = answer.err().expect("it is refused").to_string();
    assert!(text.contains(part), "{text}");
}

#[test]
fn nothing_of_a_deleted_topic_reaches_the_next_of_its_name() {
    for steps_before_power_cut in 0..12 {
        let mut world = World::new(settings());
        world.send("a", 0..10, Delay::None);
        world.send("a", 10..1010, Delay::AfterMs(5000));
        world.send("a", 1010..1011, Delay::AfterMs(300 * 86_400_000));
        world.send("b", 0..1, Delay::AfterMs(5000));
        world.commit("reader", "a", 7);
        let mut deleted = world.submit(LeaderCall::Admin, deletion("a"));
        while deleted.try_recv().is_err() {
            world.step().unwrap();
        }
        (0..steps_before_power_cut).for_each(|_| _ = world.step().unwrap());
        world.reboot();
        world.send("a", 2000..2001, Delay::None);
        assert_eq!((world.pending(), resume(&mut world)), (1, None));
        world.run_for("10s");
        assert_eq!((world.numbers("a"), world.numbers("b")), (vec![2000], vec![0]));
        assert_eq!(world.bounds(queue("a", 0)), 10..11);
    }
}

#[test]
fn a_held_pull_hears_that_its_topic_is_deleted() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    let pull = Pull { hold: time("20s"), ..pull_of(queue("a", 0), 1) };
    let mut held = world.submit(ReadCall::Pull, pull);
    edit(&mut world, deletion("a")).unwrap();
    assert_refused(held.try_recv().unwrap(), "does not exist");
    assert_eq!(edit(&mut world, deletion("a")), Ok(()));
    assert_refused(edit(&mut world, deletion(HALF_TOPIC)), "reserved");
}

#[test]
fn a_queue_goes_only_once_it_has_drained_and_its_pending_messages_move() {
    let mut world = World::new(settings());
    for (number, delay) in [(0, Delay::None), (1, Delay::AfterMs(5000))] {
        let send = send_of("a", 1, vec![new_message(number, 8, delay)]);
        world.call(LeaderCall::Send, send).unwrap();
    }
    let shrink = |world: &mut World| edit(world, topic("a", 1, TopicSettings::default()));
    assert_refused(shrink(&mut world), "no group has consumed all of queue 1");
    world.commit("reader", "a", 0);
    assert_refused(shrink(&mut world), "the group reader has not consumed all of queue 1");
    world.call(LeaderCall::CommitOffset, OffsetCommit { wait: false, ..commit_of(1, 1) }).unwrap();
    heartbeat(&mut world, &client(1), "other", member(1));
    assert_refused(shrink(&mut world), "the group other has not");
    world.call(SessionCall::Disconnect, 1).unwrap();
    shrink(&mut world).unwrap();
    world.run_for("6s");
    assert_eq!(world.numbers("a"), [1]);
}

#[test]
fn a_group_starts_at_the_first_message_of_an_added_queue_however_old() {
    let mut world = World::new(Settings { retention_ms: 3000, keep_unread: false, ..settings() });
    world.send("a", 0..1, Delay::None);
    world.commit("reader", "a", 1);
    edit(&mut world, topic("a", 3, TopicSettings::default())).unwrap();
    for wait in ["10s", "1ms"] {
        world
            .call(LeaderCall::Send, send_of("a", 2, vec![new_message(0, 8, Delay::None)]))
            .unwrap();
        world.run_for(wait);
    }
    assert_eq!(world.bounds(queue("a", 2)), 1..2);
    let resume =
        OffsetQuery { group: "reader".to_owned(), queue: queue("a", 2), committed_only: false };
    assert_eq!(world.call(LeaderCall::QueryOffset, resume), Ok(Some(0)));
}

#[test]
fn a_running_consumer_and_an_open_transaction_carry_nothing_over_to_a_new_topic() {
    // At format level 1 the new topic's offsets begin at zero.
    let mut world = World::new(Settings { max_format_level: 1, ..settings() });
    world.send("a", 0..10, Delay::None);
    world.commit("reader", "a", 10);
    let send = transactions::half(send_of("a", 0, vec![new_message(99, 8, Delay::None)]));
    let id = world.call(LeaderCall::Send, send).unwrap().messages[0].id;
    edit(&mut world, deletion("a")).unwrap();
    world.send("a", 10..13, Delay::None);
    world.call(LeaderCall::TimerOp, transactions::end(id, Action::Commit)).unwrap();
    world.commit("reader", "a", 10);
    assert!(matches!(pull(&mut world, 10), Ok(Found::Moved(0))));
    assert_eq!(
        (resume(&mut world), world.numbers("a"), world.pending()),
        (None, vec![10, 11, 12], 0)
    );
}

#[test]
fn a_read_only_topic_takes_no_sends_and_still_fires() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::AfterMs(1000));
    edit(&mut world, topic("a", 2, TopicSettings { no_writes: true, ..Default::default() }))
        .unwrap();
    assert_refused(world.try_send("a", new_message(1, 8, Delay::None)), "may not be written");
    world.run_for("2s");
    assert_eq!(world.numbers("a"), [0]);
    edit(&mut world, topic("a", 2, TopicSettings { no_reads: true, ..Default::default() }))
        .unwrap();
    assert_refused(pull(&mut world, 0), "may not be read");
}

#[test]
fn a_groups_settings_stop_its_pulls() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    edit(&mut world, group(GroupSettings { no_reads: true, ..Default::default() })).unwrap();
    assert_refused(pull(&mut world, 0), "may not consume");
    edit(&mut world, group(GroupSettings { no_broadcast: true, ..Default::default() })).unwrap();
    assert!(pull(&mut world, 0).is_ok());
    heartbeat(&mut world, &client(1), "reader", ConsumerInfo { broadcast: true, ..member(1) });
    assert_refused(pull(&mut world, 0), "by broadcast");
    assert_refused(
        world.call(LeaderCall::ResetOffsets, reset_to(0, true)),
        "keeps its own offsets",
    );
}

#[test]
fn a_deleted_group_keeps_its_offsets_unless_asked_and_comes_back_with_a_heartbeat() {
    let mut world = World::new(settings());
    world.send("a", 0..5, Delay::None);
    heartbeat(&mut world, &client(1), "reader", member(1));
    for (with_offsets, left) in [(false, Some(3)), (true, None)] {
        world.commit("reader", "a", 3);
        edit(&mut world, group_deletion(with_offsets)).unwrap();
        edit(&mut world, deletion("%RETRY%reader")).unwrap();
        assert!(world.store().catalog().existing_group("reader").is_none());
        heartbeat(&mut world, &client(1), "reader", member(1));
        let catalog = world.store().catalog();
        assert!(
            catalog.existing_group("reader").is_some() && catalog.topic("%RETRY%reader").is_some()
        );
        assert_eq!(resume(&mut world), left);
    }
}

#[test]
fn a_reset_stands_until_a_consumer_has_moved_there() {
    let mut world = World::new(settings());
    world.send("a", 0..9, Delay::None);
    world.commit("reader", "a", 8);
    let held = Pull { hold: time("20s"), ..pull_of(queue("a", 0), 9) };
    let mut held = world.submit(ReadCall::Pull, held);
    world.call(LeaderCall::ResetOffsets, reset_to(9, true)).unwrap();
    assert!(matches!(held.try_recv(), Ok(Ok(Pulled { found: Found::Moved(9), .. }))));
    assert_eq!(world.call(LeaderCall::ResetOffsets, reset_to(2, false)), Ok(vec![(0, 2)]));
    for _ in 0..2 {
        assert!(matches!(pull(&mut world, 9), Ok(Found::Moved(2))));
        world.call(LeaderCall::EndReset, commit_of(0, 9)).unwrap();
        world.commit("reader", "a", 9);
        world.reboot();
        assert_eq!(resume(&mut world), Some(2));
    }
    assert!(matches!(pull(&mut world, 2), Ok(Found::Reset)));
    world.call(LeaderCall::EndReset, commit_of(0, 2)).unwrap();
    assert_eq!(seen(pull(&mut world, 2).unwrap()).unwrap().len(), 7);
    world.commit("reader", "a", 4);
    for (may_skip, offset) in [(false, 4), (true, 9)] {
        assert_eq!(
            world.call(LeaderCall::ResetOffsets, reset_to(99, may_skip)),
            Ok(vec![(0, offset)])
        );
    }
}

#[test]
fn a_reset_that_retention_has_passed_ends_at_the_first_message() {
    let mut world = World::new(Settings { retention_ms: 3000, keep_unread: false, ..settings() });
    world.send("a", 0..5, Delay::None);
    world.commit("reader", "a", 5);
    world.call(LeaderCall::ResetOffsets, reset_to(1, true)).unwrap();
    world.run_for("10s");
    world.send("a", 5..7, Delay::None);
    assert_eq!(resume(&mut world), Some(5));
    assert!(matches!(pull(&mut world, 5), Ok(Found::Reset)));
    world.call(LeaderCall::EndReset, commit_of(0, 5)).unwrap();
    assert_eq!(seen(pull(&mut world, 5).unwrap()).unwrap().len(), 2);
}

#[test]
fn without_auto_creation_only_what_was_created_can_be_used() {
    let mut world =
        World::new(Settings { auto_create_topics: false, auto_create_groups: false, ..settings() });
    let send = |world: &mut World, topic| world.try_send(topic, new_message(0, 8, Delay::None));
    assert_refused(send(&mut world, "a"), "the topic \"a\" does not exist");
    edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
    assert!(send(&mut world, "a").is_ok() && send(&mut world, TRACE_TOPIC).is_ok());

    let no_group = Some(Refusal::NoGroup("reader".to_owned()));
    heartbeat(&mut world, &client(1), "reader", member(1));
    assert_eq!(pull(&mut world, 0).err(), no_group);
    assert_eq!(world.call(LeaderCall::CommitOffset, commit_of(0, 1)).err(), no_group);
    assert_eq!(send(&mut world, "%DLQ%reader").err(), no_group);
    assert_eq!(world.store().catalog().groups().len(), 0);
    let by_tool = Pull { group: "TOOLS_CONSUMER".to_owned(), ..pull_of(queue("a", 0), 0) };
    assert!(world.call(ReadCall::Pull, by_tool).is_ok());

    edit(&mut world, group(GroupSettings::default())).unwrap();
    assert!(pull(&mut world, 0).is_ok() && send(&mut world, "%DLQ%reader").is_ok());
}

#[test]
fn what_is_stored_and_consumed_is_counted_and_a_reset_is_not() {
    let mut world = World::new(settings());
    let counts = |world: &mut World| {
        let flows =
            [Flow::Stored(Some("a".into())), Flow::Consumed(Some(("reader".into(), "a".into())))];
        let history = flows.map(|flow| world.call(LeaderCall::RateHistory, flow).unwrap());
        history.map(|it| [60, 3600].map(|seconds| it.last(Duration::from_secs(seconds))))
    };
    world.send("a", 0..10, Delay::None);
    world.commit("reader", "a", 4);
    world.run_for("2m");
    world.send("a", 10..13, Delay::None);
    world.commit("reader", "a", 6);
    world.call(LeaderCall::ResetOffsets, reset_to(13, true)).unwrap();
    assert_eq!(counts(&mut world), [[3, 13], [2, 6]]);
}

/// Each record must also make sense to a replay that begins after the ones that it follows from.
#[test]
fn any_edits_give_the_same_catalog_after_trims_restarts_and_rebuilds() {
    for seed in 0..10 * seeds() {
        let (mut world, mut rng) = (
            World::new(Settings { retention_ms: 3000, ..settings() }),
            fastrand::Rng::with_seed(seed),
        );
        for step in 0..300 {
            let lock = Lock {
                consumer: Consumer { group: "reader".into(), client: "c1".into() },
                queues: vec![queue("a", 0)],
            };
            match rng.u8(..14) {
                0 => _ = edit(&mut world, deletion(["a", "%RETRY%reader"][rng.usize(..2)])),
                1 => _ = edit(&mut world, topic("a", rng.u32(1..4), TopicSettings::default())),
                2 => {
                    _ = edit(
                        &mut world,
                        group(GroupSettings { ordered: rng.bool(), ..Default::default() }),
                    )
                }
                3 => _ = edit(&mut world, group_deletion(rng.bool())),
                4 => _ = world.call(LeaderCall::ResetOffsets, reset_to(rng.u64(..9), true)),
                5 => _ = world.call(LeaderCall::EndReset, commit_of(0, rng.u64(..9))),
                6 => {
                    _ = world.submit(
                        LeaderCall::CommitOffset,
                        OffsetCommit { wait: false, ..commit_of(0, step) },
                    )
                }
                7 => heartbeat(
                    &mut world,
                    &client(1),
                    "reader",
                    ConsumerInfo { broadcast: rng.u8(..4) == 0, ..member(1) },
                ),
                8 => _ = world.call(SessionCall::Disconnect, 1),
                9 if rng.bool() => _ = world.call(LeaderCall::Lock, lock),
                9 => _ = world.call(LeaderCall::Unlock, lock),
                10 | 11 => {
                    _ = world.send(
                        "a",
                        0..20,
                        [Delay::None, Delay::AfterMs(rng.u64(..20_000))][rng.usize(..2)],
                    )
                }
                12 => world.run_for("1s"),
                _ => {
                    world.run_for("300ms");
                    let before = (world.store().catalog().clone(), world.pending());
                    if rng.bool() {
                        world.reboot()
                    } else {
                        world.rebuild_indexes()
                    }
                    assert_eq!(
                        (world.store().catalog().clone(), world.pending()),
                        before,
                        "seed {seed}, step {step}"
                    );
                }
            }
        }
        assert!(world.store().readable().start > 0, "the log was trimmed");
    }
}
