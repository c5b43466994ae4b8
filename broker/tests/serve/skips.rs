//! The requests whose failure would make the C++ client skip messages.

use std::time::Duration;

use rustix::process::Signal;
use tminus_client::{Connection, Error, Outgoing, Queue};
use tminus_protocol::codes::request::*;
use tminus_protocol::codes::response::{INVALID_PARAMETER, SERVICE_NOT_AVAILABLE};
use tminus_protocol::{Command, Language};

use crate::process::*;
use crate::replicas::Trio;

const JAVA_4_9: i32 = 409;

fn from_cpp(request: Command) -> Command {
    Command { language: Language::CPP, version: 63, ..request }
}

fn query() -> Command {
    ORDERS.request(QUERY_CONSUMER_OFFSET).field("consumerGroup", "shop")
}

#[tokio::test]
async fn after_a_failed_query_its_connection_cannot_learn_where_the_queue_ends() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    broker.client.send(Outgoing::new("orders", "unread").queue(0)).await.unwrap();
    let client = Connection::open(&broker.address).await.unwrap();
    let failing = query().field("setZeroIfNotFound", "perhaps");
    assert_refused(client.call(from_cpp(failing.clone())).await, INVALID_PARAMETER, "perhaps");
    for request in [GET_MAX_OFFSET, SEARCH_OFFSET_BY_TIMESTAMP].map(|code| ORDERS.request(code)) {
        let answer = client.call(from_cpp(request.field("timestamp", 0))).await;
        assert_refused(answer, SERVICE_NOT_AVAILABLE, "would skip messages");
    }
    assert_eq!(client.max_offset(Queue { number: 1, ..ORDERS }).await.unwrap(), 0);
    assert_eq!(broker.client.max_offset(ORDERS).await.unwrap(), 1);
    client.call(from_cpp(query())).await.unwrap();
    assert_eq!(client.max_offset(ORDERS).await.unwrap(), 1);

    let impatient = client.with_timeout(Duration::from_millis(500));
    let answer = impatient.exchange(Command { version: JAVA_4_9, ..failing }).await;
    assert!(matches!(answer, Err(Error::TimedOut(_))), "{answer:?}");
}

#[tokio::test]
async fn a_send_back_that_meets_no_majority_is_stored_after_its_client_has_gone() {
    let trio = Trio::new();
    let [leader, follower, other] = trio.start().await;
    let sent = follower.client.send(Outgoing::new("orders", "failed").queue(0)).await.unwrap();
    let send_back = Command::request(CONSUMER_SEND_MSG_BACK).field("group", "shop");
    let send_back = send_back.field("offset", sent.log_offset).field("delayLevel", 1);
    let client = Connection::open(&follower.address).await.unwrap();
    leader.freeze();
    other.freeze();
    assert_refused(client.call(from_cpp(send_back)).await, SERVICE_NOT_AVAILABLE, "keeps trying");
    drop(client);
    leader.send_signal(Signal::CONT);
    other.send_signal(Signal::CONT);

    let retries = Queue { topic: "%RETRY%shop", number: 0 };
    eventually(async || {
        let Ok(client) = Connection::open(&follower.address).await else { return false };
        client.max_offset(retries).await.is_ok_and(|end| end > 0)
    })
    .await;
}
