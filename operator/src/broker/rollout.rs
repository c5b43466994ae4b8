//! Whose turn it is to get a new default image: one Broker first, and a few at a time once that is healthy.
//!
//! Each reconcile works the same order out from the Brokers' statuses, so nothing is locked or remembered.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::validate;
use crate::api::{Broker, ImageStatus};
use crate::conditions::{self, READY};

/// An image can start well and crash a moment later.
const PROVING_TIME: SignedDuration = SignedDuration::from_secs(30);
const AT_ONCE: usize = 3;

/// A Broker that takes the default image, as the others need to know it.
#[derive(Clone, Debug)]
pub struct Participant {
    /// With its namespace.
    pub name: String,
    pub image: Option<ImageStatus>,
    pub is_ready: bool,
    pub is_replicated: bool,
}

impl Participant {
    /// `None` for a Broker that would never take its turn.
    pub fn of(broker: &Broker, default_image: &str) -> Option<Self> {
        let status = broker.status.as_ref()?;
        let takes_part = broker.spec.image.is_none()
            && broker.metadata.deletion_timestamp.is_none()
            && !validate::pause(broker).0
            && validate::spec(broker, default_image).is_ok();
        takes_part.then(|| Self {
            name: full_name(broker),
            image: status.image.clone(),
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

/// The Brokers that this one waits for. There are none if it is its turn.
pub fn ahead<'a>(
    broker: &Broker,
    all: &'a [Participant],
    image: &str,
    now: Timestamp,
) -> Vec<&'a str> {
    let given = |it: &'a Participant| it.image.as_ref().filter(|given| given.name == image);
    let slots = if all.iter().filter_map(given).any(|it| is_proven(it, now)) { AT_ONCE } else { 1 };
    // A new Broker that does not start says little of the image.
    let is_rolling = |it: &&'a Participant| {
        given(it).is_some_and(|it| it.previous.is_some() && !is_proven(it, now))
    };
    let mut waiting = Vec::from_iter(all.iter().filter(|it| given(it).is_none()));
    // A Broker with replicas goes on serving if the image fails. One that is down would prove nothing.
    waiting.sort_by_key(|it| (!it.is_ready, !it.is_replicated, &it.name));
    let own_name = full_name(broker);
    let order = all.iter().filter(is_rolling).chain(waiting).map(|it| &*it.name);
    let before = Vec::from_iter(order.take_while(|name| *name != own_name).take(slots));
    if before.len() < slots { Vec::new() } else { before }
}

#[cfg(test)]
mod tests;
