//! A Broker and its surroundings, for tests of the stages that need no cluster.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};
use tminus_protocol::levels::DelayLevels;

use super::names::{self, Shard};
use super::observe::{Observed, ObservedShard, Replica};
use super::plan::{self, Plan, Write};
use super::{drift, status};
use crate::api::{Broker, BrokerStatus};

pub struct World {
    pub broker: Broker,
    pub observed: Observed,
    pub now: Timestamp,
}

impl World {
    /// The Broker `shop` and its table `orders`, just applied.
    pub fn new() -> Self {
        let broker = json!({
            "metadata": {"name": "shop", "namespace": "prod", "uid": "shop-uid", "generation": 1},
            "spec": {"delayLevelConfigRef": {"name": "orders"}},
        });
        let shard = Shard { broker: "shop".to_owned(), number: 0 };
        let replicas = vec![Replica { name: shard.pod(0), pod: None, claim: None, report: None }];
        let shard =
            ObservedShard { shard, service: None, peers: None, stateful_set: None, replicas };
        let observed = Observed { config: None, service: None, shards: vec![shard] };
        let mut world =
            Self { broker: from_value(broker).unwrap(), observed, now: Timestamp::UNIX_EPOCH };
        world.set_levels("1s 60s");
        world
    }

    pub fn settled() -> Self {
        let mut world = Self::new();
        world.reconcile();
        world.reconcile();
        world.start_pod();
        world.reconcile();
        world
    }

    pub fn set_levels(&mut self, levels: &str) {
        let config = json!({"metadata": {"name": "orders"}, "spec": {"messageDelayLevel": levels}});
        self.observed.config = from_value(config).unwrap();
    }

    pub fn shard(&mut self) -> &mut ObservedShard {
        &mut self.observed.shards[0]
    }

    pub fn replica(&mut self) -> &mut Replica {
        &mut self.shard().replicas[0]
    }

    pub fn plan(&self) -> Plan {
        plan::plan(&self.broker, &self.observed, "tminus:test")
    }

    pub fn status(&self) -> BrokerStatus {
        status::status(&self.broker, &self.observed, &self.plan(), self.now)
    }

    /// Each condition's type and reason, with `!` before one that is false.
    pub fn conditions(&self) -> Vec<String> {
        let conditions = self.status().conditions.into_iter();
        conditions
            .map(|it| {
                format!("{}{} {}", if it.status == "True" { "" } else { "!" }, it.type_, it.reason)
            })
            .collect()
    }

    /// Stores the planned Services and StatefulSet as the API server would, and lists all writes.
    pub fn reconcile(&mut self) -> Vec<String> {
        let writes = self.plan().writes;
        self.broker.status = Some(self.status());
        for write in writes.clone() {
            match write {
                Write::Service { name, mut object, .. } if name == "shop-shard-0" => {
                    object["spec"]["clusterIP"] = json!("10.96.0.7");
                    self.shard().service = typed(object);
                }
                Write::Service { name, object, .. } if name == "shop" => {
                    self.observed.service = typed(object);
                }
                Write::Service { object, .. } => self.shard().peers = typed(object),
                Write::StatefulSet { mut object, .. } => {
                    let revision = drift::hash(&object["spec"]["template"]);
                    object["status"] = json!({"replicas": 1, "updateRevision": revision});
                    self.shard().stateful_set = typed(object);
                }
                _ => {}
            }
        }
        writes.iter().map(Write::to_string).collect()
    }

    /// Starts the pod from the current template, with a healthy broker in it.
    pub fn start_pod(&mut self) {
        let set = json!(self.shard().stateful_set);
        let mut pod = set["spec"]["template"].clone();
        pod["metadata"]["labels"][names::POD_REVISION] = set["status"]["updateRevision"].clone();
        pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let levels = pod["metadata"]["annotations"][names::DELAY_LEVELS].as_str().unwrap();
        let revision = levels.parse::<DelayLevels>().unwrap().revision();
        self.replica().report =
            typed(json!({"ready": true, "leader": true, "delayLevelsRevision": revision}));
        self.replica().pod = typed(pod);
    }
}

/// Also fails on a misspelt field, which the type would drop.
fn typed<K: Serialize + DeserializeOwned>(object: Value) -> Option<K> {
    let typed: K = from_value(object.clone()).unwrap();
    assert!(drift::covers(&json!(typed), &object), "a field of {object} is unknown");
    Some(typed)
}

/// Replaces the value at a JSON pointer.
pub fn patch<K: Serialize + DeserializeOwned>(object: &mut K, pointer: &str, value: Value) {
    let mut all = json!(object);
    *all.pointer_mut(pointer).unwrap() = value;
    *object = from_value(all).unwrap();
}
