//! `tminus convert`, and what `tminus serve` says of Apache RocketMQ's own files.

use serde::Deserialize;
use serde_json::{Value, json};
use tminus_client::{Dialer, Outgoing, Pull};

use crate::process::*;

const BROKER_CONF: &str = "# The shop's broker
brokerClusterName = Shop
brokerName = broker-a
brokerId = 0
brokerIP1 = localhost
bindAddress = 127.0.0.1
namesrvAddr = mq.example:9876
deleteWhen = 04
fileReservedTime = 48
flushDiskType = SYNC_FLUSH
messageDelayLevel = 1s 5s \\
    60s
maxMessageSize = 5242880
autoCreateSubscriptionGroup = true
brokerPermission = 4
aclEnable = true
initAuthenticationUser = hunter22
";

const PLAIN_ACL: &str = "globalWhiteRemoteAddresses:
  - 10.10.103.*
accounts:
  - accessKey: checkout
    secretKey: 00123456
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
    topicPerms:
      - payroll=DENY
      - prices=SUB
    groupPerms:
      - auditors=DENY
  - accessKey: operator
    secretKey: hunter22
    whiteRemoteAddress: 192.168.1.*
    admin: true
  - accessKey: shortkey
    secretKey: hunter2
";

/// What the command prints, and its notes. An error is its refusal.
async fn convert(file: impl AsRef<[u8]>, flags: &[&str]) -> Result<(String, String), String> {
    let folder = Folder::new("");
    folder.write("apache", file);
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_tminus"));
    command.arg("convert").arg(folder.path("apache")).args(flags);
    let output = soon(command.output()).await.unwrap();
    let [out, notes] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(!notes.contains("hunter2"), "{notes}");
    if output.status.success() { Ok((out, notes)) } else { Err(notes) }
}

fn documents(text: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(text).map(|it| Value::deserialize(it).unwrap()).collect()
}

#[track_caller]
fn assert_notes(notes: &str, beginnings: &[&str]) {
    assert_eq!(notes.lines().count(), beginnings.len(), "{notes}");
    for (note, beginning) in notes.lines().zip(beginnings) {
        assert!(note.starts_with(&format!("note: {beginning}")), "{note}");
    }
}

#[tokio::test]
async fn the_converted_files_run_a_broker_with_the_same_settings_and_rights() {
    let (config, notes) = convert(BROKER_CONF, &[]).await.unwrap();
    assert_notes(
        &notes,
        &[
            "line 7: namesrvAddr has no equivalent",
            "line 8: deleteWhen has no equivalent",
            "line 15: brokerPermission has no equivalent",
            "line 16: aclEnable needs users.yaml",
            "line 17: initAuthenticationUser has no equivalent",
        ],
    );
    let (users, notes) = convert(PLAIN_ACL, &[]).await.unwrap();
    assert_notes(
        &notes,
        &[
            "globalWhiteRemoteAddresses has no equivalent",
            "account operator: whiteRemoteAddress has no equivalent",
            "account 3 is left out, since a user needs a secretKey of at least 8",
        ],
    );
    let folder = Folder::new(&config);
    assert!(folder.refusal(&[]).await.contains("cannot use the users in users.yaml"));
    folder.write("users.yaml", users);
    let broker = folder.start().await;

    let sign_in = async |key, secret| {
        Dialer::default().user(key, secret).open(&broker.address).await.unwrap()
    };
    let checkout = sign_in("checkout", "00123456").await;
    let operator = sign_in("operator", "hunter22").await;
    checkout.send(Outgoing::new("orders", vec![0; 5 << 20]).queue(0)).await.unwrap();
    checkout.pull(Pull::new("shop", ORDERS, 1)).await.unwrap();
    assert_refused(checkout.pull(Pull::new("auditors", ORDERS, 1)).await, 16, "may not");
    for topic in ["payroll", "prices"] {
        assert_refused(checkout.send(Outgoing::new(topic, "x")).await, 16, "may not publish");
        operator.send(Outgoing::new(topic, "x")).await.unwrap();
    }
    let known = operator.cluster().await.unwrap().broker_addr_table.remove("broker-a").unwrap();
    assert!(known.cluster == "Shop" && known.broker_addrs[&0].starts_with("localhost:"));
}

#[tokio::test]
async fn resources_refer_to_each_other_and_have_only_the_crds_fields() {
    let flags = ["--resources", "shop"];
    let (text, notes) = convert(BROKER_CONF, &flags).await.unwrap();
    assert!(notes.contains("line 5: brokerIP1 has no equivalent in a Broker"), "{notes}");
    let [levels, broker] = &documents(&text)[..] else { panic!("{text}") };
    assert_eq!(levels["spec"], json!({"messageDelayLevel": "1s 5s 1m"}));
    let secret = &documents(&convert(PLAIN_ACL, &flags).await.unwrap().0)[0];
    assert_eq!(secret["stringData"]["users.yaml"], convert(PLAIN_ACL, &[]).await.unwrap().0);
    let spec = json!({
        "clusterName": "Shop",
        "storage": {"retention": "2d"},
        "flush": "Sync",
        "delayLevelConfigRef": {"name": levels["metadata"]["name"]},
        "maxBodySize": "5Mi",
        "autoCreateGroups": true,
        "users": {"secretName": secret["metadata"]["name"]},
    });
    assert_eq!(broker["spec"], spec);

    fn assert_fits(value: &Value, schema: &Value) {
        let kind = match value {
            Value::Object(_) => "object",
            Value::Bool(_) => "boolean",
            _ => "string",
        };
        assert_eq!(schema["type"], kind, "{value}");
        for (key, value) in value.as_object().into_iter().flatten() {
            assert_fits(value, &schema["properties"][key]);
        }
    }
    for (resource, crd) in [
        (levels, include_str!("../../../crds/delaylevelconfigs.yaml")),
        (broker, include_str!("../../../crds/brokers.yaml")),
    ] {
        let crd = &documents(crd)[0]["spec"];
        assert_eq!(resource["kind"], crd["names"]["kind"]);
        let schema = &crd["versions"][0]["schema"]["openAPIV3Schema"];
        assert_fits(&resource["spec"], &schema["properties"]["spec"]);
    }
}

#[tokio::test]
async fn files_as_people_save_them_convert_like_clean_ones() {
    for clean in [BROKER_CONF, PLAIN_ACL] {
        let expected = convert(clean, &[]).await.unwrap().0;
        let typed = clean
            .replace("SYNC_FLUSH", "sync_flush\u{a0}")
            .replace("maxMessageSize = ", "\tmaxmessagesize\t=")
            .replace("= true", "= TRUE ")
            .replace("=DENY", " = deny ");
        let windows = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        let gbk_comment = [b"# \xc5\xe4\xd6\xc3\n", clean.as_bytes()].concat();
        for file in [windows.into(), utf16, gbk_comment, clean.replace('\n', "\r").into()] {
            assert_eq!(convert(file, &[]).await.unwrap().0, expected);
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_converted_is_refused_with_its_fault() {
    let account = |rest| format!("accounts:\n- accessKey: checkout\n  secretKey: hunter22\n{rest}");
    for (file, part) in [
        ("flush: Sync".to_owned(), "neither a broker.conf"),
        ("\nlistenPort=10911 # mine".to_owned(), "line 2: listenPort cannot be \"10911 # mine\""),
        ("aclEnable=yes".to_owned(), "write true or false"),
        ("messageDelayLevel=1s 5x".to_owned(), "level 2 (\"5x\")"),
        (account("  topicPerm: [payroll=DENY]"), "`topicPerms`, `groupPerms` at line 4"),
        (account("  topicPerms: [payroll]"), "item 1 of topicPerms"),
        (account("  groupPerms: [shop=READ]"), "shop in groupPerms must be DENY, PUB"),
        (account("  topicPerms: [orders=sub | pub]"), "Apache took its spelling for DENY"),
        (account("\tadmin: true"), "line 4 has a tab"),
        (account("- {accessKey: checkout, secretKey: hunter22}"), "account 2 has the accessKey"),
    ] {
        let refusal = convert(file, &[]).await.unwrap_err();
        assert!(refusal.contains(part), "{refusal}");
    }
    let (config, notes) = convert("maxMessageSize=1\nmaxMessageSize=67108864", &[]).await.unwrap();
    assert_eq!(documents(&config), [json!({"host": "0.0.0.0", "maxBodySize": "12Mi"})]);
    assert_notes(&notes, &["line 1: maxMessageSize is left out", "line 2: maxMessageSize becomes"]);
}

#[tokio::test]
async fn serve_points_apaches_files_to_convert_and_takes_a_whole_line_of_levels() {
    for (file, name) in [(BROKER_CONF, "broker.conf"), (PLAIN_ACL, "plain_acl.yml")] {
        for config in [file, "usersFile: apache", "delayLevelsFile: apache"] {
            let folder = Folder::new(config);
            folder.write("apache", file);
            let refusal = folder.refusal(&[]).await;
            assert!(refusal.contains(name) && refusal.contains("tminus convert"), "{refusal}");
            assert!(!refusal.contains("hunter2"), "{refusal}");
        }
    }
    for config in ["delayLevels: messageDelayLevel=1s 60s", "delayLevelsFile: levels"] {
        let folder = Folder::new(config);
        folder.write("levels", "messageDelayLevel = 1s 60s\r\n");
        assert_eq!(folder.start().await.status().await.delay_levels, "1s 1m");
    }
}
