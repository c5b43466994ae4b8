//! Builds the objects that a Broker should have.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tminus_protocol::duration;
use tminus_protocol::levels::DelayLevels;

use super::names::{self, BROKER_PORT, HTTP_PORT, Labels, NAMESRV_PORT, Shard, VIP_PORT};
use super::validate::Valid;
use super::{drift, quantity};
use crate::api::Broker;

const USER: u32 = 65532;
const DATA_DIR: &str = "/data";
const CONFIG_DIR: &str = "/etc/tminus";
const PORTS: [(&str, u16); 4] =
    [("namesrv", NAMESRV_PORT), ("broker", BROKER_PORT), ("vip", VIP_PORT), ("http", HTTP_PORT)];

/// What a shard's pods run with, beyond the spec.
pub struct Runtime<'a> {
    pub address: &'a str,
    pub levels: &'a DelayLevels,
    /// How much of its volume the broker may use.
    pub size_bytes: u64,
}

/// The name server for clients, over the ready pods of all shards.
pub fn client_service(broker: &Broker) -> Value {
    let name = broker.name_any();
    service(broker, &name, &names::broker_labels(&name), &["namesrv", "http"])
}

/// The shard's stable address. It is IPv4 because clients read it from four bytes of a message id.
pub fn shard_service(broker: &Broker, shard: &Shard) -> Value {
    service(broker, &shard.name(), &shard.labels(), &["broker", "vip"])
}

/// Names each pod in DNS, ready or not, since replicas must meet before they can be ready.
pub fn peer_service(broker: &Broker, shard: &Shard) -> Value {
    let mut service = service(broker, &shard.peers(), &shard.labels(), &["broker"]);
    service["spec"]["clusterIP"] = json!("None");
    service["spec"]["publishNotReadyAddresses"] = json!(true);
    service
}

fn service(broker: &Broker, name: &str, labels: &Labels, ports: &[&str]) -> Value {
    let ports = PORTS.iter().filter(|(name, _)| ports.contains(name)).map(
        |(name, port)| json!({"name": name, "port": port, "targetPort": name, "protocol": "TCP"}),
    );
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(broker, name, labels),
        "spec": {
            "type": "ClusterIP",
            "ipFamilies": ["IPv4"],
            "selector": labels,
            "ports": ports.collect::<Vec<_>>(),
        },
    })
}

/// The StatefulSet without its claim templates, which are set once and can never change.
pub fn stateful_set(valid: &Valid, shard: &Shard, runtime: &Runtime) -> Value {
    let spec = &valid.broker.spec;
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": metadata(valid.broker, &shard.name(), &shard.labels()),
        "spec": {
            "replicas": spec.replicas,
            "serviceName": shard.peers(),
            "selector": {"matchLabels": shard.labels()},
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "template": pod_template(valid, shard, runtime),
        },
    })
}

pub fn claim_templates(valid: &Valid) -> Value {
    let mut spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": quantity::format(valid.size_bytes)}},
    });
    if let Some(class) = &valid.broker.spec.storage.storage_class_name {
        spec["storageClassName"] = json!(class);
    }
    json!([{"metadata": {"name": "data"}, "spec": spec}])
}

fn metadata(broker: &Broker, name: &str, labels: &Labels) -> Value {
    let mut owner = json!(broker.controller_owner_ref(&()));
    // So that a foreground delete of the Broker lasts until its pods have stopped.
    owner["blockOwnerDeletion"] = json!(true);
    json!({"name": name, "labels": labels, "ownerReferences": [owner]})
}

// The configuration is an annotation rather than a ConfigMap so that it belongs to the pod: a bad
// edit cannot reach a pod that the roll has not replaced, even if its container restarts.
fn pod_template(valid: &Valid, shard: &Shard, runtime: &Runtime) -> Value {
    let file = |path, annotation| {
        let field = format!("metadata.annotations['{annotation}']");
        json!({"path": path, "fieldRef": {"fieldPath": field}})
    };
    let files = [file("config.json", names::CONFIG), file("delay-levels", names::DELAY_LEVELS)];
    let mut template = json!({
        "metadata": {
            "labels": shard.labels(),
            "annotations": {names::CONFIG: config(valid, shard, runtime).to_string()},
        },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container(valid.image)],
            "volumes": [{"name": "config", "downwardAPI": {"items": files}}],
        },
    });
    let hash = drift::hash(&template);
    let annotations = &mut template["metadata"]["annotations"];
    annotations[names::TEMPLATE_HASH] = json!(hash);
    annotations[names::DELAY_LEVELS] = json!(runtime.levels.to_string());
    template
}

fn container(image: &str) -> Value {
    let probe = |path, period_s, failures| {
        json!({
            "httpGet": {"path": path, "port": "http"},
            "periodSeconds": period_s,
            "timeoutSeconds": 3,
            "failureThreshold": failures,
        })
    };
    json!({
        "name": "broker",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["serve", "--config", format!("{CONFIG_DIR}/config.json")],
        "ports": PORTS.map(|(name, port)| json!({"name": name, "containerPort": port})),
        "readinessProbe": probe("/readyz", 1, 3),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "data", "mountPath": DATA_DIR},
            {"name": "config", "mountPath": CONFIG_DIR, "readOnly": true},
        ],
    })
}

/// The broker's configuration file. Values are canonical, so that a new spelling rolls nothing.
fn config(valid: &Valid, shard: &Shard, runtime: &Runtime) -> Value {
    let spec = &valid.broker.spec;
    json!({
        "clusterName": shard.broker,
        "brokerName": shard.broker_name(),
        "dataDir": DATA_DIR,
        "host": "0.0.0.0",
        "advertisedHost": runtime.address,
        "namesrvPort": NAMESRV_PORT,
        "brokerPort": BROKER_PORT,
        "httpPort": HTTP_PORT,
        "flush": spec.flush,
        "delayLevelsFile": format!("{CONFIG_DIR}/delay-levels"),
        "storage": {
            "size": quantity::format(runtime.size_bytes),
            "retention": duration::format(valid.retention_ms),
            "whenFull": spec.storage.when_full,
        },
    })
}

/// The size in a configuration that `config` made.
pub fn configured_size(config: &str) -> Option<u64> {
    quantity::parse(serde_json::from_str::<Value>(config).ok()?["storage"]["size"].as_str()?)
}

pub fn configured_address(config: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(config).ok()?["advertisedHost"].as_str()?.to_owned())
}
