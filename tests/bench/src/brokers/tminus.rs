//! How Tminus is started.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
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

pub fn command(dir: &Path, host: &str, settings: &str) -> Result<Command> {
    let (file, levels) = (format!("{host}.yaml"), level_table());
    let common = format!("brokerName: {BROKER_NAME}\ndelayLevels: {levels}");
    fs::write(dir.join(&file), format!("{common}\nhost: {host}\ndataDir: {host}\n{settings}"))?;
    let program = env::var("TMINUS").unwrap_or_else(|_| "target/release/tminus".to_owned());
    let mut command = Command::new(fs::canonicalize(&program).context(program)?);
    command.current_dir(dir).args(["serve", "--config", &file]);
    Ok(command)
}
