//! When a log's format level rises, and what holds it back. `maxFormatLevel` stands for an older version.

use tminus_engine::api::{AdminOp, Delay, LeaderCall};
use tminus_engine::settings::{Settings, WhenFull};

use super::shard::*;
use crate::edits::edit;
use crate::space::{fill, small_disk, traffic};
use crate::world::*;

fn pinned() -> Settings {
    Settings { max_format_level: 1, ..settings() }
}

fn limit() -> AdminOp {
    AdminOp::TopicLimit { name: "a".to_owned(), max_bytes: Some(1 << 30) }
}

/// That of the log, and that which the state file tells an older program.
fn levels(world: &World) -> [u32; 2] {
    [world.store().format_level(), world.store().state().get().format_level]
}

/// A level 1 log under a program that may raise it.
fn upgraded(mut world: World) -> World {
    world.settings.max_format_level = u32::MAX;
    world.start().unwrap();
    world
}

#[test]
fn a_new_log_starts_at_its_founders_least_level() {
    for old in 0..4 {
        let mut shard = Shard::off(settings(), 3, 0);
        shard.machines[old].settings.max_format_level = 1;
        (0..3).for_each(|at| shard.start(at));
        shard.await_members(3);
        let level = if old < 3 { 1 } else { 2 };
        assert!((0..3).all(|at| shard.store(at).unwrap().format_level() == level), "{old}");
    }
}

#[test]
fn a_feature_is_refused_with_the_replica_that_holds_it_back_until_all_support_it() {
    let mut shard = Shard::new(pinned(), 3);
    shard.store_all(0, 1, Delay::None);
    for at in 0..3 {
        let refusal = shard.call(0, LeaderCall::Admin, limit()).unwrap_err().to_string();
        let names_one = (at..3).any(|old| refusal.contains(&*address(old)));
        assert!(refusal.contains("needs format level 2") && names_one, "{refusal}");
        shard.kill(at);
        shard.machines[at].settings.max_format_level = u32::MAX;
        shard.start(at);
        shard.run_for("2s");
        shard.await_members(3);
    }
    let down = (shard.leader().unwrap() + 1) % 3;
    shard.kill(down);
    shard.run_for("2s");
    let refusal = shard.call((down + 1) % 3, LeaderCall::Admin, limit()).unwrap_err();
    assert!(refusal.to_string().contains(&*address(down)), "{refusal}");
    shard.start(down);
    shard.run_for("2s");
    assert!((0..3).all(|at| shard.store(at).unwrap().state().get().format_level == 1));

    shard.call(0, LeaderCall::Admin, limit()).unwrap();
    shard.run_for("200ms");
    assert!((0..3).all(|at| shard.store(at).unwrap().state().get().format_level == 2));
}

#[test]
fn trims_and_backups_leave_the_level_until_a_day_of_full_support_has_passed() {
    let mut world = upgraded(World::new(Settings { retention_ms: 5000, ..pinned() }));
    let churn = |world: &mut World| {
        let start = world.store().start().offset;
        (0..5).for_each(|_| _ = world.send("b", 0..100, Delay::None));
        world.run_for("10s");
        assert!(world.store().start().offset > start);
    };
    churn(&mut world);
    world.restore_after("1s");
    world.settle();
    world.tick(time("23h"));
    churn(&mut world);
    assert_eq!(levels(&world), [1, 1]);
    world.tick(time("1h"));
    churn(&mut world);
    assert_eq!(levels(&world), [2, 2]);

    world.settings.max_format_level = 1;
    world.restore_after("1s");
    churn(&mut world);
    assert_eq!(levels(&world), [2, 2]);
}

#[test]
fn the_level_rises_at_once_when_sends_would_otherwise_be_refused() {
    for when_full in [WhenFull::Refuse, WhenFull::DeleteOldest] {
        let mut world = upgraded(small_disk(Settings { when_full, ..pinned() }));
        traffic(&mut world, 2);
        assert_eq!(levels(&world), [1, 1]);
        world.send("%DLQ%shop", 7..8, Delay::None);
        traffic(&mut world, 3);
        assert_eq!((levels(&world), world.numbers("%DLQ%shop")), ([2, 2], vec![7]));
    }
}

#[test]
fn a_pinned_log_keeps_unread_messages_and_its_refusal_says_what_would_help() {
    let mut world = small_disk(pinned());
    world.send("a", 7..8, Delay::None);
    world.commit("shop", "a", 0);
    let (count, _) = fill(&mut world, "b", Delay::None);
    world.commit("shop", "b", count);
    let (_, refusal) = fill(&mut world, "b", Delay::None);
    assert!(
        refusal.contains("needs format level 2") && refusal.contains("maxFormatLevel"),
        "{refusal}"
    );
    assert!(edit(&mut world, limit()).is_err());

    world.tick(time("4d"));
    world.run_for("2m");
    assert_eq!(world.numbers("a"), [7]);
    traffic(&mut world, 2);
    assert_eq!((levels(&world), world.numbers("a"), world.lost("a", "shop")), ([1, 1], vec![], 1));
}

#[test]
fn a_pinned_log_with_delete_oldest_gives_up_its_start_and_counts_that() {
    let mut world = small_disk(Settings { when_full: WhenFull::DeleteOldest, ..pinned() });
    world.send("later", 0..10, Delay::AfterMs(600_000));
    (0..3000).for_each(|number| {
        _ = world.try_send("a", new_message(number, 1000, Delay::None)).unwrap()
    });
    let retained = world.bounds(queue("a", 0));
    assert!(retained.end - retained.start > 400, "{retained:?}");
    assert_eq!(
        (levels(&world), world.lost("a", ""), world.pending()),
        ([1, 1], retained.start, 10)
    );
}
