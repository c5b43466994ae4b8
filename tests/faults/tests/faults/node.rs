//! A broker's process, and what it uses.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tminus_client::Connection;
use tminus_drivers::{TIMEOUT, repository};
use tokio::time::{Instant, sleep, timeout};

use crate::limit::ControlGroup;

#[track_caller]
pub fn run(line: &str) {
    assert!(std::env::var_os("TMINUS_ISOLATED").is_some(), "run this through `make test-faults`");
    let mut words = line.split(' ');
    assert!(Command::new(words.next().unwrap()).args(words).status().unwrap().success(), "{line}");
}

/// On a real disk, since the temporary folder may be in memory.
pub fn scratch() -> TempDir {
    run("true");
    TempDir::with_prefix_in("faults-", repository().join("target").canonicalize().unwrap()).unwrap()
}

pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(seen) = look().await {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

pub async fn connect(host: &str) -> Option<Connection> {
    let opened = timeout(Duration::from_secs(1), Connection::open(&format!("{host}:10911"))).await;
    Some(opened.ok()?.ok()?.with_timeout(Duration::from_secs(5)))
}

pub struct Node {
    pub host: String,
    pub data: PathBuf,
    pub program: String,
    /// A command that runs the rest of its line in place of itself.
    pub prefix: Vec<String>,
    /// It is removed after the process has ended.
    pub control_group: Option<ControlGroup>,
    folder: TempDir,
    child: Option<Child>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub anonymous_mib: u64,
    pub descriptors: u64,
    pub disk_mib: u64,
}

impl Node {
    /// It is not running yet.
    pub fn new(host: &str, data: Option<&Path>, prefix: &[&str], settings: &str) -> Self {
        let folder = scratch();
        let data = data.unwrap_or(folder.path()).join("data");
        fs::write(
            folder.path().join("config"),
            format!("host: {host}\ndataDir: {data:?}\n{settings}\n"),
        )
        .unwrap();
        fs::write(folder.path().join("secret"), "only for these tests").unwrap();
        let prefix = prefix.iter().map(|it| it.to_string()).collect();
        let program = std::env::var("TMINUS").unwrap();
        Self {
            host: host.to_owned(),
            data,
            program,
            prefix,
            control_group: None,
            folder,
            child: None,
        }
    }

    pub fn spawn(&mut self) {
        let log =
            File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut command = Command::new("env");
        command.args(&self.prefix).arg(&self.program).args(["serve", "--config", "config"]);
        self.child = Some(command.current_dir(&self.folder).stderr(log).spawn().unwrap());
    }

    pub async fn ready(&mut self) -> Connection {
        until("the broker", async || {
            assert_eq!(self.exit(), None, "{} exited", self.host);
            connect(&self.host).await
        })
        .await
    }

    pub async fn start(&mut self) -> Connection {
        self.spawn();
        self.ready().await
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().unwrap()
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    pub async fn stop(&mut self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::TERM).unwrap();
        assert!(until("the broker to stop", async || self.exit()).await.success());
    }

    /// All that a command of the program prints, when it is run in this broker's folder.
    pub fn offline_command(&self, arguments: &str) -> String {
        let mut command = Command::new(&self.program);
        let output = command.args(arguments.split(' ')).current_dir(&self.folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// The same for a command that calls the running broker.
    pub fn command(&self, arguments: &str) -> String {
        self.offline_command(&format!("{arguments} -n {}:9876", self.host))
    }

    pub fn get(&self, path: &str) -> String {
        let (mut socket, mut text) =
            (TcpStream::connect((&*self.host, 8080)).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut text).unwrap();
        text
    }

    /// User and system time so far.
    pub fn cpu(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.as_ref().unwrap().id()))
            .unwrap();
        let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * ticks.map(|it| it.parse::<u64>().unwrap()).sum::<u64>())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub fn anonymous_mib(&self) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.child.as_ref().unwrap().id()))
                .unwrap();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
        kib.expect("the broker has ended").parse::<u64>().unwrap() >> 10
    }

    pub fn usage(&self) -> Usage {
        let descriptors =
            fs::read_dir(format!("/proc/{}/fd", self.child.as_ref().unwrap().id())).unwrap();
        Usage {
            anonymous_mib: self.anonymous_mib(),
            descriptors: descriptors.count() as u64,
            disk_mib: size(&self.data) >> 20,
        }
    }
}

/// Starts three replicas, at the first hosts of a loopback network. The first leads.
pub fn trio(network: &str, data: [Option<&Path>; 3], settings: &str) -> [Node; 3] {
    trio_of(network, data, settings, &std::env::var("TMINUS").unwrap())
}

pub fn trio_of(
    network: &str,
    data: [Option<&Path>; 3],
    settings: &str,
    program: &str,
) -> [Node; 3] {
    let hosts = [1, 2, 3].map(|at| format!("{network}.{at}"));
    let peers = hosts.each_ref().map(|host| format!("{host}:10912")).join(",");
    std::array::from_fn(|at| {
        let replication =
            format!("{{address: '{}:10912', peers: '{peers}', secretFile: secret}}", hosts[at]);
        let mut node = Node::new(
            &hosts[at],
            data[at],
            &[],
            &format!("{settings}\nreplication: {replication}"),
        );
        node.program = program.to_owned();
        node.spawn();
        node
    })
}

/// Files can go while it looks.
fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |it| it.len()),
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines());
            eprintln!(
                "the log of {}:\n{}",
                self.host,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
