//! A program that runs a stock client. Each line of its input is a JSON command, answered by one
//! line that holds `reply` or `error`. Lines that hold anything else are news, and come at any time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::TIMEOUT;

pub struct Driver<News> {
    process: Child,
    replies: Mutex<mpsc::Receiver<Result<Value, String>>>,
    pub news: Arc<Mutex<Vec<News>>>,
}

impl<News: DeserializeOwned + Send + 'static> Driver<News> {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let output = BufReader::new(process.stdout.take().unwrap());
        let ((reply, replies), news) = (mpsc::channel(), Arc::<Mutex<Vec<News>>>::default());
        let heard = news.clone();
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let value: Value = serde_json::from_str(&line).unwrap_or_default();
                match (value.get("reply"), value["error"].as_str()) {
                    (Some(value), _) => drop(reply.send(Ok(value.clone()))),
                    (_, Some(error)) => drop(reply.send(Err(error.to_owned()))),
                    _ => match News::deserialize(value) {
                        Ok(item) => heard.lock().unwrap().push(item),
                        Err(_) => eprintln!("driver: {line:.500}"),
                    },
                }
            }
        });
        Self { process, replies: Mutex::new(replies), news }
    }

    pub fn exchange(&self, command: &Value) -> Result<Value, String> {
        let replies = self.replies.lock().unwrap();
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
        let reply = replies.recv_timeout(TIMEOUT);
        reply.unwrap_or_else(|cause| panic!("the driver did not answer {command}: {cause}"))
    }
}

impl<News> Drop for Driver<News> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
