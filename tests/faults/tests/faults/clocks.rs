//! Wall clocks that are wrong.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tminus_client::Outgoing;

use crate::node::{Node, scratch, trio, until};

/// The wall clock of the brokers that run under its prefix.
pub struct FakeClock {
    folder: TempDir,
}

impl FakeClock {
    pub fn new() -> Self {
        let clock = Self { folder: scratch() };
        clock.set("+0");
        clock
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("offset")
    }

    pub fn set(&self, offset: &str) {
        let new = self.file().with_extension("new");
        fs::write(&new, offset).and_then(|()| fs::rename(new, self.file())).unwrap();
    }

    fn prefix(&self) -> Vec<String> {
        let file = format!("FAKETIME_TIMESTAMP_FILE={}", self.file().display());
        // The loader fills in `$LIB`.
        let library = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";
        [library, &file, "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1"].map(String::from).into()
    }

    pub fn node(&self, host: &str, settings: &str) -> Node {
        let mut node = Node::new(host, None, &[], settings);
        node.prefix = self.prefix();
        node
    }
}

#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn a_leader_whose_clock_jumps_four_days_fires_nothing_and_hands_over_and_says_why() {
    let (clock, [mut first, mut second, mut third]) =
        (FakeClock::new(), trio("127.0.7", [None; 3], ""));
    first.kill();
    first.prefix = clock.prefix();
    let client = first.start().await;
    for node in [&mut second, &mut third] {
        node.ready().await;
    }
    let timers = vec![Outgoing::new("orders", "x").delay_ms(3_600_000); 1000];
    client.send_batch(&timers).await.unwrap();
    let leads = |node: &Node| node.get("/metrics").contains("\ntminus_raft_leader 1\n");
    assert!(leads(&first));

    clock.set("+4d");
    until("the status to say why", async || {
        let status = second.command("status");
        (status.contains("on 127.0.7.1:10912, this replica's clock is 4d ahead") && !leads(&first))
            .then_some(())
    })
    .await;
    assert_eq!(client.overview().await.unwrap().pending, 1000);
    let metrics = first.get("/metrics");
    assert!(
        metrics.contains("tminus_problem{kind=\"ClockSkew\"} 1")
            && metrics.contains("tminus_clock_steps_total 1")
    );
    assert!(first.log().contains("the clock has stepped forward by 4d"));
}
