//! Reads all that a reconcile decides from. It asks the API server, not a cache: acting on a stale
//! pod could take down a second replica.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};
use tminus_protocol::status::BrokerStatus as Report;

use super::names::{self, HTTP_PORT, Shard};
use super::validate::{MAX_REPLICAS, MAX_SHARDS};
use super::{build, probe};
use crate::api::{Broker, DelayLevelConfig};

#[derive(Clone, Debug)]
pub struct Observed {
    pub config: Option<DeserializeGuard<DelayLevelConfig>>,
    /// The Service that clients use as their name server.
    pub service: Option<Service>,
    pub shards: Vec<ObservedShard>,
}

#[derive(Clone, Debug)]
pub struct ObservedShard {
    pub shard: Shard,
    pub service: Option<Service>,
    pub peers: Option<Service>,
    pub stateful_set: Option<StatefulSet>,
    /// One for each pod that should exist.
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    pub pod: Option<Pod>,
    pub claim: Option<PersistentVolumeClaim>,
    /// Its answer, if it gave one.
    pub report: Option<Report>,
}

impl ObservedShard {
    /// The shard's stable IPv4 address.
    pub fn address(&self) -> Option<&str> {
        let address = self.service.as_ref()?.spec.as_ref()?.cluster_ip.as_deref()?;
        address.parse::<std::net::Ipv4Addr>().is_ok().then_some(address)
    }

    /// Whether the shard has an address, and every pod that it has gives clients that one.
    pub fn advertises_its_address(&self) -> bool {
        let pods = self.replicas.iter().filter_map(|replica| replica.pod.as_ref());
        let mut advertised =
            pods.map(|pod| build::configured_address(pod.annotations().get(names::CONFIG)?));
        self.address().is_some() && advertised.all(|address| address.as_deref() == self.address())
    }

    pub fn template_annotations(&self) -> Option<&BTreeMap<String, String>> {
        self.stateful_set.as_ref()?.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()
    }
}

impl Replica {
    /// Whether the broker is ready and its Services know it.
    pub fn serves(&self) -> bool {
        let status = self.pod.as_ref().and_then(|pod| pod.status.as_ref());
        let mut conditions =
            status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        self.report.as_ref().is_some_and(|report| report.ready)
            && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    pub fn leads(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.leader)
    }
}

pub async fn read(broker: &Broker, client: &Client) -> kube::Result<Observed> {
    let namespace = broker.namespace().unwrap_or_default();
    let config = match broker.config_name() {
        Some(name) => Api::namespaced(client.clone(), &namespace).get_opt(name).await?,
        None => None,
    };
    let service = Api::namespaced(client.clone(), &namespace).get_opt(&broker.name_any()).await?;
    let replicas = broker.spec.replicas.clamp(1, MAX_REPLICAS);
    let shards = (0..broker.spec.shards.clamp(1, MAX_SHARDS)).map(|number| {
        read_shard(Shard { broker: broker.name_any(), number }, replicas, client, &namespace)
    });
    Ok(Observed { config, service, shards: try_join_all(shards).await? })
}

async fn read_shard(
    shard: Shard,
    replicas: i32,
    client: &Client,
    namespace: &str,
) -> kube::Result<ObservedShard> {
    let services = Api::namespaced(client.clone(), namespace);
    let replicas = (0..replicas).map(|ordinal| read_replica(&shard, ordinal, client, namespace));
    Ok(ObservedShard {
        service: services.get_opt(&shard.name()).await?,
        peers: services.get_opt(&shard.peers()).await?,
        stateful_set: Api::namespaced(client.clone(), namespace).get_opt(&shard.name()).await?,
        replicas: try_join_all(replicas).await?,
        shard,
    })
}

async fn read_replica(
    shard: &Shard,
    ordinal: i32,
    client: &Client,
    namespace: &str,
) -> kube::Result<Replica> {
    let name = shard.pod(ordinal);
    let claim = Api::namespaced(client.clone(), namespace).get_opt(&shard.claim(ordinal)).await?;
    let pod = Api::<Pod>::namespaced(client.clone(), namespace).get_opt(&name).await?;
    let report = match &pod {
        // A pod that is leaving may still answer, but nothing may count on it.
        Some(pod) if pod.metadata.deletion_timestamp.is_none() => ask(pod, shard).await,
        _ => None,
    };
    Ok(Replica { name, pod, claim, report })
}

async fn ask(pod: &Pod, shard: &Shard) -> Option<Report> {
    let ip: std::net::IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    match probe::status((ip, HTTP_PORT).into()).await {
        // The address may have passed to another pod since the API server last heard.
        Ok(report) => (report.broker_name == shard.broker_name()).then_some(report),
        Err(error) => {
            tracing::debug!(pod = pod.name_any(), "no status: {error:#}");
            None
        }
    }
}
