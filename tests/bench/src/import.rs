//! The rates of `tminus pending import`, `tminus pending export` and `tminus send --lines`, beside that of timer sends.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::brokers::tminus::{HOSTS, command, program};
use crate::brokers::{Broker, NAME_SERVER, connect, scratch};
use crate::load::{self, Delay, Messages, PARALLEL, QUEUES, SMALL, Topics, Until};
use crate::report::rounded;

const TIMERS: Messages = Messages { delay: Delay::After(Duration::from_secs(7200)), ..SMALL };

async fn start(dir: &Path) -> Result<Broker> {
    Broker::of(vec![command(dir, HOSTS[0], "")?], dir).await
}

/// Runs a command of the program, and returns how long it took.
async fn time(arguments: &str, input: &Path, output: &Path) -> Result<Duration> {
    let mut command = program()?;
    command.args(arguments.split(' ')).args(["--namesrv", NAME_SERVER]).kill_on_drop(true);
    let began = Instant::now();
    let status = command.stdin(File::open(input)?).stdout(File::create(output)?).status().await?;
    ensure!(status.success(), "tminus {arguments} failed");
    Ok(began.elapsed())
}

async fn check_pending(count: u64) -> Result<()> {
    let counts = connect().await?.count_pending().await?;
    let pending: u64 = counts.topics.values().map(|count| count.pending).sum();
    ensure!(pending == count, "{pending} messages are pending, and not {count}");
    Ok(())
}

/// Sends timers to one broker, and carries them over to another.
pub async fn run(count: u64) -> Result<()> {
    let (old, new) = (scratch()?, scratch()?);
    let (lines, nothing) = (old.path().join("lines"), Path::new("/dev/null"));
    let broker = start(old.path()).await?;
    let topics = Topics::create(QUEUES).await?;
    let topic = &topics.names[0];
    let sends = load::send(&topics, TIMERS, PARALLEL, Until::Count(count)).await?.elapsed;
    let row = |title: &str, elapsed: Duration| {
        let rate = rounded(count as f64 / elapsed.as_secs_f64());
        println!("| {title} | {rate} | {:.0}% |", 100.0 * sends.div_duration_f64(elapsed));
    };
    println!(
        "| {} timers | A second | Of the rate of sends |\n|---|---|---|",
        rounded(count as f64)
    );
    row("Sent", sends);
    row("Exported", time(&format!("pending export {topic}"), nothing, &lines).await?);
    broker.kill().await?;

    let broker = start(new.path()).await?;
    for title in ["Imported", "Imported again"] {
        row(title, time(&format!("pending import {topic} -"), &lines, nothing).await?);
        check_pending(count).await?;
    }
    std::fs::write(&lines, format!("{}\n", "x".repeat(TIMERS.body_bytes)).repeat(count as usize))?;
    let send_lines = format!("send {topic} --lines --delay 2h");
    row("Sent by `send --lines`", time(&send_lines, &lines, nothing).await?);
    check_pending(2 * count).await?;
    broker.kill().await
}
