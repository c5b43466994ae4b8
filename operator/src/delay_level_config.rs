//! Reconciles a DelayLevelConfig: sums up, in its status, what its Brokers report.

use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::runtime::controller::Action;
use kube::runtime::events::EventType;
use kube::{Api, ResourceExt};

use crate::api::{
    Broker, DelayLevelConfig, DelayLevelConfigStatus, ReferringBroker, ReferringReplica,
};
use crate::conditions::{self, Cause, Conditions, READY};
use crate::context::Context;
use crate::installation::RESYNC;
use crate::retries;

pub async fn reconcile(config: &DelayLevelConfig, context: &Context) -> kube::Result<Action> {
    let namespace = config.namespace().unwrap_or_default();
    let brokers = Api::<DeserializeGuard<Broker>>::namespaced(context.client.clone(), &namespace);
    let brokers = brokers.list(&ListParams::default()).await?;
    let brokers: Vec<_> = brokers.into_iter().filter_map(|broker| broker.0.ok()).collect();

    let status = status(config, &brokers, Timestamp::now());
    if config.status.as_ref() != Some(&status) {
        let api = Api::namespaced(context.client.clone(), &namespace);
        conditions::write_status(&api, config, &status).await?;
        let before = config.status.as_ref().and_then(|status| status.revision.as_ref());
        if let Some(revision) = status.revision.as_ref().filter(|now| Some(*now) != before) {
            let note = format!("the table is now revision {revision}");
            context.announce(config, EventType::Normal, "NewRevision", &note).await;
        }
        if let Some(note) = retry_news(config) {
            context.announce(config, EventType::Warning, retries::REASON, &note).await;
        }
    }
    Ok(Action::requeue(RESYNC))
}

/// Returns a warning if an edit changes how long retries wait. The old table comes from the status, so the
/// warning ends once the status is rewritten.
fn retry_news(config: &DelayLevelConfig) -> Option<String> {
    let before = config.status.as_ref()?.delay_levels.as_ref()?.parse().ok()?;
    retries::side_effect(&before, &config.spec.table().ok()?)
}

fn status(config: &DelayLevelConfig, brokers: &[Broker], now: Timestamp) -> DelayLevelConfigStatus {
    let table = config.spec.table();
    let revision = table.as_ref().ok().map(|table| table.revision());
    let brokers: Vec<_> = brokers
        .iter()
        .filter(|broker| broker.config_name() == config.metadata.name.as_deref())
        .map(|broker| referring(broker, revision.as_deref()))
        .collect();
    let behind: Vec<_> =
        brokers.iter().filter(|broker| !broker.up_to_date).map(|broker| &*broker.name).collect();
    let (ready, cause) = match &table {
        Err(error) => (false, Cause::new("Invalid", error.to_string())),
        Ok(_) if brokers.is_empty() => (true, Cause::new("Unused", "no Broker refers to it")),
        Ok(_) if behind.is_empty() => (true, Cause::new("RolledOut", "every Broker runs it")),
        Ok(_) => (false, Cause::new("RollingOut", format!("waiting for {}", behind.join(", ")))),
    };
    let generation = config.metadata.generation;
    let before = config.status.as_ref().map_or(&[][..], |status| &status.conditions);
    DelayLevelConfigStatus {
        observed_generation: generation,
        conditions: vec![Conditions { before, generation, now }.make(READY, ready, cause)],
        delay_levels: table.ok().map(|table| table.to_string()),
        revision,
        brokers,
    }
}

fn referring(broker: &Broker, revision: Option<&str>) -> ReferringBroker {
    let shards = broker.status.iter().flat_map(|status| &status.shards);
    let replicas = shards.flat_map(|shard| &shard.replicas).map(|pod| ReferringReplica {
        name: pod.name.clone(),
        ready: pod.ready,
        delay_levels_revision: pod.delay_levels_revision.clone(),
    });
    let replicas: Vec<_> = replicas.collect();
    // After a quick revert, pods may run this table while still on their way to another.
    let aim = broker.status.as_ref().and_then(|status| status.delay_levels_revision.as_deref());
    let up_to_date = aim == revision
        && !replicas.is_empty()
        && replicas.iter().all(|pod| pod.ready && pod.delay_levels_revision.as_deref() == revision);
    ReferringBroker { name: broker.name_any(), up_to_date, replicas }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn config(levels: &str) -> DelayLevelConfig {
        from_value(json!({"metadata": {"name": "orders"}, "spec": {"messageDelayLevel": levels}}))
            .unwrap()
    }

    fn broker(name: &str, refers_to: &str, running: Option<&str>) -> Broker {
        let revision = running.map(|levels| config(levels).spec.table().unwrap().revision());
        let pod =
            json!({"name": "pod", "ready": running.is_some(), "delayLevelsRevision": revision});
        from_value(json!({
            "metadata": {"name": name},
            "spec": {"delayLevelConfigRef": {"name": refers_to}},
            "status": {"delayLevelsRevision": revision, "shards": [{"name": name, "replicas": [pod]}]},
        }))
        .unwrap()
    }

    fn ready(levels: &str, brokers: &[Broker]) -> String {
        let ready = &status(&config(levels), brokers, Timestamp::UNIX_EPOCH).conditions[0];
        format!("{} {}: {}", ready.status, ready.reason, ready.message)
    }

    #[test]
    fn a_roll_is_complete_only_when_every_referring_broker_reports_the_table() {
        let brokers = [
            broker("done", "orders", Some("60s")),
            broker("old", "orders", Some("1s")),
            broker("down", "orders", None),
            broker("other", "refunds", Some("1s")),
        ];
        assert_eq!(ready("1m", &brokers), "False RollingOut: waiting for old, down");
        assert_eq!(ready("1m", &brokers[..1]), "True RolledOut: every Broker runs it");
        assert_eq!(ready("1m", &brokers[3..]), "True Unused: no Broker refers to it");
    }

    #[test]
    fn a_broker_on_its_way_to_another_table_is_behind() {
        let mut leaving = broker("leaving", "orders", Some("1m"));
        leaving.status.as_mut().unwrap().delay_levels_revision = Some("another".to_owned());
        assert_eq!(ready("1m", &[leaving]), "False RollingOut: waiting for leaving");
    }

    #[test]
    fn a_change_of_retry_timing_is_news_once() {
        let settle = |config: &mut DelayLevelConfig| {
            config.status = Some(status(config, &[], Timestamp::UNIX_EPOCH));
        };
        let mut orders = config("1s 2s 3s");
        assert_eq!(retry_news(&orders), None);
        settle(&mut orders);
        orders.spec = config("1s 2s 9s").spec;
        assert!(retry_news(&orders).unwrap().contains("from 3s to 9s"));
        settle(&mut orders);
        assert_eq!(retry_news(&orders), None);
    }

    #[test]
    fn an_invalid_table_says_why() {
        assert_eq!(ready("-1s", &[]), r#"False Invalid: level 1 ("-1s") is negative"#);
        let mut orders = config("1s");
        orders.spec.retry_delays = Some(Vec::new());
        assert_eq!(orders.spec.table().unwrap_err().to_string(), "the table has no retry delays");
    }
}
