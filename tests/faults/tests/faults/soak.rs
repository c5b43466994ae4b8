//! SIGKILLs and partitions under load. TMINUS_KILLS sets how many kills each test has.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use tminus_client::Connection;
use tminus_drivers::broker_status;
use tokio::time::sleep;

use crate::ledger::{Ledger, QUEUES};
use crate::node::{Node, Usage, connect, run, until};

/// So small that the load fills it again and again, and consumed data must go.
const STORAGE: &str = "storage: {size: 64Mi}";
const SENDERS: usize = 16;

fn kills() -> usize {
    std::env::var("TMINUS_KILLS").map_or(12, |count| count.parse().unwrap())
}

/// Does `act` again and again through one of the hosts, and takes another after each failure.
async fn client(hosts: &[String], is_over: &Cell<bool>, act: impl AsyncFn(&Connection) -> bool) {
    while !is_over.get() {
        if let Some(connection) = connect(fastrand::choice(hosts).unwrap()).await {
            while !is_over.get() && act(&connection).await {}
        }
        sleep(Duration::from_millis(20)).await;
    }
}

pub async fn under_load(hosts: &[String], ledger: &Ledger, faults: impl Future<Output = ()>) {
    let is_over = Cell::new(false);
    let send = async |to: &Connection| {
        let delay_ms = [0, fastrand::u64(1..1500), fastrand::u64(1..1500), fastrand::u64(1..200)]
            [fastrand::usize(..4)];
        // These outlast several turns of the disk.
        let delay_ms = if fastrand::u8(..200) == 0 { 15_000 } else { delay_ms };
        let Ok(sent) = ledger.send(to, fastrand::usize(..4000), delay_ms).await else {
            return false;
        };
        if delay_ms > 0 && fastrand::u8(..10) == 0 {
            ledger.cancel(to, sent).await;
        }
        true
    };
    let senders = join_all((0..SENDERS).map(|_| client(hosts, &is_over, &send)));
    let read = async |queue| {
        client(hosts, &is_over, async |from| ledger.read(from, queue).await.is_ok()).await
    };
    tokio::join!(senders, join_all((0..QUEUES).map(read)), async {
        faults.await;
        is_over.set(true);
    });
}

pub async fn progress(ledger: &Ledger) {
    let wanted = ledger.acknowledged() + fastrand::usize(1..3000);
    until("sends to go on", async || (ledger.acknowledged() >= wanted).then_some(())).await;
}

/// A leak would make the last third's peak a multiple of the first's. A short run spends its first third filling
/// caches and buffers, so anything under an ample level passes too. They are full at about 55 MiB.
fn assert_level(samples: &[Usage]) {
    let third = samples.len() / 3;
    type Part = fn(&Usage) -> u64;
    let parts: [(_, Part, _); 3] = [
        ("MiB of memory", |it| it.anonymous_mib, 100),
        ("descriptors", |it| it.descriptors, 400),
        ("MiB on disk", |it| it.disk_mib, 64),
    ];
    for (name, part, ample) in parts {
        let [first, last] =
            [&samples[..third], &samples[2 * third..]].map(|it| it.iter().map(part).max().unwrap());
        println!("{name}: at most {first} in the first third, and {last} in the last");
        assert!(last <= (first * 3 / 2).max(ample), "{name}");
    }
    assert!(samples.iter().all(|it| it.disk_mib <= 64));
}

#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn a_single_broker_loses_nothing_to_kills() {
    let (mut node, ledger, mut samples) =
        (Node::new("127.0.1.1", None, &[], STORAGE), Ledger::default(), Vec::new());
    node.start().await;
    under_load(&[node.host.clone()], &ledger, async {
        for _ in 0..kills() {
            progress(&ledger).await;
            samples.push(node.usage());
            node.kill();
            if fastrand::u8(..4) == 0 {
                // And again, during recovery.
                node.spawn();
                sleep(Duration::from_millis(fastrand::u64(..60))).await;
                assert_eq!(node.exit(), None);
                node.kill();
            }
            node.start().await;
        }
    })
    .await;
    ledger.settle(&node.ready().await).await;
    assert_level(&samples);
}

/// Three hosts on a bridge, which the clients are on too.
fn network() -> [String; 3] {
    for line in ["link add hub type bridge", "addr add 10.9.0.254/24 dev hub", "link set hub up"] {
        run(&format!("ip {line}"));
    }
    [1, 2, 3].map(|at| {
        run(&format!("ip netns add h{at}"));
        run(&format!("ip link add p{at} master hub up type veth peer name eth0 netns h{at}"));
        run(&format!("ip -n h{at} addr add 10.9.0.{at}/24 dev eth0"));
        run(&format!("ip -n h{at} link set eth0 up"));
        format!("10.9.0.{at}")
    })
}

/// Packets between them vanish on the wire, since each is told of a neighbour that is not there.
fn cut(links: &[(usize, usize)], is_cut: bool) {
    for (from, to) in links {
        let (verb, address) =
            if is_cut { ("replace", " lladdr 02:00:00:00:00:01") } else { ("del", "") };
        run(&format!("ip -n h{} neigh {verb} 10.9.0.{} dev eth0{address}", from + 1, to + 1));
    }
}

#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn three_replicas_lose_nothing_to_kills_and_partitions() {
    let (hosts, ledger, mut samples, mut partitions) =
        (network(), Ledger::default(), Vec::new(), 0);
    let peers = hosts.each_ref().map(|host| format!("{host}:10912")).join(",");
    let mut nodes = [0, 1, 2].map(|at| {
        let replication =
            format!("{{address: '{}:10912', peers: '{peers}', secretFile: secret}}", hosts[at]);
        let prefix = ["ip", "netns", "exec", &format!("h{}", at + 1)];
        Node::new(&hosts[at], None, &prefix, &format!("{STORAGE}\nreplication: {replication}"))
    });
    nodes.iter_mut().for_each(Node::spawn);
    let leader =
        || (0..3).find(|at| broker_status(&format!("{}:8080", hosts[*at]))["leader"] == true);
    under_load(&hosts, &ledger, async {
        for round in 0..kills() {
            progress(&ledger).await;
            // The last is never killed, so that a leak would add up in it.
            samples.push(nodes[2].usage());
            if round % 3 == 0 {
                let alone =
                    leader().filter(|_| fastrand::u8(..4) > 0).unwrap_or(fastrand::usize(..3));
                let [a, b] = [1, 2].map(|step| (alone + step) % 3);
                // Wholly, from one peer only, or in one direction.
                let links = [
                    &[(alone, a), (a, alone), (alone, b), (b, alone)][..],
                    &[(alone, a), (a, alone)],
                    &[(a, alone), (b, alone)],
                ];
                let links = links[partitions % 3];
                cut(links, true);
                progress(&ledger).await;
                progress(&ledger).await;
                cut(links, false);
                partitions += 1;
            }
            let victims = match (fastrand::u8(..5), leader()) {
                (0, _) => vec![0, 1],
                (_, Some(at @ 0..2)) => vec![at],
                _ => vec![fastrand::usize(..2)],
            };
            assert!(nodes.iter_mut().all(|node| node.exit().is_none()), "a replica exited");
            victims.iter().for_each(|at| nodes[*at].kill());
            if victims.len() == 1 && fastrand::bool() {
                progress(&ledger).await;
            }
            victims.iter().for_each(|at| nodes[*at].spawn());
        }
    })
    .await;
    ledger.settle(&nodes[2].ready().await).await;
    for node in &mut nodes {
        ledger.compare(&node.ready().await).await;
    }
    let terms = broker_status(&format!("{}:8080", hosts[2]))["logTerm"].clone();
    println!("{} rounds of kills, {partitions} partitions, {terms} terms", kills());
    assert_level(&samples);
}
