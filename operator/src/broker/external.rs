//! Where clients outside the cluster reach a shard.

use k8s_openapi::api::core::v1::ServiceSpec;

use super::names::EXTERNAL_BROKER_PORT;
use super::observe::ObservedShard;
use super::validate::Valid;
use crate::api::ExternalType;

const LAPTOP: &str = "127.0.0.1";

/// Returns the outside address of the port with this name, once the port has one. `before` is the last
/// outside address of the broker port.
pub fn address(
    valid: &Valid,
    observed: &ObservedShard,
    port: &str,
    before: Option<&str>,
) -> Option<String> {
    let Some(external) = &valid.broker.spec.external else {
        // With no external Service, only `kubectl port-forward` leads to the external ports.
        let local_port = i32::from(EXTERNAL_BROKER_PORT) + observed.shard.number;
        return (port == "broker").then(|| format!("{LAPTOP}:{local_port}"));
    };
    let service = observed.external.as_ref()?;
    let ServiceSpec { ports, .. } = service.spec.as_ref()?;
    let port = ports.iter().flatten().find(|it| it.name.as_deref() == Some(port))?;
    let named = valid.external_host.as_ref().map(|host| observed.shard.fill_in(host));
    let (host, port) = match external.type_ {
        ExternalType::NodePort => (named.or_else(|| node(observed, before)), port.node_port?),
        ExternalType::LoadBalancer => {
            let ingress =
                || service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first();
            (
                named.or_else(|| ingress()?.hostname.clone()).or_else(|| ingress()?.ip.clone()),
                port.port,
            )
        }
    };
    tminus_protocol::address::parse(&format!("{}:{port}", host?))
}

/// Chooses the node whose address a NodePort is advertised at. Every node forwards the port, but one that
/// runs the shard is likely to be alive.
fn node(observed: &ObservedShard, before: Option<&str>) -> Option<String> {
    let pods = observed.replicas.iter().filter(|replica| replica.gets_clients());
    let nodes =
        Vec::from_iter(pods.filter_map(|it| it.pod.as_ref()?.status.as_ref()?.host_ip.as_deref()));
    let before = before.and_then(|it| Some(it.rsplit_once(':')?.0)).filter(|host| *host != LAPTOP);
    let kept = before.filter(|host| nodes.is_empty() || nodes.contains(host));
    kept.or(nodes.first().copied()).map(str::to_owned)
}
