//! Disks that fail, fill up or flip bits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tminus_engine::api::{Delay, LeaderCall, Pull, ReadCall, Refusal};
use tminus_engine::engine::Fatal;
use tminus_store::disk::{Disk, SimDisk};
use tminus_store::{Error, Store, verify};

use crate::world::*;

pub const FIRST_FILE: &str = "commitlog/00000000000000000000";

pub fn flip(world: &World, path: &str, at: u64) {
    let file = world.disk.open(path).unwrap();
    file.write(at, &[file.read(at, 1).unwrap()[0] ^ 1]).unwrap();
    file.sync().unwrap();
}

#[test]
fn messages_due_while_writes_fail_arrive_once_they_work() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    world.send("a", 1..2000, Delay::Level(2));
    world.run_for("4s");
    world.disk.fail_writes(true);
    world.run_for("31s");
    let refusal = world.try_send("a", new_message(0, 8, Delay::None)).unwrap_err();
    assert!(
        matches!(&refusal, Refusal::Unavailable(why) if why.contains("writes are failing")),
        "{refusal}"
    );
    assert_eq!(world.numbers("a"), [0]);
    world.disk.fail_writes(false);
    world.run_for("1s");
    world.reboot();
    assert_eq!(world.numbers("a"), Vec::from_iter(0..2000));
}

#[test]
fn a_write_cut_short_by_another_programs_files_is_finished_later() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    world.disk.set_capacity(world.disk.used_bytes() + 500);
    let send = send_of("a", 0, vec![new_message(1, 5000, Delay::None)]);
    let mut caught = world.submit(LeaderCall::Send, send);
    world.run_for("70s");
    assert!(caught.try_recv().is_err());
    assert!(world.try_send("a", new_message(9, 8, Delay::None)).is_err());
    world.disk.set_capacity(1 << 30);
    world.run_for("1s");
    caught.try_recv().unwrap().unwrap();
    world.send("a", 2..3, Delay::None);
    world.reboot();
    assert_eq!(world.numbers("a"), [0, 1, 2]);
}

#[test]
fn a_failed_sync_stops_the_broker_and_acknowledges_nothing() {
    let mut world = World::new(settings());
    world.settle();
    world.disk.fail_syncs(true);
    let send = send_of("a", 0, vec![new_message(0, 8, Delay::None)]);
    let mut pending = world.submit(LeaderCall::Send, send);
    assert!(matches!(world.step(), Err(Fatal::Store(Error::Sync { .. }))));
    assert!(pending.try_recv().is_err());
}

#[test]
fn a_restart_after_a_failed_sync_puts_on_the_disk_what_only_the_page_cache_had() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    world.disk.fail_syncs(true);
    let send = send_of("a", 0, vec![new_message(1, 8, Delay::None)]);
    world.submit(LeaderCall::Send, send);
    world.step().unwrap_err();
    world.disk.fail_syncs(false);
    world.start().unwrap();
    world.send("a", 2..202, Delay::None);
    world.reboot();
    assert_eq!(world.numbers("a"), Vec::from_iter(0..202));
}

#[test]
fn a_vote_whose_sync_failed_is_on_the_disk_once_a_restart_has_read_it() {
    let mut world = World::new(settings());
    world.disk.fail_syncs(true);
    world.store().state().update(|state| state.term = 77).unwrap_err();
    world.disk.fail_syncs(false);
    let term =
        |disk: SimDisk| Store::open(Arc::new(disk), settings().store).unwrap().0.state().get().term;
    assert_eq!(term(world.disk.clone()), 77);
    assert_eq!(term(world.disk.reboot(0)), 77);
    world.reboot();
}

#[test]
fn damage_before_the_synced_offset_is_reported_and_never_cut() {
    let mut world = World::new(settings());
    let sent = world.send("a", 0..3, Delay::None);
    world.run_for("2s");
    flip(&world, FIRST_FILE, sent[1].id + 100);
    let used = world.disk.used_bytes();
    assert!(
        matches!(world.start(), Err(Fatal::Store(Error::Damaged { offset, .. })) if offset < sent[1].id)
    );
    assert_eq!(world.disk.used_bytes(), used);
    flip(&world, FIRST_FILE, sent[1].id + 100);
    world.start().unwrap();
    assert_eq!(world.numbers("a"), [0, 1, 2]);
}

#[test]
fn damage_in_what_was_acknowledged_a_moment_before_a_crash_is_not_cut_as_a_tear() {
    let mut world = World::new(settings());
    let id = world.send("a", 0..1, Delay::None)[0].id;
    world.send("a", 1..3, Delay::None);
    assert!(world.store().state().get().synced < id);
    flip(&world, FIRST_FILE, id + 100);
    assert!(matches!(world.start(), Err(Fatal::Store(Error::Damaged { .. }))));
    assert_eq!(
        verify::log(&(Arc::new(world.disk.clone()) as _), |_, _| {}).unwrap().damage.len(),
        1
    );
}

#[test]
fn a_damaged_message_is_never_served() {
    let mut world = World::new(settings());
    let sent = world.send("a", 0..3, Delay::None);
    flip(&world, FIRST_FILE, sent[1].id + 150);
    let mut pull =
        |offset| seen(world.call(ReadCall::Pull, pull_of(queue("a", 0), offset)).unwrap().found);
    assert_eq!(pull(0).unwrap().len(), 1);
    assert!(matches!(pull(1), Err(Error::Damaged { offset, .. }) if offset == sent[1].id));
    assert_eq!(pull(2).unwrap()[0].number, 2);
}

#[test]
fn a_damaged_waiting_message_is_counted_and_blocks_nothing() {
    let mut world = World::new(settings());
    let sent = world.send("a", 0..3, Delay::Level(1));
    flip(&world, FIRST_FILE, sent[1].id + 150);
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [0, 2]);
    assert_eq!((world.pending(), world.status().metrics.undeliverable.load(Relaxed)), (0, 1));
}

#[test]
fn the_state_file_survives_damage_to_either_copy_but_its_loss_is_refused() {
    let mut world = World::new(settings());
    world.send("a", 0..1, Delay::None);
    for at in [30, 4096 + 30, 30] {
        flip(&world, "commitlog/state", at);
        world.start().unwrap();
        assert_eq!(world.numbers("a"), [0]);
    }
    world.disk.remove("commitlog/state").unwrap();
    assert!(matches!(world.start(), Err(Fatal::Store(Error::State(_)))));
}

#[test]
fn a_mislaid_log_file_stops_the_start_and_costs_no_message() {
    let mut world = World::new(settings());
    (0..6).for_each(|batch| drop(world.send("a", batch * 100..batch * 100 + 100, Delay::Level(5))));
    world.run_for("2s");
    world.disk.rename(FIRST_FILE, "elsewhere/file").unwrap();
    assert!(matches!(world.start(), Err(Fatal::Store(Error::Damaged { offset: 0, .. }))));
    world.disk.rename("elsewhere/file", FIRST_FILE).unwrap();
    world.start().unwrap();
    world.run_for("1m");
    assert_eq!(world.numbers("a"), Vec::from_iter(0..600));
}

#[test]
fn failing_checkpoints_refuse_sends_and_do_not_hold_up_a_stop() {
    let mut world = World::new(settings());
    world.send("b", 0..1, Delay::None);
    world.commit("reader", "b", 0);
    world.disk.fail_flushes(true);
    let mut count = 0;
    let refusal = loop {
        match world.try_send("a", new_message(count, 1000, Delay::None)) {
            Ok(_) => count += 1,
            Err(refusal) => break refusal,
        }
    };
    assert!(refusal.to_string().contains("flushes are failing"), "{refusal}");
    let pull = Pull { commit: Some(1), ..pull_of(queue("b", 0), 1) };
    world.call(ReadCall::Pull, pull).unwrap();
    world.engine().begin_stop();
    world.settle();
    assert!(world.engine().may_exit());
    world.reboot();
    assert_eq!(world.numbers("a"), Vec::from_iter(0..count));
}

#[test]
fn sends_get_a_busy_answer_while_a_sync_never_ends() {
    let mut world = World::new(settings());
    let is_busy = (0..20).any(|number| {
        let send = send_of("a", 0, vec![new_message(number, 4 << 20, Delay::None)]);
        let mut pending = world.submit(LeaderCall::Send, send);
        world.turn().unwrap();
        matches!(pending.try_recv(), Ok(Err(Refusal::Busy(_))))
    });
    assert!(is_busy);
}

#[test]
fn an_unreadable_waiting_message_blocks_nothing_and_is_given_up_only_after_ten_minutes() {
    let mut world = World::new(settings());
    let sent =
        [world.send("a", 0..3, Delay::Level(1)), world.send("a", 3..5, Delay::Level(14))].concat();
    world.reboot();
    world.disk.fail_reads_at(Some(sent[1].id));
    world.run_for("1s");
    assert_eq!(world.numbers("a"), [0, 2]);
    world.run_for("9m");
    world.disk.fail_reads_at(Some(sent[3].id));
    world.run_for("10m");
    assert_eq!((world.numbers("a"), world.pending()), (vec![0, 2, 1, 4], 1));
    world.run_for("2m");
    assert_eq!((world.pending(), world.status().metrics.undeliverable.load(Relaxed)), (0, 1));
}
