//! gRPC consumers that differ from their neighbours: in their filter, their namespace or their kind.

use std::time::Duration;

use tminus_client::grpc::{Channel, envelope, receive_request, resource};
use tminus_protocol::grpc::*;

use crate::process::{Broker, *};
use crate::shards::Pair;

async fn open(broker: &Broker, namespace: &'static str) -> Channel {
    let mut channel = Channel::open(&broker.grpc).await.unwrap();
    channel.headers.insert("x-mq-namespace", namespace.parse().unwrap());
    channel
}

fn tags(expression: &str) -> Option<FilterExpression> {
    Some(FilterExpression { kind: kind::TAG, expression: expression.to_owned() })
}

/// Sends a consumer's settings, as an SDK does when it starts.
async fn start(channel: &Channel, client_type: i32, expression: &str) {
    let subscriptions =
        vec![SubscriptionEntry { topic: resource("orders"), expression: tags(expression) }];
    let subscription =
        Some(Subscription { group: resource("shop"), subscriptions, ..Default::default() });
    let settings =
        Some(Settings { client_type: Some(client_type), subscription, ..Default::default() });
    let command = TelemetryCommand { settings, ..Default::default() };
    channel.stream::<TelemetryCommand>("Telemetry", &command, 1).await.unwrap();
}

#[tokio::test]
async fn every_shard_keeps_a_message_for_the_member_that_wants_it() {
    let pair = Pair::new("");
    let [mut first, second] = pair.start().await;
    let (old, new) = (open(&first, "").await, open(&second, "").await);
    start(&old, kind::PUSH_CONSUMER, "a").await;
    start(&new, kind::PUSH_CONSUMER, "a || b").await;
    first.output.wait_for("the members disagree on what they want of").await;
    for _ in 0..40 {
        let mut message = envelope("orders", "x");
        message.system.as_mut().unwrap().tag = Some("b".to_owned());
        old.send(message).await.unwrap();
    }
    let asking = |expression, wait_ms| ReceiveRequest {
        filter_expression: tags(expression),
        ..receive_request("shop", "orders", wait_ms)
    };
    assert_eq!(old.receive(&asking("a", 0)).await.unwrap(), []);
    let mut count = 0;
    while count < 40 {
        let more = new.receive(&asking("a || b", 30_000)).await.unwrap();
        assert!(
            !more.is_empty()
                && more.iter().all(|it| it.system.as_ref().unwrap().delivery_attempt == Some(1))
        );
        count += more.len();
    }
    assert!(
        second.get("/metrics").await.contains("tminus_consumer_disagreements{group=\"shop\"} 1\n")
    );
    let shown = pair.folders[0]
        .run(&format!("groups show shop -n {} -o json", first.name_server))
        .await
        .unwrap();
    assert!(shown.contains("the members disagree"), "{shown}");
}

#[tokio::test]
async fn a_topic_serves_one_namespace_on_every_shard_until_an_admin_changes_it() {
    let pair = Pair::new("");
    let [first, second] = pair.start().await;
    let (live, test, plain) =
        (open(&second, "live").await, open(&first, "test").await, open(&first, "").await);
    let waiting = async { test.receive(&receive_request("shop", "orders", 30_000)).await };
    let (waited, sent) = tokio::join!(waiting, live.send(envelope("orders", "x")));
    assert_refused(waited, code::FORBIDDEN, "serves the namespace \"live\"");
    sent.unwrap();
    let cancel = Envelope {
        user_properties: [("TMINUS_CANCEL_KEY".into(), "k".into())].into(),
        ..envelope("orders", "x")
    };
    assert_refused(
        test.send(cancel).await,
        code::FORBIDDEN,
        "tminus topics set orders --namespace",
    );
    // Some SDKs name their namespace only in the topic.
    let topic = Some(Resource { name: "orders".into(), namespace: "test".into() });
    assert_refused(
        plain.send(Envelope { topic, ..envelope("orders", "x") }).await,
        code::FORBIDDEN,
        "live",
    );
    assert_eq!(plain.receive(&receive_request("shop", "orders", 30_000)).await.unwrap().len(), 1);
    let dead_letters = test.receive(&receive_request("spy", "%DLQ%shop", 30_000)).await;
    assert_refused(dead_letters, code::FORBIDDEN, "its dead letters are not for");

    pair.folders[0]
        .run(&format!("topics set orders --namespace test -n {}", first.name_server))
        .await
        .unwrap();
    test.send(envelope("orders", "x")).await.unwrap();
    eventually(async || live.send(envelope("orders", "x")).await.is_err()).await;
}

#[tokio::test]
async fn a_lite_consumer_is_refused_and_an_old_sdk_is_answered_well_before_its_deadline() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let (lite, mut old) = (open(&broker, "").await, open(&broker, "").await);
    start(&lite, kind::LITE_PUSH_CONSUMER, "*").await;
    assert_refused(
        lite.receive(&receive_request("shop", "orders", 0)).await,
        code::UNSUPPORTED,
        "lite",
    );
    assert_refused(lite.call::<Done>("SyncLiteSubscription", &()).await, code::UNSUPPORTED, "lite");

    // The whole deadline is the request timeout, so the SDK wants no wait, and the broker's own is 30 s.
    let settings = Settings { request_timeout: Some(Time::from_ms(60_000)), ..Default::default() };
    let command = TelemetryCommand { settings: Some(settings), ..Default::default() };
    old.stream::<TelemetryCommand>("Telemetry", &command, 1).await.unwrap();
    old.headers.insert("grpc-timeout", "60S".parse().unwrap());
    let request =
        ReceiveRequest { long_polling_timeout: None, ..receive_request("shop", "orders", 0) };
    let answer = tokio::time::timeout(Duration::from_secs(25), old.receive(&request)).await;
    assert_eq!(answer.unwrap().unwrap(), []);
}
