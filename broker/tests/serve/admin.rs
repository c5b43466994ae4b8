//! Looking messages up, handing one to a consumer, and what tools are refused.

use tminus_client::{Outgoing, Queue};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, version};
use tminus_protocol::message::Message;
use tminus_protocol::properties::{CANCEL_ID, PRIORITY, RESCHEDULE_ID};
use tminus_store::Record;

use crate::process::*;

fn consume_directly(client: &str, id: &str) -> Command {
    let request =
        Command::request(request::CONSUME_MESSAGE_DIRECTLY).field("consumerGroup", "shop");
    request.field("clientId", client).field("msgId", id)
}

fn id_at(offset: u64) -> String {
    format!("7F00000100002A9F{offset:016X}")
}

#[tokio::test]
async fn a_consumer_gets_the_message_and_its_result_is_relayed() {
    let folder = Folder::new("delayLevels: 1ms 1h");
    let broker = folder.start().await;
    let mut sent = Vec::new();
    for (body, level) in [("plain", 0), ("fired", 1), ("pending", 2)] {
        sent.push((
            body,
            broker
                .client
                .send(Outgoing::new("orders", body).queue(0).level(level))
                .await
                .unwrap()
                .id,
        ));
    }
    broker.receive(ORDERS, 2).await;
    broker.stop().await;
    let broker = folder.start().await;
    let (consumer, mut inbox) = broker.consumer("c", "*", version::CURRENT).await;
    assert_eq!(soon(inbox.recv()).await.unwrap().code, request::NOTIFY_CONSUMER_IDS_CHANGED);
    for (body, id) in sent {
        let listener = async {
            let call = inbox.recv().await.unwrap();
            assert_eq!(Message::decode(&mut &call.body[..]).unwrap().body, body.as_bytes());
            assert_eq!(
                ["brokerName", "clientId"].map(|key| call.fields.get(key).unwrap()),
                ["tminus-0", "c"]
            );
            consumer
                .tell(Command { opaque: call.opaque, ..Command::success().body("{not:json}") })
                .await
                .unwrap();
        };
        let (answer, ()) =
            soon(async { tokio::join!(broker.client.call(consume_directly("c", &id)), listener) })
                .await;
        assert_eq!(answer.unwrap().body, "{not:json}");
    }
}

#[tokio::test]
async fn each_way_of_failing_has_its_own_reply() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let sent = broker.client.send(Outgoing::new("orders", "x")).await.unwrap();
    let _old = broker.consumer("old", "*", version::ANSWERS_CALLS - 1).await;
    let _silent = broker.consumer("silent", "*", version::CURRENT).await;
    for (client, id, code, part) in [
        ("absent", sent.id.clone(), 1, "is not online"),
        ("old", sent.id.clone(), 1, "is too old"),
        ("silent", "order-42".to_owned(), 29, "is malformed"),
        ("silent", id_at(sent.log_offset + 1), 1, "not the start of a message's record"),
        ("silent", id_at(sent.log_offset - 24), 1, "not the start of a message's record"),
        ("silent", id_at(u64::MAX), 1, "the log ends before it"),
        ("silent", sent.id.clone(), 207, "did not answer within 10 s"),
    ] {
        assert_refused(broker.client.call(consume_directly(client, &id)).await, code, part);
    }
}

#[tokio::test]
async fn a_record_inside_a_body_is_not_a_message() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let view = |offset| {
        broker.client.call(Command::request(request::VIEW_MESSAGE_BY_ID).field("offset", offset))
    };
    let mut offsets = Vec::new();
    for _ in 0..2 {
        offsets.push(
            broker.client.send(Outgoing::new("orders", "x").queue(0)).await.unwrap().log_offset,
        );
    }
    let real = view(offsets[0]).await.unwrap().body;
    // The next send lands as far on again, and its body starts 103 bytes into its record.
    let forged_at = 2 * offsets[1] - offsets[0] + 103;
    let mut body = Vec::new();
    Record::Message { topic: 0, message: Message::decode(&mut &real[..]).unwrap(), ends: None }
        .encode(forged_at, &mut body);
    broker.client.send(Outgoing::new("orders", body.clone()).queue(0)).await.unwrap();
    let files = std::fs::read_dir(folder.path("data/commitlog")).unwrap();
    let start: u64 =
        files.filter_map(|file| file.unwrap().file_name().to_str()?.parse().ok()).min().unwrap();
    let log = std::fs::read(folder.path(&format!("data/commitlog/{start:020}"))).unwrap();
    assert!(
        log[(forged_at - start) as usize..].starts_with(&body),
        "the test must aim at its own bytes"
    );
    assert_refused(view(forged_at).await, 1, "not the start of a message's record");
}

#[tokio::test]
async fn a_key_finds_each_message_once_whether_pending_or_delivered() {
    let folder = Folder::new("delayLevels: 1ms 1h");
    let broker = folder.start().await;
    let mut ids = Vec::new();
    for (body, level) in
        [("plain", 0), ("fired", 1), ("pending", 2), ("cancelled", 2), ("moved", 2)]
    {
        let message =
            Outgoing::new("orders", body).queue(0).level(level).key(format!("all {body}"));
        ids.push(broker.client.send(message).await.unwrap().id);
        broker.receive(ORDERS, ids.len().min(2)).await;
    }
    for (property, id) in [(CANCEL_ID, &ids[3]), (RESCHEDULE_ID, &ids[4])] {
        broker
            .client
            .send(Outgoing::new("orders", "").level(2).property(property, id))
            .await
            .unwrap();
    }
    let find = async |broker: &Broker, topic: &str, key: &str, most: u32| {
        let query =
            Command::request(request::QUERY_MESSAGE).field("topic", topic).field("key", key);
        let body = broker.client.exchange(query.field("maxNum", most)).await.unwrap().body;
        let mut rest = &body[..];
        let bodies = std::iter::from_fn(|| Message::decode(&mut rest).ok());
        Vec::from_iter(bodies.map(|message| str::from_utf8(message.body).unwrap())).join(" ")
    };
    assert_eq!(find(&broker, "orders", "all", 9).await, "moved pending fired plain");
    broker.stop().await;
    let broker = folder.start().await;
    for (topic, key, most, found) in [
        ("orders", "all", 9, "moved pending fired plain"),
        ("orders", "all", 2, "moved pending"),
        ("orders", " fired ", 9, "fired"),
        ("orders", "cancelled", 9, ""),
        ("others", "all", 9, ""),
    ] {
        assert_eq!(find(&broker, topic, key, most).await, found);
    }
}

#[tokio::test]
async fn what_would_lose_messages_or_change_settings_is_refused_with_the_reason() {
    let folder = Folder::new("autoCreateTopics: false");
    let broker = folder.start().await;
    let update = |name: &str, read: u32, write: u32| {
        let request = Command::request(request::UPDATE_AND_CREATE_TOPIC)
            .field("topic", name)
            .field("perm", 6);
        request.field("readQueueNums", read).field("writeQueueNums", write)
    };
    let group = Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
    let group_with = |field| group.clone().body(format!(r#"{{"groupName":"g",{field}}}"#));
    for (request, code, part) in [
        (update("a", 4, 8), 29, "would never be consumed"),
        (update("a", 0, 0), 29, "1 to 1024 queues"),
        (update("a", 4, 0), 29, "1 to 1024 queues"),
        (update("a", u32::MAX, 1), 29, "1 to 1024 queues"),
        (update("SCHEDULE_TOPIC_XXXX", 1, 1), 29, "reserved"),
        (update("../a", 1, 1), 29, "has a character other than"),
        (
            group.clone().body(r#"{"groupName":"g","retryQueueNums":0}"#),
            29,
            "retryQueueNums must be 1",
        ),
        (group_with(r#""attributes":{"+lite.bind.topic":"a"}"#), 29, "no lite topics"),
        (group_with(r#""notifyConsumerIdsChangedEnable":false"#), 29, "must be true"),
        (group_with(r#""groupRetryPolicy":{"exponentialRetryPolicy":{}}"#), 29, "not of its type"),
        (group_with(r#""groupRetryPolicy":{"customizedRetryPolicy":{"next":[]}}"#), 29, "1 to 256"),
        (group.clone().body("{}"), 29, "a group name must have"),
        (Command::request(request::UPDATE_BROKER_CONFIG), 16, "edit the Broker"),
        (Command::request(200_054), 3, "can only pop"),
        (update("a", 1, 1).field("topicSysFlag", 1), 29, "unit topics"),
        (ORDERS.request(request::GET_MAX_OFFSET).field("liteTopic", "x"), 29, "lite topics"),
        (Outgoing::new("a", "x").property("TIMER_DEL_UNIQKEY", "id").into_request(), 13, "recall the message"),
        (Outgoing::new("a", "x").property("INNER_MULTI_DISPATCH", "%LMQ%b").into_request(), 13, "LMQ"),
        (Outgoing::new("a", "x").property("INNER_NUM", 2).into_request(), 13, "stored as one message"),
        (
            Command::request(request::HEART_BEAT).body(
                r#"{"consumerDataSet":[{"groupName":"g","subscriptionDataSet":[{"topic":"a","classFilterMode":true}]}]}"#,
            ),
            23,
            "Java class",
        ),
        (
            Command::request(request::UPDATE_AND_CREATE_TOPIC_LIST)
                .body(r#"{"topicConfigList":[{"topicName":"a"},{"topicName":"b","readQueueNums":1}]}"#),
            29,
            r#"0 of the list's entries are set, because of "b""#,
        ),
        (
            Command::request(request::GET_ROUTEINFO_BY_TOPIC).field("topic", "TBW102"),
            17,
            "does not exist",
        ),
        (Outgoing::new("a", "x").into_request(), 17, "does not exist"),
        (
            Outgoing::new("a", "x").property(PRIORITY, 1).into_request(),
            13,
            "priority is not supported",
        ),
    ] {
        assert_refused(broker.client.call(request).await, code, part);
    }
}

#[tokio::test]
async fn a_groups_retry_delays_time_its_retries_and_outlast_other_changes() {
    let folder = Folder::new("delayLevels: 1h");
    let broker = folder.start().await;
    let set = async |flags| {
        folder.run(&format!("groups set shop {flags} -n {}", broker.name_server)).await.unwrap();
        broker.client.group("shop").await.unwrap()
    };
    assert_eq!(set("--retry-delays 200ms").await.consume_message_orderly, None);
    assert_eq!(set("--fifo false").await.consume_message_orderly, Some(false));
    assert_eq!(set("--max-retries 3").await.consume_message_orderly, Some(false));

    let sent = broker.client.send(Outgoing::new("orders", "failed").queue(0)).await.unwrap();
    let send_back = Command::request(request::CONSUMER_SEND_MSG_BACK).field("group", "shop");
    broker.client.call(send_back.field("offset", sent.log_offset)).await.unwrap();
    let retry = broker.receive(Queue { topic: "%RETRY%shop", number: 0 }, 1).await.remove(0);
    assert!(retry.store_ms >= broker.receive(ORDERS, 1).await[0].store_ms + 200);
    let shown = folder.run(&format!("groups show shop -n {}", broker.name_server)).await.unwrap();
    assert!(shown.contains("RETRY DELAYS") && shown.contains("200ms"), "{shown}");
    assert!(set("--retry-delays none").await.group_retry_policy.is_none());
}

#[tokio::test]
async fn a_refused_one_way_send_is_logged() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    let send = Outgoing::new("orders", "x").property(PRIORITY, 1).into_request();
    broker.client.tell(Command { flag: Command::one_way(0).flag, ..send }).await.unwrap();
    let line = broker.output.wait_for("a one-way send was refused").await;
    assert!(line.contains("priority is not supported"), "{line}");
}
