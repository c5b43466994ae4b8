//! Messages that a handler has received, and sends on with whatever properties they came with.

use tminus_client::{Outgoing, Queue, Received};
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tminus_protocol::pending::{By, List, State, Target};
use tminus_protocol::properties::{self, *};

use crate::process::*;

const MONTH_MS: u64 = 30 * 86_400_000;
const RETRIES: Queue = Queue { topic: "%RETRY%shop", number: 0 };

fn again(received: &Received, topic: &str) -> Outgoing {
    Outgoing {
        properties: received.properties().to_owned(),
        ..Outgoing::new(topic, received.body.clone()).queue(0)
    }
}

async fn fail(broker: &Broker, received: &Received, level: i32) {
    let back = Command::request(request::CONSUMER_SEND_MSG_BACK).field("group", "shop");
    broker
        .client
        .call(back.field("delayLevel", level).field("offset", received.log_offset))
        .await
        .unwrap();
}

/// One message for each way in which it can reach a handler.
async fn delivered_in_every_way(broker: &Broker) -> Vec<Received> {
    let new = || Outgoing::new("orders", "charge").queue(0).key("k");
    for message in [
        new().level(1),
        new().property(TIMER_DELAY_SEC, 1),
        new().delay_ms(1).name("n"),
        new().deliver_at_ms(MONTH_MS * 100),
    ] {
        broker.client.send(message).await.unwrap();
    }
    let half = broker
        .client
        .send(new().property(TRAN_MSG, "true").property(PRODUCER_GROUP, "p"))
        .await
        .unwrap();
    let commit = Command::request(request::END_TRANSACTION).field("commitOrRollback", 8);
    broker.client.call(commit.field("commitLogOffset", half.log_offset)).await.unwrap();
    let mut all = broker.receive(ORDERS, 5).await;
    for received in &all {
        fail(broker, received, 1).await;
        fail(broker, received, -1).await;
    }
    all.extend(broker.receive(RETRIES, 5).await);
    all.extend(broker.receive(Queue { topic: "%DLQ%shop", number: 0 }, 5).await);
    all
}

#[tokio::test]
async fn only_what_the_application_has_just_set_counts() {
    let folder = Folder::new("delayLevels: 50ms 1h");
    let broker = folder.start().await;
    let all = delivered_in_every_way(&broker).await;
    let due_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + MONTH_MS;
    for received in &all {
        broker.client.send(again(received, "monthly").deliver_at_ms(due_ms)).await.unwrap();
        broker.client.send(again(received, "forwarded")).await.unwrap();
        broker.client.send_batch(&[again(received, "forwarded")]).await.unwrap();
        // The same level as before is a new request too.
        assert!(
            broker
                .client
                .send(again(received, "level").level(1))
                .await
                .unwrap()
                .recall_handle
                .is_some()
        );
    }
    let monthly = broker
        .client
        .list_pending(&List { topic: "monthly".into(), ..List::default() })
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(monthly.messages.iter().map(|it| (it.due_ms, &it.name))),
        [(Some(due_ms), &None); 15]
    );
    let forwarded = Queue { topic: "forwarded", number: 0 };
    assert_eq!(broker.client.max_offset(forwarded).await.unwrap(), 30);
    for message in broker.receive(forwarded, 30).await {
        let plain = [UNIQ_KEY, KEYS, PRODUCER_GROUP, CLUSTER, MSG_REGION, TRACE_ON];
        let left = properties::iter(message.properties())
            .filter(|it| !plain.contains(&it.0) && *it != (DELAY, "0"));
        assert_eq!(Vec::from_iter(left), []);
    }
}

#[tokio::test]
async fn a_handler_can_set_its_own_named_message_again_for_ever() {
    let folder = Folder::new("delayLevels: 5ms");
    let broker = folder.start().await;
    let mut message = Outgoing::new("orders", "tick").queue(0);
    for count in 1..5 {
        broker
            .client
            .send(message.level(1).name("clock").property(IF_EXISTS, "replace"))
            .await
            .unwrap();
        message = again(&broker.receive(ORDERS, count).await[count - 1], "orders");
    }
}

#[tokio::test]
async fn a_waiting_retry_is_found_by_its_key_and_an_operator_can_drop_it() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    for topic in ["orders", "others"] {
        broker.client.send(Outgoing::new(topic, "x").queue(0).key("k").delay_ms(1)).await.unwrap();
        fail(&broker, &broker.receive(Queue { topic, number: 0 }, 1).await[0], 18).await;
    }
    let cancel = Outgoing::new("orders", "-").property(CANCEL_KEY, "k");
    assert_refused(broker.client.send(cancel).await, 604, "already delivered");
    let found = broker
        .client
        .find_delayed(&Target { topic: "orders".into(), by: By::Key("k".into()) })
        .await
        .unwrap();
    let shown = Vec::from_iter(found.messages.iter().map(|it| (&*it.topic, it.state)));
    assert_eq!(shown, [("%RETRY%shop", State::Pending), ("orders", State::Delivered)]);
    let id = found.messages[0].id.as_ref().unwrap();
    folder
        .run(&format!("pending cancel %RETRY%shop --id {id} -n {}", broker.name_server))
        .await
        .unwrap();
    assert_eq!(broker.status().await.pending_messages, 1);
}
