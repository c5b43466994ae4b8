//! How late a punctual timer is while large or many changes are made beside it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tminus_client::Outgoing;
use tminus_protocol::message::Message;

use crate::brokers::tminus::metric;
use crate::brokers::{Broker, Product, Setup, address, connect, scratch};
use crate::load::{
    self, Delay, Key, Messages, PARALLEL, Pace, QUEUES, Reader, Request, SMALL, Shape, Topics,
    Until, now,
};

const PENDING: u64 = 400_000;
/// The first timers have keys of their own, and the others share one.
const SHARED_KEY: u64 = PENDING / 2;
const WAITING: Messages = Messages { delay: Delay::After(Duration::from_secs(1800)), ..SMALL };
const PROBE: Messages = Messages { delay: Delay::After(Duration::from_millis(100)), ..SMALL };
const PROBES: Shape = Shape { connections: 1, pace: Pace::Rate(100) };
const PROBE_COUNT: u64 = 500;

#[derive(Clone, Copy)]
enum Changes {
    SharedKey,
    ManyKeys,
    OneKeyOften,
}

impl Changes {
    fn title(self) -> &'static str {
        match self {
            Self::SharedKey => "One cancellation of a key that 200,000 messages share",
            Self::ManyKeys => "40,000 asynchronous cancellations on one connection",
            Self::OneKeyOften => "One key rescheduled 10,000 times, asynchronously",
        }
    }

    fn requests(self, topic: &str) -> Vec<Outgoing> {
        let change = |property, key: u64| {
            Outgoing::new(topic, "x").property(property, format_args!("order-{key:016X}"))
        };
        let cancel = |key| change("TMINUS_CANCEL_KEY", key);
        match self {
            Self::SharedKey => vec![cancel(SHARED_KEY)],
            Self::ManyKeys => (1..=40_000).map(|number| cancel(number * 4)).collect(),
            Self::OneKeyOften => {
                vec![change("TMINUS_RESCHEDULE_KEY", 1).delay_ms(3_600_000); 10_000]
            }
        }
    }
}

/// Makes the changes all at once, on a thread of its own so that the probes keep their pace. Gives how long
/// their answers took.
#[tokio::main(flavor = "current_thread")]
async fn make(requests: Vec<Outgoing>) -> Result<Duration> {
    let connection = connect().await?;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let started = Instant::now();
    try_join_all(requests.into_iter().map(|request| connection.send(request))).await?;
    Ok(started.elapsed())
}

/// Sends a short timer every 10 ms, and gives the most that one was late. `first` have been sent before.
async fn worst_wait(topics: &Topics, first: u64) -> Result<Duration> {
    let worst = Cell::new(Duration::ZERO);
    let note = |_, message: &Message| {
        let due = PROBE.delay.due(Duration::from_millis(message.born_ms as u64));
        worst.set(worst.get().max(now().saturating_sub(due)));
    };
    let encode = |opaque, born_ms, out: &mut _| {
        let number = first + opaque;
        let key = Key::Has(u64::MAX - number);
        Request { messages: PROBE, queue: topics.queue(number), opaque, number, key, born_ms }
            .encode(out)
    };
    let reader = Reader::open(topics).await?;
    let address = address().await?;
    let sends = load::send_to(&address, &encode, PROBES, Until::Count(PROBE_COUNT));
    tokio::try_join!(reader.read_from(first, first + PROBE_COUNT, note), sends)?;
    Ok(worst.get())
}

pub async fn run() -> Result<()> {
    println!(
        "| Beside 400,000 pending | Replicas | Answered in | Worst wait: that topic, another |\n|---|---|---|---|"
    );
    for (replicas, setup) in [(1, Setup::Durable), (3, Setup::ThreeReplicas)] {
        let dir = scratch()?;
        let broker = Broker::start(Product::Tminus, setup, dir.path()).await?;
        let same = Topics::create(QUEUES).await?;
        let other = Topics::create(QUEUES).await?;
        let encode = |number: u64, born_ms, out: &mut _| {
            let key = Key::Has(number.min(SHARED_KEY));
            let queue = same.queue(number);
            Request { messages: WAITING, queue, opaque: number, number, key, born_ms }.encode(out)
        };
        load::send_to(&address().await?, &encode, PARALLEL, Until::Count(PENDING)).await?;
        let term = metric("tminus_raft_term").await?;

        let all = [Changes::OneKeyOften, Changes::ManyKeys, Changes::SharedKey];
        for (first, changes) in (0..).step_by(PROBE_COUNT as usize).zip(all) {
            let requests = changes.requests(&same.names[0]);
            let making = async { tokio::task::spawn_blocking(|| make(requests)).await? };
            let (took, here, there) =
                tokio::try_join!(making, worst_wait(&same, first), worst_wait(&other, first))?;
            println!("| {} | {replicas} | {took:.0?} | {here:.0?}, {there:.0?} |", changes.title());
        }
        let counts = connect().await?.count_pending().await?;
        ensure!(counts.topics[&same.names[0]].pending == 160_000, "the changes are not all made");
        ensure!(metric("tminus_raft_term").await? == term, "there was an election");
        if let Ok(seconds) = metric("tminus_longest_turn_seconds").await {
            eprintln!("the longest turn took {:.0} ms, with the loading", seconds * 1e3);
        }
        broker.kill().await?;
    }
    Ok(())
}
