//! Routes, sends, and what a pull then shows.

use tminus_client::{Connection, Outgoing, Pull, Queue};
use tminus_protocol::codes::request;
use tminus_protocol::message::{BatchItem, DEFAULT_BODY_BYTES};
use tminus_protocol::{Command, Encoding};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::*;

fn order(body: &str) -> Outgoing {
    Outgoing::new("orders", body.to_owned()).queue(0)
}

#[tokio::test]
async fn a_send_creates_its_topic_and_its_route() {
    let folder = Folder::new("clusterName: shop\nbrokerName: shop-0");
    let broker = folder.start().await;
    let names = Connection::open(&broker.name_server).await.unwrap();
    assert_refused(names.route("orders").await, 17, "does not exist");
    assert_eq!(names.route("%RETRY%new-group").await.unwrap().queue_datas[0].read_queue_nums, 1);
    let sent = broker.client.send(order("one").property("custom", "é\"\n")).await.unwrap();
    let route = names
        .call(Command::request(request::GET_ROUTEINFO_BY_TOPIC).field("topic", "orders"))
        .await
        .unwrap();
    let expected = format!(
        r#"{{"brokerDatas":[{{"brokerAddrs":{{"0":"{}"}},"brokerName":"shop-0","cluster":"shop"}}],"filterServerTable":{{}},"queueDatas":[{{"brokerName":"shop-0","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}}]}}"#,
        broker.address
    );
    assert_eq!(route.body, expected);
    let message = &broker.receive(ORDERS, 1).await[0];
    assert_eq!(message.log_offset, sent.log_offset);
    assert_eq!(
        (message.property("custom"), message.property("CLUSTER")),
        (Some("é\"\n"), Some("shop"))
    );
}

#[tokio::test]
async fn long_field_names_and_binary_headers_work_as_the_go_client_uses_them() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let send = Command::request(request::SEND_MESSAGE)
        .field("topic", "orders")
        .field("queueId", 0)
        .body("go");
    let answer = broker.client.call(Command { encoding: Encoding::Binary, ..send }).await.unwrap();
    assert_eq!((answer.encoding, answer.fields.get("queueOffset")), (Encoding::Binary, Some("0")));
    assert_eq!(broker.receive(ORDERS, 1).await[0].property("UNIQ_KEY").map(str::len), Some(32));
}

#[tokio::test]
async fn each_message_of_a_batch_keeps_its_own_delay() {
    let folder = Folder::new("delayLevels: 200ms");
    let broker = folder.start().await;
    let mut body = Vec::new();
    for (text, properties) in
        [("level", "DELAY\u{1}1"), ("timer", "TIMER_DELAY_MS\u{1}100"), ("now", "")]
    {
        BatchItem { flag: 0, body: text.as_bytes(), properties }.encode(&mut body);
    }
    let batch = |body: &[u8]| {
        Command::request(request::SEND_BATCH_MESSAGE)
            .field("b", "orders")
            .field("e", 0)
            .body(body.to_vec())
    };
    assert_refused(broker.client.call(batch(&body[..body.len() - 1])).await, 13, "cut short");
    assert_refused(
        broker.client.call(batch(&body).field("i", "DELAY\u{1}1")).await,
        13,
        "each of its messages",
    );
    let answer = broker.client.call(batch(&body)).await.unwrap();
    assert_eq!(answer.fields.get("msgId").unwrap().split(',').count(), 3);
    let messages = broker.receive(ORDERS, 3).await;
    assert_eq!(bodies(&messages), ["now", "timer", "level"]);
    assert!(
        messages[1].store_ms >= messages[0].store_ms + 100
            && messages[2].store_ms >= messages[0].store_ms + 200
    );
}

#[tokio::test]
async fn a_bad_send_is_refused_with_its_cause_and_stores_nothing() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let largest = Outgoing::new("orders", vec![7; DEFAULT_BODY_BYTES]).queue(0);
    broker.client.send(largest.clone()).await.unwrap();
    for (message, code, part) in [
        (Outgoing::new("../x", ""), 29, "a character other than"),
        (Outgoing::new(&"x".repeat(128), ""), 29, "1 to 127"),
        (Outgoing::new("SCHEDULE_TOPIC_XXXX", ""), 29, "reserved"),
        (order("").queue(4), 29, "has 4 queues"),
        (Outgoing::new("orders", vec![0; DEFAULT_BODY_BYTES + 1]), 13, "bytes of body"),
        (order("").key("k".repeat(32_000)), 13, "bytes of properties"),
        (order("").property("DELAY", "30m"), 13, "DELAY must be a whole number"),
        (order("").property("TIMER_DELAY_SEC", i64::MAX), 13, "longer than the maximum of 366d"),
        (order("").deliver_at_ms(i64::MAX as u64), 13, "longer than the maximum"),
        (order("").property("TRAN_MSG", "true"), 13, "transactional"),
    ] {
        assert_refused(broker.client.send(message).await, code, part);
    }
    assert_eq!(
        broker.receive(ORDERS, 1).await.iter().map(|m| &m.body).collect::<Vec<_>>(),
        [&largest.body]
    );
    assert!(broker.get("/metrics").await.contains("tminus_pending_messages{topic=\"orders\"} 0"));
    let absent = Pull::new("g", Queue { topic: "absent", number: 0 }, 0);
    assert_refused(broker.client.pull(absent).await, 17, "absent");
}

#[tokio::test]
async fn what_is_not_supported_is_refused_and_garbage_closes_only_its_connection() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let names = Connection::open(&broker.name_server).await.unwrap();
    assert_refused(broker.client.call(Command::request(200_054)).await, 3, "200054");
    assert_refused(names.send(order("")).await, 3, "name service");
    assert_refused(
        names.call(Command::request(request::UPDATE_NAMESRV_CONFIG)).await,
        16,
        "cannot be changed",
    );
    assert_refused(
        broker.client.call(Command::request(request::UPDATE_BROKER_CONFIG)).await,
        16,
        "cannot be changed",
    );
    assert_refused(
        broker.client.call(Command::request(request::PULL_MESSAGE)).await,
        29,
        "no consumerGroup field",
    );
    assert_refused(
        broker.client.call(Command::request(request::HEART_BEAT).body("{")).await,
        29,
        "malformed",
    );
    for garbage in
        [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0\0\0\x06\0\0\0\x02{]", b"\0\0\0\x04\x01\xFF\xFF\xFF"]
    {
        let mut socket = TcpStream::connect(&broker.address).await.unwrap();
        socket.write_all(garbage).await.unwrap();
        assert_eq!(soon(socket.read(&mut [0; 1])).await.unwrap(), 0);
    }
    broker.client.send(order("still here")).await.unwrap();
}

#[tokio::test]
async fn one_way_sends_are_stored_in_order_though_the_client_hangs_up_at_once() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    broker.client.send(order("0")).await.unwrap();
    let mut frames = Vec::new();
    for number in 1..2000 {
        Command { flag: 2, ..order(&number.to_string()).into_request() }.encode(&mut frames);
    }
    TcpStream::connect(&broker.address).await.unwrap().write_all(&frames).await.unwrap();
    let expected: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    assert_eq!(bodies(&broker.receive(ORDERS, 2000).await), expected);
}
