//! RocketMQ 5's gRPC SDKs, through drivers that all take the same commands:
//!
//! - `send`: `topic`, `body`, and optionally `tag`, `keys`, `properties`, `dueMs`, `group`, and
//!   `transaction`, which is `commit`, `rollback` or `open`. A check commits a body that starts with `yes`.
//! - `recall`: `topic`, `handle`.
//! - `receive`, with a simple consumer: `group`, `topic`, `count`, `invisibleMs`, and optionally `filter` and `sql`.
//! - `ack` and `change`: the `ref` of a received message, and for the second, `ms`.
//! - `resend`, in Python only, where a received message can be sent: its `ref`, and optionally `dueMs`.
//! - `push` starts a push consumer, which fails each body that starts with `fail`. `stop` ends it.
//! - `lite` starts a lite push consumer for `group`, bound to `topic`, and subscribes it to a lite topic.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::driver::Driver;
use crate::{java, repository, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    Node,
    Java,
    Go,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct View {
    pub id: String,
    pub topic: String,
    pub body: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub group: Option<String>,
    pub attempt: u32,
    pub due_ms: Option<u64>,
    pub r#ref: u32,
}

#[derive(Deserialize)]
struct News {
    received: View,
}

pub struct Sdk {
    driver: Driver<News>,
    _home: tempfile::TempDir,
}

impl Sdk {
    /// `user` is an access key and its secret key.
    pub fn start(language: Language, endpoint: &str, user: Option<(&str, &str)>) -> Self {
        let keys = user.map(|(name, secret)| [("ACCESS_KEY", name), ("SECRET_KEY", secret)]);
        Self::spawn(language, endpoint, keys.as_ref().map_or(&[], |keys| keys))
    }

    pub fn in_namespace(language: Language, endpoint: &str, namespace: &str) -> Self {
        Self::spawn(language, endpoint, &[("NAMESPACE", namespace)])
    }

    fn spawn(language: Language, endpoint: &str, variables: &[(&str, &str)]) -> Self {
        let (home, tests) = (tempfile::tempdir().unwrap(), repository().join("tests/clients"));
        let (mut command, script) = match language {
            Language::Python => (
                Command::new(tests.join("python/target/venv/bin/python")),
                Some("python/driver.py"),
            ),
            Language::Node => (Command::new("node"), Some("node/target/driver.js")),
            Language::Java => {
                (java::command("classpath-sdk", home.path()), Some("dev.tminus.sdk.SdkDriver"))
            }
            Language::Go => (Command::new(tests.join("go-sdk/target/driver")), None),
        };
        command.args(script).arg(endpoint).current_dir(tests).env("HOME", home.path());
        command.env("rocketmq.client.logRoot", home.path()).env("no_proxy", "*");
        for proxy in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(proxy);
        }
        command.envs(variables.iter().copied());
        Self { driver: Driver::spawn(&mut command), _home: home }
    }

    /// The error is the SDK's.
    pub fn try_call<T: DeserializeOwned>(
        &self,
        name: &str,
        mut command: Value,
    ) -> Result<T, String> {
        command["do"] = json!(name);
        self.driver.exchange(&command).map(|reply| serde_json::from_value(reply).unwrap())
    }

    #[track_caller]
    pub fn call(&self, name: &str, command: Value) -> Value {
        match self.try_call(name, command) {
            Ok(reply) => reply,
            Err(error) => panic!("{name} failed: {error}"),
        }
    }

    /// Receives until it has `count` messages, or more. `consumer` has the rest of the command.
    #[track_caller]
    pub fn receive(&self, consumer: &Value, count: usize, invisible_ms: u64) -> Vec<View> {
        let (mut command, mut all) = (consumer.clone(), Vec::<View>::new());
        (command["count"], command["invisibleMs"]) = (json!(32), json!(invisible_ms));
        let more = || {
            all.extend(self.try_call::<Vec<View>>("receive", command.clone()).unwrap());
            all.clone()
        };
        wait_for("messages", more, |all| all.len() >= count)
    }

    /// What its push consumers have had from a topic.
    pub fn pushed(&self, topic: &str) -> Vec<View> {
        let news = self.driver.news.lock().unwrap();
        news.iter().map(|it| &it.received).filter(|it| it.topic == topic).cloned().collect()
    }
}
