//! A process that runs stock clients of one kind. Its arguments are the name server and the
//! milliseconds that a producer rests between sends.
//!
//! It first prints `done KIND`, and then `done NAME` after each of these lines:
//! `produce NAME TOPIC`, `consume NAME TOPIC`, `stop NAME`. A client that has started is connected.
//! At any time it prints `acked NAME TIME BODY`, `failed NAME TIME WHY` or
//! `received NAME TIME BODY QUEUE`. Times are milliseconds since the epoch.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use tminus_drivers::{TIMEOUT, java, repository};

use tminus_cluster_tests::lab;

const REST_MS: u64 = 25;

/// What one producer or consumer has reported.
#[derive(Clone, Default)]
pub struct History {
    /// Times by body.
    pub acked: BTreeMap<u64, u64>,
    pub failed: Vec<String>,
    /// By queue, the time of each body's first receipt.
    pub received: BTreeMap<u64, BTreeMap<u64, u64>>,
}

pub struct Probe {
    /// The client's language and version, as it gives them.
    pub kind: String,
    process: Child,
    done: mpsc::Receiver<String>,
    histories: Arc<Mutex<BTreeMap<String, History>>>,
}

impl Probe {
    /// `classpath` is a list of jars that the Makefile wrote.
    pub fn java(classpath: &str, name_server: &str) -> Self {
        let mut command = java::command(classpath, &lab::folder().join(classpath));
        Self::start(command.arg("dev.tminus.probe.Probe"), name_server)
    }

    pub fn go(name_server: &str) -> Self {
        Self::start(
            &mut Command::new(repository().join("tests/bench/failover/target/go-probe")),
            name_server,
        )
    }

    fn start(command: &mut Command, name_server: &str) -> Self {
        command.args([name_server, &REST_MS.to_string()]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (report, done) = mpsc::channel();
        let histories = Arc::<Mutex<BTreeMap<String, History>>>::default();
        let heard = histories.clone();
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let number = |word: &str| word.parse::<u64>().unwrap();
                let mut all = heard.lock().unwrap();
                match line.split(' ').collect::<Vec<_>>()[..] {
                    ["done", ref rest @ ..] => drop(report.send(rest.join(" "))),
                    ["acked", name, time, body] => {
                        all.entry(name.into())
                            .or_default()
                            .acked
                            .insert(number(body), number(time));
                    }
                    ["failed", name, _, ref why @ ..] => {
                        all.entry(name.into()).or_default().failed.push(why.join(" "));
                    }
                    ["received", name, time, body, queue] => {
                        let queues = &mut all.entry(name.into()).or_default().received;
                        queues
                            .entry(number(queue))
                            .or_default()
                            .entry(number(body))
                            .or_insert(number(time));
                    }
                    _ => eprintln!("probe: {line}"),
                }
            }
        });
        let kind = done.recv_timeout(TIMEOUT).expect("the probe starts");
        Self { kind, process, done, histories }
    }

    pub fn tell(&self, command: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.done.recv_timeout(TIMEOUT).expect("the probe answers");
    }

    pub fn history(&self, name: &str) -> History {
        self.histories.lock().unwrap().get(name).cloned().unwrap_or_default()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
