//! The code of docs/recipes.md, run as it is printed.

use std::process::Command;

use serde_json::json;
use tminus_drivers::{java, now_ms, repository};

use crate::broker::Broker;

const MINUTE_MS: u64 = 60_000;

/// The page's code blocks in one language, in order.
fn blocks(language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    let blocks = page.split("```").filter_map(|block| block.strip_prefix(language));
    blocks.map(Into::into).collect()
}

/// Runs the recipes, and checks what they leave pending: each message's name, and its delay in minutes.
fn check(broker: &Broker, command: &mut Command) {
    let start_ms = now_ms();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let campaign = Vec::from_iter((0..60).map(|minute| (None, 120 + minute)));
    for (topic, expected) in [
        ("orders", vec![]),
        ("auctions", vec![(Some("auction-7"), 15)]),
        ("reminders", vec![(Some("cart-9"), 60)]),
        ("mail", campaign),
    ] {
        let pending = broker.pending(topic);
        assert_eq!(pending.len(), expected.len(), "{topic}: {pending:?}");
        for (message, (name, minutes)) in pending.iter().zip(expected) {
            // Python gives times in whole seconds.
            let sent_ms = message["dueMs"].as_u64().unwrap() - minutes * MINUTE_MS;
            assert!(
                (start_ms - 1000..=now_ms()).contains(&sent_ms) && message["name"].as_str() == name,
                "{message}"
            );
        }
    }
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn the_java_recipes_do_what_they_say() {
    let (broker, home) = (Broker::start(json!({})), tempfile::tempdir().unwrap());
    let code = blocks("java").concat().replace("localhost:9876", &broker.name_server());
    let program = format!(
        "import org.apache.rocketmq.client.producer.*; import org.apache.rocketmq.common.message.*;
        class Recipes {{ public static void main(String[] args) throws Exception {{ {code} producer.shutdown(); }} }}"
    );
    // The stock 3 s can pass while a JVM warms up on a busy machine.
    let program = program.replace("producer.start();", "producer.setSendMsgTimeout(30_000); producer.setMqClientApiTimeout(30_000); producer.start();");
    let source = home.path().join("Recipes.java");
    std::fs::write(&source, program).unwrap();
    check(&broker, java::command("classpath", home.path()).arg(source));
}

#[test]
#[ignore = "needs Python: make test-clients"]
fn the_python_recipes_do_what_they_say() {
    let (broker, home) = (Broker::start(json!({})), tempfile::tempdir().unwrap());
    let code = blocks("python").concat().replace("127.0.0.1:8081", &broker.grpc());
    let mut python = Command::new(repository().join("tests/clients/python/target/venv/bin/python"));
    // The SDK's threads would keep the process alive.
    python.args(["-c", &format!("{code}\nimport os; os._exit(0)")]);
    check(&broker, python.env_clear().env("HOME", home.path()));
}
