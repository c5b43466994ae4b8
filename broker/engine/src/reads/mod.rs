//! Reads, which every replica serves from its own copy of the log, and the sessions of its clients.
//!
//! A follower's copy can be a little behind. What the copy has is true, but what it lacks may exist. So
//! before a follower gives such an answer it passes a read barrier: it asks how far the leader has applied,
//! and catches up to there.
//!
//! This folder may import `space`, `transport`, `rules` and the layers below them, but not `leader` or
//! `consensus`. Read this file first, and then `pulls.rs`.

pub(crate) mod broadcasts;
mod pulls;
pub(crate) mod sessions;
mod subscriptions;
mod wakeups;

use std::collections::VecDeque;
use std::time::Duration;

use tminus_store::{QueueReader, Store};
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use self::pulls::Pulls;
use self::sessions::Sessions;
use self::wakeups::Wakeups;
use crate::api::{
    Answer, CopySearch, LeaderCall, LeaseFetch, LeasedRead, QueueRange, ReadCall, Refusal, Reply,
    Snapshot, backlog,
};
use crate::clock::Now;
use crate::rules::catalog::find_queue;

const WAIT_LIMIT: Duration = Duration::from_secs(3);
const MAX_WAITING: usize = 100_000;

/// Serves a replica's read calls, and keeps those that wait for a read barrier.
pub struct Reads {
    pub pulls: Pulls,
    pub wakeups: Wakeups,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    read: ReadCall,
    asked: Receiver<Answer<u64>>,
    /// The offset that the leader had applied, once it has answered.
    offset: Option<u64>,
    deadline: Duration,
}

impl Reads {
    pub fn new(auto_create_groups: bool) -> Self {
        Self {
            pulls: Pulls::new(auto_create_groups),
            wakeups: Wakeups::default(),
            waiting: VecDeque::new(),
        }
    }

    /// Whether a copy that may be behind would give a true answer.
    pub fn needs_no_leader(&mut self, read: &ReadCall, store: &Store, sessions: &Sessions) -> bool {
        let catalog = store.catalog();
        store.is_complete()
            && match read {
                ReadCall::Pull(pull, _) => self.pulls.knows(store, sessions, pull),
                ReadCall::Leased(read, _) => read.granted.applied <= store.applied().offset,
                ReadCall::Topic(name, _) => catalog.topic(name).is_some(),
                // The answer may be stale, but a change of consumers that is on its way will bring a notice
                // to rebalance.
                ReadCall::ClientIds(group, _) => {
                    catalog.group(group).is_some_and(|it| !it.members.is_empty())
                }
                _ => false,
            }
    }

    /// Makes a read wait for a read barrier, and returns the call that asks the leader for it. If too many
    /// reads are waiting, this one is refused instead.
    pub fn defer(&mut self, read: ReadCall, now: Duration) -> Option<LeaderCall> {
        if self.waiting.len() >= MAX_WAITING {
            read.refuse(Refusal::Busy(format!("{MAX_WAITING} reads are waiting already")));
            return None;
        }
        let (reply, asked) = Reply::channel();
        self.waiting.push_back(Waiting { read, asked, offset: None, deadline: now + WAIT_LIMIT });
        Some(LeaderCall::ReadBarrier((), reply))
    }

    pub fn resume(&mut self, store: &Store, sessions: &Sessions, now: Now) {
        while let Some(mut first) = self.waiting.pop_front() {
            let refusal = match first.asked.try_recv() {
                Ok(Ok(offset)) => first.offset.replace(offset).and(None),
                Ok(Err(refusal)) => Some(refusal),
                Err(TryRecvError::Empty | TryRecvError::Closed) => None,
            };
            if first.offset.is_some_and(|offset| offset <= store.applied().offset) {
                self.serve(first.read, store, sessions, now);
            } else if let Some(refusal) = refusal {
                first.read.refuse(refusal);
            } else if now.steady >= first.deadline {
                first
                    .read
                    .refuse(Refusal::Unavailable("this replica is behind its leader".to_owned()));
            } else {
                return self.waiting.push_front(first);
            }
        }
    }

    pub fn serve(&mut self, read: ReadCall, store: &Store, sessions: &Sessions, now: Now) {
        let catalog = store.catalog();
        match read {
            ReadCall::Pull(pull, reply) => {
                self.pulls.pull(store, sessions, pull, reply, now.steady)
            }
            ReadCall::ClientIds(group, reply) => {
                let members = catalog.group(&group).map(|group| group.members.keys());
                reply.send(Ok(members.into_iter().flatten().cloned().collect()));
            }
            ReadCall::Topic(name, reply) => reply.send(Ok(catalog.topic(&name).cloned())),
            ReadCall::Bounds(queue, reply) => {
                // As in RocketMQ, a queue that does not exist is an empty one.
                let queue = find_queue(catalog, &queue);
                reply.send(Ok(queue.map_or(0..0, |queue| store.queue_offsets(queue))));
            }
            ReadCall::Queue(QueueRange { queue, offsets }, reply) => {
                let queue = find_queue(catalog, &queue);
                reply.send(Ok(queue.map_or(QueueReader::empty(0), |it| store.queue(it, offsets))));
            }
            ReadCall::Leased(LeasedRead { receive, granted }, reply) => {
                reply.send(Ok(LeaseFetch::new(store, receive, granted)))
            }
            ReadCall::Copies(group_topic, reply) => {
                reply.send(Ok(CopySearch::new(store, group_topic)))
            }
            ReadCall::Snapshot((), reply) => {
                let readable = store.readable();
                let log = store.applied_log();
                let schedule = store.schedule_reader();
                let relocated = store.relocation_index();
                reply.send(Ok(Snapshot {
                    readable,
                    log,
                    schedule,
                    relocated,
                    now_ms: now.wall_ms(),
                }));
            }
            ReadCall::Backlog((), reply) => reply.send(Ok(backlog(store, now))),
            ReadCall::Inspect(look, reply) => {
                look(store);
                reply.send(Ok(()));
            }
        }
    }
}
