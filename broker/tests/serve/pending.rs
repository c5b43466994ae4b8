//! Recall, changes by an ordinary send, and look-up, on the wire.

use tminus_client::Outgoing;
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tminus_protocol::message::BatchItem;
use tminus_protocol::pending::{By, Count, List, State, Target};

use crate::process::*;

fn timeout(key: &str) -> Outgoing {
    Outgoing::new("orders", key.to_owned()).queue(0).key(key).level(17)
}

fn control(property: &str, value: &str) -> Outgoing {
    Outgoing::new("orders", "-").queue(0).property(property, value)
}

fn by_key(key: &str) -> Target {
    Target { topic: "orders".to_owned(), by: By::Key(key.to_owned()) }
}

#[tokio::test]
async fn a_recall_is_safe_to_repeat_and_truthful_when_it_is_too_late() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let message = timeout("order-1").property("UNIQ_KEY", "my key");
    let handle = broker.client.send(message).await.unwrap().recall_handle.unwrap();
    let fired =
        broker.client.send(Outgoing::new("orders", "soon").queue(0).delay_ms(1)).await.unwrap();
    broker.receive(ORDERS, 1).await;
    assert_refused(broker.client.recall("others", &handle).await, 604, "for the topic \"orders\"");
    assert_refused(broker.client.recall("orders", "bm9uc2Vuc2U=").await, 604, "malformed");
    assert_refused(
        broker.client.recall("orders", &fired.recall_handle.unwrap()).await,
        604,
        "already delivered",
    );
    for _ in 0..2 {
        assert_eq!(broker.client.recall("orders", &handle).await.unwrap(), "my key");
    }
    assert_eq!(broker.client.count_pending().await.unwrap().topics.len(), 0);
}

#[tokio::test]
async fn a_send_that_changes_a_message_is_never_itself_delivered() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let client = &broker.client;
    let (paid, moved) = (
        client.send(timeout("order-1")).await.unwrap(),
        client.send(timeout("order-2")).await.unwrap(),
    );
    assert_eq!(
        client.send(control(" tminus_cancel_key", "order-1 \r\n")).await.unwrap().id,
        paid.id
    );
    client.send(control("TMINUS_CANCEL_ID", &paid.id)).await.unwrap();
    for (message, code, part) in [
        (control("TMINUS_CANCEL_KEY", "order-9"), 22, "unknown"),
        (control("TMINUS_CANCEL", "order-2"), 13, "is not one of TMINUS_"),
        (control("TMINUS_CANCEL_KEY", "order-2 order-3"), 29, "is not one key"),
        (control("TMINUS_CANCEL_KEY", ""), 29, "is not one key"),
        (control("TMINUS_CANCEL_ID", "order-2"), 29, "malformed"),
        (
            control("TMINUS_CANCEL_KEY", "order-2").property("TMINUS_RESCHEDULE_KEY", "order-2"),
            13,
            "cannot have both",
        ),
        (control("TMINUS_RESCHEDULE_KEY", "order-2"), 13, "needs the new time"),
        (control("TMINUS_RESCHEDULE_KEY", "order-1").level(1), 604, "already cancelled"),
    ] {
        assert_refused(client.send(message).await, code, part);
    }
    let mut body = Vec::new();
    BatchItem { flag: 0, body: b"x", properties: "TMINUS_CANCEL_KEY\u{1}order-1" }
        .encode(&mut body);
    let batch =
        |body| Command::request(request::SEND_BATCH_MESSAGE).field("b", "orders").body(body);
    assert_refused(client.call(batch(body.repeat(2))).await, 13, "send each change alone");
    assert_eq!(client.call(batch(body)).await.unwrap().fields.get("msgId"), Some(&*paid.id));

    client.send(control("TMINUS_RESCHEDULE_ID", &moved.id).delay_ms(0)).await.unwrap();
    assert_eq!(bodies(&broker.receive(ORDERS, 1).await), ["order-2"]);
    assert_refused(
        client.send(control("TMINUS_CANCEL_KEY", "order-2")).await,
        604,
        "already delivered",
    );
    assert_eq!(client.count_pending().await.unwrap().topics.len(), 0);
}

#[tokio::test]
async fn every_way_of_asking_for_a_delay_is_honoured() {
    let folder = Folder::new("maxDelay: 2d");
    let broker = folder.start().await;
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let (hour, in_an_hour) = (3_600_000, (now_ms + 3_600_000).to_string());
    let ways = [
        vec![("DELAY", " 17 "), ("TIMER_DELAY_SEC", "1")],
        vec![("DELAY", "0"), ("TIMER_DELAY_SEC", "3600")],
        vec![("TIMER_DELAY_MS", "3600000"), ("TIMER_OUT_MS", "1")],
        vec![("TIMER_DELAY_SEC", "0"), ("TIMER_DELAY_MS", "0"), ("TIMER_DELIVER_MS", &*in_an_hour)],
        vec![("TIMER_DELIVER_MS", "1700000000000"), ("__STARTDELIVERTIME", &*in_an_hour)],
        vec![("TIMER_DELAY_LEVEL", "17")],
    ];
    for way in ways {
        let message = way.iter().fold(Outgoing::new("orders", ""), |message, (key, value)| {
            message.property(key, value)
        });
        let target = Target {
            topic: "orders".to_owned(),
            by: By::Id(broker.client.send(message).await.unwrap().id),
        };
        let due_ms = broker.client.find_delayed(&target).await.unwrap().messages[0].due_ms.unwrap();
        let answered_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        assert!((now_ms..=answered_ms + 1).contains(&(due_ms - hour)), "{way:?}");
    }
    let in_seconds = Outgoing::new("orders", "").deliver_at_ms(now_ms / 1000 + 60);
    assert_refused(broker.client.send(in_seconds).await, 13, "not seconds or a duration");
    let too_long = Outgoing::new("orders", "").delay_ms(49 * hour);
    assert_refused(
        broker.client.send(too_long).await,
        13,
        "a delay of 2d1h is longer than the maximum of 2d",
    );
}

#[tokio::test]
async fn a_key_is_found_as_pending_and_later_as_delivered() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let sent = broker.client.send(timeout("customer-7 order-42").tag("timeout")).await.unwrap();
    let [found] = &broker.client.find_delayed(&by_key("order-42")).await.unwrap().messages[..]
    else {
        panic!()
    };
    assert_eq!(
        (found.id.as_ref().unwrap(), found.state, found.level),
        (&sent.id, State::Pending, Some(17))
    );
    assert_eq!(
        (found.keys.join(","), found.tag.as_deref()),
        ("customer-7,order-42".to_owned(), Some("timeout"))
    );
    assert_eq!(broker.client.find_delayed(&by_key("order-4")).await.unwrap().messages, []);

    broker.client.send(control("TMINUS_RESCHEDULE_KEY", "customer-7").delay_ms(1)).await.unwrap();
    let delivered_ms = broker.receive(ORDERS, 1).await[0].store_ms;
    let [found] = &broker.client.find_delayed(&by_key("order-42")).await.unwrap().messages[..]
    else {
        panic!()
    };
    assert_eq!(
        (found.id.as_ref().unwrap(), found.state, found.settled_ms),
        (&sent.id, State::Delivered, Some(delivered_ms))
    );
}

#[tokio::test]
async fn pages_cover_a_time_range_once_and_counts_survive_a_kill() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    let start_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 86_400_000;
    for number in (0..30).rev() {
        let message = Outgoing::new("orders", "").key(number).deliver_at_ms(start_ms + number / 3);
        broker.client.send(message).await.unwrap();
    }
    broker.client.send(Outgoing::new("others", "").level(18)).await.unwrap();
    broker.signal(rustix::process::Signal::KILL).await;
    let broker = folder.start().await;

    let (from_ms, until_ms) = (start_ms + 1, Some(start_ms + 4));
    let mut list =
        List { topic: "orders".to_owned(), from_ms, until_ms, limit: Some(4), page: None };
    let mut pages = Vec::new();
    while pages.is_empty() || list.page.is_some() {
        let page = broker.client.list_pending(&list).await.unwrap();
        pages.push(
            page.messages.iter().map(|message| &*message.keys[0]).collect::<Vec<_>>().join(" "),
        );
        list.page = page.next;
    }
    assert_eq!(pages, ["5 4 3 8", "7 6 11 10", "9"]);
    assert_refused(
        broker.client.list_pending(&List { page: Some("2".into()), ..list }).await,
        29,
        "page",
    );
    let (counts, count) = (broker.client.count_pending().await.unwrap(), |pending| Count {
        pending,
        overdue: 0,
        held: 0,
    });
    assert_eq!(
        counts.topics,
        [("orders".to_owned(), count(30)), ("others".to_owned(), count(1))].into()
    );
    assert_eq!(counts.levels, [(0, count(30)), (18, count(1))].into());
}

#[tokio::test]
async fn another_brokers_id_or_handle_names_nothing() {
    let folders = [Folder::new(""), Folder::new("")];
    let (ours, theirs) = (folders[0].start().await, folders[1].start().await);
    ours.client.send(timeout("order-1")).await.unwrap();
    let sent = theirs.client.send(timeout("order-1")).await.unwrap();
    assert_refused(ours.client.send(control("TMINUS_CANCEL_ID", &sent.id)).await, 22, "unknown");
    assert_refused(ours.client.recall("orders", &sent.recall_handle.unwrap()).await, 22, "unknown");
}
