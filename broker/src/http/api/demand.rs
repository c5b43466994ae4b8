//! The figure by which an autoscaler adds consumers before a burst.

use serde::{Deserialize, Serialize};
use tminus_engine::api::DemandQuery;
use utoipa::{IntoParams, ToSchema};

use super::call::{Call, topic_name};
use super::failure::{Failure, Handled};
use super::values::Duration;
use crate::users::Permission;

const DEFAULT_WITHIN_MS: u64 = 60_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Outlook {
    /// The one topic to count. By default, all that the group consumes. A group that has never run needs it.
    #[param(example = "orders")]
    topic: Option<String>,
    /// How far to look ahead. By default, `60s`.
    #[param(value_type = Option<String>, example = "120s")]
    within: Option<Duration>,
}

#[derive(Serialize, ToSchema)]
struct Demand {
    /// The sum of `lag` and `due`.
    total: u64,
    /// The messages in their queues that the group has not acknowledged.
    lag: u64,
    /// The pending messages that fall due in the time asked for, as far as a pause or a fire rate lets them fire.
    due: u64,
    /// Whether a shard stopped counting `due` at its limit, so that there are more.
    partial: bool,
}

/// Count a group's lag and what falls due soon
#[utoipa::path(
    get, path = "/v1/groups/{group}/demand", tag = "Groups", operation_id = "demand",
    params(("group" = String, Path, example = "shop"), Outlook),
    responses((status = 200, description = "The counts of all shards together.", body = Demand), Failure),
)]
pub async fn demand(call: Call) -> Handled {
    let group = call.group()?;
    let Outlook { topic, within } = call.query()?;
    let topic = topic.as_deref().map(topic_name).transpose()?;
    if call.check(Permission::Monitor).is_err() {
        call.check(Permission::Join(&group))?;
        topic.iter().try_for_each(|topic| call.check(Permission::Inspect(topic)))?;
    }
    let within_ms = within.map_or(DEFAULT_WITHIN_MS, |Duration(ms)| ms);
    let _turn = call.turn_to_search().await?;
    let topics = call.shards().demand(DemandQuery { group, topic, within_ms }).await?;
    let (lag, due) = topics.iter().fold((0, 0), |(lag, due), it| (lag + it.lag, due + it.due));
    call.answer(Demand {
        total: lag + due,
        lag,
        due,
        partial: topics.iter().any(|it| it.is_partial),
    })
}
