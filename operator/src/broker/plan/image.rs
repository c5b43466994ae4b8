//! Chooses the image that the pods get. A new image waits for its turn, and must run in a pod of its own
//! first, so that no working broker is stopped for an image that cannot be pulled.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::json;

use super::super::observe::{Observed, Replica};
use super::super::validate::Valid;
use super::super::{build, drift, names, rollout};
use super::{Kind, Plan, Write};
use crate::api::ImageStatus;
use crate::conditions::Cause;

/// A trial can fail because of its node, so a failed trial is made again after this long.
const RETRY: SignedDuration = SignedDuration::from_secs(120);

impl Plan {
    pub(super) fn choose_image(
        &mut self,
        valid: &Valid,
        observed: &Observed,
        now: Timestamp,
    ) -> ImageStatus {
        let broker = valid.broker;
        let wanted = valid.image;
        let replicas = observed.shards.iter().flat_map(|shard| &shard.replicas);
        let working = replicas.filter(|replica| replica.gets_clients()).find_map(Replica::live_pod);
        let given = |previous| ImageStatus {
            name: wanted.to_owned(),
            operator_version: rollout::OPERATOR_VERSION.to_owned(),
            previous,
            healthy_since: None,
        };
        let templated = observed.shards.iter().find_map(|shard| shard.template_image());
        let found = templated.map(|name| ImageStatus {
            name: name.to_owned(),
            operator_version: String::new(),
            previous: None,
            healthy_since: working.and_then(ResourceExt::creation_timestamp),
        });
        let recorded = broker.status.as_ref().and_then(|status| status.image.clone());
        let current = recorded.or(found).unwrap_or_else(|| given(None));
        if rollout::is_current(&current, wanted) {
            self.optional(broker, Kind::Pod, None, &observed.image_trial);
            return current;
        }
        let is_users_change = broker.spec.image.is_some() && current.name != wanted;
        let ahead = match is_users_change {
            true => Vec::new(),
            false => rollout::ahead(broker, &observed.participants, now),
        };
        // The old image has never worked, and the new one may be the cure.
        let has_nothing_to_lose = working.is_none() && !rollout::is_proven(&current, now);
        self.awaits_image = if ahead.is_empty() {
            current.name != wanted
                && !has_nothing_to_lose
                && !self.try_image(valid, observed, working, now)
        } else {
            self.under_way(
                "WaitingForImage",
                format!("the upgrade goes to {} first", ahead.join(", ")),
            );
            true
        };
        match working {
            _ if self.awaits_image => current,
            Some(_) => given(Some(current.name)),
            // A Broker that is down for another reason must not hold the rest up.
            None => given(current.previous.clone().filter(|_| rollout::is_rolling(&current, now))),
        }
    }

    /// Tries the image, if possible on the node of a working pod. Returns whether the trial has passed.
    fn try_image(
        &mut self,
        valid: &Valid,
        observed: &Observed,
        working: Option<&Pod>,
        now: Timestamp,
    ) -> bool {
        let broker = valid.broker;
        let image = valid.image;
        let node = working.and_then(|pod| pod.spec.as_ref()?.node_name.as_deref());
        let wanted = drift::stamp(build::image_trial(broker, image, node));
        let is_current = |pod: &&Pod| {
            json!(pod.annotations().get(names::APPLIED_HASH))
                == wanted["metadata"]["annotations"][names::APPLIED_HASH]
        };
        let trial = observed.image_trial.as_ref().filter(is_current);
        let outcome = trial.and_then(outcome);
        if outcome == Some(Ok(())) {
            return true;
        }
        self.under_way(
            "TryingImage",
            format!("trying the image {image} in pod {}", names::image_trial(&broker.name_any())),
        );
        if let Some(Err(why)) = &outcome {
            self.problems.push(Cause::new(
                "ImageUnusable",
                format!("the image {image} {why}, so the pods keep theirs"),
            ));
        }
        let is_over = |pod: &Pod| {
            pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"))
                && pod.creation_timestamp().is_some_and(|at| now.duration_since(at.0) > RETRY)
        };
        if observed.image_trial.is_none() {
            let name = names::image_trial(&broker.name_any());
            self.writes.push(Write::Apply { kind: Kind::Pod, name, object: wanted });
        } else if trial.is_none_or(is_over) {
            // A pod cannot be changed, so the trial is deleted, and a later reconcile makes it again.
            self.optional(broker, Kind::Pod, None, &observed.image_trial);
        }
        false
    }
}

/// Returns the trial's result, or `None` while it is running. The container decides: a sidecar that a webhook
/// adds may never end, so the pod's own phase says little.
fn outcome(trial: &Pod) -> Option<Result<(), String>> {
    let status = trial.status.as_ref()?;
    let container = status.container_statuses.iter().flatten().find(|it| it.name == "trial");
    let state = container.and_then(|container| container.state.as_ref());
    let reason =
        state.and_then(|state| state.waiting.as_ref()?.reason.as_deref()).unwrap_or_default();
    match state.and_then(|state| state.terminated.as_ref()) {
        Some(exit) if exit.exit_code == 0 => Some(Ok(())),
        Some(exit) => {
            let last_words = exit.message.iter().flat_map(|log| log.trim_end().lines()).last();
            Some(Err(format!(
                "exits with code {}: {}",
                exit.exit_code,
                last_words.unwrap_or_default()
            )))
        }
        None if reason.contains("Image") => Some(Err("cannot be pulled".to_owned())),
        None if reason.ends_with("Error") => Some(Err(format!("cannot be started ({reason})"))),
        None if status.phase.as_deref() == Some("Failed") => Some(Err(format!(
            "could not be tried: {}",
            status.message.as_deref().unwrap_or_default()
        ))),
        None => None,
    }
}
