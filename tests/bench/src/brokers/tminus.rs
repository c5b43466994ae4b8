//! How Tminus is started.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::{BROKER_NAME, Setup, level_table};

/// The load always goes to the first.
pub const HOSTS: [&str; 3] = ["127.0.0.1", "127.0.0.2", "127.0.0.3"];

pub fn commands(setup: Setup, dir: &Path) -> Result<Vec<Command>> {
    match setup {
        Setup::Idle | Setup::Durable | Setup::Grpc => Ok(vec![command(dir, HOSTS[0], "")?]),
        Setup::AsyncFlush => Ok(vec![command(dir, HOSTS[0], "flush: Async")?]),
        Setup::ThreeReplicas => HOSTS.iter().map(|host| replica(dir, host, HOSTS)).collect(),
    }
}

/// The first of `peers` leads.
pub fn replica(dir: &Path, host: &str, peers: [&str; 3]) -> Result<Command> {
    fs::write(dir.join("secret"), "only for this benchmark")?;
    let peers = peers.map(|peer| format!("{peer}:10912")).join(",");
    let section = format!("address: '{host}:10912', peers: '{peers}', secretFile: secret");
    command(dir, host, &format!("replication: {{{section}}}"))
}

/// Three shards of one replica each.
pub fn shards(dir: &Path) -> Result<Vec<Command>> {
    let name = |at| if at == 0 { BROKER_NAME.to_owned() } else { format!("shard-{at}") };
    let line = |(at, host)| {
        format!("- {{name: {}, address: '{host}:10911', peerAddress: '{host}:10912'}}\n", name(at))
    };
    fs::write(dir.join("shards"), HOSTS.iter().enumerate().map(line).collect::<String>())?;
    fs::write(dir.join("secret"), "only for this benchmark")?;
    let shard = |(at, host): (usize, &&str)| {
        let section = format!("address: '{host}:10912', peers: '{host}:10912', secretFile: secret");
        named_command(
            dir,
            host,
            &name(at),
            &format!("shardsFile: shards\nreplication: {{{section}}}"),
        )
    };
    HOSTS.iter().enumerate().map(shard).collect()
}

/// The first host's metrics.
pub async fn scrape() -> Result<String> {
    let mut socket = TcpStream::connect((HOSTS[0], 8080)).await?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    let mut text = String::new();
    socket.read_to_string(&mut text).await?;
    Ok(text)
}

/// The value of one of the first host's metrics, which has no labels.
pub async fn metric(name: &str) -> Result<f64> {
    let text = scrape().await?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("the broker has no metric {name}"))?.parse()?)
}

pub fn command(dir: &Path, host: &str, settings: &str) -> Result<Command> {
    named_command(dir, host, BROKER_NAME, settings)
}

fn named_command(dir: &Path, host: &str, name: &str, settings: &str) -> Result<Command> {
    let (file, levels) = (format!("{host}.yaml"), level_table());
    let common = format!("brokerName: {name}\ndelayLevels: {levels}");
    fs::write(dir.join(&file), format!("{common}\nhost: {host}\ndataDir: {host}\n{settings}"))?;
    let mut command = program()?;
    command.current_dir(dir).args(["serve", "--config", &file]);
    Ok(command)
}

pub fn program() -> Result<Command> {
    let path = env::var("TMINUS").unwrap_or_else(|_| "target/release/tminus".to_owned());
    Ok(Command::new(fs::canonicalize(&path).context(path)?))
}
