//! Receipt handles that name their shard, so that any replica takes them, and the limits of the consumers
//! that get such handles: gRPC's and HTTP's.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use tminus_engine::api::{AckAction, AckOutcome, Answer, GroupTopic, LeaseAcks, ReceiptHandle};

use super::Shards;
use crate::service::send_options::illegal;

/// The most messages in one receive, and the most handles in one acknowledgement.
pub const MAX_RECEIVED: usize = 32;
pub const MAX_ACKS: usize = 1024;
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A receive's invisible time. Apache wants 10 s at least. Under 1 s it would be over before the message could
/// be acknowledged.
pub const INVISIBLE_MS: RangeInclusive<u64> = 1000..=12 * 3600 * 1000;
pub const ALREADY_ACKED: &str = "the message has been acknowledged already";
pub const SUPERSEDED: &str = "the invisible time ran out, and the message has been offered again";

pub fn handle(shard: &str, receipt: ReceiptHandle) -> String {
    format!("{receipt}@{shard}")
}

/// Splits a handle into its shard's name and what that shard knows it by.
pub fn read(handle: &str) -> Option<(&str, ReceiptHandle)> {
    let (receipt, shard) = handle.split_once('@')?;
    Some((shard, receipt.parse().ok()?))
}

impl Shards {
    /// Applies an ack action to each receipt handle, on the handle's own shard, and returns one answer for each.
    pub async fn acknowledge_each(
        &self,
        group_topic: &GroupTopic,
        handles: &[&str],
        action: AckAction,
    ) -> Vec<Answer<AckOutcome>> {
        let malformed = || illegal("the receipt handle is malformed, or was not issued by Tminus");
        let mut all = vec![None; handles.len()];
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for (at, handle) in handles.iter().enumerate() {
            if let Some((shard, receipt)) = read(handle) {
                by_shard.entry(shard).or_default().push((at, receipt));
            }
        }
        for (shard, receipts) in by_shard {
            let actions = receipts.iter().map(|(_, receipt)| (*receipt, action)).collect();
            let answers =
                self.acknowledge(shard, LeaseAcks::new(group_topic.clone(), actions)).await;
            let answers = answers.unwrap_or_else(|refusal| vec![Err(refusal); receipts.len()]);
            for ((at, _), answer) in receipts.into_iter().zip(answers) {
                all[at] = Some(answer);
            }
        }
        all.into_iter().map(|answer| answer.unwrap_or_else(|| Err(malformed()))).collect()
    }
}
