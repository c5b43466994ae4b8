//! The manual's own commands, run as they are printed.

use serde_json::json;
use tminus_drivers::repository;

use tminus_cluster_tests::lab::{self, Namespace};

const EDITED_LEVELS: &str = "1s 5s 10s 30s 1m 15m 1h 2h 1d";

/// Runs a page's `kubectl` lines, from the first with `from` to before the next with `until`.
fn follow(ns: &Namespace, page: &str, from: &str, until: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let lines = page.lines().map(str::trim).filter(|line| line.starts_with("kubectl "));
    let lines = lines.skip_while(|it| !it.contains(from)).take_while(|it| !it.contains(until));
    let backup = lab::folder().join("shop-0.backup");
    let script =
        Vec::from_iter(lines).join("\n").replace("shop-0.backup", backup.to_str().unwrap());
    let script = format!("kubectl() {{ timeout 3m kubectl -n {} \"$@\"; }}\n{script}", ns.0);
    lab::run("bash", &["-exc", &script])
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn getting_started_works_and_a_restored_backup_keeps_its_pending_message_and_offsets() {
    let _turn = lab::share();
    let ns = Namespace::new("manual");
    let shown = follow(&ns, "getting-started.md", "apply", "port-forward");
    assert!(shown.contains("order 43 is unpaid"), "{shown}");
    ns.await_settled("shop", EDITED_LEVELS);

    let shown = follow(&ns, "backup.md", "tminus backup", "tminus verify");
    assert!(shown.contains("now starts a new Raft group"), "{shown}");
    ns.patch("broker/shop", json!({"spec": {"replicas": 3}}));
    let grown = ns.await_settled("shop", &EDITED_LEVELS.replace("1h", "30m"));
    assert_eq!(grown["status"]["shards"][0]["replicas"].as_array().unwrap().len(), 3);

    let shown = follow(&ns, "getting-started.md", "pending fire", "delete");
    assert!(shown.contains("order 42 is unpaid") && !shown.contains("order 43"), "{shown}");
}
