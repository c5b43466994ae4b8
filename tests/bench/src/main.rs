//! Benchmarks. Start them with `make bench`; docs/performance.md gives the method.

mod backlog;
mod brokers;
mod cases;
mod compare;
mod firing;
mod growth;
mod import;
mod load;
mod orders;
mod peers;
mod replicas;
mod report;
mod scaling;
mod space;
mod stalls;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cases::Plan;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Benchmark {
    /// Order timeouts, nearly all of which are cancelled
    Orders(orders::Plan),
    /// The memory of schedules, and a fire rate on three shards
    Firing,
    /// Tminus beside the bare server and NATS
    Peers,
    /// How late timers are beside large or many changes
    Stalls,
    /// Costs that must not grow with the broker's age or size
    Growth,
    /// An import, an export and `send --lines`, beside timer sends
    Import {
        #[arg(default_value_t = 1_000_000)]
        count: u64,
    },
    #[command(hide = true)]
    BareServer,
    /// Tminus and Apache RocketMQ in turn, under the same load. Writes to target/bench
    Compare {
        /// Seconds of load that warm each set of JVMs
        #[arg(long, default_value = "75", value_parser = cases::seconds)]
        warm_up: std::time::Duration,
        #[command(flatten)]
        plan: Plan,
    },
    /// Tminus alone, with no warm-up, saving nothing
    Alone(Plan),
    /// Writes the table and the chart again, from the saved figures
    Report,
    /// How Tminus's costs grow with queues and with connections
    Scaling(scaling::Plan),
    /// Three replicas, through the leader and through a follower
    Replicas,
    /// What relocation costs, with a quarter of the disk live
    Space(space::Plan),
    /// Memory, restart time and lateness with many messages pending
    Backlog {
        #[arg(default_values_t = [1_000_000, 10_000_000])]
        sizes: Vec<u64>,
    },
}

async fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Orders(plan) => orders::run(&plan).await,
        Benchmark::Firing => firing::run().await,
        Benchmark::Peers => peers::run().await,
        Benchmark::Stalls => stalls::run().await,
        Benchmark::Growth => growth::run().await,
        Benchmark::Import { count } => import::run(count).await,
        Benchmark::BareServer => brokers::bare::serve(),
        Benchmark::Compare { warm_up, plan } => compare::run(warm_up, &plan).await,
        Benchmark::Alone(plan) => compare::alone(&plan).await,
        Benchmark::Report => report::write(),
        Benchmark::Scaling(plan) => scaling::run(&plan).await,
        Benchmark::Replicas => replicas::run().await,
        Benchmark::Space(plan) => space::run(&plan).await,
        Benchmark::Backlog { sizes } => backlog::run(&sizes).await,
    }
}

/// One thread, so that the load generator leaves the broker as much of the machine as it can.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run kills its brokers and removes their data.
    tokio::select! {
        result = run(Benchmark::parse()) => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
