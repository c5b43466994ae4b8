//! Transactions' outcomes, and asking producers for the ones that are missing.
//!
//! A producer can be connected to any shard. So a leader keeps its checks until they are fetched,
//! by a replica that has a producer for their topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tminus_engine::api::{Action, LeaderCall, Target, TimerOp, TimerOpResult};
use tminus_protocol::grpc::*;
use tminus_protocol::message::Message;
use tminus_protocol::names::{FETCHED_CHECKS_PREFIX, HALF_TOPIC};
use tminus_protocol::pending::UNKNOWN_ID;
use tminus_protocol::properties::{self, CHECK_TIMES};
use tminus_store::CONSUMER_LEVEL;
use tminus_store::Outcome::Delivered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, topic_name};
use super::failure::{Failure, Handled};
use super::{Frontend, envelope, send};
use crate::shards::Shards;
use crate::shards::namespaces::TopicUse;
use crate::users::Permission;

const PERIOD: Duration = Duration::from_millis(500);

pub(super) fn producer_group(topic: &str) -> String {
    format!("{FETCHED_CHECKS_PREFIX}{topic}")
}

pub(super) fn transaction_id(shard: &str, id: u64) -> String {
    format!("{id}@{shard}")
}

pub(super) async fn end_transaction(
    mut caller: Caller,
    request: EndTransactionRequest,
) -> Handled<Done> {
    caller.note_namespace(request.topic.as_ref());
    let topic = topic_name(request.topic)?;
    caller.check(&[Permission::Publish(&topic)])?;
    caller.check_namespace(&topic, TopicUse::Other).await?;
    let action = match request.resolution {
        kind::COMMIT => Action::Commit,
        kind::ROLLBACK => Action::Cancel,
        // Python's checker has no way but a resolution of 0 to say that it does not know yet.
        0 => return Ok(Done::default()),
        other => {
            return Err(Failure::new(
                code::BAD_REQUEST,
                format!("{other} is neither a commit nor a rollback"),
            ));
        }
    };
    let invalid = |cause| Failure::new(code::INVALID_TRANSACTION_ID, cause);
    let parts = request
        .transaction_id
        .split_once('@')
        .and_then(|(id, shard)| Some((id.parse().ok()?, shard)));
    let (id, shard) =
        parts.ok_or_else(|| invalid("the transaction id was not issued by Tminus"))?;
    let target = Target::Sent { id, topic: topic.clone(), unique_key: request.message_id };
    let timer_op = TimerOp { topic: HALF_TOPIC.to_owned(), target, action };
    match caller.frontend.shared.shards.ask(shard, LeaderCall::TimerOp, timer_op).await? {
        // A check can overtake its producer's own commit.
        TimerOpResult::AlreadySettled { outcome: Delivered, .. } if action == Action::Commit => {}
        TimerOpResult::Unknown => return Err(invalid("no such transaction is undecided")),
        changed => send::outcome(changed, action, UNKNOWN_ID)?,
    }
    Ok(Done::default())
}

/// A producer that can take the checks of one topic.
struct Checker {
    stream: mpsc::Sender<TelemetryCommand>,
    namespace: String,
    /// Whether the producer has sent a transaction to the topic, and does not only list it.
    has_used: bool,
}

/// The producers that can take each producer group's checks.
type Streams = BTreeMap<String, Vec<Checker>>;

pub(super) async fn pass_on(frontend: Arc<Frontend>) {
    loop {
        sleep(PERIOD).await;
        let streams = streams(&frontend);
        if !streams.is_empty() {
            let fetch = async |shard: String| {
                let groups = streams.keys().cloned().collect();
                let shards = &frontend.shared.shards;
                let checks = shards.ask(&shard, LeaderCall::TakeChecks, groups);
                let mut reached = Vec::new();
                for (group, message) in checks.await.unwrap_or_default() {
                    reached.extend(ask(shards, &streams, &group, &shard, &message).await);
                }
                // A check that is not reported does not count, and is only made again.
                if !reached.is_empty()
                    && shards
                        .check_shard_level(&shard, CONSUMER_LEVEL, "counting checks")
                        .await
                        .is_ok()
                {
                    let _ = shards.ask(&shard, LeaderCall::ChecksReached, reached).await;
                }
            };
            join_all(frontend.shared.shards.names().into_iter().map(fetch)).await;
        }
    }
}

fn streams(frontend: &Frontend) -> Streams {
    let connections = Vec::from_iter(frontend.connections.lock().values().cloned());
    let mut streams = Streams::new();
    for client in connections.iter().flat_map(|connection| connection.clients()) {
        let publisher = client.publisher.lock();
        let Some((stream, signature)) = &publisher.stream else { continue };
        let signed = frontend.shared.users.as_ref().zip(signature.as_ref());
        let may = |topic: &&String| {
            signed.is_none_or(|(users, it)| it.check(users, &[Permission::Publish(topic)]).is_ok())
        };
        for topic in publisher.listed.union(&publisher.used).filter(may) {
            if let Some(stream) = stream.upgrade() {
                streams.entry(producer_group(topic)).or_default().push(Checker {
                    stream,
                    namespace: publisher.namespace.clone(),
                    has_used: publisher.used.contains(topic),
                });
            }
        }
    }
    streams
}

/// Sends a check to one producer of the group, and returns the id of its message. A check that finds no room on the
/// stream comes round again.
async fn ask(
    shards: &Shards,
    streams: &Streams,
    group: &str,
    shard: &str,
    bytes: &Bytes,
) -> Option<u64> {
    let half = Message::decode(&mut &bytes[..]).ok()?;
    let mut checkers = Vec::new();
    for checker in streams.get(group)? {
        let is_allowed =
            shards.check_namespace(half.topic, &checker.namespace, TopicUse::Other).await.is_ok();
        checkers.extend(is_allowed.then_some(checker));
    }
    // A producer that has sent a transaction is preferred, since one that only lists the topic may have no checker.
    let Checker { stream, .. } =
        checkers.into_iter().max_by_key(|it| (it.has_used, fastrand::u32(..)))?;
    let mut message = envelope::wrap(half.topic, &half, bytes.slice_ref(half.body));
    let number = properties::get(half.properties, CHECK_TIMES).unwrap_or("1");
    message.user_properties.insert(CHECK_TIMES.to_owned(), number.to_owned());
    let check = TransactionCheck {
        message: Some(message),
        transaction_id: transaction_id(shard, half.log_offset),
    };
    let command = TelemetryCommand {
        status: Some(Status::ok()),
        recover_orphaned_transaction: Some(check),
        settings: None,
    };
    timeout(PERIOD / 10, stream.send(command)).await.ok()?.ok().map(|()| half.log_offset)
}
