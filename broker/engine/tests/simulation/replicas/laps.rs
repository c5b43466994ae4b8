//! Seeded runs of many laps of a small disk, with every kind of live data on it, and crashes. They
//! check that nothing goes uncounted, and also that only live data stops sends.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{Delay, LeaderCall, OffsetCommit, SendRequest};
use tminus_engine::settings::{Settings, WhenFull};
use tminus_protocol::message::Message;
use tminus_store::{ENTRY_HEADER_BYTES, Options, QueueId, Record, Store};

use super::books::UNBOOKED;
use super::shard::*;
use crate::ledger::QUEUES;
use crate::world::*;

const SEEDS: u64 = 12;
const SIZE_BYTES: u64 = 768 << 10;
const LAPS: u64 = 8;
/// The group that consumes `QUEUES`, and one that consumes the topic `b` too but is often away.
const SHOP: &str = "shop";
const AUDIT: &str = "audit";
/// Longer than any run, which then skips to it.
const LONG_MS: u64 = 3_600_000;

/// A queued message, as its first record had it.
struct Queued {
    /// As a pull must give it.
    bytes: Vec<u8>,
    store_ms: u64,
}

#[derive(Debug, Default)]
struct Totals {
    relocated: u64,
    lost: u64,
    refused: usize,
    progress_checks: u64,
}

struct Run {
    shard: Shard,
    replicas: usize,
    settings: Settings,
    /// How many topics with groups of their own there are, beside `QUEUES`.
    names: u64,
    /// What the log has put in each queue, and how far the log has been read for that.
    queued: BTreeMap<(String, u32), Vec<Queued>>,
    read_to: u64,
    /// By group, topic and queue: the first offset that the group has not consumed.
    consumed: BTreeMap<(String, String, u32), u64>,
    /// By topic and group: the messages that were gone when the group came for them.
    missed: BTreeMap<(String, String), u64>,
    is_audit_away: bool,
    totals: Totals,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let settings = Settings {
            size_bytes: SIZE_BYTES,
            retention_ms: [2000, 8000, 2 * LONG_MS][rng.usize(..3)],
            when_full: if seed % 4 == 3 { WhenFull::DeleteOldest } else { WhenFull::Refuse },
            store: Options { segment_bytes: 6 << 10, checkpoint_bytes: 48 << 10 },
            ..settings()
        };
        let replicas = [1, 3, 3][seed as usize % 3];
        let mut shard = Shard::off(settings.clone(), replicas, seed);
        (0..replicas).for_each(|at| shard.start(at));
        shard.await_members(replicas);
        let (queued, consumed, missed) = Default::default();
        let (names, totals) = (rng.u64(1..30), Totals::default());
        let mut run = Self {
            shard,
            replicas,
            settings,
            names,
            queued,
            read_to: 0,
            consumed,
            missed,
            // With `DeleteOldest`, a group that is away is sure to lose messages.
            is_audit_away: seed % 4 == 3,
            totals,
        };
        for (group, topic) in run.group_topics() {
            run.shard.call(0, LeaderCall::Send, side_send(&topic, 8)).unwrap();
            let commit = OffsetCommit { group, queue: queue(&topic, 0), offset: 0, wait: true };
            run.shard.call(0, LeaderCall::CommitOffset, commit).unwrap();
        }
        run
    }

    /// Each group, with each topic that it consumes.
    fn group_topics(&self) -> Vec<(String, String)> {
        let main = [(SHOP, "a"), (SHOP, "b"), (AUDIT, "b")].map(|(a, b)| (a.into(), b.into()));
        main.into_iter()
            .chain((0..self.names).map(|it| (format!("g{it}"), format!("t{it}"))))
            .collect()
    }

    fn read_log(&mut self) {
        for entry in self.shard.books.entries_from(self.read_to) {
            let (mut offset, mut rest) = (entry.offset + ENTRY_HEADER_BYTES, &entry.records[..]);
            while !rest.is_empty() {
                let size = u32::from_be_bytes(rest[4..8].try_into().unwrap());
                match Record::decode(offset, rest.split_off(..size as usize).unwrap()).unwrap() {
                    Record::Message { message, .. } => {
                        let queue = self.queued.entry((message.topic.into(), message.queue_id));
                        queue
                            .or_default()
                            .push(Queued { bytes: encoded(message), store_ms: message.store_ms });
                    }
                    Record::Relocated { .. } => self.totals.relocated += 1,
                    _ => {}
                }
                offset += u64::from(size);
            }
            self.read_to = offset;
        }
    }

    fn now_ms(&self) -> u64 {
        (EPOCH + self.shard.now).as_millis() as u64
    }

    /// A replica that clients can use.
    fn serving(&mut self) -> Option<usize> {
        let at = self.shard.rng.usize(..self.replicas);
        self.shard.readiness(at).serves().then_some(at)
    }

    fn send(&mut self, at: usize) {
        let shard = &mut self.shard;
        let topic = match shard.rng.u8(..100) {
            0 => format!("%DLQ%{SHOP}"),
            1 => "misspelt".to_owned(),
            2..25 => format!("t{}", shard.rng.u64(..self.names)),
            _ => {
                let delays =
                    Vec::from_iter((0..shard.rng.usize(1..30)).map(
                        |_| match shard.rng.u16(..200) {
                            0 => Delay::AfterMs(LONG_MS),
                            1..50 => Delay::AfterMs(shard.rng.u64(..500)),
                            _ => Delay::None,
                        },
                    ));
                let to = shard.rng.usize(..QUEUES.len());
                shard.send(at, to, &delays);
                return;
            }
        };
        let send = side_send(&topic, shard.rng.usize(..2000));
        shard.submit(at, LeaderCall::Send, send);
    }

    /// Consumes all that a replica has for a group, and notes what it should have had and has not.
    fn consume(&mut self, at: usize, group: &str, topic: &str) {
        for number in 0..3 {
            let store = self.shard.store(at).unwrap();
            let id = QueueId(store.catalog().topic(topic).map_or(u32::MAX, |it| it.id), number);
            let retained = store.queue_offsets(id);
            let from = self.consumed.entry((group.into(), topic.into(), number)).or_default();
            if retained.end <= *from {
                continue;
            }
            let gone = std::mem::replace(from, retained.end)..retained.start;
            if let Some(last) = gone.clone().last() {
                *self.missed.entry((topic.into(), group.into())).or_default() +=
                    gone.end - gone.start;
                let store_ms = self.queued[&(topic.into(), number)][last as usize].store_ms;
                let is_old = store_ms + self.settings.retention_ms <= self.now_ms();
                let may_go = is_old || self.settings.when_full == WhenFull::DeleteOldest;
                assert!(may_go, "{group} has lost young messages of {topic}");
            }
            let queue = queue(topic, number);
            let commit =
                OffsetCommit { group: group.into(), queue, offset: retained.end, wait: false };
            self.shard.submit(at, LeaderCall::CommitOffset, commit);
        }
    }

    fn fault(&mut self) {
        let at = self.shard.rng.usize(..self.replicas);
        let (is_sound, shard) = (self.shard.has_members(self.replicas), &mut self.shard);
        let at = shard.leader().filter(|_| shard.rng.bool()).unwrap_or(at);
        match shard.rng.u8(..6) {
            0 => shard.kill(at),
            1 => shard.cut_power(at),
            2 => {
                shard.kill(at);
                Store::discard_indexes(&shard.machines[at].disk).unwrap();
            }
            3 if is_sound && self.replicas > 1 => shard.wipe(at),
            4 => shard.isolate(&[at]),
            _ => self.is_audit_away ^= true,
        }
    }

    fn heal(&mut self) {
        self.shard.blocked.clear();
        for at in 0..self.replicas {
            assert!(self.shard.machines[at].failure.is_none(), "{}", self.shard.describe());
            if !self.shard.is_running(at) {
                self.shard.start(at);
            }
        }
        self.shard.await_members(self.replicas);
        self.read_log();
    }

    /// Every replica has each retained message as it was first stored, and each loss is counted.
    fn check_ledger(&self) {
        let leader = self.shard.store(self.shard.leader().unwrap()).unwrap();
        for store in (0..self.replicas).filter_map(|at| self.shard.store(at)) {
            for ((topic, number), queued) in &self.queued {
                let Some(topic) = store.catalog().topic(topic) else { continue };
                let reader = store.queue(QueueId(topic.id, *number), 0..u64::MAX);
                let entries = reader.entries().unwrap();
                assert_eq!(entries.len(), reader.offsets().count(), "{} lacks entries", topic.name);
                for (offset, entry) in reader.offsets().zip(entries) {
                    assert!(
                        entry.location >= store.start().offset,
                        "{} lacks a record",
                        topic.name
                    );
                    let bytes = store.log().read(entry.location, entry.size as usize).unwrap();
                    let message = Record::queued_bytes(entry.location, &bytes).unwrap();
                    assert_eq!(message, Some(&queued[offset as usize].bytes[..]));
                }
            }
        }
        let id = |topic: &str| leader.catalog().topic(topic).map(|topic| topic.id);
        for ((topic, group), missed) in &self.missed {
            let counted = leader.catalog().lost_messages(id(topic).unwrap(), group);
            assert!(
                counted >= *missed,
                "{group} missed {missed} of {topic}, and {counted} are counted"
            );
        }
        if let Some(dead) = id(&format!("%DLQ%{SHOP}")) {
            let gone = leader.queue_offsets(QueueId(dead, 0)).start;
            assert_eq!(
                gone,
                leader.catalog().lost_messages(dead, SHOP),
                "dead letters went quietly"
            );
        }
    }

    /// What the live data takes, by the rule that the manual gives for sizing a volume.
    fn live_bytes(&self) -> u64 {
        let store = self.shard.store(self.shard.leader().unwrap()).unwrap();
        let (catalog, pending) = (store.catalog(), store.schedule().counts());
        let mut bytes = 2 * pending.bytes + 700 * pending.messages + 1000 * (self.names + 4);
        for ((topic, number), queued) in &self.queued {
            let id = QueueId(catalog.topic(topic).unwrap().id, *number);
            let group_topics = self.group_topics().into_iter().filter(|(_, own)| own == topic);
            let offsets =
                group_topics.map(|(group, _)| catalog.group(&group)?.offsets.get(&id).copied());
            let from = offsets.min().flatten().unwrap_or(0).max(store.queue_offsets(id).start);
            bytes += queued
                .iter()
                .skip(from as usize)
                .map(|it| it.bytes.len() as u64 + 300)
                .sum::<u64>();
        }
        bytes
    }

    /// A tenth of the disk is the broker's own. With an eighth left beyond that, any topic takes sends.
    fn check_progress(&mut self) {
        if self.live_bytes() > SIZE_BYTES - SIZE_BYTES / 10 - SIZE_BYTES / 8 {
            return;
        }
        self.totals.progress_checks += 1;
        let (start, topic) = (self.shard.now, ["a", "b", "misspelt"][self.shard.rng.usize(..3)]);
        while let Err(refusal) = self.shard.call(0, LeaderCall::Send, side_send(topic, 1000)) {
            assert!(self.shard.now < start + time("5s"), "dead data stops sends: {refusal}");
            self.shard.run_for("100ms");
        }
    }

    fn play(mut self, totals: &Mutex<Totals>) {
        let first = self.shard.books.end();
        while self.shard.books.end() < first + LAPS * SIZE_BYTES && self.shard.now < time("1m") {
            let fault_at = self.shard.rng.usize(..150);
            for round in 0..100 {
                if round == fault_at {
                    self.fault();
                }
                self.read_log();
                if let Some(at) = self.serving() {
                    self.send(at);
                    for (group, topic) in self.group_topics() {
                        if self.shard.rng.u8(..8) == 0 && !(group == AUDIT && self.is_audit_away) {
                            self.consume(at, &group, &topic);
                        }
                    }
                }
                let pause = Duration::from_micros(self.shard.rng.u64(..15_000));
                self.shard.run(pause);
                let most = self.shard.machines.iter().map(|it| it.disk.used_bytes()).max();
                assert!(most <= Some(SIZE_BYTES), "a replica holds {most:?} bytes");
            }
            self.heal();
            self.check_ledger();
            self.check_progress();
        }
        self.shard.run_until("15s", "every send is answered", |it| !it.books.is_waiting());
        // The long timers fire too, on a disk that may be as full as it gets.
        self.shard.machines.iter_mut().for_each(|machine| machine.skew_ms = LONG_MS as i64);
        self.shard.books.skew = Duration::from_millis(LONG_MS);
        self.shard.close_books(self.replicas);
        self.read_log();
        self.check_ledger();
        let mut totals = totals.lock();
        totals.relocated += self.totals.relocated;
        totals.progress_checks += self.totals.progress_checks;
        totals.lost += self.missed.values().sum::<u64>();
        totals.refused += self.shard.books.refused.len();
    }
}

fn side_send(topic: &str, bytes: usize) -> SendRequest {
    // The books count the offsets of each of their own queues, so these go to one beyond them.
    let is_booked = QUEUES.iter().any(|(own, _)| *own == topic);
    let send = send_of(
        topic,
        if is_booked { 2 } else { 0 },
        vec![new_message(UNBOOKED, bytes, Delay::None)],
    );
    SendRequest { new_topic_queues: 3, ..send }
}

fn encoded(message: Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes);
    bytes
}

#[test]
fn no_chaos_on_a_small_disk_loses_a_message_quietly_or_stops_sends_for_dead_data() {
    let totals = Mutex::new(Totals::default());
    if for_each_seed(SEEDS, |seed| Run::new(seed).play(&totals)) {
        // A run that never reached these would prove little.
        let totals = totals.into_inner();
        println!("{totals:?}");
        let Totals { relocated, lost, refused, progress_checks } = totals;
        assert!(
            [relocated, lost, refused as u64, progress_checks].iter().all(|count| *count >= 50)
        );
    }
}
