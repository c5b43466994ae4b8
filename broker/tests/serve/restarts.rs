//! Signals, and damage to the indexes, with the real index on a real disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures::future::join_all;
use rustix::process::Signal;
use tminus_client::{Error, Outgoing, Pull};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, response, version};
use tminus_protocol::pending::{Action, By, Target};
use tokio::time::timeout;

use crate::process::*;

/// Sends side by side, and gives the numbers in the order that the broker took them.
async fn send_numbers(broker: &Broker, numbers: std::ops::Range<usize>, level: u32) -> Vec<usize> {
    let send = async |number: usize| {
        let message =
            Outgoing::new("orders", format!("{number:01000}")).queue(0).key("number").level(level);
        (broker.client.send(message).await.unwrap().log_offset, number)
    };
    let mut sent = join_all(numbers.map(send)).await;
    sent.sort_unstable();
    sent.into_iter().map(|(_, number)| number).collect()
}

async fn numbers(broker: &Broker, count: usize) -> Vec<usize> {
    bodies(&broker.receive(ORDERS, count).await).iter().map(|body| body.parse().unwrap()).collect()
}

fn all_numbers() -> Target {
    Target { topic: "orders".to_owned(), by: By::Key("number".to_owned()) }
}

async fn pending(broker: &Broker) -> usize {
    broker
        .client
        .count_pending()
        .await
        .unwrap()
        .topics
        .values()
        .map(|count| count.pending as usize)
        .sum()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    for file in files(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
}

#[tokio::test]
async fn signals_during_a_release_repeat_and_lose_nothing() {
    const COUNT: usize = 10_000;
    // A small volume makes for many files and checkpoints.
    let folder = Folder::new("delayLevels: 5s\nstorage: {size: 64Mi}");
    let mut broker = folder.start().await;
    let sent = send_numbers(&broker, 0..COUNT, 1).await;
    let (mut fired, mut interruptions) = (0, 0);
    for signal in [Signal::KILL, Signal::TERM].into_iter().cycle().take(6) {
        let pull = Pull { hold: Duration::from_secs(30), ..Pull::new("g", ORDERS, fired) };
        broker.client.pull(pull).await.unwrap();
        let status = broker.signal(signal).await;
        assert_eq!(status.success(), signal == Signal::TERM);
        broker = folder.start().await;
        fired = broker.client.max_offset(ORDERS).await.unwrap();
        if fired as usize == COUNT {
            break;
        }
        interruptions += 1;
    }
    assert!(interruptions > 0, "no signal landed during the release");
    assert!(numbers(&broker, COUNT).await == sent, "each once, and in order");
    assert_eq!(pending(&broker).await, 0);
}

/// A busy node can hold a broker still for longer than it waits for a connection to go quiet. Java
/// may miss a reset that takes its request, and then fails the send after 3 s.
#[tokio::test]
async fn a_request_that_comes_while_a_stopping_broker_stands_still_is_answered() {
    let request = Command {
        version: version::HEEDS_GO_AWAY,
        ..Command::request(request::GET_BROKER_CLUSTER_INFO)
    };
    let mut losses = 0;
    eventually(async || {
        let folder = Folder::new("");
        let mut broker = folder.start().await;
        let client = broker.client.clone();
        broker.send_signal(Signal::TERM);
        while client.call(request.clone()).await.is_ok() {}
        broker.freeze();
        let mut answer = pin!(client.call(request.clone()));
        // An outcome while it stands still means that the connection had ended already.
        let was_open = timeout(Duration::from_secs(1), &mut answer).await.is_err();
        broker.send_signal(Signal::CONT);
        let is_answered =
            was_open && matches!(answer.await, Err(Error::Refused { code: response::GO_AWAY, .. }));
        assert!(broker.ended().await.success());
        // One freeze may fall between its last look at the socket and the reset.
        losses += u32::from(was_open && !is_answered);
        assert!(losses < 2, "the reset took a request");
        is_answered
    })
    .await;
}

#[tokio::test]
async fn sigterm_under_load_answers_held_pulls_and_keeps_all_that_it_acknowledged() {
    let folder = Folder::new("");
    let mut broker = folder.start().await;
    send_numbers(&broker, 0..1, 0).await;
    broker.client.commit("shop", ORDERS, 1).await.unwrap();
    let client = broker.client.clone();
    let sender = async |first: usize| {
        let mut acknowledged = Vec::new();
        for number in (first..1_000_000).step_by(16) {
            match client.send(Outgoing::new("orders", number.to_string()).queue(0)).await {
                Ok(_) => acknowledged.push(number),
                Err(_) => break,
            }
        }
        acknowledged
    };
    let held = Pull {
        hold: Duration::from_secs(60),
        tags: Some("none"),
        ..Pull::new("g", tminus_client::Queue { number: 1, ..ORDERS }, 0)
    };
    let stop = async {
        eventually(async || client.max_offset(ORDERS).await.unwrap() > 200).await;
        broker.signal(Signal::TERM).await
    };
    let (held, acknowledged, status) =
        tokio::join!(client.pull(held), join_all((1..17).map(sender)), stop);
    assert_refused(held, 1500, "connect again");
    assert!(status.success());
    let broker = folder.start().await;
    assert!(broker.output.text.contains("replayed_bytes=0"), "{}", broker.output.text);
    let (mut stored, mut acknowledged) =
        (numbers(&broker, 1).await.split_off(1), acknowledged.concat());
    stored.sort_unstable();
    acknowledged.sort_unstable();
    assert_eq!(stored, acknowledged, "every send that was read is answered");
    assert_eq!(broker.client.resume_offset("shop", ORDERS).await.unwrap(), Some(1));
}

#[tokio::test]
async fn any_index_file_can_be_zeroed_halved_or_deleted() {
    let folder = Folder::new("delayLevels: 1ms 1h");
    for round in 0..2 {
        let broker = folder.start().await;
        send_numbers(&broker, round * 50..round * 50 + 50, 1).await;
        send_numbers(&broker, 0..50, 2).await;
        broker.receive(ORDERS, round * 50 + 50).await;
        broker.stop().await;
    }
    let (data, saved) = (folder.path("data"), folder.path("saved"));
    copy(&data, &saved);
    let targets = files(&data.join("indexes"));
    assert!(targets.len() >= 4, "{targets:?}");
    for (target, harm) in
        targets.iter().flat_map(|target| ["zero", "halve", "delete"].map(|harm| (target, harm)))
    {
        copy(&saved, &data);
        let bytes = fs::read(target).unwrap();
        match harm {
            "zero" => fs::write(target, vec![0; bytes.len()]).unwrap(),
            "halve" => fs::write(target, &bytes[..bytes.len() / 2]).unwrap(),
            _ => fs::remove_file(target).unwrap(),
        }
        println!("{harm} {}", target.display());
        let broker = folder.start().await;
        send_numbers(&broker, 100..101, 1).await;
        assert_eq!(numbers(&broker, 101).await, Vec::from_iter(0..101));
        assert_eq!(pending(&broker).await, 100);
        broker.client.change_pending(all_numbers(), Action::RescheduleAfterMs(0)).await.unwrap();
        assert_eq!(
            numbers(&broker, 201).await,
            (0..101).chain(0..50).chain(0..50).collect::<Vec<_>>()
        );
        broker.stop().await;
    }
}

#[tokio::test]
async fn an_index_found_damaged_while_running_is_rebuilt_by_the_next_start() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    send_numbers(&broker, 0..10, 0).await;
    broker.stop().await;
    let target = &files(&folder.path("data/indexes/consumequeue"))[0];
    let mut bytes = fs::read(target).unwrap();
    bytes[35] ^= 1;
    fs::write(target, bytes).unwrap();
    // The first census reads every entry.
    assert!(folder.refusal(&[]).await.contains("an index is damaged"));
    assert_eq!(numbers(&folder.start().await, 10).await, Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_newer_checkpoint_with_an_older_log_is_rebuilt() {
    let folder = Folder::new("delayLevels: 1ms");
    let (log, older) = (folder.path("data/commitlog"), folder.path("older"));
    for round in 0..2 {
        let broker = folder.start().await;
        send_numbers(&broker, round * 10..round * 10 + 10, 0).await;
        broker.stop().await;
        if round == 0 { copy(&log, &older) } else { copy(&older, &log) }
    }
    let broker = folder.start().await;
    assert!(broker.output.text.contains("the checkpoint does not match the log"));
    send_numbers(&broker, 10..11, 1).await;
    assert_eq!(numbers(&broker, 11).await, Vec::from_iter(0..11));
}

/// The simulation has a stand-in for the index. This has the real one compact and drop garbage.
#[tokio::test]
async fn waiting_messages_outlast_trims_kills_and_rebuilds() {
    let folder = Folder::new("delayLevels: 1ms 1h\nstorage: {size: 64Mi, retention: 1s}");
    let (mut broker, mut waiting) = (folder.start().await, Vec::new());
    for round in 0..6 {
        waiting.extend(send_numbers(&broker, round * 50..round * 50 + 50, 2).await);
        let traffic =
            |_| broker.client.send(Outgoing::new("traffic", vec![0; 1000]).key("k").level(1));
        join_all((0..1500).map(traffic)).await.into_iter().for_each(|sent| drop(sent.unwrap()));
        broker.output.wait_for("trimming the commit log").await;
        broker.signal(Signal::KILL).await;
        if round % 3 == 2 {
            fs::remove_dir_all(folder.path("data/indexes")).unwrap();
        }
        broker = folder.start().await;
    }
    let size = |file: &PathBuf| fs::metadata(file).map_or(0, |file| file.len());
    eventually(async || files(&folder.path("data")).iter().map(size).sum::<u64>() < 2 << 20).await;
    broker.stop().await;
    fs::write(folder.path("tminus.yaml"), "").unwrap();
    let broker = folder.start().await;
    broker.client.change_pending(all_numbers(), Action::RescheduleAfterMs(0)).await.unwrap();
    assert_eq!(numbers(&broker, 300).await, waiting);
}

#[tokio::test]
async fn a_folder_of_a_newer_format_is_refused_untouched() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    send_numbers(&broker, 0..10, 0).await;
    broker.stop().await;
    let path = folder.path("data/commitlog/state");
    let mut state = std::fs::read(&path).unwrap();
    for copy in state.chunks_mut(4096) {
        copy[19] += 1;
        let checksum = crc32fast::hash(&copy[4..copy[7].into()]);
        copy[..4].copy_from_slice(&checksum.to_be_bytes());
    }
    std::fs::write(&path, state).unwrap();
    let contents = || {
        Vec::from_iter(
            files(&folder.path("data"))
                .into_iter()
                .map(|path| (std::fs::read(&path).unwrap(), path)),
        )
    };
    let before = contents();
    assert!(folder.refusal(&[]).await.contains("only a newer version"));
    assert!(folder.run("verify").await.unwrap_err().contains("only a newer version"));
    assert!(contents() == before);
}
