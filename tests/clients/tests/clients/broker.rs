//! A `tminus serve` process on loopback.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tminus_drivers::{broker_status, wait_for};

pub struct Broker {
    process: Child,
    folder: tempfile::TempDir,
    first_port: u16,
}

impl Broker {
    /// `config` is the configuration file, less its addresses.
    pub fn start(mut config: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let first_port = free_ports();
        config["dataDir"] = json!(folder.path().join("data"));
        config["host"] = json!("127.0.0.1");
        config["namesrvPort"] = json!(first_port);
        config["httpPort"] = json!(first_port + 1);
        config["grpcPort"] = json!(first_port + 3);
        config["brokerPort"] = json!(first_port + 4);
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let mut broker = Self { process: spawn(&folder), folder, first_port };
        broker.await_ready();
        broker
    }

    pub fn name_server(&self) -> String {
        format!("127.0.0.1:{}", self.first_port)
    }

    pub fn grpc(&self) -> String {
        format!("127.0.0.1:{}", self.first_port + 3)
    }

    pub fn http(&self) -> String {
        format!("127.0.0.1:{}", self.first_port + 1)
    }

    pub fn status(&self) -> Value {
        broker_status(&self.http())
    }

    /// A topic's pending messages, as the command line lists them.
    pub fn pending(&self, topic: &str) -> Vec<Value> {
        let mut command = Command::new(std::env::var("TMINUS").unwrap());
        let listed =
            command.args(["pending", "list", topic, "-o", "json", "-n", &self.name_server()]);
        serde_json::from_slice(&listed.output().unwrap().stdout).unwrap()
    }

    /// Sends SIGTERM and checks that the broker exits with 0.
    pub fn terminate(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        let exit =
            wait_for("the broker to exit", || self.process.try_wait().unwrap(), Option::is_some);
        assert_eq!(exit.unwrap().code(), Some(0));
    }

    /// Takes a setting out of the configuration file, for the next start.
    pub fn unset(&self, setting: &str) {
        let path = self.folder.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config.as_object_mut().unwrap().remove(setting);
        fs::write(path, config.to_string()).unwrap();
    }

    pub fn start_again(&mut self) {
        self.process = spawn(&self.folder);
        self.await_ready();
    }

    fn await_ready(&mut self) {
        let status = || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the broker exited");
            TcpStream::connect(self.grpc()).is_ok()
        };
        wait_for("the broker to be ready", status, |is_open| *is_open);
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            eprintln!("the broker's log:\n{log}");
        }
    }
}

fn spawn(folder: &tempfile::TempDir) -> Child {
    let program =
        std::env::var("TMINUS").expect("TMINUS names the broker; run `make test-clients`");
    let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
    let config = folder.path().join("config.json");
    Command::new(program).args(["serve", "--config"]).arg(config).stderr(log).spawn().unwrap()
}

/// The first of five free ports. They are below the range that outgoing connections draw from, so
/// that they stay free across a restart.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let block = || std::process::id() * 32 + TAKEN.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(|| 20_000 + (block() % 2000) as u16 * 5)
        .take(2000)
        .find(|first| {
            (*first..first + 5).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        })
        .expect("five free ports")
}
