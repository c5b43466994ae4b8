//! Consumers that lease messages through any replica, and what they have been told.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_engine::api::{
    AckAction, AckOutcome, Answer, Granted, LeaderCall, LeaseAcks, ReceiptHandle,
};

use super::shard::{Shard, outcome};
use crate::leases::{ask, group_topic};
use crate::world::*;

#[derive(Default)]
pub struct Receivers {
    /// With when each was asked.
    grants: Vec<(Duration, Pending<Granted>)>,
    acks: Vec<(ReceiptHandle, Pending<Vec<Answer<AckOutcome>>>)>,
    unacked: Vec<ReceiptHandle>,
    /// By message, and then by token: when it was asked for, and when the answer came.
    history: BTreeMap<ReceiptHandle, BTreeMap<u64, (Duration, Duration)>>,
    pub acked: Vec<ReceiptHandle>,
}

const INVISIBLE: &str = "2s";

fn message(receipt: ReceiptHandle) -> ReceiptHandle {
    ReceiptHandle { token: 0, ..receipt }
}

impl Receivers {
    pub fn act(&mut self, shard: &mut Shard, at: usize) {
        if shard.rng.bool() {
            self.grants
                .push((shard.now, shard.submit(at, LeaderCall::GrantLeases, ask(4, INVISIBLE))));
        }
        // Some are left to expire.
        for receipt in std::mem::take(&mut self.unacked) {
            if shard.rng.u8(..4) > 0 {
                let settle = LeaseAcks {
                    holder: None,
                    group_topic: group_topic(),
                    actions: vec![(receipt, AckAction::Ack)],
                };
                self.acks.push((receipt, shard.submit(at, LeaderCall::AckLeases, settle)));
            }
        }
    }

    pub fn listen(&mut self, now: Duration) {
        self.grants.retain_mut(|(asked, pending)| {
            let Some(answer) = outcome(pending) else { return true };
            for (receipt, _) in answer.unwrap_or_default().receipts {
                let earlier = self
                    .history
                    .entry(message(receipt))
                    .or_default()
                    .insert(receipt.token, (*asked, now));
                assert_eq!(earlier, None, "two receives got {receipt}");
                self.unacked.push(receipt);
            }
            false
        });
        self.acks.retain_mut(|(receipt, pending)| {
            let Some(answer) = outcome(pending) else { return true };
            self.acked.extend((answer == Ok(vec![Ok(AckOutcome::Done)])).then_some(*receipt));
            false
        });
    }

    /// Returns how many messages were offered again.
    pub fn check(&self, skew: Duration) -> usize {
        for receipt in &self.acked {
            let last = self.history[&message(*receipt)].last_key_value().unwrap().0;
            assert_eq!(*last, receipt.token, "{receipt} was offered after its acknowledgement");
        }
        for (receipt, grants) in &self.history {
            for ((asked, _), (_, again)) in grants.values().zip(grants.values().skip(1)) {
                assert!(
                    *again + 2 * skew >= *asked + time(INVISIBLE),
                    "{receipt} was offered while hidden"
                );
            }
        }
        self.history.values().filter(|grants| grants.len() > 1).count()
    }
}
