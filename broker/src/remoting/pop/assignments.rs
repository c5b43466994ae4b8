//! Assignments: what a consumer that leaves rebalancing to the broker is to pull, or to pop.

use serde_json::json;
use tminus_engine::api::{AdminOp, Answer, ReadCall, Refusal};
use tminus_protocol::Command;
use tminus_protocol::bodies::{AssignmentQuery, ConsumeMode, MessageQueue, Mode};
use tminus_protocol::codes::perm;
use tminus_protocol::names::RETRY_PREFIX;

use crate::remoting::{Frontend, Response, json, topic_table};

/// The queue id by which a consumer pops from all of a shard's queues.
pub const ALL_QUEUES: i32 = -1;

/// How a group that pulls divides a topic's queues.
#[derive(Clone, Copy)]
enum Strategy {
    /// Each consumer gets a run of neighbouring queues.
    Runs,
    /// The queues are dealt out one at a time.
    Circle,
}

impl Strategy {
    fn named(name: &str) -> Answer<Self> {
        match name {
            "AVG" => Ok(Self::Runs),
            "AVG_BY_CIRCLE" => Ok(Self::Circle),
            _ => Err(Refusal::Invalid(format!(
                "the broker divides queues only by AVG or AVG_BY_CIRCLE; for {name:?}, leave clientRebalance on"
            ))),
        }
    }

    /// The positions of the queues that the consumer at position `at` gets. They are those that it would choose
    /// itself, so a group can have consumers of both kinds.
    fn share(self, queues: usize, consumers: usize, at: usize) -> Vec<usize> {
        let run_start = |at: usize| at * (queues / consumers) + at.min(queues % consumers);
        match self {
            Self::Runs => (run_start(at)..run_start(at + 1)).collect(),
            Self::Circle => (at..queues).step_by(consumers).collect(),
        }
    }
}

/// Whether this is the topic in which Apache keeps a group's POP retries from some topic. A consumer subscribes to
/// it by itself when it is assigned queues to pull. Tminus has no such topic.
pub fn is_apaches_retry_topic(group: &str, topic: &str) -> bool {
    let rest = topic.strip_prefix(RETRY_PREFIX).and_then(|rest| rest.strip_prefix(group));
    rest.is_some_and(|rest| rest.starts_with('_'))
}

pub async fn query(frontend: &Frontend, request: &Command) -> Response {
    let query: AssignmentQuery = serde_json::from_slice(&request.body)?;
    json(&json!({"messageQueueAssignments": assign(frontend, &query).await?}))
}

/// A consumer's assignments. With `None` it keeps those that it has, and asks again soon.
async fn assign(
    frontend: &Frontend,
    query: &AssignmentQuery,
) -> Answer<Option<Vec<serde_json::Value>>> {
    let Frontend { engine, config, shared, .. } = frontend;
    let AssignmentQuery { topic, consumer_group: group, client_id, .. } = query;
    if is_apaches_retry_topic(group, topic) {
        return Ok(Some(Vec::new()));
    }
    let found = match topic_table::find(engine, config, topic).await {
        Err(Refusal::NoTopic(_)) => return Ok(None),
        found => found?,
    };
    let mut shards = shared.shards.names();
    shards.retain(|_| found.perm & perm::READ != 0);
    shards.sort();
    let pop_topics = engine.group(group, |group| group.settings.pop_topics.clone()).await?;
    if pop_topics.is_some_and(|topics| topics.contains(topic)) && !query.is_broadcast() {
        let of_shard = |shard| {
            let queue = json!({"topic": topic, "brokerName": shard, "queueId": ALL_QUEUES});
            json!({"messageQueue": queue, "mode": Mode::Pop})
        };
        return Ok(Some(shards.iter().map(of_shard).collect()));
    }
    let each = found.read_queue_nums as usize;
    let positions = if query.is_broadcast() {
        (0..shards.len() * each).collect()
    } else {
        let strategy = Strategy::named(&query.strategy_name)?;
        let mut consumers = shared.shards.client_ids(group).await?;
        // Java orders strings by their UTF-16 units.
        consumers.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
        let Some(at) = consumers.iter().position(|id| id == client_id) else { return Ok(None) };
        strategy.share(shards.len() * each, consumers.len(), at)
    };
    let of_queue = |at: usize| {
        let broker_name = shards[at / each].clone();
        let queue =
            MessageQueue { broker_name, queue_id: (at % each) as u32, topic: topic.clone() };
        json!({"messageQueue": queue, "mode": Mode::Pull})
    };
    Ok(Some(positions.into_iter().map(of_queue).collect()))
}

pub async fn set_mode(frontend: &Frontend, request: &Command) -> Response {
    let ConsumeMode { topic, consumer_group: group, mode } = serde_json::from_slice(&request.body)?;
    if topic.starts_with(RETRY_PREFIX) {
        return Err(Refusal::Forbidden("a retry topic is always pulled".to_owned()).into());
    }
    frontend.shared.shards.try_to_copy_catalog().await;
    if frontend.engine.call(ReadCall::Topic, topic.clone()).await?.is_none() {
        return Err(Refusal::NoTopic(topic).into());
    }
    let pops = mode == Mode::Pop;
    frontend.shared.shards.admin(AdminOp::ConsumeMode { group, topic, pops }).await?;
    Ok(Command::success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_queue_goes_to_the_consumer_that_would_choose_it() {
        let shares = |strategy: Strategy, queues, consumers| {
            Vec::from_iter((0..consumers).map(|at| strategy.share(queues, consumers, at)))
        };
        assert_eq!(shares(Strategy::Runs, 8, 3), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        assert_eq!(shares(Strategy::Circle, 8, 3), [&[0, 3, 6][..], &[1, 4, 7], &[2, 5]]);
        for strategy in [Strategy::Runs, Strategy::Circle] {
            assert_eq!(shares(strategy, 2, 3), [&[0][..], &[1], &[]]);
        }
    }
}
