//! Passing a call on a name to the shard that owns the name's slot.

use std::time::Duration;

use tminus_engine::api::{
    Answer, LeaderCall, Refusal, SendReceipt, SendRequest, TimerOp, TimerOpResult,
};
use tminus_engine::moves::owners::by_preference;
use tminus_protocol::timer_name;
use tminus_store::NAME_LEVEL;
use tokio::time::{Instant, sleep};

use super::Shards;

/// How long a call waits for a slot that is between owners. Stock clients give a whole request 3 s.
const TRANSFER_WAIT: Duration = Duration::from_secs(2);
const TRANSFER_PAUSE: Duration = Duration::from_millis(10);

/// Whether a call's name is reason enough to raise a log's format level.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

impl Shards {
    /// Sends a named message, and returns the name of the shard that decided it.
    pub async fn send_named(&self, send: SendRequest) -> Answer<(String, SendReceipt)> {
        self.send_by_name(send, Need::Required).await
    }

    async fn send_by_name(&self, send: SendRequest, need: Need) -> Answer<(String, SendReceipt)> {
        if self.has_every_name() {
            return Ok((self.own.clone(), self.engine.send(send).await?));
        }
        Box::pin(self.send_to_owner(send, need)).await
    }

    /// Whether this is the only shard, and can take names. That spares each call the search for an owner.
    fn has_every_name(&self) -> bool {
        !self.are_several() && self.is_at_newest_level(&self.own)
    }

    async fn send_to_owner(&self, send: SendRequest, need: Need) -> Answer<(String, SendReceipt)> {
        let name = send.naming.as_ref().map_or("", |naming| &naming.name);
        let send = &send;
        let call = |shard: String| async move {
            match shard == self.own {
                true => self.engine.send(send.clone()).await,
                false => self.ask(&shard, LeaderCall::SendNamed, send.clone()).await,
            }
        };
        let (shard, receipt) = self.ask_owner_with(name, need, call).await?;
        if receipt.is_first {
            Box::pin(self.try_to_learn_topic(&shard)).await;
        }
        Ok((shard, receipt))
    }

    pub(super) async fn change_by_name(&self, name: &str, op: &TimerOp) -> Answer<TimerOpResult> {
        let call =
            |shard: String| async move { self.ask(&shard, LeaderCall::TimerOp, op.clone()).await };
        Ok(self.ask_owner(name, call).await?.1)
    }

    /// Sends a message whose name only serves to have it stored once. Such a name is no reason to raise a log's
    /// format level, which would end the way back from an upgrade, so until then the message goes without it.
    pub async fn send_once(&self, send: SendRequest) -> Answer<(String, SendReceipt)> {
        if self.format_of(&self.own).await?.level >= NAME_LEVEL {
            match self.send_by_name(send.clone(), Need::Optional).await {
                Err(Refusal::NotFound(_)) => {}
                answer => return answer,
            }
        }
        self.send(SendRequest { naming: None, ..send }, None).await
    }

    /// Makes a call of each shard that may own a name, the likeliest first, until one answers for the name.
    pub(super) async fn ask_owner<A, F: Future<Output = Answer<A>>>(
        &self,
        name: &str,
        call: impl Fn(String) -> F,
    ) -> Answer<(String, A)> {
        self.ask_owner_with(name, Need::Required, call).await
    }

    async fn ask_owner_with<A, F: Future<Output = Answer<A>>>(
        &self,
        name: &str,
        need: Need,
        call: impl Fn(String) -> F,
    ) -> Answer<(String, A)> {
        let deadline = Instant::now() + TRANSFER_WAIT;
        loop {
            let listed = self.list();
            let preferred =
                by_preference(&listed, timer_name::slot(name)).into_iter().map(|it| &it.name);
            // A shard that is in no list may still have slots, and is the only shard if there is no list.
            let unlisted = listed.iter().all(|it| it.name != self.own).then_some(&self.own);
            let mut failure = None;
            let mut is_moving = false;
            for shard in preferred.chain(unlisted) {
                let is_first = listed.first().is_none_or(|first| first.name == *shard);
                let answer = match self.check_may_own(shard, is_first, need).await {
                    Ok(()) => call(shard.clone()).await,
                    Err(refusal) => Err(refusal),
                };
                match answer {
                    Err(Refusal::NameElsewhere) => {}
                    Err(Refusal::Moving(_)) => is_moving = true,
                    // A shard that is down may not be the owner, and asking the others does no harm.
                    Err(down @ (Refusal::Unavailable(_) | Refusal::InDoubt)) => {
                        _ = failure.get_or_insert(down)
                    }
                    answer => return answer.map(|answer| (shard.clone(), answer)),
                }
            }
            if let Some(failure) = failure {
                return Err(failure);
            }
            if Instant::now() >= deadline {
                return Err(if is_moving {
                    Refusal::Moving(Vec::new())
                } else {
                    Refusal::NameElsewhere
                });
            }
            sleep(TRANSFER_PAUSE).await;
        }
    }

    /// Checks that a shard's format level lets it be asked about a name. A log rises before it is given a slot, so
    /// below the level only the first shard has any.
    async fn check_may_own(&self, shard: &str, is_first: bool, need: Need) -> Answer<()> {
        match self.format_of(shard).await?.level >= NAME_LEVEL {
            true => Ok(()),
            false if !is_first => Err(Refusal::NameElsewhere),
            false if need == Need::Required => {
                self.check_shard_level(shard, NAME_LEVEL, "naming messages").await
            }
            false => Err(Refusal::NotFound("the log has no names yet".to_owned())),
        }
    }
}
