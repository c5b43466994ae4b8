//! Receives and acknowledgements on this shard. The leader grants the leases, and this replica reads and
//! filters their messages outside the engine.

use tminus_engine::api::{
    AckOutcome, Answer, Filter, LeaderCall, LeaseAcks, LeaseFetched, LeasedRead,
    MAX_LEASES_PER_RECEIVE, ReadCall, Receive, Received,
};

use crate::runtime::handle::Handle;

/// The most grants that one receive makes with nothing to deliver, before it returns to its caller.
const MAX_ROUNDS: usize = 8;

impl Handle {
    /// Leases and reads the messages that are there, without waiting for more. A large or slow
    /// read first awaits `turn`.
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
            let fetch = self
                .call(ReadCall::Leased, LeasedRead { receive: receive.clone(), granted })
                .await?;
            let filter = filter.clone();
            let (_turn, LeaseFetched { deliveries, actions, fault }) = match fetch.is_quick() {
                true => (None, fetch.run(&filter)),
                false => (Some(turn().await), self.read(move || Ok(fetch.run(&filter))).await?),
            };
            let fault = self.check_read(fault.map_or(Ok(()), Err));
            if !actions.is_empty() {
                // If the call fails, the messages' leases run out, and a later receive decides
                // their ack actions again.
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
            // The filter passes few messages, so the next round looks through more.
            count = (count * 4).min(MAX_LEASES_PER_RECEIVE);
        }
        Ok(Received { deliveries: Vec::new(), wait_ms: Some(0) })
    }

    /// Applies ack actions to leases. If a lease is absent, it may have been evicted, so its action is tried
    /// as a timer operation on the message's delayed copy.
    pub async fn acknowledge(&self, acks: LeaseAcks) -> Answer<Vec<Answer<AckOutcome>>> {
        let mut answers = self.call(LeaderCall::AckLeases, acks.clone()).await?;
        for (answer, (receipt, action)) in answers.iter_mut().zip(&acks.actions) {
            if let (Ok(AckOutcome::Absent), Some(timer_op)) =
                (&answer, acks.timer_op(*receipt, *action))
            {
                *answer = self.call(LeaderCall::TimerOp, timer_op).await.map(AckOutcome::from);
            }
        }
        Ok(answers)
    }
}
