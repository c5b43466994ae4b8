//! One set of scenarios, which each gRPC SDK plays. They go side by side, each on its own topic.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tminus_drivers::java::{self, Java};
use tminus_drivers::sdk::{Language, Sdk, View};
use tminus_drivers::{now_ms, wait_for};

use crate::broker::Broker;

const MINUTE: u64 = 60_000;

struct Stage<'a> {
    sdk: &'a Sdk,
    broker: &'a Broker,
    /// Of its topic, and of its group.
    name: &'a str,
}

impl Stage<'_> {
    #[track_caller]
    fn send(&self, body: &str, mut more: Value) -> Value {
        (more["topic"], more["body"]) = (json!(self.name), json!(body));
        self.sdk.call("send", more)
    }

    fn consumer(&self) -> Value {
        json!({"group": self.name, "topic": self.name})
    }

    #[track_caller]
    fn receive(&self, count: usize) -> Vec<View> {
        self.sdk.receive(&self.consumer(), count, MINUTE)
    }

    /// What one receive gives, which may be nothing.
    fn try_receive(&self, mut consumer: Value, count: usize) -> Result<Vec<View>, String> {
        (consumer["count"], consumer["invisibleMs"]) = (json!(count), json!(MINUTE));
        self.sdk.try_call("receive", consumer)
    }

    #[track_caller]
    fn dead_letters(&self, count: usize) -> Vec<View> {
        let consumer =
            json!({"group": format!("{}-dead", self.name), "topic": format!("%DLQ%{}", self.name)});
        self.sdk.receive(&consumer, count, MINUTE)
    }

    /// Gives what it prints.
    fn mqadmin(&self, arguments: &str) -> String {
        let home = tempfile::tempdir().unwrap();
        let mut command = java::command("classpath", home.path());
        command.arg("org.apache.rocketmq.tools.command.MQAdminStartup").args(arguments.split(' '));
        let output = command.args(["-n", &self.broker.name_server()]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Repeats a change until it is made, since `mqadmin` gives up after 5 s, which a busy machine can take.
    fn change(&self, arguments: &str) {
        wait_for(arguments, || self.mqadmin(arguments), |printed| printed.contains("success"));
    }

    fn set_group(&self, flags: &str) {
        self.change(&format!("updateSubGroup -c DefaultCluster -g {} {flags}", self.name));
    }
}

fn bodies(views: &[View]) -> BTreeSet<&str> {
    views.iter().map(|view| &*view.body).collect()
}

fn fields(stage: &Stage) {
    let more = json!({"tag": "paid", "keys": ["k1", "订单"], "properties": {"shop": "ünï code"}});
    let sent = stage.send("héllo", more);
    let view = stage.receive(1).remove(0);
    let expected = View {
        id: sent["id"].as_str().unwrap().to_owned(),
        topic: stage.name.to_owned(),
        body: "héllo".to_owned(),
        tag: Some("paid".to_owned()),
        keys: vec!["k1".to_owned(), "订单".to_owned()],
        properties: [("shop".to_owned(), "ünï code".to_owned())].into(),
        attempt: 1,
        r#ref: view.r#ref,
        ..View::default()
    };
    assert_eq!(view, expected);
    let own = json!({"topic": stage.name, "body": "x", "properties": {"DELAY": "3"}});
    assert!(stage.sdk.try_call::<Value>("send", own).unwrap_err().contains("the broker's own"));
}

fn delays(stage: &Stage) {
    let due_ms = (now_ms() / 1000 + 8) * 1000;
    let recall = |sent: &Value| {
        stage
            .sdk
            .try_call::<Value>("recall", json!({"topic": stage.name, "handle": sent["handle"]}))
    };
    let recalled = stage.send("recalled", json!({"dueMs": due_ms + 10 * MINUTE}));
    assert_eq!([recall(&recalled), recall(&recalled)], [0; 2].map(|_| Ok(recalled["id"].clone())));
    stage.send("moved", json!({"dueMs": due_ms + 10 * MINUTE, "keys": ["order-42"]}));
    stage.send("-", json!({"dueMs": due_ms, "properties": {"TMINUS_RESCHEDULE_KEY": "order-42"}}));
    let kept = stage.send("kept", json!({"dueMs": due_ms}));
    let views = stage.receive(2);
    assert!(
        now_ms() >= due_ms && views.iter().all(|view| view.due_ms >= Some(due_ms)),
        "{views:?}"
    );
    assert_eq!(bodies(&views), ["kept", "moved"].into());
    assert!(recall(&kept).unwrap_err().contains("already delivered"));
}

fn names(stage: &Stage) {
    let due_ms = (now_ms() / 1000 + 8) * 1000;
    let named = |name, mode, due_ms| json!({"dueMs": due_ms, "properties": {"TMINUS_NAME": name, "TMINUS_IF_EXISTS": mode}});
    stage.send("-", json!({"properties": {"TMINUS_CANCEL_NAME": "order 1"}}));
    stage.send("paid", named("order 1", "keep", due_ms));
    stage.send("replaced", named("cart 2", "keep", due_ms + 10 * MINUTE));
    stage.send("last", named("cart 2", "replace", due_ms));
    let view = stage.receive(1).remove(0);
    assert_eq!(
        (&*view.body, view.properties),
        ("last", [("TMINUS_FIRED_NAME".into(), "cart 2".into())].into())
    );
    let mut late = named("cart 2", "keep", due_ms);
    (late["topic"], late["body"]) = (json!(stage.name), json!("late"));
    assert!(stage.sdk.try_call::<Value>("send", late).unwrap_err().contains("already delivered"));
}

fn transactions(stage: &Stage) {
    for (body, end) in
        [("rolled back", "rollback"), ("no", "open"), ("yes", "open"), ("committed", "commit")]
    {
        stage.send(body, json!({"transaction": end}));
    }
    assert_eq!(bodies(&stage.receive(2)), ["committed", "yes"].into());
}

fn filters(stage: &Stage) {
    for (tag, total) in [("Aa", "5"), ("BB", "50"), ("other", "500")] {
        stage.send(tag, json!({"tag": tag, "properties": {"total": total}}));
    }
    let consumer = |group, filter, sql| json!({"group": group, "topic": stage.name, "filter": filter, "sql": sql});
    assert_eq!(
        bodies(&stage.sdk.receive(&consumer("by-tag", "BB || other", false), 2, MINUTE)),
        ["BB", "other"].into()
    );
    assert_eq!(
        bodies(&stage.sdk.receive(&consumer("by-sql", "total < 100", true), 2, MINUTE)),
        ["Aa", "BB"].into()
    );
    let refusal = stage.try_receive(consumer("by-junk", "total <", true), 1).unwrap_err();
    assert!(refusal.contains("SQL92"));
}

fn invisibility(stage: &Stage) {
    stage.set_group("-r 2");
    ["acked", "stuck", "failing"].into_iter().for_each(|body| drop(stage.send(body, json!({}))));
    let began_at = now_ms();
    let views = stage.receive(3);
    let of = |body| views.iter().find(|view| view.body == body).unwrap().r#ref;
    stage.sdk.call("change", json!({"ref": of("acked"), "ms": 10 * MINUTE}));
    stage.sdk.call("ack", json!({"ref": of("acked")}));
    stage.sdk.call("change", json!({"ref": of("stuck"), "ms": 10 * MINUTE}));
    let changed_at = now_ms();
    stage.sdk.call("change", json!({"ref": of("failing"), "ms": 2000}));
    for attempt in [2, 3] {
        let again = stage.sdk.receive(&stage.consumer(), 1, 1000);
        assert_eq!((again.len(), &*again[0].body, again[0].attempt), (1, "failing", attempt));
        assert!(now_ms() >= changed_at + 2000);
    }
    // The receive after the last attempt is what moves it.
    let dead_letters = || {
        stage.receive(0);
        stage.dead_letters(0)
    };
    let dead = wait_for("a dead letter", dead_letters, |dead| !dead.is_empty());
    assert_eq!(bodies(&dead), ["failing"].into());
    // The stuck message is lag until its lease is evicted, after 30 s, which a busy machine can take.
    let progress = || stage.mqadmin(&format!("consumerProgress -g {}", stage.name));
    wait_for("only the stuck one to be left", progress, |printed| {
        let is_evicted = now_ms() >= began_at + 30_000;
        printed.contains("Consume Diff Total: 1\n")
            || (is_evicted && printed.contains("Consume Diff Total: 0\n"))
    });
}

fn push(stage: &Stage) {
    stage.set_group("-r 2");
    stage.sdk.call("push", stage.consumer());
    ["fail", "a", "b"].into_iter().for_each(|body| drop(stage.send(body, json!({}))));
    assert_eq!(bodies(&stage.dead_letters(1)), ["fail"].into());
    let connections = stage.mqadmin(&format!("consumerConnection -g {}", stage.name));
    assert!(connections.contains("CONSUME_PASSIVELY"), "{connections}");
    let mut had =
        Vec::from_iter(stage.sdk.pushed(stage.name).into_iter().map(|it| (it.body, it.attempt)));
    had.sort();
    assert_eq!(
        had,
        [("a", 1), ("b", 1), ("fail", 1), ("fail", 2), ("fail", 3)]
            .map(|(body, at)| (body.to_owned(), at))
    );
    stage.sdk.call("stop", stage.consumer());
}

fn fifo(stage: &Stage) {
    stage.set_group("-r 2 -o true");
    let sent = |group: &str| {
        Vec::from_iter((0..6).map(|at| {
            if (group, at) == ("x", 2) { "fail".to_owned() } else { format!("{group}{at}") }
        }))
    };
    for group in ["x", "y"] {
        sent(group).iter().for_each(|body| drop(stage.send(body, json!({"group": group}))));
    }
    stage.sdk.call("push", stage.consumer());
    assert_eq!(bodies(&stage.dead_letters(1)), ["fail"].into());
    let had = wait_for("every attempt", || stage.sdk.pushed(stage.name), |had| had.len() >= 14);
    for group in ["x", "y"] {
        let mut own = Vec::from_iter(
            had.iter().filter(|it| it.group.as_deref() == Some(group)).map(|it| it.body.clone()),
        );
        own.dedup();
        assert_eq!(own, sent(group));
    }
}

/// The remoting client compresses a body of over 4 KiB.
fn both_families(stage: &Stage) {
    let long = "compressible ".repeat(5000);
    for method in ["ZLIB", "LZ4", "ZSTD"] {
        let property = format!("rocketmq.message.compressType={method}");
        let java = Java::with_properties(&stage.broker.name_server(), "JSON", &[&property]);
        java.call::<Value>(
            "send",
            json!({"topic": stage.name, "bodies": [long], "tag": method, "key": "k"}),
        );
        let view = stage.receive(1).remove(0);
        assert_eq!(
            (view.body.trim_end() == long.trim_end(), view.tag.as_deref(), &*view.keys[0]),
            (true, Some(method), "k")
        );
        if method == "ZSTD" {
            stage.send("from gRPC", json!({"tag": "back"}));
            let client: String = java.call(
                "consume",
                json!({"group": "remoting", "topic": stage.name, "filter": "back"}),
            );
            assert_eq!(
                wait_for("it", || java.received(&client), |had| !had.is_empty())[0].body,
                "from gRPC"
            );
        }
    }
}

fn lite(stage: &Stage) {
    stage.send("ordinary", json!({}));
    let refusal = stage.sdk.try_call::<Value>("lite", stage.consumer()).unwrap_err();
    assert!(refusal.contains("lite topics are not supported"), "{refusal}");
    // The lite consumer still runs, in the same group, and must leave the message to this one.
    assert_eq!((stage.receive(1)[0].attempt, stage.sdk.pushed(stage.name)), (1, Vec::new()));
}

/// During a deployment, the old member of a group wants fewer tags than the new one.
fn changing_filters(old: &Stage, new: &Stage) {
    let wanting = |filter| json!({"group": old.name, "topic": old.name, "filter": filter});
    assert_eq!(old.try_receive(wanting("a"), 32), Ok(Vec::new()));
    assert_eq!(new.try_receive(wanting("a || b"), 32), Ok(Vec::new()));
    let sent = Vec::from_iter((0..40).map(|at| format!("b{at}")));
    sent.iter().for_each(|body| drop(old.send(body, json!({"tag": "b"}))));
    assert_eq!(old.try_receive(wanting("a"), 32), Ok(Vec::new()));
    let views = new.sdk.receive(&wanting("a || b"), sent.len(), MINUTE);
    assert_eq!(bodies(&views), sent.iter().map(String::as_str).collect());
}

/// Nobody has told the group to be FIFO.
fn fifo_topic(one: &Stage, two: &Stage) {
    one.change(&format!("updateTopic -c DefaultCluster -t {} -a +message.type=FIFO", one.name));
    let next = |member: &Stage| member.try_receive(member.consumer(), 1).unwrap();
    assert_eq!([next(one), next(two)], [[], []]);
    ["paid", "shipped"].into_iter().for_each(|body| drop(one.send(body, json!({"group": "x"}))));
    let held = wait_for("the first", || next(one), |views| !views.is_empty());
    assert_eq!((bodies(&held), next(two)), (["paid"].into(), Vec::new()));
    one.sdk.call("ack", json!({"ref": held[0].r#ref}));
    assert_eq!(bodies(&two.receive(1)), ["shipped"].into());
}

fn namespaces(live: &Stage, test: &Stage) {
    // This client has the topic's route before the topic has a namespace.
    assert_eq!(test.try_receive(test.consumer(), 1), Ok(Vec::new()));
    live.send("now", json!({}));
    live.send("later", json!({"dueMs": now_ms() + 10 * MINUTE, "keys": ["order-42"]}));
    let cancel = |stage: &Stage| {
        let properties = json!({"TMINUS_CANCEL_KEY": "order-42"});
        let command = json!({"topic": stage.name, "body": "-", "properties": properties});
        stage.sdk.try_call::<Value>("send", command)
    };
    let refusal = test.try_receive(test.consumer(), 1).unwrap_err();
    assert!(refusal.contains("serves the namespace"), "{refusal}");
    cancel(test).unwrap_err();
    assert_eq!(live.broker.pending(live.name).len(), 1);
    assert_eq!(bodies(&live.receive(1)), ["now"].into());
    cancel(live).unwrap();
}

fn play(language: Language) {
    let broker = Broker::start(json!({"retryDelays": "1s"}));
    let [sdk, second] = [(); 2].map(|()| Sdk::start(language, &broker.grpc(), None));
    let [live, test] = ["live", "test"].map(|it| Sdk::in_namespace(language, &broker.grpc(), it));
    type Scenario = fn(&Stage);
    type Duet = fn(&Stage, &Stage);
    let scenarios: [(_, Scenario); _] = [
        ("fields", fields),
        ("delays", delays),
        ("names", names),
        ("transactions", transactions),
        ("filters", filters),
        ("invisibility", invisibility),
        ("push", push),
        ("fifo", fifo),
        ("both", both_families),
        ("lite", lite),
    ];
    let duets: [(_, Duet, _); _] = [
        ("changing", changing_filters, [&sdk, &second]),
        ("fifo-topic", fifo_topic, [&sdk, &second]),
        ("namespaces", namespaces, [&live, &test]),
    ];
    let thread = |name| std::thread::Builder::new().name(format!("{language:?} {name}"));
    std::thread::scope(|scope| {
        for (name, scenario) in scenarios {
            let stage = Stage { sdk: &sdk, broker: &broker, name };
            thread(name).spawn_scoped(scope, move || scenario(&stage)).unwrap();
        }
        for (name, duet, sdks) in duets {
            let [one, two] = sdks.map(|sdk| Stage { sdk, broker: &broker, name });
            thread(name).spawn_scoped(scope, move || duet(&one, &two)).unwrap();
        }
    });
    wait_for(
        "nothing to be pending",
        || broker.status(),
        |it| it["pendingMessages"].as_u64() <= Some(1),
    );
    signs_in(language);
}

fn signs_in(language: Language) {
    let users = tempfile::NamedTempFile::new().unwrap();
    let user = json!({"accessKey": "shop", "secretKey": "correct horse", "publish": {"topics": ["orders"]}, "subscribe": {"topics": ["orders"], "groups": ["orders"]}});
    std::fs::write(&users, json!({"users": [user]}).to_string()).unwrap();
    let broker = Broker::start(json!({"usersFile": users.path()}));
    let sdk = Sdk::start(language, &broker.grpc(), Some(("shop", "correct horse")));
    let stage = Stage { sdk: &sdk, broker: &broker, name: "orders" };
    stage.send("signed", json!({}));
    assert_eq!(bodies(&stage.receive(1)), ["signed"].into());
    let stranger = Sdk::start(language, &broker.grpc(), Some(("shop", "wrong horse")));
    let refusal =
        stranger.try_call::<Value>("send", json!({"topic": "orders", "body": "x"})).unwrap_err();
    // Python and Node only log the cause.
    assert!(refusal.contains("secret key is wrong") || refusal.contains("route"), "{refusal}");
}

#[test]
#[ignore = "needs the SDKs: make test-clients"]
fn python() {
    play(Language::Python);
}

#[test]
#[ignore = "needs the SDKs: make test-clients"]
fn node() {
    play(Language::Node);
}

#[test]
#[ignore = "needs the SDKs: make test-clients"]
fn java() {
    play(Language::Java);
}

#[test]
#[ignore = "needs the SDKs: make test-clients"]
fn go() {
    play(Language::Go);
}

#[test]
#[ignore = "needs Python: make test-clients"]
fn python_can_send_a_received_message_on_as_it_is_or_with_a_new_time() {
    let broker = Broker::start(json!({}));
    let sdk = Sdk::start(Language::Python, &broker.grpc(), None);
    let stage = Stage { sdk: &sdk, broker: &broker, name: "again" };
    stage.send("plain", json!({}));
    stage.send("named", json!({"dueMs": now_ms(), "properties": {"TMINUS_NAME": "n"}}));
    let due_ms = (now_ms() / 1000 + 30 * 86_400) * 1000;
    for view in stage.receive(2) {
        sdk.call("resend", json!({"ref": view.r#ref}));
        sdk.call("resend", json!({"ref": view.r#ref, "dueMs": due_ms}));
    }
    assert!(
        stage.receive(2).iter().all(|view| view.due_ms.is_none() && view.properties.is_empty())
    );
    let pending = broker.pending("again");
    assert_eq!(Vec::from_iter(pending.iter().map(|it| &it["dueMs"])), [&json!(due_ms); 2]);
}

#[test]
#[ignore = "needs Python and the Java client: make test-clients"]
fn retries_follow_a_group_from_remoting_to_grpc_and_back() {
    let broker = Broker::start(json!({"retryDelays": "5s"}));
    let sdk = Sdk::start(Language::Python, &broker.grpc(), None);
    let java = Java::start(&broker.name_server());
    let [there, back] = ["there", "back"].map(|name| Stage { sdk: &sdk, broker: &broker, name });
    // A lease is evicted only after 30 s, so the other move happens meanwhile.
    back.send("leased", json!({}));
    sdk.receive(&back.consumer(), 1, 35_000);
    sdk.call("stop", back.consumer());

    there.send("failed", json!({}));
    let failing: String =
        java.call("consume", json!({"group": "there", "topic": "there", "fail": true}));
    wait_for("a failure", || java.received(&failing), |it| !it.is_empty());
    java.stop(&failing);
    wait_for(
        "the retry, over gRPC",
        || sdk.receive(&there.consumer(), 1, MINUTE),
        |views| views.iter().any(|it| it.body == "failed" && it.attempt > 1),
    );

    let committed = || java.try_call::<u64>("committed", back.consumer()).ok();
    wait_for("the eviction to move the offset on", committed, |sum| *sum == Some(1));
    let client = java.consume("back", "back");
    let had = wait_for("the retry, over remoting", || java.received(&client), |it| !it.is_empty());
    assert_eq!((&*had[0].body, &*had[0].topic), ("leased", "back"));
}
