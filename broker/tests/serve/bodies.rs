//! The largest body: raised as far as it goes, and lowered again.

use std::process::Stdio;

use tminus_client::Outgoing;
use tminus_client::grpc::{Channel, envelope, receive_request};
use tminus_client::{Queue, Received};
use tminus_protocol::Command;
use tminus_protocol::codes::request::CONSUMER_SEND_MSG_BACK;
use tminus_protocol::grpc::code::BODY_TOO_LARGE;
use tminus_protocol::message::MAX_BODY_BYTES;

use crate::process::*;
use crate::replicas::Trio;

fn sizes(messages: &[Received]) -> Vec<usize> {
    messages.iter().map(|message| message.body.len()).collect()
}

#[tokio::test]
async fn three_replicas_carry_the_largest_body_by_every_path() {
    let trio = Trio::new();
    for folder in &trio.folders {
        let config = std::fs::read_to_string(folder.path("tminus.yaml")).unwrap();
        folder.write("tminus.yaml", config + "maxBodySize: 12Mi");
    }
    let [leader, one, two] = trio.start().await;
    let order = |bytes| Outgoing::new("orders", vec![7; bytes]).queue(0).key("k");
    one.client.send(order(MAX_BODY_BYTES).delay_ms(1)).await.unwrap();
    assert_refused(one.client.send(order(MAX_BODY_BYTES + 1)).await, 13, "12582912");
    assert_eq!(sizes(&two.receive(ORDERS, 1).await), [MAX_BODY_BYTES]);
    // A search finds the newest first, and the two would not fit one frame.
    leader.client.send(order(5 << 20)).await.unwrap();
    assert_eq!(sizes(&leader.client.messages_by_key("orders", "k").await.unwrap()), [5 << 20]);

    let channel = Channel::open(&two.grpc).await.unwrap();
    channel.send(envelope("scans", vec![7; MAX_BODY_BYTES])).await.unwrap();
    let too_large = channel.send(envelope("scans", vec![7; MAX_BODY_BYTES + 1])).await;
    assert_refused(too_large, BODY_TOO_LARGE, "12582912");
    let received = channel.receive(&receive_request("shop", "scans", 30_000)).await.unwrap();
    assert_eq!(received[0].body.len(), MAX_BODY_BYTES);

    let folder = Folder::new("");
    folder.run(&format!("backup backup -n {}", leader.name_server)).await.unwrap();
    folder.run("restore backup").await.unwrap();
    assert_eq!(sizes(&folder.start().await.receive(ORDERS, 2).await), [MAX_BODY_BYTES, 5 << 20]);
}

#[tokio::test]
async fn a_lowered_limit_refuses_new_sends_and_strands_nothing() {
    const BYTES: usize = 5 << 20;
    let folder = Folder::new("maxBodySize: 5Mi");
    let broker = folder.start().await;
    folder.write("body", vec![7; BYTES]);
    let mut send = tokio::process::Command::new(env!("CARGO_BIN_EXE_tminus"));
    send.args(["send", "orders", "--delay", "1h", "--key", "k", "-n", &broker.name_server]);
    send.stdin(std::fs::File::open(folder.path("body")).unwrap()).stdout(Stdio::null());
    assert!(soon(send.status()).await.unwrap().success());
    broker.stop().await;

    folder.write("tminus.yaml", "maxBodySize: 1Ki\nretryDelays: 1ms");
    let broker = folder.start().await;
    let tminus =
        async |line| folder.run(&format!("{line} -n {}", broker.name_server)).await.unwrap();
    assert_refused(broker.client.send(Outgoing::new("orders", vec![7; 1025])).await, 13, "1024");
    tminus("pending fire orders --key k").await;
    let mut fired = None;
    eventually(async || {
        for number in 0..4 {
            fired = fired.take().or(broker.receive(Queue { number, ..ORDERS }, 0).await.pop());
        }
        fired.is_some()
    })
    .await;
    let fail = async |message: &Received| {
        let request = Command::request(CONSUMER_SEND_MSG_BACK).field("group", "shop");
        let request = request.field("delayLevel", 0).field("maxReconsumeTimes", 1);
        broker.client.call(request.field("offset", message.log_offset)).await.unwrap();
    };
    let [retries, dead] = ["%RETRY%shop", "%DLQ%shop"].map(|topic| Queue { topic, number: 0 });
    broker.client.commit("shop", ORDERS, 0).await.unwrap();
    fail(&fired.unwrap()).await;
    fail(&broker.receive(retries, 1).await[0]).await;
    assert_eq!(sizes(&broker.receive(dead, 1).await), [BYTES]);
    tminus("dlq redrive shop").await;
    assert_eq!(sizes(&broker.receive(retries, 2).await), [BYTES; 2]);
}
