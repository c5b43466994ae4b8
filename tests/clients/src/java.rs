//! The stock Java clients, through the driver in tests/clients/java.

use std::collections::{BTreeMap, BTreeSet};

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::driver::Driver;
use crate::{repository, wait_for};

/// Making a client fails so, before it has done anything, if a network interface goes while the
/// client lists them. On the cluster's node one goes with each pod.
const INTERFACE_VANISHED: &str = "InetAddress.getHostAddress()";
/// For the same cause a first connection can fail, with only the client's log to show it.
const CONNECTION_FAILED: &str = "RemotingConnectException";
const INTERFACE_VANISHED_IN_LOG: &str = "No such device";
const ATTEMPTS: usize = 5;

/// Times are milliseconds since the epoch. Clients and brokers share this machine's clock.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    pub body: String,
    pub id: String,
    pub sent_at: u64,
    pub acked_at: u64,
}

/// One call of a consumer's listener.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Received {
    pub client: String,
    pub topic: String,
    pub body: String,
    pub id: String,
    pub queue: u32,
    pub offset: u64,
    pub retries: u32,
    /// When it entered its queue.
    pub stored_at: u64,
    pub received_at: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum News {
    Received(Received),
    Acked(Sent),
}

/// A JVM for the classes in tests/clients/java, with the jars that the file `classpath` lists. The clients
/// write their logs under `home`.
pub fn command(classpath: &str, home: &Path) -> Command {
    let target = repository().join("tests/clients/java/target");
    let jars = std::fs::read_to_string(target.join(classpath)).expect("run `make java-driver`");
    let mut command = Command::new("java");
    command
        .args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
        .args(["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"])
        .arg(format!("-Duser.home={}", home.display()))
        .args(["-cp", &format!("{}/classes:{jars}", target.display())]);
    command
}

pub struct Java {
    driver: Driver<News>,
    home: tempfile::TempDir,
}

impl Java {
    pub fn start(name_server: &str) -> Self {
        Self::with_encoding(name_server, "JSON")
    }

    /// `encoding` is that of request headers: `JSON`, or `ROCKETMQ` for binary.
    pub fn with_encoding(name_server: &str, encoding: &str) -> Self {
        Self::with_properties(name_server, encoding, &[])
    }

    /// Each system property is `name=value`.
    pub fn with_properties(name_server: &str, encoding: &str, properties: &[&str]) -> Self {
        let (java, reported) = despite_vanishing_interfaces(|| {
            let java = Self::spawn(name_server, encoding, properties);
            java.driver.exchange(&json!({"do": "encoding"})).map(|reported| (java, reported))
        })
        .unwrap();
        assert_eq!(reported, encoding);
        java
    }

    fn spawn(name_server: &str, encoding: &str, properties: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let driver = Driver::spawn(
            command("classpath", home.path())
                .arg(format!("-Drocketmq.serialize.type={encoding}"))
                // As with the driver's other timeouts, the stock 3 s can pass while a busy node starts pods.
                .arg("-Dcom.rocketmq.remoting.client.connect.timeout=30000")
                .args(properties.iter().map(|property| format!("-D{property}")))
                .args(["dev.tminus.driver.Driver", name_server]),
        );
        Self { driver, home }
    }

    /// Runs one of the commands in Driver.java. The error is the client's exception.
    pub fn try_call<T: DeserializeOwned>(
        &self,
        name: &str,
        mut command: Value,
    ) -> Result<T, String> {
        command["do"] = json!(name);
        let mut reply = despite_vanishing_interfaces(|| self.driver.exchange(&command));
        if reply.as_ref().is_err_and(|error| error.contains(CONNECTION_FAILED))
            && self.log().contains(INTERFACE_VANISHED_IN_LOG)
        {
            reply = self.driver.exchange(&command);
        }
        reply.map(|value| serde_json::from_value(value).unwrap())
    }

    fn log(&self) -> String {
        // The admin tools are on the class path, so the clients follow their logging setup.
        let path = self.home.path().join("logs/rocketmqlogs/tools_default.log");
        std::fs::read_to_string(path).unwrap_or_default()
    }

    #[track_caller]
    pub fn call<T: DeserializeOwned>(&self, name: &str, command: Value) -> T {
        match self.try_call(name, command) {
            Ok(reply) => reply,
            Err(error) => panic!("{name} failed: {error}"),
        }
    }

    /// Sends `prefix-0`, `prefix-1` and so on. Level 0 is no delay.
    #[track_caller]
    pub fn send(&self, topic: &str, prefix: &str, count: usize, level: u32) -> Vec<Sent> {
        let bodies: Vec<_> = (0..count).map(|number| format!("{prefix}-{number}")).collect();
        self.call("send", json!({"topic": topic, "bodies": bodies, "level": level}))
    }

    /// Starts a consumer from the first offset, and returns its client id.
    #[track_caller]
    pub fn consume(&self, group: &str, topic: &str) -> String {
        self.call("consume", json!({"group": group, "topic": topic}))
    }

    pub fn stop(&self, client: &str) {
        self.call::<bool>("stop", json!({"client": client}));
    }

    /// What the background load has had acknowledged.
    pub fn acked(&self) -> Vec<Sent> {
        let news = self.driver.news.lock().unwrap();
        news.iter()
            .filter_map(|it| if let News::Acked(sent) = it { Some(sent.clone()) } else { None })
            .collect()
    }

    pub fn received(&self, client: &str) -> Vec<Received> {
        let news = self.driver.news.lock().unwrap();
        let all = news
            .iter()
            .filter_map(|it| if let News::Received(one) = it { Some(one) } else { None });
        all.filter(|message| message.client == client).cloned().collect()
    }

    /// Waits until `client` has had all of `sent`, and returns all that it has had.
    #[track_caller]
    pub fn receive(&self, client: &str, sent: &[Sent]) -> Vec<Received> {
        let missing = || {
            let had: BTreeSet<_> = self.received(client).into_iter().map(|it| it.body).collect();
            sent.iter().map(|it| &it.body).filter(|body| !had.contains(*body)).collect::<Vec<_>>()
        };
        wait_for("no message to be missing", missing, Vec::is_empty);
        self.received(client)
    }

    /// The offsets that each queue of the topic holds.
    pub fn queues(&self, topic: &str) -> Vec<Range<u64>> {
        self.call("queues", json!({"topic": topic}))
    }

    /// How many messages have ever entered the topic's queues.
    pub fn stored(&self, topic: &str) -> usize {
        self.queues(topic).iter().map(|queue| queue.end as usize).sum()
    }

    /// Waits for `sent`, checks that the topic holds each once and nothing else, and returns the
    /// first receipt of each by body. Only the queues can show that: a consumer may get one
    /// stored message twice. Call it when nothing more is pending.
    #[track_caller]
    pub fn receive_exactly(
        &self,
        client: &str,
        topic: &str,
        sent: &[Sent],
    ) -> BTreeMap<String, Received> {
        let mut by_body = BTreeMap::new();
        for message in self.receive(client, sent) {
            let first = by_body.entry(message.body.clone()).or_insert(message.clone());
            let place = |it: &Received| (it.queue, it.offset);
            assert_eq!(place(first), place(&message), "{} is stored twice", message.body);
        }
        assert_eq!((by_body.len(), self.stored(topic)), (sent.len(), sent.len()));
        by_body
    }

    /// Waits until the broker counts `client` as a member of `group`.
    pub fn await_member(&self, group: &str, topic: &str, client: &str) {
        let members =
            || self.try_call::<Vec<String>>("members", json!({"group": group, "topic": topic}));
        wait_for("the member to join", members, |ids| ids.iter().flatten().any(|id| id == client))
            .unwrap();
    }
}

fn despite_vanishing_interfaces<T>(attempt: impl Fn() -> Result<T, String>) -> Result<T, String> {
    let is_final = |outcome: &Result<T, String>| {
        !outcome.as_ref().is_err_and(|error| error.contains(INTERFACE_VANISHED))
    };
    (1..ATTEMPTS).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)
}

impl Drop for Java {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let troubles = log.lines().filter(|line| {
                ["WARN", "ERROR", "Exception"].iter().any(|word| line.contains(word))
            });
            let troubles = Vec::from_iter(troubles);
            let latest = &troubles[troubles.len().saturating_sub(40)..];
            latest.iter().for_each(|line| eprintln!("java: {line:.300}"));
        }
    }
}

/// Checks that no message entered its queue before `delay_ms` had passed, and that each did so
/// soon enough after it to rule out any other level in the tests' tables.
#[track_caller]
pub fn assert_delay(sent: &[Sent], received: &BTreeMap<String, Received>, delay_ms: u64) {
    assert_delay_across_outage(sent, received, delay_ms, 0);
}

/// The same, for a broker that may have been down until `back_at`.
#[track_caller]
pub fn assert_delay_across_outage(
    sent: &[Sent],
    received: &BTreeMap<String, Received>,
    delay_ms: u64,
    back_at: u64,
) {
    for sent in sent {
        let received = &received[&sent.body];
        let window = sent.sent_at + delay_ms..back_at.max(sent.acked_at + delay_ms) + 5000;
        assert!(
            window.contains(&received.stored_at) && received.received_at >= window.start,
            "expected a delay of {delay_ms} ms between {sent:?} and {received:?}"
        );
    }
}
