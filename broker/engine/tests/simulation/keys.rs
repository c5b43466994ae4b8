//! The key index, in memory and in the files.

use std::ops::{ControlFlow, RangeInclusive};

use tminus_engine::api::Delay;
use tminus_engine::settings::Settings;

use crate::world::*;

fn locations(world: &World, topic: &str, number: u64, store_ms: RangeInclusive<u64>) -> Vec<u64> {
    let (topic, mut found) = (world.store().catalog().topic(topic).unwrap().id, Vec::new());
    let search = world.store().search(topic, &format!("order-{number}"), store_ms);
    let collect = |entry: tminus_store::QueueEntry| {
        found.push(entry.location);
        Ok(ControlFlow::Continue(()))
    };
    search.run(collect).unwrap();
    found
}

#[test]
fn a_key_finds_just_its_retained_messages_newest_first_at_every_step() {
    for seed in 0..3 * seeds() {
        let mut world = World::new(Settings { retention_ms: 20_000, ..settings() });
        world.rng.seed(seed);
        let mut sent = Vec::new();
        for round in 0..60 {
            let (topic, first) = (["a", "b"][round % 2], world.rng.u64(..80));
            let now_ms = world.now_ms();
            let stored = world.send(topic, first..first + 60, Delay::None);
            sent.extend((first..).zip(stored).map(|(number, it)| (topic, number, now_ms, it.id)));
            world.tick(time("1s"));
            match world.rng.u8(..12) {
                0 => world.reboot(),
                1 => world.rebuild_indexes(),
                _ => {}
            }
            // A turn can leave a checkpoint sealed and not yet saved.
            for _ in 0..4 {
                world.turn().unwrap();
                let (number, start) = (world.rng.u64(..140), world.store().readable().start);
                for times in [0..=u64::MAX, now_ms - 6000..=now_ms - 2000] {
                    let is_match = |it: &&(&str, u64, u64, u64)| {
                        (it.0, it.1) == (topic, number) && times.contains(&it.2) && it.3 >= start
                    };
                    let expected =
                        Vec::from_iter(sent.iter().rev().filter(is_match).map(|it| it.3));
                    assert_eq!(
                        locations(&world, topic, number, times),
                        expected,
                        "seed {seed}, round {round}"
                    );
                }
                world.step().unwrap();
            }
        }
        assert!(world.store().readable().start > 0, "the log was trimmed");
    }
}
