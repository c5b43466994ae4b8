//! The admin processor: what `mqadmin` and the dashboard ask of a broker.
//!
//! This folder may import the rest of `remoting`, and whatever that may. Start here, at [`serve`], which
//! lists each request with its handler.

mod broker;
pub(super) mod groups;
mod messages;
mod settings;
mod topics;

use tminus_protocol::Command;
use tminus_protocol::codes::request::*;

use super::client::Client;
use super::{Frontend, Response, unsupported};

pub(super) async fn serve(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let _permit = client.admin_requests.acquire().await;
    match request.code {
        GET_BROKER_CONFIG => broker::config(frontend, client).await,
        GET_BROKER_RUNTIME_INFO => broker::status(frontend).await,
        VIEW_BROKER_STATS_DATA => broker::rates(frontend, request).await,

        UPDATE_AND_CREATE_TOPIC => settings::set_topic(frontend, request).await,
        UPDATE_AND_CREATE_TOPIC_LIST => settings::set_topics(frontend, request).await,
        DELETE_TOPIC_IN_BROKER => topics::delete(frontend, request).await,
        GET_TOPIC_CONFIG => topics::config(frontend, request).await,
        GET_ALL_TOPIC_CONFIG => topics::all(frontend).await,
        GET_SYSTEM_TOPIC_LIST_FROM_BROKER => topics::system(frontend).await,
        GET_TOPIC_STATS_INFO => topics::status(frontend, request).await,
        QUERY_TOPIC_CONSUME_BY_WHO => topics::readers(frontend, request).await,
        GET_MIN_OFFSET | GET_MAX_OFFSET => topics::queue_bound(frontend, request).await,
        GET_EARLIEST_MSG_STORETIME => topics::oldest_time(frontend, request).await,
        SEARCH_OFFSET_BY_TIMESTAMP => topics::offset_at_time(frontend, request).await,

        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => settings::set_group(frontend, request).await,
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => settings::set_groups(frontend, request).await,
        DELETE_SUBSCRIPTIONGROUP => groups::delete(frontend, request).await,
        GET_SUBSCRIPTIONGROUP_CONFIG => groups::config(frontend, request).await,
        GET_ALL_SUBSCRIPTIONGROUP_CONFIG => groups::all(frontend).await,
        GET_CONSUME_STATS => groups::progress(frontend, request).await,
        GET_BROKER_CONSUME_STATS => groups::progress_of_all(frontend, client, request).await,
        INVOKE_BROKER_TO_RESET_OFFSET => groups::reset(frontend, request).await,
        GET_CONSUMER_CONNECTION_LIST => groups::consumers(frontend, request).await,
        GET_PRODUCER_CONNECTION_LIST => groups::producers(frontend, request).await,
        GET_ALL_PRODUCER_INFO => groups::all_producers(frontend).await,
        GET_CONSUMER_RUNNING_INFO => groups::call_consumer(frontend, request.clone()).await,

        QUERY_MESSAGE => messages::by_key(frontend, client, request).await,
        VIEW_MESSAGE_BY_ID => messages::by_id(frontend, client, request).await,
        CONSUME_MESSAGE_DIRECTLY => messages::consume_directly(frontend, client, request).await,
        code => Err(unsupported::refusal(code, "broker")),
    }
}
