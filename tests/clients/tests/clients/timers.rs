//! The stock client's timers and recalls, and changes by an ordinary send.

use serde_json::{Value, json};
use tminus_drivers::java::{Java, Sent, assert_delay};
use tminus_drivers::now_ms;

use crate::{TOPIC, start};

fn try_send(java: &Java, body: &str, mut setters: Value) -> Result<Value, String> {
    (setters["topic"], setters["body"]) = (json!(TOPIC), json!(body));
    java.try_call("sendTimed", setters)
}

fn send(java: &Java, body: &str, setters: Value) -> Sent {
    serde_json::from_value(try_send(java, body, setters).unwrap()).unwrap()
}

fn recall(java: &Java, sent: &Value) -> Result<Value, String> {
    java.try_call("recall", json!({"topic": TOPIC, "handle": sent["handle"]}))
}

#[track_caller]
fn assert_refused(result: Result<Value, String>, code: u32, remark: &str) {
    let error = result.unwrap_err();
    assert!(
        error.contains("MQBrokerException")
            && error.contains(&format!("CODE: {code} "))
            && error.contains(remark),
        "{error}"
    );
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn each_timer_setter_is_honoured_up_to_a_year() {
    let (broker, java) = start(json!({}));
    let seconds = send(&java, "seconds", json!({"setDelayTimeSec": 3}));
    let millis = send(&java, "millis", json!({"setDelayTimeMs": 2345}));
    let due_ms = now_ms() + 2789;
    let absolute = send(&java, "absolute", json!({"setDeliverTimeMs": due_ms}));
    let past = send(&java, "past", json!({"setDeliverTimeMs": now_ms() - 60_000}));
    send(&java, "a year", json!({"setDelayTimeSec": 366 * 86_400}));
    assert_refused(
        try_send(&java, "longer", json!({"setDelayTimeSec": 367 * 86_400})),
        13,
        "maximum of 366d",
    );

    let sent = [seconds, millis, absolute, past];
    let received = java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &sent);
    assert_delay(&sent[..1], &received, 3000);
    assert_delay(&sent[1..2], &received, 2345);
    assert!(received["absolute"].stored_at >= due_ms);
    assert_eq!(broker.status()["pendingMessages"], 1);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn recall_works_for_levels_and_timers_and_can_be_repeated() {
    let (broker, java) = start(json!({}));
    for setters in [json!({"setDelayTimeLevel": 16}), json!({"setDelayTimeSec": 1800})] {
        let sent = try_send(&java, "paid", setters).unwrap();
        for _ in 0..2 {
            assert_eq!(recall(&java, &sent).unwrap(), sent["uniqueKey"]);
        }
    }
    let fired = try_send(&java, "unpaid", json!({"setDelayTimeMs": 1})).unwrap();
    java.receive_exactly(
        &java.consume("shop", TOPIC),
        TOPIC,
        &[serde_json::from_value(fired.clone()).unwrap()],
    );
    assert_refused(recall(&java, &fired), 604, "already delivered");
    assert_eq!(broker.status()["pendingMessages"], 0);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn an_ordinary_send_cancels_or_reschedules_by_key() {
    let (broker, java) = start(json!({}));
    let [paid, moved] =
        ["order-1", "order-2"].map(|key| send(&java, key, json!({"setDelayTimeLevel": 16})));
    assert_eq!(send(&java, "-", json!({"TMINUS_CANCEL_KEY": "order-1"})).id, paid.id);
    let change =
        send(&java, "-", json!({"TMINUS_RESCHEDULE_KEY": "order-2", "setDelayTimeMs": 1500}));

    let expected = [Sent { body: moved.body, ..change }];
    let received = java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &expected);
    assert_delay(&expected, &received, 1500);
    assert_refused(
        try_send(&java, "-", json!({"TMINUS_CANCEL_KEY": "order-2"})),
        604,
        "already delivered",
    );
    assert_refused(try_send(&java, "-", json!({"TMINUS_CANCEL_KEY": "order-3"})), 22, "unknown");
    assert_eq!((java.stored(TOPIC), &broker.status()["pendingMessages"]), (1, &json!(0)));
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn a_name_survives_retries_and_a_recall_takes_an_unnamed_sends_twins() {
    let (broker, java) = start(json!({}));
    let named = |name| json!({"setDelayTimeLevel": 16, "TMINUS_NAME": name, "tries": 3});
    send(&java, "-", json!({"TMINUS_CANCEL_NAME": "order 1"}));
    send(&java, "paid", named("order 1"));
    send(&java, "unpaid", named("order 2"));
    assert_eq!(broker.status()["pendingMessages"], 1);
    let twins = try_send(&java, "twins", json!({"setDelayTimeSec": 1800, "tries": 3})).unwrap();
    assert_eq!(broker.status()["pendingMessages"], 4);
    recall(&java, &twins).unwrap();
    assert_eq!(broker.status()["pendingMessages"], 1);
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn a_delivered_message_still_shows_its_delay_and_a_new_time_wins_over_it() {
    let (broker, java) = start(json!({}));
    let sent = [
        send(&java, "level", json!({"setDelayTimeLevel": 1})),
        send(&java, "seconds", json!({"setDelayTimeSec": 1})),
    ];
    java.receive_exactly(&java.consume("shop", TOPIC), TOPIC, &sent);
    let due_ms = now_ms() + 30 * 86_400_000;
    for (body, asked) in [("level", "1 0"), ("seconds", "0 1")] {
        let resend = json!({"topic": TOPIC, "body": body, "setDeliverTimeMs": due_ms});
        assert_eq!(java.call::<String>("resend", resend), asked);
    }
    let pending = broker.pending(TOPIC);
    assert_eq!(Vec::from_iter(pending.iter().map(|it| &it["dueMs"])), [&json!(due_ms); 2]);
}
