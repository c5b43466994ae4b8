//! The Python SDK, through a roll and the death of a leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tminus_drivers::sdk::{Language, Sdk};
use tminus_drivers::{now_ms, wait_for};

use crate::group::{LEVELS, apply_broker, part, pods, process, report};
use tminus_cluster_tests::lab::{self, Namespace};

const TOPIC: &str = "orders";

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn python_loses_nothing_to_a_roll_or_a_killed_leader() {
    let _operator = lab::share_heavily();
    let ns = Namespace::new("grpc");
    ns.set_levels("orders", LEVELS);
    apply_broker(&ns, 3, "Restart");
    let broker = ns.await_running("shop", LEVELS);
    let sdk =
        Sdk::start(Language::Python, broker["status"]["grpcEndpoint"].as_str().unwrap(), None);
    sdk.call("push", json!({"group": "shop", "topic": TOPIC}));
    let (acked, failures, is_over) =
        (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()), AtomicBool::new(false));
    let await_all = || {
        let count = acked.lock().unwrap().len();
        wait_for(
            "a send to succeed",
            || acked.lock().unwrap().len(),
            |now| *now > count || is_over.load(Ordering::Relaxed),
        );
        let wanted = Vec::from_iter(acked.lock().unwrap().keys().cloned());
        let missing = || {
            let had = BTreeSet::from_iter(sdk.pushed(TOPIC).into_iter().map(|view| view.body));
            Vec::from_iter(wanted.iter().filter(|body| !had.contains(*body)))
        };
        wait_for("no message to be missing", missing, Vec::is_empty);
    };
    std::thread::scope(|scope| {
        let faults = scope.spawn(|| {
            await_all();
            part("a roll", || {
                ns.set_levels("orders", "2s 1h 5m");
                ns.await_settled("shop", "2s 1h 5m");
            });
            println!("sends that failed in the roll: {:?}", failures.lock().unwrap());
            part("SIGKILL", || {
                let leader = || pods(&ns).into_values().find(|pod| report(pod)["leader"] == true);
                lab::signal(
                    process(&wait_for("a leader", leader, Option::is_some).unwrap()),
                    "SIGKILL",
                );
                await_all();
            });
        });
        for number in (0..).take_while(|_| !faults.is_finished()) {
            let (body, due_ms) = (number.to_string(), (now_ms() / 1000 + 2) * 1000);
            match sdk
                .try_call::<Value>("send", json!({"topic": TOPIC, "body": body, "dueMs": due_ms}))
            {
                Ok(_) => drop(acked.lock().unwrap().insert(body, due_ms)),
                Err(error) => failures.lock().unwrap().push(error),
            }
            // The pace of the traffic.
            std::thread::sleep(Duration::from_millis(50));
        }
    });
    is_over.store(true, Ordering::Relaxed);
    await_all();
    let counts =
        (acked.lock().unwrap().len(), failures.lock().unwrap().len(), sdk.pushed(TOPIC).len());
    println!("acknowledged, failed and delivered: {counts:?}");
}
