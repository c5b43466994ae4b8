//! Millions of messages under the memory limit. These are timed, so only the soak runs them.

use std::cell::Cell;
use std::time::Duration;

use futures::{StreamExt, stream};
use tminus_client::{Connection, Outgoing, Pull, Queue};
use tminus_drivers::{broker_status, now_ms};
use tokio::time::{Instant, sleep};

use crate::ledger::Ledger;
use crate::limit::{limited_node, within_limit};
use crate::node::{Node, trio, until};
use crate::traffic::{self, MONTH_MS, create_crowd, create_topic, crowd_traffic, traffic};

const BATCH: u64 = 200;
const DAY_MS: u64 = 86_400_000;

async fn park(to: &Connection, count: u64, message: impl Fn(u64) -> Outgoing) {
    let send = async |batch| {
        let messages = Vec::from_iter((batch * BATCH..(batch + 1) * BATCH).map(&message));
        to.send_batch(&messages).await.unwrap();
    };
    stream::iter(0..count / BATCH).for_each_concurrent(8, send).await;
}

/// The worst of 1,000 messages with a delay of 2 s.
async fn lateness_ms(client: &Connection, ledger: &Ledger) -> u64 {
    for _ in 0..1000 {
        ledger.send(client, 128, 2000).await.unwrap();
    }
    ledger.settle(client).await;
    ledger.take_most_late_ms()
}

#[tokio::test]
#[ignore = "needs root: make soak-processes"]
async fn memory_start_and_lateness_do_not_grow_with_ten_million_pending() {
    let (peak_mib, ledger) = (Cell::new(0), Ledger::default());
    let mut node = limited_node("127.0.4.1", "");
    let mut client = node.start().await;
    let empty_late_ms = lateness_ms(&client, &ledger).await;
    println!("empty: {empty_late_ms} ms late");
    let next_week = |_| {
        let message = Outgoing::new("later", &[0; 512][..]).queue(0);
        message.key(fastrand::u64(..)).delay_ms(fastrand::u64(7 * DAY_MS..14 * DAY_MS))
    };
    let (mut pending, mut first) = (0, None);
    for count in [1_000_000, 4_000_000, 5_000_000] {
        client = client.with_timeout(Duration::from_secs(60));
        within_limit(&node, &peak_mib, park(&client, count, next_week)).await;
        let mib = peak_mib.take();
        pending += count;
        node.kill();
        let began = Instant::now();
        client = node.start().await;
        ledger.send(&client, 8, 0).await.unwrap();
        let (start, late_ms) = (began.elapsed(), lateness_ms(&client, &ledger).await);
        println!(
            "{pending} pending in {} MiB: at most {mib} MiB of memory, ready in {start:.0?}, {late_ms} ms late",
            node.usage().disk_mib
        );
        assert_eq!(client.count_pending().await.unwrap().topics["later"].pending, pending);
        let (first_mib, first_start) = *first.get_or_insert((mib, start));
        assert!(mib < first_mib * 3 / 2);
        assert!(start < first_start + Duration::from_secs(1) && late_ms < empty_late_ms + 250);
    }
}

#[tokio::test]
#[ignore = "needs root: make soak-processes"]
async fn half_a_million_due_in_one_second_leave_another_topic_on_time() {
    const COUNT: u64 = 500_000;
    let (peak_mib, ledger, is_over) = (Cell::new(0), Ledger::default(), Cell::new(false));
    let mut node = limited_node("127.0.4.2", "");
    let client = node.start().await;
    let first_ms = now_ms() + 20_000;
    let due_ms = |number| first_ms + number * 1000 / COUNT;
    let message = |number: u64| {
        let message = Outgoing::new("burst", number.to_be_bytes().repeat(16)).queue(0);
        message.key(number).deliver_at_ms(due_ms(number))
    };
    park(&client, COUNT, message).await;
    assert!(now_ms() + 1000 < first_ms, "some fell due before the last was sent");
    let quiet = async {
        while !is_over.get() {
            ledger.send(&client, 128, 500).await.unwrap();
            sleep(Duration::from_millis(50)).await;
        }
    };
    let queue = Queue { topic: "burst", number: 0 };
    let is_out = async || (client.max_offset(queue).await.unwrap() == COUNT).then_some(());
    let burst = async {
        within_limit(&node, &peak_mib, until("the burst", is_out)).await;
        is_over.set(true);
    };
    tokio::join!(quiet, burst);
    let took_ms = now_ms() - first_ms;
    ledger.settle(&client).await;

    let (mut seen, mut offset) = (vec![false; COUNT as usize], 0);
    while offset < COUNT {
        let pull = Pull { max_messages: 1024, ..Pull::new("audit", queue, offset) };
        let pulled = client.pull(pull).await.unwrap();
        for message in &pulled.messages {
            let number = u64::from_be_bytes(*message.body.first_chunk().unwrap());
            assert!(message.store_ms >= due_ms(number), "{number} came early");
            seen[number as usize] = true;
        }
        offset = pulled.next_offset;
    }
    let late_ms = ledger.take_most_late_ms();
    println!("the burst took {took_ms} ms, and the other topic was at most {late_ms} ms late");
    assert!(seen.iter().all(|it| *it) && late_ms < 1000);
}

#[tokio::test]
#[ignore = "needs root: make soak-processes"]
async fn ten_gibibytes_turn_over_twice_past_a_dead_letter_and_month_long_timers() {
    const TIMERS: u64 = 1_000_000;
    let (mut node, ledger) =
        (Node::new("127.0.4.3", None, &[], "storage: {size: 10Gi}"), Ledger::default());
    // Stock clients wait no longer.
    let client = node.start().await.with_timeout(Duration::from_secs(3));
    let dead = client.send(traffic::message("%DLQ%shop")).await.unwrap().log_offset;
    let before = client.message(dead).await.unwrap();
    park(&client, TIMERS, |_| traffic::message("later").delay_ms(MONTH_MS)).await;
    for gib in 1..=26 {
        let began = Instant::now();
        let ((), late_ms) =
            tokio::join!(traffic(&client, "traffic", 1024), lateness_ms(&client, &ledger));
        let usage = node.usage();
        println!(
            "GiB {gib} took {:.0?}, with timers at most {late_ms} ms late: {usage:?}",
            began.elapsed()
        );
        assert!(usage.disk_mib <= 10 << 10);
    }
    node.kill();
    let client = node.start().await;
    assert_eq!(client.message(dead).await.unwrap(), before);
    assert_eq!(client.count_pending().await.unwrap().topics["later"].pending, TIMERS);
}

#[tokio::test]
#[ignore = "needs root: make soak-processes"]
async fn a_broker_with_thousands_of_topics_and_groups_is_idle_once_its_traffic_stops() {
    let mut node = Node::new("127.0.4.4", None, &[], "storage: {size: 1Gi}");
    let client = node.start().await;
    create_crowd(&client, 4500, 8, 4).await;
    crowd_traffic(&client, 4500, 8, 4, 1500).await;
    sleep(Duration::from_secs(5)).await;
    let log_end = || broker_status("127.0.4.4:8080")["logEnd"].clone();
    let (cpu, end) = (node.cpu(), log_end());
    sleep(Duration::from_secs(70)).await;
    let share = (node.cpu() - cpu).as_secs_f64() / 70.0;
    println!("idle, it takes {:.2}% of a core", 100.0 * share);
    assert!(share < 0.02 && log_end() == end);
}

#[tokio::test]
#[ignore = "needs root: make soak-processes"]
async fn a_trim_of_two_hundred_thousand_queues_holds_nothing_up() {
    let [mut leader, mut second, mut third] = trio("127.0.9", [None; 3], "storage: {size: 1Gi}");
    let client = leader.ready().await;
    tokio::join!(second.ready(), third.ready());
    let term = broker_status("127.0.9.1:8080")["logTerm"].clone();
    for topic in (0..200).map(|number| format!("t{number}")) {
        create_topic(&client, &topic, 1000).await;
        let send = async |number| {
            client.send(Outgoing::new(&topic, &[0; 600][..]).queue(number)).await.unwrap();
            // Half of the queues are relocated, and half are deleted.
            client
                .commit(&topic, Queue { topic: &topic, number }, u64::from(number % 2))
                .await
                .unwrap();
        };
        stream::iter(0..1000).for_each_concurrent(256, send).await;
    }
    let (is_over, mut slowest) = (Cell::new(false), Duration::ZERO);
    let probe = async {
        let prober = leader.ready().await;
        while !is_over.get() {
            let began = Instant::now();
            prober.max_offset(Queue { topic: "t0", number: 0 }).await.unwrap();
            slowest = slowest.max(began.elapsed());
            sleep(Duration::from_millis(5)).await;
        }
    };
    let load = async {
        traffic(&client, "traffic", 1500).await;
        is_over.set(true);
    };
    tokio::join!(probe, load);
    println!("the engine's slowest answer took {slowest:.0?}");
    for (number, start) in [(998, 0), (999, 1)] {
        assert_eq!(client.min_offset(Queue { topic: "t199", number }).await.unwrap(), start);
    }
    assert!(slowest < Duration::from_millis(300));
    assert_eq!(broker_status("127.0.9.1:8080")["logTerm"], term, "the leader lost office");
}
