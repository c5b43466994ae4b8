//! The power fails at every write, sync, rename and delete of one workload, in turn.

use std::collections::BTreeSet;
use std::time::Duration;

use tminus_engine::api::{CatalogCopy, Delay, LeaderCall};
use tminus_engine::engine::Fatal;
use tminus_engine::settings::{Flush, Settings};
use tminus_store::{Options, Result};

use crate::ledger::{Ledger, QUEUES};
use crate::promises::Promises;
use crate::replicas::shard::{Shard, peers};
use crate::world::*;

const ROUNDS: usize = 70;

fn small() -> Settings {
    Settings {
        levels: "300ms 1s 12s".parse().unwrap(),
        retention_ms: 1500,
        store: Options { segment_bytes: 4 << 10, checkpoint_bytes: 8 << 10 },
        ..settings()
    }
}

/// Every kind of record that a first shard writes, with checkpoints, carrying and trims, all overlapping.
fn workload(world: &mut World, ledger: &mut Ledger, promises: &mut Promises) -> Result<(), Fatal> {
    world.start()?;
    for _ in 0..ROUNDS {
        if world.disk.is_cut() {
            break;
        }
        for _ in 0..world.rng.usize(1..4) {
            let rng = &mut world.rng;
            let (to, count) = (rng.usize(..QUEUES.len()), rng.usize(1..3));
            let delay = |_| match rng.u8(..10) {
                0 => Delay::Level(3),
                1..4 => Delay::Level(rng.u32(1..3)),
                4..6 => Delay::AfterMs(rng.u64(1..3000)),
                _ => Delay::None,
            };
            let delays: Vec<_> = (0..count).map(delay).collect();
            ledger.send(world, to, &delays);
        }
        let at = world.rng.usize(..QUEUES.len());
        ledger.commit(world, at);
        promises.act(world);
        for _ in 0..world.rng.usize(2..8) {
            world.step()?;
            ledger.watch(world);
            promises.watch(world);
            let elapsed = Duration::from_micros(world.rng.u64(..60_000));
            world.tick(elapsed);
        }
    }
    Ok(())
}

fn cut_and_recover(seed: u64, cut_after: u64) {
    let (mut world, mut ledger, mut promises) =
        (World::off(small(), seed), Ledger::default(), Promises::default());
    world.disk.cut_power_after(cut_after);
    let result = workload(&mut world, &mut ledger, &mut promises);
    assert!(world.disk.is_cut(), "the workload ended first: {result:?}");
    ledger.collect_answers();
    promises.listen();
    world.rng.seed(seed << 32 | cut_after);
    world.cut_power();
    if world.rng.bool() {
        // And again, during recovery.
        world.disk.cut_power_after(world.rng.u64(..12));
        let result = world.start();
        assert!(result.is_ok() || world.disk.is_cut(), "{result:?}");
        world.cut_power();
    }
    if world.rng.u8(..4) == 0 {
        world.rebuild_indexes()
    } else {
        world.start().unwrap()
    }
    ledger.check_history(&mut world);
    promises.watch(&mut world);
    promises.check_kept(&mut world);
    for _ in 0..13 {
        world.run_for("1s");
        ledger.watch(&mut world);
        promises.watch(&mut world);
    }
    ledger.check_all_delivered();
    promises.check_delivered(&mut world);
}

/// How often this seed's workload changes the disk, if it makes and ends each kind of record, and
/// trims the log under waiting messages. Whether carrying those pays is a matter of chance.
fn changes_if_thorough(seed: u64) -> Option<u64> {
    let (mut world, mut ledger, mut promises) =
        (World::off(small(), seed), Ledger::default(), Promises::default());
    workload(&mut world, &mut ledger, &mut promises).unwrap();
    let start = world.store().readable().start;
    let has_carried = (ledger.acknowledged.iter())
        .any(|(number, stored)| !ledger.delivered.contains_key(number) && stored.id < start);
    (has_carried && promises.is_varied()).then(|| world.disk.changes())
}

#[test]
fn nothing_acknowledged_is_lost_or_fired_twice() {
    let thorough = (0..10 * seeds()).filter_map(|seed| Some((seed, changes_if_thorough(seed)?)));
    let thorough = Vec::from_iter(thorough.take(seeds() as usize));
    assert_eq!(thorough.len() as u64, seeds(), "too few workloads do everything");
    for (seed, changes) in thorough {
        println!("seed {seed}: cutting the power at each of {changes} changes");
        for cut_after in 0..changes {
            let result = std::panic::catch_unwind(|| cut_and_recover(seed, cut_after));
            assert!(result.is_ok(), "seed {seed}, cut after {cut_after} changes");
        }
    }
}

/// Shows both what `flush: Async` gives up, and that the simulated disk really forgets.
#[test]
fn asynchronous_flush_loses_only_its_last_moments_and_only_to_a_power_cut() {
    let mut lost = 0;
    for seed in 0..20 {
        let mut world = World::off(Settings { flush: Flush::Async, ..settings() }, seed);
        world.start().unwrap();
        world.send("a", 0..1, Delay::None);
        world.run_for("250ms");
        world.send("a", 1..2, Delay::None);
        world.send("a", 2..3, Delay::None);
        if seed % 2 == 0 {
            world.start().unwrap();
            assert_eq!(world.numbers("a"), [0, 1, 2]);
        } else {
            world.reboot();
            let numbers = world.numbers("a");
            assert!(!numbers.is_empty() && [0, 1, 2].starts_with(&numbers));
            lost += 3 - numbers.len();
        }
    }
    assert!(lost > 0);
}

/// The power fails at each change of the leader's disk, and of a newcomer's, while one replica becomes three.
#[test]
fn a_change_of_members_survives_a_cut_at_every_write() {
    for victim in [0, 1] {
        for cut_after in 0.. {
            let mut shard = Shard::off(small(), 1, cut_after);
            shard.start(0);
            shard.await_members(1);
            shard.store_all(0, 5, Delay::AfterMs(500));
            shard.machines[victim].disk.cut_power_after(cut_after);
            (0..3).for_each(|at| shard.set_peers(at, peers(3, 3)));
            (1..3).for_each(|at| shard.start(at));
            shard.run_until("1m", "a cut or three members", |it| {
                it.machines[victim].disk.is_cut() || it.has_members(3)
            });
            if !shard.machines[victim].disk.is_cut() {
                assert!(cut_after >= 8, "it takes several writes");
                break;
            }
            shard.cut_power(victim);
            shard.machines[victim].failure = None;
            // And again, as it recovers.
            shard.machines[victim].disk.cut_power_after(cut_after % 7);
            shard.start(victim);
            shard.run_until("1m", "a second cut or three members", |it| {
                it.machines[victim].disk.is_cut() || it.has_members(3)
            });
            shard.cut_power(victim);
            shard.machines[victim].failure = None;
            shard.start(victim);
            shard.await_members(3);
            shard.close_books(3);
        }
    }
}

/// A later shard serves once it has noted its copy of the list, so the note must never outlive the copy.
#[test]
fn a_copy_of_the_first_shards_list_survives_a_cut_at_every_write() {
    let mut first = World::new(settings());
    for number in 0..40 {
        let topic = format!("topic-{number}");
        first.send(&topic, 0..1, Delay::None);
        first.commit(&format!("group-{number}"), &topic, 1);
    }
    let list = first.call(LeaderCall::ReadCatalog, ()).unwrap();
    let names = |list: &CatalogCopy| {
        let topics = list.topics.iter().map(|it| (it.name.clone(), BTreeSet::new()));
        let groups = list.groups.iter().map(|it| (it.name.clone(), it.consumes.clone()));
        BTreeSet::from_iter(topics.chain(groups))
    };
    assert_eq!(names(&list).len(), 80);
    let mut outcomes = BTreeSet::new();
    for seed in 0..10 * seeds() {
        for cut_after in 0.. {
            let mut world = World::off(Settings { copies_catalog: true, ..small() }, seed);
            world.start().unwrap();
            world.disk.cut_power_after(cut_after);
            let mut answer = world.submit(LeaderCall::CopyCatalog, list.clone());
            while world.step().unwrap_or(false) {}
            let was_cut = world.disk.is_cut();
            let is_acknowledged = matches!(answer.try_recv(), Ok(Ok(_)));
            world.rng.seed(seed << 32 | cut_after);
            world.reboot();
            let is_noted = world.store().catalog().has_copied_catalog();
            assert!(is_noted || !is_acknowledged, "seed {seed}, cut after {cut_after}");
            if !is_noted {
                world.call(LeaderCall::CopyCatalog, list.clone()).unwrap();
            }
            let own = world.call(LeaderCall::ReadCatalog, ()).unwrap();
            assert_eq!(names(&own), names(&list), "seed {seed}, cut after {cut_after}");
            outcomes.insert(is_noted);
            if !was_cut {
                break;
            }
        }
    }
    assert_eq!(outcomes.len(), 2, "some cuts lose the copy, and some keep it");
}
