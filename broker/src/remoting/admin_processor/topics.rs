//! Topics and their queues.

use std::ops::Range;
use std::time::Duration;

use serde_json::json;
use tminus_engine::api::{AdminOp, LeaderCall, Queue, ReadCall, Refusal};
use tminus_engine::metrics::rates::Flow;
use tminus_protocol::Command;
use tminus_protocol::bodies::offset_table;
use tminus_protocol::codes::request;
use tminus_protocol::names::SCHEDULE_TOPIC;

use crate::remoting::topic_table;
use crate::remoting::{Frontend, Response, json, queue_of};

pub(super) async fn delete(frontend: &Frontend, request: &Command) -> Response {
    frontend
        .shared
        .shards
        .admin(AdminOp::DeleteTopic { name: request.fields.text("topic")?.trim().to_owned() })
        .await?;
    Ok(Command::success())
}

pub(super) async fn config(frontend: &Frontend, request: &Command) -> Response {
    json(
        &topic_table::find(&frontend.engine, &frontend.config, request.fields.text("topic")?)
            .await?,
    )
}

pub(super) async fn all(frontend: &Frontend) -> Response {
    let topics = topic_table::all(&frontend.engine, &frontend.config).await?;
    json(
        &json!({"topicConfigTable": topics, "dataVersion": super::broker::data_version(frontend).await?}),
    )
}

pub(super) async fn system(frontend: &Frontend) -> Response {
    let names = topic_table::all(&frontend.engine, &frontend.config).await?.into_keys();
    json(
        &json!({"topicList": Vec::from_iter(names.filter(|name| topic_table::is_system(&frontend.config, name)))}),
    )
}

pub(super) async fn status(frontend: &Frontend, request: &Command) -> Response {
    let engine = &frontend.engine;
    let topic = request.fields.text("topic")?;
    let queues: Vec<(Range<u64>, Option<u64>)> = match engine.queues(topic.to_owned()).await {
        Err(Refusal::NoTopic(_)) if topic == SCHEDULE_TOPIC => {
            topic_table::pending_by_level(engine)
                .await?
                .into_iter()
                .map(|count| (0..count, None))
                .collect()
        }
        Err(Refusal::NoTopic(_)) => vec![
            (0..0, None);
            topic_table::find(engine, &frontend.config, topic).await?.read_queue_nums
                as usize
        ],
        queues => queues?.into_iter().map(|state| (state.bounds, state.stored_ms)).collect(),
    };
    let rows = (0..).zip(queues).map(|(number, (bounds, stored_ms))| {
        let row = json!({"minOffset": bounds.start, "maxOffset": bounds.end, "lastUpdateTimestamp": stored_ms.unwrap_or(0)});
        (frontend.message_queue(Queue { topic: topic.to_owned(), number }), row)
    });
    let rate = engine
        .call(LeaderCall::RateHistory, Flow::Stored(Some(topic.to_owned())))
        .await?
        .per_second(Duration::from_secs(60));
    Ok(Command::success().body(offset_table(rows, Some(("topicPutTps", rate)))))
}

pub(super) async fn readers(frontend: &Frontend, request: &Command) -> Response {
    json(&json!({"groupList": frontend.engine.readers(request.fields.required("topic")?).await?}))
}

pub(super) async fn queue_bound(frontend: &Frontend, request: &Command) -> Response {
    let bounds = match queue_of(request)? {
        Queue { topic, number } if topic == SCHEDULE_TOPIC => {
            0..topic_table::pending_by_level(&frontend.engine)
                .await?
                .get(number as usize)
                .copied()
                .unwrap_or(0)
        }
        queue => frontend.engine.call(ReadCall::Bounds, queue).await?,
    };
    let offset = if request.code == request::GET_MIN_OFFSET { bounds.start } else { bounds.end };
    Ok(Command::success().field("offset", offset))
}

pub(super) async fn oldest_time(frontend: &Frontend, request: &Command) -> Response {
    let stored_ms = frontend.engine.oldest_ms(queue_of(request)?).await?;
    Ok(Command::success().field("timestamp", stored_ms.map_or(-1, |ms| ms as i64)))
}

pub(super) async fn offset_at_time(frontend: &Frontend, request: &Command) -> Response {
    let queue = queue_of(request)?;
    let time_ms = request.fields.required::<i64>("timestamp")?.max(0) as u64;
    let offset = if request
        .fields
        .get("boundaryType")
        .is_some_and(|side| side.eq_ignore_ascii_case("upper"))
    {
        // The upper boundary is the last message that was stored by that time.
        let first = frontend.engine.call(ReadCall::Bounds, queue.clone()).await?.start;
        frontend.engine.offset_at_time(queue, time_ms + 1).await?.saturating_sub(1).max(first)
    } else {
        frontend.engine.offset_at_time(queue, time_ms).await?
    };
    Ok(Command::success().field("offset", offset))
}
