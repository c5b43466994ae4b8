//! The order story with stock clients: sends are retried, payments overtake them, and a leader is killed.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};
use tminus_cluster_tests::lab::{self, Namespace};
use tminus_drivers::java::Java;
use tminus_drivers::sdk::{Language, Sdk};
use tminus_drivers::{now_ms, wait_for};

use crate::group::{LEVELS, pods, process, report};

const TOPIC: &str = "orders";
const TIMEOUT_MS: u64 = 4000;

/// Repeats a send until its answer is certain, as an application does. Returns whether it came in time.
fn insist(send: impl Fn() -> Result<Value, String>) -> bool {
    let is_certain = |answer: &Result<Value, String>| {
        answer.as_ref().err().is_none_or(|it| it.contains("already delivered"))
    };
    wait_for("a certain answer", send, is_certain).is_ok()
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn the_stock_of_every_unpaid_order_is_released_and_of_no_paid_one() {
    let _operator = lab::share_heavily();
    let ns = Namespace::new("orders");
    let broker = ns.start_shop(LEVELS, json!({"shards": 2, "replicas": 3}));
    let java = Java::start(broker["status"]["nameServer"].as_str().unwrap());
    let python =
        Sdk::start(Language::Python, broker["status"]["grpcEndpoint"].as_str().unwrap(), None);
    // Java places the even orders and Python pays them, and the other way round for the odd ones.
    let send = |by_java: bool, body: &str, property: &str, name: &str, due_ms: Option<u64>| {
        let mut command = json!({"topic": TOPIC, "body": body});
        match (by_java, due_ms) {
            (true, Some(due_ms)) => {
                (command["setDeliverTimeMs"], command["tries"]) = (json!(due_ms), json!(2))
            }
            (false, Some(due_ms)) => command["dueMs"] = json!(due_ms),
            (_, None) => {}
        }
        *if by_java { &mut command[property] } else { &mut command["properties"][property] } =
            json!(name);
        insist(|| {
            if by_java {
                java.try_call("sendTimed", command.clone())
            } else {
                python.try_call("send", command.clone())
            }
        })
    };
    let placed = AtomicUsize::new(0);
    let await_orders = || {
        let wanted = placed.load(Relaxed) + 60;
        wait_for("more orders", || placed.load(Relaxed), |count| *count >= wanted);
    };
    let (mut unpaid, mut late_payments) = (BTreeSet::new(), 0);
    std::thread::scope(|scope| {
        let faults = scope.spawn(|| {
            for shard in ["shop-shard-0", "shop-shard-1"] {
                await_orders();
                let leader = || {
                    pods(&ns).into_iter().find(|(name, pod)| {
                        name.starts_with(shard) && report(pod)["leader"] == true
                    })
                };
                lab::signal(
                    process(&wait_for("a leader", leader, Option::is_some).unwrap().1),
                    "SIGKILL",
                );
            }
            await_orders();
        });
        for number in (0..).take_while(|_| !faults.is_finished()) {
            let (name, due_ms) = (format!("order-{number}"), now_ms() + TIMEOUT_MS);
            let place = || send(number % 2 == 0, &name, "TMINUS_NAME", &name, Some(due_ms));
            let pay = || send(number % 2 == 1, "-", "TMINUS_CANCEL_NAME", &name, None);
            let is_paid = match number % 3 {
                0 => pay(),
                kind => (place(), kind == 1 && pay()).1,
            };
            place();
            late_payments += usize::from(!is_paid && number % 3 != 2);
            unpaid.extend((!is_paid).then_some(name));
            placed.fetch_add(1, Relaxed);
            // The pace of the traffic.
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
    let pending =
        || Vec::from_iter(pods(&ns).values().map(|pod| report(pod)["pendingMessages"].clone()));
    wait_for("every timeout to be settled", pending, |counts| *counts == vec![json!(0); 6]);
    let consumer = java.consume("shop", TOPIC);
    let released = || BTreeSet::from_iter(java.received(&consumer).into_iter().map(|it| it.body));
    assert_eq!(
        wait_for("the unpaid orders", released, |released| released.is_superset(&unpaid)),
        unpaid
    );
    assert_eq!(java.stored(TOPIC), unpaid.len());
    println!(
        "{placed:?} orders, {} released, of which {late_payments} were paid too late",
        unpaid.len()
    );
}
