//! The cases of the comparison. Each runs the same code against either broker.

pub mod delays;
mod grpc;
mod java;
mod sends;
mod warm_up;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::brokers::{Broker, Setup};
use crate::load::{Messages, SMALL};
use crate::report::Figures;
use delays::Kind;

pub use sends::{Cost, PERCENTS, measure_reads, measure_sends};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Case {
    /// Start time and idle memory
    Start,
    /// Durable sends
    Plain,
    /// Durable sends of 1 KiB
    Large,
    /// Durable sends with a delay level
    Level,
    /// Durable sends with a timer
    Timer,
    /// One sender's latency
    Single,
    Read,
    ReleaseLevel,
    ReleaseTimer,
    LateLevel,
    LateTimer,
    /// Latency at fixed shares of the peak, once
    Rates,
    /// The stock Java client, once
    Java,
    /// Sends with asynchronous flush
    Async,
    /// Sends to three replicas
    Replicas,
    /// Sends, and receives with acknowledgement, by gRPC
    Grpc,
}

impl Case {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn setup(self) -> Setup {
        match self {
            Self::Start => Setup::Idle,
            Self::Async => Setup::AsyncFlush,
            Self::Replicas => Setup::ThreeReplicas,
            Self::Grpc => Setup::Grpc,
            _ => Setup::Durable,
        }
    }

    pub fn is_repeated(self) -> bool {
        !matches!(self, Self::Rates | Self::Java)
    }
}

#[derive(clap::Args)]
pub struct Plan {
    /// All, if none is named
    pub cases: Vec<Case>,
    /// The length of a run
    #[arg(long = "seconds", default_value = "5", value_parser = seconds)]
    pub run: Duration,
    #[arg(long, default_value_t = 3)]
    pub repeats: usize,
    /// How many messages a release has
    #[arg(long, default_value_t = 300_000)]
    pub overdue: u64,
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The name and value of each figure of one run.
type Measured = Vec<(String, f64)>;

fn named<const N: usize>(figures: [(&str, f64); N]) -> Measured {
    figures.map(|(name, value)| (name.to_owned(), value)).into()
}

pub struct Bench<'a> {
    pub broker: &'a Broker,
    pub dir: &'a Path,
    pub plan: &'a Plan,
}

impl Bench<'_> {
    pub async fn run(&self, case: Case, earlier: &Figures) -> Result<Measured> {
        // Some cases size their load by the rate of another.
        let rate_of = async |other: Case, messages| match earlier.median(other, "rate") {
            Some(rate) => anyhow::Ok(rate),
            None => Ok(self.flood(messages).await?.rate),
        };
        let delayed =
            |kind: Kind| anyhow::Ok(Messages { delay: kind.past(self.plan.run)?, ..SMALL });
        let release =
            async |other, kind| self.release(kind, rate_of(other, delayed(kind)?).await?).await;
        match case {
            Case::Start => self.idle().await,
            Case::Plain | Case::Async | Case::Replicas => self.throughput(SMALL).await,
            Case::Large => self.throughput(Messages { body_bytes: 1024, ..SMALL }).await,
            Case::Level => self.throughput(delayed(Kind::Level)?).await,
            Case::Timer => self.throughput(delayed(Kind::Timer)?).await,
            Case::Single => self.single().await,
            Case::Read => self.reads().await,
            Case::ReleaseLevel => release(Case::Level, Kind::Level).await,
            Case::ReleaseTimer => release(Case::Timer, Kind::Timer).await,
            Case::LateLevel => delays::lateness(Kind::Level, self.plan.run).await,
            Case::LateTimer => delays::lateness(Kind::Timer, self.plan.run).await,
            Case::Rates => self.rates(rate_of(Case::Plain, SMALL).await?).await,
            Case::Java => self.java().await,
            Case::Grpc => self.grpc(self.plan.run).await,
        }
    }

    async fn idle(&self) -> Result<Measured> {
        tokio::time::sleep(self.plan.run / 2).await;
        let start_ms = self.broker.start_time.as_secs_f64() * 1e3;
        Ok(named([("ms", start_ms), ("mib", self.broker.anonymous_mib()?)]))
    }
}
