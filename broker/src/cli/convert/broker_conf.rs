//! Converting a `broker.conf` into a configuration file, or into a Broker and its DelayLevelConfig.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use java_properties::{LineContent, PropertiesIter};
use serde_yaml::{Mapping, Value};
use tminus_protocol::levels::DelayLevels;
use tminus_protocol::message::BODY_SETTING_BYTES;
use tminus_protocol::{address, duration};

use super::{Converted, object, users_secret};

const USERS_FILE: &str = "users.yaml";
const REPLICATION: &str = "Tminus's replicas choose their own leader; \
                           list them under `replication`, or give the Broker `replicas: 3`";

/// One line of the file.
struct Setting {
    line: usize,
    key: String,
    value: String,
}

/// What one setting comes to.
enum Outcome {
    /// A value for a key that both the configuration file and a Broker's spec have. Dots part nested keys.
    Both(&'static str, Value),
    /// A value for a key that only the configuration file has.
    FileOnly(&'static str, Value),
    Levels(String),
    Users,
    /// Tminus behaves so without being told.
    Implied,
    /// There is no equivalent, with advice unless that is empty.
    Lost(&'static str),
}

/// Converts `text`: into resources if there is a `broker` to name them after, and otherwise into a file.
pub(super) fn convert(text: &str, broker: Option<&str>) -> Result<Converted> {
    let settings = read(text)?;
    let mut documents = Vec::new();
    let mut notes = Vec::new();
    let mut target = Value::from(Mapping::new());
    // Apache listens on every address unless told otherwise, and Tminus only on the loopback one.
    if broker.is_none() {
        target["host"] = "0.0.0.0".into();
    }
    for (at, Setting { line, key, value }) in settings.iter().enumerate() {
        // A note never quotes a value, since some hold passwords.
        let mut note = |text: &str| notes.push(format!("line {line}: {key} {text}"));
        if let Some(later) = settings[at + 1..].iter().find(|it| it.key.eq_ignore_ascii_case(key)) {
            note(&format!("is left out, since line {} sets it again", later.line));
            continue;
        }
        let outcome = translate(key, value, &mut note)
            .with_context(|| format!("line {line}: {key} cannot be {value:?}"))?;
        match (outcome, broker) {
            (Outcome::Both(key, value), _) | (Outcome::FileOnly(key, value), None) => {
                *key.split('.').fold(&mut target, |parent, key| &mut parent[key]) = value;
            }
            (Outcome::FileOnly(..), Some(_)) => note("has no equivalent in a Broker"),
            (Outcome::Levels(levels), None) => target["delayLevels"] = levels.into(),
            (Outcome::Levels(levels), Some(name)) => {
                target["delayLevelConfigRef"]["name"] = name.into();
                let mut spec = Value::Null;
                spec["messageDelayLevel"] = levels.into();
                documents.push(resource("DelayLevelConfig", name, spec));
            }
            (Outcome::Users, None) => {
                target["usersFile"] = USERS_FILE.into();
                note(&format!(
                    "needs {USERS_FILE}; write it, or run `tminus convert plain_acl.yml >{USERS_FILE}`"
                ));
            }
            (Outcome::Users, Some(name)) => {
                let secret = users_secret(name);
                target["users"]["secretName"] = secret.as_str().into();
                note(&format!(
                    "needs the Secret {secret}; `tminus convert plain_acl.yml --resources {name}` prints it"
                ));
            }
            (Outcome::Implied, _) => {}
            (Outcome::Lost(""), _) => note("has no equivalent"),
            (Outcome::Lost(advice), _) => note(&format!("has no equivalent: {advice}")),
        }
    }
    documents.push(match broker {
        Some(name) => resource("Broker", name, target),
        None => target,
    });
    Ok(Converted { documents, notes })
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    let mut resource = object("tminus.dev/v1alpha1", kind, name);
    resource["spec"] = spec;
    resource
}

fn read(text: &str) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line?;
        if let LineContent::KVPair(key, value) = line.content() {
            let [key, value] = [key, value].map(|text| text.trim().to_owned());
            settings.push(Setting { line: line.line_number(), key, value });
        }
    }
    // Java takes a no-break space for part of a key, so a line of them alone has an empty one here.
    settings.retain(|it| !(it.key.is_empty() && it.value.is_empty()));
    Ok(settings)
}

/// Finds one setting's equivalent. `note` is told if the equivalent is not exact.
fn translate(key: &str, value: &str, note: &mut impl FnMut(&str)) -> Result<Outcome> {
    use Outcome::*;
    let is = |word: &str| value.eq_ignore_ascii_case(word);
    let switch = || value.to_ascii_lowercase().parse::<bool>().ok().context("write true or false");
    let number = || value.parse::<u64>().ok().context("write a whole number, alone on its line");
    let name = || address::name(value).map(Value::from).map_err(|fault| anyhow!("it {fault}"));
    let time = |unit_ms: u64| {
        let ms = number()?.saturating_mul(unit_ms);
        ensure!(duration::SETTING_MS.contains(&ms), "Tminus takes from 1 second to 36,500 days");
        Ok(Value::from(duration::format(ms)))
    };
    let implied_if = |holds, advice| if holds { Implied } else { Lost(advice) };
    Ok(match key.to_ascii_lowercase().as_str() {
        // Templates leave a name or an address empty, to be filled in.
        "brokerclustername" | "brokername" | "brokerip1" | "bindaddress" | "namesrvaddr"
            if value.is_empty() =>
        {
            Implied
        }
        "brokerclustername" => Both("clusterName", name()?),
        "brokername" => FileOnly("brokerName", name()?),
        "brokerip1" => {
            let host = value.parse::<address::Host>().map_err(|fault| anyhow!("it {fault}"))?;
            FileOnly("advertisedHost", host.to_string().into())
        }
        "bindaddress" => {
            let ip = value.parse::<IpAddr>().ok().context("write an IP address")?;
            FileOnly("host", ip.to_string().into())
        }
        "listenport" => {
            let port = u16::try_from(number()?).ok().context("a port is at most 65535")?;
            FileOnly("brokerPort", port.into())
        }
        "flushdisktype" if is("SYNC_FLUSH") => Both("flush", "Sync".into()),
        "flushdisktype" if is("ASYNC_FLUSH") => Both("flush", "Async".into()),
        "flushdisktype" => bail!("write SYNC_FLUSH or ASYNC_FLUSH"),
        "messagedelaylevel" => Levels(DelayLevels::from_conf(value)?.to_string()),
        "timermaxdelaysec" => FileOnly("maxDelay", time(1000)?),
        "filereservedtime" => Both("storage.retention", time(3_600_000)?),
        "maxmessagesize" => {
            let asked = usize::try_from(number()?).unwrap_or(usize::MAX);
            let bytes = asked.clamp(*BODY_SETTING_BYTES.start(), *BODY_SETTING_BYTES.end());
            if bytes != asked {
                note(&format!("becomes {bytes}, the nearest size that Tminus takes"));
            }
            Both("maxBodySize", size(bytes).into())
        }
        "autocreatetopicenable" => Both("autoCreateTopics", switch()?.into()),
        "autocreatesubscriptiongroup" => Both("autoCreateGroups", switch()?.into()),
        "aclenable" | "authenticationenabled" | "authorizationenabled" => {
            if switch()? {
                Users
            } else {
                Implied
            }
        }
        "enablepropertyfilter"
        | "filtersupportretry"
        | "tracetopicenable"
        | "timerwheelenable"
        | "recallmessageenable" => implied_if(switch()?, "the feature is always on"),
        "rejecttransactionmessage" => implied_if(!switch()?, "Tminus will take transactions"),
        "brokerpermission" => implied_if(
            is("6"),
            "Tminus will serve both producers and consumers; `mqadmin updateTopicPerm` limits a topic",
        ),
        "brokerid" => implied_if(is("0"), REPLICATION),
        "brokerrole" => implied_if(is("ASYNC_MASTER"), REPLICATION),
        "enabledlegercommitlog" | "enablecontrollermode" => implied_if(!switch()?, REPLICATION),
        // Joining a running cluster takes a share of its traffic, so it is never a side effect of converting.
        "namesrvaddr" => Lost(
            "Tminus is its own name server; to join these too, set externalNameServers, \
             and give Tminus a name that no broker there has",
        ),
        "storepathrootdir" => Lost("Tminus cannot read Apache's files, and needs an empty folder"),
        _ => Lost(""),
    })
}

/// Spells a size exactly, in a form that both the broker and Kubernetes read.
fn size(bytes: usize) -> String {
    match bytes % (1 << 20) {
        0 => format!("{}Mi", bytes >> 20),
        _ => bytes.to_string(),
    }
}
