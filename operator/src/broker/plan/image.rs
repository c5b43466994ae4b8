//! Which image the pods get. A new one waits for its turn, and must run in a pod of its own first, so
//! that no working broker is stopped for an image that cannot be pulled.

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

/// A trial can fail for its node's sake, so it is made again after this long.
const RETRY: SignedDuration = SignedDuration::from_secs(120);

impl Plan {
    pub(super) fn choose_image(
        &mut self,
        valid: &Valid,
        observed: &Observed,
        now: Timestamp,
    ) -> ImageStatus {
        let (broker, wanted) = (valid.broker, valid.image);
        let given = |name: &str, previous| ImageStatus {
            name: name.to_owned(),
            previous,
            healthy_since: None,
        };
        let templated = observed.shards.iter().find_map(|shard| shard.template_image());
        let recorded = broker.status.as_ref().and_then(|status| status.image.clone());
        let current = recorded.unwrap_or_else(|| given(templated.unwrap_or(wanted), None));
        if current.name == wanted {
            self.optional(broker, Kind::Pod, None, &observed.image_trial);
            return current;
        }
        let ahead = match broker.spec.image {
            None => rollout::ahead(broker, &observed.participants, wanted, now),
            Some(_) => Vec::new(),
        };
        let replicas = observed.shards.iter().flat_map(|shard| &shard.replicas);
        let working = replicas.filter(|replica| replica.gets_clients()).find_map(Replica::live_pod);
        let may_change = match working {
            _ if !ahead.is_empty() => {
                let message = format!("the image {wanted} goes to {} first", ahead.join(", "));
                self.under_way("WaitingForImage", message);
                false
            }
            // There is nothing to lose, and the new image may be the cure.
            None => true,
            Some(pod) => self.try_image(valid, observed, pod, now),
        };
        self.awaits_image = !may_change;
        if may_change { given(wanted, Some(current.name)) } else { current }
    }

    /// Returns whether the image has run on the node of a working pod.
    fn try_image(
        &mut self,
        valid: &Valid,
        observed: &Observed,
        working: &Pod,
        now: Timestamp,
    ) -> bool {
        let (broker, image) = (valid.broker, valid.image);
        let node = working.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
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
            // A pod cannot be changed.
            self.optional(broker, Kind::Pod, None, &observed.image_trial);
        }
        false
    }
}

/// `None` while the trial is running. A sidecar that a webhook adds may never end, so the pod's own phase says little.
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
