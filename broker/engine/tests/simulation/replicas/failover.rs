//! What clients see when a leader goes.

use std::sync::Arc;

use tminus_engine::api::{
    Action, ClientRequest, Consumer, Delay, Heartbeat, LeaderCall, Lock, OffsetCommit, OffsetQuery,
    Pull, Pulled, ReadCall, Refusal, Request, Selection, Session, SessionCall,
};
use tminus_engine::replica::readiness::Readiness;
use tminus_engine::transport::messages::{Envelope, PeerMessage};

use super::shard::*;
use crate::groups::{Client, client, member};
use crate::transactions;
use crate::world::*;

/// The leader, and two followers.
pub fn roles(shard: &Shard) -> [usize; 3] {
    let leader = shard.leader().unwrap();
    [leader, (leader + 1) % 3, (leader + 2) % 3]
}

fn heartbeat(shard: &mut Shard, at: usize, session: &Arc<Client>) {
    let (client, groups) = (format!("c{}", session.id()), vec![("shop".to_owned(), member(1))]);
    let heartbeat = Heartbeat { session: session.clone(), client, groups };
    shard.call(at, SessionCall::Heartbeat, heartbeat).unwrap();
}

fn members(shard: &mut Shard, at: usize) -> Vec<String> {
    shard.call(at, ReadCall::ClientIds, "shop".to_owned()).unwrap()
}

fn consumer(client: &str) -> Consumer {
    Consumer { group: "shop".to_owned(), client: client.to_owned() }
}

fn lock(shard: &mut Shard, at: usize, client: &str, numbers: &[u32]) -> Vec<u32> {
    let queues = numbers.iter().map(|number| queue("a", *number)).collect();
    let held = shard.call(at, LeaderCall::Lock, Lock { consumer: consumer(client), queues });
    held.unwrap().iter().map(|queue| queue.number).collect()
}

fn hold_pull(shard: &mut Shard, at: usize, offset: u64) -> Pending<Pulled> {
    let pull = Pull { hold: time("30s"), ..pull_of(queue("a", 0), offset) };
    shard.submit(at, ReadCall::Pull, pull)
}

#[test]
fn a_send_is_acknowledged_only_once_a_majority_has_synced_it() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    [one, two].iter().for_each(|at| shard.machines[*at].disk.fail_writes(true));
    let number = shard.send(leader, 0, &[Delay::None]).start;
    shard.run_for("900ms");
    assert!(shard.books.acknowledged.is_empty() && shard.books.stored.is_empty());
    shard.machines[two].disk.fail_writes(false);
    shard.run_until("1s", "it is acknowledged", |shard| {
        shard.books.acknowledged.contains_key(&number)
    });
    (0..3).for_each(|at| shard.cut_power(at));
    [one, two].iter().for_each(|at| shard.start(*at));
    shard.run_until("3s", "the others serve", |shard| shard.readiness(one) == Readiness::Ready);
    assert_eq!(shard.call(one, ReadCall::Bounds, queue("a", 0)), Ok(0..1));
}

#[test]
fn a_leader_killed_halfway_through_a_release_leaves_each_message_once() {
    for has_power in [true, false] {
        let mut shard = Shard::new(settings(), 3);
        let [leader, follower, _] = roles(&shard);
        shard.send(follower, 0, &Vec::from_iter((0..1000).map(|at| Delay::AfterMs(1000 + at))));
        shard.run_until("2s", "half have fired", |shard| shard.books.delivered.len() >= 500);
        if has_power {
            shard.kill(leader)
        } else {
            shard.cut_power(leader)
        }
        let gap = shard.run_until("2s", "another leads", |shard| shard.leader().is_some());
        assert!(!has_power || gap < time("100ms"), "{gap:?}");
        shard.start(leader);
        shard.close_books(3);
        assert_eq!(shard.books.queues[0], Vec::from_iter(0..1000));
    }
}

#[test]
fn a_handover_fails_no_send_and_keeps_their_order() {
    for through in 0..3 {
        let mut shard = Shard::new(settings(), 3);
        let (leader, through) = (roles(&shard)[0], roles(&shard)[through]);
        let (mut progress, mut progress_at) = (0, shard.now);
        for step in 0..2000 {
            shard.send(through, 0, &[Delay::None]);
            if step == 500 {
                shard.terminate(leader);
                assert_eq!(shard.readiness(leader), Readiness::Leaving);
            }
            shard.run(time("1ms") / 4);
            if shard.books.acknowledged.len() > progress {
                (progress, progress_at) = (shard.books.acknowledged.len(), shard.now);
            }
            assert!(shard.now < progress_at + time("20ms"), "sends have paused");
        }
        assert_ne!(shard.leader(), Some(leader));
        shard.run_for("4500ms");
        shard.store_all(leader, 1, Delay::None);
        shard.run_until("300ms", "it has exited", |shard| !shard.is_running(leader));
        assert_eq!(shard.books.acknowledged.len(), 2001);
        assert_eq!(shard.books.queues[0], Vec::from_iter(0..2001));
    }
}

#[test]
fn a_leader_that_is_cut_off_acknowledges_nothing_and_its_parked_messages_never_fire() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, follower, _] = roles(&shard);
    shard.store_all(leader, 1, Delay::None);
    let mut held = hold_pull(&mut shard, leader, 1);
    shard.isolate(&[leader]);
    let doomed = shard.send(leader, 0, &[Delay::AfterMs(100); 50]);
    shard.run_until("2100ms", "it drops its clients", |shard| !shard.readiness(leader).serves());
    assert!(matches!(outcome(&mut held), Some(Err(Refusal::Closing))));
    assert_eq!(Vec::from_iter(shard.books.in_doubt.clone()), Vec::from_iter(doomed));
    shard.run_until("1s", "another leads", |shard| shard.leader().is_some());
    let kept = shard.store_all(follower, 50, Delay::AfterMs(2000));
    shard.blocked.clear();
    // So that it would fire whatever it still had at the positions that were cut.
    shard.await_members(3);
    while let Some(other) = shard.leader().filter(|at| *at != leader) {
        shard.kill(other);
        shard.run_for("200ms");
        shard.start(other);
        shard.await_members(3);
    }
    shard.close_books(3);
    assert_eq!(shard.books.queues[0], Vec::from_iter([0].into_iter().chain(kept)));
}

#[test]
fn with_no_leader_a_send_is_held_for_two_seconds_and_a_follower_stays_ready_for_ten() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    [leader, two].iter().for_each(|at| shard.kill(*at));
    shard.run_for("10ms");
    shard.send(one, 0, &[Delay::None]);
    let held = shard.run_until("3s", "it is refused", |shard| !shard.books.refused.is_empty());
    assert!(held >= time("2s"), "{held:?}");
    shard.run_for("7s");
    assert_eq!(shard.readiness(one), Readiness::Ready);
    shard.run_for("1s");
    assert!(shard.readiness(one).reason().contains("no leader"));
    shard.start(two);
    shard.store_all(one, 1, Delay::None);
    assert_eq!(shard.books.queues[0], [1]);
}

#[test]
fn a_pull_held_on_a_follower_outlasts_the_leader() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    shard.store_all(leader, 1, Delay::None);
    let mut held = hold_pull(&mut shard, one, 1);
    shard.kill(leader);
    shard.run_for("1ms");
    shard.store_all(two, 1, Delay::None);
    shard.run_for("5ms");
    assert_eq!(seen(outcome(&mut held).unwrap().unwrap().found).unwrap()[0].number, 1);
}

#[test]
fn a_follower_that_is_behind_catches_up_before_it_says_that_something_is_missing() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, slow, _] = roles(&shard);
    shard.machines[slow].disk.fail_writes(true);
    shard.store_all(leader, 5, Delay::None);
    let mut pulled = shard.submit(slow, ReadCall::Pull, pull_of(queue("a", 0), 3));
    let mut topic = shard.submit(slow, ReadCall::Topic, "a".to_owned());
    shard.run_for("500ms");
    assert!(outcome(&mut pulled).is_none() && outcome(&mut topic).is_none());
    shard.machines[slow].disk.fail_writes(false);
    shard.run_for("200ms");
    assert_eq!(seen(outcome(&mut pulled).unwrap().unwrap().found).unwrap().len(), 2);
    assert!(outcome(&mut topic).unwrap().unwrap().is_some());
}

#[test]
fn a_new_leader_knows_members_subscriptions_and_offsets_and_where_each_client_is() {
    let mut shard = Shard::new(settings(), 3);
    let ([leader, one, two], clients) = (roles(&shard), [1, 2, 3].map(client));
    shard.store_all(leader, 5, Delay::None);
    for (at, client) in [leader, one, two].into_iter().zip(&clients) {
        heartbeat(&mut shard, at, client);
        shard.run_for("10ms");
    }
    let commit =
        OffsetCommit { group: "shop".to_owned(), queue: queue("a", 0), offset: 3, wait: true };
    shard.call(one, LeaderCall::CommitOffset, commit).unwrap();
    shard.run_for("10ms");
    assert_eq!(clients.each_ref().map(|client| *client.notices.lock()), [3, 2, 1]);
    shard.kill(leader);
    shard.run_for("1s");

    let resume =
        OffsetQuery { group: "shop".to_owned(), queue: queue("a", 0), committed_only: true };
    assert_eq!(shard.call(two, LeaderCall::QueryOffset, resume), Ok(Some(3)));
    let selection = Selection::Subscribed { version: 1 };
    let pull = Pull { group: "shop".to_owned(), selection, ..pull_of(queue("a", 0), 3) };
    assert_eq!(seen(shard.call(two, ReadCall::Pull, pull).unwrap().found).unwrap().len(), 2);
    for (from, client) in [(one, "c3"), (two, "c2"), (one, "c2")] {
        let location =
            shard.call(from, LeaderCall::LocateConsumer, consumer(client)).unwrap().unwrap();
        let answer = shard.call(
            from,
            SessionCall::AskClient,
            ClientRequest { location, request: "you".into() },
        );
        assert_eq!(answer.unwrap(), "heard you");
    }
    shard.run_for("38s");
    assert_eq!(members(&mut shard, one), ["c1", "c2", "c3"]);
    shard.run_for("3s");
    assert_eq!(members(&mut shard, one), ["c2", "c3"]);
    assert_eq!(clients.each_ref().map(|client| *client.notices.lock()), [3, 3, 2]);
}

#[test]
fn a_member_whose_follower_died_has_forty_seconds_to_come_back() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    (1..3).for_each(|id| heartbeat(&mut shard, one, &client(id)));
    shard.kill(one);
    shard.run_for("39s");
    heartbeat(&mut shard, two, &client(2));
    assert_eq!(members(&mut shard, leader), ["c1", "c2"]);
    shard.run_for("3s");
    assert_eq!(members(&mut shard, leader), ["c2"]);
}

#[test]
fn a_new_leader_honours_each_lock_for_a_full_lease() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    shard.store_all(leader, 1, Delay::None);
    assert_eq!(lock(&mut shard, one, "c1", &[0, 0, 7]), [0]);
    assert_eq!(lock(&mut shard, two, "c2", &[0, 1]), [1]);
    shard.run_for("50s");
    let end = shard.store(leader).unwrap().applied();
    assert_eq!(lock(&mut shard, one, "c1", &[0]), [0]);
    assert_eq!(shard.store(leader).unwrap().applied(), end, "a renewal writes nothing");
    shard.kill(leader);
    shard.run_for("59s");
    assert_eq!(lock(&mut shard, two, "c2", &[0, 1]), [1]);
    shard.run_for("3s");
    assert_eq!(lock(&mut shard, two, "c2", &[0]), [0]);
    for (client, freed) in [("c1", vec![]), ("c2", vec![1])] {
        let unlock = Lock { consumer: consumer(client), queues: vec![queue("a", 1)] };
        shard.call(one, LeaderCall::Unlock, unlock).unwrap();
        assert_eq!(lock(&mut shard, one, "c1", &[0, 1]), freed);
    }
}

#[test]
fn a_new_leader_checks_a_transaction_with_a_producer_on_another_replica() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    let producers = [1, 2].map(client);
    for (at, producer) in [one, two].into_iter().zip(&producers) {
        shard
            .call(at, SessionCall::ProducerHeartbeat, transactions::announcement(producer))
            .unwrap();
    }
    let (_, send) = shard.books.compose(0, &[Delay::None], shard.now, &mut shard.rng);
    let sent = shard.call(one, LeaderCall::Send, transactions::half(send)).unwrap();
    shard.kill(leader);
    shard.run_for("37s");
    assert_eq!(producers.each_ref().map(|it| it.checks.lock().len()), [1, 1]);
    assert!(shard.books.delivered.is_empty());
    let commit = transactions::end(sent.messages[0].id, Action::Commit);
    shard.call(two, LeaderCall::TimerOp, commit).unwrap();
    shard.start(leader);
    shard.close_books(3);
    assert_eq!(shard.books.queues[0], [0]);
}

#[test]
fn a_leader_whose_disk_fails_hands_over() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, follower, _] = roles(&shard);
    shard.store_all(leader, 10, Delay::AfterMs(1000));
    shard.machines[leader].disk.fail_writes(true);
    shard.run_for("1200ms");
    assert_eq!(shard.books.queues[0], Vec::from_iter(0..10));
    shard.store_all(follower, 1, Delay::None);
}

#[test]
fn a_leader_whose_sync_never_returns_hands_over_and_turns_unready() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, follower, _] = roles(&shard);
    shard.machines[leader].hangs = true;
    shard.send(follower, 0, &[Delay::None]);
    shard.run_until("2300ms", "another leads", |shard| {
        shard.leader().is_some_and(|at| at != leader)
    });
    shard.store_all(follower, 1, Delay::None);
    shard.run_until("11s", "it is unready", |shard| !shard.readiness(leader).serves());
}

#[test]
fn a_consumer_that_goes_during_an_election_is_out_of_its_group_at_once() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, one, two] = roles(&shard);
    (1..3).for_each(|id| heartbeat(&mut shard, one, &client(id)));
    shard.kill(leader);
    shard.run_for("1ms");
    shard.call(one, SessionCall::Disconnect, 1).unwrap();
    shard.run_for("10ms");
    assert_eq!(members(&mut shard, two), ["c2"]);
}

#[test]
fn a_successor_that_cannot_write_its_first_entry_gives_way() {
    for full in 1..3 {
        let mut shard = Shard::new(settings(), 3);
        shard.run_for("1s");
        shard.machines[full].disk.set_capacity(0);
        shard.kill(0);
        shard.run_for("200ms");
        shard.start(0);
        shard.run_until("3s", "another leads", |shard| shard.leader().is_some());
        assert_ne!(shard.leader(), Some(full));
    }
}

#[test]
fn a_leader_takes_office_even_if_every_sync_takes_seconds() {
    let mut shard = Shard::new(settings(), 3);
    shard.weather.job_us = 3_000_000..3_500_000;
    shard.kill(0);
    shard.run_until("60s", "another leads", |shard| shard.leader().is_some());
}

#[test]
fn a_call_that_an_old_leader_returns_late_does_not_stop_the_relay() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, follower, other] = roles(&shard);
    let group = shard.store(leader).unwrap().state().get().group;
    // The relay's ids are its own, so take one from a call on its way.
    let mut pending = shard.submit(follower, LeaderCall::ReadBarrier, ());
    let id = loop {
        shard.run(time("1ms") / 100);
        if let Some(id) = shard.forwarded_id() {
            break id;
        }
    };
    let message = PeerMessage::Return { id, request: Request::ReadBarrier(()) };
    let envelope = Envelope { group, replica: 1, message };
    shard.with_engine(follower, |engine| engine.receive(&address(other), envelope));
    shard.store_all(follower, 1, Delay::None);
    assert!(outcome(&mut pending).unwrap().is_ok());
}

#[test]
fn firing_waits_for_a_majority_that_stores_nothing() {
    let mut shard = Shard::new(settings(), 3);
    (0..4).for_each(|_| _ = shard.store_all(0, 5000, Delay::AfterMs(2000)));
    shard.run_for("1s");
    let (stored, end) =
        (shard.store(0).unwrap().readable(), shard.status(0).unwrap().log_end.offset);
    (1..3).for_each(|at| shard.machines[at].hangs = true);
    shard.run_for("5s");
    assert!(shard.status(0).unwrap().log_end.offset - end < (stored.end - stored.start) * 2 / 3);
    (1..3).for_each(|at| shard.machines[at].hangs = false);
    shard.close_books(3);
}
