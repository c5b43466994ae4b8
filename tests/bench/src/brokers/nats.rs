//! NATS's message schedules: starting the server, and sending it timers.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

const ADDRESS: &str = "127.0.0.1:4222";
const CONNECTIONS: usize = 4;
const IN_FLIGHT: u64 = 64;
const STREAM: &str = r#"{"name":"timers","subjects":["timers.>","fired"],"storage":"file","allow_msg_schedules":true}"#;
/// No timer falls due during a run.
const HEADERS: &str =
    "NATS/1.0\r\nNats-Schedule: @at 2099-01-01T00:00:00Z\r\nNats-Schedule-Target: fired\r\n\r\n";

/// By default the server syncs every two minutes, and so acknowledges what a power cut would lose.
pub fn command(dir: &Path, syncs_always: bool) -> Result<Command> {
    let sync = if syncs_always { ", sync_interval: always" } else { "" };
    let settings = format!("listen: \"{ADDRESS}\"\njetstream {{store_dir: nats{sync}}}\n");
    fs::write(dir.join("nats.conf"), settings)?;
    let program = env::var("NATS").unwrap_or_else(|_| "target/nats-server".to_owned());
    let program = fs::canonicalize(&program).with_context(|| format!("make {program}"))?;
    let mut command = Command::new(program);
    command.current_dir(dir).args(["--config", "nats.conf"]);
    Ok(command)
}

struct Client {
    socket: BufReader<TcpStream>,
    inbox: String,
}

impl Client {
    async fn open() -> Result<Self> {
        let mut socket = TcpStream::connect(ADDRESS).await?;
        socket.set_nodelay(true)?;
        let inbox = format!("_INBOX.{}", fastrand::u64(..));
        let greeting =
            format!("CONNECT {{\"verbose\":false,\"headers\":true}}\r\nSUB {inbox} 1\r\n");
        socket.write_all(greeting.as_bytes()).await?;
        Ok(Self { socket: BufReader::with_capacity(64 << 10, socket), inbox })
    }

    /// Waits for the next answer, which must be a success.
    async fn answer(&mut self) -> Result<()> {
        loop {
            let mut line = String::new();
            ensure!(self.socket.read_line(&mut line).await? > 0, "NATS closed a connection");
            match Vec::from_iter(line.split_whitespace())[..] {
                ["MSG", .., size] => {
                    let mut body = vec![0; size.parse::<usize>()? + "\r\n".len()];
                    self.socket.read_exact(&mut body).await?;
                    let body = String::from_utf8(body)?;
                    ensure!(!body.contains(r#""error""#), "NATS refused: {body}");
                    return Ok(());
                }
                ["PING"] => self.socket.write_all(b"PONG\r\n").await?,
                ["INFO", ..] => {}
                _ => bail!("NATS said {line}"),
            }
        }
    }

    /// Sends timers until `end`, each to a subject of its own, and gives their number.
    async fn send_timers(&mut self, body: &str, end: Instant) -> Result<u64> {
        let mut sent = 0;
        let mut answered = 0;
        loop {
            let mut output = Vec::new();
            while sent - answered < IN_FLIGHT && Instant::now() < end {
                let sizes = format_args!("{} {}", HEADERS.len(), HEADERS.len() + body.len());
                let subject = format_args!("timers.order-{:016X}", fastrand::u64(..));
                write!(output, "HPUB {subject} {} {sizes}\r\n{HEADERS}{body}\r\n", self.inbox)?;
                sent += 1;
            }
            if sent == answered {
                return Ok(sent);
            }
            self.socket.write_all(&output).await?;
            // All the answers that have come are taken, so that their successors share a write.
            let first = answered;
            while answered == first || (answered < sent && !self.socket.buffer().is_empty()) {
                self.answer().await?;
                answered += 1;
            }
        }
    }
}

pub async fn create_stream() -> Result<()> {
    let mut client = Client::open().await?;
    let subject = "$JS.API.STREAM.CREATE.timers";
    let request = format!("PUB {subject} {} {}\r\n{STREAM}\r\n", client.inbox, STREAM.len());
    client.socket.write_all(request.as_bytes()).await?;
    tokio::time::timeout(Duration::from_secs(2), client.answer()).await?
}

/// Sends timers for `time`, under the load that the other brokers get. Gives how many were acknowledged.
pub async fn send_timers(body_bytes: usize, time: Duration) -> Result<u64> {
    let body = "x".repeat(body_bytes);
    let end = Instant::now() + time;
    let send = async |_| Client::open().await?.send_timers(&body, end).await;
    Ok(try_join_all((0..CONNECTIONS).map(send)).await?.into_iter().sum())
}
