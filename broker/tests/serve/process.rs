//! A `tminus serve` process on free ports, and what the tests do with it again and again.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::json;
use tempfile::TempDir;
use tminus_client::{Connection, Error, Pull, Queue, Received};
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tminus_protocol::status::BrokerStatus;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr};
use tokio::sync::mpsc;

/// Only a broken test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);
pub const ORDERS: Queue = Queue { topic: "orders", number: 0 };

pub const SECRET_KEY: &str = "correct horse";

/// Brokers that must know each other's ports beforehand get a loopback address of their own.
pub fn own_host() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new(config: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        std::fs::write(folder.path("tminus.yaml"), config).unwrap();
        folder
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Writes a new certificate for the name `broker`, and its key. Gives the certificate.
    pub fn certify(&self) -> String {
        let made = rcgen::generate_simple_self_signed(["broker".to_owned()]).unwrap();
        self.write(
            "tls.key",
            format!("\u{feff}{}", made.signing_key.serialize_pem().replace('\n', "\r\n")),
        );
        self.write("tls.crt", made.cert.pem());
        made.cert.pem()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, flags: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_tminus"));
        command.args(
            "serve --config tminus.yaml --namesrv-port 0 --grpc-port 0 --http-port 0".split(' '),
        );
        if !std::fs::read_to_string(self.path("tminus.yaml")).unwrap().contains("\nbrokerPort:") {
            command.args(["--broker-port", "0"]);
        }
        command
            .args(flags)
            .current_dir(self.0.path())
            .env_remove("RUST_LOG")
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    /// What the program prints when it refuses to start.
    pub async fn refusal(&self, flags: &[&str]) -> String {
        let output = soon(self.command(flags).output()).await.unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs another command of the program here. An error is what it printed.
    pub async fn run(&self, arguments: &str) -> Result<String, String> {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_tminus"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env("TMINUS_SECRET_KEY", SECRET_KEY);
        let output = soon(command.output()).await.unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    pub fn spawn(&self) -> Starting {
        self.spawn_with(&[])
    }

    pub fn spawn_with(&self, flags: &[&str]) -> Starting {
        let mut child = self.command(flags).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        Starting { child, output: Output { lines, text: String::new() } }
    }

    pub async fn start(&self) -> Broker {
        self.spawn().ready().await
    }
}

pub struct Starting {
    child: Child,
    pub output: Output,
}

impl Starting {
    pub async fn stop(mut self) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), Signal::TERM)
            .unwrap();
        assert!(soon(self.child.wait()).await.unwrap().success());
    }

    pub async fn ready(self) -> Broker {
        let Self { child, mut output } = self;
        let ready = output.wait_for(" ready ").await;
        let address_of =
            |key| ready.split(' ').find_map(|word| word.strip_prefix(key)).unwrap().to_owned();
        let (name_server, address, http) =
            (address_of("namesrv="), address_of("broker="), address_of("http="));
        let client = Connection::open(&address).await.unwrap();
        Broker { child, output, client, name_server, address, http, grpc: address_of("grpc=") }
    }
}

pub struct Output {
    lines: Lines<BufReader<ChildStderr>>,
    pub text: String,
}

impl Output {
    pub async fn wait_for(&mut self, part: &str) -> String {
        loop {
            let line = soon(self.lines.next_line()).await.unwrap();
            let line =
                line.unwrap_or_else(|| panic!("the broker ended without {part:?}:\n{}", self.text));
            self.text += &format!("{line}\n");
            if line.contains(part) {
                return line;
            }
        }
    }
}

pub struct Broker {
    child: Child,
    pub output: Output,
    pub client: Connection,
    pub name_server: String,
    pub address: String,
    pub http: String,
    pub grpc: String,
}

impl Broker {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns once none of its threads runs.
    pub fn freeze(&self) {
        self.send_signal(Signal::STOP);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), stopped).unwrap();
    }

    pub async fn signal(&mut self, signal: Signal) -> ExitStatus {
        self.send_signal(signal);
        self.ended().await
    }

    pub async fn ended(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }

    pub async fn stop(mut self) {
        assert!(self.signal(Signal::TERM).await.success());
    }

    pub async fn status(&self) -> BrokerStatus {
        serde_json::from_str(self.get("/status").await.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub async fn get(&self, path: &str) -> String {
        self.get_as(path, "").await
    }

    pub async fn get_as(&self, path: &str, authorization: &str) -> String {
        let mut socket = TcpStream::connect(&self.http).await.unwrap();
        socket
            .write_all(
                format!("GET {path} HTTP/1.0\r\nAuthorization: {authorization}\r\n\r\n").as_bytes(),
            )
            .await
            .unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    /// Waits until a queue has `count` messages, and gives all that it has.
    pub async fn receive(&self, queue: Queue<'_>, count: usize) -> Vec<Received> {
        let mut all = Vec::new();
        soon(async {
            loop {
                let hold = if all.len() < count { Duration::from_secs(15) } else { Duration::ZERO };
                let pull = Pull {
                    hold,
                    max_messages: 1000,
                    ..Pull::new("reader", queue, all.len() as u64)
                };
                let messages = self.client.pull(pull).await.unwrap().messages;
                if messages.is_empty() && hold.is_zero() {
                    break;
                }
                all.extend(messages);
            }
        })
        .await;
        all
    }

    /// A connection that has joined the group `shop`, and the requests that the broker sends it.
    pub async fn consumer(
        &self,
        client: &str,
        tags: &str,
        version: i32,
    ) -> (Connection, mpsc::Receiver<Command>) {
        let (connection, inbox) = Connection::open_serving(&self.address).await.unwrap();
        let subscription =
            json!({"topic": "orders", "subString": tags, "expressionType": "TAG", "subVersion": 1});
        let group = json!({"groupName": "shop", "messageModel": "CLUSTERING", "subscriptionDataSet": [subscription]});
        let body = json!({"clientID": client, "consumerDataSet": [group], "producerDataSet": null});
        let heartbeat = Command { version, ..Command::request(request::HEART_BEAT) };
        connection.call(heartbeat.body(body.to_string())).await.unwrap();
        (connection, inbox)
    }
}

pub fn bodies(messages: &[Received]) -> Vec<&str> {
    messages.iter().map(|message| str::from_utf8(&message.body).unwrap()).collect()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, expected: i32, part: &str) {
    let is_match = matches!(&result, Err(Error::Refused { code, remark }) if *code == expected && remark.contains(part));
    assert!(is_match, "wanted {expected} with {part:?}, got {result:?}");
}
