//! TLS and users, with the stock clients.

use std::path::Path;

use serde_json::{Value, json};
use tminus_drivers::java::{Java, Sent};
use tminus_drivers::{repository, wait_for};

use crate::group::{part, pods, process};
use tminus_cluster_tests::lab::{self, Namespace};

const LEVELS: &str = "1s";
const SECRETS: [&str; 2] = ["first-password", "second-password"];

/// Writes both Secrets, and gives the file of the new certificate.
fn issue(ns: &Namespace, folder: &Path, password: &str) -> String {
    let [crt, key] = ["crt", "key"].map(|kind| format!("{}/{password}.{kind}", folder.display()));
    let request =
        format!("req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout {key} -out {crt}");
    lab::run("openssl", &Vec::from_iter(request.split(' ')));
    let tls = ns.kubectl(&format!(
        "create secret tls shop-tls --cert {crt} --key {key} --dry-run=client -o json"
    ));
    ns.apply(serde_json::from_str(&tls).unwrap());
    let users = format!(
        "users:\n- accessKey: shop\n  secretKey: {password}\n  publish: {{topics: ['orders*']}}\n  \
         subscribe: {{topics: ['orders*'], groups: ['shop-*']}}\n"
    );
    ns.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop-users"}, "stringData": {"users.yaml": users}}));
    crt
}

fn java(name_server: &str, encoding: &str, certificate: &str, password: &str) -> Java {
    let (trust, secret) =
        (format!("tls.client.trustCertPath={certificate}"), format!("secretKey={password}"));
    let properties = [
        "tls.enable=true",
        "tls.test.mode.enable=false",
        "tls.client.authServer=true",
        &trust,
        "accessKey=shop",
        &secret,
    ];
    Java::with_properties(name_server, encoding, &properties)
}

fn try_send(java: &Java, topic: &str) -> Result<Vec<Sent>, String> {
    java.try_call("send", json!({"topic": topic, "bodies": ["try"]}))
}

#[test]
#[ignore = "needs a cluster: make test-cluster"]
fn tls_and_users_are_rolled_on_and_rotate_with_no_restart() {
    let _operator = lab::share_heavily();
    let (ns, folder) = (Namespace::new("access"), tempfile::tempdir().unwrap());
    let name_server = ns.start_shop(LEVELS, json!({"replicas": 3}))["status"]["nameServer"]
        .as_str()
        .unwrap()
        .to_owned();
    let certificate = issue(&ns, folder.path(), SECRETS[0]);
    part("a roll, in which the operator is killed", || {
        // The Go client has no TLS.
        let tls = json!({"secretName": "shop-tls", "allowPlaintext": true});
        ns.patch(
            "broker/shop",
            json!({"spec": {"tls": tls, "users": {"secretName": "shop-users"}}}),
        );
        wait_for("the first eviction", || pods(&ns), |pods| pods.len() == 2);
        lab::kill_the_operator();
        ns.await_running("shop", LEVELS);
    });
    let processes = || Vec::from_iter(pods(&ns).values().map(|pod| process(pod).to_owned()));
    let before = processes();

    let old = java(&name_server, "JSON", &certificate, SECRETS[0]);
    let sent = old.send("orders", "order", 4, 1);
    let failing: String = old.call(
        "consume",
        json!({"group": "shop-java", "topic": "orders", "fail": true, "maxRetries": 1}),
    );
    wait_for(
        "the retries",
        || old.received(&failing),
        |all| all.iter().filter(|it| it.retries == 1).count() >= sent.len(),
    );
    assert!(try_send(&old, "payroll").unwrap_err().contains("may not publish to the topic"));
    let go = |password| {
        let program = repository().join("tests/clients/go/target/signed");
        lab::attempt(
            program.to_str().unwrap(),
            &[&name_server, "shop", password, "orders-go", "shop-go"],
            "",
        )
    };
    assert!(go(SECRETS[0]).status.success());
    assert!(
        String::from_utf8(go("wrong-password").stderr).unwrap().contains("secret key is wrong")
    );
    let anonymous = ns.try_kubectl("exec shop-shard-0-0 -- tminus pending list orders", "");
    assert!(anonymous.unwrap_err().contains("this broker has users"));

    part("rotation", || {
        let renewed = issue(&ns, folder.path(), SECRETS[1]);
        // The kubelet refreshes a pod's Secrets when the pod changes, and otherwise within two minutes.
        let reloads = || {
            ns.kubectl(&format!("annotate pods --all --overwrite nudge={}", fastrand::u32(..)));
            let logs = ns.kubectl("logs -l app.kubernetes.io/instance=shop --tail -1");
            ["the users have changed", "the new certificate"].map(|line| logs.matches(line).count())
        };
        wait_for("every pod to reload", reloads, |counts| *counts == [3, 3]);
        assert!(try_send(&old, "orders").unwrap_err().contains("secret key is wrong"));
        let new = java(&name_server, "ROCKETMQ", &renewed, SECRETS[1]);
        let sent = [sent.clone(), new.send("orders", "new", 1, 0)].concat();
        new.receive(&new.consume("shop-new", "orders"), &sent);
        let address = format!("{}:9876", ns.pod("shop")["status"]["podIP"].as_str().unwrap());
        let trusts = |file: &str| {
            lab::attempt(
                "openssl",
                &["s_client", "-connect", &address, "-CAfile", file, "-verify_return_error"],
                "",
            )
            .status
            .success()
        };
        assert_eq!([trusts(&certificate), trusts(&renewed)], [false, true]);
    });
    assert_eq!(processes(), before);
    assert_eq!(ns.report("shop"), Value::Null);
    let shown = [
        "get brokers,pods,sts,events -o yaml",
        "logs -l app.kubernetes.io/instance=shop --tail -1",
    ]
    .map(|it| ns.kubectl(it))
    .concat();
    assert!(SECRETS.iter().chain(&["PRIVATE KEY"]).all(|secret| !shown.contains(secret)));
}
