//! Stock clients against a local broker.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod broker;
mod monitoring;
mod recipes;
mod sdks;
mod timers;

use std::collections::BTreeSet;

use broker::Broker;
use serde_json::{Value, json};
use tminus_drivers::java::{Java, Received, Sent, assert_delay};
use tminus_drivers::{now_ms, wait_for};

const TOPIC: &str = "orders";

fn start(config: Value) -> (Broker, Java) {
    let broker = Broker::start(config);
    let java = Java::start(&broker.name_server());
    (broker, java)
}

/// Checks that `client` gets `sent` and nothing else. Each queue is read in order, so anything
/// unwanted would come in the same pull as the last of `sent`, or before it.
#[track_caller]
fn assert_gets_only(java: &Java, client: &str, sent: &[Sent]) {
    java.receive(client, sent);
    java.stop(client);
    let got: BTreeSet<_> = java.received(client).into_iter().map(|message| message.body).collect();
    assert_eq!(got, sent.iter().map(|message| message.body.clone()).collect());
}

fn await_queues(java: &Java, client: &str, count: usize) -> Vec<u32> {
    let assigned = || java.call::<Vec<u32>>("assigned", json!({"client": client}));
    wait_for("a rebalance", assigned, |queues| queues.len() == count)
}

fn await_committed(java: &Java, group: &str, total: u64) {
    let committed = || java.try_call::<u64>("committed", json!({"group": group, "topic": TOPIC}));
    wait_for("the offsets to be committed", committed, |sum| *sum == Ok(total)).unwrap();
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn json_and_binary_headers_carry_plain_delayed_and_large_messages() {
    for encoding in ["JSON", "ROCKETMQ"] {
        let broker = Broker::start(json!({"delayLevels": "1s 2s 1h"}));
        let java = Java::with_encoding(&broker.name_server(), encoding);
        let plain = java.send(TOPIC, "订单 ünïcode", 8, 0);
        let delayed = java.send(TOPIC, "delayed", 8, 2);
        let large = json!({"topic": TOPIC, "bodies": ["large"], "paddingBytes": 3 << 20});
        let sent = [plain, delayed.clone(), java.call("send", large)].concat();
        let received = java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &sent);
        assert_delay(&delayed, &received, 2000);
    }
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn tag_filters_choose_messages_delayed_or_not() {
    let (_broker, java) = start(json!({}));
    let send = |tag: &str, level: u32| -> Vec<Sent> {
        let bodies: Vec<_> = (0..4).map(|number| format!("{tag}-{level}-{number}")).collect();
        java.call("send", json!({"topic": TOPIC, "bodies": bodies, "tag": tag, "level": level}))
    };
    // Aa and BB have the same hash.
    let unwanted = [send("BB", 0), send("other", 1), java.send(TOPIC, "untagged", 4, 0)].concat();
    let wanted = [send("Aa", 0), send("已付", 0), send("Aa", 1)].concat();
    let filter = json!({"group": "some", "topic": TOPIC, "filter": "Aa || 已付"});
    let some: String = java.call("consume", filter);
    let all = [unwanted, wanted.clone()].concat();
    java.receive_exactly(&java.consume("all", TOPIC), TOPIC, &all);
    await_committed(&java, "some", all.len() as u64);
    assert_gets_only(&java, &some, &wanted);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn a_new_group_starts_at_the_first_offset_the_last_or_a_time() {
    let (mut broker, java) = start(json!({"storage": {"retention": "1s"}}));
    // As in RocketMQ, LAST_OFFSET skips nothing while a queue still has its very first message.
    java.send(TOPIC, "deleted", 4, 0);
    let queues = || java.queues(TOPIC);
    wait_for("the oldest messages to go", queues, |queues| queues.iter().all(|it| it.start == 1));
    broker.terminate();
    broker.unset("storage");
    broker.start_again();

    let early = java.send(TOPIC, "early", 8, 0);
    // The client gives its timestamp in whole seconds.
    let timestamp = (now_ms() / 1000 + 1) * 1000;
    wait_for("the next second", now_ms, |now| *now > timestamp);
    let late = java.send(TOPIC, "late", 8, 0);
    let [first, by_time, last] = ["FIRST_OFFSET", "TIMESTAMP", "LAST_OFFSET"].map(|from| {
        let command = json!({"group": from, "topic": TOPIC, "from": from, "timestamp": timestamp});
        java.call::<String>("consume", command)
    });
    await_committed(&java, "LAST_OFFSET", 20);
    let live = java.send(TOPIC, "live", 8, 0);

    assert_gets_only(&java, &last, &live);
    assert_gets_only(&java, &by_time, &[late.clone(), live.clone()].concat());
    assert_gets_only(&java, &first, &[early, late, live].concat());
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn two_members_share_the_queues_and_one_takes_over() {
    let (_broker, java) = start(json!({}));
    let alone = java.send(TOPIC, "alone", 8, 0);
    let one = java.consume("shop", TOPIC);
    java.receive(&one, &alone);
    let two = java.consume("shop", TOPIC);
    let shares = [(&one, await_queues(&java, &one, 2)), (&two, await_queues(&java, &two, 2))];
    assert!(shares[0].1.iter().all(|queue| !shares[1].1.contains(queue)), "{shares:?}");

    java.send(TOPIC, "shared", 40, 0);
    for (client, queues) in &shares {
        let shared = || {
            let shared =
                java.received(client).into_iter().filter(|it| it.body.starts_with("shared"));
            shared.map(|it| (it.queue, it.body)).collect::<BTreeSet<_>>()
        };
        let got = wait_for("half of the messages", shared, |got| got.len() == 20);
        assert!(got.iter().all(|(queue, _)| queues.contains(queue)), "{got:?}");
    }

    java.stop(&one);
    await_queues(&java, &two, 4);
    java.receive(&two, &java.send(TOPIC, "after", 8, 0));
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn orderly_members_get_each_queue_in_order_and_once_though_one_leaves() {
    let (_broker, java) = start(json!({}));
    let join = |stall_ms: u64| -> String {
        let member = json!({"group": "shop", "topic": TOPIC, "orderly": true, "stallMs": stall_ms});
        java.call("consume", member)
    };
    let first = java.send(TOPIC, "first", 8, 0);
    let stays = join(0);
    java.receive(&stays, &first);
    // Nothing is sent meanwhile: the client never commits a message that its listener holds when
    // a rebalance takes the queue away.
    let leaves = join(10);
    for client in [&stays, &leaves] {
        await_queues(&java, client, 2);
    }

    java.call::<bool>("startLoad", json!({"topic": TOPIC, "count": 400, "spreadMs": 3000}));
    wait_for("the new member to read", || java.received(&leaves).len(), |count| *count >= 20);
    java.stop(&leaves);
    assert_eq!(java.call::<Vec<String>>("awaitLoad", json!({})), [""; 0]);
    let sent = first.len() + 400 + java.send(TOPIC, "last", 8, 0).len();

    let all = || [java.received(&leaves), java.received(&stays)].concat();
    let mut all = wait_for("every message", all, |all| all.len() >= sent);
    all.sort_by_key(|it| it.received_at);
    for (queue, stored) in (0..).zip(java.queues(TOPIC)) {
        let offsets = all.iter().filter(|it| it.queue == queue).map(|it| it.offset);
        assert_eq!(offsets.collect::<Vec<_>>(), stored.collect::<Vec<_>>(), "queue {queue}");
    }
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn a_group_resumes_from_its_offsets_after_a_restart() {
    let (mut broker, java) = start(json!({}));
    let read = java.send(TOPIC, "read", 20, 0);
    let client = java.consume("shop", TOPIC);
    assert_gets_only(&java, &client, &read);
    await_committed(&java, "shop", 20);
    let unread = java.send(TOPIC, "unread", 20, 0);

    broker.terminate();
    broker.start_again();
    assert_gets_only(&java, &java.consume("shop", TOPIC), &unread);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn a_failed_message_returns_through_the_levels_and_then_is_a_dead_letter() {
    // Any level but 3, 4 and 5 would take an hour.
    let (_broker, java) = start(json!({"delayLevels": "1h 1h 1s 2s 4s 1h"}));
    let sent = java.send(TOPIC, "poison", 1, 0);
    let failing = json!({"group": "new", "topic": TOPIC, "fail": true, "maxRetries": 3});
    let client: String = java.call("consume", failing);

    let tries = wait_for("four tries", || java.received(&client), |tries| tries.len() >= 4);
    for (retry, delay_ms) in [(1, 1000), (2, 2000), (3, 4000)] {
        let (before, again): (&Received, _) = (&tries[retry - 1], &tries[retry]);
        assert_eq!(
            (again.retries as usize, &*again.topic, &again.body),
            (retry, TOPIC, &sent[0].body)
        );
        assert!(again.stored_at >= before.received_at + delay_ms, "{tries:?}");
    }
    // A client that had no route to its retry topic would ask again only after 30 s.
    assert!(tries[1].received_at < tries[0].received_at + 10_000, "{tries:?}");

    let dead = || java.try_call::<Value>("queues", json!({"topic": "%DLQ%new"}));
    wait_for("the dead-letter topic", dead, Result::is_ok).unwrap();
    java.receive_exactly(&java.consume("undertaker", "%DLQ%new"), "%DLQ%new", &sent);
    assert_eq!((java.stored("%RETRY%new"), java.received(&client).len()), (3, 4));
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn sigterm_under_load_loses_and_repeats_nothing() {
    let (mut broker, java) = start(json!({"delayLevels": "1s"}));
    let first = java.send(TOPIC, "first", 1, 0);
    java.call::<bool>("startLoad", json!({"topic": TOPIC, "count": 200_000, "level": 1}));
    wait_for("messages to be firing", || java.stored(TOPIC), |stored| *stored > 500);
    broker.terminate();
    let errors: Vec<String> = java.call("awaitLoad", json!({}));
    assert!(!errors.is_empty(), "the load ended before the signal");

    broker.start_again();
    wait_for("the rest to fire", || broker.status(), |status| status["pendingMessages"] == 0);
    let stored = java.stored(TOPIC);
    let client = java.consume("audit", TOPIC);
    java.receive(&client, &[first, java.acked()].concat());
    // A send that was cut off may be stored too, but no body may have two places.
    let places = || {
        java.received(&client).iter().map(|it| (it.queue, it.offset)).collect::<BTreeSet<_>>().len()
    };
    wait_for("the whole topic", places, |places| *places == stored);
    let bodies: BTreeSet<_> = java.received(&client).into_iter().map(|it| it.body).collect();
    assert_eq!(bodies.len(), stored);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn consuming_directly_relays_the_result_or_says_what_is_wrong() {
    let (_broker, java) = start(json!({}));
    let id = java.send(TOPIC, "order", 1, 0).remove(0).id;
    // These read another topic, so only a direct call can run their listeners.
    java.send("idle", "unwanted", 1, 0);
    let member = |group: &str, setting: &str, value: Value| {
        let command = json!({"group": group, "topic": "idle", "filter": "none", setting: value});
        let client: String = java.call("consume", command);
        java.await_member(group, "idle", &client);
        client
    };
    let direct = |group: &str, client: &str, id: &str, skip_look_up: bool| {
        let command = json!({
            "group": group, "client": client, "topic": TOPIC, "id": id, "skipLookUp": skip_look_up,
        });
        java.try_call::<String>("consumeDirectly", command)
    };
    let refused = |outcome: Result<String, String>, words: &str| {
        let error = outcome.unwrap_err();
        assert!(error.contains(words), "expected {words:?} in {error:?}");
    };

    let good = member("good", "fail", json!(false));
    assert_eq!(direct("good", &good, &id, false).as_deref(), Ok("CR_SUCCESS"));
    let failing = member("failing", "fail", json!(true));
    assert_eq!(direct("failing", &failing, &id, false).as_deref(), Ok("CR_LATER"));

    refused(direct("good", "nobody", &id, false), "not online");
    refused(direct("old", &member("old", "version", json!(1)), &id, false), "too old");
    refused(direct("good", &good, "not-an-id", true), "is malformed");
    let (host, offset) = id.split_at(16);
    for offset in [u64::from_str_radix(offset, 16).unwrap() + 1, 1 << 50] {
        refused(direct("good", &good, &format!("{host}{offset:016X}"), true), "no message");
    }
    assert_eq!(java.received(&good).len(), 1);

    let stalled = member("stalled", "stallMs", json!(60_000));
    let asked_at = now_ms();
    refused(direct("stalled", &stalled, &id, false), "CODE: 207");
    assert!(now_ms() - asked_at >= 10_000);
}
