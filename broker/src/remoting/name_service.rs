//! The built-in name service: routes, and the lists of brokers and topics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use tminus_engine::api::{Answer, Call, ReadCall, Refusal};
use tminus_protocol::Command;
use tminus_protocol::bodies::{BrokerData, ClusterInfo, QueueData, Route};
use tminus_protocol::codes::{perm, request, response};
use tminus_store::metadata::Topic;

use super::client::Client;
use super::{Failure, Frontend, Response, json, topic_table, unsupported};

const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

pub(super) async fn serve(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    use request::*;
    let Frontend { engine, config, .. } = frontend;
    match request.code {
        GET_ROUTEINFO_BY_TOPIC => route(frontend, client, request.fields.text("topic")?).await,
        GET_BROKER_CLUSTER_INFO => {
            let brokers =
                brokers(frontend, client)?.into_iter().map(|(it, _)| (it.broker_name.clone(), it));
            let broker_addr_table = BTreeMap::from_iter(brokers);
            let names = broker_addr_table.keys().cloned().collect();
            json(&ClusterInfo {
                broker_addr_table,
                cluster_addr_table: [(config.cluster_name.clone(), names)].into(),
            })
        }
        GET_TOPICS_BY_CLUSTER if request.fields.text("cluster")? != config.cluster_name => {
            json(&json!({"topicList": []}))
        }
        GET_ALL_TOPIC_LIST_FROM_NAMESERVER | GET_TOPICS_BY_CLUSTER => json(
            &json!({"topicList": Vec::from_iter(topic_table::all(engine, config).await?.into_keys())}),
        ),
        GET_SYSTEM_TOPIC_LIST_FROM_NS => {
            let brokers = brokers(frontend, client)?;
            let names = [&config.cluster_name]
                .into_iter()
                .chain(brokers.iter().map(|(it, _)| &it.broker_name));
            json(
                &json!({"topicList": Vec::from_iter(names), "brokerAddr": brokers.first().map(|(it, _)| &it.broker_addrs[&0])}),
            )
        }
        // A route goes with its topic, which tools delete on the broker first.
        DELETE_TOPIC_IN_NAMESRV => {
            match fresh_topic(frontend, request.fields.text("topic")?).await? {
                None => Ok(Command::success()),
                Some(topic) => Err(Refusal::Invalid(format!(
                    "the broker still has the topic {}; delete it there",
                    topic.name
                ))
                .into()),
            }
        }
        GET_KV_CONFIG | PUT_KV_CONFIG | DELETE_KV_CONFIG => {
            order_setting(frontend, client, request).await
        }
        WIPE_WRITE_PERM_OF_BROKER | ADD_WRITE_PERM_OF_BROKER => {
            set_write_perm(frontend, request).await
        }
        code => Err(unsupported::refusal(code, "name service")),
    }
}

/// A topic as it is after every change that has been answered, on any shard or replica.
async fn fresh_topic(frontend: &Frontend, name: &str) -> Answer<Option<Topic>> {
    frontend.shared.shards.try_to_copy_catalog().await;
    // The empty inspection is a read barrier. Without it a follower answers from its own copy of the topic.
    frontend.engine.inspect(|_| ()).await?;
    frontend.engine.call(ReadCall::Topic, name.to_owned()).await
}

/// Answers with the topic's route, which names each listed shard, whether it is up or not.
async fn route(frontend: &Frontend, client: &Client, name: &str) -> Response {
    let mut brokers = brokers(frontend, client)?;
    let find = async |name| topic_table::find(&frontend.engine, &frontend.config, name).await;
    // Each shard has a topic of its own name.
    let is_shard = brokers.iter().any(|(it, _)| it.broker_name == name);
    let topic = match find(name).await {
        Err(Refusal::NoTopic(_)) if is_shard => find(&frontend.config.broker_name).await?,
        Err(Refusal::NoTopic(_)) => {
            frontend.shared.shards.try_to_copy_catalog().await;
            find(name).await?
        }
        found => found?,
    };
    brokers.retain(|(it, _)| !is_shard || it.broker_name == name);
    let is_wiped = frontend.shared.is_write_perm_wiped.load(Relaxed);
    let queues = |(broker, is_draining): &(BrokerData, bool)| QueueData {
        broker_name: broker.broker_name.clone(),
        perm: if *is_draining || is_wiped { topic.perm & !perm::WRITE } else { topic.perm },
        read_queue_nums: topic.read_queue_nums,
        topic_sys_flag: 0,
        write_queue_nums: topic.write_queue_nums,
    };
    let queue_datas = brokers.iter().map(queues).collect();
    json(&Route {
        broker_datas: brokers.into_iter().map(|(it, _)| it).collect(),
        queue_datas,
        ..Route::default()
    })
}

/// Serves the key-value setting in which `mqadmin updateTopic -o true` also files a topic's queues. Here the
/// value follows from the topic, so it can be read, and written only as it is. No other key has a value.
async fn order_setting(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let topic = fresh_topic(frontend, request.fields.text("key")?).await?;
    let topic = topic.filter(|it| {
        it.settings.ordered && request.fields.get("namespace") == Some(ORDER_NAMESPACE)
    });
    let brokers = brokers(frontend, client)?;
    let value = topic.map(|topic| {
        let each =
            brokers.iter().map(|(it, _)| format!("{}:{}", it.broker_name, topic.write_queues()));
        Vec::from_iter(each).join(";")
    });
    match (request.code, value) {
        (request::GET_KV_CONFIG, Some(value)) => Ok(Command::success().field("value", value)),
        (request::GET_KV_CONFIG, None) => {
            Err(Failure::new(response::QUERY_NOT_FOUND, "there is no such setting"))
        }
        (request::DELETE_KV_CONFIG, None) => Ok(Command::success()),
        (request::DELETE_KV_CONFIG, Some(_)) => Err(Failure::new(
            response::NO_PERMISSION,
            "this setting follows from its topic, and goes with `mqadmin updateTopic -o false`",
        )),
        // Only the count of queues is compared, since with `-b`, `mqadmin` names the broker by its address.
        (_, Some(value))
            if value.rsplit(':').next() == request.fields.text("value")?.rsplit(':').next() =>
        {
            Ok(Command::success())
        }
        (code, _) => Err(unsupported::refusal(code, "name service")),
    }
}

/// Serves `mqadmin wipeWritePerm` and `addWritePerm`. As on Apache, a wipe changes only the routes, and lasts
/// until the broker restarts. It is kept in this process, so it is refused where other processes give routes
/// too: one address leads to any of them, and most clients would never see the change.
async fn set_write_perm(frontend: &Frontend, request: &Command) -> Response {
    let Frontend { engine, config, shared, .. } = frontend;
    let is_wipe = request.code == request::WIPE_WRITE_PERM_OF_BROKER;
    let answer = |count: usize| {
        Ok(Command::success()
            .field(if is_wipe { "wipeTopicCount" } else { "addTopicCount" }, count))
    };
    let name = request.fields.text("brokerName")?;
    let shards = shared.shards.list();
    let listed = shards.iter().find(|shard| shard.name == name);
    if listed.is_none() && name != config.broker_name {
        return answer(0);
    }
    if !is_wipe && listed.is_some_and(|shard| shard.draining) {
        let remark = format!("{name} is draining, and takes sends once the list of shards says so");
        return Err(Failure::new(response::NO_PERMISSION, remark));
    }
    if is_wipe && (shards.len() > 1 || engine.call(Call::Status, ()).await?.peers.are_several()) {
        return Err(Failure::new(
            response::NO_PERMISSION,
            "this broker has several replicas or shards, each with its own name service. \
             Replicas restart without it; to stop sends, drain a shard or use `mqadmin updateTopicPerm`",
        ));
    }
    let count = topic_table::all(engine, config).await?.len();
    shared.is_write_perm_wiped.store(is_wipe, Relaxed);
    answer(count)
}

/// The shards at the addresses that suit the client's port, and whether each is draining.
fn brokers(frontend: &Frontend, client: &Client) -> Answer<Vec<(BrokerData, bool)>> {
    let config = &frontend.config;
    let shards = frontend.shared.shards.list();
    let broker = |name: &String, address| BrokerData {
        broker_addrs: [(0, address)].into(),
        broker_name: name.clone(),
        cluster: config.cluster_name.clone(),
    };
    if shards.is_empty() {
        return Ok(vec![(broker(&config.broker_name, client.route_address.clone()), false)]);
    }
    let reachable = Vec::from_iter(shards.iter().filter_map(|shard| {
        let address =
            if client.port.is_external { shard.external_address.as_ref()? } else { &shard.address };
        Some((broker(&shard.name, address.clone()), shard.draining))
    }));
    match reachable.is_empty() {
        true => Err(Refusal::Unavailable("no shard has an external address yet".to_owned())),
        false => Ok(reachable),
    }
}
