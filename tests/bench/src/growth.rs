//! Costs that must not grow with the broker's age or size: an edit, a reused key, a scrape, and a flood.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use tminus_client::grpc::{Channel, envelope};
use tminus_client::{Connection, Outgoing};
use tminus_protocol::Command;
use tminus_protocol::codes::request;

use crate::brokers::tminus::{HOSTS, scrape, shards};
use crate::brokers::{Broker, Product, Setup, retry, scratch};
use crate::report::rounded;

async fn first_host() -> Result<Connection> {
    Ok(Connection::open(&format!("{}:10911", HOSTS[0])).await?)
}

/// The brokers' CPU for each of `rounds`, in milliseconds.
async fn cpu_ms(
    broker: &Broker,
    rounds: Range<u64>,
    round: impl AsyncFn(u64) -> Result<()>,
) -> Result<String> {
    let before = broker.cpu()?;
    for number in rounds.clone() {
        round(number).await?;
    }
    Ok(rounded((broker.cpu()? - before).as_secs_f64() * 1e3 / rounds.count() as f64))
}

/// Creates topics the quick way, by sending a message to each.
async fn add_topics(client: &Connection, numbers: Range<u64>) -> Result<()> {
    let send =
        async |number| client.send(Outgoing::new(&format!("topic-{number}"), "x")).await.map(drop);
    Ok(stream::iter(numbers).map(Ok).try_for_each_concurrent(256, send).await?)
}

async fn edits() -> Result<()> {
    let dir = scratch()?;
    let broker = Broker::of(shards(dir.path())?, dir.path()).await?;
    let client = first_host().await?;
    let create = async |number| {
        let create = Command::request(request::UPDATE_AND_CREATE_TOPIC)
            .field("topic", format_args!("made-{number}"))
            .field("readQueueNums", 4)
            .field("writeQueueNums", 4)
            .field("perm", 6);
        Ok(client.call(create).await.map(drop)?)
    };
    for numbers in [0..2000, 2000..20_000] {
        let count = numbers.end;
        add_topics(&client, numbers).await?;
        // This edit brings every shard up to date.
        retry(async || create(count).await).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let ms = cpu_ms(&broker, count + 1..count + 201, create).await?;
        println!(
            "| Creating a topic beside {}, on three shards | {ms} ms of CPU |",
            rounded(count as f64)
        );
    }
    broker.kill().await
}

async fn reused_key(broker: &Broker, client: &Connection) -> Result<()> {
    let round = async |_| {
        client.send(Outgoing::new("reused", "x").key("one").delay_ms(3_600_000)).await?;
        client.send(Outgoing::new("reused", "x").property("TMINUS_CANCEL_KEY", "one")).await?;
        Ok(())
    };
    for (rounds, is_shown) in [(0..1000, true), (1000..14_000, false), (14_000..15_000, true)] {
        let last = rounded(rounds.end as f64);
        let ms = cpu_ms(broker, rounds, round).await?;
        if is_shown {
            println!("| Sending and cancelling one key, up to round {last} | {ms} ms of CPU |");
        }
    }
    Ok(())
}

/// Sends 1 MiB messages by gRPC on many connections, each of which rests after a refusal.
async fn flood(connections: usize) -> Result<()> {
    let body = &*vec![0u8; 1 << 20].leak();
    let stored = Cell::new(0.0);
    let started = Instant::now();
    let sender = async |_| {
        let channel = Channel::open(&format!("{}:8081", HOSTS[0])).await?;
        while started.elapsed() < Duration::from_secs(3) {
            match channel.send(envelope("flood", body)).await {
                Ok(_) => stored.update(|stored| stored + 1.0),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..connections).map(sender)).await?;
    let rate = rounded(stored.get() / started.elapsed().as_secs_f64());
    println!("| Sends of 1 MiB by gRPC, on {connections} connections | {rate} stored a second |");
    Ok(())
}

pub async fn run() -> Result<()> {
    println!("| Work | Cost |\n|---|---|");
    edits().await?;
    let dir = scratch()?;
    let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
    let client = first_host().await?;
    reused_key(&broker, &client).await?;
    flood(4).await?;
    flood(400).await?;
    add_topics(&client, 0..45_000).await?;
    // The checkpoints of what came before must not count.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let ms = cpu_ms(&broker, 0..20, async |_| scrape().await.map(drop)).await?;
    println!("| A scrape of the metrics, at 45,000 topics | {ms} ms of CPU |");
    broker.kill().await
}
