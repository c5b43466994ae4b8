//! Founding a group, joining it, leaving it, and returning to it without a usable log.

use serde_json::json;
use tminus_engine::api::{Answer, Delay, ReadCall};
use tminus_engine::engine::Fatal;
use tminus_engine::replica::readiness::Readiness;
use tminus_engine::settings::{Flush, Settings};
use tminus_engine::transport::messages::{Envelope, PeerMessage};
use tminus_store::Store;

use super::failover::roles;
use super::shard::*;
use crate::world::*;

fn id(shard: &Shard, at: usize) -> Option<u64> {
    Some(shard.store(at)?.state().get().replica)
}

fn resize(shard: &mut Shard, from: usize, to: usize) {
    (0..from.max(to)).for_each(|at| shard.set_peers(at, peers(to, from.max(to))));
    (from..to).for_each(|at| shard.start(at));
}

/// Enough traffic, for long enough, that retention deletes the log's start.
fn churn(shard: &mut Shard, through: usize) {
    for _ in 0..40 {
        shard.store_all(through, 20, Delay::None);
        shard.run_for("200ms");
    }
}

fn regroup(shard: &mut Shard, at: usize) -> Answer<()> {
    let request = Envelope { group: 0, replica: 0, message: PeerMessage::Regroup };
    shard.with_engine(at, |engine| engine.receive(&"command".into(), request));
    shard.run_until("1s", "it answers", |shard| !shard.outside.is_empty());
    let PeerMessage::Regrouped(answer) = shard.outside.remove(0).message else { panic!() };
    answer
}

#[test]
fn a_group_is_founded_only_once_every_peer_has_said_that_it_is_empty() {
    let mut shard = Shard::off(settings(), 3, 0);
    (0..2).for_each(|at| shard.start(at));
    shard.run_for("30s");
    assert!(
        (0..2)
            .all(|at| shard.store(at).is_none() && shard.readiness(at).reason().contains("empty"))
    );
    shard.start(2);
    shard.run_until("2s", "the founder is ready", |shard| shard.readiness(0) == Readiness::Ready);
    assert!(shard.books.members.iter().filter(|member| member.voter).count() >= 2);
    shard.await_members(3);
}

#[test]
fn an_emptied_first_replica_founds_nothing_and_votes_for_nobody() {
    let mut shard = Shard::new(settings(), 3);
    shard.store_all(0, 5, Delay::AfterMs(20_000));
    // Only the first and the second have this.
    shard.kill(2);
    shard.run_for("500ms");
    shard.store_all(0, 5, Delay::AfterMs(20_000));
    shard.wipe(0);
    shard.kill(1);
    [0, 2].iter().for_each(|at| shard.start(*at));
    shard.run_for("30s");
    assert!(shard.store(0).is_none() && shard.leader().is_none());
    shard.start(1);
    shard.close_books(3);
    assert_eq!(shard.books.queues[0], Vec::from_iter(0..10));
}

#[test]
fn the_group_grows_and_shrinks_under_load_with_no_failed_send() {
    let mut shard = Shard::new(Settings { retention_ms: 2000, ..settings() }, 1);
    shard.store_all(0, 10, Delay::AfterMs(100_000));
    churn(&mut shard, 0);
    for (from, to) in [(1, 3), (3, 5), (5, 3), (3, 1), (1, 3)] {
        // So that the leader is among those that must go.
        if to == 1 && shard.leader() == Some(0) {
            shard.kill(0);
            shard.run_for("300ms");
            shard.start(0);
        }
        shard.run_for("2s");
        resize(&mut shard, from, to);
        let start = shard.now;
        while !shard.has_members(to) {
            assert!(shard.now < start + time("20s"), "{}", shard.describe());
            let serving = Vec::from_iter((0..MACHINES).filter(|at| shard.readiness(*at).serves()));
            for at in serving {
                shard.send(at, 1, &[Delay::AfterMs(300)]);
            }
            shard.run_for("50ms");
        }
        assert!((to..from).all(|at| !shard.readiness(at).serves()), "it left with clients");
        (to..from).for_each(|at| shard.kill(at));
        (0..to).for_each(|at| shard.set_peers(at, peers(to, to)));
    }
    shard.close_books(3);
    assert!(shard.books.refused.is_empty() && shard.books.in_doubt.is_empty());
}

#[test]
fn a_power_cut_just_after_any_change_of_members_is_survived() {
    for seed in 0..24 * seeds() {
        let (from, to) = [(1, 3), (3, 1), (5, 3)][seed as usize % 3];
        let mut shard = Shard::new(Settings { retention_ms: 1000, ..settings() }, from);
        shard.rng = fastrand::Rng::with_seed(seed);
        shard.store_all(0, 100, Delay::None);
        shard.run_for("4s");
        assert!(shard.store(0).unwrap().start().index > 0, "newcomers start from a cut");
        resize(&mut shard, from, to);
        // Nothing else is written, so each new entry is a change.
        let end = |shard: &Shard| shard.status(0).unwrap().log_end.index;
        let last = end(&shard) + shard.rng.u64(1..=if from < to { 4 } else { 2 });
        while end(&shard) < last {
            shard.run(time("1ms") / 2);
        }
        let pause = time("1ms") * shard.rng.u32(..30) / 10;
        shard.run(pause);
        let all = from.max(to);
        (0..all).for_each(|at| shard.cut_power(at));
        (0..all).for_each(|at| shard.start(at));
        shard.close_books(to);
    }
}

#[test]
fn a_newcomer_with_a_small_volume_costs_no_data_and_votes_once_it_has_grown() {
    let when_full = tminus_engine::settings::WhenFull::DeleteOldest;
    let mut shard = Shard::new(Settings { when_full, ..settings() }, 1);
    (0..20).for_each(|_| _ = shard.store_all(0, 100, Delay::None));
    let used = shard.store(0).unwrap().used_bytes().total();
    (1..3).for_each(|at| shard.machines[at].disk.set_capacity(used + used / 10));
    resize(&mut shard, 1, 3);
    shard.run_for("10s");
    shard.store_all(0, 1, Delay::None);
    assert_eq!(shard.call(0, ReadCall::Bounds, queue("a", 0)), Ok(0..2001));
    assert_eq!(shard.books.members.iter().filter(|member| member.voter).count(), 1);
    (1..3).for_each(|at| shard.machines[at].disk.set_capacity(1 << 40));
    shard.close_books(3);
}

#[test]
fn two_damaged_followers_are_replaced_one_after_the_other() {
    let mut shard = Shard::new(settings(), 3);
    shard.run_for("2s");
    let old = [1, 2].map(|at| id(&shard, at));
    for at in [1, 2] {
        shard.with_engine(at, |engine| {
            engine.found_damage(engine.store().unwrap().start().offset);
            Ok(())
        });
    }
    shard.run_until("5s", "both have new copies", |shard| {
        assert!(shard.books.members.iter().filter(|member| member.voter).count() >= 2);
        shard.has_members(3) && !old.contains(&id(shard, 1)) && !old.contains(&id(shard, 2))
    });
}

#[test]
fn a_member_that_is_only_missing_from_the_list_stays() {
    let mut shard = Shard::new(settings(), 3);
    (0..3).for_each(|at| shard.set_peers(at, format!("{}", address(at)).parse().unwrap()));
    shard.run_for("30s");
    assert!(shard.has_members(3));
}

#[test]
fn no_member_is_removed_while_the_rest_could_not_go_on_without_it() {
    let mut shard = Shard::new(settings(), 3);
    shard.kill(0);
    shard.run_for("2s");
    resize(&mut shard, 3, 1);
    shard.run_for("30s");
    assert_eq!(shard.books.members.len(), 3);
    shard.store_all(1, 1, Delay::None);
    shard.start(0);
    shard.close_books(1);
}

#[test]
fn a_replica_behind_retention_starts_from_the_cut_and_votes_before_it_is_whole_only_as_a_last_resort()
 {
    let mut shard = Shard::new(Settings { retention_ms: 2000, ..settings() }, 3);
    let [leader, late, other] = roles(&shard);
    shard.store_all(leader, 10, Delay::AfterMs(60_000));
    let old = id(&shard, late);
    shard.kill(late);
    churn(&mut shard, leader);
    shard.start(late);
    while shard.store(late).is_none_or(Store::is_complete) {
        shard.run(time("1ms") / 20);
    }
    shard.isolate(&[leader]);
    shard.run_for("4900ms");
    assert!(!shard.status(other).unwrap().leads && !shard.readiness(late).serves());
    shard.run_until("2s", "it votes at last", |shard| shard.leader() == Some(other));
    shard.blocked.clear();
    shard.close_books(3);
    assert!(id(&shard, late) == old && shard.books.restarts_at_cut > 0);
}

#[test]
fn a_leader_that_finds_a_waiting_message_damaged_lets_another_deliver_it() {
    let mut shard = Shard::new(settings(), 3);
    let leader = roles(&shard)[0];
    shard.store_all(leader, 3, Delay::AfterMs(5000));
    let (old, offset) = (id(&shard, leader), shard.books.acknowledged[&1].id + 40);
    shard.damage(leader, offset);
    shard.run_for("5100ms");
    assert_eq!(shard.books.delivered.len(), 3);
    shard.run_until("5s", "it has a new copy", |shard| {
        shard.has_members(3) && id(shard, leader) != old
    });
}

#[test]
fn three_logs_damaged_in_different_places_make_each_other_whole() {
    let mut shard = Shard::new(settings(), 3);
    for _ in 0..30 {
        shard.store_all(0, 10, Delay::AfterMs(60_000));
    }
    // A restart empties the memory that followers would otherwise be served from.
    shard.run_for("2s");
    for at in 0..3 {
        shard.terminate(at);
        shard.run_until("6s", "it has exited", |shard| !shard.is_running(at));
        shard.start(at);
        shard.await_members(3);
    }
    for at in 0..3 {
        shard.damage(at, shard.books.acknowledged[&(50 + 100 * at as u64)].id + 40);
    }
    shard.close_books(3);
    assert_eq!(shard.books.delivered.len(), 300);
}

#[test]
fn a_log_found_damaged_at_the_start_is_kept_until_a_leader_replaces_it() {
    let mut shard = Shard::new(settings(), 3);
    shard.store_all(0, 10, Delay::AfterMs(60_000));
    shard.run_for("3s");
    shard.damage(1, shard.books.acknowledged[&5].id + 40);
    (0..3).for_each(|at| shard.kill(at));
    let before = shard.machines[1].disk.used_bytes();
    (0..2).for_each(|at| shard.start(at));
    shard.run_for("20s");
    assert!(shard.readiness(1).reason().contains("damaged"));
    assert!(shard.machines[1].disk.used_bytes() >= before && shard.leader().is_none());
    shard.start(2);
    shard.close_books(3);
    assert!(shard.status(1).unwrap().problems[0].message.contains("has been given a new copy"));
}

#[test]
fn a_replica_whose_newest_entries_are_damaged_does_not_vote_as_if_it_never_had_them() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, damaged, behind] = roles(&shard);
    shard.run_for("3s");
    shard.store_all(leader, 1, Delay::None);
    shard.run_for("10ms");
    shard.kill(behind);
    let number = shard.store_all(leader, 1, Delay::AfterMs(5000)).start;
    let offset = shard.books.acknowledged[&number].id + 40;
    assert!(shard.store(damaged).unwrap().state().get().synced < offset);
    shard.damage(damaged, offset);
    [leader, damaged].into_iter().for_each(|at| shard.kill(at));
    [damaged, behind].into_iter().for_each(|at| shard.start(at));
    shard.run_for("20s");
    assert_eq!(shard.leader(), None);
    shard.start(leader);
    shard.close_books(3);
}

#[test]
fn a_survivor_regroups_with_what_comes_before_damage_at_its_end() {
    let mut shard = Shard::new(settings(), 3);
    shard.run_for("3s");
    let kept = shard.store_all(0, 1, Delay::AfterMs(60_000)).start;
    shard.run_for("10ms");
    let lost = shard.store_all(0, 1, Delay::AfterMs(60_000)).start;
    shard.damage(0, shard.books.acknowledged[&lost].id + 40);
    (0..3).for_each(|at| shard.kill(at));
    shard.machines[0].is_audited = false;
    shard.start(0);
    assert!(regroup(&mut shard, 0).unwrap_err().to_string().contains("within the last 5 s"));
    shard.run_for("5s");
    assert!(shard.readiness(0).reason().contains("damaged"));
    regroup(&mut shard, 0).unwrap();
    shard.run_until("1s", "it is ready", |shard| shard.readiness(0) == Readiness::Ready);
    let index = shard.store(0).unwrap().schedule_reader();
    let is_there = |number| index.by_id(shard.books.acknowledged[&number].id).unwrap().is_some();
    assert_eq!([kept, lost].map(is_there), [true, false]);
}

#[test]
fn a_replica_that_was_shown_to_lack_entries_remembers_that() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, restored, behind] = roles(&shard);
    let copy = shard.machines[restored].disk.reboot(0);
    shard.kill(behind);
    shard.store_all(leader, 10, Delay::AfterMs(5000));
    shard.kill(restored);
    shard.machines[restored].disk = copy;
    shard.start(restored);
    shard.run_until("1s", "it knows", |shard| {
        shard.readiness(restored).reason().contains("damaged")
    });
    [leader, restored].into_iter().for_each(|at| shard.kill(at));
    [restored, behind].into_iter().for_each(|at| shard.start(at));
    shard.run_for("20s");
    assert_eq!(shard.leader(), None);
    shard.start(leader);
    shard.close_books(3);
}

#[test]
fn a_new_leader_that_cannot_read_what_its_followers_lack_makes_way() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, near, far] = roles(&shard);
    shard.kill(far);
    let number = shard.store_all(leader, 1, Delay::AfterMs(60_000)).start;
    shard.store_all(leader, 1, Delay::AfterMs(60_000));
    // Only the leader gets to checkpoint that, and to have one more entry.
    shard.kill(near);
    shard.send(leader, 0, &[Delay::None]);
    shard.terminate(leader);
    shard.run_until("10s", "it has exited", |shard| !shard.is_running(leader));
    shard.start(leader);
    shard.damage(leader, shard.books.acknowledged[&number].id + 40);
    shard.start(far);
    shard
        .run_until("5s", "it is elected", |shard| shard.store(far).unwrap().state().get().term > 1);
    shard.run_for("500ms");
    shard.start(near);
    shard.close_books(3);
}

#[test]
fn a_volume_restored_from_an_old_copy_rejoins() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, follower, _] = roles(&shard);
    let (copy, old) = (shard.machines[follower].disk.reboot(0), id(&shard, follower));
    shard.store_all(leader, 10, Delay::AfterMs(5000));
    shard.run_for("100ms");
    shard.kill(follower);
    shard.machines[follower].disk = copy;
    shard.start(follower);
    shard.close_books(3);
    assert_ne!(id(&shard, follower), old);
}

#[test]
fn a_replica_with_another_groups_data_stops_and_keeps_it() {
    let mut other = Shard::off(settings(), 1, 99);
    other.start(0);
    other.await_members(1);
    other.store_all(0, 5, Delay::None);
    other.kill(0);

    let mut shard = Shard::new(settings(), 3);
    shard.kill(0);
    (shard.machines[0].disk, shard.machines[0].is_audited) =
        (other.machines[0].disk.clone(), false);
    shard.start(0);
    shard.run_until("5s", "it stops", |shard| !shard.is_running(0));
    assert!(matches!(shard.machines[0].failure, Some(Fatal::ForeignGroup(_))));
    shard.store_all(1, 1, Delay::None);

    other.machines[0].is_audited = false;
    other.start(0);
    assert_eq!(other.call(0, ReadCall::Bounds, queue("a", 0)), Ok(0..5));
}

#[test]
fn after_a_majority_is_lost_a_command_makes_the_survivor_a_new_group() {
    let mut shard = Shard::new(settings(), 3);
    shard.store_all(2, 10, Delay::AfterMs(60_000));
    assert!(regroup(&mut shard, 2).unwrap_err().to_string().contains("has a leader"));
    let returning = shard.machines[1].disk.reboot(0);
    (0..2).for_each(|at| shard.wipe(at));
    (0..2).for_each(|at| shard.start(at));
    shard.run_for("30s");
    assert!(shard.leader().is_none() && shard.store(0).is_none());
    assert!(regroup(&mut shard, 0).unwrap_err().to_string().contains("no usable log"));
    shard.books.members.clear();
    regroup(&mut shard, 2).unwrap();
    shard.close_books(3);
    assert_eq!(shard.books.queues[0], Vec::from_iter(0..10));

    shard.kill(1);
    shard.machines[1].disk = returning;
    shard.start(1);
    shard.run_for("10s");
    assert!(!shard.readiness(1).serves());
    shard.store_all(0, 1, Delay::None);
}

#[test]
fn a_replica_that_moves_with_its_data_keeps_its_place() {
    let mut shard = Shard::new(settings(), 3);
    shard.store_all(0, 10, Delay::AfterMs(5000));
    let old = id(&shard, 2);
    shard.kill(2);
    shard.machines.swap(2, 3);
    shard.machines[3].settings.address = address(3);
    for at in [0, 1, 3] {
        shard.set_peers(at, "m0:1, m1:1, m3:1".parse().unwrap());
    }
    shard.start(3);
    shard.run_until("5s", "it is ready", |shard| shard.readiness(3) == Readiness::Ready);
    assert_eq!(id(&shard, 3), old);
}

#[test]
fn asynchronous_flush_ends_when_a_second_replica_is_listed() {
    let mut shard = Shard::new(Settings { flush: Flush::Async, ..settings() }, 1);
    resize(&mut shard, 1, 3);
    shard.await_members(3);
    for _ in 0..20 {
        shard.store_all(0, 1, Delay::None);
        (0..3).for_each(|at| shard.cut_power(at));
        (0..3).for_each(|at| shard.start(at));
        shard.await_members(3);
    }
    shard.close_books(3);
}

#[test]
fn no_numbers_in_a_peers_raft_message_cause_a_panic() {
    let kinds = "Append Appended Heartbeat Alive PreVote PreVoted Vote Voted TakeOver";
    for seed in 0..20 * seeds() {
        let mut shard = Shard::new(settings(), 3);
        shard.store_all(0, 1, Delay::None);
        shard.machines.iter_mut().for_each(|machine| machine.is_audited = false);
        let (rng, state) =
            (&mut fastrand::Rng::with_seed(seed), shard.store(0).unwrap().state().get());
        let ids = [0, 1, 2].map(|at| id(&shard, at).unwrap());
        for _ in 0..200 {
            let to = rng.usize(..3);
            let near = shard.status(to).map_or(0, |status| status.log_end.term);
            let term = near + rng.u64(..2);
            let mut number = || [0, rng.u64(..12), rng.u64(..12), near, u64::MAX][rng.usize(..5)];
            let [index, log_term, commit, commit_term, entry_term] = [0; 5].map(|_| number());
            let message = json!({
                "kind": rng.choice(kinds.split(' ').collect::<Vec<_>>()), "to": ids[to], "term": term,
                "index": index, "log_term": log_term, "commit": commit, "commit_term": commit_term,
                "reject": rng.bool(), "forced": rng.bool(), "target": commit, "cut": null,
                "entries": vec![json!([entry_term, []]); rng.usize(..3)],
            });
            let (from, message) =
                (rng.usize(..3), PeerMessage::Raft(serde_json::from_value(message).unwrap()));
            let envelope = Envelope { group: state.group, replica: ids[from], message };
            shard.with_engine(to, |engine| engine.receive(&address(from), envelope));
            shard.run(time("1ms") * rng.u32(..3));
        }
        assert!(
            shard.machines.iter().all(|machine| machine.failure.is_none()),
            "{}",
            shard.describe()
        );
    }
}
