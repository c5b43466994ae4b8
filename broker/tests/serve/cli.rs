//! The commands that talk to a running broker.

use serde_json::Value;

use crate::process::*;

/// The exit code, and what was printed to either stream.
async fn run(name_server: &str, args: &[&str]) -> (i32, String) {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_tminus"));
    let output = soon(command.args(args).env("NAMESRV_ADDR", name_server).output()).await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[tokio::test]
async fn a_timeout_is_sent_listed_moved_cancelled_and_counted() {
    let folder = Folder::new("");
    let broker = folder.start().await;
    let tminus =
        async |line: &str| run(&broker.name_server, &line.split(' ').collect::<Vec<_>>()).await;
    let json = async |line: &str| {
        let (code, text) = tminus(&format!("{line} -o json")).await;
        assert_eq!(code, 0, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let id =
        json("send orders one --delay 30m --key order-1").await["id"].as_str().unwrap().to_owned();
    json("send orders two --level 18 --key order-2 --tag \u{1b}[31mred").await;
    assert_eq!(json("pending list orders").await[1]["keys"][0], "order-2");
    assert_eq!(json("pending list orders --until 1h").await.as_array().unwrap().len(), 1);
    assert_eq!(json("pending count").await["topics"]["orders"]["pending"], 2);
    let (_, table) = tminus("pending list orders").await;
    assert!(
        table.contains(&id) && table.contains(r"\u{1b}[31mred") && !table.contains('\u{1b}'),
        "{table}"
    );

    assert_eq!(json("pending reschedule orders --key order-1 --delay 40m").await["count"], 1);
    assert_eq!(
        tminus("pending cancel orders --key order-1").await,
        (0, "cancelled 1 message\n".to_owned())
    );
    assert_eq!(
        tminus(&format!("pending cancel orders --id {id}")).await,
        (0, "already cancelled\n".to_owned())
    );
    assert_eq!(json(&format!("pending show orders --id {id}")).await[0]["state"], "cancelled");
    json("pending fire orders --key order-2").await;
    eventually(async || json("pending show orders --key order-2").await[0]["state"] == "delivered")
        .await;
    assert_eq!(json("pending list orders").await, Value::Array(Vec::new()));

    for (line, code, part) in [
        ("pending cancel orders --key order-2", 4, "already delivered"),
        ("pending cancel orders --key order-3", 3, "unknown"),
        ("pending show orders --key order-3", 3, "unknown"),
        ("pending list absent", 3, "does not exist"),
        ("pending reschedule orders --key order-1", 2, "--delay"),
        ("send orders x --delay 30", 2, "no unit"),
        ("send orders x --at 2030-01-01T10:00", 2, "time zone"),
        ("send orders x --at 2999-01-01T10:00:00Z", 1, "longer than the maximum"),
        ("send orders x --key a\u{2}DELAY\u{1}1", 2, "control character"),
    ] {
        let (actual, text) = tminus(line).await;
        assert!(actual == code && text.contains(part), "{line}: {actual} {text}");
    }
    let name_server = broker.name_server.clone();
    broker.stop().await;
    assert!(run(&name_server, &["pending", "count"]).await.1.contains("--namesrv"));
}
