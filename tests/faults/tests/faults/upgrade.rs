//! A roll from the last release of format level 1 and back, under load. `make test-upgrade` builds that
//! release from the history, and names it in TMINUS_RELEASED.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tminus_protocol::overview::TopicLimit;

use crate::ledger::{Ledger, TOPIC};
use crate::node::{Node, connect, trio_of, until};
use crate::soak::{progress, under_load};

/// Each file under a folder, with its bytes.
fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => BTreeMap::from([(path.to_owned(), fs::read(path).unwrap())]),
    }
}

/// Replaces one replica at a time, and lets the mix of versions trim the log before the next.
async fn roll(nodes: &mut [Node; 3], program: &str, ledger: &Ledger) {
    for at in 0..3 {
        nodes[at].stop().await;
        nodes[at].program = program.to_owned();
        nodes[at].start().await;
        let trims =
            || nodes.iter().map(|it| it.log().matches("trimming the").count()).sum::<usize>();
        let before = trims();
        while trims() < before + 2 {
            progress(ledger).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs root and the history: make test-upgrade"]
async fn three_replicas_roll_forward_and_back_until_the_level_rises() {
    let [old, new] = ["TMINUS_RELEASED", "TMINUS"].map(|name| std::env::var(name).unwrap());
    let mut nodes = trio_of("127.0.8", [None; 3], "storage: {size: 64Mi}", &old);
    let (hosts, ledger) = (nodes.each_ref().map(|node| node.host.clone()), Ledger::default());
    for node in &mut nodes {
        node.ready().await;
    }
    let limit = TopicLimit { topic: TOPIC.to_owned(), max_bytes: Some(1 << 30) };
    let level =
        async || connect(&hosts[0]).await.unwrap().overview().await.unwrap().lead.format.level;
    under_load(&hosts, &ledger, async {
        progress(&ledger).await;
        roll(&mut nodes, &new, &ledger).await;
        assert_eq!(level().await, 1);
        roll(&mut nodes, &old, &ledger).await;

        nodes[0].stop().await;
        nodes[0].program.clone_from(&new);
        let refusal = nodes[0].start().await.set_topic_limit(&limit).await.unwrap_err();
        assert!(refusal.to_string().contains("needs format level 2"), "{refusal}");
        roll(&mut nodes, &new, &ledger).await;
        let client = nodes[0].ready().await;
        until("the level to rise", async || client.set_topic_limit(&limit).await.ok()).await;
        assert_eq!(level().await, 2);
        roll(&mut nodes, &new, &ledger).await;
    })
    .await;
    ledger.settle(&nodes[0].ready().await).await;
    for node in &mut nodes {
        ledger.compare(&node.ready().await).await;
    }

    let node = &mut nodes[0];
    node.kill();
    let before = contents(&node.data);
    node.program = old;
    node.spawn();
    assert!(!until("the old program to exit", async || node.exit()).await.success());
    assert!(node.log().contains("format level 2, which only a newer version"));
    assert!(contents(&node.data) == before, "the old program changed the folder");
    node.program = new;
    ledger.compare(&node.start().await).await;
}
