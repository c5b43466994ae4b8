//! The replicated Broker `shop`, with a stock producer and consumer at work on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::{Value, json};
use tminus_drivers::java::Java;
use tminus_drivers::{broker_status, now_ms, wait_for};

use tminus_cluster_tests::lab::{Namespace, resource};

/// Every table in these tests starts so: the traffic's delay, and one that outlasts the test.
pub const LEVELS: &str = "2s 1h";
const DELAY_MS: u64 = 2000;
const PARKED: usize = 20;
const TOPIC: &str = "orders";

pub struct Group {
    java: Java,
    consumer: String,
    pub ns: Namespace,
}

pub type Pods = BTreeMap<String, Value>;

pub fn pod_name(ordinal: usize) -> String {
    format!("shop-shard-0-{ordinal}")
}

/// The pods that are not being deleted, by name.
pub fn pods(ns: &Namespace) -> Pods {
    let all = ns.get("pods")["items"].as_array().cloned().unwrap_or_default();
    let live = all.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    live.map(|pod| (pod["metadata"]["name"].as_str().unwrap().to_owned(), pod)).collect()
}

/// A pod's own `/status`, or null.
pub fn report(pod: &Value) -> Value {
    pod["status"]["podIP"].as_str().map_or(Value::Null, |ip| broker_status(&format!("{ip}:8080")))
}

pub fn process(pod: &Value) -> &str {
    pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap_or_default()
}

pub fn apply_broker(ns: &Namespace, replicas: usize, rollout: &str) {
    let config = json!({"name": "orders"});
    let spec =
        json!({"delayLevelConfigRef": config, "delayLevelRollout": rollout, "replicas": replicas});
    ns.apply(resource("Broker", "shop", spec));
}

/// Runs one part of a long test, and says how long it took.
pub fn part<T>(name: &str, run: impl FnOnce() -> T) -> T {
    println!("{name}, from {}", now_ms());
    let start = Instant::now();
    let outcome = run();
    println!("  took {:.1?}", start.elapsed());
    outcome
}

impl Group {
    pub fn start(name: &str, replicas: usize, rollout: &str) -> Self {
        let ns = Namespace::new(name);
        ns.set_levels("orders", LEVELS);
        apply_broker(&ns, replicas, rollout);
        let broker = ns.await_running("shop", LEVELS);
        let java = Java::start(broker["status"]["nameServer"].as_str().unwrap());
        java.send(TOPIC, "parked", PARKED, 2);
        let consumer = java.consume("shop", TOPIC);
        let group = Self { java, consumer, ns };
        group.start_traffic();
        // A JVM that is warming up on a busy machine can miss the client's own deadline.
        group.failed_sends();
        group
    }

    /// The sends that have failed since the last call.
    pub fn failed_sends(&self) -> Vec<String> {
        self.java.call("trafficFailures", json!({}))
    }

    /// Waits until a delayed message that is sent from now on has reached the consumer.
    #[track_caller]
    pub fn await_traffic(&self) {
        let start = now_ms();
        let fresh = || {
            let mut acked = self.java.acked().into_iter();
            acked.find(|sent| sent.sent_at >= start && sent.body.starts_with("later"))
        };
        let sent = wait_for("a send to succeed", fresh, Option::is_some);
        self.java.receive(&self.consumer, sent.as_slice());
    }

    /// Waits, without asking the operator, until exactly `count` pods are ready and one of them
    /// leads them all as voters. Returns that one's name.
    #[track_caller]
    pub fn await_members(&self, count: usize) -> String {
        let reports = || -> Vec<_> {
            pods(&self.ns).into_iter().map(|(name, pod)| (name, report(&pod))).collect()
        };
        let leads_all = |report: &Value| {
            let members = report["replicas"].as_array().into_iter().flatten();
            let votes: Vec<_> = members.map(|member| member["voter"] == true).collect();
            report["leader"] == true && votes == vec![true; count]
        };
        let reports = wait_for("a whole group", reports, |reports| {
            reports.len() == count
                && reports.iter().all(|(_, report)| report["ready"] == true)
                && reports.iter().any(|(_, report)| leads_all(report))
        });
        reports.into_iter().find(|(_, report)| leads_all(report)).unwrap().0
    }

    /// As the manual has it. Returns once the pods have new, empty volumes.
    pub fn replace_volumes(&self, names: &[String]) {
        let volume = |pod| self.ns.get(&format!("pvc/data-{pod}"))["spec"]["volumeName"].clone();
        let before: Vec<_> = names.iter().map(volume).collect();
        self.ns.kubectl(&format!("delete pvc data-{} --wait=false", names.join(" data-")));
        self.ns.delete(&format!("pod {}", names.join(" ")), &[]);
        for (pod, old) in names.iter().zip(before) {
            wait_for("a new volume", || volume(pod), |new| new.is_string() && *new != old);
        }
    }

    pub fn start_traffic(&self) {
        self.java.call::<bool>("startTraffic", json!({"topic": TOPIC}));
        self.await_traffic();
    }

    pub fn stop_traffic(&self) {
        assert!(self.java.call::<bool>("stopTraffic", json!({})));
    }

    /// Checks that the consumer has had all that was acknowledged, and nothing early.
    #[track_caller]
    pub fn assert_all_consumed(&self) {
        self.assert_complete(&self.java, &self.consumer);
    }

    /// Checks that the Broker still holds it all, by reading it afresh, and that each replica has
    /// the messages that are still waiting.
    #[track_caller]
    pub fn assert_all_kept(&self) {
        for (name, pod) in pods(&self.ns) {
            wait_for(&name, || report(&pod), |report| report["pendingMessages"] == PARKED);
        }
        let java =
            Java::start(self.ns.get("broker/shop")["status"]["nameServer"].as_str().unwrap());
        self.assert_complete(&java, &java.consume(&format!("audit-{}", now_ms()), TOPIC));
    }

    #[track_caller]
    fn assert_complete(&self, java: &Java, consumer: &str) {
        let acked = self.java.acked();
        let received = java.receive(consumer, &acked);
        let sent_at: BTreeMap<_, _> = acked.iter().map(|sent| (&sent.body, sent.sent_at)).collect();
        for message in received.iter().filter(|it| !it.body.starts_with("now")) {
            assert!(message.body.starts_with("later"), "early: {message:?}");
            let due = sent_at.get(&message.body).map_or(0, |sent_at| sent_at + DELAY_MS);
            assert!(message.stored_at >= due, "early: {message:?}");
        }
        let places: BTreeSet<_> = received.iter().map(|it| (it.queue, it.offset)).collect();
        let slowest = acked.iter().map(|sent| sent.acked_at - sent.sent_at).max().unwrap();
        let (acked, stored) = (acked.len(), places.len());
        println!("{acked} acknowledged, {stored} stored; the slowest send took {slowest} ms");
    }
}
