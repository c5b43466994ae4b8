//! Keeps a drain's figures in the status. Each write of a status brings another reconcile, so the figures
//! change only now and then.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use tminus_protocol::status::Drain;

use super::age;
use crate::api::DrainStatus;

const PERIOD: Duration = Duration::from_secs(5);

/// Returns the figures to show, which change at most once in `PERIOD`. While no leader answers, the last
/// figures stand.
pub fn steady(
    before: Option<&DrainStatus>,
    drain: Option<&Drain>,
    now: Timestamp,
) -> Option<DrainStatus> {
    let Some(drain) = drain else { return before.cloned() };
    let at = |measured_at| DrainStatus {
        pending_messages: drain.pending_messages,
        last_due_at: drain
            .last_due_ms
            .and_then(|ms| Timestamp::from_second(ms.div_ceil(1000) as i64).ok())
            .map(Time),
        unread_messages: drain.unread_messages,
        unread_topic: drain.unread_topic.clone(),
        slowest_group: drain.slowest_group.clone(),
        slots: drain.slots,
        dead_letters: drain.dead_letters,
        measured_at,
    };
    let stands = |it: &&DrainStatus| {
        **it == at(it.measured_at.clone()) || age(&it.measured_at, now) < PERIOD
    };
    Some(before.filter(stands).cloned().unwrap_or_else(|| at(Time(now))))
}
