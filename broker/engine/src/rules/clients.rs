//! TODO

use std::time::Duration;

use tminus_protocol::names;

use crate::api::{Answer, Refusal};

pub const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// Clients send a heartbeat every 30 s, so a member whose replica went away is back by then.
pub const GRACE: Duration = Duration::from_secs(40);
pub const MAX_MEMBERS: usize = 50_000;
const MAX_CLIENT_ID_BYTES: usize = 255;

pub fn check_names(client: &str, group: &str) -> Answer<()> {
    if !(1..=MAX_CLIENT_ID_BYTES).contains(&client.len()) {
        return Err(Refusal::Invalid(format!(
            "a client id must have 1 to {MAX_CLIENT_ID_BYTES} bytes"
        )));
    }
    Ok(names::check_group(group)?)
}
