//! Copies of the first shard's list that arrive late, or come from a log that has gone back.

use std::collections::BTreeSet;

use tminus_engine::api::{CatalogCopy, CopyOutcome, Delay, LeaderCall, MoveStep, OutdatedCopy};
use tminus_engine::settings::Settings;
use tminus_store::metadata::{GroupSettings, Topic, TopicSettings};

use crate::edits::{deletion, edit, group, group_deletion, topic};
use crate::replicas::shard::{Shard, outcome};
use crate::world::*;

fn later_shard() -> World {
    World::new(Settings { copies_catalog: true, retention_ms: 3000, ..settings() })
}

fn create(first: &mut World, name: &str, queues: u32) {
    edit(first, topic(name, queues, TopicSettings::default())).unwrap();
}

fn list(first: &mut World) -> CatalogCopy {
    first.call(LeaderCall::ReadCatalog, ()).unwrap()
}

fn copy(later: &mut World, list: &CatalogCopy) -> CopyOutcome {
    later.call(LeaderCall::CopyCatalog, list.clone()).unwrap()
}

fn poll(first: &mut World, later: &mut World) {
    for _ in 0..3 {
        let offer = copy(later, &list(first));
        if matches!(&offer, CopyOutcome::Copied(missing) if missing.is_empty()) {
            return;
        }
        first.call(LeaderCall::MergeCatalog, offer).unwrap();
    }
    panic!("the shards do not come to agree");
}

fn queues(world: &World, name: &str) -> Option<u32> {
    world.store().catalog().topic(name).map(|topic| topic.queues)
}

/// What a shard must remember through.
const UPSETS: [fn(&mut World); 4] = [
    |_| {},
    World::reboot,
    World::rebuild_indexes,
    |world| {
        let start = world.store().start();
        world.send("expired", 0..200, Delay::None);
        world.run_for("10s");
        assert_ne!(world.store().start(), start, "the log was trimmed");
        world.rebuild_indexes();
    },
];

#[test]
fn a_late_list_does_not_cost_a_shard_the_topic_and_group_that_were_made_again() {
    for upset in UPSETS {
        let (mut first, mut later) = (World::new(settings()), later_shard());
        let make = |first: &mut World| {
            create(first, "a", 1);
            edit(first, group(GroupSettings::default())).unwrap();
            list(first)
        };
        let old = make(&mut first);
        edit(&mut first, deletion("a")).unwrap();
        edit(&mut first, group_deletion(true)).unwrap();
        copy(&mut later, &make(&mut first));
        upset(&mut later);
        later.send("a", 0..3, Delay::None);
        later.commit("reader", "a", 2);
        copy(&mut later, &old);
        poll(&mut first, &mut later);
        assert_eq!(later.numbers("a"), [0, 1, 2]);
        let reader = later.store().catalog().group("reader").unwrap();
        assert_eq!(Vec::from_iter(reader.offsets.values()), [&2]);
    }
}

#[test]
fn a_list_that_changed_nothing_still_outdates_an_earlier_one() {
    for upset in UPSETS {
        let (mut first, mut later) = (World::new(settings()), later_shard());
        poll(&mut first, &mut later);
        create(&mut first, "a", 1);
        let old = list(&mut first);
        edit(&mut first, deletion("a")).unwrap();
        poll(&mut first, &mut later);
        upset(&mut later);
        later.send("a", 0..3, Delay::None);
        copy(&mut later, &old);
        poll(&mut first, &mut later);
        assert_eq!(later.numbers("a"), [0, 1, 2]);
    }
}

#[test]
fn a_part_of_a_copy_that_outlives_a_power_cut_outdates_an_earlier_list() {
    let mut first = World::new(settings());
    create(&mut first, "a", 1);
    let old = list(&mut first);
    edit(&mut first, deletion("a")).unwrap();
    create(&mut first, "a", 1);
    let new = list(&mut first);
    // More than one entry holds.
    let mut long = new.clone();
    let filler = |number| Topic { name: format!("{number:0>127}"), ..new.topics[0].clone() };
    long.topics.extend((0..1500).map(filler));
    let mut sizes = BTreeSet::new();
    for (seed, cut_after) in (0..4).flat_map(|seed| (0..7).map(move |cut| (seed, cut))) {
        let mut later = later_shard();
        later.disk.cut_power_after(cut_after);
        let _answer = later.submit(LeaderCall::CopyCatalog, long.clone());
        while later.step().unwrap_or(false) {}
        later.rng.seed(seed);
        later.reboot();
        let before = later.store().catalog().topic("a").cloned();
        sizes.insert(later.store().catalog().topics().len());
        copy(&mut later, &old);
        assert!(before.is_none_or(|it| later.store().catalog().topic("a") == Some(&it)));
    }
    assert_eq!(sizes.len(), 3, "cuts keep nothing, a part and the whole: {sizes:?}");
}

#[test]
fn polls_write_nothing_while_the_list_stays_the_same() {
    let (mut first, mut later) = (World::new(settings()), later_shard());
    first.send("a", 0..1, Delay::None);
    poll(&mut first, &mut later);
    let end = later.store().applied();
    first.send("a", 1..2, Delay::None);
    poll(&mut first, &mut later);
    assert_eq!(later.store().applied(), end);
}

#[test]
fn edits_still_reach_a_shard_after_the_first_has_gone_back() {
    for upset in UPSETS {
        let mut first = World::new(Settings { retention_ms: 3000, ..settings() });
        let mut later = later_shard();
        create(&mut first, "a", 1);
        let backup = first.disk.reboot(0);
        first.send("a", 0..2000, Delay::None);
        create(&mut first, "b", 1);
        let lost = list(&mut first);
        copy(&mut later, &lost);
        later.send("b", 0..3, Delay::AfterMs(3_600_000));

        first.disk = backup;
        first.reboot();
        create(&mut first, "a", 2);
        poll(&mut first, &mut later);
        assert_eq!((queues(&later, "a"), queues(&first, "b")), (Some(2), Some(1)));
        upset(&mut first);
        copy(&mut later, &lost);
        assert_eq!(later.pending(), 3);
        // As an edit is handed out, with no offer in return.
        edit(&mut first, deletion("b")).unwrap();
        copy(&mut later, &list(&mut first));
        assert_eq!(queues(&later, "b"), None);
    }
}

#[test]
fn a_late_list_from_a_lost_log_deletes_nothing() {
    let (mut first, mut later) = (World::new(settings()), later_shard());
    create(&mut first, "a", 1);
    let backup = first.disk.reboot(0);
    edit(&mut first, deletion("a")).unwrap();
    create(&mut first, "a", 1);
    poll(&mut first, &mut later);
    later.send("a", 0..3, Delay::None);
    create(&mut first, "b", 1);
    let lost = list(&mut first);
    first.disk = backup;
    first.reboot();
    poll(&mut first, &mut later);
    copy(&mut later, &lost);
    assert_eq!(later.numbers("a"), [0, 1, 2]);
}

#[test]
fn a_deletion_takes_no_other_name_that_was_made_at_the_same_offset() {
    let (mut lost, mut later) = (World::new(settings()), later_shard());
    create(&mut lost, "a", 1);
    poll(&mut lost, &mut later);
    later.send("a", 0..3, Delay::None);
    let mut first = World::new(settings());
    create(&mut first, "b", 1);
    assert_eq!(list(&mut first).topics[0].since, list(&mut lost).topics[0].since);
    edit(&mut first, deletion("b")).unwrap();
    poll(&mut first, &mut later);
    assert_eq!(later.numbers("a"), [0, 1, 2]);

    // A deletion that names nothing still counts.
    edit(&mut first, deletion("a")).unwrap();
    let mut unnamed = list(&mut first);
    unnamed.deletions.iter_mut().for_each(|it| it.name_crc = None);
    copy(&mut later, &unnamed);
    assert_eq!(queues(&later, "a"), None);
}

#[test]
fn a_deposed_leader_cannot_pass_its_list_off_as_the_latest() {
    let mut first = Shard::new(settings(), 3);
    let deposed = first.leader().unwrap();
    let before = first.call(deposed, LeaderCall::ReadCatalog, ()).unwrap().version;
    first.isolate(&[deposed]);
    let offer = CopyOutcome::Refused(OutdatedCopy { later_version: before + 1000 });
    let mut adopted = first.submit(deposed, LeaderCall::MergeCatalog, offer);
    first.run_for("100ms");
    let after = first.call(deposed, LeaderCall::ReadCatalog, ()).unwrap().version;
    assert_eq!((outcome(&mut adopted), after), (None, before));
}

/// Each topic's messages on the later shard are those sent since its last deletion.
#[test]
fn lists_and_offers_in_any_order_delete_just_what_was_deleted() {
    for seed in 0..20 * seeds() {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut first = World::new(settings());
        let mut later = World::new(Settings { copies_catalog: true, ..settings() });
        let mut lists = vec![list(&mut first)];
        let mut offers = vec![copy(&mut later, &lists[0])];
        let (mut sent, mut is_deleted) = ([Vec::new(), Vec::new()], [false; 2]);
        for step in 0..150 {
            let at = rng.usize(..2);
            let name = ["a", "b"][at];
            match rng.u8(..10) {
                0 => {
                    create(&mut first, name, 2);
                    is_deleted[at] = false;
                }
                1 => {
                    poll(&mut first, &mut later);
                    edit(&mut first, deletion(name)).unwrap();
                    poll(&mut first, &mut later);
                    assert_eq!(queues(&later, name), None, "seed {seed}, step {step}");
                    (sent[at], is_deleted[at]) = (Vec::new(), true);
                }
                2 => lists.push(list(&mut first)),
                3 | 4 => offers.push(copy(&mut later, rng.choice(&lists).unwrap())),
                5 => {
                    let offer = rng.choice(&offers).unwrap().clone();
                    first.call(LeaderCall::MergeCatalog, offer).unwrap();
                }
                6 => [&mut first, &mut later][at].reboot(),
                7 => poll(&mut first, &mut later),
                _ => {
                    later.send(name, step..step + 1, Delay::None);
                    sent[at].push(step);
                    is_deleted[at] = false;
                }
            }
            for ((name, sent), is_deleted) in ["a", "b"].into_iter().zip(&sent).zip(is_deleted) {
                let is_listed = queues(&first, name).or(queues(&later, name)).is_some();
                assert!(!(is_deleted && is_listed), "seed {seed}, step {step}");
                let held = queues(&later, name).map(|_| later.numbers(name));
                assert_eq!(&held.unwrap_or_default(), sent, "seed {seed}, step {step}");
            }
        }
    }
}

#[test]
fn differences_bring_a_shard_what_whole_copies_would() {
    let (mut first, mut later) = (World::new(settings()), later_shard());
    (0..50).for_each(|number| create(&mut first, &format!("old-{number}"), 1));
    let whole = list(&mut first);
    assert!(matches!(copy(&mut later, &whole), CopyOutcome::Copied(it) if it.takes_differences));

    create(&mut first, "new", 2);
    create(&mut first, "old-1", 3);
    edit(&mut first, deletion("old-2")).unwrap();
    first.commit("g", "old-3", 0);
    later.send("local", 0..1, Delay::None);
    let difference = first.call(LeaderCall::ReadCatalogChanges, whole.cursor().unwrap()).unwrap();
    let names = |topics: &[Topic]| Vec::from_iter(topics.iter().map(|it| it.name.clone()));
    assert_eq!(names(&difference.topics), ["old-1", "new"]);
    let CopyOutcome::Copied(missing) = copy(&mut later, &difference) else { panic!() };
    assert_eq!(names(&missing.topics), ["local"]);
    let before = later.store().catalog().clone();
    copy(&mut later, &list(&mut first));
    assert_eq!(*later.store().catalog(), before);
    assert_eq!((queues(&later, "old-1"), queues(&later, "old-2")), (Some(3), None));

    // A new leader on either side knows nothing of what the last one gave or took.
    later.reboot();
    assert!(later.call(LeaderCall::CopyCatalog, difference.clone()).is_err());
    first.reboot();
    let next = first.call(LeaderCall::ReadCatalogChanges, difference.cursor().unwrap()).unwrap();
    assert_eq!((next.base, next.topics.len()), (None, 50));
}

#[test]
fn a_log_at_level_one_neither_gives_nor_takes_differences() {
    let pinned = || Settings { max_format_level: 1, ..settings() };
    let (mut first, mut later) = (World::new(pinned()), World::new(pinned()));
    let whole = list(&mut first);
    assert_eq!(whole.cursor(), None);
    assert!(matches!(copy(&mut later, &whole), CopyOutcome::Copied(it) if !it.takes_differences));
}

#[test]
fn a_held_shard_gives_no_slot_away_and_a_new_shard_begins_held() {
    let (mut first, mut later) = (World::new(settings()), later_shard());
    first.call(LeaderCall::HoldFiring, true).unwrap();
    let freeze = MoveStep::Freeze { slots: vec![1], to: "later".into() };
    assert!(first.call(LeaderCall::MoveStep, freeze).unwrap_err().to_string().contains("held"));
    poll(&mut first, &mut later);
    later.send("a", 0..1, Delay::AfterMs(1));
    later.run_for("1s");
    assert!(later.numbers("a").is_empty());
    later.call(LeaderCall::HoldFiring, false).unwrap();
    poll(&mut first, &mut later);
    later.run_for("1s");
    assert_eq!(later.numbers("a"), [0]);
}

#[test]
fn a_shard_that_was_down_hears_of_a_pause_before_it_fires_or_else_waits_only_so_long() {
    for is_first_up in [true, false] {
        let mut first = World::new(settings());
        let mut later =
            World::new(Settings { copies_catalog: true, catalog_wait: time("2s"), ..settings() });
        create(&mut first, "a", 1);
        poll(&mut first, &mut later);
        later.send("a", 0..1, Delay::AfterMs(1000));
        later.cut_power();
        crate::firing::pause(&mut first, true);
        later.tick(time("5s"));
        later.start().unwrap();
        later.run_for("1s");
        is_first_up.then(|| poll(&mut first, &mut later));
        later.run_for("2s");
        assert_eq!(later.numbers("a").is_empty(), is_first_up);
    }
}
