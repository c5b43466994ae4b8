//! TODO

use tminus_engine::api::{
    Answer, Filter, LeaderCall, LeasedRead, MOST_AT_ONCE, ReadCall, Receive, Received, Settle,
    Settled, Sorted,
};

use crate::runtime::handle::Handle;

/// After this many grants with nothing to deliver, the caller has its turn again.
const MOST_ROUNDS: usize = 8;

impl Handle {
    /// The messages that are there now, without waiting for more. A large or slow read waits for its `turn`.
    pub async fn receive<Turn: Future>(
        &self,
        receive: Receive,
        turn: impl Fn() -> Turn,
    ) -> Answer<Received> {
        let filter = Filter::parse(&receive.filter.language, &receive.filter.expression)?;
        let mut count = receive.count;
        for _ in 0..MOST_ROUNDS {
            let granted =
                self.call(LeaderCall::GrantLeases, Receive { count, ..receive.clone() }).await?;
            if granted.tickets.is_empty() {
                return Ok(Received { deliveries: Vec::new(), wait_ms: granted.wait_ms });
            }
            let (reading, filter) = (
                self.call(ReadCall::Leased, LeasedRead { receive: receive.clone(), granted })
                    .await?,
                filter.clone(),
            );
            let (_turn, Sorted { deliveries, verdicts, fault }) = match reading.is_quick() {
                true => (None, reading.run(&filter)),
                false => (Some(turn().await), self.read(move || Ok(reading.run(&filter))).await?),
            };
            let fault = self.report(fault.map_or(Ok(()), Err));
            if !verdicts.is_empty() {
                // If this fails, their leases end and they are sorted again.
                let _ = self
                    .call(LeaderCall::AckLeases, Settle { feed: receive.feed.clone(), verdicts })
                    .await;
            }
            if !deliveries.is_empty() {
                return Ok(Received { deliveries, wait_ms: None });
            }
            fault?;
            // The filter takes few, so look through more at a time.
            count = (count * 4).min(MOST_AT_ONCE);
        }
        Ok(Received { deliveries: Vec::new(), wait_ms: Some(0) })
    }

    /// Follows a lease that has been evicted to its message's copy.
    pub async fn settle(&self, settle: Settle) -> Answer<Vec<Answer<Settled>>> {
        let mut answers = self.call(LeaderCall::AckLeases, settle.clone()).await?;
        for (answer, (ticket, verdict)) in answers.iter_mut().zip(&settle.verdicts) {
            if let (Ok(Settled::Absent), Some(change)) = (&answer, settle.change(*ticket, *verdict))
            {
                *answer = self.call(LeaderCall::TimerOp, change).await.map(Settled::from);
            }
        }
        Ok(answers)
    }
}
