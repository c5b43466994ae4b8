//! What the name service tells clients: the broker's address, and whether it may be written to.

use tminus_client::{Connection, Outgoing};
use tminus_protocol::Command;
use tminus_protocol::codes::request::*;
use tminus_protocol::codes::response::{NO_PERMISSION, QUERY_NOT_FOUND};

use crate::process::*;
use crate::replicas::Trio;

fn port(address: &str) -> &str {
    address.rsplit_once(':').unwrap().1
}

/// The broker's address, as a client learns it that reaches the name service at `host`.
async fn address_from(broker: &Broker, host: &str) -> String {
    let names = Connection::open(&format!("{host}:{}", port(&broker.name_server))).await.unwrap();
    names.route("TBW102").await.unwrap().broker_datas[0].broker_addrs[&0].clone()
}

#[tokio::test]
async fn each_client_gets_a_route_in_its_own_family_of_addresses() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this machine has no IPv6");
    }
    // Under `::` a socket sees an IPv4 client at the second address. These two open no port to other machines.
    for (bound, host) in [("::1", "[::1]"), ("::ffff:127.0.0.1", "127.0.0.1")] {
        let folder = Folder::new(&format!("host: '{bound}'"));
        let broker = folder.start().await;
        let address = address_from(&broker, host).await;
        assert_eq!(address, format!("{host}:{}", port(&broker.address)));
        let client = Connection::open(&address).await.unwrap();
        client.send(Outgoing::new("orders", "hello").queue(0)).await.unwrap();
        let command = format!("consume orders -n {host}:{}", port(&broker.name_server));
        assert!(folder.run(&command).await.unwrap().contains("hello"));
    }
}

#[tokio::test]
async fn routes_have_the_advertised_host_and_ids_its_ipv4_address() {
    for (host, in_route, in_id) in [
        ("LocalHost", "localhost", "7F000001"),
        ("127.0.0.9", "127.0.0.9", "7F000009"),
        ("::1", "[::1]", "7F000001"),
    ] {
        let folder = Folder::new(&format!("advertisedHost: '{host}'"));
        let broker = folder.start().await;
        let expected = format!("{in_route}:{}", port(&broker.address));
        assert_eq!(address_from(&broker, "127.0.0.1").await, expected);
        let id = broker.client.send(Outgoing::new("orders", "x")).await.unwrap().id;
        assert!(id.starts_with(in_id), "{id}");
    }
    let refusal = Folder::new("").refusal(&["--advertised-host", "mq:10911"]).await;
    assert!(refusal.contains("with no port"), "{refusal}");
}

#[tokio::test]
async fn an_order_setting_is_deleted_only_with_its_topics_order() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let names = Connection::open(&broker.name_server).await.unwrap();
    let setting = async |code| {
        let request = Command::request(code).field("namespace", "ORDER_TOPIC_CONFIG");
        names.call(request.field("key", "orders")).await
    };
    let set_order = async |is_ordered: bool| {
        let request = Command::request(UPDATE_AND_CREATE_TOPIC).field("topic", "orders");
        let request = request.field("readQueueNums", 2).field("writeQueueNums", 2).field("perm", 6);
        broker.client.call(request.field("order", is_ordered)).await.unwrap()
    };
    set_order(true).await;
    assert_refused(setting(DELETE_KV_CONFIG).await, NO_PERMISSION, "updateTopic");
    assert_eq!(setting(GET_KV_CONFIG).await.unwrap().fields.get("value"), Some("tminus-0:2"));
    set_order(false).await;
    setting(DELETE_KV_CONFIG).await.unwrap();
    assert_refused(setting(GET_KV_CONFIG).await, QUERY_NOT_FOUND, "no such setting");
}

fn for_broker(code: i32, name: &str) -> Command {
    Command::request(code).field("brokerName", name)
}

#[tokio::test]
async fn a_wiped_write_permission_stays_out_of_routes_until_it_is_added_or_a_restart() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    broker.client.send(Outgoing::new("orders", "x")).await.unwrap();
    let names = Connection::open(&broker.name_server).await.unwrap();
    let perm = async |names: &Connection| names.route("orders").await.unwrap().queue_datas[0].perm;
    let wipe = async |name| {
        let answer = names.call(for_broker(WIPE_WRITE_PERM_OF_BROKER, name)).await.unwrap();
        answer.fields.required::<u32>("wipeTopicCount").unwrap()
    };
    assert_eq!((wipe("another").await, perm(&names).await), (0, 6));
    let count = wipe("tminus-0").await;
    assert_eq!((count > 0, perm(&names).await), (true, 4));
    broker.output.wait_for("wipe-write-perm").await;
    // Clients keep a route for 30 s, and their sends must not fail meanwhile.
    broker.client.send(Outgoing::new("orders", "x")).await.unwrap();
    let added = names.call(for_broker(ADD_WRITE_PERM_OF_BROKER, "tminus-0")).await.unwrap();
    assert_eq!((added.fields.required("addTopicCount").ok(), perm(&names).await), (Some(count), 6));
    wipe("tminus-0").await;
    broker.stop().await;
    let broker = folder.start().await;
    assert_eq!(perm(&Connection::open(&broker.name_server).await.unwrap()).await, 6);
}

#[tokio::test]
async fn one_replica_of_several_refuses_to_wipe_the_write_permission() {
    let trio = Trio::new();
    let brokers = trio.start().await;
    let names = Connection::open(&brokers[1].name_server).await.unwrap();
    let wiped = names.call(for_broker(WIPE_WRITE_PERM_OF_BROKER, "tminus-0")).await;
    assert_refused(wiped, NO_PERMISSION, "several replicas or shards");
}
