//! Whether a request is for this broker, and which rights it needs. If the broker has users, a request that
//! is not listed here is refused.

use std::sync::Arc;

use tminus_protocol::bodies::{
    AssignmentQuery, BatchAck, ConsumeMode, ConsumerData, GroupConfig, GroupList, LockBatch,
    TopicList,
};
use tminus_protocol::codes::{request, response};
use tminus_protocol::firing::{GroupPause, TopicFiring};
use tminus_protocol::message::Message;
use tminus_protocol::names::{self, DEAD_LETTER_PREFIX, REPLY_SUFFIX, TOOLS_GROUP};
use tminus_protocol::signature::ACCESS_KEY;
use tminus_protocol::{Command, MessageId, overview, pending};

use super::admin_processor::groups::named_topics;
use super::client::Client;
use super::pop::assignments::is_apaches_retry_topic;
use super::{Failure, Frontend, Service, send, unsupported};
use crate::users::Permission::{self, *};
use crate::users::{User, Users};

const BROKER_NAME: &str = "bname";

fn denied(remark: impl ToString) -> Failure {
    Failure::new(response::NO_PERMISSION, remark)
}

/// The broker that a request names, if that is not this one. Such a request's client has an address that has
/// passed to another broker, or a port-forward that leads to the wrong one.
pub(super) fn other_broker<'a>(frontend: &Frontend, request: &'a Command) -> Option<&'a str> {
    let named = request.fields.get(if send::has_short_names(request) { "n" } else { BROKER_NAME });
    // Java names a recall handle's shard even when that has been removed, and its messages have moved here.
    let named = named.filter(|_| request.code != request::RECALL_MESSAGE);
    named.filter(|name| !name.is_empty() && *name != frontend.config.broker_name)
}

pub(super) async fn check(
    frontend: &Frontend,
    client: &Client,
    request: &Command,
) -> Result<(), Failure> {
    if let Some(named) =
        other_broker(frontend, request).filter(|_| client.port.service == Service::Broker)
    {
        let own = &frontend.config.broker_name;
        let remark =
            format!("the request is for the broker {named:?}, and this address leads to {own:?}");
        return Err(Failure::new(response::SYSTEM_ERROR, remark));
    }
    if client.lacks_tls {
        return Err(denied("this broker takes only TLS; in Java, set -Dtls.enable=true"));
    }
    // Routes at the name service's port are open to all, as on Apache's name server. Go's pull consumer and
    // admin sign no request for a route.
    let is_route =
        matches!(request.code, request::GET_ROUTEINFO_BY_TOPIC | request::GET_BROKER_CLUSTER_INFO);
    let Some(users) = frontend
        .shared
        .users
        .as_ref()
        .filter(|_| !is_route || client.port.service != Service::Names)
    else {
        return Ok(());
    };
    let user = authenticate(users, request)?;
    authorize(frontend, client, &user, request).await?;
    if request.code == request::HEART_BEAT {
        client.sign_in(users, &user);
    }
    Ok(())
}

pub(super) fn may_join(client: &Client, data: &ConsumerData) -> Result<(), Failure> {
    let topics = data.subscription_data_set.iter().map(|it| it.topic.as_str());
    let topics = topics.filter(|topic| names::retry_group(topic) != Some(&data.group_name));
    let group = (data.group_name != TOOLS_GROUP).then_some(Join(&data.group_name));
    group
        .into_iter()
        .chain(topics.map(Subscribe))
        .try_for_each(|need| client.check(need))
        .map_err(denied)
}

pub(super) fn authenticate(users: &Users, request: &Command) -> Result<Arc<User>, Failure> {
    let name = request.fields.get(ACCESS_KEY);
    let name = name.ok_or_else(|| {
        denied("this broker has users; give the client an access key and a secret key")
    })?;
    let user = users.get(name).filter(|user| user.secret.has_signed(request));
    user.ok_or_else(|| denied("the access key is unknown, or the secret key is wrong"))
}

/// Checks that the user has the rights that a request needs. Each topic and group name must be read from the
/// same field that the request's handler reads.
async fn authorize(
    frontend: &Frontend,
    client: &Client,
    user: &User,
    request: &Command,
) -> Result<(), Failure> {
    use request::*;
    let text = |key| request.fields.text(key);
    let body = &request.body;
    let need = |need: Permission| user.check(need).map_err(denied);
    // Anybody may use the tools' group, so only the right to the topic decides.
    let join = |group: &str| if group == TOOLS_GROUP { Ok(()) } else { need(Join(group)) };
    let topic_at = async |offset| {
        let _permit = client.disk_reads.acquire().await;
        let bytes = frontend.engine.message(offset).await?;
        Ok::<_, Failure>(Message::decode(&mut &bytes[..])?.topic.to_owned())
    };
    // The refusal must not say what is at the offset.
    let on_message = |need: Permission| match user.may(need) {
        true => Ok(()),
        false => Err(denied(format!(
            "the user {} has no such right to that message's topic",
            user.name()
        ))),
    };
    match request.code {
        GET_ROUTEINFO_BY_TOPIC | GET_BROKER_CLUSTER_INFO | GET_HISTORY | CHECK_CLIENT_CONFIG => {
            Ok(())
        }
        // The four requests below change nothing, and only follow a change that was checked.
        DELETE_TOPIC_IN_NAMESRV | GET_KV_CONFIG | PUT_KV_CONFIG | DELETE_KV_CONFIG => Ok(()),

        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => need(Publish(send::topic(request)?)),
        SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => {
            need(Publish(&format!("{}{REPLY_SUFFIX}", frontend.config.cluster_name)))
        }
        RECALL_MESSAGE | IMPORT_PENDING => need(Publish(text("topic")?)),
        CHANGE_PENDING => {
            need(Publish(&serde_json::from_slice::<pending::Change>(body)?.target.topic))
        }
        END_TRANSACTION => {
            on_message(Publish(&topic_at(request.fields.required("commitLogOffset")?).await?))
        }

        // `may_join` checks each of a heartbeat's groups.
        HEART_BEAT => Ok(()),
        UNREGISTER_CLIENT => {
            request.fields.get("consumerGroup").filter(|it| !it.is_empty()).map_or(Ok(()), join)
        }
        PULL_MESSAGE | LITE_PULL_MESSAGE | QUERY_CONSUMER_OFFSET | UPDATE_CONSUMER_OFFSET => {
            join(text("consumerGroup")?).and(need(Subscribe(text("topic")?)))
        }
        POP_MESSAGE | ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => {
            need(Join(text("consumerGroup")?)).and(need(Subscribe(text("topic")?)))
        }
        BATCH_ACK_MESSAGE => (serde_json::from_slice::<BatchAck>(body)?.acks.iter())
            .try_for_each(|run| need(Join(&run.group)).and(need(Subscribe(&run.topic)))),
        QUERY_ASSIGNMENT => {
            let AssignmentQuery { consumer_group, topic, .. } = serde_json::from_slice(body)?;
            need(Join(&consumer_group))?;
            // Such a topic's assignment is always empty.
            if is_apaches_retry_topic(&consumer_group, &topic) {
                Ok(())
            } else {
                need(Subscribe(&topic))
            }
        }
        LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => {
            let LockBatch { consumer_group, mq_set, .. } = serde_json::from_slice(body)?;
            need(Join(&consumer_group))?;
            mq_set.iter().try_for_each(|queue| need(Subscribe(&queue.topic)))
        }
        CONSUMER_SEND_MSG_BACK => {
            need(Join(text("group")?))?;
            on_message(Subscribe(&topic_at(request.fields.required("offset")?).await?))
        }
        GET_CONSUMER_LIST_BY_GROUP => join(text("consumerGroup")?),
        GET_CONSUME_STATS | GET_CONSUMER_CONNECTION_LIST | GET_SUBSCRIPTIONGROUP_CONFIG
            if user.may(Monitor) =>
        {
            Ok(())
        }
        GET_CONSUMER_CONNECTION_LIST => need(Join(text("consumerGroup")?)),
        GET_SUBSCRIPTIONGROUP_CONFIG => need(Join(text("group")?)),

        GET_CONSUME_STATS => {
            need(Join(text("consumerGroup")?))?;
            named_topics(request).try_for_each(|topic| need(Inspect(topic)))
        }

        QUERY_MESSAGE => need(Subscribe(text("topic")?)),
        VIEW_MESSAGE_BY_ID => {
            on_message(Subscribe(&topic_at(request.fields.required("offset")?).await?))
        }
        FIND_DELAYED => need(Inspect(&serde_json::from_slice::<pending::Target>(body)?.topic)),
        EXPORT_PENDING => need(Subscribe(&serde_json::from_slice::<pending::List>(body)?.topic)),
        LIST_PENDING => need(Inspect(&serde_json::from_slice::<pending::List>(body)?.topic)),
        GET_MIN_OFFSET
        | GET_MAX_OFFSET
        | GET_EARLIEST_MSG_STORETIME
        | SEARCH_OFFSET_BY_TIMESTAMP
        | GET_TOPIC_CONFIG
        | GET_TOPIC_STATS_INFO
        | QUERY_TOPIC_CONSUME_BY_WHO => {
            if user.may(Monitor) {
                Ok(())
            } else {
                need(Inspect(text("topic")?))
            }
        }

        UPDATE_AND_CREATE_TOPIC | DELETE_TOPIC_IN_BROKER => need(AdminTopic(text("topic")?.trim())),
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => {
            need(AdminGroup(serde_json::from_slice::<GroupConfig>(body)?.group_name.trim()))
        }
        UPDATE_AND_CREATE_TOPIC_LIST => {
            let list = serde_json::from_slice::<TopicList>(body)?.topic_config_list;
            list.iter().try_for_each(|change| need(AdminTopic(change.topic_name.trim())))
        }
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => {
            let list = serde_json::from_slice::<GroupList>(body)?.group_config_list;
            list.iter().try_for_each(|config| need(AdminGroup(config.group_name.trim())))
        }
        SET_MESSAGE_REQUEST_MODE => {
            let ConsumeMode { consumer_group, topic, .. } = serde_json::from_slice(body)?;
            need(AdminGroup(&consumer_group)).and(need(Subscribe(&topic)))
        }
        DELETE_SUBSCRIPTIONGROUP => need(AdminGroup(text("groupName")?.trim())),
        INVOKE_BROKER_TO_RESET_OFFSET => {
            need(AdminGroup(text("group")?)).and(need(Subscribe(text("topic")?)))
        }
        GET_CONSUMER_RUNNING_INFO => need(AdminGroup(text("consumerGroup")?)),
        CONSUME_MESSAGE_DIRECTLY => {
            need(AdminGroup(text("consumerGroup")?))?;
            on_message(Subscribe(&topic_at(MessageId::parse_offset(text("msgId")?)?).await?))
        }

        REDRIVE => need(AdminGroup(&serde_json::from_slice::<overview::Redrive>(body)?.group)),
        LIST_REDRIVEN => {
            let group = serde_json::from_slice::<overview::Redrive>(body)?.group;
            need(Inspect(&format!("{DEAD_LETTER_PREFIX}{group}")))
        }
        SET_TOPIC_NAMESPACE => {
            need(AdminTopic(&serde_json::from_slice::<overview::TopicNamespace>(body)?.topic))
        }
        SET_TOPIC_FIRING => need(AdminTopic(&serde_json::from_slice::<TopicFiring>(body)?.topic)),
        PAUSE_GROUP => need(AdminGroup(&serde_json::from_slice::<GroupPause>(body)?.group)),
        HOLD_FIRING | ADVANCE_CLOCK => need(Everything),
        SET_TOPIC_LIMIT => {
            need(AdminTopic(&serde_json::from_slice::<overview::TopicLimit>(body)?.topic))
        }
        BACKUP | WIPE_WRITE_PERM_OF_BROKER | ADD_WRITE_PERM_OF_BROKER => need(Everything),

        COUNT_PENDING
        | OVERVIEW
        | GET_BROKER_CONFIG
        | GET_BROKER_RUNTIME_INFO
        | VIEW_BROKER_STATS_DATA
        | GET_ALL_TOPIC_CONFIG
        | GET_ALL_SUBSCRIPTIONGROUP_CONFIG
        | GET_ALL_PRODUCER_INFO
        | GET_BROKER_CONSUME_STATS
        | GET_PRODUCER_CONNECTION_LIST
        | GET_SYSTEM_TOPIC_LIST_FROM_BROKER
        | GET_SYSTEM_TOPIC_LIST_FROM_NS
        | GET_ALL_TOPIC_LIST_FROM_NAMESERVER
        | GET_TOPICS_BY_CLUSTER => need(Monitor),
        code => Err(unsupported::refusal(code, "broker")),
    }
}
