//! The parts of a `Broker` that go into its pods as they are.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, Toleration, TopologySpreadConstraint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rules;

/// The CPU and memory of a broker's container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// As a container's, such as {cpu: 500m, memory: 256Mi}.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::requests")]
    pub requests: Option<BTreeMap<String, Value>>,
    /// As a container's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::limits")]
    pub limits: Option<BTreeMap<String, Value>>,
}

impl Resources {
    /// With each number as a string, which is how a pod keeps it.
    pub fn as_text(&self) -> Self {
        let mut text = self.clone();
        let amounts = [&mut text.requests, &mut text.limits]
            .into_iter()
            .flatten()
            .flat_map(|it| it.values_mut());
        amounts
            .filter(|amount| amount.is_number())
            .for_each(|amount| *amount = amount.to_string().into());
        text
    }
}

/// Settings that go into a Broker's pods unchanged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// Added to the operator's own, which they cannot replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Added to the operator's own, which they cannot replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// As a pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As a pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// As a pod's. A podAntiAffinity replaces the operator's, which prefers a node for each replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// As a pod's. They replace the operator's, which prefers a zone for each replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// As a pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// As a pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
}
