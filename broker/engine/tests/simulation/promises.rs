//! The records besides sends that a client is told are stored: cancellations, transactions'
//! outcomes, leases, acknowledgements, members, locks, resets and deletions.

use std::collections::{BTreeMap, BTreeSet};

use tminus_engine::api::{
    AckAction, AckOutcome, Action, AdminOp, Call, Consumer, Delay, Heartbeat, LeaderCall,
    LeaseAcks, Lock, OffsetReset, ReceiptHandle, Reply, SessionCall, TimerOp, TimerOpResult,
};
use tminus_protocol::names::HALF_TOPIC;

use crate::edits::deletion;
use crate::groups::{client, member};
use crate::leases::{ask, group_topic, settle_ticket};
use crate::transactions::{end, half};
use crate::world::*;

/// Its messages are all cancelled or decided, and each has a queue position of its own to watch.
const TOPIC: &str = "decided";

type Listener = Box<dyn FnMut(&mut Facts) -> bool>;

#[derive(Default)]
pub struct Promises {
    listeners: Vec<Listener>,
    facts: Facts,
    next: u64,
    delivered: Vec<u64>,
}

/// A fact is `None` from when its change is asked for until that is answered.
#[derive(Default)]
struct Facts {
    /// Those that are stored and not yet decided: number, id, and whether it is a transaction's.
    undecided: Vec<(u64, u64, bool)>,
    is_delivered: BTreeMap<u64, Option<bool>>,
    is_leased: BTreeMap<ReceiptHandle, Option<bool>>,
    /// With a lock on a queue, for a group of its own.
    is_member: BTreeMap<u64, Option<bool>>,
    /// A topic of its own, and a group that was reset in it.
    exists: BTreeMap<u64, Option<bool>>,
}

fn consumer(number: u64) -> Consumer {
    Consumer { group: format!("g{number}"), client: "c".to_owned() }
}

impl Promises {
    fn ask<Q, T: 'static, C: Into<Call>>(
        &mut self,
        world: &mut World,
        row: fn(Q, Reply<T>) -> C,
        request: Q,
        then: impl Fn(&mut Facts, T) + 'static,
    ) {
        let mut pending = world.submit(row, request);
        self.listeners.push(Box::new(move |facts| {
            pending.try_recv().map(|answer| answer.map(|it| then(facts, it))).is_err()
        }));
    }

    pub fn act(&mut self, world: &mut World) {
        self.next += 1;
        let number = self.next;
        match world.rng.u8(..7) {
            6 => self.make_or_delete(world, number),
            0 | 1 => {
                let is_half = world.rng.bool();
                let delay = if is_half { Delay::None } else { Delay::AfterMs(3_600_000) };
                let send = send_of(TOPIC, 0, vec![new_message(number, 8, delay)]);
                let send = if is_half { half(send) } else { send };
                self.ask(world, LeaderCall::Send, send, move |facts, receipt| {
                    facts.undecided.push((number, receipt.messages[0].id, is_half));
                    facts.is_delivered.insert(number, Some(false));
                });
            }
            2 if let Some((number, id, is_half)) = self.facts.undecided.pop() => {
                let delivers = world.rng.bool();
                let go =
                    if is_half { Action::Commit } else { Action::Reschedule(Delay::AfterMs(100)) };
                let change = end(id, if delivers { go } else { Action::Cancel });
                let change = TimerOp {
                    topic: if is_half { HALF_TOPIC } else { TOPIC }.to_owned(),
                    ..change
                };
                self.facts.is_delivered.insert(number, None);
                self.ask(world, LeaderCall::TimerOp, change, move |facts, changed| {
                    assert!(matches!(changed, TimerOpResult::Applied { count: 1, .. }));
                    facts.is_delivered.insert(number, Some(delivers));
                });
            }
            3 => self.ask(world, LeaderCall::GrantLeases, ask(2, "1h"), |facts, granted| {
                facts
                    .is_leased
                    .extend(granted.receipts.iter().map(|(receipt, _)| (*receipt, Some(true))));
            }),
            4 if let Some((&receipt, fact)) =
                self.facts.is_leased.iter_mut().rfind(|(_, it)| **it == Some(true)) =>
            {
                *fact = None;
                let settle = LeaseAcks {
                    holder: None,
                    group_topic: group_topic(),
                    actions: vec![(receipt, AckAction::Ack)],
                };
                self.ask(world, LeaderCall::AckLeases, settle, move |facts, answers| {
                    // Otherwise it was evicted, and this test does not follow it.
                    facts.is_leased.insert(receipt, Some(answers[0] != Ok(AckOutcome::Done)));
                });
            }
            _ if let Some((&old, fact)) =
                self.facts.is_member.iter_mut().find(|(_, it)| **it == Some(true))
                && world.rng.bool() =>
            {
                *fact = None;
                let lock = Lock { consumer: consumer(old), queues: vec![queue("a", 0)] };
                drop(world.submit(LeaderCall::Unlock, lock));
                self.ask(world, SessionCall::Leave, consumer(old), move |facts, ()| {
                    _ = facts.is_member.insert(old, Some(false))
                });
            }
            _ => {
                let Consumer { group, client: name } = consumer(number);
                let heartbeat = Heartbeat {
                    session: client(number),
                    client: name,
                    groups: vec![(group, member(1))],
                };
                drop(world.submit(SessionCall::Heartbeat, heartbeat));
                let lock = Lock { consumer: consumer(number), queues: vec![queue("a", 0)] };
                self.ask(world, LeaderCall::Lock, lock, move |facts, held| {
                    facts.is_member.insert(number, (!held.is_empty()).then_some(true));
                });
            }
        }
    }

    fn make_or_delete(&mut self, world: &mut World, number: u64) {
        let old = self.facts.exists.iter_mut().find(|(_, it)| **it == Some(true));
        if let Some((&number, fact)) = old.filter(|_| world.rng.bool()) {
            let name = format!("e{number}");
            *fact = None;
            drop(world.submit(LeaderCall::Admin, deletion(&name)));
            let edit = AdminOp::DeleteGroup { name, with_offsets: true };
            let then = move |facts: &mut Facts, ()| _ = facts.exists.insert(number, Some(false));
            return self.ask(world, LeaderCall::Admin, edit, then);
        }
        let name = format!("e{number}");
        let send = send_of(&name, 0, vec![new_message(number, 8, Delay::None)]);
        drop(world.submit(LeaderCall::Send, send));
        let group = AdminOp::Group { name: name.clone(), settings: Default::default() };
        drop(world.submit(LeaderCall::Admin, group));
        let reset =
            OffsetReset { group: name.clone(), topic: name, offsets: vec![(0, 0)], may_skip: true };
        let then = move |facts: &mut Facts, _| _ = facts.exists.insert(number, Some(true));
        self.ask(world, LeaderCall::ResetOffsets, reset, then);
    }

    pub fn listen(&mut self) {
        self.listeners.retain_mut(|listener| listener(&mut self.facts));
    }

    pub fn watch(&mut self, world: &mut World) {
        self.listen();
        let new = world.read_from(queue(TOPIC, 0), self.delivered.len() as u64);
        self.delivered.extend(new.iter().map(|seen| seen.number));
    }

    /// Just after a restart.
    pub fn check_kept(&self, world: &mut World) {
        for (number, is_member) in &self.facts.is_member {
            let group = world
                .store()
                .catalog()
                .group(&consumer(*number).group)
                .cloned()
                .unwrap_or_default();
            let has = [!group.members.is_empty(), !group.locks.is_empty()];
            assert!(is_member.is_none_or(|it| has == [it; 2]), "member {number}: {has:?}");
        }
        for (number, exists) in &self.facts.exists {
            let (catalog, name) = (world.store().catalog(), format!("e{number}"));
            let is_reset = catalog.group(&name).is_some_and(|it| !it.resets.is_empty());
            let has = [catalog.topic(&name).is_some(), catalog.group(&name).is_some(), is_reset];
            assert!(exists.is_none_or(|it| has == [it; 3]), "{name}: {has:?}");
        }
        for (receipt, is_leased) in &self.facts.is_leased {
            let settled = settle_ticket(world, *receipt, AckAction::Ack);
            assert!(
                is_leased.is_none_or(|it| it == (settled == AckOutcome::Done)),
                "{receipt}: {settled:?}"
            );
        }
    }

    /// Once all that was decided is due.
    pub fn check_delivered(&self, world: &mut World) {
        let delivered = BTreeSet::from_iter(&self.delivered);
        assert_eq!(delivered.len(), self.delivered.len(), "one came twice");
        for (number, fact) in &self.facts.is_delivered {
            assert!(fact.is_none_or(|it| it == delivered.contains(number)), "{number}: {fact:?}");
        }
        for &(number, id, is_half) in &self.facts.undecided {
            let change = TimerOp {
                topic: if is_half { HALF_TOPIC } else { TOPIC }.to_owned(),
                ..end(id, Action::Cancel)
            };
            let changed = world.call(LeaderCall::TimerOp, change);
            assert!(
                matches!(changed, Ok(TimerOpResult::Applied { .. })),
                "{number} is no longer pending"
            );
        }
    }

    /// Whether each kind was both made and ended.
    pub fn is_varied(&self) -> bool {
        let has_both = |facts: Vec<&Option<bool>>| {
            facts.contains(&&Some(true)) && facts.contains(&&Some(false))
        };
        let Facts { is_delivered, is_leased, is_member, exists, .. } = &self.facts;
        [
            is_delivered.values().collect(),
            is_leased.values().collect(),
            is_member.values().collect(),
            exists.values().collect(),
        ]
        .into_iter()
        .all(has_both)
    }
}
