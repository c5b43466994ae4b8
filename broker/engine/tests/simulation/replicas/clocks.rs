//! Replicas whose wall clocks are wrong. The books fail on any message that fires early by true time.

use tminus_engine::api::{Delay, LeaderCall};
use tminus_protocol::duration::DAY_MS;
use tminus_protocol::problem::ProblemKind;

use super::shard::*;
use crate::world::*;

const FOUR_DAYS_MS: i64 = 4 * DAY_MS as i64;

/// A corrected clock is right to within a message's way over the network.
fn shard_with_timers() -> Shard {
    let mut shard = Shard::new(settings(), 3);
    shard.books.skew = time("5ms");
    shard.store_all(0, 1000, Delay::AfterMs(60_000));
    shard.run_for("1s");
    shard
}

/// What the leader says of each replica's clock.
fn complaints(shard: &Shard) -> Vec<String> {
    let replicas = shard.status(shard.leader().unwrap()).unwrap().replicas;
    let problems = replicas.into_iter().flat_map(|replica| replica.problems);
    problems.filter(|it| it.kind == ProblemKind::ClockSkew).map(|it| it.message).collect()
}

#[test]
fn a_leader_whose_clock_steps_fires_nothing_early_and_hands_over() {
    for (skew_ms, said) in [(FOUR_DAYS_MS, "4d ahead of"), (-FOUR_DAYS_MS, "4d behind")] {
        let mut shard = shard_with_timers();
        let wrong = shard.leader().unwrap();
        shard.machines[wrong].skew_ms = skew_ms;
        shard.store_all(wrong, 10, Delay::AfterMs(30_000));
        shard.run_for("1s");
        assert_ne!(shard.leader(), Some(wrong));
        assert!(
            matches!(&complaints(&shard)[..], [only] if only.contains(said)),
            "{:?}",
            complaints(&shard)
        );
        shard.machines[wrong].skew_ms = 0;
        shard.run_for("1s");
        assert!(complaints(&shard).is_empty());
        shard.close_books(3);
    }
}

#[test]
fn a_replica_that_starts_with_a_wrong_clock_keeps_no_office_that_it_wins() {
    for wrong in 0..3 {
        let mut shard = shard_with_timers();
        shard.kill(wrong);
        shard.machines[wrong].skew_ms = FOUR_DAYS_MS;
        shard.start(wrong);
        for _ in 0..8 {
            shard.await_members(3);
            shard.run_for("1s");
            let leader = shard.leader().unwrap();
            assert_ne!(leader, wrong);
            shard.kill(leader);
            shard.run_for("2s");
            assert_eq!(shard.leader(), Some(3 - wrong - leader));
            shard.start(leader);
        }
        shard.close_books(3);
    }
}

#[test]
fn two_replicas_that_disagree_go_by_the_earlier_clock_and_say_so() {
    for wrong in 0..2 {
        let mut shard = shard_with_timers();
        (0..3).for_each(|at| shard.kill(at));
        shard.machines[wrong].skew_ms = FOUR_DAYS_MS;
        (0..2).for_each(|at| shard.start(at));
        shard.run_for("5s");
        assert!(shard.books.delivered.is_empty());
        assert!(
            complaints(&shard).iter().filter(|it| it.contains("goes by the earliest")).count() == 2
        );
        shard.run_for("1m");
        assert_eq!(shard.books.delivered.len(), 1000);
    }
}

/// Leaves two replicas running, of which the second has a clock that is behind.
fn split_shard(behind_ms: i64) -> Shard {
    let mut shard = shard_with_timers();
    (0..3).for_each(|at| shard.kill(at));
    shard.machines[1].skew_ms = -behind_ms;
    (0..2).for_each(|at| shard.start(at));
    shard.run_for("5s");
    shard
}

#[test]
fn while_two_clocks_disagree_a_delay_counts_from_the_later_or_is_refused() {
    let mut shard = split_shard(20_000);
    shard.store_all(0, 10, Delay::AfterMs(30_000));
    shard.start(2);
    shard.close_books(3);

    let mut shard = split_shard(FOUR_DAYS_MS);
    for delay in [Delay::None, Delay::AfterMs(30_000)] {
        let send = send_of("a", 0, vec![new_message(0, 8, delay)]);
        let refusal = shard.call(0, LeaderCall::Send, send).unwrap_err();
        assert!(refusal.to_string().contains("clocks are over a minute apart"), "{refusal}");
    }
    shard.start(2);
    shard.run_for("2s");
    shard.store_all(0, 10, Delay::AfterMs(30_000));
    shard.close_books(3);
}

#[test]
fn a_slow_network_is_not_taken_for_a_wrong_clock() {
    let mut shard = shard_with_timers();
    shard.weather = Weather { stray_percent: 20, reorders: true, ..shard.weather.clone() };
    for _ in 0..200 {
        shard.run_for("100ms");
        assert!((0..3).all(|at| shard.status(at).unwrap().clock_skew_ms == Some(0)));
    }
}
