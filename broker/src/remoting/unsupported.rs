//! Why a request is not served, and what to do instead.

use tminus_protocol::Command;
use tminus_protocol::codes::request::{
    PUT_KV_CONFIG, REGISTER_BROKER, UPDATE_BROKER_CONFIG, UPDATE_NAMESRV_CONFIG,
};
use tminus_protocol::codes::response::{
    INVALID_PARAMETER, NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED,
};

use super::Failure;

pub(super) fn refusal(code: i32, service: &str) -> Failure {
    let reason = match code {
        UPDATE_BROKER_CONFIG | UPDATE_NAMESRV_CONFIG | PUT_KV_CONFIG => {
            return Failure::new(
                NO_PERMISSION,
                "settings cannot be changed over the wire; edit the Broker or DelayLevelConfig resource, or the configuration file",
            );
        }
        REGISTER_BROKER => {
            ": other brokers cannot register with it; set externalNameServers to join their name servers"
        }
        // These peek at a group's messages, and ask whether a pop would find or wait for any.
        200_052 | 200_054 | 200_055 => ": a consumer can only pop, and wait in that request",
        200_070..=200_079 => ": there are no lite topics",
        50..=54 | 3001..=3010 => ": users and their rights are set in a file, or a Secret",
        _ => "",
    };
    Failure::new(
        REQUEST_CODE_NOT_SUPPORTED,
        format!("the Tminus {service} does not support request code {code}{reason}"),
    )
}

/// Refuses a request about a lite topic, which would otherwise be answered about the parent topic.
pub(super) fn check_lite_topic(request: &Command) -> Result<(), Failure> {
    match request.fields.get("liteTopic").is_some_and(|name| !name.is_empty()) {
        true => Err(Failure::new(INVALID_PARAMETER, "lite topics are not supported")),
        false => Ok(()),
    }
}
