//! Works out a Broker's status, what in it is news, and when to look again.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::events::EventType;

use super::names::{self, HTTP_PORT};
use super::observe::{Observed, ObservedShard, Replica};
use super::plan::{Plan, Write};
use crate::api::{Broker, BrokerStatus, ReplicaStatus, ShardStatus};
use crate::conditions::{self, Cause, Conditions, DEGRADED, PROGRESSING, READY};
use crate::controllers::RESYNC;

/// How long a pod may be missing or unscheduled, as while its volume is made, before it is a fault.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for what is known to be slow: rebuilding indexes, or growing a volume.
const LONG_PATIENCE: Duration = Duration::from_secs(600);
const QUICKEST_LOOK: Duration = Duration::from_millis(200);

pub fn status(broker: &Broker, observed: &Observed, plan: &Plan, now: Timestamp) -> BrokerStatus {
    let before = broker.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let generation = broker.metadata.generation;
    let conditions = Conditions { before, generation, now };
    let replicas = || observed.shards.iter().flat_map(|shard| &shard.replicas);

    let led = |shard: &&ObservedShard| shard.replicas.iter().any(|pod| pod.serves() && pod.leads());
    let ready = match observed.shards.iter().find(|shard| !led(shard)) {
        None if !plan.is_reachable => {
            let cause = Cause::new(
                "Unreachable",
                "a Service is missing, or a pod gives clients an old address",
            );
            conditions.make(READY, false, cause)
        }
        None => conditions.make(READY, true, Cause::new("Serving", "every shard serves clients")),
        Some(shard) => {
            let message = shard.replicas.iter().map(describe).collect::<Vec<_>>().join("; ");
            conditions.make(READY, false, Cause::new("Unavailable", message))
        }
    };
    let progressing = match &plan.progress {
        Some(cause) => conditions.make(PROGRESSING, true, cause.clone()),
        None if plan.problems.is_empty() => {
            conditions.make(PROGRESSING, false, Cause::new("UpToDate", "every pod is up to date"))
        }
        None => conditions.make(PROGRESSING, false, Cause::new("Blocked", "see Degraded")),
    };
    let waited = if holds(&progressing) {
        age(&progressing.last_transition_time, now)
    } else {
        Duration::ZERO
    };
    let failing = replicas().filter_map(|replica| fault(replica, waited));
    let growing = plan
        .progress
        .iter()
        .filter(|cause| cause.reason == "GrowingVolume" && waited > LONG_PATIENCE);
    let growing = growing.map(|cause| {
        let remedy = "see its events; some volumes grow only once their pod is deleted";
        Cause::new("VolumeStuck", format!("{}: {remedy}", cause.message))
    });
    let problems: Vec<_> = plan.problems.iter().cloned().chain(failing).chain(growing).collect();
    let degraded = match problems.first() {
        None => conditions.make(DEGRADED, false, Cause::new("Healthy", "nothing needs attention")),
        Some(first) => {
            let messages: Vec<_> = problems.iter().map(|problem| &*problem.message).collect();
            conditions.make(DEGRADED, true, Cause::new(first.reason, messages.join("; ")))
        }
    };

    let is_name_taken = plan.problems.iter().any(|problem| problem.reason == "NameTaken");
    let namespace = broker.namespace().unwrap_or_default();
    BrokerStatus {
        observed_generation: generation,
        conditions: vec![ready, progressing, degraded],
        name_server: (!is_name_taken).then(|| names::name_server(&broker.name_any(), &namespace)),
        delay_levels: plan.levels.as_ref().map(|levels| levels.to_string()),
        delay_levels_revision: plan.levels.as_ref().map(|levels| levels.revision()),
        shards: observed.shards.iter().map(|shard| shard_status(broker, shard)).collect(),
    }
}

fn shard_status(broker: &Broker, observed: &ObservedShard) -> ShardStatus {
    let name = observed.shard.broker_name();
    let mut before = broker.status.iter().flat_map(|status| &status.shards);
    // The address is remembered while its Service is missing, so that it can be asked for again.
    let remembered =
        before.find(|shard| shard.name == name).and_then(|shard| shard.address.clone());
    let replicas = observed.replicas.iter().map(|replica| ReplicaStatus {
        name: replica.name.clone(),
        ready: replica.serves(),
        delay_levels_revision: (replica.report.as_ref())
            .map(|report| report.delay_levels_revision.clone())
            .filter(|revision| !revision.is_empty()),
    });
    ShardStatus {
        name,
        address: observed.address().map(str::to_owned).or(remembered),
        leader: observed.replicas.iter().find(|pod| pod.leads()).map(|pod| pod.name.clone()),
        replicas: replicas.collect(),
    }
}

fn describe(replica: &Replica) -> String {
    let state = match (&replica.pod, &replica.report) {
        (None, _) => "does not exist; if that lasts, its StatefulSet's events say why".to_owned(),
        (Some(pod), _) if pod.metadata.deletion_timestamp.is_some() => "is stopping".to_owned(),
        (Some(pod), None) => match unscheduled(pod) {
            Some(why) if let Some(claim) = unbound_claim(replica) => format!(
                "is not scheduled ({why}), and its claim {claim} has no volume; if the claim's size or class is wrong, \
                 delete the Broker and the claim, and apply the Broker again"
            ),
            Some(why) => format!("is not scheduled: {why}"),
            None if pod.status.as_ref().is_none_or(|status| status.pod_ip.is_none()) => {
                "has not started; if that lasts, its events say why".to_owned()
            }
            None => format!("does not answer the operator on port {HTTP_PORT}"),
        },
        (Some(_), Some(_)) if replica.serves() => "does not lead".to_owned(),
        (Some(_), Some(_)) => "is not ready".to_owned(),
    };
    format!("pod {} {state}", replica.name)
}

fn unbound_claim(replica: &Replica) -> Option<String> {
    let is_bound = |claim: &&PersistentVolumeClaim| {
        claim.status.as_ref().is_some_and(|status| status.capacity.is_some())
    };
    replica.claim.as_ref().filter(|claim| !is_bound(claim)).map(ResourceExt::name_any)
}

/// Why waiting will not bring this pod up. One that answers is recovering, which may take long.
fn fault(replica: &Replica, waited: Duration) -> Option<Cause> {
    if let Some(report) = &replica.report {
        let message = format!("pod {} runs but has not become ready; see its log", replica.name);
        return (!report.ready && waited > LONG_PATIENCE).then(|| Cause::new("PodStuck", message));
    }
    let staying = replica.pod.as_ref().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    match staying.and_then(container_fault) {
        Some(why) => Some(Cause::new("PodFailing", format!("pod {} {why}", replica.name))),
        None => (waited > PATIENCE).then(|| Cause::new("PodStuck", describe(replica))),
    }
}

// The kubelet alternates between trying and backing off. Both get the same words here, or each
// turn would rewrite the status.
fn container_fault(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.container_statuses.iter().flatten().find_map(|container| {
        let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
        let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
        if reason.contains("Image") {
            return Some(format!("cannot get the image {}", container.image));
        }
        if reason.ends_with("Error") {
            return Some(format!(
                "cannot start: {}",
                waiting?.message.as_deref().unwrap_or(reason)
            ));
        }
        let exit = container.last_state.as_ref()?.terminated.as_ref()?;
        let last_words = exit.message.iter().flat_map(|log| log.trim_end().lines()).last();
        let why = last_words.or(exit.reason.as_deref()).unwrap_or_default();
        (!container.ready && (container.restart_count > 1 || reason == "CrashLoopBackOff"))
            .then(|| format!("keeps exiting, with code {}: {why}", exit.exit_code))
    })
}

fn unscheduled(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")?.message.as_deref()
}

/// The conditions that deserve an event.
pub fn news<'a>(
    before: Option<&BrokerStatus>,
    after: &'a BrokerStatus,
) -> Vec<(EventType, &'a Condition)> {
    let before = before.map_or(&[][..], |status| &status.conditions);
    let news = after.conditions.iter().filter_map(|now| {
        let was = conditions::find(before, &now.type_);
        let type_ = match (now.type_.as_str(), holds(now)) {
            _ if was.is_some_and(|was| was.reason == now.reason) => return None,
            (DEGRADED, true) => EventType::Warning,
            (READY, true) => EventType::Normal,
            (PROGRESSING, false) if now.reason == "UpToDate" => EventType::Normal,
            _ => return None,
        };
        Some((type_, now))
    });
    news.collect()
}

/// Nothing tells the operator that a broker has read a new table, so it asks often while a change
/// is fresh, and less often the longer that change is stuck.
pub fn next_look(status: &BrokerStatus, now: Timestamp) -> Duration {
    let unsettled = status.conditions.iter().filter(|it| it.type_ != READY && holds(it));
    let looks = unsettled.map(|it| age(&it.last_transition_time, now) / 4);
    looks.min().unwrap_or(RESYNC).clamp(QUICKEST_LOOK, RESYNC)
}

/// How long the status has said that a write is refused; zero if it does not.
pub fn refused_for(broker: &Broker, write: &Write, now: Timestamp) -> Duration {
    let degraded =
        broker.status.as_ref().and_then(|status| conditions::find(&status.conditions, DEGRADED));
    let refused = degraded.filter(|it| it.message.contains(&format!("cannot {write}:")));
    refused.map_or(Duration::ZERO, |it| age(&it.last_transition_time, now))
}

fn holds(condition: &Condition) -> bool {
    condition.status == "True"
}

fn age(since: &Time, now: Timestamp) -> Duration {
    now.duration_since(since.0).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fixtures::{World, patch};
    use super::*;

    #[test]
    fn a_settled_status_stays_the_same_and_has_no_news() {
        let mut world = World::settled();
        let before = world.broker.status.clone().unwrap();
        assert_eq!(
            world.conditions(),
            ["Ready Serving", "!Progressing UpToDate", "!Degraded Healthy"]
        );
        assert_eq!(before.name_server.as_deref(), Some("shop.prod.svc:9876"));
        assert_eq!(before.shards[0].leader.as_deref(), Some("shop-shard-0-0"));
        world.now += Duration::from_secs(3600);
        world.replica().report.as_mut().unwrap().pending_messages = 7;
        assert_eq!(world.status(), before);
        assert!(news(Some(&before), &before).is_empty());
        assert_eq!(next_look(&before, world.now), RESYNC);
    }

    #[test]
    fn the_revision_shown_is_the_one_that_the_broker_reports() {
        let mut world = World::settled();
        world.replica().report.as_mut().unwrap().delay_levels_revision = "older".to_owned();
        let status = world.status();
        assert_eq!(status.shards[0].replicas[0].delay_levels_revision.as_deref(), Some("older"));
        assert_eq!(world.conditions()[1], "Progressing WaitingForPod");
        assert_eq!(next_look(&status, world.now), QUICKEST_LOOK);
    }

    #[test]
    fn a_crash_loop_is_explained_in_the_brokers_own_words() {
        let mut world = World::settled();
        world.replica().report = None;
        let container = json!({
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 1, "message": "starting\nthe log is damaged\n"}},
        });
        patch(&mut world.replica().pod, "/status", json!({"containerStatuses": [container]}));
        let status = world.status();
        let [(EventType::Warning, degraded)] = news(world.broker.status.as_ref(), &status)[..]
        else {
            panic!("expected one warning from {status:?}");
        };
        let message = "pod shop-shard-0-0 keeps exiting, with code 1: the log is damaged";
        assert_eq!(degraded.message, message);
    }

    #[test]
    fn a_broker_whose_address_has_gone_or_changed_is_not_ready() {
        let mut world = World::settled();
        patch(&mut world.shard().service, "/spec/clusterIP", json!("10.96.0.8"));
        assert_eq!(world.conditions()[0], "!Ready Unreachable");
        world.shard().service = None;
        assert_eq!(world.conditions()[0], "!Ready Unreachable");
    }

    #[test]
    fn a_pod_that_answers_but_never_gets_ready_becomes_a_fault() {
        let mut world = World::settled();
        world.replica().report.as_mut().unwrap().ready = false;
        world.broker.status = Some(world.status());
        world.now += PATIENCE * 2;
        assert_eq!(world.conditions()[2], "!Degraded Healthy");
        world.now += LONG_PATIENCE;
        assert_eq!(world.conditions()[2], "Degraded PodStuck");
    }

    #[test]
    fn a_missing_pod_becomes_a_fault_after_a_minute() {
        let mut world = World::settled();
        (world.replica().pod, world.replica().report) = (None, None);
        world.broker.status = Some(world.status());
        assert_eq!(world.conditions()[2], "!Degraded Healthy");
        world.now += PATIENCE * 2;
        let expected = ["!Ready Unavailable", "Progressing WaitingForPod", "Degraded PodStuck"];
        assert_eq!(world.conditions(), expected);
    }
}
