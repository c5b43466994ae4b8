//! Groups, filters and retries, on the wire.

use tminus_client::{Outgoing, Pull, Queue};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, version};

use crate::process::*;

fn send_back(offset: u64, max_retries: i32) -> Command {
    let request = Command::request(request::CONSUMER_SEND_MSG_BACK)
        .field("group", "shop")
        .field("offset", offset);
    request.field("delayLevel", 0).field("maxReconsumeTimes", max_retries)
}

#[tokio::test]
async fn a_closed_connection_leaves_its_group_and_the_others_are_told() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let members = async || {
        let request =
            Command::request(request::GET_CONSUMER_LIST_BY_GROUP).field("consumerGroup", "shop");
        broker.client.call(request).await.map(|answer| answer.body)
    };
    assert_refused(members().await, 1, "no consumers");
    let (_first, mut notices) = broker.consumer("first", "*", version::CURRENT).await;
    let second = broker.consumer("second", "*", version::CURRENT).await;
    assert_eq!(members().await.unwrap(), r#"{"consumerIdList":["first","second"]}"#);
    drop(second);
    for _ in ["first joins", "second joins", "second leaves"] {
        let notice = soon(notices.recv()).await.unwrap();
        assert_eq!((notice.code, notice.fields.get("consumerGroup")), (40, Some("shop")));
    }
    assert_eq!(members().await.unwrap(), r#"{"consumerIdList":["first"]}"#);
}

#[tokio::test]
async fn a_pull_filters_by_its_own_tags_or_its_heartbeats() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    for tag in ["paid", "open", "已付", "open"] {
        broker.client.send(Outgoing::new("orders", tag).queue(0).tag(tag)).await.unwrap();
    }
    let pull = |tags, offset| Pull { tags, ..Pull::new("shop", ORDERS, offset) };
    assert_refused(broker.client.pull(pull(None, 0)).await, 24, "heartbeat");
    let (consumer, _) = broker.consumer("c", "paid||已付", version::CURRENT).await;
    assert_eq!(bodies(&consumer.pull(pull(None, 0)).await.unwrap().messages), ["paid", "已付"]);
    for (tags, offset, expected) in
        [("open", 0, (0, 4)), ("paid", 1, (20, 4)), ("*", 4, (19, 4)), ("*", 9, (21, 4))]
    {
        let pulled = consumer.pull(pull(Some(tags), offset)).await.unwrap();
        assert_eq!((pulled.code, pulled.next_offset), expected);
    }
    let sql = r#"{"subscriptionData":{"topic":"orders","subString":"a like 1","expressionType":"SQL92"}}"#;
    assert_refused(
        consumer.call(Command::request(request::CHECK_CLIENT_CONFIG).body(sql)).await,
        23,
        "cannot have \"like\"",
    );
}

#[tokio::test]
async fn a_failed_message_climbs_the_levels_and_then_is_a_dead_letter() {
    let folder = Folder::new("delayLevels: 1h 1h 50ms 100ms 1h");
    let broker = folder.start().await;
    let sent = broker.client.send(Outgoing::new("orders", "fails").queue(0)).await.unwrap();
    let mut failed = broker.receive(ORDERS, 1).await.remove(0);
    let unique_key = failed.property("UNIQ_KEY").unwrap().to_owned();
    for (topic, count, level, delay_ms) in
        [("%RETRY%shop", 1, "+3", 50), ("%RETRY%shop", 2, "+4", 100), ("%DLQ%shop", 1, "0", 0)]
    {
        broker.client.call(send_back(failed.log_offset, 2)).await.unwrap();
        let again = broker.receive(Queue { topic, number: 0 }, count).await.pop().unwrap();
        assert!(again.store_ms >= failed.store_ms + delay_ms);
        assert_eq!(again.reconsume_times, failed.reconsume_times + 1);
        let properties = ["DELAY", "RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "UNIQ_KEY"]
            .map(|key| again.property(key).unwrap());
        assert_eq!(properties, [level, "orders", &sent.id, &unique_key]);
        failed = again;
    }
}

#[tokio::test]
async fn retry_delays_time_the_retries_that_name_no_level() {
    const RETRIES: Queue = Queue { topic: "%RETRY%shop", number: 0 };
    let folder = Folder::new("delayLevels: 1h\nretryDelays: [50ms, 100ms]");
    let broker = folder.start().await;
    broker.client.send(Outgoing::new("orders", "fails").queue(0)).await.unwrap();
    let mut failed = broker.receive(ORDERS, 1).await.remove(0);
    // What Java sends for a first retry when its send-back fails.
    let fallback = |level| {
        let request = Command::request(request::SEND_MESSAGE_V2).field("b", RETRIES.topic);
        request.field("i", format!("DELAY\u{1}{level}")).field("j", 1).body("resent")
    };

    // These two name a level, so they wait an hour.
    let request = Command::request(request::CONSUMER_SEND_MSG_BACK).field("group", "shop");
    let at_level_3 = request.field("offset", failed.log_offset).field("delayLevel", 3);
    broker.client.call(at_level_3).await.unwrap();
    broker.client.call(fallback(1)).await.unwrap();
    for (count, delay_ms) in [(1, 50), (2, 100), (3, 100)] {
        broker.client.call(send_back(failed.log_offset, 16)).await.unwrap();
        let again = broker.receive(RETRIES, count).await.pop().unwrap();
        assert!(again.store_ms >= failed.store_ms + delay_ms);
        failed = again;
    }
    broker.client.call(fallback(3)).await.unwrap();
    assert_eq!(bodies(&broker.receive(RETRIES, 4).await), ["fails", "fails", "fails", "resent"]);
    let metrics = broker.get("/metrics").await;
    assert!(metrics.contains("tminus_pending_messages{topic=\"%RETRY%shop\"} 2\n"), "{metrics}");
}

#[tokio::test]
async fn the_go_client_gets_no_answer_to_a_send_back_that_failed() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    assert_refused(broker.client.call(send_back(1, 16)).await, 1, "no message has the offset 1");
    let client = broker.client.clone();
    let call = tokio::spawn(async move {
        client.exchange(Command { version: version::GO_CLIENT, ..send_back(1, 16) }).await
    });
    broker.output.wait_for("leaving a failed message with its consumer").await;
    broker.stop().await;
    assert!(matches!(call.await.unwrap(), Err(tminus_client::Error::Closed)));
}
