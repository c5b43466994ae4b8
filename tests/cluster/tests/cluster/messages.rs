//! What the stock Java client sees.

use std::collections::HashSet;

use serde_json::{Value, json};
use tminus_drivers::java::{Java, assert_delay, assert_delay_across_outage};
use tminus_drivers::{broker_status, now_ms, wait_for};
use tminus_protocol::levels::DelayLevels;

use tminus_cluster_tests::lab::{self, Namespace};

const TOPIC: &str = "orders";

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn ten_messages_at_level_3_arrive_after_ten_seconds() {
    let _operator = lab::share();
    let ns = Namespace::new("level-3");
    ns.kubectl("apply -f crds/examples/minimal.yaml");
    let broker = ns.await_running("minimal", &DelayLevels::default().to_string());
    let java = Java::start(broker["status"]["nameServer"].as_str().unwrap());

    let sent = java.send(TOPIC, "order", 10, 3);
    let received = java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &sent);
    assert_delay(&sent, &received, 10_000);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_restart_roll_moves_no_waiting_message() {
    edit_levels_with_messages_pending("Restart");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_live_roll_moves_no_waiting_message() {
    edit_levels_with_messages_pending("Live");
}

/// A roll on a busy node can outlast any delay that a test could wait for. So each kind of old
/// level, edited and removed, has messages that are seen to arrive and others that wait for hours.
fn edit_levels_with_messages_pending(rollout: &str) {
    let _operator = lab::share();
    let ns = Namespace::new(&format!("pending-{}", rollout.to_lowercase()));
    let java = ns.shop("1h 35s 2h 42s", rollout);
    let process = ns.process("shop");
    let distant =
        [java.send(TOPIC, "distant-edited", 5, 1), java.send(TOPIC, "distant-removed", 5, 3)];
    let distant_due_times = || -> Vec<u64> {
        let list = "exec shop-shard-0-0 -- tminus pending list orders --from 10m -o json";
        let listed: Vec<Value> = serde_json::from_str(&ns.kubectl(list)).unwrap();
        listed.iter().map(|message| message["dueMs"].as_u64().unwrap()).collect()
    };
    let due_times = distant_due_times();
    assert_eq!(due_times.len(), distant.concat().len());
    let client = java.consume("shop", TOPIC);
    let old_edited = java.send(TOPIC, "old-edited", 10, 2);
    let old_removed = java.send(TOPIC, "old-removed", 10, 4);

    ns.set_levels("orders", "1s 8s");
    ns.await_running("shop", "1s 8s");
    let back_at = if rollout == "Live" { 0 } else { now_ms() };
    assert_eq!(ns.process("shop") == process, rollout == "Live");
    let new =
        [java.send(TOPIC, "new-edited", 10, 2), java.send(TOPIC, "new-clamped", 10, 4)].concat();

    let sent = [old_edited.clone(), old_removed.clone(), new.clone()].concat();
    let received = java.receive_exactly(&client, TOPIC, &sent);
    assert_delay_across_outage(&old_edited, &received, 35_000, back_at);
    assert_delay_across_outage(&old_removed, &received, 42_000, back_at);
    assert_delay(&new, &received, 8000);
    assert_eq!(distant_due_times(), due_times);
    assert_eq!(ns.report("shop")["pendingMessages"], due_times.len());
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn sigkill_while_firing_leaves_each_message_in_its_queue_once() {
    const COUNT: u64 = 6000;
    // The sends must all be in before the first is due, so this test has the cores to itself.
    let _operator = lab::alone();
    let ns = Namespace::new("sigkill");
    let java = ns.shop("25s", "Restart");
    let process = ns.process("shop");
    let http = format!("{}:8080", ns.pod("shop")["status"]["podIP"].as_str().unwrap());
    let pending = || broker_status(&http)["pendingMessages"].as_u64();

    // Sends are spread over seconds, and so are the firings: the signal cannot miss them.
    java.call::<bool>(
        "startLoad",
        json!({"topic": TOPIC, "count": COUNT, "level": 1, "spreadMs": 5000}),
    );
    assert_eq!(java.call::<Vec<String>>("awaitLoad", json!({})), [""; 0]);
    assert_eq!(pending(), Some(COUNT));
    wait_for("a quarter to fire", pending, |left| left.is_some_and(|left| left < COUNT * 3 / 4));
    let before_kill = now_ms();
    lab::signal(&process, "SIGKILL");

    let pod = ns.await_new_process("shop", &process);
    assert_eq!(pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 137);
    ns.await_running("shop", "25s");
    wait_for("the rest to fire", pending, |left| *left == Some(0));
    let sent = java.acked();
    assert_eq!(sent.len() as u64, COUNT);
    let received = java.receive_exactly(&java.consume("audit", TOPIC), TOPIC, &sent);
    assert!(sent.iter().all(|sent| received[&sent.body].stored_at >= sent.sent_at + 25_000));

    // The longest silence after the signal is the time that the broker was dead.
    let mut firings: Vec<_> = received.values().map(|message| message.stored_at).collect();
    firings.sort();
    let pauses = (1..firings.len()).filter(|i| firings[*i] > before_kill);
    let by_first =
        pauses.max_by_key(|i| firings[*i] - firings[i - 1]).expect("firings after the kill");
    let dead_ms = firings[by_first] - firings[by_first - 1];
    let overdue = sent
        .iter()
        .filter(|sent| received[&sent.body].stored_at >= sent.acked_at + 25_000 + dead_ms / 2);
    assert!(
        by_first as u64 >= COUNT / 4 && dead_ms > 100 && overdue.count() > 0,
        "the signal missed the firings"
    );
    println!("{by_first} of {COUNT} had fired at the kill; firing resumed {dead_ms} ms later");
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn sigterm_to_the_containers_first_process_ends_it_cleanly_under_load() {
    let _operator = lab::share();
    let ns = Namespace::new("sigterm");
    let java = ns.shop("2s", "Restart");
    let process = ns.process("shop");
    java.call::<bool>(
        "startLoad",
        json!({"topic": TOPIC, "count": 2000, "level": 1, "spreadMs": 8000}),
    );
    wait_for("sends", || java.acked().len(), |count| *count > 200);
    // The kubelet is not stopping it, so no SIGKILL would follow if it ignored this.
    lab::signal(&process, "SIGTERM");
    let pod = ns.await_new_process("shop", &process);
    assert_eq!(pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 0);
    java.call::<Vec<String>>("awaitLoad", json!({}));
    ns.await_running("shop", "2s");
    let (sent, client) = (java.acked(), java.consume("audit", TOPIC));
    let missing = || {
        let received =
            HashSet::<_>::from_iter(java.received(&client).into_iter().map(|it| it.body));
        sent.iter().filter(|it| !received.contains(&it.body)).count()
    };
    wait_for("every acknowledged message", missing, |count| *count == 0);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn a_message_is_consumed_directly_even_by_an_id_older_than_the_pod() {
    let _operator = lab::share();
    let ns = Namespace::new("directly");
    let java = ns.shop("1s 20s", "Restart");
    let sent = [java.send(TOPIC, "plain", 1, 0), java.send(TOPIC, "delayed", 1, 1)].concat();
    let client = java.consume("shop", TOPIC);
    let delivered = java.receive_exactly(&client, TOPIC, &sent);
    // The id that the producer was given, and the one under which a delayed message was delivered.
    let ids = [("plain-0", &sent[0].id), ("delayed-0", &delivered["delayed-0"].id)];
    let consume_directly = || {
        for (body, id) in ids {
            let calls = || java.received(&client).iter().filter(|it| it.body == body).count();
            let before = calls();
            let command = json!({"group": "shop", "client": client, "topic": TOPIC, "id": id});
            assert_eq!(java.call::<String>("consumeDirectly", command), "CR_SUCCESS");
            assert_eq!(calls(), before + 1);
        }
    };
    consume_directly();

    let waiting = java.send(TOPIC, "waiting", 100, 2);
    let (old_pod, process) = (ns.pod("shop"), ns.process("shop"));
    ns.delete("pod/shop-shard-0-0", &[]);
    let new_pod = ns.await_new_process("shop", &process);
    assert_ne!(new_pod["status"]["podIP"], old_pod["status"]["podIP"]);
    ns.await_running("shop", "1s 20s");
    java.receive_exactly(&client, TOPIC, &[sent.clone(), waiting].concat());
    // The broker can call a client only once it has heard a heartbeat on its new connection.
    let command = json!({"group": "shop", "client": client, "topic": TOPIC, "id": sent[0].id});
    let online = |outcome: &Result<String, String>| {
        !outcome.as_ref().is_err_and(|e| e.contains("not online"))
    };
    wait_for(
        "the consumer to be back",
        || java.try_call("consumeDirectly", command.clone()),
        online,
    )
    .unwrap();
    consume_directly();
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn messages_outlive_their_broker() {
    let _operator = lab::share();
    let ns = Namespace::new("recreate");
    let java = ns.shop("15s 1h", "Restart");
    let sent = [java.send(TOPIC, "unread", 10, 0), java.send(TOPIC, "waiting", 10, 1)].concat();
    java.send(TOPIC, "much-later", 5, 2);
    drop(java);
    ns.kubectl("delete broker shop --cascade=foreground");
    assert_eq!(ns.kubectl("get pods,statefulsets,services -o name"), "");

    let java = ns.shop("15s 1h", "Restart");
    java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &sent);
    assert_eq!(ns.report("shop")["pendingMessages"], 5);
}
