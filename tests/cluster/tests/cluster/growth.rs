//! Changing the number of replicas.

use std::collections::BTreeSet;

use serde_json::json;
use tminus_drivers::wait_for;

use crate::group::{Group, LEVELS, Pods, part, pods, process, report};
use tminus_cluster_tests::lab::{self, condition};

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn one_to_five_replicas_and_back_restarts_no_pod_and_keeps_every_message() {
    let _operator = lab::share_heavily();
    let group = part("start", || Group::start("growth", 1, "Restart"));
    let ns = &group.ns;
    let mut before = pods(ns);
    // The second growth meets the claims that the removed members left behind.
    for replicas in [3, 5, 3, 1, 3] {
        part(&format!("to {replicas}"), || scale(&group, replicas));
        group.await_members(replicas);
        let after = pods(ns);
        for (name, pod) in &after {
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{name}");
            assert_eq!(process(pod), process(before.get(name).unwrap_or(pod)), "{name}");
        }
        assert_eq!(ns.get("pdb/shop-shard-0").is_null(), replicas == 1);
        group.await_traffic();
        assert_eq!(group.failed_sends(), [""; 0]);
        before = after;
    }
    group.stop_traffic();
    group.assert_all_consumed();
    group.assert_all_kept();
}

/// Checks all the way that each member has its pod.
fn scale(group: &Group, replicas: usize) {
    let ns = &group.ns;
    let mut before = pods(ns);
    let mut sizes = BTreeSet::new();
    ns.patch("broker/shop", json!({"spec": {"replicas": replicas}}));
    let look = || {
        let (broker, members, after) = (ns.get("broker/shop"), members(&before), pods(ns));
        // The leader answered between the two looks at the pods, so either may hold a member's.
        for member in &members {
            assert!(
                before.contains_key(member) || after.contains_key(member),
                "{member} has no pod"
            );
        }
        sizes.insert(members.len());
        before = after;
        condition(&broker, "Progressing").clone()
    };
    wait_for("the change", look, |progress| progress["reason"] == "UpToDate");
    assert!(sizes.contains(&replicas), "the leader was never heard: {sizes:?}");
    let status = &ns.await_settled("shop", LEVELS)["status"];
    assert_eq!(status["shards"][0]["replicas"].as_array().unwrap().len(), replicas);
}

/// The pods that a leader reports as members.
fn members(pods: &Pods) -> BTreeSet<String> {
    let leaders = pods.values().map(report).filter(|report| report["leader"] == true);
    let members = leaders.flat_map(|report| report["replicas"].as_array().unwrap().clone());
    members
        .map(|it| it["address"].as_str().unwrap().split('.').next().unwrap().to_owned())
        .collect()
}
