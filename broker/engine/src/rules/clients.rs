//! Limits on clients, which the leader and the replica that holds a session both apply.

use std::time::Duration;

use tminus_protocol::names;

use crate::api::{Answer, Refusal};

/// A client is dropped after this long without a heartbeat.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How long a client is kept after its replica or its leader has gone. Clients send a heartbeat every 30 s,
/// so a live one is back by then.
pub const GRACE: Duration = Duration::from_secs(40);
pub const MAX_CLIENTS: usize = 50_000;
const MAX_CLIENT_ID_BYTES: usize = 255;

pub fn check_names(client: &str, group: &str) -> Answer<()> {
    if !(1..=MAX_CLIENT_ID_BYTES).contains(&client.len()) {
        return Err(Refusal::Invalid(format!(
            "a client id must have 1 to {MAX_CLIENT_ID_BYTES} bytes"
        )));
    }
    Ok(names::check_group(group)?)
}
