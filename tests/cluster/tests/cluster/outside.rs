//! Clients that come by a node port, a load balancer or port-forward.

use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tminus_drivers::java::Java;
use tminus_drivers::sdk::{Language, Sdk};
use tminus_drivers::wait_for;

use crate::group::{LEVELS, part, pods, process};
use crate::wire;
use tminus_cluster_tests::lab::{self, Namespace};

struct Forward(Child);

impl Drop for Forward {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Sends and receives through a name server. Each message id must name one of `addresses`.
fn use_through(name_server: &str, topic: &str, addresses: &[String]) {
    let first = name_server.split(';').next().unwrap();
    wait_for("the route", || wire::addresses(&wire::route(first, "TBW102")), |it| it == addresses);
    for address in addresses {
        wait_for(address, || wire::route(address, "TBW102"), |route| !route.is_null());
    }
    let java = Java::start(name_server);
    let sent = java.send(topic, topic, 8, 1);
    let received = java.receive(&java.consume(topic, topic), &sent);
    let ids = sent.iter().map(|it| &it.id).chain(received.iter().map(|it| &it.id));
    let number = |digits| u32::from_str_radix(digits, 16).unwrap();
    let mut named = Vec::from_iter(
        ids.map(|id| format!("{}:{}", Ipv4Addr::from(number(&id[..8])), number(&id[8..16]))),
    );
    named.retain(|address| !addresses.contains(address));
    assert_eq!(named, [""; 0]);
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn each_client_is_given_addresses_that_it_can_reach() {
    let _operator = lab::share();
    let ns = Namespace::new("outside");
    let status = ns.start_shop(LEVELS, json!({"shards": 2}))["status"].clone();
    let processes = || Vec::from_iter(pods(&ns).values().map(|pod| process(pod).to_owned()));
    let before = processes();

    part("port-forward, as the manual has it", || {
        let _forwards = ["sts/shop-shard-0 9876:19876 20911:20911", "sts/shop-shard-1 20912:20911"]
            .map(|what| {
                let mut command = Command::new("kubectl");
                command.args(["-n", &ns.0, "port-forward"]).args(what.split(' '));
                Forward(command.stdout(Stdio::null()).spawn().unwrap())
            });
        use_through(
            "127.0.0.1:9876",
            "laptop",
            &["127.0.0.1:20911", "127.0.0.1:20912"].map(String::from),
        );
    });
    part("node ports", || {
        ns.patch(
            "broker/shop",
            json!({"spec": {"external": {"type": "NodePort", "allowAnonymous": true}}}),
        );
        let broker = ns.await_settled("shop", LEVELS);
        let node = ns.pod("shop")["status"]["hostIP"].as_str().unwrap().to_owned();
        let outer = [0, 1].map(|at| {
            format!(
                "{node}:{}",
                ns.get(&format!("svc/shop-shard-{at}-external"))["spec"]["ports"][1]["nodePort"]
            )
        });
        use_through(broker["status"]["externalNameServer"].as_str().unwrap(), "outside", &outer);
        let endpoint = broker["status"]["externalGrpcEndpoint"].as_str().unwrap();
        let consumer = json!({"group": "sdk", "topic": "outside"});
        assert_eq!(
            Sdk::start(Language::Python, endpoint, None).receive(&consumer, 8, 60_000).len(),
            8
        );
        let inner =
            [0, 1].map(|at| format!("{}:10911", status["shards"][at]["address"].as_str().unwrap()));
        use_through(status["nameServer"].as_str().unwrap(), "inside", &inner);
    });
    // The test plays the cloud's part, and kube-proxy then answers at those addresses.
    part("load balancers", || {
        let external =
            json!({"type": "LoadBalancer", "annotations": {"example.com/name": "mq-{shard}"}});
        ns.patch("broker/shop", json!({"spec": {"external": external}}));
        wait_for(
            "the operator to wait",
            || ns.get("broker/shop"),
            |it| lab::condition(it, "Progressing")["reason"] == "WaitingForAddress",
        );
        for at in 0..2 {
            let service = format!("svc/shop-shard-{at}-external");
            assert_eq!(
                ns.get(&service)["metadata"]["annotations"]["example.com/name"],
                format!("mq-{at}")
            );
            let ingress = json!([{"ip": format!("10.200.0.{}", 50 + at), "ipMode": "VIP"}]);
            ns.patch(
                &format!("{service} --subresource status"),
                json!({"status": {"loadBalancer": {"ingress": ingress}}}),
            );
        }
        assert_eq!(
            ns.await_settled("shop", LEVELS)["status"]["externalNameServer"],
            "10.200.0.50:9876;10.200.0.51:9876"
        );
        let route = || wire::addresses(&wire::route("10.200.0.51:9876", "outside"));
        wait_for("the route", route, |it| *it == ["10.200.0.50:10911", "10.200.0.51:10911"]);
        ns.patch("broker/shop", json!({"spec": {"external": {"host": "mq-{shard}.example"}}}));
        wait_for("the names", route, |it| *it == ["mq-0.example:10911", "mq-1.example:10911"]);
    });
    ns.patch("broker/shop", json!({"spec": {"external": null}}));
    ns.await_settled("shop", LEVELS);
    assert!(ns.get("svc/shop-shard-0-external").is_null());
    assert_eq!(processes(), before);
}
