//! The list of a broker's shards, which the operator writes and every replica reads.

use serde::{Deserialize, Serialize};

/// The words in a remark that mark a draining shard's refusal. After other failures with the same response
/// code, the message may have been stored.
pub const NO_NEW_SENDS: &str = "takes no new sends";

/// One entry in the list of shards. The first shard in the list owns the catalog of topics and groups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Shard {
    /// The shard's `brokerName`.
    pub name: String,
    /// The address at which clients reach any of the shard's replicas.
    pub address: String,
    /// The address for clients that came by an external port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<String>,
    /// The address at which other shards reach any of this shard's replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_address: Option<String>,
    /// Whether the shard is draining, and so takes no new sends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
}
