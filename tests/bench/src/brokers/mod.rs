//! A running broker, and what its processes use.

pub mod apache;
pub mod bare;
pub mod nats;
pub mod tminus;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tminus_client::{Connection, Outgoing};
use tokio::process::{Child, Command};

pub const NAME_SERVER: &str = "127.0.0.1:9876";
pub const BROKER_NAME: &str = "broker-a";
/// As many levels as the default table has, but closer, so that a case waits no longer than it must.
pub const LEVEL_SECONDS: [u64; 18] =
    [1, 2, 3, 4, 6, 8, 10, 13, 16, 19, 22, 26, 30, 40, 60, 120, 300, 900];
const START_LIMIT: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Tminus,
    Apache,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// Durable, and never put under load.
    Idle,
    Durable,
    AsyncFlush,
    ThreeReplicas,
    /// Durable. For Apache, its proxy in local mode, which holds the broker.
    Grpc,
}

/// Under `target`, since the temporary folder may be in memory, where a sync costs nothing.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in("bench-", fs::canonicalize("target")?)?)
}

/// Dropping it kills its processes.
pub struct Broker {
    replicas: Vec<Child>,
    /// Apache's. Its CPU and memory are not counted.
    name_server: Option<Child>,
    /// From the start of its process to its first acknowledged send.
    pub start_time: Duration,
}

impl Broker {
    pub async fn start(product: Product, setup: Setup, dir: &Path) -> Result<Self> {
        let (name_server, commands) = match product {
            Product::Tminus => (None, tminus::commands(setup, dir)?),
            Product::Apache => {
                (Some(apache::name_server(dir).await?), apache::commands(setup, dir)?)
            }
        };
        Self::run(name_server, commands, dir).await
    }

    /// Starts Tminus's processes, with settings of the caller's.
    pub async fn of(commands: Vec<Command>, dir: &Path) -> Result<Self> {
        Self::run(None, commands, dir).await
    }

    async fn run(name_server: Option<Child>, commands: Vec<Command>, dir: &Path) -> Result<Self> {
        let (log, started) = (dir.join("broker.log"), Instant::now());
        let replicas = commands.into_iter().map(|it| spawn(it, &log)).collect::<Result<_>>()?;
        let first_send =
            async || Ok(connect().await?.send(Outgoing::new("first", "first")).await?);
        retry(first_send).await.with_context(|| fs::read_to_string(log).unwrap_or_default())?;
        Ok(Self { replicas, name_server, start_time: started.elapsed() })
    }

    /// With SIGKILL.
    pub async fn kill(mut self) -> Result<()> {
        for process in self.name_server.iter_mut().chain(&mut self.replicas) {
            process.kill().await?;
        }
        Ok(())
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.replicas.iter().filter_map(Child::id)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut pids = self.pids().filter_map(|pid| Pid::from_raw(pid as i32));
        Ok(pids.try_for_each(|pid| kill_process(pid, signal))?)
    }

    pub fn cpu(&self) -> Result<Duration> {
        self.pids().map(cpu).sum()
    }

    pub fn written_bytes(&self) -> Result<u64> {
        self.pids().map(written_bytes).sum()
    }

    pub fn anonymous_mib(&self) -> Result<f64> {
        self.pids().map(anonymous_mib).sum()
    }
}

/// User and system time so far.
pub fn cpu(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

/// What a process has had the kernel write to the disk.
pub fn written_bytes(pid: u32) -> Result<u64> {
    let io = fs::read_to_string(format!("/proc/{pid}/io"))?;
    let line = io.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(line.context("the kernel does not count written bytes")?.parse()?)
}

/// Drops a folder's files from the page cache, and gives their size. No process may have them mapped.
pub fn evict(path: &Path) -> Result<u64> {
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| evict(&entry?.path())).sum();
    }
    let file = File::open(path)?;
    file.sync_all()?;
    fadvise(&file, 0, None, Advice::DontNeed)?;
    Ok(file.metadata()?.len())
}

pub fn anonymous_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kib: f64 = line.context("the broker has ended")?.trim_end_matches("kB").trim().parse()?;
    Ok(kib / 1024.0)
}

fn level_table() -> String {
    LEVEL_SECONDS.map(|seconds| format!("{seconds}s")).join(" ")
}

/// Of the broker that the name server gives for sends.
pub async fn address() -> Result<String> {
    let brokers = Connection::open(NAME_SERVER).await?.cluster().await?.broker_addr_table;
    let leader = brokers.values().find_map(|broker| broker.broker_addrs.get(&0));
    Ok(leader.context("the name server lists no broker")?.to_string())
}

pub async fn connect() -> Result<Connection> {
    Ok(Connection::open(&address().await?).await?)
}

pub fn spawn(mut command: Command, log: &Path) -> Result<Child> {
    let log = File::options().create(true).append(true).open(log)?;
    command.stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
    command.spawn().with_context(|| format!("cannot run {:?}", command.as_std().get_program()))
}

/// Tries less often as time passes, so that it takes little CPU from a slow start.
pub async fn retry<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > START_LIMIT => bail!("gave up: {error:#}"),
            Err(_) => tokio::time::sleep(started.elapsed() / 100).await,
        }
    }
}
