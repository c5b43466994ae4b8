//! The code of docs/recipes.md and docs/testing.md, run as it is printed.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tminus_drivers::{java, now_ms, repository};

use crate::broker::Broker;

const MINUTE_MS: u64 = 60_000;

/// A page's code blocks in one language, in order.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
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
    for (topic, field, value) in
        [("billing", "ifMissed", "all"), ("digests", "timeZone", "Asia/Tokyo")]
    {
        let pending = broker.pending(topic);
        assert!(pending.len() == 1 && pending[0]["schedule"][field] == value, "{pending:?}");
    }
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn the_java_recipes_do_what_they_say() {
    let (broker, home) = (Broker::start(json!({})), tempfile::tempdir().unwrap());
    let code =
        blocks("recipes.md", "java").concat().replace("localhost:9876", &broker.name_server());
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
    let code = blocks("recipes.md", "python").concat().replace("127.0.0.1:8081", &broker.grpc());
    let mut python = python();
    // The SDK's threads would keep the process alive.
    python.args(["-c", &format!("{code}\nimport os; os._exit(0)")]);
    check(&broker, python.env_clear().env("HOME", home.path()));
}

fn python() -> Command {
    Command::new(repository().join("tests/clients/python/target/venv/bin/python"))
}

/// Runs a test runner where it finds `tminus`, and checks what it prints.
fn check_example(runner: &mut Command, passed: &str) {
    let program = std::env::var("TMINUS").unwrap();
    let folder = Path::new(&program).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let output = runner.env("PATH", path).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains(passed), "{printed}");
}

#[test]
#[ignore = "needs Python: make test-clients"]
fn the_pytest_example_passes() {
    let home = tempfile::tempdir().unwrap();
    let source = home.path().join("test_orders.py");
    std::fs::write(&source, blocks("testing.md", "python").concat()).unwrap();
    let mut pytest = python();
    pytest.args(["-m", "pytest"]).arg(source).current_dir(&home);
    check_example(pytest.env_clear().env("HOME", home.path()), "1 passed");
}

#[test]
#[ignore = "needs Java: make test-clients"]
fn the_junit_example_passes() {
    let home = tempfile::tempdir().unwrap();
    let source = home.path().join("OrderTimeoutTest.java");
    // The stock 3 s can pass while a JVM warms up on a busy machine.
    let code = blocks("testing.md", "java")
        .concat()
        .replace("producer.start();", "producer.setSendMsgTimeout(30_000); producer.start();");
    std::fs::write(&source, code).unwrap();
    let java = || java::command("classpath", home.path());
    check_example(java().args(["com.sun.tools.javac.Main", "-proc:none"]).arg(source), "");
    let mut junit = java();
    junit.args([
        "org.junit.platform.console.ConsoleLauncher",
        "execute",
        "-c",
        "OrderTimeoutTest",
        "-cp",
    ]);
    check_example(junit.arg(home.path()), "1 tests successful");
}
