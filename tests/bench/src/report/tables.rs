//! The figures as Markdown tables. What was not measured is left out.

use clap::ValueEnum;

use super::rows::ROWS;
use super::{Figures, rounded};
use crate::cases::{Case, PERCENTS};

const COMPARISON: &str = "| Median (lowest to highest) | Tminus | Apache RocketMQ | Times better |";
const RATES: &str = "| Share of its own peak | Tminus: sends a second | p50, p99, p99.9, ms \
    | Apache: sends a second | p50, p99, p99.9, ms |";
const GENERATOR: &str = "| The load generator's own CPU, µs | With Tminus | With Apache |";

pub fn tables(ours: &Figures, theirs: &Figures) -> String {
    let both = |case, name| [ours, theirs].map(|figures| spread(figures, case, name)).to_vec();
    let comparison = ROWS.iter().map(|row| {
        (
            row.title.to_owned(),
            both(row.case, row.figure),
            vec![row.ratio(ours, theirs).map(rounded).unwrap_or_default()],
        )
    });
    let rates = PERCENTS.map(|percent| {
        let cells = [ours, theirs].map(|figures| at_rate(figures, percent)).concat();
        (format!("{percent}%"), cells, Vec::new())
    });
    let generator = [("For a send", Case::Plain), ("For a message read", Case::Read)]
        .map(|(title, case)| (title.to_owned(), both(case, "generator"), Vec::new()));
    let failures = Case::value_variants().iter().map(|case| {
        let counts = [ours, theirs].map(|figures| match figures.runs(*case, "failed").len() {
            0 => String::new(),
            count => count.to_string(),
        });
        (case.name(), counts.to_vec(), Vec::new())
    });
    let tables = [
        table(COMPARISON, comparison),
        table(RATES, rates),
        table(GENERATOR, generator),
        table("| Runs that FAILED | Tminus | Apache |", failures),
    ];
    tables.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// Each row is a title, its figures, and remarks on them.
fn table(
    heading: &str,
    rows: impl IntoIterator<Item = (String, Vec<String>, Vec<String>)>,
) -> Option<String> {
    let lines: String = (rows.into_iter())
        .filter(|(_, figures, _)| figures.iter().any(|figure| !figure.is_empty()))
        .map(|(title, figures, remarks)| {
            format!("| {title} | {} |\n", [figures, remarks].concat().join(" | "))
        })
        .collect();
    let rule = "|---".repeat(heading.matches('|').count() - 1);
    (!lines.is_empty()).then(|| format!("{heading}\n{rule}|\n{lines}"))
}

fn spread(figures: &Figures, case: Case, name: &str) -> String {
    let median = figures.median(case, name).map(rounded).unwrap_or_default();
    match figures.runs(case, name)[..] {
        [lowest, .., highest] => format!("{median} ({} to {})", rounded(lowest), rounded(highest)),
        _ => median,
    }
}

fn at_rate(figures: &Figures, percent: u64) -> [String; 2] {
    let figure = |name| figures.median(Case::Rates, &format!("{percent}.{name}")).map(rounded);
    let latencies: Vec<_> = ["p50", "p99", "p999"].into_iter().filter_map(figure).collect();
    [figure("rate").unwrap_or_default(), latencies.join(", ")]
}
