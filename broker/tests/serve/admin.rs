//! Looking a message up by its id, and handing it to a consumer.

use tminus_client::Outgoing;
use tminus_protocol::Command;
use tminus_protocol::codes::{request, version};
use tminus_protocol::message::Message;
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
