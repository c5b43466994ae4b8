//! What schedules cost beside timers, and how closely three shards keep to a fire rate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use tminus_client::{Connection, Outgoing, Pull, Queue};
use tminus_protocol::firing::TopicFiring;
use tminus_protocol::properties::{CRON, TIME_ZONE, TIMER_DELIVER_MS};
use tokio::time::sleep;

use crate::brokers::tminus::{HOSTS, shards};
use crate::brokers::{Broker, Product, Setup, connect, retry, scratch};
use crate::load::now;
use crate::report::rounded;

const PENDING: u64 = 1_000_000;
const BURST: u64 = 200_000;
const RATE: u32 = 500;
const PROBE_DELAY: Duration = Duration::from_millis(100);
const BODY: &[u8] = &[b'x'; 128];

/// Loads a new broker, and prints its memory: the most while it was loaded, and what it has after a restart.
async fn memory(title: &str, message: impl Fn(u64) -> Outgoing) -> Result<()> {
    let dir = scratch()?;
    let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
    let client = connect().await?;
    let (began, mut most_mib) = (Instant::now(), 0.0f64);
    let mut sends =
        stream::iter(0..PENDING).map(|it| client.send(message(it))).buffered(512).try_chunks(1000);
    while sends.try_next().await?.is_some() {
        most_mib = most_mib.max(broker.anonymous_mib()?);
    }
    let rate = rounded(PENDING as f64 / began.elapsed().as_secs_f64());
    broker.kill().await?;
    let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
    sleep(Duration::from_secs(3)).await;
    ensure!(connect().await?.count_pending().await?.topics["jobs"].pending == PENDING);
    println!("| {title} | {rate} | {most_mib:.0} | {:.0} |", broker.anonymous_mib()?);
    broker.kill().await
}

fn at(topic: &str, due: Duration) -> Outgoing {
    Outgoing::new(topic, BODY).queue(0).deliver_at_ms(due.as_millis() as u64)
}

/// Each message's due time, and when it entered its queue.
async fn firings(shard: &Connection, topic: &str) -> Result<Vec<(u64, u64)>> {
    let (queue, mut all) = (Queue { topic, number: 0 }, Vec::new());
    while (all.len() as u64) < shard.max_offset(queue).await? {
        for message in shard.pull(Pull::new("bench", queue, all.len() as u64)).await?.messages {
            all.push((
                message.property(TIMER_DELIVER_MS).unwrap_or_default().parse()?,
                message.store_ms,
            ));
        }
    }
    Ok(all)
}

async fn paced_burst() -> Result<()> {
    let dir = scratch()?;
    let broker = Broker::of(shards(dir.path())?, dir.path()).await?;
    let open = |host| retry(async move || Ok(Connection::open(&format!("{host}:10911")).await?));
    let shards = try_join_all(HOSTS.map(open)).await?;
    for shard in &shards {
        retry(async || Ok(shard.send(Outgoing::new("mail", BODY).queue(1)).await?)).await?;
    }
    let limit =
        TopicFiring { topic: "mail".to_owned(), fire_rate: Some(RATE), ..Default::default() };
    retry(async || Ok(shards[0].set_topic_firing(&limit).await?)).await?;

    // The shards get a half, a third and a sixth, so two of them run out early and lend their shares.
    let due = now() + Duration::from_secs(15);
    let send = async |number| {
        shards[[0, 0, 0, 1, 1, 2][number as usize % 6]].send(at("mail", due)).await.map(drop)
    };
    stream::iter(0..BURST).map(Ok).try_for_each_concurrent(512, send).await?;
    ensure!(now() < due, "the messages fell due before all were sent");
    let queue = Queue { topic: "mail", number: 0 };
    while try_join_all(shards.iter().map(|it| it.max_offset(queue))).await?.iter().sum::<u64>()
        < BURST
    {
        try_join_all(shards.iter().map(|it| it.send(at("probe", now() + PROBE_DELAY)))).await?;
        sleep(2 * PROBE_DELAY).await;
    }

    let (mut by_second, mut latest_ms) = (BTreeMap::<u64, u64>::new(), 0);
    for shard in &shards {
        for (due_ms, fired_ms) in firings(shard, "mail").await? {
            *by_second.entry((fired_ms - due_ms) / 1000).or_default() += 1;
        }
        let probes = firings(shard, "probe").await?;
        latest_ms =
            probes.iter().map(|(due_ms, fired_ms)| fired_ms - due_ms).fold(latest_ms, u64::max);
    }
    // The last second is only partly used.
    let (seconds, _) = by_second.pop_last().unwrap_or_default();
    let mut counts =
        Vec::from_iter((0..seconds).map(|it| by_second.get(&it).copied().unwrap_or(0)));
    counts.sort_unstable();
    let mean = counts.iter().sum::<u64>() as f64 / seconds as f64;
    let outside =
        counts.iter().filter(|count| count.abs_diff(RATE.into()) > u64::from(RATE) / 10).count();
    println!(
        "\n{BURST} at {RATE} a second: {mean:.1} on average, from {} to {} in a second, and {outside} of {seconds} seconds over a tenth off. Another topic was at most {latest_ms} ms late.",
        counts[0],
        counts[counts.len() - 1]
    );
    broker.kill().await
}

pub async fn run() -> Result<()> {
    println!(
        "| A million | Sent a second | Most memory, MiB | After a restart |\n|---|---|---|---|"
    );
    let named = |number| Outgoing::new("jobs", BODY).name(format!("customer-{number}"));
    memory("Named timers", |number| named(number).delay_ms(86_400_000)).await?;
    let yearly =
        |number| named(number).property(CRON, "0 9 1 7 *").property(TIME_ZONE, "Europe/Berlin");
    memory("Schedules", yearly).await?;
    paced_burst().await
}
