//! Copies of a shard's folders: started beside the original, and put back into it.

use tminus_engine::api::{Delay, LeaderCall, ReadCall};
use tminus_engine::peers::Peers;
use tminus_engine::replica::readiness::Readiness;
use tminus_store::Store;

use super::shard::*;
use crate::world::*;

const ORIGINALS: [usize; 3] = [0, 1, 2];
const COPIES: [usize; 3] = [3, 4, 5];

fn queued(shard: &mut Shard, at: usize, topic: &str) -> u64 {
    shard.call(at, ReadCall::Bounds, queue(topic, 0)).map_or(0, |offsets| offsets.end)
}

fn start_copy(shard: &mut Shard, at: usize, peers: &[usize]) {
    let list = Vec::from_iter(peers.iter().map(|at| address(*at).to_string())).join(",");
    shard.machines[at].settings.peers = list.parse::<Peers>().unwrap();
    shard.machines[at].is_audited = false;
    shard.start(at);
}

#[test]
fn copies_at_new_addresses_form_a_shard_of_their_own_and_the_original_never_notices() {
    for_each_seed(10, |seed| {
        let mut shard = Shard::off(settings(), 3, seed);
        ORIGINALS.into_iter().for_each(|at| shard.start(at));
        shard.await_members(3);
        // Volumes are copied one after the other, with sends and even an election in between.
        for (original, copy) in ORIGINALS.into_iter().zip(COPIES) {
            shard.store_all(original, 5, Delay::None);
            shard.run_for("1500ms");
            shard.machines[copy].disk = shard.machines[original].disk.reboot(seed);
            if shard.rng.bool() {
                let leader = shard.leader().unwrap();
                shard.kill(leader);
                shard.start(leader);
                shard.await_members(3);
            }
        }
        // A plain copy of a busy folder can be damaged, too.
        if seed % 3 == 0 {
            shard.damage(5, shard.books.acknowledged[&14].id + 40);
            Store::discard_indexes(&shard.machines[5].disk).unwrap();
        }
        let (members, before) = (shard.books.members.clone(), shard.status(0).unwrap());
        for at in COPIES {
            start_copy(&mut shard, at, &COPIES);
            shard.run_for(["0s", "3s"][seed as usize % 2]);
        }
        shard.run_until("30s", "the copies have only each other as members", |shard| {
            let addresses = |at| {
                Vec::from_iter(shard.status(at).unwrap().replicas.into_iter().map(|it| it.address))
            };
            COPIES.iter().all(|at| {
                shard.readiness(*at) == Readiness::Ready
                    && addresses(*at) == ["m3:1", "m4:1", "m5:1"]
            })
        });
        let history = shard.status(3).unwrap().history;
        shard.kill(3);
        shard.start(3);
        for number in 0..12 {
            shard.store_all(number % 3, 1, Delay::None);
            let send = send_of("drill", 0, vec![new_message(0, 8, Delay::None)]);
            shard.run_for("300ms");
            shard.call(4, LeaderCall::Send, send).unwrap();
        }
        shard.run_for("1s");
        assert_eq!(COPIES.map(|at| queued(&mut shard, at, "drill")), [12; 3]);
        assert_eq!(
            ORIGINALS.map(|at| [queued(&mut shard, at, "a"), queued(&mut shard, at, "drill")]),
            [[27, 0]; 3]
        );
        assert!(history != before.history && shard.status(3).unwrap().history == history);
        assert_eq!(
            (&shard.books.members, shard.status(0).unwrap().log_end.term),
            (&members, before.log_end.term)
        );
    });
}

#[test]
fn one_copy_that_lists_the_originals_as_its_peers_is_not_heard() {
    let mut shard = Shard::new(settings(), 3);
    shard.run_for("2s");
    let (members, term) = (shard.books.members.clone(), shard.status(0).unwrap().log_end.term);
    shard.machines[3].disk = shard.machines[0].disk.reboot(0);
    start_copy(&mut shard, 3, &[3, 1, 2]);
    shard.run_for("20s");
    assert!(!shard.readiness(3).serves());
    assert_eq!((&shard.books.members, shard.status(0).unwrap().log_end.term), (&members, term));
    shard.store_all(1, 1, Delay::None);
}

#[test]
fn a_replica_whose_log_differs_never_serves_and_gets_a_new_copy() {
    // The twin's log ends before, with, or after the shard's, in entries of the same size or of another.
    for (twin_sends, twin_bytes) in [2, 5, 9].into_iter().flat_map(|it| [(it, 8), (it, 99)]) {
        let [mut shard, mut twin] = [(); 2].map(|()| Shard::new(settings(), 3));
        let follower = (shard.leader().unwrap() + 1) % 3;
        for (it, sends, number, bytes) in
            [(&mut shard, 5, 1, 8), (&mut twin, twin_sends, 2, twin_bytes)]
        {
            it.machines.iter_mut().for_each(|machine| machine.is_audited = false);
            for _ in 0..sends {
                let send = send_of("side", 0, vec![new_message(number, bytes, Delay::None)]);
                it.call(0, LeaderCall::Send, send).unwrap();
            }
            it.run_for("2s");
        }
        let id = |shard: &Shard| shard.store(follower).map(|store| store.state().get().replica);
        let old = id(&shard);
        assert_eq!(old, id(&twin));
        // A new leader does not know what the follower had.
        (0..3).for_each(|at| shard.kill(at));
        (0..3).filter(|at| *at != follower).for_each(|at| shard.start(at));
        shard.run_for("2s");
        shard.machines[follower].disk = twin.machines[follower].disk.reboot(0);
        shard.start(follower);
        shard.run_until("10s", "it serves a new copy", |shard| shard.readiness(follower).serves());
        assert_ne!(id(&shard), old, "{twin_sends} sends of {twin_bytes} bytes");
        shard.run_for("1s");
        let checksums = ORIGINALS.map(|at| shard.store(at).and_then(Store::checksum).unwrap());
        assert_eq!(checksums, [checksums[0]; 3]);
    }
}

#[test]
fn newcomers_get_all_that_is_sound_of_a_single_replicas_damaged_log() {
    let mut shard = Shard::new(settings(), 1);
    let numbers = shard.store_all(0, 100, Delay::None);
    shard.store_all(0, 100, Delay::AfterMs(30_000));
    shard.run_for("6s");
    shard.damage(0, shard.books.acknowledged[&numbers.start].id + 60);
    (0..3).for_each(|at| shard.set_peers(at, peers(3, 3)));
    (1..3).for_each(|at| shard.start(at));
    shard.run_until("10s", "the newcomers vote", |shard| shard.has_members(3));
    shard.close_books(3);
}
