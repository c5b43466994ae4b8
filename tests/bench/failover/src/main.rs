//! The failover benchmark. Start it with `make bench-failover`; docs/performance.md gives the method.

#![allow(clippy::unwrap_used, reason = "like a test, it ends at the first surprise")]

mod pair;
mod probe;
mod report;
mod shard;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tminus_drivers::now_ms;

use crate::pair::Pair;
use crate::probe::Probe;
use crate::report::Sample;
use crate::shard::{Fault, Shard};

/// For each kind of client, in each round.
const ON_VICTIM: [bool; 4] = [true, false, true, false];
const CALM: Duration = Duration::from_secs(3);
/// The Go client leaves a silent connection after two minutes, and then waits out its pulls.
const RECOVERY: Duration = Duration::from_secs(170);
const DRAIN: Duration = Duration::from_secs(40);

fn main() -> ExitCode {
    let fault = |name: String| match &*name {
        "kill" => Fault::Kill,
        "handover" => Fault::Handover,
        "node" => Fault::DeadNode,
        _ => panic!("a round is kill, handover or node, not {name}"),
    };
    let rounds: Vec<_> = std::env::args().skip(1).map(|it| (it.clone(), fault(it))).collect();
    assert!(!rounds.is_empty(), "name at least one round");

    let shard = Shard::start();
    let probes = [
        Probe::java("classpath", &shard.name_server),
        Probe::java("classpath-4.9", &shard.name_server),
        Probe::go(&shard.name_server),
    ];
    let (start, mut samples) = (Instant::now(), Vec::new());
    for (name, fault) in rounds {
        eprintln!("{:>3} s: {name}", start.elapsed().as_secs());
        samples.extend(round(&shard, &probes, fault));
    }
    report::print(&samples);
    let sound = samples.iter().all(|it| it.recovered && it.missing == 0);
    if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn round(shard: &Shard, probes: &[Probe], fault: Fault) -> Vec<Sample> {
    let victim = shard.await_leader();
    let start = |probe| ON_VICTIM.map(|on_victim| Pair::start(probe, &victim, on_victim));
    let pairs: Vec<_> = probes.iter().flat_map(start).collect();
    let all_flow_since = |time| pairs.iter().all(|pair| pair.flows_since(time));
    let started_at = now_ms();
    assert!(within(DRAIN, || all_flow_since(started_at)), "a client does not work to begin with");
    assert_eq!(shard.await_leader(), victim, "the leader changed with no fault");

    let calm_at = now_ms();
    sleep(CALM);
    let fault_at = now_ms();
    shard.inflict(fault, &victim);
    // A message that slipped through as the fault struck must not pass for recovery.
    let over_at = now_ms() + 1000;
    within(RECOVERY, || all_flow_since(over_at));
    let end = now_ms();
    let recovered: Vec<_> = pairs.iter().map(|pair| pair.flows_since(over_at)).collect();

    pairs.iter().for_each(Pair::stop_sending);
    within(DRAIN, || pairs.iter().all(|pair| pair.missing() == 0));
    pairs.iter().for_each(Pair::stop_consuming);
    if fault == Fault::DeadNode {
        shard.replace(&victim);
    }
    let sample = |(pair, recovered): (&Pair, bool)| {
        let (pauses, failures) = (pair.pauses(fault_at, end), pair.failures());
        eprintln!(
            "  {:<10} on {}: sends {:>6} ms, consumption {:>6} ms, {} failed {:.200}",
            pair.probe.kind,
            if pair.on_victim { "the leader" } else { "a survivor" },
            pauses.send,
            pauses.consume,
            failures.len(),
            failures.first().map_or("", String::as_str),
        );
        Sample {
            fault,
            client: pair.probe.kind.clone(),
            on_victim: pair.on_victim,
            calm: pair.pauses(calm_at, fault_at),
            pauses,
            recovered,
            acked: pair.acked(),
            failed: failures.len(),
            missing: pair.missing(),
        }
    };
    pairs.iter().zip(recovered).map(sample).collect()
}

/// Whether `done` comes true in time. It looks seldom, to leave the cores to what is measured.
fn within(limit: Duration, done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < limit {
        if done() {
            return true;
        }
        sleep(Duration::from_millis(500));
    }
    false
}
