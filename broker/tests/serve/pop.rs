//! POP over remoting: what the Java scenarios cannot show on one broker that never fails.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tminus_client::{Connection, Error, Outgoing};
use tminus_protocol::Command;
use tminus_protocol::codes::request::*;
use tminus_protocol::codes::response::*;
use tminus_protocol::codes::version;
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, POP_CK};

use crate::process::*;
use crate::replicas::Trio;
use crate::shards::Pair;

const HOUR_MS: u64 = 3_600_000;

#[derive(Debug)]
struct Popped {
    body: String,
    retries: i32,
    handle: String,
}

fn of_shop(code: i32) -> Command {
    Command::request(code).field("consumerGroup", "shop").field("topic", "orders")
}

/// A field that comes first stands, so `start` can set any of them otherwise.
fn pop_request(start: Command) -> Command {
    let fields =
        [("consumerGroup", "shop"), ("topic", "orders"), ("queueId", "-1"), ("maxMsgNums", "32")];
    let request = fields.into_iter().fold(start, |request, (key, value)| request.field(key, value));
    request.field("invisibleTime", HOUR_MS).field("pollTime", 30_000)
}

async fn pop(client: &Connection) -> Result<Vec<Popped>, Error> {
    let body = client.call(pop_request(Command::request(POP_MESSAGE))).await?.body;
    let mut rest = &body[..];
    let popped = |message: Message| Popped {
        body: String::from_utf8(message.body.to_vec()).unwrap(),
        retries: message.reconsume_times,
        handle: properties::get(message.properties, POP_CK).unwrap().to_owned(),
    };
    Ok(std::iter::from_fn(|| Message::decode(&mut rest).ok()).map(popped).collect())
}

async fn ack(client: &Connection, handle: &str) -> Result<Command, Error> {
    client.call(of_shop(ACK_MESSAGE).field("extraInfo", handle)).await
}

async fn hide(client: &Connection, handle: &str, ms: u64) -> Result<Command, Error> {
    let request = of_shop(CHANGE_MESSAGE_INVISIBLETIME).field("extraInfo", handle);
    client.call(request.field("invisibleTime", ms)).await
}

async fn send(broker: &Broker, body: &'static str) {
    broker.client.send(Outgoing::new("orders", body).queue(0)).await.unwrap();
}

/// Each assignment as its mode, its shard and its queue.
async fn assignments(broker: &Broker, client: &str, strategy: &str) -> Result<Vec<String>, Error> {
    let body = json!({"topic": "orders", "consumerGroup": "shop", "clientId": client, "strategyName": strategy});
    let answer = broker.client.call(Command::request(QUERY_ASSIGNMENT).body(body.to_string()));
    let answer: Value = serde_json::from_slice(&answer.await?.body).unwrap();
    let describe = |it: &Value| {
        let queue = &it["messageQueue"];
        format!("{} {} {}", it["mode"], queue["brokerName"], queue["queueId"]).replace('"', "")
    };
    Ok(answer["messageQueueAssignments"].as_array().into_iter().flatten().map(describe).collect())
}

#[tokio::test]
async fn a_receipt_handle_from_a_follower_outlives_the_leader() {
    let trio = Trio::new();
    let [mut leader, one, two] = trio.start().await;
    send(&leader, "done").await;
    send(&leader, "failed").await;
    let [done, failed] = &pop(&one.client).await.unwrap()[..] else { panic!("two were sent") };
    leader.signal(Signal::KILL).await;
    eventually(async || ack(&two.client, &done.handle).await.is_ok()).await;
    hide(&two.client, &failed.handle, 0).await.unwrap();

    let [again] = &pop(&two.client).await.unwrap()[..] else { panic!("one has failed") };
    assert_eq!((&*again.body, again.retries), ("failed", 1));
    assert_refused(ack(&one.client, &failed.handle).await, NO_MESSAGE, "offered again");
    assert_refused(hide(&one.client, &done.handle, 0).await, NO_MESSAGE, "acknowledged already");
    ack(&one.client, &again.handle).await.unwrap();
}

#[tokio::test]
async fn any_shard_assigns_every_shards_queues_and_takes_any_shards_handle() {
    let pair = Pair::new("");
    let [first, second] = pair.start().await;
    send(&first, "on the first").await;
    send(&second, "on the second").await;
    let mut members = Vec::new();
    for client in ["a", "b", "c"] {
        members.push(second.consumer(client, "*", version::CURRENT).await);
    }
    let share = assignments(&second, "b", "AVG").await.unwrap();
    assert_eq!(share, ["PULL s0 3", "PULL s1 0", "PULL s1 1"]);
    assert_refused(assignments(&second, "b", "CONFIG").await, INVALID_PARAMETER, "only by AVG");

    let mode = json!({"topic": "orders", "consumerGroup": "shop", "mode": "POP"}).to_string();
    second.client.call(Command::request(SET_MESSAGE_REQUEST_MODE).body(mode)).await.unwrap();
    for (broker, other, body) in
        [(&first, &second, "on the first"), (&second, &first, "on the second")]
    {
        eventually(async || {
            assignments(broker, "b", "AVG").await.unwrap() == ["POP s0 -1", "POP s1 -1"]
        })
        .await;
        let [popped] = &pop(&broker.client).await.unwrap()[..] else { panic!("one was sent") };
        assert_eq!(popped.body, body);
        ack(&other.client, &popped.handle).await.unwrap();
        assert_refused(hide(&broker.client, &popped.handle, 0).await, NO_MESSAGE, "acknowledged");
    }
}

#[tokio::test]
async fn a_pop_leaves_what_only_another_member_wants_and_the_group_shows_why() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let tagged = Outgoing::new("orders", "for the new one").property(properties::TAGS, "b");
    broker.client.send(tagged).await.unwrap();
    let (old, _inbox) = broker.consumer("old", "a", version::CURRENT).await;
    let (new, _inbox) = broker.consumer("new", "a || b", version::CURRENT).await;
    let with_tags = |tags| Command::request(POP_MESSAGE).field("exp", tags);
    let at_once = pop_request(with_tags("a").field("pollTime", 0));
    assert_eq!(old.exchange(at_once).await.unwrap().code, POLLING_TIMEOUT);
    let body = new.call(pop_request(with_tags("a || b"))).await.unwrap().body;
    let message = Message::decode(&mut &body[..]).unwrap();
    assert_eq!((message.body, message.reconsume_times), (&b"for the new one"[..], 0));

    let shown = folder.run(&format!("groups show shop -n {}", broker.name_server)).await.unwrap();
    assert!(shown.contains("warning: the members disagree"), "{shown}");
}

#[tokio::test]
async fn a_waiting_pop_gets_a_new_message_and_is_sent_away_when_the_broker_stops() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    send(&broker, "first").await;
    pop(&broker.client).await.unwrap();
    let later = Outgoing::new("orders", "later").delay_ms(200);
    let (popped, sent) = tokio::join!(biased; pop(&broker.client), broker.client.send(later));
    sent.unwrap();
    assert_eq!(popped.unwrap()[0].body, "later");

    let client = broker.client.clone().with_timeout(Duration::from_secs(20));
    let stop = async {
        client.max_offset(ORDERS).await.unwrap();
        broker.stop().await;
    };
    assert_refused(tokio::join!(biased; pop(&client), stop).0, GO_AWAY, "connect again");
}

#[tokio::test]
async fn a_pop_that_cannot_be_honoured_is_refused_with_the_reason() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let named = Outgoing::new("orders", "x").into_request().field("ns", "live");
    broker.client.call(named).await.unwrap();
    for (key, value, code, part) in [
        ("queueId", "0", INVALID_PARAMETER, "must be -1"),
        ("maxMsgNums", "33", INVALID_PARAMETER, "1 to 32 messages"),
        ("invisibleTime", "0", INVALID_PARAMETER, "from 1 s to 12 h"),
        ("order", "true", INVALID_PARAMETER, "a setting of the group"),
        ("topic", "absent", TOPIC_NOT_EXIST, "does not exist"),
        ("topic", "%RETRY%shop", INVALID_PARAMETER, "cannot be popped"),
        ("ns", "test", NO_PERMISSION, "serves the namespace \"live\""),
    ] {
        let request = pop_request(Command::request(POP_MESSAGE).field(key, value));
        assert_refused(broker.client.call(request).await, code, part);
    }
    let of_apache = "0 1800000000000 60000 2 0 tminus-0 0 0";
    assert_refused(ack(&broker.client, of_apache).await, INVALID_PARAMETER, "not issued by Tminus");
    let run = json!({"c": "shop", "t": "orders", "q": 0, "so": 0, "pt": 1, "rq": 0, "b": "/".repeat(400)});
    let batch = Command::request(BATCH_ACK_MESSAGE).body(json!({"acks": [run]}).to_string());
    assert_refused(broker.client.call(batch).await, INVALID_PARAMETER, "1 to 1024 messages");
    assert_eq!(pop(&broker.client).await.unwrap()[0].retries, 0);
}
