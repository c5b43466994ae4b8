//! Why a request is not served, and what to do instead.

use tminus_protocol::codes::request::{
    PUT_KV_CONFIG, REGISTER_BROKER, UPDATE_BROKER_CONFIG, UPDATE_NAMESRV_CONFIG,
};
use tminus_protocol::codes::response::{NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED};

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
        400 | 401 | 200_050..=200_055 => ": there is no POP consumption; leave clientRebalance on",
        200_070..=200_079 => ": there are no lite topics",
        50..=54 | 3001..=3010 => ": users and their rights are set in a file, or a Secret",
        _ => "",
    };
    Failure::new(
        REQUEST_CODE_NOT_SUPPORTED,
        format!("the Tminus {service} does not support request code {code}{reason}"),
    )
}
