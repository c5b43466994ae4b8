//! Seeded runs with every kind of fault at once. `TMINUS_SEED` repeats one.

use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{
    Action, Consumer, Delay, LeaderCall, Lock, Pull, Pulled, Queue, ReadCall, Target, TimerOp,
};
use tminus_engine::engine::Fatal;
use tminus_engine::settings::Settings;
use tminus_store::{Error, Options};

use super::receivers::Receivers;
use super::shard::*;
use crate::ledger::QUEUES;
use crate::world::*;

const SEEDS: u64 = 200;
const SKEW_MS: i64 = 400;

struct Run {
    shard: Shard,
    /// How many machines should be members, and how many are listed.
    wanted: usize,
    listed: usize,
    /// A replica whose copy is gone or spoilt. No second goes until the group has replaced it.
    spoilt: Option<u64>,
    pulls: Vec<(usize, Pending<Pulled>)>,
    /// Who was told that it holds the one lock, and the request that is under way.
    lock_owner: Option<usize>,
    locking: Option<(usize, Pending<Vec<Queue>>)>,
    receivers: Receivers,
}

#[derive(Debug, Default)]
struct Totals {
    acknowledged: usize,
    in_doubt: usize,
    catch_ups: u64,
    restarts_at_cut: u64,
    spoilt: u64,
    resized: u64,
    offered_again: u64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let wanted = [3, 3, 3, 5, 1][seed as usize % 5];
        let mut shard = Shard::off(settings(), wanted, seed);
        shard.books.skew = Duration::from_millis(SKEW_MS as u64);
        let retention_ms = [1000, 3000, 60_000][shard.rng.usize(..3)];
        for machine in &mut shard.machines {
            let (segment_bytes, checkpoint_bytes) =
                (shard.rng.u64(2048..16_384), shard.rng.u64(8192..65_536));
            let store = Options { segment_bytes, checkpoint_bytes };
            // Without `keep_unread`, trims pass the groups. With it, they relocate what those lack.
            let keep_unread = !seed.is_multiple_of(3);
            let max_format_level = if seed.is_multiple_of(7) { 1 } else { u32::MAX };
            machine.settings = Settings {
                retention_ms,
                keep_unread,
                max_format_level,
                store,
                ..machine.settings.clone()
            };
        }
        (0..wanted).for_each(|at| shard.start(at));
        Self {
            shard,
            wanted,
            listed: wanted,
            spoilt: None,
            pulls: Vec::new(),
            lock_owner: None,
            locking: None,
            receivers: Receivers::default(),
        }
    }

    fn any_machine(&mut self) -> usize {
        self.shard.rng.usize(..self.listed)
    }

    /// Faults on the leader are the interesting ones.
    fn victim(&mut self) -> usize {
        let any = self.any_machine();
        self.shard.leader().filter(|_| self.shard.rng.bool()).unwrap_or(any)
    }

    fn client_acts(&mut self) {
        let at = self.any_machine();
        let (shard, to) = (&mut self.shard, self.pulls.len() % QUEUES.len());
        if !shard.readiness(at).serves() {
            return;
        }
        match shard.rng.u8(..13) {
            10.. => self.receivers.act(shard, at),
            0..6 => {
                let now_ms = (EPOCH + shard.now).as_millis() as u64;
                let delays =
                    Vec::from_iter((0..shard.rng.usize(1..4)).map(|_| match shard.rng.u8(..8) {
                        0..2 => Delay::None,
                        2..6 => Delay::AfterMs(shard.rng.u64(..1500)),
                        6 => Delay::AtMs(now_ms + shard.rng.u64(..1500)),
                        _ => Delay::AfterMs(shard.rng.u64(..8000)),
                    }));
                let to = shard.rng.usize(..QUEUES.len());
                shard.send(at, to, &delays);
            }
            6..8 => {
                let recent = shard.books.acknowledged.iter().rev().nth(shard.rng.usize(..12));
                let Some((&number, stored)) =
                    recent.filter(|(it, _)| !shard.books.was_cancelled(**it))
                else {
                    return;
                };
                let target = if shard.rng.bool() {
                    by_id(stored.id)
                } else {
                    Target::Key(format!("order-{number}"))
                };
                let change = TimerOp { topic: "a".to_owned(), target, action: Action::Cancel };
                let pending = shard.submit(at, LeaderCall::TimerOp, change);
                shard.books.expect_cancel(number, pending);
            }
            8 => {
                let offset =
                    shard.books.queues[to].len().saturating_sub(shard.rng.usize(..8)) as u64;
                let pull = pull_of(queue(QUEUES[to].0, QUEUES[to].1), offset);
                let pull = Pull { hold: time("500ms"), commit: Some(offset), ..pull };
                self.pulls.push((to, shard.submit(at, ReadCall::Pull, pull)));
            }
            _ if self.locking.is_none() => {
                let client = shard.rng.usize(..2);
                let consumer =
                    Consumer { group: "orderly".to_owned(), client: format!("c{client}") };
                let lock = Lock { consumer, queues: vec![queue("a", 0)] };
                self.locking = Some((client, shard.submit(at, LeaderCall::Lock, lock)));
            }
            _ => {}
        }
    }

    fn clients_listen(&mut self) {
        self.receivers.listen(self.shard.now);
        let mut damaged = Vec::new();
        self.pulls.retain_mut(|(at, pending)| {
            let Some(answer) = outcome(pending) else { return true };
            match answer.map(|pulled| seen(pulled.found)) {
                Ok(Ok(seen)) => self.shard.books.check_pulled(*at, &seen),
                Ok(Err(error)) => damaged.push(error),
                Err(_) => {}
            }
            false
        });
        assert!(damaged.is_empty() || !self.shard.books.damaged.is_empty(), "{damaged:?}");
        if let Some((client, pending)) = &mut self.locking
            && let Some(answer) = outcome(pending)
        {
            // The run is shorter than a lease.
            if answer.is_ok_and(|held| !held.is_empty()) {
                assert_eq!(
                    *self.lock_owner.get_or_insert(*client),
                    *client,
                    "a lock has two owners"
                );
            }
            self.locking = None;
        }
    }

    fn is_redundant(&self) -> bool {
        let members = &self.shard.books.members;
        let is_replaced = members.iter().all(|member| Some(member.id) != self.spoilt);
        is_replaced
            && (0..self.listed).all(|at| self.shard.unapplied_lists(at).is_empty())
            && self.listed == self.wanted
            && self.wanted >= 3
            && self.shard.has_members(self.wanted)
    }

    fn spoil(&mut self, at: usize) {
        let store = self.shard.store(at).unwrap();
        let (id, readable) = (store.state().get().replica, store.readable());
        self.spoilt = Some(id);
        let disk = &self.shard.machines[at].disk;
        disk.fail_writes(false);
        disk.fail_syncs(false);
        if disk.will_be_cut() || readable.is_empty() || self.shard.rng.bool() {
            return self.shard.wipe(at);
        }
        // A waiting message is the likeliest to be read again.
        let books = &self.shard.books;
        let waiting =
            books.acknowledged.iter().rev().find(|(it, _)| !books.delivered.contains_key(it));
        let aimed = waiting.map(|(_, it)| it.id + 30).filter(|offset| readable.contains(offset));
        let offset =
            aimed.filter(|_| self.shard.rng.bool()).unwrap_or(self.shard.rng.u64(readable));
        self.shard.damage(at, offset);
    }

    fn resize(&mut self) {
        self.wanted = [1, 3, 3, 5][self.shard.rng.usize(..4)];
        let was_listed = std::mem::replace(&mut self.listed, 0);
        self.listed = was_listed.max(self.wanted);
        (0..self.listed).for_each(|at| self.shard.set_peers(at, peers(self.wanted, self.listed)));
        (was_listed..self.listed).for_each(|at| self.shard.start(at));
    }

    fn fault(&mut self, totals: &mut Totals) {
        let at = self.victim();
        let (is_redundant, shard) = (self.is_redundant(), &mut self.shard);
        match shard.rng.u8(..20) {
            _ if is_redundant && shard.rng.u8(..4) == 0 => {
                totals.spoilt += 1;
                self.spoil(at);
            }
            0..2 => shard.kill(at),
            2..4 => shard.cut_power(at),
            4 => (0..self.listed).for_each(|at| shard.cut_power(at)),
            5 => shard.terminate(at),
            6..8 => shard.isolate(&[at]),
            8 => shard.isolate(&[at, (at + 1) % self.listed]),
            9 => shard.blocked.extend(
                (0..4).map(|_| (shard.rng.usize(..self.listed), shard.rng.usize(..self.listed))),
            ),
            10 => shard.machines[at].skew_ms = shard.rng.i64(-SKEW_MS..=SKEW_MS),
            11 => shard.machines[at].disk.fail_writes(true),
            12 => shard.machines[at].disk.cut_power_after(shard.rng.u64(..30)),
            13 if self.spoilt.is_none_or(|id| shard.books.members.iter().all(|it| it.id != id)) => {
                totals.resized += 1;
                self.resize();
            }
            14 => shard.machines[at].hangs = true,
            15 => shard.machines[at].disk.set_capacity(0),
            16 => shard.machines[at].disk.fail_syncs(true),
            17 => {}
            _ => {
                let [loss_percent, stray_percent, slow_job_percent] =
                    [0; 3].map(|_| [0, 0, 2, 10][shard.rng.usize(..4)]);
                let job_us = 100..[1000, 10_000, 40_000][shard.rng.usize(..3)];
                shard.weather = Weather {
                    loss_percent,
                    stray_percent,
                    reorders: true,
                    slow_job_percent,
                    job_us,
                };
            }
        }
    }

    fn revive(&mut self, at: usize) {
        let machine = &mut self.shard.machines[at];
        machine.disk.fail_writes(false);
        machine.disk.fail_syncs(false);
        machine.disk.set_capacity(1 << 40);
        machine.hangs = false;
        if machine.disk.is_cut() {
            self.shard.cut_power(at);
        }
        match self.shard.machines[at].failure.take() {
            None | Some(Fatal::Store(Error::Io { .. } | Error::Sync { .. })) => {}
            // It stops, and its next start finds the same, and asks for a new copy.
            Some(Fatal::Store(Error::Damaged { .. })) if !self.shard.books.damaged.is_empty() => {}
            // A power cut in the middle of opening the index.
            Some(Fatal::Store(Error::Index(cause))) if cause.contains("power") => {}
            Some(fatal) => panic!("m{at} failed: {fatal}"),
        }
        if !self.shard.is_running(at) {
            self.shard.start(at);
        }
    }

    fn mend(&mut self) {
        if self.shard.rng.u8(..3) == 0 {
            self.shard.blocked.clear();
        }
        for at in 0..self.listed {
            if self.shard.rng.u8(..3) == 0 {
                self.revive(at);
            }
        }
    }

    /// Heals the network and all but one voter, if the group can spare one.
    fn heal_majority(&mut self) {
        self.shard.blocked.clear();
        self.shard.weather = Weather { job_us: 200..1000, reorders: true, ..Weather::default() };
        for at in 0..self.listed {
            if self.shard.machines[at].disk.will_be_cut() {
                self.shard.cut_power(at);
            }
            self.revive(at);
        }
        let is_known = |id| self.shard.books.members.iter().any(|it| it.id == id);
        let may_exit = self.spoilt.is_none_or(|id| !is_known(id)) && self.listed == self.wanted;
        let members = self.shard.books.members.clone();
        let has_spare = may_exit
            && self.wanted >= 3
            && members.iter().filter(|it| it.voter).count() == self.wanted;
        let mut down = has_spare.then(|| self.victim());
        match (down, self.shard.rng.u8(..3)) {
            (None, _) => {}
            (Some(at), 0) => self.shard.machines[at].hangs = true,
            (Some(at), 1) => self.shard.machines[at].disk.set_capacity(0),
            (Some(at), _) => self.shard.cut_power(at),
        }
        let (start, first) = (self.shard.now, self.shard.send(0, 0, &[Delay::None]).end);
        while self.shard.books.acknowledged.range(first..).next().is_none() {
            assert!(
                self.shard.now < start + time("20s"),
                "a majority makes no progress\n{}",
                self.shard.describe()
            );
            // A change that is under way needs a majority of its own list.
            let lists = (0..self.listed).flat_map(|at| self.shard.unapplied_lists(at));
            if lists.chain([self.shard.books.members.clone()]).any(|list| list != members) {
                down = None;
            }
            for at in (0..self.listed).filter(|at| Some(*at) != down) {
                self.revive(at);
                self.shard.send(at, 0, &[Delay::None]);
            }
            self.shard.run_for("200ms");
        }
    }

    fn play(mut self, totals: &Mutex<Totals>) {
        let (mut next_fault, mut own) = (Duration::ZERO, Totals::default());
        while self.shard.now < time("12s") {
            for _ in 0..self.shard.rng.usize(1..3) {
                self.client_acts();
            }
            // Often so short that a fault comes while those calls are under way.
            let pause_us = if self.shard.rng.bool() {
                self.shard.rng.u64(..5000)
            } else {
                self.shard.rng.u64(..250_000)
            };
            self.shard.run(Duration::from_micros(pause_us));
            self.clients_listen();
            if self.shard.now >= next_fault {
                next_fault = self.shard.now + Duration::from_millis(self.shard.rng.u64(..1200));
                self.mend();
                self.fault(&mut own);
            }
        }
        self.heal_majority();
        (0..self.listed).for_each(|at| self.revive(at));
        let start = self.shard.now;
        while !self.shard.has_members(self.wanted)
            || self.shard.machines.iter().any(|it| it.is_stopping)
        {
            assert!(
                self.shard.now < start + time("60s"),
                "the members are not as listed\n{}",
                self.shard.describe()
            );
            (0..self.listed).for_each(|at| self.revive(at));
            self.shard.run_for("200ms");
        }
        self.shard.close_books(self.wanted);
        let (mut totals, books) = (totals.lock(), &self.shard.books);
        totals.acknowledged += books.acknowledged.len();
        totals.in_doubt += books.in_doubt.len();
        totals.catch_ups += books.catch_ups;
        totals.restarts_at_cut += books.restarts_at_cut;
        totals.spoilt += own.spoilt;
        totals.resized += own.resized;
        totals.offered_again += self.receivers.check(books.skew) as u64;
    }
}

#[test]
fn no_mix_of_faults_loses_repeats_or_hastens_a_message() {
    let totals = Mutex::new(Totals::default());
    if !for_each_seed(SEEDS, |seed| Run::new(seed).play(&totals)) {
        return;
    }
    // A run that never reached these would prove little.
    let totals = totals.into_inner();
    println!("{totals:?}");
    let Totals {
        acknowledged,
        in_doubt,
        catch_ups,
        restarts_at_cut,
        spoilt,
        resized,
        offered_again,
    } = totals;
    assert!(
        [
            acknowledged as u64,
            in_doubt as u64,
            catch_ups,
            restarts_at_cut,
            spoilt,
            resized,
            offered_again
        ]
        .iter()
        .all(|count| *count >= 10)
    );
}
