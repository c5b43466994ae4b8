//! Tminus beside the bare server, which is the ceiling, and beside NATS's message schedules.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::net::TcpStream;

use crate::brokers::{Broker, Product, Setup, bare, cpu, nats, retry, scratch, spawn};
use crate::cases::measure_sends;
use crate::load::{self, Delay, Messages, PARALLEL, QUEUES, SMALL, Topics, Until};
use crate::report::rounded;

const RUN: Duration = Duration::from_secs(5);
const REPEATS: usize = 3;
const LARGE: Messages = Messages { body_bytes: 1024, ..SMALL };
const TIMERS: Messages = Messages { delay: Delay::After(Duration::from_secs(1800)), ..SMALL };

#[derive(Clone, Copy)]
enum Run {
    Bare(Messages),
    Tminus(Messages),
    Nats { syncs_always: bool },
}

/// Each row's title and run, and the row of the bare server that it is compared with.
const ROWS: [(&str, Run, usize); 7] = [
    ("The bare server, 128 bytes", Run::Bare(SMALL), 0),
    ("Tminus, 128 bytes", Run::Tminus(SMALL), 0),
    ("Tminus, timers", Run::Tminus(TIMERS), 0),
    ("NATS, timers, not synced, as by default", Run::Nats { syncs_always: false }, 0),
    ("NATS, timers, `sync_interval: always`", Run::Nats { syncs_always: true }, 0),
    ("The bare server, 1 KiB", Run::Bare(LARGE), 5),
    ("Tminus, 1 KiB", Run::Tminus(LARGE), 5),
];

/// One run's sends a second, and the server's CPU for each in microseconds.
async fn measure(run: Run) -> Result<[f64; 2]> {
    let dir = scratch()?;
    let command = match run {
        Run::Tminus(messages) => {
            let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
            let topics = Topics::create(QUEUES).await?;
            let cost = measure_sends(&broker, &topics, messages, PARALLEL, RUN).await?;
            broker.kill().await?;
            return Ok([cost.rate, cost.broker_us]);
        }
        Run::Bare(_) => bare::command(dir.path())?,
        Run::Nats { syncs_always } => nats::command(dir.path(), syncs_always)?,
    };
    let mut server = spawn(command, &dir.path().join("server.log"))?;
    let pid = server.id().context("the server has ended")?;
    match run {
        Run::Bare(_) => {
            retry(async || Ok(TcpStream::connect(bare::ADDRESS).await.map(drop)?)).await?
        }
        _ => retry(nats::create_stream).await?,
    }
    let cpu_before = cpu(pid)?;
    let started = Instant::now();
    let count = match run {
        Run::Bare(messages) => {
            let topics = Topics { names: vec!["bench-000".to_owned()], queues: QUEUES };
            let encode = |number, born_ms, out: &mut _| {
                messages.encode(topics.queue(number), number, born_ms, out)
            };
            load::send_to(bare::ADDRESS, &encode, PARALLEL, Until::Elapsed(RUN)).await?.count
        }
        _ => nats::send_timers(SMALL.body_bytes, RUN).await?,
    } as f64;
    let rate = count / started.elapsed().as_secs_f64();
    let cpu_us = (cpu(pid)? - cpu_before).as_secs_f64() * 1e6 / count;
    server.kill().await?;
    Ok([rate, cpu_us])
}

pub async fn run() -> Result<()> {
    // The rows take turns, so that a noisy minute does not spoil every run of one.
    let mut runs = ROWS.map(|_| Vec::new());
    for _ in 0..REPEATS {
        for ((_, run, _), figures) in ROWS.iter().zip(&mut runs) {
            figures.push(measure(*run).await?);
        }
    }
    let median = |row: usize, figure: usize| {
        let mut values = Vec::from_iter(runs[row].iter().map(|figures| figures[figure]));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    println!(
        "| Median of {REPEATS} | Sends a second | Share of the bare server's | CPU for each, µs |"
    );
    println!("|---|---|---|---|");
    for (row, (title, _, bare_row)) in ROWS.into_iter().enumerate() {
        let percent = 100.0 * median(row, 0) / median(bare_row, 0);
        let [rate, cpu_us] = [0, 1].map(|figure| rounded(median(row, figure)));
        println!("| {title} | {rate} | {percent:.0}% | {cpu_us} |");
    }
    Ok(())
}
