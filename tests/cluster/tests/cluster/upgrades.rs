//! Changing what the pods run, and where.

use serde_json::{Value, json};
use tminus_drivers::wait_for;

use crate::group::{LEVELS, part, pods, process, report};
use crate::wire;
use tminus_cluster_tests::lab::{self, Namespace, condition};

fn processes(ns: &Namespace) -> Vec<String> {
    pods(ns).values().map(|pod| process(pod).to_owned()).collect()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn changes_roll_one_shard_at_a_time_and_can_be_paused_or_taken_back() {
    let _operator = lab::share();
    let ns = Namespace::new("upgrades");
    let broker = ns.start_shop(LEVELS, json!({"shards": 2}));
    (0..2).for_each(|at| assert_eq!(wire::park(&broker["status"]["shards"][at]), Some(0)));

    part("a bad image", || {
        let before = processes(&ns);
        ns.patch("broker/shop", json!({"spec": {"image": "localhost/no-such-image:1"}}));
        assert!(ns.await_degraded("shop", "ImageUnusable").contains("cannot be pulled"));
        ns.patch("broker/shop", json!({"spec": {"image": null}}));
        ns.await_settled("shop", LEVELS);
        wait_for("the trial to go", || processes(&ns), |now| *now == before);
    });
    part("the pods' settings", || pod_settings_wait_for_the_end_of_a_pause(&ns));
    part("a restart", || {
        let before = processes(&ns);
        ns.kubectl("annotate broker/shop tminus.dev/restart=now");
        wait_for(
            "both pods to restart",
            || processes(&ns),
            |now| {
                assert!(now.iter().any(|process| !process.is_empty()), "both shards are down");
                now.len() == 2 && now.iter().all(|it| !it.is_empty() && !before.contains(it))
            },
        );
        ns.await_settled("shop", LEVELS);
    });
    part("the network policy", || only_the_chosen_pods_get_through(&ns));
    for pod in pods(&ns).values() {
        assert_eq!(report(pod)["pendingMessages"], 1);
    }
}

fn pod_settings_wait_for_the_end_of_a_pause(ns: &Namespace) {
    ns.kubectl(&format!("create priorityclass {} --value 7", ns.0));
    let toleration = json!({"key": "mq", "operator": "Exists", "effect": "NoSchedule"});
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["lab"]}]});
    let on_lab =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let spec = json!({
        "resources": {"requests": {"cpu": 0.05, "ephemeral-storage": "1Mi"}, "limits": {"memory": 268_435_456}},
        "storage": {"retention": "7d"},
        "pod": {
            "labels": {"team": "shop"},
            "annotations": {"example.com/note": "a b"},
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": [toleration],
            "affinity": {"nodeAffinity": on_lab},
            "priorityClassName": ns.0,
            "imagePullSecrets": [{"name": "registry"}],
        },
    });
    let generation = || ns.get("sts/shop-shard-0")["metadata"]["generation"].clone();
    let before = generation();
    ns.kubectl("annotate broker/shop tminus.dev/paused=true");
    ns.patch("broker/shop", json!({"spec": spec}));
    wait_for(
        "the pause",
        || ns.get("broker/shop"),
        |it| condition(it, "Progressing")["reason"] == "Paused",
    );
    assert_eq!(generation(), before);

    ns.kubectl("annotate broker/shop tminus.dev/paused-");
    ns.await_settled("shop", LEVELS);
    for pod in pods(ns).values() {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        assert_eq!(
            (&metadata["labels"]["team"], &metadata["annotations"]["example.com/note"]),
            (&json!("shop"), &json!("a b"))
        );
        assert_eq!(spec["containers"][0]["resources"]["requests"]["cpu"], "50m");
        assert_eq!(spec["containers"][0]["resources"]["limits"]["memory"], "268435456");
        assert_eq!(
            (&spec["nodeSelector"]["kubernetes.io/os"], &spec["priority"]),
            (&json!("linux"), &json!(7))
        );
        assert_eq!(
            (&spec["tolerations"][0], &spec["imagePullSecrets"][0]["name"]),
            (&toleration, &json!("registry"))
        );
        assert_eq!(spec["affinity"]["nodeAffinity"], on_lab);
        assert!(spec["affinity"]["podAntiAffinity"].is_object());
        assert!(metadata["annotations"]["tminus.dev/config"].as_str().unwrap().contains("7d"));
    }
}

/// Starts a pod that only sleeps.
fn visitor(ns: &Namespace) {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let container =
        json!({"name": "visitor", "image": "localhost/busybox:lab", "securityContext": security});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    ns.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "visitor"}, "spec": spec}),
    );
    ns.kubectl("wait pod/visitor --for condition=Ready --timeout 2m");
}

fn only_the_chosen_pods_get_through(ns: &Namespace) {
    let (before, other) = (processes(ns), Namespace::new("strangers"));
    [ns, &other].into_iter().for_each(visitor);
    let address = ns.pod("shop")["status"]["podIP"].as_str().unwrap().to_owned();
    let open_ports = |from: &Namespace| {
        let probe = format!(
            "for port in 5557 8080 8081 10911 10912; do nc -w 2 {address} $port -e true && echo $port & done; wait"
        );
        let found =
            lab::run("kubectl", &["-n", &from.0, "exec", "visitor", "--", "sh", "-c", &probe]);
        let mut ports = Vec::from_iter(found.lines().map(|port| port.parse::<u16>().unwrap()));
        ports.sort_unstable();
        ports
    };
    let admits = |policy: Value, own: &[u16], strangers: &[u16]| {
        ns.patch("broker/shop", json!({"spec": {"networkPolicy": policy}}));
        wait_for(
            &format!("the policy {policy}"),
            || [ns, &other].map(open_ports),
            |open| *open == [own, strangers],
        );
        ns.await_settled("shop", LEVELS);
    };
    let (clients, all) = ([5557, 8080, 8081, 10911], [5557, 8080, 8081, 10911, 10912]);
    admits(Value::Null, &clients, &[5557]);
    let by_name =
        json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": other.0}}}]);
    admits(json!({"clients": by_name, "scrapers": []}), &[], &clients[1..]);
    admits(json!({"enabled": false}), &all, &all);
    ns.delete("pod/visitor", &[]);
    assert_eq!(processes(ns), before);
}
