//! Compares what a Broker should have with what it has, and lists the writes that are due.

use std::fmt;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tminus_protocol::levels::DelayLevels;

use super::observe::{Observed, ObservedShard, Replica};
use super::roll::{self, Member, Step};
use super::validate::{self, Valid};
use super::{build, drift, names, quantity};
use crate::api::{Broker, Rollout};
use crate::conditions::Cause;

#[derive(Debug, Default)]
pub struct Plan {
    pub writes: Vec<Write>,
    /// The table that the pods should run.
    pub levels: Option<DelayLevels>,
    /// What is under way, if anything.
    pub progress: Option<Cause>,
    /// The Services that clients use are there and are this Broker's, and routes lead to them.
    pub is_reachable: bool,
    /// What cannot be done.
    pub problems: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// `reclaim` is the address that a deleted Service had, and that message ids still carry.
    Service {
        name: String,
        object: Value,
        reclaim: Option<String>,
    },
    StatefulSet {
        name: String,
        object: Value,
    },
    GrowClaim {
        name: String,
        size: String,
    },
    /// Gives a running pod a table, which makes it a pod of the StatefulSet's newest `revision`.
    SetLevels {
        pod: String,
        uid: String,
        levels: DelayLevels,
        revision: String,
    },
    Evict {
        pod: String,
        uid: String,
    },
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { name, .. } => write!(f, "apply Service {name}"),
            Self::StatefulSet { name, .. } => write!(f, "apply StatefulSet {name}"),
            Self::GrowClaim { name, size } => write!(f, "grow claim {name} to {size}"),
            Self::SetLevels { pod, levels, .. } => {
                write!(f, "give pod {pod} the delay levels of revision {}", levels.revision())
            }
            Self::Evict { pod, .. } => write!(f, "replace outdated pod {pod}"),
        }
    }
}

pub fn plan(broker: &Broker, observed: &Observed, default_image: &str) -> Plan {
    let (levels, problem) = validate::levels(broker, observed);
    let mut plan = Plan { levels, problems: Vec::from_iter(problem), ..Plan::default() };
    let names = check_names(broker, observed);
    plan.is_reachable = names.is_ok()
        && observed.service.is_some()
        && observed.shards.iter().all(ObservedShard::advertises_its_address);
    match names.and_then(|()| validate::spec(broker, default_image)) {
        Err(problem) => plan.problems.insert(0, problem),
        Ok(valid) => {
            plan.service(build::client_service(broker), &observed.service, None);
            for shard in &observed.shards {
                plan.shard(&valid, shard);
            }
        }
    }
    plan
}

impl Plan {
    fn shard(&mut self, valid: &Valid, observed: &ObservedShard) {
        let (broker, shard) = (valid.broker, &observed.shard);
        let mut known = broker.status.iter().flat_map(|status| &status.shards);
        let known = known.find(|known| known.name == shard.broker_name());
        let reclaim = known.and_then(|known| known.address.clone());
        self.service(build::shard_service(broker, shard), &observed.service, reclaim);
        self.service(build::peer_service(broker, shard), &observed.peers, None);

        let Some(levels) = self.levels.clone() else { return };
        let Some(address) = observed.address() else {
            return self.under_way("Updating", format!("Service {} has no address", shard.name()));
        };
        let size_bytes = self.volumes(valid, observed);
        let runtime = build::Runtime { address, levels: &levels, size_bytes };
        let mut object = drift::stamp(build::stateful_set(valid, shard, &runtime));
        let live = json!(observed.stateful_set);
        if drift::is_applied(&live, &object) {
            return self.roll(broker.spec.delay_level_rollout, observed, &levels);
        }
        object["spec"]["volumeClaimTemplates"] = match &live["spec"]["volumeClaimTemplates"] {
            Value::Null => build::claim_templates(valid),
            fixed => fixed.clone(),
        };
        self.writes.push(Write::StatefulSet { name: shard.name(), object });
        self.under_way("Updating", format!("updating StatefulSet {}", shard.name()));
    }

    fn service(&mut self, object: Value, live: &Option<Service>, reclaim: Option<String>) {
        let object = drift::stamp(object);
        if !drift::covers(&json!(live), &object) {
            let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            self.under_way("Updating", format!("updating Service {name}"));
            let reclaim = reclaim.filter(|_| live.is_none());
            self.writes.push(Write::Service { name, object, reclaim });
        }
    }

    /// Grows the claims, and returns how much the broker may use: more only once its volumes
    /// really hold it, and never less than before, which could delete or refuse messages.
    fn volumes(&mut self, valid: &Valid, observed: &ObservedShard) -> u64 {
        let config = observed.template_annotations().and_then(|all| all.get(names::CONFIG));
        let claims = || observed.replicas.iter().filter_map(|replica| replica.claim.as_ref());
        let bound =
            claims().map(claim_sizes).filter_map(|(requested, capacity)| capacity.and(requested));
        // With no volume yet, any size can be corrected. A Broker that is made again has only its
        // claims to say how much it holds.
        let configured = config.and_then(|config| build::configured_size(config));
        let before = bound.min().map_or(0, |claimed| configured.unwrap_or(claimed));
        let size = quantity::format(valid.size_bytes);
        if valid.size_bytes < before {
            let message =
                format!("storage.size cannot shrink from {} to {size}", quantity::format(before));
            self.problems.push(Cause::new("ShrinkRefused", message));
            return before;
        }
        let mut usable = valid.size_bytes;
        for claim in claims() {
            let (requested, capacity) = claim_sizes(claim);
            // Only a bound claim can grow.
            if capacity.is_some() && requested.is_some_and(|bytes| bytes < valid.size_bytes) {
                self.writes.push(Write::GrowClaim { name: claim.name_any(), size: size.clone() });
            }
            if capacity.is_some_and(|bytes| bytes < valid.size_bytes) {
                let message = format!("waiting for claim {} to hold {size}", claim.name_any());
                self.under_way("GrowingVolume", message);
            }
            usable = usable.min(capacity.or(requested).unwrap_or(usable));
        }
        usable.max(before)
    }

    fn roll(&mut self, rollout: Rollout, observed: &ObservedShard, levels: &DelayLevels) {
        let Some(revision) = observed.stateful_set.as_ref().and_then(newest_revision) else {
            let message = format!("updating StatefulSet {}", observed.shard.name());
            return self.under_way("Updating", message);
        };
        let member = |replica: &Replica| {
            let pod = replica.pod.as_ref().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            let table = pod.and_then(table_of);
            let running = replica.report.as_ref().map(|report| &report.delay_levels_revision);
            Member {
                outdated: pod.is_some_and(|pod| {
                    pod.labels().get(names::POD_REVISION) != Some(revision)
                        || table.as_ref() != Some(levels)
                }),
                sound: replica.serves() && table.map(|table| table.revision()).as_ref() == running,
                leader: replica.leads(),
            }
        };
        let replica = match roll::next(&observed.replicas.iter().map(member).collect::<Vec<_>>()) {
            Step::Done => return,
            Step::WaitFor(index) => {
                let message = format!("waiting for pod {}", observed.replicas[index].name);
                return self.under_way("WaitingForPod", message);
            }
            Step::Update(index) => &observed.replicas[index],
        };
        let Some(live) = &replica.pod else { return };
        let (pod, uid) = (replica.name.clone(), live.uid().unwrap_or_default());
        let hash = observed.template_annotations().and_then(|all| all.get(names::TEMPLATE_HASH));
        let only_levels = live.annotations().get(names::TEMPLATE_HASH) == hash
            && table_of(live).as_ref() != Some(levels);
        self.under_way("Rolling", format!("updating pod {pod}"));
        self.writes.push(if rollout == Rollout::Live && only_levels {
            Write::SetLevels { pod, uid, levels: levels.clone(), revision: revision.clone() }
        } else {
            Write::Evict { pod, uid }
        });
    }

    fn under_way(&mut self, reason: &'static str, message: String) {
        self.progress.get_or_insert(Cause::new(reason, message));
    }
}

/// Refuses to take over an object that is somebody else's: a Broker is often named after the
/// application that uses it, and so is that application's Service.
fn check_names(broker: &Broker, observed: &Observed) -> Result<(), Cause> {
    check_owner(broker, &observed.service)?;
    observed.shards.iter().try_for_each(|shard| {
        check_owner(broker, &shard.service)?;
        check_owner(broker, &shard.peers)?;
        check_owner(broker, &shard.stateful_set)
    })
}

fn check_owner<K>(broker: &Broker, object: &Option<K>) -> Result<(), Cause>
where
    K: Resource<DynamicType = ()>,
{
    let Some(object) = object else { return Ok(()) };
    let ours = match object.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) => Some(&owner.uid) == broker.metadata.uid.as_ref(),
        // Left behind by `kubectl delete --cascade=orphan`, or restored from a backup.
        None => {
            drift::covers(&json!(object.labels()), &json!(names::broker_labels(&broker.name_any())))
        }
    };
    if ours {
        return Ok(());
    }
    let (kind, name) = (K::kind(&()), object.name_any());
    Err(Cause::new("NameTaken", format!("{kind} {name} exists and is not this Broker's")))
}

/// The revision that new pods get, once the StatefulSet's controller has seen the template.
fn newest_revision(set: &StatefulSet) -> Option<&String> {
    let status = set.status.as_ref()?;
    status
        .update_revision
        .as_ref()
        .filter(|_| status.observed_generation == set.metadata.generation)
}

fn table_of(pod: &Pod) -> Option<DelayLevels> {
    pod.annotations().get(names::DELAY_LEVELS)?.parse().ok()
}

/// What a claim asks for, and what it has got.
fn claim_sizes(claim: &PersistentVolumeClaim) -> (Option<u64>, Option<u64>) {
    let requested = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
    let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref());
    [requested, capacity].map(|sizes| quantity::parse(&sizes?.get("storage")?.0)).into()
}

#[cfg(test)]
mod tests;
