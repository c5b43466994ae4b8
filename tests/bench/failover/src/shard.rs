//! Three replicas on the lab cluster, and the ways in which they lose their leader.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tminus_drivers::{broker_status, wait_for};
use tminus_protocol::levels::DelayLevels;

use tminus_cluster_tests::lab::{self, Namespace};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Handover,
    DeadNode,
}

#[derive(Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub ip: String,
    container: String,
}

pub struct Shard {
    pub name_server: String,
    namespace: Namespace,
}

impl Shard {
    pub fn start() -> Self {
        let _operator = lab::share();
        let namespace = Namespace::new("failover");
        namespace.apply(lab::resource("Broker", "shop", json!({"replicas": 3})));
        let broker = namespace.await_running("shop", &DelayLevels::default().to_string());
        Self { name_server: text(&broker["status"]["nameServer"]), namespace }
    }

    /// Waits until all three replicas are ready, and returns the one that says it leads.
    pub fn await_leader(&self) -> Pod {
        let look = || {
            let pods = self.namespace.get("pods");
            let pods = pods["items"].as_array().unwrap().iter().filter_map(|pod| {
                let container = &pod["status"]["containerStatuses"][0];
                (container["ready"] == true).then(|| Pod {
                    name: text(&pod["metadata"]["name"]),
                    ip: text(&pod["status"]["podIP"]),
                    container: text(&container["containerID"]).replace("containerd://", ""),
                })
            });
            let pods = pods.map(|pod| (broker_status(&format!("{}:8080", pod.ip)), pod));
            let mut ready: Vec<_> = pods.filter(|(status, _)| status["ready"] == true).collect();
            let leader = ready.iter().position(|(status, _)| status["leader"] == true);
            (ready.len(), leader.map(|index| ready.remove(index).1))
        };
        let whole = |(ready, leader): &(usize, Option<Pod>)| *ready == 3 && leader.is_some();
        wait_for("three ready replicas and a leader", look, whole).1.unwrap()
    }

    /// Returns once the process is killed, the pod is gone, or the Service has forgotten the pod.
    pub fn inflict(&self, fault: Fault, victim: &Pod) {
        match fault {
            Fault::Kill => lab::signal(&victim.container, "SIGKILL"),
            Fault::Handover => drop(self.namespace.kubectl(&format!("delete pod {}", victim.name))),
            Fault::DeadNode => self.silence(victim),
        }
    }

    /// The rules go in the pod's own namespace. In the node's, they would give senders an error.
    fn silence(&self, victim: &Pod) {
        let socket = lab::folder().join("containerd.sock");
        let tasks =
            lab::run("ctr", &["-a", socket.to_str().unwrap(), "-n", "k8s.io", "tasks", "ls"]);
        let task = tasks.lines().find(|line| line.starts_with(&victim.container)).unwrap();
        let pid = task.split_whitespace().nth(1).unwrap();
        let rules = "*filter\n:INPUT DROP\n:OUTPUT DROP\nCOMMIT\n";
        let output = lab::attempt("nsenter", &["-t", pid, "-n", "iptables-restore"], rules);
        assert!(output.status.success(), "{output:?}");

        let start = Instant::now();
        let target = format!("--to-destination {}:10911", victim.ip);
        let routed = || {
            sleep(Duration::from_millis(250));
            lab::run("iptables-save", &["-t", "nat"]).contains(&target)
        };
        wait_for("the Service to forget the pod", routed, |routed| !routed);
        eprintln!("  the Service forgot the pod after {:.1?}", start.elapsed());
    }

    /// A silenced pod never speaks again, as on a node that stays dead.
    pub fn replace(&self, victim: &Pod) {
        self.namespace.kubectl(&format!("delete pod {} --grace-period=1", victim.name));
    }
}

/// The pod address that the shard's Service chose for each open connection, by the client's port.
pub fn connections() -> BTreeMap<String, String> {
    let filter = ["-L", "-p", "tcp", "--dport", "10911", "--state", "ESTABLISHED"];
    let connection = |line: &str| {
        let values = |key| line.split(' ').filter_map(move |word: &str| word.strip_prefix(key));
        // The second source is that of the replies.
        Some((values("sport=").next()?.to_owned(), values("src=").nth(1)?.to_owned()))
    };
    lab::run("conntrack", &filter).lines().filter_map(connection).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
