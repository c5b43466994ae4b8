//! The leases that a push consumer holds, and their renewal while it is on this connection.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tminus_engine::api::{
    AckAction, AckOutcome, Delivery, GroupTopic, LeaseAcks, RENEWAL_LIMIT_MS, RENEWED_MS,
    ReceiptHandle,
};
use tokio::time::Instant;

use crate::shards::Shards;

/// The first renewal comes early, since it names the lease's holder, and only then does the lease outlast this
/// connection. Most messages are acknowledged sooner still.
const FIRST_RENEWAL: Duration = Duration::from_secs(1);
const RENEWAL_PERIOD: Duration = Duration::from_secs(20);

/// The leases that a push consumer has been given, and has not acknowledged.
#[derive(Default)]
pub(super) struct HeldLeases(Mutex<HashMap<GroupTopic, Held>>);

/// A consumer's leases in one group and topic.
#[derive(Default)]
struct Held {
    /// The leases, by their shards and receipt handles.
    leases: BTreeMap<(Arc<str>, ReceiptHandle), Times>,
    /// The last receive's attempt id, and the token in its receipt handles.
    last: Option<(String, u64)>,
}

struct Times {
    given_at: Instant,
    renew_at: Instant,
}

impl HeldLeases {
    pub fn hold(
        &self,
        shard: &str,
        group_topic: &GroupTopic,
        attempt: Option<String>,
        given: &[Delivery],
    ) {
        let mut all = self.0.lock();
        let shard = Arc::<str>::from(shard);
        let given_at = Instant::now();
        let times = || Times { given_at, renew_at: given_at + FIRST_RENEWAL };
        let held = all.entry(group_topic.clone()).or_default();
        held.leases.extend(given.iter().map(|it| ((shard.clone(), it.receipt), times())));
        held.last = attempt.zip(given.first().map(|it| it.receipt.token));
    }

    pub fn let_go(
        &self,
        shard: &str,
        group_topic: &GroupTopic,
        receipts: impl Iterator<Item = ReceiptHandle>,
    ) {
        if let Some(held) = self.0.lock().get_mut(group_topic) {
            let shard = Arc::<str>::from(shard);
            receipts.for_each(|receipt| _ = held.leases.remove(&(shard.clone(), receipt)));
        }
    }

    /// Ends the leases of the last receive if it had this attempt id. A client repeats the id if the answer did not reach
    /// it.
    pub async fn take_back(&self, shards: &Shards, group_topic: &GroupTopic, attempt: &str) {
        let last = self
            .0
            .lock()
            .get_mut(group_topic)
            .and_then(|it| it.last.take_if(|(id, _)| id == attempt));
        if let Some((_, token)) = last {
            self.extend(shards, None, |own, receipt, _| {
                own == group_topic && receipt.token == token
            })
            .await;
        }
    }

    pub async fn release_all(&self, shards: &Shards) {
        self.extend(shards, None, |_, _, _| true).await;
    }

    /// Renews the leases whose turn it is. A client that has made no call since it was given one may never have got it,
    /// so that lease is left to run out.
    pub async fn renew(&self, shards: &Shards, client: &str, heard_at: Instant) {
        let now = Instant::now();
        let is_due =
            |_: &GroupTopic, _, times: &Times| times.given_at < heard_at && times.renew_at <= now;
        self.extend(shards, Some(client), is_due).await;
    }

    /// Renews the chosen leases for a holder, or with none releases them.
    async fn extend(
        &self,
        shards: &Shards,
        holder: Option<&str>,
        is_chosen: impl Fn(&GroupTopic, ReceiptHandle, &Times) -> bool,
    ) {
        let action = AckAction::RenewMs(if holder.is_some() { RENEWED_MS } else { 0 });
        let mut calls = HashMap::<_, Vec<_>>::new();
        self.0.lock().retain(|group_topic, held| {
            held.leases.retain(|(shard, receipt), times| {
                let is_chosen = is_chosen(group_topic, *receipt, times);
                if is_chosen {
                    times.renew_at = Instant::now() + RENEWAL_PERIOD;
                    calls
                        .entry((shard.clone(), group_topic.clone()))
                        .or_default()
                        .push((*receipt, action));
                }
                times.given_at.elapsed() < Duration::from_millis(RENEWAL_LIMIT_MS)
                    && (holder.is_some() || !is_chosen)
            });
            !held.leases.is_empty()
        });
        let call = async |((shard, group_topic), actions): ((Arc<str>, GroupTopic), Vec<_>)| {
            let acks = LeaseAcks {
                group_topic: group_topic.clone(),
                actions: actions.clone(),
                holder: holder.map(Into::into),
            };
            let answers = shards.acknowledge(&shard, acks).await.unwrap_or_default();
            let gone =
                actions.iter().zip(answers).filter(|(_, answer)| *answer != Ok(AckOutcome::Done));
            self.let_go(&shard, &group_topic, gone.map(|((receipt, _), _)| *receipt));
        };
        join_all(calls.into_iter().map(call)).await;
    }
}
