//! The requests that export and import pending messages.

use bytes::Bytes;
use tminus_protocol::Command;
use tminus_protocol::bodies::to_json;
use tminus_protocol::codes::request;
use tminus_protocol::export::Imported;
use tminus_protocol::pending::List;

use crate::{Connection, Result};

/// One page of a shard's pending messages.
#[derive(Clone, Debug)]
pub struct Exported {
    /// The messages, for [`Carried::all`](tminus_protocol::export::Carried::all) to decode.
    pub messages: Bytes,
    /// How many messages were left out because their records cannot be read.
    pub damaged: u64,
    /// The token for the next page, if there is one.
    pub next: Option<String>,
    /// A number that changes whenever messages have moved away from the shard.
    pub last_move: u64,
}

/// A request to store some messages, unless they are known.
#[derive(Clone, Debug)]
pub struct Import<'a> {
    pub topic: &'a str,
    /// Encoded [`Carried`](tminus_protocol::export::Carried) messages.
    pub messages: Bytes,
    /// A random number. A request that is tried again must keep it.
    pub token: u128,
    /// Whether to store what would be [`Imported::Stale`].
    pub takes_stale: bool,
}

impl Connection {
    pub async fn export_pending(&self, list: &List) -> Result<Exported> {
        let request = Command::request(request::EXPORT_PENDING).body(to_json(list));
        let Command { fields, body, .. } = self.call(request).await?;
        Ok(Exported {
            messages: body,
            damaged: fields.required("damaged")?,
            next: fields.optional("next")?,
            last_move: fields.required("lastMove")?,
        })
    }

    /// Returns what came of each message, in the request's order.
    pub async fn import_pending(&self, import: &Import<'_>) -> Result<Vec<Imported>> {
        let request = Command::request(request::IMPORT_PENDING)
            .field("topic", import.topic)
            .field("token", import.token)
            .field("takesStale", import.takes_stale);
        Ok(serde_json::from_slice(&self.call(request.body(import.messages.clone())).await?.body)?)
    }
}
