//! The `DelayLevelConfig` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tminus_protocol::levels::{DelayLevels, LevelsError, RetryDelays};

use super::rules;

/// The levels, in one of their two forms, and perhaps delays for retries.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tminus.dev",
    version = "v1alpha1",
    kind = "DelayLevelConfig",
    namespaced,
    status = "DelayLevelConfigStatus",
    shortname = "dlc",
    category = "tminus",
    doc = "A table of delay levels. Editing it rolls the Brokers that refer to it, and \
           never moves a message that is already waiting.",
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Levels", type_ = "string", json_path = ".status.delayLevels"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "has(self.levels) != has(self.messageDelayLevel)",
    "set exactly one of levels and messageDelayLevel",
)]))]
pub struct DelayLevelConfigSpec {
    /// The delay of each level, from level 1: whole numbers with the units ms, s, m, h or d, such
    /// as 30s or 1h30m. At most 256 levels of at most 366d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::level_list")]
    pub levels: Option<Vec<String>>,
    /// The same table as one string, as RocketMQ's broker.conf has it: "1s 5s 10s 30s 1m".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::level_text")]
    pub message_delay_level: Option<String>,
    /// The wait before each retry of a message that its consumer fails, from the first; the last
    /// repeats. Written like levels. Without it the first retry waits for level 3, the second for
    /// level 4, and so on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::retry_list")]
    pub retry_delays: Option<Vec<String>>,
}

impl DelayLevelConfigSpec {
    pub fn table(&self) -> Result<DelayLevels, LevelsError> {
        let mut table = match &self.levels {
            Some(levels) => DelayLevels::from_list(levels),
            None => DelayLevels::from_conf(self.message_delay_level.as_deref().unwrap_or_default()),
        }?;
        table.retry_delays =
            self.retry_delays.as_deref().map(RetryDelays::from_list).transpose()?;
        Ok(table)
    }
}

/// How far the table has been rolled out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DelayLevelConfigStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready: every pod of every Broker that refers to this table reports running it.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The table in its canonical spelling, with any retry delays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_levels: Option<String>,
    /// A hash of the table's values, so 60s and 1m give the same revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The Brokers that refer to this table.
    #[serde(default)]
    pub brokers: Vec<ReferringBroker>,
}

/// A Broker that uses the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReferringBroker {
    /// The Broker's name.
    pub name: String,
    /// Whether all its pods report running this revision.
    pub up_to_date: bool,
    /// The Broker's pods, with the revision that each reports running.
    #[serde(default)]
    pub replicas: Vec<ReferringReplica>,
}

/// A pod of a Broker that uses the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReferringReplica {
    /// The pod's name.
    pub name: String,
    /// Whether it serves clients.
    pub ready: bool,
    /// The revision of the table that it reports running; absent while it does not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_levels_revision: Option<String>,
}
