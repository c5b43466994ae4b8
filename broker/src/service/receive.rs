//! TODO

use tminus_engine::api::{
    AckOutcome, Answer, Filter, LeaderCall, LeaseAcks, LeaseFetched, LeasedRead, MAX_AT_ONCE,
    ReadCall, Receive, Received,
};

use crate::runtime::handle::Handle;

/// After this many grants with nothing to deliver, the caller has its turn again.
const MAX_ROUNDS: usize = 8;

impl Handle {
    /// The messages that are there now, without waiting for more. A large or slow read waits for its `turn`.
    pub async fn receive<Turn: Future>(
        &self,
        receive: Receive,
        turn: impl Fn() -> Turn,
    ) -> Answer<Received> {
        let filter = Filter::parse(&receive.filter.language, &receive.filter.expression)?;
        let mut count = receive.count;
        for _ in 0..MAX_ROUNDS {
            let granted =
                self.call(LeaderCall::GrantLeases, Receive { count, ..receive.clone() }).await?;
            if granted.receipts.is_empty() {
                return Ok(Received { deliveries: Vec::new(), wait_ms: granted.wait_ms });
            }
            let reading = self
                .call(ReadCall::Leased, LeasedRead { receive: receive.clone(), granted })
                .await?;
            let filter = filter.clone();
            let (_turn, LeaseFetched { deliveries, actions, fault }) = match reading.is_quick() {
                true => (None, reading.run(&filter)),
                false => (Some(turn().await), self.read(move || Ok(reading.run(&filter))).await?),
            };
            let fault = self.report(fault.map_or(Ok(()), Err));
            if !actions.is_empty() {
                // If this fails, their leases end and they are sorted again.
                let _ = self
                    .call(
                        LeaderCall::AckLeases,
                        LeaseAcks { group_topic: receive.group_topic.clone(), actions },
                    )
                    .await;
            }
            if !deliveries.is_empty() {
                return Ok(Received { deliveries, wait_ms: None });
            }
            fault?;
            // The filter takes few, so look through more at a time.
            count = (count * 4).min(MAX_AT_ONCE);
        }
        Ok(Received { deliveries: Vec::new(), wait_ms: Some(0) })
    }

    /// Follows a lease that has been evicted to its message's copy.
    pub async fn acknowledge(&self, acknowledge: LeaseAcks) -> Answer<Vec<Answer<AckOutcome>>> {
        let mut answers = self.call(LeaderCall::AckLeases, acknowledge.clone()).await?;
        for (answer, (receipt, action)) in answers.iter_mut().zip(&acknowledge.actions) {
            if let (Ok(AckOutcome::Absent), Some(change)) =
                (&answer, acknowledge.change(*receipt, *action))
            {
                *answer = self.call(LeaderCall::TimerOp, change).await.map(AckOutcome::from);
            }
        }
        Ok(answers)
    }
}
