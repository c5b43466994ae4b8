use std::time::Duration;

use serde_json::{Value, json};

use super::super::fixtures::{World, patch};
use super::*;

const NEW: &str = "tminus:new";

fn end_trial(world: &mut World, state: Value) {
    let mut trial = json!(world.observed.image_trial);
    trial["status"] = json!({"containerStatuses": [{"name": "trial", "state": state}]});
    patch(&mut world.observed.image_trial, "", trial);
}

#[test]
fn a_working_pod_keeps_its_image_until_the_new_one_has_run_in_a_trial() {
    let mut world = World::settled();
    world.default_image = "tminus:typo";
    assert_eq!(world.reconcile(), ["apply Pod shop-image-trial"]);
    end_trial(&mut world, json!({"waiting": {"reason": "ImagePullBackOff"}}));
    world.set_levels("5s");
    assert_eq!([world.reconcile(), world.reconcile()].concat(), ["apply StatefulSet shop-shard-0"]);
    assert_eq!(
        world.conditions(),
        ["Ready Serving", "Progressing TryingImage", "Degraded ImageUnusable"]
    );
    assert_eq!(world.shard().template_image(), Some("tminus:test"));

    world.default_image = NEW;
    assert_eq!(
        [world.reconcile(), world.reconcile()].concat(),
        ["delete Pod shop-image-trial", "apply Pod shop-image-trial"]
    );
    end_trial(&mut world, json!({"terminated": {"exitCode": 0}}));
    assert_eq!(world.reconcile(), ["apply StatefulSet shop-shard-0"]);
    assert_eq!(
        world.reconcile(),
        ["delete Pod shop-image-trial", "replace outdated pod shop-shard-0-0"]
    );
    assert_eq!(world.shard().template_image(), Some(NEW));
}

/// Gives every Broker a few reconciles, with trials that pass. Returns which have the new image.
fn advance(worlds: &mut [World], pause_s: u64) -> Vec<usize> {
    for _ in 0..4 {
        for at in 0..worlds.len() {
            let all =
                worlds.iter().filter_map(|world| Participant::of(&world.broker, NEW)).collect();
            let world = &mut worlds[at];
            (world.default_image, world.observed.participants) = (NEW, all);
            world.reconcile();
            if world.observed.image_trial.is_some() {
                end_trial(world, json!({"terminated": {"exitCode": 0}}));
            }
        }
    }
    worlds.iter_mut().for_each(|world| world.now += Duration::from_secs(pause_s));
    (0..worlds.len()).filter(|at| worlds[*at].shard().template_image() == Some(NEW)).collect()
}

fn restart_pods(world: &mut World) {
    let count = world.shard().replicas.len();
    (0..count).for_each(|ordinal| world.start(ordinal));
    world.report(Some(0), 0..count);
}

#[test]
fn a_new_default_goes_to_a_replicated_broker_first_and_to_three_at_a_time_once_that_has_stayed_healthy()
 {
    let mut worlds = [1, 1, 3, 1, 1, 1, 1].map(World::group_of);
    for (number, world) in worlds.iter_mut().enumerate() {
        world.broker.metadata.namespace = Some(format!("team-{number}"));
    }
    worlds[0].broker.annotations_mut().insert("tminus.dev/paused".to_owned(), "true".to_owned());
    assert_eq!(advance(&mut worlds, 3600), [2]);
    assert_eq!(advance(&mut worlds, 0), [2], "its pods have not come up");
    assert_eq!(worlds[1].conditions()[1], "Progressing WaitingForImage");

    restart_pods(&mut worlds[2]);
    assert_eq!(advance(&mut worlds, 30), [2]);
    assert_eq!(advance(&mut worlds, 0), [1, 2, 3, 4]);
    restart_pods(&mut worlds[3]);
    advance(&mut worlds, 30);
    assert_eq!(advance(&mut worlds, 0), [1, 2, 3, 4, 5]);
}

fn fleet(count: usize) -> Vec<World> {
    let world = |number| {
        let mut world = World::settled();
        world.broker.metadata.namespace = Some(format!("team-{number}"));
        world
    };
    (0..count).map(world).collect()
}

fn image(world: &mut World) -> &mut ImageStatus {
    world.broker.status.as_mut().unwrap().image.as_mut().unwrap()
}

#[test]
fn a_broker_that_an_image_broke_gets_the_next_one_first_and_a_new_broker_proves_nothing() {
    let mut worlds = fleet(3);
    worlds[2].stop(0);
    image(&mut worlds[2]).previous = Some("tminus:old".to_owned());
    let mut new = World::new();
    new.broker = worlds[0].broker.clone();
    new.broker.metadata.namespace = Some("new".to_owned());
    (image(&mut new).name, image(&mut new).healthy_since) = (
        NEW.to_owned(),
        Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(Timestamp::UNIX_EPOCH)),
    );
    worlds.push(new);
    advance(&mut worlds, 3600);
    assert!(matches!(advance(&mut worlds, 0)[..], [2] | [2, 3]));
}

#[test]
fn a_new_operator_replaces_pinned_brokers_pods_in_turns() {
    let mut worlds = fleet(2);
    for world in &mut worlds {
        world.broker.spec.image = Some("tminus:test".to_owned());
        image(world).operator_version = "0.0.1".to_owned();
        world.broker.annotations_mut().insert("tminus.dev/restart".to_owned(), "now".to_owned());
    }
    advance(&mut worlds, 0);
    assert_eq!(image(&mut worlds[0]).operator_version, OPERATOR_VERSION);
    assert_eq!(worlds[1].conditions()[1], "Progressing WaitingForImage");
    assert!(worlds[1].shard().replicas[0].live_pod().is_some());
}

#[test]
fn a_pod_that_is_restarting_gets_no_untried_image() {
    let mut world = World::settled();
    world.now += Duration::from_secs(60);
    world.stop(0);
    world.default_image = "tminus:typo";
    assert_eq!(world.reconcile(), ["apply Pod shop-image-trial"]);
}

#[test]
fn a_broker_that_never_worked_takes_the_next_image_with_no_trial() {
    let mut world = World::settled();
    world.stop(0);
    world.broker.spec.image = Some(NEW.to_owned());
    assert_eq!(world.reconcile(), ["apply StatefulSet shop-shard-0"]);
}
