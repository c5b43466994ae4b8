//! The accidents of running a broker: a wrong address, a copy, a flipped bit, a typo, an old certificate.

use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::{Value, json};
use tminus_client::{Connection, Outgoing};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, response};

use crate::process::*;
use crate::replicas::Trio;
use crate::tools::Shell;

#[tokio::test]
async fn a_command_stops_at_a_broker_that_is_not_its_name_servers_even_one_of_the_same_name() {
    let (first_folder, shell_folder) = (Folder::new(""), Folder::new(""));
    let first = first_folder.start().await;
    first.client.send(Outgoing::new("orders", "x")).await.unwrap();
    for (name, said) in
        [("tminus-0", "leads to another broker"), ("other-0", "this address leads to \"tminus-0\"")]
    {
        // Its routes have the first broker's address, as when only one port-forward has got that port.
        let folder = Folder::new(&format!("brokerName: {name}\nshardsFile: shards"));
        folder.write("shards", json!([{"name": name, "address": first.address}]).to_string());
        let second = folder.start().await;
        Shell(&shell_folder, second.name_server.clone())
            .fails("topics delete orders --yes", 1, said)
            .await;
    }
    let copy = Folder::new("shardsFile: shards");
    copy.write("shards", json!([{"name": "tminus-0", "address": first.address}]).to_string());
    let copied = std::process::Command::new("cp")
        .arg("-a")
        .args([first_folder.path("data"), copy.path("data")])
        .status();
    assert!(copied.unwrap().success());
    let second = copy.start().await;
    Shell(&shell_folder, second.name_server.clone())
        .fails("topics delete orders --yes", 1, "leads to another broker")
        .await;
    assert_eq!(first.client.queues("orders").await.unwrap(), 4);

    let send = Command::request(request::SEND_MESSAGE_V2)
        .field("b", "orders")
        .field("n", "other-0")
        .body("x");
    let offset = ORDERS.request(request::GET_MAX_OFFSET).field("bname", "other-0");
    for request in [send, offset] {
        assert_refused(
            first.client.call(request).await,
            response::SYSTEM_ERROR,
            "is for the broker",
        );
    }
}

#[tokio::test]
async fn three_folders_that_are_copied_to_other_addresses_become_a_shard_of_their_own() {
    let (original, copy) = (Trio::new(), Trio::new());
    let originals = original.start().await;
    let send = async |broker: &Broker, body: &'static str| {
        broker.client.send(Outgoing::new("orders", body).queue(0)).await.unwrap();
    };
    eventually(async || {
        originals[0].status().await.replicas.iter().filter(|it| it.voter).count() == 3
    })
    .await;
    send(&originals[0], "before").await;
    for (at, broker) in originals.iter().enumerate() {
        broker.receive(ORDERS, 1).await;
        broker.freeze();
        let mut cp = std::process::Command::new("cp");
        assert!(
            cp.arg("-r")
                .args([&original, &copy].map(|it| it.folders[at].path("data")))
                .status()
                .unwrap()
                .success()
        );
        broker.send_signal(Signal::CONT);
    }
    let [a, b, c] = &copy.folders;
    let copies: [_; 3] = tokio::join!(a.start(), b.start(), c.start()).into();
    send(&copies[1], "drill").await;
    send(&originals[1], "real").await;
    for (brokers, last) in [(&originals, "real"), (&copies, "drill")] {
        for broker in brokers {
            assert_eq!(bodies(&broker.receive(ORDERS, 2).await), ["before", last]);
        }
    }
    assert_ne!(originals[0].status().await.history, copies[0].status().await.history);
}

/// Three messages in the topic `orders`, of which the group `shop` has consumed the first two. Gives
/// where the second is.
async fn stock(client: &Connection) -> u64 {
    let mut offsets = Vec::new();
    for body in ["a", "b", "c"] {
        offsets.push(client.send(Outgoing::new("orders", body).queue(0)).await.unwrap().log_offset);
    }
    client.send(Outgoing::new("orders", "later").delay_ms(3_600_000)).await.unwrap();
    client.commit("shop", ORDERS, 2).await.unwrap();
    offsets[1]
}

fn flip_a_bit(folder: &Folder, offset: u64) {
    let files = std::fs::read_dir(folder.path("data/commitlog")).unwrap().flatten();
    let start: u64 = files.filter_map(|it| it.file_name().to_str()?.parse().ok()).min().unwrap();
    let path = folder.path(&format!("data/commitlog/{start:020}"));
    let (file, mut byte) =
        (std::fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset - start).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset - start).unwrap();
}

#[tokio::test]
async fn a_backup_of_a_damaged_log_has_all_that_is_sound_and_says_what_is_not() {
    let (folder, restored) = (Folder::new(""), Folder::new(""));
    let broker = folder.start().await;
    // The backup has sent pieces of these by the time that it meets the damage.
    for _ in 0..3 {
        broker.client.send(Outgoing::new("large", vec![0; 1 << 20])).await.unwrap();
    }
    flip_a_bit(&folder, stock(&broker.client).await + 40);
    let shell = Shell(&restored, broker.name_server.clone());
    let (code, backup, said) = shell.pipe("backup -", b"").await;
    assert!(
        code == 0 && said.contains("damaged at offset") && said.contains("were not: 1 "),
        "{said}"
    );
    shell.fails("status", 5, "found its commit log damaged").await;

    assert_eq!(shell.pipe("restore -", &backup).await.0, 0);
    let broker = restored.start().await;
    let shell = Shell(&restored, broker.name_server.clone());
    assert_eq!(shell.bodies("orders").await, ["a", "c"]);
    assert_eq!(broker.status().await.pending_messages, 1);
    shell.fails("groups reset shop orders --queue 0 --offset 4", 1, "not from 0 to 3").await;
    shell.text("groups reset shop orders --queue 0 --offset 0").await;
    assert_eq!(shell.bodies("orders --group shop").await, ["a", "c"]);
}

#[tokio::test]
async fn salvage_lists_what_cannot_be_read_and_starts_the_folder_with_the_rest() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let offset = stock(&broker.client).await;
    broker.stop().await;
    flip_a_bit(&folder, offset + 40);
    std::fs::remove_dir_all(folder.path("data/indexes")).unwrap();
    assert!(folder.refusal(&[]).await.contains("tminus salvage"));
    let shell = Shell(&folder, String::new());
    shell.fails("salvage", 1, "lost: the offsets 1 to 1 of queue 0 of orders").await;
    shell.fails("verify", 5, "run `tminus salvage`").await;
    assert!(
        shell.text("salvage --yes").await.contains("2 queued and 1 pending messages can be read")
    );
    shell.text("verify").await;
    let broker = folder.start().await;
    let shell = Shell(&folder, broker.name_server.clone());
    assert_eq!(shell.bodies("orders").await, ["a", "c"]);
    assert_eq!(shell.bodies("orders --group shop").await, ["c"]);
}

fn admin_only() -> String {
    let all = json!({"topics": ["*"], "groups": ["*"]});
    json!({"users": [{"accessKey": "ops", "secretKey": SECRET_KEY, "admin": all}]}).to_string()
}

#[tokio::test]
async fn a_typo_in_the_users_shows_in_the_status_until_it_is_mended_and_quotes_nothing() {
    let folder = Folder::new("usersFile: users");
    folder.write("users", admin_only());
    let broker = folder.start().await;
    let status =
        async || folder.run(&format!("status --access-key ops -n {}", broker.name_server)).await;
    folder.write("users", "users: hunter2");
    eventually(async || status().await.is_err()).await;
    let said = status().await.unwrap_err();
    assert!(
        said.contains("the last edit of the users cannot be used") && !said.contains("hunter2"),
        "{said}"
    );
    folder.write("users", admin_only());
    eventually(async || status().await.is_ok()).await;
}

#[tokio::test]
async fn an_expired_certificate_is_a_problem_until_it_is_renewed_and_the_metrics_port_shows_nothing_else()
 {
    let host = own_host();
    let tls = "tls: {certFile: tls.crt, keyFile: tls.key, allowPlaintext: true}";
    let folder = Folder::new(&format!("host: {host}\nmetricsPort: 5557\n{tls}"));
    let (key, mut old) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    old.not_after = rcgen::date_time_ymd(2020, 1, 2);
    folder.write("tls.crt", old.self_signed(&key).unwrap().pem());
    folder.write("tls.key", key.serialize_pem());
    let mut broker = folder.start().await;
    broker.http = format!("{host}:5557");
    let shows = async |value| {
        broker
            .get("/metrics")
            .await
            .contains(&format!("tminus_problem{{kind=\"CertificateExpired\"}} {value}"))
    };
    eventually(async || shows(1).await).await;
    Shell(&folder, broker.name_server.clone()).fails("status", 5, "expired at 2020-01-02").await;
    folder.certify();
    eventually(async || shows(0).await).await;
    for path in ["/", "/status", "/console/search?text=a&topic="] {
        assert!(broker.get(path).await.contains(" 404 "), "{path}");
    }
}

#[tokio::test]
async fn each_change_from_the_tools_leaves_one_audit_line_with_its_user_and_address() {
    let folder = Folder::new("usersFile: users\nlogFormat: json");
    folder.write("users", admin_only());
    let mut starting = folder.spawn();
    let ready: Value = serde_json::from_str(&starting.output.wait_for("\"ready\"").await).unwrap();
    let (name_server, large) = (ready["namesrv"].as_str().unwrap(), "x".repeat(100_000));
    let run =
        async |line: &str| folder.run(&format!("{line} --access-key ops -n {name_server}")).await;
    let mut lines = vec!["topics create orders".to_owned(), "groups set shop".to_owned()];
    lines.extend((0..25).map(|_| format!("send %DLQ%shop {large}")));
    lines.extend(
        [
            "send orders x --key k --delay 1h",
            "pending cancel orders --key k",
            "groups reset shop orders --to latest",
            "dlq redrive shop",
            "send %DLQ%shop x",
            "dlq clear shop",
            "backup copy",
            "topics delete orders --yes",
        ]
        .map(String::from),
    );
    for line in lines {
        run(&line).await.unwrap();
    }
    let stranger = Connection::open(ready["broker"].as_str().unwrap()).await.unwrap();
    stranger.delete_topic("a\nb").await.unwrap_err();

    let mut actions = Vec::new();
    while actions.len() < 9 {
        let line: Value =
            serde_json::from_str(&starting.output.wait_for("\"audit\"").await).unwrap();
        assert!(
            line["client"].as_str().unwrap().starts_with("127.0.0.1:")
                && !line.to_string().contains("Signature")
        );
        let [user, action, outcome] =
            ["user", "action", "outcome"].map(|key| line[key].as_str().unwrap());
        actions.push(format!("{user} {action} {}", outcome.split(':').next().unwrap()));
    }
    let done = [
        "set-topic",
        "set-group",
        "change-pending",
        "reset-offsets",
        "redrive",
        "clear-dead-letters",
        "backup",
        "delete-topic",
    ];
    assert_eq!(actions[..8], done.map(|action| format!("ops {action} done")));
    assert_eq!(actions[8], " delete-topic failed");
}
