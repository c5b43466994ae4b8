//! Serving a client for all shards at once, as the gRPC front end does.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{
    AckOutcome, Answer, LeaderCall, LeaseAcks, Receive, Received, Refusal, RemoteCall, Reply,
    SendReceipt, SendRequest, ShardCall,
};
use tminus_protocol::shards::Shard;
use tokio::time::Instant;

use super::Shards;

/// How long a shard that has failed a call is left out of the rotation.
const BACKOFF: Duration = Duration::from_secs(5);

/// The state of the rotation in which sends and receives go to the shards.
#[derive(Default)]
pub(super) struct Turns {
    sends: AtomicUsize,
    /// The shards that have failed a send. Receives have their own backoffs, since a shard that is too full
    /// for sends must still be consumed.
    senders: Backoffs,
    receivers: Backoffs,
}

/// The time until which each shard is left out of the rotation, by the shard's name.
type Backoffs = Mutex<HashMap<String, Instant>>;

impl Shards {
    pub fn are_several(&self) -> bool {
        self.list().iter().any(|shard| shard.name != self.own)
    }

    pub fn names(&self) -> Vec<String> {
        let listed = self.list();
        if listed.is_empty() {
            vec![self.own.clone()]
        } else {
            listed.iter().map(|it| it.name.clone()).collect()
        }
    }

    /// Calls a shard by its name, be it this one or another.
    pub async fn ask<Q, A, C: Into<RemoteCall>>(
        &self,
        name: &str,
        row: fn(Q, Reply<A>) -> C,
        request: Q,
    ) -> Answer<A> {
        if name == self.own {
            let (reply, answer) = Reply::channel();
            self.engine.submit_remote(row(request, reply).into());
            return answer.await.unwrap_or(Err(Refusal::InDoubt));
        }
        let listed = self.list();
        let shard = listed.iter().find(|shard| shard.name == name);
        let shard =
            shard.ok_or_else(|| Refusal::NotFound(format!("there is no shard {name:?}")))?;
        Box::pin(self.call(shard, row, request)).await
    }

    /// The names of the wanted shards that have not failed lately, or else of all the wanted ones, starting
    /// from the shard whose turn it is.
    fn in_turn(
        &self,
        backoffs: &Backoffs,
        turn: usize,
        is_wanted: impl Fn(&Shard) -> bool,
    ) -> Vec<String> {
        let listed = self.list();
        let mut names =
            Vec::from_iter(listed.iter().filter(|it| is_wanted(it)).map(|it| it.name.clone()));
        let mut backing_off = backoffs.lock();
        backing_off.retain(|_, until| *until > Instant::now());
        if names.iter().any(|name| !backing_off.contains_key(name)) {
            names.retain(|name| !backing_off.contains_key(name));
        }
        let first = turn % names.len().max(1);
        names.rotate_left(first);
        names
    }

    /// Sends to one shard, and returns its name. Sends with the same `order` go to the same shard, and the
    /// rest to each in turn. A send that fails may have been stored, so trying again is left to the client.
    pub async fn send(
        &self,
        send: SendRequest,
        order: Option<&str>,
    ) -> Answer<(String, SendReceipt)> {
        let name = match order {
            _ if !self.are_several() => None,
            // With rendezvous hashing, a change of shards moves only the orders that it must.
            Some(order) => (self.list().iter().filter(|shard| !shard.draining))
                .max_by_key(|shard| {
                    *blake3::hash(format!("{} {order}", shard.name).as_bytes()).as_bytes()
                })
                .map(|shard| shard.name.clone()),
            None => {
                let turn = self.turns.sends.fetch_add(1, Ordering::Relaxed);
                self.in_turn(&self.turns.senders, turn, |shard| !shard.draining).into_iter().next()
            }
        };
        let name = name.unwrap_or_else(|| self.own.clone());
        let answer = match name == self.own {
            true => self.engine.send(send).await,
            false => self.ask(&name, LeaderCall::Send, send).await,
        };
        let receipt = note(&self.turns.senders, &name, answer)?;
        if receipt.is_first {
            Box::pin(self.try_to_learn_topic(&name)).await;
        }
        Ok((name, receipt))
    }

    /// Receives from the first shard that has messages, and returns its name too. Fails only if
    /// every shard asked does.
    pub async fn receive<Turn: Future>(
        &self,
        receive: &Receive,
        turn: impl Fn() -> Turn + Copy,
    ) -> Answer<(String, Received)> {
        if !self.are_several() {
            return Ok((self.own.clone(), self.engine.receive(receive.clone(), turn).await?));
        }
        let mut nothing = Err(Refusal::Closing);
        for name in self.in_turn(&self.turns.receivers, fastrand::usize(..), |_| true) {
            let answer = match name == self.own {
                true => self.engine.receive(receive.clone(), turn).await,
                false => self.ask(&name, ShardCall::Receive, receive.clone()).await,
            };
            match note(&self.turns.receivers, &name, answer) {
                Ok(received) if !received.deliveries.is_empty() => return Ok((name, received)),
                Ok(received) => nothing = Ok((name, received)),
                Err(refusal) => nothing = nothing.or(Err(refusal)),
            }
        }
        nothing
    }

    pub async fn acknowledge(
        &self,
        name: &str,
        acks: LeaseAcks,
    ) -> Answer<Vec<Answer<AckOutcome>>> {
        match name == self.own {
            true => self.engine.acknowledge(acks).await,
            false => self.ask(name, ShardCall::Ack, acks).await,
        }
    }
}

fn note<T>(backoffs: &Backoffs, name: &str, answer: Answer<T>) -> Answer<T> {
    if let Err(Refusal::Unavailable(_) | Refusal::InDoubt) = answer {
        backoffs.lock().insert(name.to_owned(), Instant::now() + BACKOFF);
    }
    answer
}
