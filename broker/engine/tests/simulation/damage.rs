//! A single broker whose log is damaged: the scrub, mending while it runs, and salvage when it cannot.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tminus_engine::api::{Action, Delay, LeaderCall, Pull, ReadCall, Status, TimerOp};
use tminus_engine::settings::Settings;
use tminus_protocol::problem::ProblemKind;
use tminus_store::disk::{Disk, SimDisk};
use tminus_store::salvage::{Report, Salvage};
use tminus_store::{Result, Store, folder, verify};

use crate::world::*;

const HOUR: Delay = Delay::AfterMs(3_600_000);
const COUNT: u64 = 400;

/// Overwrites the bytes at some offsets of the log, as far as their file goes.
fn spoil(disk: &SimDisk, offsets: Range<u64>) {
    let starts = disk.list("commitlog").unwrap().into_iter().filter_map(|name| name.parse().ok());
    let start: u64 = starts.filter(|start| *start <= offsets.start).max().unwrap();
    let file = disk.open(&format!("commitlog/{start:020}")).unwrap();
    let (at, end) = (offsets.start - start, file.size().unwrap().min(offsets.end - start));
    let flipped =
        Vec::from_iter(file.read(at, (end - at) as usize).unwrap().iter().map(|it| it ^ 4));
    file.write(at, &flipped).and_then(|()| file.sync()).unwrap();
}

/// Half of the topic `now` is consumed, and all of `later` is pending. Gives where each message is.
fn stocked(settings: Settings) -> (World, Vec<u64>) {
    let (mut world, mut ids) = (World::new(settings), Vec::new());
    for first in (0..COUNT).step_by(10) {
        let sent = [
            world.send("now", first..first + 10, Delay::None),
            world.send("later", first..first + 10, HOUR),
        ];
        ids.extend(sent.concat().iter().map(|stored| stored.id));
    }
    world.commit("shop", "now", COUNT / 2);
    world.run_for("2m");
    (world, ids)
}

/// The numbers that a consumer gets, which skips what is unreadable.
fn readable(world: &mut World, topic: &str) -> Vec<u64> {
    let (Range { mut start, end }, mut numbers) = (world.bounds(queue(topic, 0)), Vec::new());
    while start < end {
        let pull = Pull { max_messages: 1, ..pull_of(queue(topic, 0), start) };
        let found = seen(world.call(ReadCall::Pull, pull).unwrap().found).unwrap();
        numbers.extend(found.iter().filter(|it| it.queue_offset == start).map(|it| it.number));
        start += 1;
    }
    numbers
}

/// Fires what is pending, and counts the messages that are missing. None may be there twice.
fn count_missing(world: &mut World) -> u64 {
    world.step_wall_clock(3_600_000);
    world.run_for("2s");
    let kept = ["now", "later"].map(|topic| readable(world, topic));
    assert!(kept.iter().all(|numbers| numbers.is_sorted_by(|a, b| a < b)), "{kept:?}");
    2 * COUNT - kept.concat().len() as u64
}

fn is_sound(world: &World) -> bool {
    verify::log(&(Arc::new(world.disk.clone()) as _), |_, _| {}).unwrap().damage.is_empty()
}

#[test]
fn the_scrub_finds_any_flipped_bit_and_the_log_is_mended_at_the_cost_of_its_message_at_most() {
    for_each_seed(12, |seed| {
        let (mut world, _) = stocked(settings());
        let offset = fastrand::Rng::with_seed(seed).u64(world.store().readable());
        spoil(&world.disk, offset..offset + 1);
        world.run_for("1m");
        let Status { problems, metrics, .. } = world.status();
        assert_eq!(problems[0].kind, ProblemKind::LogDamaged);
        assert!(is_sound(&world) && world.store().start().offset > offset, "{problems:?}");
        let lost = metrics.damaged_messages.load(Relaxed);
        assert!(
            lost <= 1 && problems[0].message.contains(&format!("not: {lost} ")),
            "{problems:?}"
        );
        world.rebuild_indexes();
        world.restore_after("1s");
        assert_eq!(count_missing(&mut world), lost);
    });
}

#[test]
fn a_damaged_message_counts_as_deleted_unread_only_if_it_was_unread() {
    let (mut world, ids) = stocked(settings());
    for id in [ids[0], ids[ids.len() - 11]] {
        spoil(&world.disk, id + 150..id + 151);
    }
    world.run_for("1m");
    assert_eq!(
        (world.lost("now", "shop"), world.status().metrics.damaged_messages.load(Relaxed)),
        (1, 2)
    );
    assert_eq!(readable(&mut world, "now"), Vec::from_iter(1..COUNT - 1));
    world.run_for("61m");
    assert_eq!(world.status().problems, []);
}

#[test]
fn damage_that_a_pinned_format_level_cannot_mend_says_so() {
    let (mut world, ids) = stocked(Settings { max_format_level: 1, ..settings() });
    spoil(&world.disk, ids[0] + 150..ids[0] + 151);
    world.run_for("1m");
    assert!(world.status().problems[0].message.contains("needs format level 2"));
    world.settings.max_format_level = 2;
    world.reboot();
    world.run_for("1m");
    assert!(is_sound(&world));
}

pub fn salvage(disk: &SimDisk) -> Result<Report> {
    Salvage::read(Arc::new(disk.clone()), |_, _| {})?.write(NEW_IDS, 16 << 10, |_, _| {})
}

#[test]
fn a_salvage_keeps_every_message_whose_record_is_sound_and_lists_the_queued_ones_that_are_not() {
    for_each_seed(24, |seed| {
        let max_format_level = 1 + seed as u32 % 2;
        let (mut world, ids) = stocked(Settings { max_format_level, ..settings() });
        let mut rng = fastrand::Rng::with_seed(seed);
        // The first offsets hold the topics.
        let start = if seed % 6 == 0 { 0 } else { rng.u64(world.store().readable()) };
        let spoilt = start..start + [1, 512, 4096][rng.usize(..3)];
        spoil(&world.disk, spoilt.clone());
        Store::discard_indexes(&world.disk).unwrap();
        world.start().unwrap_err();

        // A salvage that is cut short can be run again.
        world.disk.cut_power_after(rng.u64(..200));
        let whole = salvage(&world.disk).ok();
        world.cut_power();
        let report = whole.unwrap_or_else(|| salvage(&world.disk).unwrap());
        world.start().unwrap();
        assert!(is_sound(&world));
        assert_eq!(world.pending(), report.pending_messages);
        let now = BTreeSet::from_iter(readable(&mut world, "now"));
        assert_eq!(now.len() as u64, report.queued_messages);
        let is_listed = |offset| report.lost_messages.iter().any(|it| it.offsets.contains(&offset));
        // Nothing tells of the last few, or of first ones that were consumed.
        let told = *now.first().unwrap()..*now.last().unwrap();
        assert!(
            told.into_iter().all(|number| now.contains(&number) != is_listed(number)),
            "{report:?}"
        );
        let near = ids.iter().filter(|id| **id < spoilt.end && **id + 400 > spoilt.start);
        let (missing, near) = (count_missing(&mut world), near.count() as u64);
        assert!(missing <= near, "{missing} are missing, of {near} in {spoilt:?}: {report:?}");
        world.send("now", 0..1, Delay::None);
    });
}

#[test]
fn a_salvage_does_without_the_state_file_and_a_log_file_and_fires_nothing_that_was_settled() {
    let mut world = World::new(settings());
    (0..20).for_each(|_| drop(world.send("filler", 0..10, Delay::None)));
    let sent = world.send("a", 0..3, HOUR);
    world.send("a", 3..4, Delay::AfterMs(1));
    let change =
        TimerOp { topic: "a".to_owned(), target: by_id(sent[0].id), action: Action::Cancel };
    world.call(LeaderCall::TimerOp, change).unwrap();
    world.run_for("2s");
    world.cut_power();
    for path in ["commitlog/state", crate::faults::FIRST_FILE] {
        world.disk.remove(path).unwrap();
    }
    assert_eq!(salvage(&world.disk).unwrap().recreated, ["the topic filler"]);
    world.start().unwrap();
    let change =
        TimerOp { topic: "a".to_owned(), target: by_id(sent[1].id), action: Action::Cancel };
    world.call(LeaderCall::TimerOp, change).unwrap();
    world.step_wall_clock(3_600_000);
    world.run_for("2s");
    assert_eq!(world.numbers("a"), [3, 2]);
    assert_eq!(world.status().metrics.clock_steps.load(Relaxed), 1);
    assert!(world.status().problems[0].message.contains("stepped forward by 1h"));
    world.run_for("11m");
    assert!(world.status().problems.is_empty());
}

#[test]
fn a_salvage_lists_the_first_messages_of_a_log_that_does_not_start_at_offset_zero() {
    let mut world = World::off(settings(), 0);
    folder::bootstrap(&world.disk, 1 << 40, 1).unwrap();
    world.start().unwrap();
    let sent = world.send("a", 0..3, Delay::None);
    world.run_for("2s");
    world.cut_power();
    spoil(&world.disk, sent[0].id + 50..sent[0].id + 51);
    let lost = salvage(&world.disk).unwrap().lost_messages;
    assert_eq!(
        Vec::from_iter(lost.iter().map(|it| (&*it.topic, it.offsets.clone()))),
        [("a", 0..1)]
    );
}
