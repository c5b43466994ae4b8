//! The writes that grow a shard's volumes.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::super::observe::ObservedShard;
use super::super::validate::Valid;
use super::super::{build, names, quantity};
use super::{Plan, Write};
use crate::conditions::Cause;

impl Plan {
    /// Grows the claims, and returns how much the broker may use: more only once its volumes
    /// really hold it, and never less than before, which could delete or refuse messages.
    pub(super) fn volumes(&mut self, valid: &Valid, observed: &ObservedShard) -> u64 {
        let config = observed.template_annotations().and_then(|all| all.get(names::CONFIG));

        let bound = observed
            .claims()
            .map(claim_sizes)
            .filter_map(|(requested, capacity)| Some(capacity?.min(requested?)));
        // With no volume yet, any size can be corrected. A Broker that is made again has only its
        // claims to say how much it holds, and those of removed replicas may not have grown.
        let configured = config.and_then(|config| build::configured_size(config));
        let before = bound.max().map_or(0, |claimed| configured.unwrap_or(claimed));
        let size = quantity::format(valid.size_bytes);
        if valid.size_bytes < before {
            let message =
                format!("storage.size cannot shrink from {} to {size}", quantity::format(before));
            self.problems.push(Cause::new("ShrinkRefused", message));
            return before;
        }
        let mut usable = valid.size_bytes;
        for claim in observed.claims() {
            let (requested, capacity) = claim_sizes(claim);
            // Only a bound claim can grow. A claim may have got more than it asked for, from a class that
            // cannot grow it.
            if [requested, capacity]
                .iter()
                .all(|it| it.is_some_and(|bytes| bytes < valid.size_bytes))
            {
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
}

/// Returns the bytes that a claim asks for, and the bytes that it has got.
fn claim_sizes(claim: &PersistentVolumeClaim) -> (Option<u64>, Option<u64>) {
    let requested = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
    let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref());
    [requested, capacity].map(|sizes| quantity::parse(&sizes?.get("storage")?.0)).into()
}
