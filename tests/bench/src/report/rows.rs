//! What is compared with Apache RocketMQ.

use super::Figures;
use crate::cases::Case;

pub struct Row {
    pub title: &'static str,
    pub case: Case,
    pub figure: &'static str,
}

const fn row(title: &'static str, case: Case, figure: &'static str) -> Row {
    Row { title, case, figure }
}

pub const ROWS: &[Row] = &[
    row("Durable sends a second", Case::Plain, "rate"),
    row("CPU for a send, µs", Case::Plain, "cpu"),
    row("Durable sends a second, delay level", Case::Level, "rate"),
    row("CPU for a send with a level, µs", Case::Level, "cpu"),
    row("Durable sends a second, timer", Case::Timer, "rate"),
    row("CPU for a send with a timer, µs", Case::Timer, "cpu"),
    row("Durable sends a second, 1 KiB bodies", Case::Large, "rate"),
    row("Sends a second, asynchronous flush", Case::Async, "rate"),
    row("One sender's median latency, µs", Case::Single, "p50"),
    row("Messages read a second", Case::Read, "rate"),
    row("Overdue released a second, levels", Case::ReleaseLevel, "rate"),
    row("Overdue released a second, timers", Case::ReleaseTimer, "rate"),
    row("p99 lateness, levels, ms", Case::LateLevel, "p99"),
    row("p99 lateness, timers, ms", Case::LateTimer, "p99"),
    row("Sends a second, three replicas", Case::Replicas, "rate"),
    row("gRPC: durable sends a second", Case::Grpc, "rate"),
    row("gRPC: received and acknowledged a second", Case::Grpc, "ack-rate"),
    row("Idle anonymous memory, MiB", Case::Start, "mib"),
    row("Start to first acknowledged send, ms", Case::Start, "ms"),
    row("Stock Java client, durable sends a second", Case::Java, "rate"),
    row("Stock Java client, consumed a second", Case::Java, "read-rate"),
];

impl Row {
    /// How many times better our median is than theirs. A failed run voids that.
    pub fn ratio(&self, ours: &Figures, theirs: &Figures) -> Option<f64> {
        if [ours, theirs].iter().any(|figures| !figures.runs(self.case, "failed").is_empty()) {
            return None;
        }
        let ratio = ours.median(self.case, self.figure)? / theirs.median(self.case, self.figure)?;
        Some(if self.figure.ends_with("rate") { ratio } else { ratio.recip() })
    }
}
