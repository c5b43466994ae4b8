//! Receives and acknowledgements on this shard. The leader grants the leases, and this replica reads and
//! filters their messages outside the engine.

use tminus_engine::api::{
    AckAction, AckOutcome, Answer, CopyStep, GroupTopic, LeaderCall, LeaseAcks, LeaseFetched,
    LeasedRead, MAX_LEASES_PER_RECEIVE, ReadCall, ReceiptHandle, Receive, Received, Refusal,
    TimerOpResult,
};

use crate::runtime::handle::Handle;

/// The most grants that one receive makes with nothing to deliver, before it returns to its caller.
const MAX_ROUNDS: usize = 8;
/// How often an ack action looks for a copy, which may fire between the search and the action.
const MAX_SEARCHES: usize = 4;

impl Handle {
    /// Leases and reads the messages that are there, without waiting for more. A large or slow
    /// read first awaits `turn`.
    pub async fn receive<Turn: Future>(
        &self,
        receive: Receive,
        turn: impl Fn() -> Turn,
    ) -> Answer<Received> {
        let filter = receive.filter.parse()?;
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
                        LeaseAcks::new(receive.group_topic.clone(), actions),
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

    /// Applies ack actions to leases, whether or not they have been evicted.
    pub async fn acknowledge(&self, acks: LeaseAcks) -> Answer<Vec<Answer<AckOutcome>>> {
        let mut answers = self.call(LeaderCall::AckLeases, acks.clone()).await?;
        for (answer, (receipt, action)) in answers.iter_mut().zip(acks.actions) {
            if *answer == Ok(AckOutcome::Absent) && action.is_consumers() {
                *answer = Box::pin(self.acknowledge_copy(&acks.group_topic, receipt, action)).await;
            }
        }
        Ok(answers)
    }

    /// Applies an ack action to the copy of a lease's message, if the lease has been evicted.
    async fn acknowledge_copy(
        &self,
        group_topic: &GroupTopic,
        receipt: ReceiptHandle,
        action: AckAction,
    ) -> Answer<AckOutcome> {
        for _ in 0..MAX_SEARCHES {
            let search = self.call(ReadCall::Copies, group_topic.clone()).await?;
            let outcome = match self.read(move || search.run(receipt, action)).await? {
                CopyStep::Answer(outcome) => Some(outcome),
                CopyStep::ChangeTimer(timer_op) => {
                    let result = self.call(LeaderCall::TimerOp, timer_op).await?;
                    matches!(result, TimerOpResult::Applied { .. }).then_some(AckOutcome::Done)
                }
                CopyStep::Ask(ack) => self.call(LeaderCall::AckCopy, ack).await?,
                CopyStep::SearchAgain => None,
            };
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
        Err(Refusal::Busy("other calls keep changing this message; try again".to_owned()))
    }
}
