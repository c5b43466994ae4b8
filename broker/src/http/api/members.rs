//! HTTP consumers as members of their groups.
//!
//! A message is passed only if no member wants it, so the leader must know each filter that is in use. An HTTP consumer
//! has no lasting connection or id. So a replica joins one member for each group, topic and filter that it is asked
//! for, and the leader drops that member when the receives have stopped for [`SILENCE_LIMIT`].

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tminus_engine::api::{
    Answer, FilterText, GroupTopic, Heartbeat, Origin, Receive, Refusal, Reply, Session, SessionId,
};
use tminus_engine::rules::clients::SILENCE_LIMIT;
use tminus_protocol::Language;
use tminus_protocol::codes::version;
use tminus_store::metadata::{ConsumerInfo, Subscription};
use tokio::time::Instant;

use crate::shards::Shards;

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);
const MAX_MEMBERS: usize = 4096;

/// This replica's members, by group, topic and the filter's id.
#[derive(Default)]
pub struct Members(Mutex<HashMap<(GroupTopic, u32), Presence>>);

struct Presence {
    member: Arc<Member>,
    /// When a heartbeat last went out in full. A receive that is given up may cut one short.
    announced_at: Option<Instant>,
    asked_at: Instant,
}

struct Member {
    session: SessionId,
    /// The address of the first consumer that asked.
    address: SocketAddr,
}

impl Members {
    /// Makes sure that every shard counts a receive's filter as a member's.
    pub async fn note(
        &self,
        shards: &Shards,
        receive: &Receive,
        address: SocketAddr,
    ) -> Answer<()> {
        let key = (receive.group_topic.clone(), receive.filter.id());
        let Some(member) = self.due_for_heartbeat(&key, address)? else { return Ok(()) };
        let GroupTopic { group, topic } = receive.group_topic.clone();
        let FilterText { language, expression } = receive.filter.clone();
        let subscriptions = vec![Subscription { topic, language, expression, version: 0 }];
        let info =
            ConsumerInfo { subscriptions, polls: true, leases: true, ..ConsumerInfo::default() };
        let client = format!("http@{:016x}", member.session);
        shards
            .join_everywhere(Heartbeat { session: member, client, groups: vec![(group, info)] })
            .await;
        self.0.lock().entry(key).and_modify(|it| it.announced_at = Some(Instant::now()));
        Ok(())
    }

    fn due_for_heartbeat(
        &self,
        key: &(GroupTopic, u32),
        address: SocketAddr,
    ) -> Answer<Option<Arc<Member>>> {
        let mut all = self.0.lock();
        if !all.contains_key(key) {
            all.retain(|_, it| it.asked_at.elapsed() < SILENCE_LIMIT);
            if all.len() >= MAX_MEMBERS {
                return Err(Refusal::limit(MAX_MEMBERS, "different subscriptions over HTTP"));
            }
        }
        let presence = all.entry(key.clone()).or_insert_with(|| Presence {
            member: Arc::new(Member { session: fastrand::u64(..), address }),
            announced_at: None,
            asked_at: Instant::now(),
        });
        presence.asked_at = Instant::now();
        let is_due = presence.announced_at.is_none_or(|at| at.elapsed() >= HEARTBEAT_PERIOD);
        Ok(is_due.then(|| presence.member.clone()))
    }
}

impl Session for Member {
    fn id(&self) -> SessionId {
        self.session
    }

    fn origin(&self) -> Option<Origin> {
        let language = Language::named("HTTP");
        Some(Origin { address: self.address, language, version: version::FIRST_WITH_GRPC })
    }

    /// Does nothing, since every HTTP consumer reads every queue.
    fn rebalance(&self, _: &str) {}

    /// Does nothing, since the API has no transactions.
    fn check_transaction(&self, _: Bytes) -> bool {
        false
    }

    fn ask(&self, _: Bytes, reply: Reply<Bytes>) {
        reply.send(Err(Refusal::Invalid("speaks HTTP, which has no such request".to_owned())));
    }
}
