//! Schedules, pauses and fire rates on replicated shards.

use std::collections::BTreeMap;

use tminus_engine::api::{AdminOp, Delay, LeaderCall};
use tminus_engine::firing::RateShares;
use tminus_engine::settings::Settings;
use tminus_protocol::duration::DAY_MS;
use tminus_protocol::firing::TopicFiring;
use tminus_protocol::properties::{self, EVERY, FIRED_NAME, IF_MISSED};
use tminus_protocol::schedule;
use tminus_store::metadata::Metadata;
use tminus_store::{ENTRY_HEADER_BYTES, Record};

use super::books::UNBOOKED;
use super::fleet::*;
use super::moves::{change_lists, fault};
use super::shard::{EPOCH, Shard};
use crate::recurrence::declaration;
use crate::world::*;

const SCHEDULES: u64 = 12;

/// Visits every record that a shard has committed.
fn for_each_record(fleet: &Fleet, at: usize, mut visit: impl FnMut(Record)) {
    for entry in fleet.state.borrow().shards[at].books.entries_from(0) {
        let (mut offset, mut rest) = (entry.offset + ENTRY_HEADER_BYTES, &entry.records[..]);
        while !rest.is_empty() {
            let size = u32::from_be_bytes(rest[4..8].try_into().unwrap());
            visit(Record::decode(offset, rest.split_off(..size as usize).unwrap()).unwrap());
            offset += u64::from(size);
        }
    }
}

fn run_for(fleet: &Fleet, ms: u64) {
    (0..ms / 2).for_each(|_| fleet.tick());
}

async fn declare(fleet: Fleet, name: String) {
    let mut send =
        declaration(&name, fleet.roll(u64::MAX), UNBOOKED, &[(EVERY, "1s"), (IF_MISSED, "all")]);
    properties::add(&mut send.messages[0].properties, "version", &fleet.roll(3).to_string());
    fleet.call_owner(&name, LeaderCall::SendNamed, send).await.unwrap();
}

async fn set_firing(fleet: Fleet, at: usize, firing: TopicFiring) {
    let op = AdminOp::TopicFiring(TopicFiring { topic: "a".into(), ..firing });
    while fleet.call(at, LeaderCall::Admin, op.clone()).await.is_err() {}
}

fn pause(is_on: bool) -> TopicFiring {
    TopicFiring { paused: Some(is_on), ..Default::default() }
}

#[test]
fn each_occurrence_comes_once_through_failovers_wrong_clocks_moves_pauses_and_replacements() {
    for_each_seed(6, |seed| {
        let fleet = Fleet::new(Settings { retention_ms: 1000, ..settings() }, seed);
        (0..SCHEDULES).for_each(|name| fleet.spawn(declare(fleet.clone(), name.to_string())));
        run_for(&fleet, 200);
        let start_ms = fleet.now_ms();
        fleet.state.borrow_mut().is_stormy = true;
        for now_ms in (0..20_000).step_by(2) {
            if now_ms % 4000 == 1000 {
                change_lists(&fleet, SHARDS, 1 + fleet.roll(SHARDS as u64) as usize);
            }
            let at = fleet.roll(SHARDS as u64) as usize;
            match fleet.roll(2000) {
                0..30 => fleet.spawn(declare(fleet.clone(), fleet.roll(SCHEDULES).to_string())),
                30..34 => fleet.spawn(fault(fleet.clone())),
                34..36 => fleet.spawn(set_firing(fleet.clone(), at, pause(fleet.roll(3) == 0))),
                36 => {
                    let skew_ms = (fleet.roll(2) * 4 * DAY_MS) as i64;
                    fleet.state.borrow_mut().shards[at].machines[0].skew_ms = skew_ms;
                }
                _ => {}
            }
            fleet.tick();
        }
        fleet.state.borrow_mut().is_stormy = false;
        fleet.state.borrow_mut().shards.iter_mut().for_each(|shard| shard.machines[0].skew_ms = 0);
        run_for(&fleet, 6000);
        (0..SHARDS).for_each(|at| fleet.spawn(set_firing(fleet.clone(), at, pause(false))));
        run_for(&fleet, 4000);
        fleet.stop();

        let mut runs = BTreeMap::<String, Vec<u64>>::new();
        let mut shards_that_fired = 0;
        for at in 0..SHARDS {
            let (mut is_paused, mut has_fired) = (false, false);
            for_each_record(&fleet, at, |record| match record {
                Record::Metadata(Metadata::Topic(topic)) if topic.name == "a" => {
                    is_paused = topic.settings.firing.pause.is_on
                }
                Record::Message { message, .. }
                    if let Some(name) = properties::get(message.properties, FIRED_NAME) =>
                {
                    let scheduled_ms = schedule::scheduled_ms(message.properties).unwrap();
                    assert!(!is_paused && scheduled_ms <= message.store_ms);
                    runs.entry(name.to_owned()).or_default().push(scheduled_ms);
                    has_fired = true;
                }
                _ => {}
            });
            shards_that_fired += usize::from(has_fired);
        }
        assert!(runs.len() as u64 == SCHEDULES && shards_that_fired > 0);
        for (name, mut times) in runs {
            times.sort_unstable();
            assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 1000), "{name}: {times:?}");
            let last_ms = times[times.len() - 1];
            assert!(
                times[0] <= start_ms + 1000 && (last_ms..last_ms + 1100).contains(&fleet.now_ms()),
                "{name}: {times:?}"
            );
        }
    });
}

/// The steps of `Shards::keep_sharing_rates`, which needs a runtime.
async fn keep_sharing(fleet: Fleet, own: usize) {
    loop {
        if let Ok(demands) = fleet.call(own, LeaderCall::RateDemands, ()).await {
            let mut others = Vec::new();
            for other in (0..SHARDS).filter(|other| *other != own) {
                others.push(fleet.call(other, LeaderCall::RateDemands, ()).await.ok());
            }
            drop(
                fleet
                    .call(own, LeaderCall::ShareRates, RateShares::divide(&demands, &others))
                    .await,
            );
        }
        fleet.sleep_ms(200).await;
    }
}

#[test]
fn three_shards_share_one_rate_however_their_messages_lie_and_through_a_failover() {
    for counts in [[2000, 2000, 2000], [6000, 0, 0], [4000, 1500, 500]] {
        let fleet = Fleet::new(settings(), 0);
        let due_ms = fleet.now_ms() + 2000;
        for (at, count) in counts.into_iter().enumerate() {
            fleet.spawn(keep_sharing(fleet.clone(), at));
            fleet.spawn(set_firing(
                fleet.clone(),
                at,
                TopicFiring { fire_rate: Some(500), ..Default::default() },
            ));
            let send = send_of("a", 1, vec![new_message(UNBOOKED, 8, Delay::AtMs(due_ms)); count]);
            let own = fleet.clone();
            fleet.spawn(async move {
                assert_eq!(own.call(at, LeaderCall::Send, send).await.is_ok(), count > 0)
            });
        }
        run_for(&fleet, 10_000);
        let mut state = fleet.state.borrow_mut();
        let leader = state.shards[0].leader().unwrap();
        state.shards[0].kill(leader);
        drop(state);
        run_for(&fleet, 8000);
        fleet.stop();
        let mut per_second = [0; 16];
        for at in 0..SHARDS {
            for_each_record(&fleet, at, |record| {
                if let Record::Message { message, ends: Some(_), .. } = record {
                    per_second[((message.store_ms - due_ms) / 1000) as usize] += 1;
                }
            });
        }
        // The others take up to half a second to borrow the share of a shard that has run out of messages.
        let mean = per_second[..8].iter().sum::<usize>() / 8;
        let is_kept = (450..=510).contains(&mean) && per_second.iter().all(|count| *count <= 550);
        assert!(is_kept && per_second.iter().sum::<usize>() == 6000, "{counts:?}: {per_second:?}");
    }
}

#[test]
fn a_replica_that_was_started_held_under_a_running_leader_holds_nothing_at_a_later_failover() {
    let mut shard = Shard::new(settings(), 3);
    let leader = shard.leader().unwrap();
    for at in (0..3).filter(|at| *at != leader) {
        shard.kill(at);
        shard.machines[at].settings.started_held_ms = Some((EPOCH + shard.now).as_millis() as u64);
        shard.start(at);
        shard.run_for("3s");
    }
    shard.run_for("12s");
    shard.kill(leader);
    shard.run_for("5s");
    assert!(!shard.store(shard.leader().unwrap()).unwrap().catalog().shard().hold.is_on);
}
