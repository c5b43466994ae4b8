//! What clients were told and what readers saw, kept outside the broker to check it against.

use std::collections::BTreeMap;

use tminus_engine::api::{
    Delay, LeaderCall, OffsetCommit, OffsetQuery, Place, SendReceipt, Stored,
};
use tminus_engine::clock::Clock;

use crate::world::*;

pub const QUEUES: [(&str, u32); 4] = [("a", 0), ("a", 1), ("b", 0), ("b", 1)];

#[derive(Default)]
pub struct Ledger {
    /// By number: the earliest time that each message may be seen, in microseconds.
    not_before: Vec<u128>,
    sends: Vec<(std::ops::Range<u64>, Pending<SendReceipt>)>,
    commits: Vec<(usize, u64, Pending<()>)>,
    batches: Vec<std::ops::Range<u64>>,
    pub acknowledged: BTreeMap<u64, Stored>,
    refused: Vec<u64>,
    committed: [u64; QUEUES.len()],
    /// Every message that each queue ever showed, by queue offset.
    shown: [Vec<Seen>; QUEUES.len()],
    pub delivered: BTreeMap<u64, u64>,
}

impl Ledger {
    pub fn send(&mut self, world: &mut World, to: usize, delays: &[Delay]) {
        let (first, now) = (self.not_before.len() as u64, world.clock.now().wall.as_micros());
        self.not_before.extend(delays.iter().map(|delay| match *delay {
            Delay::None => now,
            Delay::Level(level) => now + 1000 * u128::from(world.settings.levels.clamp(level).1),
            Delay::Retry(_) => unreachable!(),
            Delay::AfterMs(ms) => now + 1000 * u128::from(ms),
            Delay::AtMs(ms) => 1000 * u128::from(ms),
        }));
        let new_messages = (first..)
            .zip(delays)
            .map(|(number, delay)| new_message(number, world.rng.usize(..300), *delay));
        let send = send_of(QUEUES[to].0, QUEUES[to].1, new_messages.collect());
        let numbers = first..self.not_before.len() as u64;
        self.batches.push(numbers.clone());
        self.sends.push((numbers, world.submit(LeaderCall::Send, send)));
    }

    pub fn commit(&mut self, world: &mut World, at: usize) {
        let (offset, queue) = (self.shown[at].len() as u64, queue(QUEUES[at].0, QUEUES[at].1));
        let commit = OffsetCommit { group: "reader".to_owned(), queue, offset, wait: true };
        self.commits.push((at, offset, world.submit(LeaderCall::CommitOffset, commit)));
    }

    pub fn collect_answers(&mut self) {
        self.sends.retain_mut(|(numbers, pending)| match pending.try_recv() {
            Ok(Ok(receipt)) => {
                self.acknowledged.extend(numbers.clone().zip(receipt.messages));
                false
            }
            Ok(Err(_)) => {
                self.refused.extend(numbers.clone());
                false
            }
            Err(_) => true,
        });
        self.commits.retain_mut(|(at, offset, pending)| match pending.try_recv() {
            Ok(Ok(())) => {
                self.committed[*at] = self.committed[*at].max(*offset);
                false
            }
            result => result.is_err(),
        });
    }

    /// Reads what is new in each queue: nothing twice, nothing early, and nothing deleted early.
    pub fn watch(&mut self, world: &mut World) {
        self.collect_answers();
        for ((topic, number), shown) in QUEUES.into_iter().zip(&mut self.shown) {
            let bounds = world.bounds(queue(topic, number));
            assert!(bounds.end >= shown.len() as u64, "a queue lost messages that readers saw");
            if let Some(deleted) = bounds.start.checked_sub(1) {
                let deleted = shown.get(deleted as usize).expect("a message was deleted unseen");
                assert!(
                    deleted.store_ms + world.settings.retention_ms <= world.now_ms(),
                    "deleted early"
                );
            }
            for seen in world.read_from(queue(topic, number), shown.len() as u64) {
                assert!(
                    world.clock.now().wall.as_micros() >= self.not_before[seen.number as usize],
                    "early: {seen:?}"
                );
                assert_eq!(
                    self.delivered.insert(seen.number, seen.store_ms),
                    None,
                    "twice: {seen:?}"
                );
                shown.push(seen);
            }
        }
    }

    /// After a restart: each queue still shows what it showed, and each offset is where it was.
    pub fn check_history(&mut self, world: &mut World) {
        self.watch(world);
        for (at, (topic, number)) in QUEUES.into_iter().enumerate() {
            let retained = world.read_from(queue(topic, number), 0);
            assert!(self.shown[at].ends_with(&retained), "{topic}/{number} changed");
            let resume = OffsetQuery {
                group: "reader".to_owned(),
                queue: queue(topic, number),
                committed_only: true,
            };
            let offset = world.call(LeaderCall::QueryOffset, resume).unwrap();
            assert!(offset.unwrap_or(0) >= self.committed[at], "a committed offset went back");
        }
    }

    /// Once everything is due.
    pub fn check_all_delivered(&self) {
        for (number, stored) in &self.acknowledged {
            let store_ms = self.delivered.get(number).unwrap_or_else(|| panic!("{number} is lost"));
            assert!(
                !matches!(stored.place, Place::Pending { due_ms } if *store_ms < due_ms),
                "{number} was early"
            );
        }
        assert!(
            !self.refused.iter().any(|number| self.delivered.contains_key(number)),
            "a refused send was stored"
        );
        for batch in &self.batches {
            let count = self.delivered.range(batch.clone()).count();
            assert!(count == 0 || count == batch.clone().count(), "part of a batch was stored");
        }
    }
}
