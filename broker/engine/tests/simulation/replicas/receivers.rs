//! Consumers that lease messages through any replica, and what they have been told.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_engine::api::{Answer, Granted, LeaderCall, Settle, Settled, Ticket, Verdict};

use super::shard::{Shard, outcome};
use crate::leases::{ask, feed};
use crate::world::*;

#[derive(Default)]
pub struct Receivers {
    /// With when each was asked.
    grants: Vec<(Duration, Pending<Granted>)>,
    acks: Vec<(Ticket, Pending<Vec<Answer<Settled>>>)>,
    unacked: Vec<Ticket>,
    /// By message, and then by token: when it was asked for, and when the answer came.
    history: BTreeMap<Ticket, BTreeMap<u64, (Duration, Duration)>>,
    pub acked: Vec<Ticket>,
}

const INVISIBLE: &str = "2s";

fn message(ticket: Ticket) -> Ticket {
    Ticket { token: 0, ..ticket }
}

impl Receivers {
    pub fn act(&mut self, shard: &mut Shard, at: usize) {
        if shard.rng.bool() {
            self.grants
                .push((shard.now, shard.submit(at, LeaderCall::GrantLeases, ask(4, INVISIBLE))));
        }
        // Some are left to expire.
        for ticket in std::mem::take(&mut self.unacked) {
            if shard.rng.u8(..4) > 0 {
                let settle = Settle { feed: feed(), verdicts: vec![(ticket, Verdict::Ack)] };
                self.acks.push((ticket, shard.submit(at, LeaderCall::AckLeases, settle)));
            }
        }
    }

    pub fn listen(&mut self, now: Duration) {
        self.grants.retain_mut(|(asked, pending)| {
            let Some(answer) = outcome(pending) else { return true };
            for (ticket, _) in answer.unwrap_or_default().tickets {
                let earlier = self
                    .history
                    .entry(message(ticket))
                    .or_default()
                    .insert(ticket.token, (*asked, now));
                assert_eq!(earlier, None, "two receives got {ticket}");
                self.unacked.push(ticket);
            }
            false
        });
        self.acks.retain_mut(|(ticket, pending)| {
            let Some(answer) = outcome(pending) else { return true };
            self.acked.extend((answer == Ok(vec![Ok(Settled::Done)])).then_some(*ticket));
            false
        });
    }

    /// Returns how many messages were offered again.
    pub fn check(&self, skew: Duration) -> usize {
        for ticket in &self.acked {
            let last = self.history[&message(*ticket)].last_key_value().unwrap().0;
            assert_eq!(*last, ticket.token, "{ticket} was offered after its acknowledgement");
        }
        for (ticket, grants) in &self.history {
            for ((asked, _), (_, again)) in grants.values().zip(grants.values().skip(1)) {
                assert!(
                    *again + 2 * skew >= *asked + time(INVISIBLE),
                    "{ticket} was offered while hidden"
                );
            }
        }
        self.history.values().filter(|grants| grants.len() > 1).count()
    }
}
