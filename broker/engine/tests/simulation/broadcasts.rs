//! What is kept for groups that read by broadcast.

use tminus_engine::api::{Delay, Pull, ReadCall, SessionCall, SessionId};
use tminus_engine::settings::Settings;
use tminus_store::metadata::ConsumerInfo;

use crate::groups::{client, heartbeat, member};
use crate::space::{fill, small_disk, traffic};
use crate::world::*;

fn join(world: &mut World, id: SessionId) {
    heartbeat(world, &client(id), "everyone", ConsumerInfo { broadcast: true, ..member(1) });
}

fn pull(world: &mut World, id: SessionId, offset: u64) {
    let pull = Pull { session: id, group: "everyone".to_owned(), ..pull_of(queue("a", 0), offset) };
    world.call(ReadCall::Pull, pull).unwrap();
}

#[test]
fn a_message_that_a_broadcast_group_has_read_stops_no_traffic_and_stays() {
    let mut world = small_disk(settings());
    join(&mut world, 1);
    world.send("a", 7..8, Delay::None);
    pull(&mut world, 1, 1);
    traffic(&mut world, 5);
    assert_eq!(world.numbers("a"), [7]);
}

#[test]
fn what_every_member_has_pulled_takes_no_room() {
    let mut world = small_disk(settings());
    (1..=2).for_each(|id| join(&mut world, id));
    for number in 0..4000 {
        world.try_send("a", new_message(number, 1000, Delay::None)).unwrap();
        (1..=2).for_each(|id| pull(&mut world, id, number + 1));
    }
    let (count, _) = fill(&mut world, "a", Delay::None);
    pull(&mut world, 1, 4000 + count);
    let (more, refusal) = fill(&mut world, "a", Delay::None);
    assert!(
        more < 10 && refusal.contains("the group everyone has not consumed"),
        "{more}: {refusal}"
    );
    assert!(world.bounds(queue("a", 0)).start <= 4000);
}

#[test]
fn a_member_that_has_left_is_waited_for_during_the_retention_time() {
    let mut world = World::new(Settings { retention_ms: 20_000, ..settings() });
    (1..=2).for_each(|id| join(&mut world, id));
    world.send("a", 0..100, Delay::None);
    pull(&mut world, 1, 100);
    pull(&mut world, 2, 40);
    world.run_for("30s");
    assert_eq!(world.bounds(queue("a", 0)), 40..100);

    world.call(SessionCall::Disconnect, 2).unwrap();
    world.run_for("10s");
    let catalog = world.store().catalog().clone();
    world.rebuild_indexes();
    assert!(*world.store().catalog() == catalog);
    world.run_for("9s");
    assert_eq!(world.bounds(queue("a", 0)), 40..100);
    world.run_for("5s");
    assert_eq!(world.bounds(queue("a", 0)), 100..100);
}

#[test]
fn a_group_that_left_without_pulling_holds_its_topic() {
    let mut world = small_disk(settings());
    join(&mut world, 1);
    world.call(SessionCall::Disconnect, 1).unwrap();
    let (count, _) = fill(&mut world, "a", Delay::None);
    world.commit("shop", "a", count);
    world.rebuild_indexes();
    let (_, refusal) = fill(&mut world, "a", Delay::None);
    assert!(refusal.contains("the group everyone has not consumed"), "{refusal}");
}
