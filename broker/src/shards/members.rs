//! Telling the other shards of a gRPC consumer. It has one connection for all shards, but each must know its filters,
//! and that it is still there.

use std::time::Duration;

use futures::future::join_all;
use tminus_engine::api::{
    ClientLocation, ClosedSession, Heartbeat, JoinGroups, LeaderCall, SessionCall,
};
use tokio::time::timeout;

use super::Shards;

/// How long a consumer waits for a shard to hear of it. A shard that misses one heartbeat gets the next.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);

impl Shards {
    pub async fn join_everywhere(&self, heartbeat: Heartbeat) {
        let Heartbeat { session, client, groups } = &heartbeat;
        // No replica of another shard has this address, so none tries to call the consumer.
        let location = ClientLocation {
            replica: self.own.as_str().into(),
            session: session.id(),
            origin: session.origin(),
        };
        let join = JoinGroups { location, client: client.clone(), groups: groups.clone() };
        let others = self.others();
        let elsewhere = join_all(
            others.iter().map(|shard| self.call(shard, LeaderCall::JoinGroups, join.clone())),
        );
        let here = self.engine.call(SessionCall::Heartbeat, heartbeat);
        let _ = timeout(JOIN_TIMEOUT, futures::future::join(here, elsewhere)).await;
    }

    /// Takes a session's consumers out of their groups. A shard that misses this drops them when they stay silent.
    pub async fn leave_everywhere(&self, closed: ClosedSession) {
        let others = self.others();
        let others = others.iter().filter(|_| !closed.1.is_empty());
        let elsewhere = join_all(
            others.map(|shard| self.call(shard, LeaderCall::SessionClosed, closed.clone())),
        );
        let here = self.engine.call(SessionCall::Disconnect, closed.0);
        let _ = timeout(JOIN_TIMEOUT, futures::future::join(here, elsewhere)).await;
    }
}
