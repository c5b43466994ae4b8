//! Replicas whose disks are small, or filled by another program.

use tminus_engine::api::{Delay, LeaderCall, OffsetCommit, ReadCall};
use tminus_engine::settings::{Settings, WhenFull};

use super::failover::roles;
use super::shard::*;
use crate::world::*;

fn leave_free(shard: &Shard, at: usize, bytes: u64) {
    let disk = &shard.machines[at].disk;
    disk.set_capacity(disk.used_bytes() + bytes);
}

#[track_caller]
fn assert_refused(shard: &mut Shard, at: usize) {
    let send = send_of("a", 0, vec![new_message(0, 5000, Delay::AfterMs(1000))]);
    let refusal = shard.call(at, LeaderCall::Send, send).unwrap_err();
    assert!(refusal.to_string().contains("a majority of the replicas allows"), "{refusal}");
}

#[track_caller]
fn assert_all_kept(shard: &mut Shard, at: usize) {
    let all = 0..shard.books.queues[0].len() as u64;
    assert_eq!(shard.call(at, ReadCall::Bounds, queue("a", 0)), Ok(all));
}

/// The addresses that the leader says are short of room.
fn short_of_room(shard: &Shard) -> Vec<String> {
    let replicas = shard.status(shard.leader().unwrap()).unwrap().replicas.into_iter();
    replicas.filter(|it| it.short_of_room).map(|it| it.address).collect()
}

/// The first follower's disk is full, and the shard has grown without it.
fn outgrown(when_full: WhenFull) -> (Shard, [usize; 3]) {
    let mut shard = Shard::new(Settings { when_full, ..settings() }, 3);
    let roles @ [leader, small, _] = roles(&shard);
    shard.store_all(leader, 100, Delay::None);
    leave_free(&shard, small, 8192);
    shard.run_for("1s");
    (0..60).for_each(|_| _ = shard.store_all(leader, 100, Delay::None));
    (shard, roles)
}

/// Gives it room for half of the leader's data. Catching up takes no time here, and would fill a
/// disk of that size before the next report, so the setting stands in for one.
fn restart_with_half(shard: &mut Shard, leader: usize, small: usize) {
    shard.kill(small);
    leave_free(shard, small, 1 << 30);
    shard.machines[small].settings.size_bytes =
        shard.store(leader).unwrap().used_bytes().total() / 2;
    shard.start(small);
    shard.run_for("3s");
}

#[test]
fn sends_are_refused_when_a_majority_has_no_room() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, small @ ..] = roles(&shard);
    small.iter().for_each(|at| shard.machines[*at].disk.set_capacity(1 << 20));
    shard.run_for("300ms");
    let refusal = (0..200).find_map(|_| {
        let (numbers, send) =
            shard.books.compose(0, &[Delay::AfterMs(20_000); 20], shard.now, &mut shard.rng);
        assert_eq!(numbers.count(), 20);
        shard.call(leader, LeaderCall::Send, send).err()
    });
    assert!(refusal.unwrap().to_string().contains("a majority of the replicas allows"));
    shard.close_books(3);
    assert!(shard.books.delivered.len() > 500);
}

#[test]
fn a_quiet_shard_takes_sends_after_another_program_has_filled_one_disk() {
    for role in 0..2 {
        let mut shard = Shard::new(settings(), 3);
        let roles = roles(&shard);
        shard.store_all(roles[2], 1, Delay::None);
        leave_free(&shard, roles[role], 8192);
        shard.run_for("1s");
        assert_ne!(shard.leader(), Some(roles[role]));
        shard.store_all(roles[2], 100, Delay::None);
        leave_free(&shard, roles[role], 1 << 30);
        shard.close_books(3);
    }
}

#[test]
fn a_leader_does_not_hand_over_to_a_follower_with_a_full_disk() {
    for full in 1..3 {
        let mut shard = Shard::new(settings(), 3);
        let roles = roles(&shard);
        leave_free(&shard, roles[full], 8192);
        shard.run_for("1s");
        shard.terminate(roles[0]);
        shard.run_until("1s", "another leads", |shard| {
            shard.leader().is_some_and(|at| at != roles[0])
        });
        assert_eq!(shard.leader(), Some(roles[3 - full]));
    }
}

#[test]
fn sends_are_refused_while_the_disks_with_room_are_no_majority() {
    for (replicas, full) in [(3, 2), (4, 2), (5, 3)] {
        let mut shard = Shard::new(settings(), replicas);
        let leader = shard.leader().unwrap();
        let full = Vec::from_iter((1..=full).map(|step| (leader + step) % replicas));
        full.iter().for_each(|at| leave_free(&shard, *at, 8192));
        shard.run_for("1s");
        assert_refused(&mut shard, leader);
        leave_free(&shard, full[0], 1 << 30);
        shard.run_for("1s");
        shard.store_all(leader, 1, Delay::None);
    }
}

#[test]
fn sends_are_still_refused_once_a_firing_has_failed_on_the_full_disks() {
    let mut shard = Shard::new(settings(), 3);
    let [leader, followers @ ..] = roles(&shard);
    shard.store_all(leader, 100, Delay::AfterMs(1000));
    shard.run_for("200ms");
    followers.iter().for_each(|at| leave_free(&shard, *at, 0));
    shard.run_for("2s");
    assert!(shard.books.delivered.is_empty());
    assert_refused(&mut shard, leader);
    followers.iter().for_each(|at| leave_free(&shard, *at, 1 << 30));
    shard.close_books(3);
    assert_eq!(shard.books.delivered.len(), 100);
}

#[test]
fn a_voter_that_the_shard_has_outgrown_costs_no_sends_and_no_unread_message() {
    for when_full in [WhenFull::Refuse, WhenFull::DeleteOldest] {
        let (mut shard, [leader, small, _]) = outgrown(when_full);
        restart_with_half(&mut shard, leader, small);
        assert_all_kept(&mut shard, leader);
        shard.store_all(leader, 1, Delay::None);
        shard.close_books(3);
    }
}

#[test]
fn consumed_data_goes_early_so_that_an_outgrown_voter_fits_again() {
    let (mut shard, [leader, small, _]) = outgrown(WhenFull::Refuse);
    let commit =
        OffsetCommit { group: "shop".to_owned(), queue: queue("a", 0), offset: 6000, wait: true };
    shard.call(leader, LeaderCall::CommitOffset, commit).unwrap();
    restart_with_half(&mut shard, leader, small);
    let size = shard.machines[small].settings.size_bytes;
    let used = shard.store(small).unwrap().used_bytes();
    assert!(used.total() < size, "{used:?} of {size}");
    assert!(short_of_room(&shard).is_empty());
    shard.store_all(leader, 1, Delay::None);
    shard.close_books(3);
}

#[test]
fn an_outgrown_voter_costs_no_unread_message_while_another_restarts() {
    let (mut shard, [leader, small, other]) = outgrown(WhenFull::DeleteOldest);
    shard.kill(other);
    shard.run_for("1500ms");
    assert_refused(&mut shard, leader);
    shard.start(other);
    shard.run_for("3s");
    leave_free(&shard, small, 1 << 30);
    shard.close_books(3);
    assert_all_kept(&mut shard, leader);
}

#[test]
fn delete_oldest_keeps_the_shard_within_a_majority() {
    let mut shard = Shard::new(Settings { when_full: WhenFull::DeleteOldest, ..settings() }, 3);
    let [leader, small @ ..] = roles(&shard);
    small.iter().for_each(|at| shard.machines[*at].disk.set_capacity(2 << 20));
    for _ in 0..150 {
        shard.store_all(leader, 100, Delay::None);
        shard.run_for("100ms");
    }
    assert!(shard.store(leader).unwrap().used_bytes().total() < 2 << 20);
    shard.close_books(3);
}

#[test]
fn a_disk_that_another_program_slowly_fills_costs_no_send_and_no_unread_message() {
    for role in 0..2 {
        let settings =
            Settings { size_bytes: 4 << 20, when_full: WhenFull::DeleteOldest, ..settings() };
        let mut shard = Shard::new(settings, 3);
        let roles @ [.., sound] = roles(&shard);
        (0..20).for_each(|_| _ = shard.store_all(sound, 100, Delay::None));
        for capacity in (0..100).rev().map(|step| step * (40 << 10)) {
            shard.machines[roles[role]].disk.set_capacity(capacity);
            shard.store_all(sound, 5, Delay::None);
            shard.run_for("200ms");
        }
        assert_eq!(short_of_room(&shard), [address(roles[role]).to_string()]);
        assert_all_kept(&mut shard, sound);
        leave_free(&shard, roles[role], 1 << 30);
        shard.close_books(3);
        shard.run_for("1s");
        assert!(short_of_room(&shard).is_empty());
    }
}

#[test]
fn an_emptied_replica_catches_up_while_traffic_turns_the_disk_over() {
    let mut shard = Shard::new(Settings { size_bytes: 1 << 20, ..settings() }, 3);
    let [leader, emptied, _] = roles(&shard);
    let traffic = |shard: &mut Shard| {
        shard.store_all(leader, 50, Delay::None);
        let offset = shard.books.queues[0].len() as u64;
        let commit =
            OffsetCommit { group: "shop".to_owned(), queue: queue("a", 0), offset, wait: false };
        shard.submit(leader, LeaderCall::CommitOffset, commit);
    };
    (0..200).for_each(|_| traffic(&mut shard));
    shard.wipe(emptied);
    // Alone, the traffic makes a lap of the disk in less time than this replica takes to open a log.
    shard.machines[emptied].job_slowdown = 50;
    shard.start(emptied);
    let start = shard.now;
    while !shard.has_members(3) {
        assert!(shard.now < start + time("20s"), "{}", shard.describe());
        traffic(&mut shard);
    }
    assert!(shard.books.restarts_at_cut <= 1, "it began {} times", shard.books.restarts_at_cut);
    shard.close_books(3);
}

#[test]
fn a_new_leader_with_a_small_disk_deletes_nothing_before_it_has_heard_the_others() {
    for seed in 0..8 {
        let settings = Settings { when_full: WhenFull::DeleteOldest, ..settings() };
        let mut shard = Shard::off(settings, 3, seed);
        (0..3).for_each(|at| shard.start(at));
        shard.await_members(3);
        let [leader, small, other] = roles(&shard);
        (0..20).for_each(|_| _ = shard.store_all(leader, 100, Delay::None));
        leave_free(&shard, small, 300 << 10);
        shard.run_for("2s");
        shard.kill(leader);
        (0..4).for_each(|_| _ = shard.send(small, 0, &[Delay::None]));
        shard.start(leader);
        shard.run_for("5s");
        assert_all_kept(&mut shard, other);
    }
}
