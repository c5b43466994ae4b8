//! What relocation costs: traffic makes laps of a disk that is a quarter full of live data.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use crate::brokers::tminus::{HOSTS, command, metric};
use crate::brokers::{connect, retry, scratch, spawn, written_bytes};
use crate::cases::delays::{Kind, lateness};
use crate::load::{self, Delay, Messages, PARALLEL, Pace, QUEUES, Reader, Shape, Topics, Until};

const MESSAGES: Messages = Messages { body_bytes: 1024, delay: Delay::None };
const MONTH: Duration = Duration::from_secs(30 * 86_400);
/// The live data is sent in this many pieces, until the broker says that it is a quarter.
const PIECES: u64 = 32;

#[derive(Args)]
pub struct Plan {
    /// `storage.size`, in MiB
    #[arg(long, default_value_t = 1024)]
    size_mib: u64,
    /// Messages of traffic a second
    #[arg(long, default_value_t = 20_000)]
    rate: u64,
    /// How often the measured traffic's bodies would fill the disk
    #[arg(long, default_value_t = 2)]
    laps: u64,
    /// Leave out the run whose live data is unread messages
    #[arg(long)]
    only_timers: bool,
}

async fn relocated_bytes() -> Result<f64> {
    metric("tminus_relocated_bytes_total").await
}

/// Gives the longest that a send took.
async fn traffic(count: u64, rate: u64) -> Result<Duration> {
    let topics = Topics::create(QUEUES).await?;
    let (reader, sends) = (Reader::open(&topics).await?, RefCell::new(None));
    let shape = Shape { connections: 4, pace: Pace::Rate(rate) };
    let send = async {
        sends.replace(Some(load::send(&topics, MESSAGES, shape, Until::Count(count)).await?));
        anyhow::Ok(())
    };
    tokio::try_join!(send, reader.read(count, |_, _| {}))?;
    Ok(Duration::from_micros(sends.into_inner().map_or(0, |it| it.latency_us.max())))
}

pub async fn run(&Plan { size_mib, rate, laps, only_timers }: &Plan) -> Result<()> {
    println!(
        "| A quarter of the disk is | Bytes written for each byte sent | Of those, relocated | Lateness p99 | Slowest send |"
    );
    println!("|---|---|---|---|---|");
    let (size_bytes, body_bytes) = (size_mib << 20, MESSAGES.body_bytes as u64);
    let runs = [("Unread messages", Delay::None), ("30-day timers", Delay::After(MONTH))];
    for (name, delay) in runs.into_iter().skip(only_timers.into()) {
        let dir = scratch()?;
        let command = command(dir.path(), HOSTS[0], &format!("storage: {{size: {size_mib}Mi}}"))?;
        let mut broker = spawn(command, &dir.path().join("log"))?;
        let (pid, client) = (broker.id().context("the broker has ended")?, retry(connect).await?);

        let (live, piece) = (Topics::create(QUEUES).await?, size_bytes / 4 / PIECES / body_bytes);
        let live_bytes = async || anyhow::Ok(client.overview().await?.lead.disk.live_bytes);
        while let before = live_bytes().await?
            && before < Some(size_bytes / 4)
        {
            load::send(&live, Messages { delay, ..MESSAGES }, PARALLEL, Until::Count(piece))
                .await?;
            retry(async || (live_bytes().await? > before).then_some(()).context("no census"))
                .await?;
        }
        // Until the disk has filled once, nothing is relocated.
        traffic(size_bytes / body_bytes, rate).await?;

        let (count, before) = (laps * size_bytes / body_bytes, written_bytes(pid)?);
        let (mut request, relocated) = (Vec::new(), relocated_bytes().await?);
        MESSAGES.encode(live.queue(0), count, load::now().as_millis() as u64, &mut request)?;
        let sent_bytes = (count * request.len() as u64) as f64;
        eprintln!("a request has {} bytes", request.len());
        let run = Duration::from_secs(count / rate);
        let (slowest, late) = tokio::try_join!(traffic(count, rate), lateness(Kind::Timer, run))?;
        println!(
            "| {name} | {:.2} | {:.2} | {:.1} ms | {} ms |",
            (written_bytes(pid)? - before) as f64 / sent_bytes,
            (relocated_bytes().await? - relocated) / sent_bytes,
            late.iter().find(|(name, _)| name == "p99").context("no p99")?.1,
            slowest.as_millis(),
        );
        broker.kill().await?;
    }
    Ok(())
}
