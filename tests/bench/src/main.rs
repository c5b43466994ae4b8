//! Benchmarks. Start them with `make bench`; docs/performance.md gives the method.

mod compare;
mod load;
mod process;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Benchmark {
    /// Tminus and Apache RocketMQ in turn, under the same load
    Compare {
        /// Tminus alone, briefly
        #[arg(long)]
        quick: bool,
    },
}

/// One thread, so that the load generator leaves the broker as much of the machine as it can.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Compare { quick } => compare::run(quick).await,
    }
}
