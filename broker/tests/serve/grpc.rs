//! The gRPC port: its refusals, and what needs several processes. The stock SDKs test the rest.

use std::collections::BTreeSet;

use rustix::process::Signal;
use tminus_client::Error;
use tminus_client::grpc::{Channel, check, envelope, receive_request, resource};
use tminus_protocol::grpc::*;
use tminus_protocol::signature::SecretKey;

use crate::process::{Broker, *};
use crate::replicas::Trio;
use crate::shards::Pair;

async fn open(broker: &Broker) -> Channel {
    Channel::open(&broker.grpc).await.unwrap()
}

fn with(body: &str, edit: impl FnOnce(&mut SystemProperties)) -> Envelope {
    let mut message = envelope("orders", body.to_owned());
    edit(message.system.as_mut().unwrap());
    message
}

async fn take(channel: &Channel, count: usize) -> Vec<Envelope> {
    let mut all = Vec::new();
    while all.len() < count {
        let more = channel.receive(&receive_request("shop", "orders", 30_000)).await.unwrap();
        assert!(!more.is_empty(), "only {} came", all.len());
        all.extend(more);
    }
    all
}

async fn is_empty(channel: &Channel) -> bool {
    channel.receive(&receive_request("shop", "orders", 0)).await.unwrap().is_empty()
}

fn shard_of(message: &Envelope) -> &str {
    message.system.as_ref().unwrap().receipt_handle().split_once('@').unwrap().1
}

fn hide(message: &Envelope, ms: u64) -> ChangeRequest {
    ChangeRequest {
        group: resource("shop"),
        topic: resource("orders"),
        receipt_handle: message.system.as_ref().unwrap().receipt_handle().to_owned(),
        invisible_duration: Some(Time::from_ms(ms)),
        suspend: false,
    }
}

#[tokio::test]
async fn a_bad_request_gets_the_protocols_code_and_stores_nothing() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let channel = open(&broker).await;
    let property = |name: &str, value: String| Envelope {
        user_properties: [(name.to_owned(), value)].into(),
        ..with("x", |_| {})
    };
    for (message, code, part) in [
        (envelope("no spaces", "x"), code::ILLEGAL_TOPIC, "character"),
        (envelope("SCHEDULE_TOPIC_XXXX", "x"), code::ILLEGAL_TOPIC, "reserved"),
        (envelope("orders", ""), code::BODY_EMPTY, "body"),
        (envelope("orders", vec![0; (4 << 20) + 1]), code::BODY_TOO_LARGE, "4194304"),
        (Envelope { system: None, ..envelope("orders", "x") }, code::ILLEGAL_MESSAGE_ID, "id"),
        (with("x", |it| it.tag = Some("a|b".into())), code::ILLEGAL_TAG, "tag"),
        (with("x", |it| it.keys = vec!["table 12".into()]), code::ILLEGAL_KEY, "space"),
        (with("x", |it| it.keys = vec!["a\u{2}DELAY\u{1}1".into()]), code::ILLEGAL_KEY, "key"),
        (
            with("x", |it| it.message_group = Some("g".repeat(64))),
            code::ILLEGAL_MESSAGE_GROUP,
            "64",
        ),
        (with("x", |it| it.body_encoding = kind::GZIP), code::MESSAGE_CORRUPTED, "decompressed"),
        (with("x", |it| it.priority = Some(1)), code::UNSUPPORTED, "priority"),
        (
            with("x", |it| it.delivery_timestamp = Some(Time::from_ms(1_800_000))),
            code::ILLEGAL_DELIVERY_TIME,
            "1973",
        ),
        (
            with("x", |it| it.delivery_timestamp = Some(Time { seconds: i64::MAX, nanos: 1 })),
            code::ILLEGAL_DELIVERY_TIME,
            "maximum",
        ),
        (
            with("x", |it| {
                it.delivery_timestamp = Some(Time::from_ms(1_900_000_000_000));
                it.keys = vec!["k".repeat(40_000)];
            }),
            code::PROPERTIES_TOO_LARGE,
            "bytes of properties",
        ),
        (property(" TRAN_MSG", "true".into()), code::ILLEGAL_PROPERTY, "own"),
        (property("a", "\u{2}".into()), code::ILLEGAL_PROPERTY, "control"),
        (property("a", "x".repeat(16 << 10)), code::PROPERTIES_TOO_LARGE, "16384"),
        (property("TMINUS_CANCLE_KEY", "k".into()), code::BAD_REQUEST, "TMINUS_CANCEL_KEY"),
        (property("TMINUS_CANCEL_KEY", "k".into()), code::NOT_FOUND, "unknown"),
    ] {
        assert_refused(channel.send(message).await, code, part);
    }
    let asked = receive_request("shop", "orders", 0);
    for (request, code) in [
        (ReceiveRequest { group: None, ..asked.clone() }, code::ILLEGAL_GROUP),
        (ReceiveRequest { message_queue: None, ..asked.clone() }, code::ILLEGAL_TOPIC),
        (ReceiveRequest { batch_size: -1, ..asked.clone() }, code::BAD_REQUEST),
        (
            ReceiveRequest { invisible_duration: None, ..asked.clone() },
            code::ILLEGAL_INVISIBLE_TIME,
        ),
    ] {
        assert_refused(channel.receive(&request).await, code, "");
    }
    let junk = with("x", |it| it.receipt_handle = Some("junk".into()));
    assert_refused(channel.ack("shop", &junk).await, code::INVALID_RECEIPT_HANDLE, "malformed");
    let mut changed: Vec<ChangeResponse> =
        channel.stream("ChangeInvisibleDuration", &hide(&junk, 1), 1).await.unwrap();
    assert!(changed[0].receipt_handle == "junk" && check(changed[0].status.take()).is_err());
    assert_refused(channel.call::<Done>("PullMessage", &asked).await, 0, "pull");
    let mut nameless = channel.clone();
    nameless.headers.remove("x-mq-client-id");
    assert_refused(nameless.receive(&asked).await, code::CLIENT_ID_REQUIRED, "client-id");
    assert!(is_empty(&channel).await && broker.status().await.pending_messages == 0);

    let mut bomb = with("", |it| it.body_encoding = kind::GZIP);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, &vec![0; 4 << 20]).unwrap();
    bomb.body = gzip.finish().unwrap().into();
    let batch = SendRequest { messages: vec![bomb.clone(); 17] };
    assert_refused(
        channel.call::<Done>("SendMessage", &batch).await,
        code::BODY_TOO_LARGE,
        "in all",
    );
    // Node fails a whole receive that has a full body in it.
    let ordered = |mut message: Envelope| {
        message.system.as_mut().unwrap().message_group = Some("one queue".to_owned());
        channel.send(message)
    };
    ordered(envelope("orders", "x")).await.unwrap();
    ordered(bomb).await.unwrap();
    for size in [1, 4 << 20] {
        assert_eq!(Vec::from_iter(take(&channel, 1).await.iter().map(|it| it.body.len())), [size]);
    }
}

#[tokio::test]
async fn nothing_is_created_where_that_is_turned_off() {
    let folder = Folder::new("autoCreateTopics: false\nautoCreateGroups: false");
    let broker = folder.start().await;
    let channel = open(&broker).await;
    assert_refused(channel.send(envelope("orders", "x")).await, code::TOPIC_NOT_FOUND, "orders");
    assert_refused(
        channel.receive(&receive_request("shop", "orders", 0)).await,
        code::GROUP_NOT_FOUND,
        "shop",
    );
}

#[tokio::test]
async fn every_call_needs_its_right_and_plain_text_can_be_refused() {
    let folder = Folder::new("usersFile: users");
    let user = |name| {
        format!(
            "- {{accessKey: {name}, secretKey: {SECRET_KEY}, publish: {{topics: [{name}]}}, subscribe: {{topics: [{name}], groups: [shop]}}}}\n"
        )
    };
    folder.write("users", format!("users:\n{}{}", user("orders"), user("other")));
    let broker = folder.start().await;
    let sign_in = async |name: &str| {
        let mut channel = open(&broker).await;
        let date = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        channel.headers.insert("x-mq-date-time", date.parse().unwrap());
        let tag = SecretKey::new(SECRET_KEY).tag(channel.headers["x-mq-date-time"].as_bytes());
        let text = format!(
            "MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={}",
            data_encoding::HEXLOWER.encode(&tag)
        );
        channel.headers.insert("authorization", text.parse().unwrap());
        channel
    };
    let (owner, other) = (sign_in("orders").await, sign_in("other").await);
    let later = Some(Time::from_ms(jiff::Timestamp::now().as_millisecond() as u64 + 3_600_000));
    let delayed = owner.send(with("x", |it| it.delivery_timestamp = later)).await.unwrap();
    let half = owner.send(with("x", |it| it.message_type = kind::TRANSACTION)).await.unwrap();
    owner.send(envelope("orders", "x")).await.unwrap();
    let held = take(&owner, 1).await.remove(0);
    let (topic, group, receipt_handle) =
        (resource("orders"), resource("shop"), hide(&held, 0).receipt_handle);
    let end = EndTransactionRequest {
        topic: topic.clone(),
        message_id: half.message_id,
        transaction_id: half.transaction_id,
        resolution: kind::COMMIT,
    };
    for (channel, code) in [(&open(&broker).await, code::UNAUTHORIZED), (&other, code::FORBIDDEN)] {
        let (topic, group) = (|| topic.clone(), || group.clone());
        let answers: [Result<(), Error>; _] = [
            channel.send(envelope("orders", "x")).await.map(drop),
            channel.receive(&receive_request("shop", "orders", 0)).await.map(drop),
            channel.ack("shop", &held).await,
            channel.call::<Done>("ChangeInvisibleDuration", &hide(&held, 0)).await.map(drop),
            channel
                .call::<Done>(
                    "ForwardMessageToDeadLetterQueue",
                    &DeadLetterRequest {
                        group: group(),
                        topic: topic(),
                        receipt_handle: receipt_handle.clone(),
                    },
                )
                .await
                .map(drop),
            channel
                .call::<Done>(
                    "RecallMessage",
                    &RecallRequest { topic: topic(), recall_handle: delayed.recall_handle.clone() },
                )
                .await
                .map(drop),
            channel.call::<Done>("EndTransaction", &end).await.map(drop),
            channel
                .call::<Done>("QueryRoute", &RouteRequest { topic: topic(), endpoints: None })
                .await
                .map(drop),
            channel
                .call::<Done>(
                    "QueryAssignment",
                    &AssignmentRequest { topic: topic(), group: group(), endpoints: None },
                )
                .await
                .map(drop),
        ];
        answers.into_iter().for_each(|answer| assert_refused(answer, code, ""));
    }
    let disguised = EndTransactionRequest { topic: resource("other"), ..end };
    assert_refused(
        other.call::<Done>("EndTransaction", &disguised).await,
        code::INVALID_TRANSACTION_ID,
        "no such",
    );
    assert!(is_empty(&owner).await);
    owner
        .call::<Done>("EndTransaction", &EndTransactionRequest { topic, ..disguised })
        .await
        .unwrap();
    take(&owner, 1).await;

    let strict = Folder::new("tls: {certFile: tls.crt, keyFile: tls.key}");
    strict.certify();
    let broker = strict.start().await;
    assert_refused(
        open(&broker).await.send(envelope("orders", "x")).await,
        code::FORBIDDEN,
        "only TLS",
    );
}

#[tokio::test]
async fn a_receipt_works_on_another_replica_after_its_leader_is_killed() {
    let trio = Trio::new();
    let [mut leader, one, two] = trio.start().await;
    let channels = [open(&leader).await, open(&one).await, open(&two).await];
    let (held, _) = tokio::join!(take(&channels[1], 3), async {
        for channel in &channels {
            channel.send(envelope("orders", "x")).await.unwrap();
        }
    });
    channels[0].ack("shop", &held[0]).await.unwrap();
    leader.signal(Signal::KILL).await;
    eventually(async || channels[2].ack("shop", &held[1]).await.is_ok()).await;
    assert!(is_empty(&channels[1]).await);
    channels[1].call::<Done>("ChangeInvisibleDuration", &hide(&held[2], 100)).await.unwrap();
    let again = take(&channels[2], 1).await.remove(0).system.unwrap();
    assert_eq!(
        (&again.message_id, again.delivery_attempt),
        (&held[2].system.as_ref().unwrap().message_id, Some(2))
    );
}

#[tokio::test]
async fn a_push_consumer_that_leaves_releases_its_messages_and_a_stop_answers_who_waits() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let (leaver, stayer) = (open(&broker).await, open(&broker).await);
    leaver.send(envelope("orders", "x")).await.unwrap();
    let attempt_id = Some("the same, since no answer came".to_owned());
    let push =
        ReceiveRequest { auto_renew: true, attempt_id, ..receive_request("shop", "orders", 0) };
    for _ in 0..2 {
        assert_eq!(leaver.receive(&push).await.unwrap().len(), 1);
    }
    leaver.call::<Done>("NotifyClientTermination", &ClientNotice::default()).await.unwrap();
    take(&stayer, 1).await;
    let waiting = receive_request("late", "empty", 30_000);
    let (answer, ()) = tokio::join!(stayer.receive(&waiting), async {
        eventually(async || {
            !broker.client.route("%RETRY%late").await.unwrap_or_default().queue_datas.is_empty()
        })
        .await;
        broker.stop().await;
    });
    assert_eq!(answer.unwrap(), []);
}

#[tokio::test]
async fn one_endpoint_serves_for_every_shard_and_for_those_that_are_left() {
    let pair = Pair::new("");
    let [first, mut second] = pair.start().await;
    let channels = [open(&first).await, open(&second).await];
    for at in 0..8 {
        channels[0].send(envelope("orders", "spread")).await.unwrap();
        channels[at % 2]
            .send(with("ordered", |it| it.message_group = Some("order-42".into())))
            .await
            .unwrap();
    }
    let held = take(&channels[1], 16).await;
    let places = |body: &str| {
        let own = held.iter().filter(|it| it.body == body);
        BTreeSet::from_iter(own.map(|it| (shard_of(it), it.system.as_ref().unwrap().queue_id)))
    };
    assert_eq!(places("ordered").len(), 1);
    assert_eq!(BTreeSet::from_iter(places("spread").into_iter().map(|(shard, _)| shard)).len(), 2);
    for message in &held {
        channels[0].ack("shop", message).await.unwrap();
        assert_refused(
            channels[1].call::<Done>("ChangeInvisibleDuration", &hide(message, 0)).await,
            code::INVALID_RECEIPT_HANDLE,
            "already",
        );
    }
    let later = Some(Time::from_ms(jiff::Timestamp::now().as_millisecond() as u64 + 3_600_000));
    for _ in 0..2 {
        let sent = channels[0].send(with("x", |it| it.delivery_timestamp = later)).await.unwrap();
        let recall = RecallRequest { topic: resource("orders"), recall_handle: sent.recall_handle };
        channels[1].call::<Done>("RecallMessage", &recall).await.unwrap();
    }

    second.signal(Signal::KILL).await;
    let mut stored = 0;
    for _ in 0..8 {
        stored += usize::from(channels[0].send(envelope("orders", "x")).await.is_ok());
    }
    assert!(stored >= 4);
    assert_eq!(take(&channels[0], stored).await.len(), stored);
}
