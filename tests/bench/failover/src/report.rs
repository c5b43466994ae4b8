//! The results, as a Markdown table.

use std::collections::BTreeMap;

use crate::pair::Pauses;
use crate::shard::Fault;

/// What one pair saw of one fault.
pub struct Sample {
    pub fault: Fault,
    pub client: String,
    pub on_victim: bool,
    pub calm: Pauses,
    pub pauses: Pauses,
    /// Otherwise the pauses had not ended when the round did.
    pub recovered: bool,
    pub acked: usize,
    pub failed: usize,
    pub missing: usize,
}

pub fn print(samples: &[Sample]) {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for it in samples {
        rows.entry((it.fault, std::cmp::Reverse(&it.client), it.on_victim)).or_default().push(it);
    }
    println!(
        "\n| Fault | Client | Connected to | Pairs | Send pause, s: median, worst | Failed sends \
         | Consumption pause, s: median, worst |\n|---|---|---|---|---|---|---|"
    );
    for ((fault, client, on_victim), row) in rows {
        let fault = match fault {
            Fault::Kill => "SIGKILL",
            Fault::Handover => "Handover",
            Fault::DeadNode => "Dead node",
        };
        let unended = if row.iter().all(|it| it.recovered) { "" } else { " or more" };
        println!(
            "| {fault} | {} | {} | {} | {} | {} | {}{unended} |",
            client.0,
            if on_victim { "the leader" } else { "a survivor" },
            row.len(),
            median_and_worst(row.iter().map(|it| it.pauses.send)),
            row.iter().map(|it| it.failed).sum::<usize>(),
            median_and_worst(row.iter().map(|it| it.pauses.consume)),
        );
    }
    println!(
        "\nJust before the faults, the median and worst pauses were {} s for sends and {} s for \
         consumption.\nOf {} acknowledged messages, {} were not consumed.",
        median_and_worst(samples.iter().map(|it| it.calm.send)),
        median_and_worst(samples.iter().map(|it| it.calm.consume)),
        samples.iter().map(|it| it.acked).sum::<usize>(),
        samples.iter().map(|it| it.missing).sum::<usize>(),
    );
}

fn median_and_worst(milliseconds: impl Iterator<Item = u64>) -> String {
    let mut sorted: Vec<_> = milliseconds.collect();
    sorted.sort();
    let seconds = |index: usize| sorted[index] as f64 / 1000.0;
    let last = sorted.len() - 1;
    let median = (seconds(last / 2) + seconds(last.div_ceil(2))) / 2.0;
    format!("{median:.2}, {:.2}", seconds(last))
}
