//! The same cases against each broker in turn, and a table of the two.

use std::time::Duration;

use anyhow::Result;

use crate::load::{self, PARALLEL, SINGLE, Shape, numbered};
use crate::process::{Broker, scratch};

/// Long enough that nothing fires while the sends are measured.
const DELAY_LEVEL: u32 = 3;

#[derive(Clone, Copy)]
struct Plan {
    /// For the JVM. Tminus has no compiler to warm, and gets one run's worth.
    warm_up: Duration,
    run: Duration,
    repeats: usize,
}

/// Each figure's name, whether more is better, and its value in each repeat.
#[derive(Default)]
struct Figures(Vec<(&'static str, bool, Vec<f64>)>);

impl Figures {
    fn note(&mut self, name: &'static str, more_is_better: bool, value: f64) {
        eprintln!("  {name}: {}", rounded(value));
        match self.0.iter_mut().find(|(known, ..)| *known == name) {
            Some((.., values)) => values.push(value),
            None => self.0.push((name, more_is_better, vec![value])),
        }
    }
}

pub async fn run(quick: bool) -> Result<()> {
    let plan = match quick {
        true => Plan { warm_up: Duration::from_secs(1), run: Duration::from_secs(3), repeats: 1 },
        false => Plan { warm_up: Duration::from_secs(75), run: Duration::from_secs(8), repeats: 3 },
    };
    eprintln!("Tminus");
    let dir = scratch()?;
    let ours =
        measure(Broker::tminus(dir.path()).await?, &Plan { warm_up: plan.run, ..plan }).await?;
    dir.close()?;
    if quick {
        return Ok(());
    }
    eprintln!("Apache RocketMQ");
    let dir = scratch()?;
    let theirs = measure(Broker::apache(dir.path()).await?, &plan).await?;
    println!(
        "| Median (lowest to highest) | Tminus | Apache RocketMQ | Tminus is better by |\n|---|---|---|---|"
    );
    for ((name, more_is_better, ours), (.., theirs)) in ours.0.into_iter().zip(theirs.0) {
        let ((ours, our_text), (theirs, their_text)) = (summary(ours), summary(theirs));
        let ratio = if more_is_better { ours / theirs } else { theirs / ours };
        println!("| {name} | {our_text} | {their_text} | {ratio:.1} times |");
    }
    Ok(())
}

async fn measure(broker: Broker, plan: &Plan) -> Result<Figures> {
    let mut figures = Figures::default();
    figures.note(
        "Start to first acknowledged send, ms",
        false,
        broker.start_time.as_secs_f64() * 1e3,
    );
    figures.note("Anonymous memory at that point, MiB", false, broker.anonymous_mib()?);
    let mut topics = (0..).map(|number| format!("bench-{number}"));
    let mut send = async |shape: Shape, limit, body_bytes, level| {
        let (topic, cpu) = (topics.next().unwrap_or_default(), broker.cpu()?);
        let message = |number| match numbered(&topic, number, body_bytes) {
            message if level > 0 => message.level(level),
            message => message,
        };
        let sends = load::send(shape, u64::MAX, limit, message).await?;
        let cpu_us = (broker.cpu()? - cpu).as_secs_f64() * 1e6 / sends.count as f64;
        let read_rate =
            sends.count as f64 / load::read_back(&topic, sends.count, |_| {}).await?.as_secs_f64();
        anyhow::Ok((
            sends.count as f64 / sends.elapsed.as_secs_f64(),
            cpu_us,
            read_rate,
            sends.latency_us,
        ))
    };
    eprintln!("  warming up for {:?}", plan.warm_up);
    send(PARALLEL, plan.warm_up, 128, 0).await?;
    for _ in 0..plan.repeats {
        let (rate, cpu_us, read_rate, _) = send(PARALLEL, plan.run, 128, 0).await?;
        figures.note("Durable sends a second", true, rate);
        figures.note("CPU for each, µs", false, cpu_us);
        figures.note("Messages read a second", true, read_rate);
        figures.note(
            "Durable sends a second, 1 KiB bodies",
            true,
            send(PARALLEL, plan.run, 1024, 0).await?.0,
        );
        figures.note(
            "Durable delayed sends a second",
            true,
            send(PARALLEL, plan.run, 128, DELAY_LEVEL).await?.0,
        );
        let latency_us = send(SINGLE, plan.run / 2, 128, 0).await?.3;
        figures.note(
            "One sender's median latency, µs",
            false,
            latency_us.value_at_quantile(0.5) as f64,
        );
    }
    broker.kill().await?;
    Ok(figures)
}

fn summary(mut values: Vec<f64>) -> (f64, String) {
    values.sort_by(f64::total_cmp);
    let median = values[values.len() / 2];
    let spread = match values[..] {
        [lowest, .., highest] => format!(" ({} to {})", rounded(lowest), rounded(highest)),
        _ => String::new(),
    };
    (median, format!("{}{spread}", rounded(median)))
}

fn rounded(value: f64) -> String {
    if value < 100.0 { format!("{value:.1}") } else { format!("{value:.0}") }
}
