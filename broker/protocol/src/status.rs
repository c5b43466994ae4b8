//! What a broker reports about itself at `GET /status`.

use serde::{Deserialize, Serialize};

/// Every field has a default, so that an operator can read a broker of another version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerStatus {
    pub version: String,
    pub broker_name: String,
    /// Recovery is over and requests are served.
    pub ready: bool,
    /// This replica leads its shard.
    pub leader: bool,
    /// The table that new sends get, in its canonical spelling.
    pub delay_levels: String,
    pub delay_levels_revision: String,
    pub pending_messages: u64,
}
