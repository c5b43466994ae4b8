//! Routes and assignments. Both name one queue, at the address that the client dialled: the broker
//! picks the shard and the queue of each send and receive.

use std::sync::atomic::Ordering::Relaxed;

use tminus_engine::api::{ReadCall, Refusal};
use tminus_protocol::grpc::*;
use tminus_protocol::names;

use super::caller::{Caller, topic_name};
use super::failure::{Failure, Handled};
use crate::shards::namespaces::TopicUse;
use crate::users::Permission;

pub(super) async fn route(mut caller: Caller, request: RouteRequest) -> Handled<RouteResponse> {
    caller.note_namespace(request.topic.as_ref());
    caller.check(&[Permission::Inspect(&topic_name(request.topic.clone())?)])?;
    let queue = queue(&caller, request.topic, request.endpoints).await?;
    Ok(RouteResponse { status: None, message_queues: vec![queue] })
}

pub(super) async fn assignment(
    mut caller: Caller,
    request: AssignmentRequest,
) -> Handled<AssignmentResponse> {
    caller.note_namespace(request.group.as_ref());
    caller.note_namespace(request.topic.as_ref());
    caller.group_topic(request.group, request.topic.clone())?;
    let queue = queue(&caller, request.topic, request.endpoints).await?;
    Ok(AssignmentResponse {
        status: None,
        assignments: vec![Assignment { message_queue: Some(queue) }],
    })
}

async fn queue(
    caller: &Caller,
    topic: Option<Resource>,
    endpoints: Option<Endpoints>,
) -> Handled<MessageQueue> {
    if endpoints.as_ref().is_none_or(|it| it.addresses.is_empty()) {
        return Err(Failure::new(code::ILLEGAL_ACCESS_POINT, "the request names no endpoint"));
    }
    let name = topic_name(topic.clone())?;
    let frontend = &caller.frontend;
    let engine = &frontend.shared.engine;
    let mut found = engine.call(ReadCall::Topic, name.clone()).await?;
    if found.is_none() {
        frontend.shared.shards.try_to_copy_catalog().await;
        found = engine.call(ReadCall::Topic, name.clone()).await?;
    }
    caller.check_namespace(&name, TopicUse::Other).await?;
    // A topic that its first message will create has a route already. Until that message, receives find nothing.
    let may_come = frontend.config.auto_create_topics || names::retry_group(&name).is_some();
    let settings = found.map(|it| it.settings).or_else(|| may_come.then(Default::default));
    let settings = settings.ok_or(Refusal::NoTopic(name))?;
    let no_writes = settings.no_writes || frontend.shared.is_write_perm_wiped.load(Relaxed);
    Ok(MessageQueue {
        topic,
        id: 0,
        permission: match (settings.no_reads, no_writes) {
            (false, false) => kind::READ_WRITE,
            (false, true) => kind::READ,
            (true, false) => kind::WRITE,
            (true, true) => kind::NO_ACCESS,
        },
        broker: Some(Broker { name: frontend.config.cluster_name.clone(), endpoints }),
        accept_message_types: vec![kind::NORMAL, kind::FIFO, kind::DELAY, kind::TRANSACTION],
    })
}
