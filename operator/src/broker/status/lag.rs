//! Keeps the replicas' lag in the status without writing it all the time. Under load the lag never stops
//! moving, and each write of the status brings another reconcile, which would find it moved again.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::age;
use crate::api::ShardStatus;

const SHORTEST_STAY: Duration = Duration::from_secs(10);
const NOTABLE_BYTES: u64 = 1 << 20;

/// Returns the shard's status as it was, unless more than its lag has changed or a new measurement is due.
pub fn steady(before: Option<&ShardStatus>, mut fresh: ShardStatus, now: Timestamp) -> ShardStatus {
    let is_measured = fresh.replicas.iter().any(|replica| replica.lag_bytes.is_some());
    fresh.lag_measured_at = is_measured.then_some(Time(now));
    let Some(before) = before.filter(|before| without_figures(before) == without_figures(&fresh))
    else {
        return fresh;
    };
    let is_due = before.lag_measured_at.as_ref().is_none_or(|at| age(at, now) >= SHORTEST_STAY);
    let mut pairs = before.replicas.iter().zip(&fresh.replicas);
    let is_notable = pairs.any(|(old, new)| match old.lag_bytes.zip(new.lag_bytes) {
        Some((old, 0)) => old != 0,
        Some((old, new)) => old.abs_diff(new) >= NOTABLE_BYTES,
        None => false,
    });
    if is_due && is_notable { fresh } else { before.clone() }
}

fn without_figures(status: &ShardStatus) -> ShardStatus {
    let mut status = ShardStatus { lag_measured_at: None, ..status.clone() };
    for replica in &mut status.replicas {
        replica.lag_bytes = replica.lag_bytes.and(Some(0));
    }
    status
}
