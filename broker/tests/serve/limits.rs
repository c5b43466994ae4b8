//! Each limit admits what the docs say, and refuses more at once and by name.

use std::time::Duration;

use futures::stream::{self, StreamExt};
use tminus_client::{Connection, Outgoing, Pull};
use tminus_protocol::Command;
use tminus_protocol::codes::{pull_flag, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::process::{Folder, ORDERS, assert_refused, eventually, soon};

async fn is_closed(socket: &mut TcpStream) -> bool {
    !matches!(soon(socket.read(&mut [0])).await, Ok(1))
}

#[tokio::test]
async fn frames_batches_names_and_filters() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    let mut socket = TcpStream::connect(&broker.address).await.unwrap();
    socket.write_u32(16 << 20).await.unwrap();
    assert!(is_closed(&mut socket).await);
    broker.output.wait_for("not between 8 bytes and 16 MiB").await;

    let client = &broker.client;
    let batch = vec![Outgoing::new("orders", "x").queue(0); 10_001];
    client.send_batch(&batch[1..]).await.unwrap();
    assert_refused(client.send_batch(&batch).await, 13, "1 to 10000 messages");

    client.send(Outgoing::new(&"t".repeat(127), "x")).await.unwrap();
    client.commit(&"g".repeat(255), ORDERS, 1).await.unwrap();
    assert_refused(client.commit(&"g".repeat(256), ORDERS, 1).await, 29, "1 to 255");

    let filtered = async |expression: String| {
        let request = (ORDERS.request(request::PULL_MESSAGE))
            .field("consumerGroup", "shop")
            .field("queueOffset", 10_000)
            .field("maxMsgNums", 1)
            .field("sysFlag", pull_flag::SUBSCRIPTION)
            .field("expressionType", "SQL92")
            .field("subscription", expression);
        let answer = client.exchange(request).await.unwrap();
        (answer.code, answer.remark)
    };
    let nested = |depth| format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(filtered(nested(63)).await.0, 19);
    for (expression, part) in
        [(nested(5000), "deeper than 64"), (format!("a = '{}'", "x".repeat(16 << 10)), "16384")]
    {
        let (code, remark) = filtered(expression).await;
        assert!(code == 23 && remark.contains(part), "{code} {remark}");
    }
}

#[tokio::test]
async fn topics_and_groups() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let client = &broker.client;
    client.send(Outgoing::new("orders", "x")).await.unwrap();
    let send = async |at| client.send(Outgoing::new(&format!("t{at}"), "x")).await.map(drop);
    let join = async |at| client.commit(&format!("g{at}"), ORDERS, 0).await;
    let groups = stream::iter(0..20_001).map(join).buffered(1000).collect::<Vec<_>>().await;
    let topics = stream::iter(0..50_000).map(send).buffered(1000).collect::<Vec<_>>().await;
    for (mut results, part) in [(groups, "20000 groups"), (topics, "50000 topics")] {
        results.retain(Result::is_err);
        assert_eq!(results.len(), 1, "{:?}", results.first());
        assert_refused(results.remove(0), 16, part);
    }
    client.delete_topic("t0").await.unwrap();
    send(50_000).await.unwrap();
}

#[tokio::test]
async fn held_pulls() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    broker.client.send(Outgoing::new("orders", "x").queue(0)).await.unwrap();
    let mut connections = Vec::new();
    for _ in 0..20 {
        let connection = Connection::open(&broker.address).await.unwrap();
        connections.push(connection.with_timeout(Duration::from_secs(90)));
    }
    let pull = || Pull { hold: Duration::from_secs(60), ..Pull::new("shop", ORDERS, 1) };
    // A task each: within one, Tokio's budget makes starting them quadratic, and the first expire.
    let pulls = connections.iter().cloned().cycle().take(100_001);
    let mut pulls = JoinSet::from_iter(pulls.map(|on| async move { on.pull(pull()).await }));
    assert_refused(pulls.join_next().await.unwrap().unwrap(), 2, "100000 pulls are waiting");
    broker.client.send(Outgoing::new("other", "x")).await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn connections_leave_the_store_its_descriptors() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let folder = Folder::new("storage: {size: 64Mi}");
    let mut broker = folder.start().await;
    let limit = Rlimit { current: Some(400), maximum: Some(400) };
    prlimit(Some(broker.pid()), Resource::Nofile, limit).unwrap();
    let mut sockets = Vec::new();
    for _ in 0..450 {
        sockets.push(TcpStream::connect(&broker.address).await.unwrap());
    }
    for socket in &mut sockets[199..] {
        assert!(is_closed(socket).await);
    }
    broker.output.wait_for("200 are open already").await;
    // Each needs a new log file.
    for _ in 0..10 {
        broker.client.send(Outgoing::new("orders", vec![0; 1 << 20])).await.unwrap();
    }
    drop(sockets);
    let ask = || Command::request(request::GET_BROKER_RUNTIME_INFO);
    eventually(async || Connection::open(&broker.address).await.unwrap().call(ask()).await.is_ok())
        .await;
}

#[tokio::test]
async fn idle_http_connections_make_way_for_a_probe() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let mut sockets = Vec::new();
    for _ in 0..256 {
        sockets.push(TcpStream::connect(&broker.http).await.unwrap());
    }
    assert!(broker.get("/healthz").await.ends_with("ok\n"));
    assert!(is_closed(&mut sockets[0]).await);
}
