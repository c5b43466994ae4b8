//! The broker's settings and figures, under the names that RocketMQ's tools look for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use serde_json::json;
use tminus_engine::api::{Answer, Call, LeaderCall, ReadCall, Refusal};
use tminus_engine::metrics::rates::Flow;
use tminus_engine::settings::Flush;
use tminus_protocol::Command;
use tminus_protocol::codes::version;
use tminus_protocol::duration::DAY_MS;
use tminus_protocol::names::TRACE_TOPIC;
use tminus_store::CONSUMER_LEVEL;

use crate::remoting::client::Client;
use crate::remoting::{Frontend, Response, json, now_ms};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_millis(DAY_MS);

pub(super) async fn config(frontend: &Frontend, client: &Client) -> Response {
    let config = &frontend.config;
    let (levels, retry_delays) = frontend.engine.call(Call::Status, ()).await?.levels.spelled();
    let lines: [(&str, &dyn std::fmt::Display); _] = [
        ("autoCreateSubscriptionGroup", &config.auto_create_groups),
        ("autoCreateTopicEnable", &config.auto_create_topics),
        ("brokerClusterName", &config.cluster_name),
        ("brokerIP1", client.store_host.ip()),
        ("brokerId", &0),
        ("brokerName", &config.broker_name),
        ("enablePropertyFilter", &true),
        ("fileReservedTime", &(config.storage.retention_ms as f64 / HOUR.as_millis() as f64)),
        ("flushDiskType", &if config.flush == Flush::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" }),
        ("listenPort", &frontend.broker_port),
        ("maxMessageSize", &frontend.config.max_body_bytes),
        ("messageDelayLevel", &levels),
        ("msgTraceTopicName", &TRACE_TOPIC),
        ("namesrvAddr", &config.external_name_servers.join(";")),
        ("recallMessageEnable", &true),
        ("retryDelays", &retry_delays),
        ("timerMaxDelaySec", &(config.max_delay_ms / 1000)),
        ("traceTopicEnable", &true),
    ];
    Ok(Command::success().body(lines.map(|(key, value)| format!("{key}={value}\n")).concat()))
}

pub(super) async fn status(frontend: &Frontend) -> Response {
    let engine = &frontend.engine;
    let usage = engine.usage().await?;
    let mut table = BTreeMap::<String, String>::new();
    let mut put =
        |key: &str, value: &dyn std::fmt::Display| table.insert(key.to_owned(), value.to_string());
    let size = frontend
        .config
        .storage
        .size_bytes
        .unwrap_or(u64::MAX)
        .min(usage.used_bytes.saturating_add(usage.free_bytes));
    put("brokerActive", &true);
    put("brokerVersion", &version::CURRENT);
    put("brokerVersionDesc", &concat!("Tminus_", env!("CARGO_PKG_VERSION")));
    put("commitLogMinOffset", &usage.log.start);
    put("commitLogMaxOffset", &usage.log.end);
    put("commitLogDiskRatio", &format_args!("{:.4}", usage.used_bytes as f64 / size.max(1) as f64));
    put("earliestMessageTimeStamp", &usage.oldest_ms.unwrap_or_else(now_ms));
    put("timerCongestNum", &usage.pending_by_level.values().sum::<u64>());
    put("timerReadBehind", &(engine.lateness_ms().await? / 1000));
    put(
        "timerEnqueueTps",
        &engine.call(LeaderCall::RateHistory, Flow::Delayed).await?.per_second(MINUTE),
    );
    put(
        "timerDequeueTps",
        &engine.call(LeaderCall::RateHistory, Flow::Fired).await?.per_second(MINUTE),
    );
    // Tminus has no such queues and locks to wait for, but `clusterList` prints "null" without these keys.
    for key in [
        "timerOffsetBehind",
        "pageCacheLockTimeMills",
        "sendThreadPoolQueueSize",
        "sendThreadPoolQueueHeadWaitTimeMills",
        "pullThreadPoolQueueSize",
        "pullThreadPoolQueueHeadWaitTimeMills",
    ] {
        put(key, &0);
    }
    let today = Duration::from_millis(now_ms() % DAY_MS);
    for (flow, total, rates) in [
        (Flow::Stored(None), "msgPutTotal", &["putTps"][..]),
        (
            Flow::Consumed(None),
            "msgGetTotal",
            &["getTotalTps", "getTransferedTps", "getTransferredTps"],
        ),
    ] {
        let history = engine.call(LeaderCall::RateHistory, flow).await?;
        let rate = [10, 60, 600]
            .map(|seconds| format!("{:?}", history.per_second(Duration::from_secs(seconds))))
            .join(" ");
        rates.iter().for_each(|key| drop(put(key, &rate)));
        put(&format!("{total}TodayNow"), &history.total);
        put(&format!("{total}TodayMorning"), &(history.total - history.last(today)));
        put(&format!("{total}YesterdayMorning"), &(history.total - history.last(today + DAY)));
    }
    json(&json!({"table": table}))
}

pub(super) async fn rates(frontend: &Frontend, request: &Command) -> Response {
    let name = request.fields.text("statsName")?;
    let key = request.fields.text("statsKey")?;
    let history = async |flow| frontend.engine.call(LeaderCall::RateHistory, flow).await;
    let unknown = || Refusal::NotFound(format!("there are no statistics {name:?} for {key:?}"));
    if matches!(name, "TOPIC_PUT_SIZE" | "GROUP_GET_SIZE" | "SNDBCK_PUT_NUMS") {
        check_leader_knows(frontend, name).await?;
    }
    let pair = key.split_once('@').map(|(topic, group)| (group.to_owned(), topic.to_owned()));
    // `each` is what one counted thing adds to the figure.
    let (flow, each) = match (name, pair) {
        ("TOPIC_PUT_NUMS", _) => (Flow::Stored(Some(key.to_owned())), 1),
        ("TOPIC_PUT_SIZE", _) => (Flow::StoredBytes(key.to_owned()), 1),
        ("GROUP_GET_NUMS", Some(pair)) => (Flow::Consumed(Some(pair)), 1),
        // The leader sees only offsets advance, so it goes by the mean size of the messages that it has stored.
        ("GROUP_GET_SIZE", Some((group, topic))) => {
            let bytes = history(Flow::StoredBytes(topic.clone())).await?.total;
            let count = history(Flow::Stored(Some(topic.clone()))).await?.total;
            (Flow::Consumed(Some((group, topic))), bytes.checked_div(count).ok_or_else(unknown)?)
        }
        ("SNDBCK_PUT_NUMS", Some((group, topic))) => (Flow::SentBack(group, topic), 1),
        ("BROKER_PUT_NUMS", _) => (Flow::Stored(None), 1),
        ("BROKER_GET_NUMS", _) => (Flow::Consumed(None), 1),
        _ => return Err(unknown().into()),
    };
    let history = history(flow).await?;
    let over = |period| {
        let sum = history.last(period).saturating_mul(each);
        json!({"sum": sum, "tps": history.per_second(period) * each as f64})
    };
    json(&json!({"statsMinute": over(MINUTE), "statsHour": over(HOUR), "statsDay": over(DAY)}))
}

/// Checks that every replica is new enough for a figure, since an older leader would leave its call unanswered.
pub(super) async fn check_leader_knows(frontend: &Frontend, figure: &str) -> Answer<()> {
    let shard = &frontend.config.broker_name;
    frontend.shared.shards.check_shard_level(shard, CONSUMER_LEVEL, figure).await
}

/// The `dataVersion` of a table of topics or groups. Tools compare it between pages, and there
/// is only ever one page.
pub(super) async fn data_version(frontend: &Frontend) -> Answer<Value> {
    Ok(
        json!({"counter": frontend.engine.call(ReadCall::Snapshot, ()).await?.readable.end, "stateVersion": 0, "timestamp": now_ms()}),
    )
}
