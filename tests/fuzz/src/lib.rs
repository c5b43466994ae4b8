//! Each parser that reads a socket or a disk, with sound inputs to start from. None may panic, and
//! what one takes must read back the same once it is written again.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::sync::{Arc, LazyLock};

use bytes::BytesMut;
use tminus_client::Outgoing;
use tminus_engine::api::ReceiptHandle;
use tminus_engine::transport::messages::Envelope;
use tminus_protocol::bodies::ClusterInfo;
use tminus_protocol::levels::DelayLevels;
use tminus_protocol::message::BatchItem;
use tminus_protocol::properties::{CRON, TIME_ZONE};
use tminus_protocol::recall::RecallHandle;
use tminus_protocol::schedule::Schedule;
use tminus_protocol::sql::Selector;
use tminus_protocol::{Command, Encoding, MessageId, compression};
use tminus_store::disk::{Disk, SimDisk};
use tminus_store::{ENTRY_HEADER_BYTES, Options, Record, Store, backup, verify};

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// `Some` if the input was taken.
    pub run: fn(&[u8]) -> Option<()>,
}

const BACKUP: &[u8] = include_bytes!("../../formats/1/backup");
const OPTIONS: Options = Options { segment_bytes: 2048, checkpoint_bytes: 1 << 20 };

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "frames", run: frame, seeds: frames },
    Target { name: "json", run: json, seeds: || texts(&[
        r#"{"code":310,"extFields":{"b":"or\u00e9ders\n","e":0,"k":false},"flag":0,"language":"JAVA","opaque":1,"remark":null,"x":[{}]}"#,
        r#"{"brokerAddrTable":{"a":{"brokerAddrs":{0:"h:1"},"brokerName":"a","cluster":"c"}},"clusterAddrTable":{"c":["a"]}}"#,
    ]) },
    Target { name: "records", run: record, seeds: records },
    Target { name: "sql", run: sql, seeds: || texts(&[
        "a BETWEEN 1 AND 2.5e3 OR NOT (b IN ('x', 'it''s') AND c IS NOT NULL)",
        "TAGS <> 'p' AND a >= -0x1F AND b CONTAINS 'x' AND TRUE",
    ]) },
    Target { name: "levels", run: levels, seeds: || texts(&["1s 5s, 1h30m 366d\r\nretryDelays: 10ms 1m", "1s"]) },
    Target { name: "schedules", run: schedule, seeds: || texts(&["0 9 L * *|Europe/Berlin", "*/5 30 2,14 15W JAN-MAR FRI#2|UTC", "@daily|Asia/Tokyo"]) },
    Target { name: "handles", run: handles, seeds: || {
        let recall = RecallHandle { topic: "t".into(), broker_name: "b".into(), due_ms: 1, unique_key: "k k".into(), id: 2 };
        texts(&[&recall.to_string(), "r-1-22-333", "7F00000100002A9F0000000000000ABC"])
    } },
    Target { name: "peers", run: peer_message, seeds: peer_messages },
    Target { name: "bodies", run: body, seeds: || vec![
        b"\x03\x78\x9C\x4B\x04\x00\x00\x62\x00\x62".to_vec(),
        b"\x02\x28\xB5\x2F\xFD\x20\x01\x09\x00\x00\x61".to_vec(),
        b"\x01\x04\x22\x4D\x18\x60\x40\x82\x01\x00\x00\x80\x61\x00\x00\x00\x00".to_vec(),
    ] },
    Target { name: "recovery", run: recovery, seeds: || vec![vec![0, 0, 40, 0], vec![1, 1, 7, 3, 2, 9, 0, 255]] },
];

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

fn encoded(command: &Command) -> Vec<u8> {
    let mut bytes = Vec::new();
    command.encode(&mut bytes);
    bytes
}

fn frames() -> Vec<Vec<u8>> {
    let mut body = Vec::new();
    BatchItem { flag: 0, body: b"x", properties: "a\u{1}b" }.encode(&mut body);
    let send = Outgoing::new("orders", body).key("k").into_request();
    vec![encoded(&send), encoded(&Command { encoding: Encoding::Binary, ..send })]
}

fn frame(bytes: &[u8]) -> Option<()> {
    let command = Command::decode(&mut BytesMut::from(bytes)).ok()??;
    let again = encoded(&command);
    assert_eq!(encoded(&Command::decode(&mut BytesMut::from(&again[..])).unwrap().unwrap()), again);
    _ = BatchItem::decode(&mut &command.body[..]);
    Some(())
}

fn json(bytes: &[u8]) -> Option<()> {
    let size = bytes.len() as u32;
    let header = frame(&[&(size + 4).to_be_bytes(), &size.to_be_bytes(), bytes].concat());
    header.or(ClusterInfo::parse(bytes).ok().map(drop))
}

fn restored() -> SimDisk {
    let disk = SimDisk::new(1 << 30);
    backup::restore(
        Arc::new(disk.clone()),
        &mut { BACKUP },
        tminus_store::folder::RaftIds { group: 1, replica: 1 },
        OPTIONS.segment_bytes,
        |_, _| {},
    )
    .unwrap();
    disk
}

/// Without their checksums and sizes, which a fuzzer would never get right.
fn records() -> Vec<Vec<u8>> {
    let (store, _) = Store::open(Arc::new(restored()), OPTIONS).unwrap();
    let (mut at, mut all) = (store.start(), Vec::new());
    while let Ok(entry) = store.log().entry_after(at) {
        all.push(store.log().read_at(entry.offset + ENTRY_HEADER_BYTES).unwrap()[8..].to_vec());
        at = entry.end();
    }
    all
}

fn record(bytes: &[u8]) -> Option<()> {
    let sized = [&(bytes.len() as u32 + 8).to_be_bytes(), bytes].concat();
    let sealed = [&crc32fast::hash(&sized).to_be_bytes(), &sized[..]].concat();
    let (record, mut again) = (Record::decode(0, &sealed).ok()?, Vec::new());
    record.encode(0, &mut again);
    assert_eq!(Record::decode(0, &again).unwrap(), record);
    Some(())
}

fn sql(bytes: &[u8]) -> Option<()> {
    let selector: Selector = str::from_utf8(bytes).ok()?.parse().ok()?;
    ["", "a\u{1}2\u{2}b\u{1}x\u{2}c\u{1}-1e999\u{2}TAGS\u{1}é"]
        .into_iter()
        .for_each(|it| _ = selector.matches(it));
    Some(())
}

fn reads_back<T: std::str::FromStr + ToString + PartialEq + std::fmt::Debug>(
    bytes: &[u8],
) -> Option<T> {
    let value: T = str::from_utf8(bytes).ok()?.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

fn levels(bytes: &[u8]) -> Option<()> {
    let levels = reads_back::<DelayLevels>(bytes)?;
    [0, 3, u32::MAX].into_iter().for_each(|level| _ = (levels.clamp(level), levels.retry(level)));
    Some(())
}

fn schedule(bytes: &[u8]) -> Option<()> {
    const NOW_MS: u64 = 1_900_000_000_000;
    let (cron, zone) = str::from_utf8(bytes).ok()?.split_once('|')?;
    let value_of = |key: &str| (key == CRON).then_some(cron).or((key == TIME_ZONE).then_some(zone));
    let schedule = Schedule::parse(value_of).ok()??;
    let mut text = String::new();
    schedule.add_to(&mut text);
    assert_eq!(Schedule::of(&text), Ok(Some(schedule.clone())));
    assert!(schedule.after(NOW_MS)? > NOW_MS);
    Some(())
}

fn handles(bytes: &[u8]) -> Option<()> {
    let id = MessageId::parse_offset(&String::from_utf8_lossy(bytes)).ok();
    id.map(drop)
        .or(reads_back::<RecallHandle>(bytes).map(drop))
        .or(reads_back::<ReceiptHandle>(bytes).map(drop))
}

fn peer_messages() -> Vec<Vec<u8>> {
    let wrap =
        |line| Envelope { group: 1, replica: 2, message: serde_json::from_str(line).unwrap() };
    let lines = include_str!("../../../broker/engine/src/transport/messages.jsonl").lines();
    lines.map(|line| rmp_serde::to_vec_named(&wrap(line)).unwrap()).collect()
}

fn peer_message(bytes: &[u8]) -> Option<()> {
    let again = rmp_serde::to_vec_named(&rmp_serde::from_slice::<Envelope>(bytes).ok()?).unwrap();
    assert_eq!(
        rmp_serde::to_vec_named(&rmp_serde::from_slice::<Envelope>(&again).unwrap()).unwrap(),
        again
    );
    Some(())
}

fn body(bytes: &[u8]) -> Option<()> {
    let (method, rest) = bytes.split_first()?;
    compression::expand(i32::from(*method) << 8 | 1, rest).ok().map(drop)
}

/// Each four bytes spoil a folder: which file, where in it, and how. It must then be refused, or
/// open with all that it had.
fn recovery(bytes: &[u8]) -> Option<()> {
    static WHOLE: LazyLock<Store> =
        LazyLock::new(|| Store::open(Arc::new(restored()), OPTIONS).unwrap().0);
    let disk: Arc<dyn Disk> = Arc::new(restored());
    for &[file, high, low, how] in bytes.as_chunks().0.iter().take(8) {
        let names = disk.list("commitlog").unwrap();
        let path = format!("commitlog/{}", names.get(usize::from(file) % names.len().max(1))?);
        let file = disk.open(&path).unwrap();
        let at = u64::from(u16::from_be_bytes([high, low])).checked_rem(file.size().unwrap())?;
        match how {
            255 => disk.remove(&path),
            254 => file.truncate(at),
            253 => file.write(at, &[0; 512]),
            252 => file.write(file.size().unwrap(), bytes),
            _ => file.write(at, &[file.read(at, 1).unwrap()[0] ^ how]),
        }
        .unwrap();
    }
    let found = verify::log(&disk, |_, _| {});
    let opened = Store::open(disk, OPTIONS).ok();
    assert_eq!(opened.is_some(), found.as_ref().is_ok_and(|it| it.damage.is_empty()), "{found:?}");
    let (store, _) = opened?;
    assert!(
        store.catalog() == WHOLE.catalog()
            && store.schedule().counts() == WHOLE.schedule().counts()
    );
    Some(())
}

#[test]
fn no_mutation_of_a_sound_input_breaks_a_parser() {
    for Target { name, seeds, run } in TARGETS {
        let (seeds, mut rng) = (seeds(), fastrand::Rng::with_seed(1));
        assert!(seeds.iter().any(|seed| run(seed).is_some()), "{name} takes none of its seeds");
        for _ in 0..if *name == "recovery" { 2000 } else { 20_000 } {
            let [mut bytes, other] = [0; 2].map(|_| rng.choice(&seeds).unwrap().clone());
            for _ in 0..rng.usize(1..4) {
                let (at, from) = (rng.usize(..=bytes.len()), rng.usize(..other.len()));
                let removed = at..bytes.len().min(at + [0, 1, 1, 9][rng.usize(..4)]);
                let added = match rng.u8(..4) {
                    0 => Vec::new(),
                    1 => vec![[0, 0x7F, 0xFF][rng.usize(..3)]; removed.len()],
                    2 => other[from..other.len().min(from + rng.usize(1..12))].to_vec(),
                    _ => vec![rng.u8(..)],
                };
                bytes.splice(removed, added);
            }
            assert!(std::panic::catch_unwind(|| run(&bytes)).is_ok(), "{name}: {bytes:?}");
        }
    }
}
