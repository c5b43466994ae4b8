//! A real ext4 that fills up, and one whose device fails.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use tempfile::TempDir;
use tminus_client::{Connection, Error};
use tminus_protocol::codes::response::SERVICE_NOT_AVAILABLE;

use crate::ledger::{Ledger, QUEUES};
use crate::node::{Node, run, scratch, until};

pub struct Mount(TempDir);

impl Mount {
    pub fn new(source: &str) -> Self {
        let mount = Self(scratch());
        run(&format!("mount {source} {}", mount.path().display()));
        mount
    }

    /// The image is sparse.
    fn ext4(image: &Path, size: &str) -> Self {
        run(&format!("mkfs.ext4 -q -m 0 -b 4096 -E lazy_itable_init=0 {} {size}", image.display()));
        Self::new(&format!("-o loop {}", image.display()))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// As another program would.
    fn fill(&self) {
        let mut file =
            File::options().create(true).append(true).open(self.path().join("filler")).unwrap();
        for size in [1 << 20, 4096, 1] {
            while file.write_all(&vec![1; size]).is_ok() {}
            let _ = file.sync_all();
        }
    }

    fn free(&self) {
        fs::remove_file(self.path().join("filler")).unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("-l").arg(self.path()).status();
    }
}

async fn send_until_refused(ledger: &Ledger, to: &Connection, delay_ms: u64) -> String {
    loop {
        match ledger.send(to, 64 << 10, delay_ms).await {
            // One that was under way when the disk filled waits for room.
            Ok(_) | Err(Error::TimedOut(_)) => {}
            Err(Error::Refused { code: SERVICE_NOT_AVAILABLE, remark }) => return remark,
            Err(other) => panic!("{other}"),
        }
    }
}

async fn park(ledger: &Ledger, to: &Connection, delay_ms: u64) {
    for _ in 0..1000 {
        ledger.send(to, 1000, delay_ms).await.unwrap();
    }
}

async fn sends_resume(ledger: &Ledger, to: &Connection) {
    until("sends to resume", async || ledger.send(to, 64 << 10, 0).await.ok()).await;
}

#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn a_disk_that_the_broker_fills_refuses_sends_and_still_fires_everything() {
    let (folder, ledger) = (scratch(), Ledger::default());
    let disk = Mount::ext4(&folder.path().join("image"), "96M");
    let mut node = Node::new("127.0.2.1", Some(disk.path()), &[], "");
    let client = node.start().await;
    ledger.send(&client, 8, 0).await.unwrap();
    // Delayed messages fill it, so the newest are pending however long that takes.
    let refusal = send_until_refused(&ledger, &client, 10_000).await;
    assert!(refusal.contains("disk is full") && refusal.contains("no group consumes"), "{refusal}");
    assert!(!client.count_pending().await.unwrap().topics.is_empty());
    until("all to fire", async || {
        (client.count_pending().await.unwrap().topics.is_empty()).then_some(())
    })
    .await;
    ledger.settle(&client).await;
    sends_resume(&ledger, &client).await;
    ledger.settle(&client).await;
    assert!(node.exit().is_none() && node.log().contains("the disk is all but full"));
}

#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn a_disk_that_another_program_fills_loses_nothing_and_needs_no_restart() {
    let (folder, ledger) = (scratch(), Ledger::default());
    let disk = Mount::ext4(&folder.path().join("image"), "96M");
    let mut node = Node::new("127.0.2.2", Some(disk.path()), &[], "");
    let client = node.start().await;
    // Long enough for checkpoints and merges to meet the full disk too.
    for _ in 0..3 {
        park(&ledger, &client, 1500).await;
        ledger.send(&client, 8, 0).await.unwrap();
        disk.fill();
        until("firing to be held up", async || {
            (client.count_pending().await.ok()?.topics.values().all(|it| it.overdue == it.pending))
                .then_some(())
        })
        .await;
        let refusal = send_until_refused(&ledger, &client, 0).await;
        assert!(refusal.contains("disk is full") || refusal.contains("No space left"), "{refusal}");
        let owed = ledger.owed();
        futures::future::join_all((0..QUEUES).map(|queue| ledger.read(&client, queue))).await;
        assert!(ledger.owed() < owed, "reads go on");
        disk.free();
        sends_resume(&ledger, &client).await;
        ledger.settle(&client).await;
    }
    assert_eq!(node.exit(), None);

    park(&ledger, &client, 1000).await;
    node.kill();
    disk.fill();
    let before = node.log().len();
    node.spawn();
    until("a start on the full disk to say so", async || {
        node.log()[before..].contains("No space left").then_some(())
    })
    .await;
    disk.free();
    // Kubernetes starts a process again that has exited.
    let client = until("the broker", async || {
        node.exit().inspect(|exit| assert_eq!(exit.code(), Some(1))).inspect(|_| node.spawn());
        crate::node::connect(&node.host).await
    });
    ledger.settle(&client.await).await;
}

/// The device's image lies on a file system that fills up, so its writes fail with real I/O errors.
#[tokio::test]
#[ignore = "needs root: make test-faults"]
async fn a_failing_device_stops_the_broker_before_it_acknowledges_what_is_lost() {
    let (under, ledger) = (Mount::new("-t tmpfs -o size=64M tmpfs"), Ledger::default());
    let image = under.path().join("image");
    let disk = Mount::ext4(&image, "256M");
    let mut node = Node::new("127.0.2.3", Some(disk.path()), &[], "");
    let client = node.start().await;
    park(&ledger, &client, 3000).await;
    under.fill();
    while ledger.send(&client, 64 << 10, 0).await.is_ok() {}
    assert_eq!(until("it to stop", async || node.exit()).await.code(), Some(1));
    assert!(node.log().contains("cannot sync"), "{}", node.log());

    // A kubelet starts it again with the volume still mounted, and so with what the page cache has.
    under.free();
    let client = node.start().await;
    for _ in 0..200 {
        ledger.send(&client, 1000, 0).await.unwrap();
    }
    node.kill();
    run(&format!("umount {}", disk.path().display()));
    run(&format!("mount -o loop {} {}", image.display(), disk.path().display()));
    ledger.settle(&node.start().await).await;
}
