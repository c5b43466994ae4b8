//! The names, labels and ports of a Broker's objects.
//!
//! `api::rules::broker_name` keeps these short enough, and keeps `-shard-N` out of Brokers' own
//! names so that two Brokers never derive the same one.

use std::collections::BTreeMap;

use crate::controllers::MANAGER;

pub const NAMESRV_PORT: u16 = 9876;
pub const BROKER_PORT: u16 = 10911;
pub const VIP_PORT: u16 = BROKER_PORT - 2;
pub const HTTP_PORT: u16 = 8080;

pub const INSTANCE: &str = "app.kubernetes.io/instance";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The label in which a StatefulSet notes the template that a pod was made from.
pub const POD_REVISION: &str = "controller-revision-hash";

/// Pod annotations, which the broker sees as files.
pub const CONFIG: &str = "tminus.dev/config";
pub const DELAY_LEVELS: &str = "tminus.dev/delay-levels";
/// A pod's annotation: a hash of its template, apart from the levels.
pub const TEMPLATE_HASH: &str = "tminus.dev/template-hash";
/// An object's annotation: a hash of what the operator last applied.
pub const APPLIED_HASH: &str = "tminus.dev/applied-hash";

/// A StatefulSet's annotation: a hash and a generation. The cluster's admission policies made that
/// generation of what the operator applied, so their changes are not drift.
pub const ADMITTED: &str = "tminus.dev/admitted";

pub type Labels = BTreeMap<&'static str, String>;

pub fn managed_selector() -> String {
    format!("{MANAGED_BY}={MANAGER}")
}

pub fn broker_labels(broker: &str) -> Labels {
    Labels::from([
        ("app.kubernetes.io/name", "tminus".to_owned()),
        (MANAGED_BY, MANAGER.to_owned()),
        (INSTANCE, broker.to_owned()),
    ])
}

pub fn name_server(broker: &str, namespace: &str) -> String {
    format!("{broker}.{namespace}.svc:{NAMESRV_PORT}")
}

#[derive(Clone, Debug)]
pub struct Shard {
    pub broker: String,
    pub number: i32,
}

impl Shard {
    /// The name of its StatefulSet and of its Service.
    pub fn name(&self) -> String {
        format!("{}-shard-{}", self.broker, self.number)
    }

    pub fn peers(&self) -> String {
        format!("{}-peers", self.name())
    }

    pub fn pod(&self, ordinal: i32) -> String {
        format!("{}-{ordinal}", self.name())
    }

    pub fn claim(&self, ordinal: i32) -> String {
        format!("data-{}", self.pod(ordinal))
    }

    /// Its name in RocketMQ's routes.
    pub fn broker_name(&self) -> String {
        format!("{}-{}", self.broker, self.number)
    }

    pub fn labels(&self) -> Labels {
        let mut labels = broker_labels(&self.broker);
        labels.insert("tminus.dev/shard", self.number.to_string());
        labels
    }
}
