//! Keeps a client that names a namespace out of other namespaces' topics. Java names one after `setNamespaceV2`.
//! Its older `setNamespace` makes the namespace a part of each topic's name, and needs no check.

use tminus_engine::api::Refusal;
use tminus_protocol::Command;
use tminus_protocol::codes::request::*;

use super::{Failure, Frontend, send};
use crate::shards::namespaces::TopicUse;

pub(super) fn named(request: &Command) -> Option<&str> {
    request.fields.get("ns")
}

pub(super) async fn check(
    frontend: &Frontend,
    request: &Command,
    namespace: &str,
) -> Result<(), Failure> {
    let (topic, topic_use) = match request.code {
        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => {
            (send::topic(request)?, TopicUse::Send)
        }
        PULL_MESSAGE
        | LITE_PULL_MESSAGE
        | POP_MESSAGE
        | UPDATE_CONSUMER_OFFSET
        | QUERY_MESSAGE
        | RECALL_MESSAGE => (request.fields.text("topic")?, TopicUse::Other),
        _ => return Ok(()),
    };
    match frontend.shared.shards.check_namespace(topic, namespace, topic_use).await? {
        true => Ok(()),
        false => Err(Refusal::NoTopic(topic.to_owned()).into()),
    }
}
