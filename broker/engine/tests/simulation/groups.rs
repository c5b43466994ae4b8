//! Membership, offsets and held pulls, where time matters.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tminus_engine::api::{
    Delay, Filter, Found, Heartbeat, LeaderCall, OffsetQuery, Pull, QueueRange, ReadCall, Refusal,
    Reply, Selection, Session, SessionCall, SessionId,
};
use tminus_engine::settings::Settings;
use tminus_store::metadata::{ConsumerInfo, Subscription};

use crate::world::*;

#[derive(Default)]
pub struct Client {
    id: SessionId,
    pub notices: Mutex<u32>,
    pub checks: Mutex<Vec<Bytes>>,
}

impl Session for Client {
    fn id(&self) -> SessionId {
        self.id
    }

    fn rebalance(&self, _: &str) {
        *self.notices.lock() += 1;
    }

    fn check_transaction(&self, message: Bytes) -> bool {
        self.checks.lock().push(message);
        true
    }

    fn ask(&self, request: Bytes, reply: Reply<Bytes>) {
        reply.send(Ok([b"heard ", &request[..]].concat().into()));
    }
}

pub fn client(id: SessionId) -> Arc<Client> {
    Arc::new(Client { id, ..Client::default() })
}

pub fn member(version: i64) -> ConsumerInfo {
    let subscription =
        Subscription { topic: "a".into(), language: "TAG".into(), expression: "*".into(), version };
    ConsumerInfo { subscriptions: vec![subscription], ..ConsumerInfo::default() }
}

pub fn heartbeat(world: &mut World, session: &Arc<Client>, group: &str, member: ConsumerInfo) {
    let (client, groups) = (format!("c{}", session.id), vec![(group.to_owned(), member)]);
    world
        .call(SessionCall::Heartbeat, Heartbeat { session: session.clone(), client, groups })
        .unwrap();
}

fn members(world: &mut World) -> Vec<String> {
    world.call(ReadCall::ClientIds, "shop".to_owned()).unwrap()
}

fn resume(world: &mut World, group: &str) -> Option<u64> {
    let resume =
        OffsetQuery { group: group.to_owned(), queue: queue("a", 0), committed_only: false };
    world.call(LeaderCall::QueryOffset, resume).unwrap()
}

#[test]
fn members_hear_of_each_change_and_a_silent_one_is_dropped() {
    let (mut world, one, two) = (World::new(settings()), client(1), client(2));
    heartbeat(&mut world, &one, "shop", member(1));
    heartbeat(&mut world, &two, "shop", member(1));
    world.run_for("100s");
    heartbeat(&mut world, &one, "shop", member(2));
    assert_eq!(*one.notices.lock(), 2, "a new version alone is no news");
    let end = world.store().readable().end;
    heartbeat(&mut world, &one, "shop", member(2));
    assert_eq!(world.store().readable().end, end, "an unchanged heartbeat writes nothing");
    world.run_for("22s");
    assert_eq!((members(&mut world), *one.notices.lock()), (vec!["c1".to_owned()], 3));
}

#[test]
fn after_a_restart_subscriptions_hold_and_members_have_forty_seconds() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    (1..3).for_each(|id| heartbeat(&mut world, &client(id), "shop", member(5)));
    world.reboot();
    let mut pull = |version| {
        let selection = Selection::Subscribed { version };
        let pull = Pull { group: "shop".to_owned(), selection, ..pull_of(queue("a", 0), 0) };
        world.call(ReadCall::Pull, pull).map(|pulled| seen(pulled.found).unwrap().len())
    };
    assert_eq!((pull(5), pull(6)), (Ok(1), Err(Refusal::StaleSubscription)));
    world.run_for("39s");
    heartbeat(&mut world, &client(1), "shop", member(5));
    assert_eq!(members(&mut world), ["c1", "c2"]);
    world.run_for("3s");
    assert_eq!(members(&mut world), ["c1"]);
}

#[test]
fn a_group_with_no_offset_starts_where_it_cannot_miss_its_own_messages() {
    let mut world = World::new(Settings { retention_ms: 10_000, keep_unread: false, ..settings() });
    heartbeat(&mut world, &client(1), "older", member(1));
    world.send("a", 0..5, Delay::None);
    heartbeat(&mut world, &client(2), "newer", member(1));
    heartbeat(&mut world, &client(3), "timed", ConsumerInfo { starts_at_time: true, ..member(1) });
    let starts = |world: &mut World| ["older", "newer", "timed"].map(|group| resume(world, group));
    assert_eq!(starts(&mut world), [Some(0), Some(0), None]);
    world.run_for("25s");
    world.send("a", 5..6, Delay::None);
    assert_eq!(starts(&mut world), [Some(5), None, None]);
}

#[test]
fn a_pull_reports_progress_without_waiting_for_it_to_be_written() {
    let mut world = World::new(settings());
    world.send("a", 0..5, Delay::None);
    let pull = Pull { commit: Some(3), ..pull_of(queue("a", 0), 3) };
    assert!(world.submit(ReadCall::Pull, pull).try_recv().is_ok());
    assert_eq!(resume(&mut world, "reader"), Some(3));
    world.run_for("200ms");
    world.reboot();
    assert_eq!(resume(&mut world, "reader"), Some(3));
}

#[test]
fn a_held_pull_sleeps_through_other_tags_and_times_out_past_them() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    let selection = Selection::Given(Filter::parse("TAG", " paid || shipped ").unwrap());
    let pull = Pull { hold: time("15s"), selection, ..pull_of(queue("a", 0), 1) };
    let mut held = world.submit(ReadCall::Pull, pull);
    world.send("a", 1..4, Delay::None);
    world.run_for("14999ms");
    assert!(held.try_recv().is_err());
    world.run_for("1ms");
    assert!(matches!(held.try_recv().unwrap().unwrap().found, Found::NothingBefore(4)));
}

#[test]
fn offsets_are_found_by_time_across_checkpoints() {
    let mut world = World::new(settings());
    let start = world.now_ms();
    for second in 0..100 {
        world.send("a", second * 10..second * 10 + 10, Delay::None);
        world.run_for("1s");
    }
    let reader = world
        .call(ReadCall::Queue, QueueRange { queue: queue("a", 0), offsets: 0..u64::MAX })
        .unwrap();
    assert!(reader.in_memory().is_none());
    for second in 0..=100 {
        let found = reader.first_at_time(start + second * 1000 - 999, u64::MAX).unwrap();
        assert_eq!(found, (second < 100).then_some(second * 10));
    }
}

#[test]
fn a_held_pull_follows_a_change_of_subscription() {
    let (mut world, session) = (World::new(settings()), client(1));
    world.send("a", 0..1, Delay::None);
    let mut only_paid = member(1);
    only_paid.subscriptions[0].expression = "paid".to_owned();
    heartbeat(&mut world, &session, "reader", only_paid);
    let selection = Selection::Subscribed { version: 1 };
    let pull = Pull { session: 1, hold: time("15s"), selection, ..pull_of(queue("a", 0), 1) };
    let mut held = world.submit(ReadCall::Pull, pull);
    heartbeat(&mut world, &session, "reader", member(2));
    world.send("a", 1..2, Delay::None);
    assert_eq!(seen(held.try_recv().unwrap().unwrap().found).unwrap()[0].number, 1);
}

#[test]
fn a_search_by_time_skips_nothing_after_the_clock_stepped_back() {
    let mut world = World::new(settings());
    let start = world.now_ms();
    world.send("a", 0..1, Delay::None);
    world.step_wall_clock(-60_000);
    world.send("a", 1..10, Delay::None);
    let reader = world
        .call(ReadCall::Queue, QueueRange { queue: queue("a", 0), offsets: 0..u64::MAX })
        .unwrap();
    assert_eq!(reader.first_at_time(start, world.now_ms() + 60_000).unwrap(), Some(0));
}
