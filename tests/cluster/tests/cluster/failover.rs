//! What three replicas survive. Each test takes one Broker through several faults, because starting
//! a group and its clients costs as much as a fault does.

use serde_json::{Value, json};
use tminus_drivers::wait_for;

use crate::group::{self, Group, LEVELS, part, pod_name, pods, process, report};
use tminus_cluster_tests::lab::{self, condition, revision};

const EDITED: &str = "2s 1h 5m";

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn clients_lose_nothing_to_a_roll_a_lost_volume_or_killed_pods() {
    let turn = lab::share_heavily();
    let group = part("start", || Group::start("failover", 3, "Restart"));
    part("the disruption budget", || the_budget_allows_one_eviction(&group));
    part("a roll", || an_edit_rolls_the_leader_last_and_fails_no_send(&group));
    part("a follower's volume", || a_follower_with_a_new_volume_rejoins(&group));
    part("all pods", || all_pods_come_back_even_with_a_new_secret(&group));
    group.stop_traffic();
    turn.go_on_alone();
    group.start_traffic();
    part("SIGKILL", || lab::without_the_operator(|| the_leader_is_killed(&group)));

    group.stop_traffic();
    group.assert_all_consumed();
    let leader = group.await_members(3);
    let shard = || group.ns.await_settled("shop", EDITED)["status"]["shards"][0].clone();
    wait_for("the status to show the leader, and no lag", shard, |shard| {
        shard["leader"] == leader && (0..3).all(|it| shard["replicas"][it]["lagBytes"] == 0)
    });
    group.assert_all_kept();
}

fn a_follower(group: &Group) -> String {
    let leader = group.await_members(3);
    (0..3).map(pod_name).find(|pod| *pod != leader).unwrap()
}

fn evict(group: &Group, pod: &str, query: &str) -> Result<String, String> {
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction{query}", group.ns.0);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    group.ns.try_kubectl(&format!("create --raw {path} -f -"), &eviction.to_string())
}

fn the_budget_allows_one_eviction(group: &Group) {
    let budget = || group.ns.get("pdb/shop-shard-0");
    let budget = wait_for("the budget", budget, |it| it["status"]["disruptionsAllowed"] == 1);
    assert_eq!(budget["spec"]["unhealthyPodEvictionPolicy"], "AlwaysAllow");
    evict(group, &pod_name(1), "?dryRun=All").unwrap();
}

fn an_edit_rolls_the_leader_last_and_fails_no_send(group: &Group) {
    let (leader, before) = (group.await_members(3), pods(&group.ns));
    group.ns.set_levels("orders", EDITED);
    let staying = wait_for("the first eviction", || pods(&group.ns), |pods| pods.len() == 2);
    assert!(staying.contains_key(&leader));
    let refusal = evict(group, &leader, "?dryRun=All").unwrap_err();
    assert!(refusal.contains("disruption budget"), "{refusal}");

    let broker = || group.ns.get("broker/shop");
    wait_for("the roll", broker, |broker| {
        assert_eq!(condition(broker, "Ready")["status"], "True", "{broker}");
        assert_eq!(condition(broker, "Degraded")["status"], "False", "{broker}");
        condition(broker, "Progressing")["reason"] == "UpToDate"
    });
    let after = pods(&group.ns);
    for (name, pod) in &after {
        assert_ne!(process(pod), process(&before[name]));
        assert_eq!(report(pod)["delayLevels"], EDITED);
    }
    let made = |name: &&String| after[*name]["metadata"]["creationTimestamp"].to_string();
    assert_eq!(after.keys().max_by_key(made), Some(&leader));
    group.await_traffic();
    assert_eq!(group.failed_sends(), [""; 0]);
}

fn a_follower_with_a_new_volume_rejoins(group: &Group) {
    group.replace_volumes(&[a_follower(group)]);
    group.await_members(3);
    group.await_traffic();
    assert_eq!(group.failed_sends(), [""; 0]);
}

fn all_pods_come_back_even_with_a_new_secret(group: &Group) {
    let secret = || group.ns.get("secret/tminus-peers");
    let old = secret();
    group.ns.delete("secret/tminus-peers", &[]);
    let new = wait_for("a new secret", || secret()["data"]["secret"].clone(), Value::is_string);
    assert!(new != old["data"]["secret"]);

    group.ns.delete("pods", &["--all"]);
    group.await_members(3);
    group.await_traffic();
    assert!(new == secret()["data"]["secret"], "the secret was rewritten");
}

fn the_leader_is_killed(group: &Group) {
    let leader = group.await_members(3);
    group.failed_sends();
    lab::signal(process(&pods(&group.ns)[&leader]), "SIGKILL");
    let exit_code = || {
        let pod = group.ns.get(&format!("pod/{leader}"));
        pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"].clone()
    };
    wait_for("the leader's death", exit_code, |code| *code == 137);
    group.await_traffic();
    assert_ne!(group.await_members(3), leader, "no survivor took over");
    println!("  {} sends failed", group.failed_sends().len());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn data_outlives_a_frozen_replica_a_lost_majority_and_a_smaller_broker() {
    let _operator = lab::share_heavily();
    let group = part("start", || Group::start("rescue", 3, "Live"));
    part("an edit", || an_edit_waits_by_name_for_a_replica_that_is_down(&group));
    // Regrouping keeps only what the survivor has.
    group.stop_traffic();
    group.assert_all_consumed();
    part("regroup", || the_last_replica_regroups(&group));
    part("a smaller Broker", || an_empty_first_pod_gets_the_data_before_the_others_go(&group));
    group.assert_all_kept();
}

fn an_edit_waits_by_name_for_a_replica_that_is_down(group: &Group) {
    let (ns, down, before) = (&group.ns, a_follower(group), pods(&group.ns));
    lab::signal(process(&before[&down]), "SIGSTOP");
    ns.set_levels("orders", EDITED);
    let broker = wait_for(
        "the status to name it",
        || ns.get("broker/shop"),
        |broker| {
            broker["status"]["delayLevelsRevision"] == revision(EDITED)
                && condition(broker, "Progressing")["message"] == format!("waiting for pod {down}")
        },
    );
    let ready = condition(&broker, "Ready");
    assert_eq!(ready["status"], "True");
    assert!(ready["message"].as_str().unwrap().contains(&format!("pod {down} does not answer")));
    let config = wait_for(
        "the table's status",
        || ns.get("dlc/orders"),
        |config| {
            let replicas = config["status"]["brokers"][0]["replicas"].as_array().unwrap();
            config["status"]["revision"] == revision(EDITED)
                && replicas.contains(&json!({"name": down, "ready": false}))
        },
    );
    assert_eq!(condition(&config, "Ready")["reason"], "RollingOut");

    lab::signal(process(&before[&down]), "SIGCONT");
    ns.await_settled("shop", EDITED);
    for (name, pod) in pods(ns) {
        assert_eq!(report(&pod)["delayLevels"], EDITED);
        assert_eq!(process(&pod), process(&before[&name]));
    }
}

fn the_last_replica_regroups(group: &Group) {
    let (ns, survivor) = (&group.ns, pod_name(2));
    let log_ends = || Vec::from_iter(pods(ns).values().map(|pod| report(pod)["logEnd"].as_u64()));
    let newest = log_ends().into_iter().max().unwrap();
    wait_for("the survivor to have it all", log_ends, |ends| ends[2] >= newest);
    group.replace_volumes(&[pod_name(0), pod_name(1)]);
    let ready = || condition(&ns.get("broker/shop"), "Ready").clone();
    let advice = format!("{survivor} has the newest log");
    wait_for("the status to name the survivor", ready, |ready| {
        ready["status"] == "False" && ready["message"].as_str().unwrap().contains(&advice)
    });
    let command =
        format!("exec {survivor} -- tminus regroup --config /etc/tminus/config.json --yes");
    let is_too_soon = |error: &String| error.contains("had one within the last");
    let regroup = || ns.try_kubectl(&command, "");
    wait_for("the old leader to be forgotten", regroup, |it| !it.as_ref().is_err_and(is_too_soon))
        .unwrap();
    group.await_members(3);
    ns.await_settled("shop", EDITED);
}

fn an_empty_first_pod_gets_the_data_before_the_others_go(group: &Group) {
    let ns = &group.ns;
    ns.kubectl("delete broker shop --cascade=foreground");
    ns.kubectl("delete pvc data-shop-shard-0-0");
    ns.set_levels("orders", LEVELS);
    group::apply_broker(ns, 1, "Live");
    ns.await_running("shop", LEVELS);
    assert_eq!(group.await_members(1), pod_name(0));
}
