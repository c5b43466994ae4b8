//! The operator's metrics, and how long each failing resource backs off.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::AnyBroker;

/// The wait after a failure begins at the start of this range, and doubles up to its end.
const BACK_OFF: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(120);

/// The operator's Prometheus metrics, with the caches of Brokers and the back-off of each failing resource.
pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    reconciles: Family<[(&'static str, String); 2], Counter>,
    seconds: Histogram,
    shard_leaders: Family<[(&'static str, String); 3], Gauge>,
    brokers: Mutex<Vec<Store<AnyBroker>>>,
    /// Each failing resource's last wait and when that began, by the resource's uid.
    waits: Mutex<HashMap<String, (Duration, Instant)>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let leader = Gauge::default();
        let reconciles = Family::default();
        let seconds = Histogram::new(exponential_buckets(0.01, 4.0, 7));
        let mut registry = Registry::with_prefix("tminus_operator");
        registry.register("leader", "1 while this process holds the lease", leader.clone());
        registry.register("reconciles", "Reconciles, by kind and result", reconciles.clone());
        registry.register("reconcile_seconds", "How long reconciles take", seconds.clone());
        let shard_leaders = Family::default();
        registry.register(
            "shard_has_leader",
            "1 while a shard's status names a leader",
            shard_leaders.clone(),
        );
        Self {
            registry,
            leader,
            reconciles,
            seconds,
            shard_leaders,
            brokers: Default::default(),
            waits: Default::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn follow(&self, brokers: Store<AnyBroker>) {
        self.brokers.lock().push(brokers);
    }

    /// Every Broker that the operator watches, as its caches have them.
    pub(crate) fn brokers(&self) -> Vec<Arc<AnyBroker>> {
        self.brokers.lock().iter().flat_map(Store::state).collect()
    }

    pub fn render(&self) -> String {
        // A pod that cannot be scheduled is no target for Prometheus, so only the operator can tell.
        let stores = self.brokers.lock();
        self.shard_leaders.clear();
        for broker in stores.iter().flat_map(Store::state) {
            let Ok(broker) = &broker.0 else { continue };
            for shard in broker.status.iter().flat_map(|it| &it.shards) {
                // A shard's place in the status is not its number once an earlier shard has been removed.
                let number = shard.name.rsplit('-').next().unwrap_or_default();
                let labels = [
                    ("namespace", broker.namespace().unwrap_or_default()),
                    ("broker", broker.name_any()),
                    ("shard", number.to_owned()),
                ];
                self.shard_leaders.get_or_create(&labels).set(shard.leader.is_some().into());
            }
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string does not fail");
        text
    }

    pub(crate) fn count(&self, kind: &str, result: &str, took: Duration) {
        self.reconciles
            .get_or_create(&[("kind", kind.to_owned()), ("result", result.to_owned())])
            .inc();
        self.seconds.observe(took.as_secs_f64());
    }

    pub(crate) fn succeeded(&self, uid: &str) {
        self.waits.lock().remove(uid);
    }

    /// Notes a failed reconcile, and returns how long to wait before the next try.
    pub(crate) fn failed(&self, uid: &str, now: Instant) -> Duration {
        let mut waits = self.waits.lock();
        // Nothing reports the end of a resource that is deleted while it fails.
        waits.retain(|_, (_, since)| now < *since + 2 * BACK_OFF.end);
        let wait = waits.get(uid).map_or(BACK_OFF.start, |(last, _)| BACK_OFF.end.min(*last * 2));
        waits.insert(uid.to_owned(), (wait, now));
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_backs_off_by_itself_until_it_succeeds() {
        let (metrics, now) = (Metrics::default(), Instant::now());
        let waits = [(); 9].map(|()| metrics.failed("a", now).as_secs());
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 64, 120, 120]);
        assert_eq!(metrics.failed("b", now), BACK_OFF.start);
        metrics.succeeded("a");
        assert_eq!(metrics.failed("a", now), BACK_OFF.start);
    }
}
