//! Decides whose turn it is to get a new default image, or a new operator's pods: one Broker goes first, and
//! then a few at a time once that one is healthy.
//!
//! Each reconcile works the same order out from the Brokers' statuses, so nothing is locked or remembered.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::validate;
use crate::api::{Broker, ImageStatus};
use crate::conditions::{self, READY};

/// How long an image must stay healthy to be proven. An image can start well and crash a moment later.
const PROVING_TIME: SignedDuration = SignedDuration::from_secs(30);
const AT_ONCE: usize = 3;

pub const OPERATOR_VERSION: &str = env!("CARGO_PKG_VERSION");

/// What other Brokers need to know about a Broker, to work out whose turn it is.
#[derive(Clone, Debug)]
pub struct Participant {
    /// The Broker's namespace and name, as `namespace/name`.
    pub name: String,
    pub image: Option<ImageStatus>,
    /// Whether the Broker has the image that it asks for, from this version of the operator.
    pub is_current: bool,
    /// Whether the spec names an image. Such Brokers take turns among themselves, since they prove nothing
    /// about the default image.
    pub is_pinned: bool,
    pub is_ready: bool,
    pub is_replicated: bool,
}

impl Participant {
    /// Returns `None` for a Broker that would never take its turn.
    pub fn of(broker: &Broker, default_image: &str) -> Option<Self> {
        let status = broker.status.as_ref()?;
        let takes_part = broker.metadata.deletion_timestamp.is_none()
            && !validate::pause(broker).0
            && validate::spec(broker, default_image).is_ok();
        takes_part.then(|| Self {
            name: full_name(broker),
            image: status.image.clone(),
            is_current: status.image.as_ref().is_some_and(|it| {
                is_current(it, broker.spec.image.as_deref().unwrap_or(default_image))
            }),
            is_pinned: broker.spec.image.is_some(),
            is_ready: conditions::find(&status.conditions, READY)
                .is_some_and(|it| it.status == "True"),
            is_replicated: broker.spec.replicas > 1,
        })
    }
}

fn full_name(broker: &Broker) -> String {
    format!("{}/{}", broker.namespace().unwrap_or_default(), broker.name_any())
}

pub fn is_proven(image: &ImageStatus, now: Timestamp) -> bool {
    image.healthy_since.as_ref().is_some_and(|since| now.duration_since(since.0) >= PROVING_TIME)
}

pub fn is_current(image: &ImageStatus, wanted: &str) -> bool {
    image.name == wanted && image.operator_version == OPERATOR_VERSION
}

/// Whether the Broker served before it got this image, and has yet to show that it still does.
pub fn is_rolling(image: &ImageStatus, now: Timestamp) -> bool {
    image.previous.is_some() && !is_proven(image, now)
}

/// Names the Brokers that `broker` waits for. There are none when its turn has come.
pub fn ahead<'a>(broker: &Broker, all: &'a [Participant], now: Timestamp) -> Vec<&'a str> {
    let line = all.iter().filter(|it| it.is_pinned == broker.spec.image.is_some());
    let (given, mut waiting): (Vec<_>, Vec<_>) = line.partition(|it| it.is_current);
    // A new Broker has no old data, so it says little of the image, whether or not it starts.
    let mut upgraded =
        given.iter().filter_map(|it| it.image.as_ref()).filter(|it| it.previous.is_some());
    let slots = if upgraded.any(|it| is_proven(it, now)) { AT_ONCE } else { 1 };
    let rolls = |it: &Participant| it.image.as_ref().is_some_and(|it| is_rolling(it, now));
    // A Broker that the last image broke goes first, as it needs the new one most. Ready Brokers come next,
    // since one that is down would prove nothing. Of those, one with replicas goes on serving if the image
    // fails.
    waiting.sort_by_key(|it| (!rolls(it), !it.is_ready, !it.is_replicated, &it.name));
    let own_name = full_name(broker);
    let order = given.into_iter().filter(|it| rolls(it)).chain(waiting).map(|it| &*it.name);
    let before = Vec::from_iter(order.take_while(|name| *name != own_name).take(slots));
    if before.len() < slots { Vec::new() } else { before }
}

#[cfg(test)]
mod tests;
