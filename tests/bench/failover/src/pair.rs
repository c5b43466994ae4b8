//! A producer and a consumer with a topic to themselves, and the pauses that they see.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::probe::Probe;
use crate::shard::{self, Pod};

/// What a topic gets when a stock producer creates it.
const QUEUES: usize = 4;

pub struct Pair<'a> {
    pub probe: &'a Probe,
    pub on_victim: bool,
    producer: String,
    consumer: String,
}

/// The longest, in milliseconds.
#[derive(Clone, Copy)]
pub struct Pauses {
    pub send: u64,
    pub consume: u64,
}

impl<'a> Pair<'a> {
    /// Both are connected to `victim`, or neither is.
    pub fn start(probe: &'a Probe, victim: &Pod, on_victim: bool) -> Self {
        let topic = unique("topic");
        // The Service picks a replica at random, so a client that lands elsewhere is replaced.
        let place = |role| {
            for _ in 0..60 {
                let (name, before) = (unique(role), shard::connections());
                probe.tell(&format!("{role} {name} {topic}"));
                let mut new = shard::connections();
                new.retain(|port, _| !before.contains_key(port));
                if new.len() == 1 && new.values().all(|ip| (*ip == victim.ip) == on_victim) {
                    return name;
                }
                probe.tell(&format!("stop {name}"));
            }
            panic!("no client of {} reached the wanted replica", probe.kind);
        };
        Self { probe, on_victim, producer: place("produce"), consumer: place("consume") }
    }

    /// Whether every queue has delivered a message that was acknowledged after `time`.
    pub fn flows_since(&self, time: u64) -> bool {
        let acked = self.probe.history(&self.producer).acked;
        let fresh = |body| acked.get(body).is_some_and(|acked_at| *acked_at > time);
        let queues = self.probe.history(&self.consumer).received;
        queues.values().filter(|queue| queue.keys().any(fresh)).count() == QUEUES
    }

    /// Each queue is judged alone, since one can be stuck while the others flow.
    pub fn pauses(&self, from: u64, to: u64) -> Pauses {
        let queues = self.probe.history(&self.consumer).received.into_values();
        Pauses {
            send: longest_pause(self.probe.history(&self.producer).acked.into_values(), from, to),
            consume: queues
                .map(|queue| longest_pause(queue.into_values(), from, to))
                .max()
                .unwrap(),
        }
    }

    pub fn acked(&self) -> usize {
        self.probe.history(&self.producer).acked.len()
    }

    pub fn failures(&self) -> Vec<String> {
        self.probe.history(&self.producer).failed
    }

    /// How many acknowledged messages the consumer has not had.
    pub fn missing(&self) -> usize {
        let acked = self.probe.history(&self.producer).acked;
        let queues = self.probe.history(&self.consumer).received;
        acked.keys().filter(|body| !queues.values().any(|queue| queue.contains_key(body))).count()
    }

    pub fn stop_sending(&self) {
        self.probe.tell(&format!("stop {}", self.producer));
    }

    pub fn stop_consuming(&self) {
        self.probe.tell(&format!("stop {}", self.consumer));
    }
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A pause that is under way at `from` counts in full, and one that is under way at `to` so far.
fn longest_pause(times: impl Iterator<Item = u64>, from: u64, to: u64) -> u64 {
    let mut times: Vec<_> = times.filter(|time| *time < to).chain([to]).collect();
    times.sort();
    let pauses = times.windows(2).filter(|ends| ends[1] > from).map(|ends| ends[1] - ends[0]);
    pauses.max().unwrap_or(to - from)
}

#[test]
fn a_pause_counts_if_it_reaches_into_the_window() {
    let longest = |from, to| longest_pause([0, 500, 510, 900, 540].into_iter(), from, to);
    assert_eq!(longest(499, 520), 500);
    assert_eq!(longest(500, 550), 30);
    assert_eq!(longest(500, 700), 160);
    assert_eq!(longest(500, 2000), 1100);
}
