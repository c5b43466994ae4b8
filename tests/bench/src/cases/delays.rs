//! How fast overdue messages are released, and how late punctual ones are.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rustix::process::Signal;
use serde_json::Value;
use tminus_protocol::Command;
use tminus_protocol::codes::request;
use tokio::time::sleep;

use super::sends::{LONGEST_SETTLE, verify};
use super::{Bench, Measured, named};
use crate::brokers::connect;
use crate::load::{self, Delay, Messages, PARALLEL, Pace, QUEUES, Reader, SMALL, Shape};
use crate::load::{Topics, Until, now};

pub const SECOND: Duration = Duration::from_secs(1);
/// The pause starts this long before the first message is due, and ends this long after the last.
const MARGIN: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(300);
const LATENESS_RATE: u64 = 1000;

#[derive(Clone, Copy)]
pub enum Kind {
    Level,
    Timer,
}

impl Kind {
    pub fn delay(self, least: Duration) -> Result<Delay> {
        match self {
            Self::Level => Delay::level(least),
            Self::Timer => Ok(Delay::After(least)),
        }
    }

    /// A delay that lets nothing fall due while a run of this length is measured.
    pub fn past(self, run: Duration) -> Result<Delay> {
        self.delay(run + LONGEST_SETTLE + SECOND)
    }
}

impl Bench<'_> {
    /// Parks the messages and stops the process until all are overdue, which keeps a JVM warm.
    /// The time runs from then until the queues' offsets show them all.
    pub(super) async fn release(&self, kind: Kind, send_rate: f64) -> Result<Measured> {
        let count = self.plan.overdue;
        let mut allowance = Duration::from_secs_f64(1.5 * count as f64 / send_rate) + 2 * SECOND;
        loop {
            let (topics, began) = (Topics::create(QUEUES).await?, now());
            let delay = match kind {
                Kind::Level => Delay::level(allowance)?,
                // On a whole second, where one of Apache's slots ends.
                Kind::Timer => Delay::At(Duration::from_secs((began + allowance).as_secs() + 1)),
            };
            let messages = Messages { delay, ..SMALL };
            load::send(&topics, messages, PARALLEL, Until::Count(count)).await?;
            let (pause, resume) = (delay.due(began) - MARGIN, delay.due(now()) + MARGIN);
            let parked = await_parked().await? - began;
            if now() > pause {
                eprintln!("  parking took {parked:.1?}, so some fell due; trying again");
                verify(&topics, messages, count).await?;
                allowance = parked * 3 / 2 + SECOND;
                continue;
            }
            let elapsed = self.pause_and_release(&topics, pause, resume).await?;
            verify(&topics, messages, count).await?;
            return Ok(named([("rate", count as f64 / elapsed.as_secs_f64())]));
        }
    }

    async fn pause_and_release(
        &self,
        topics: &Topics,
        pause: Duration,
        resume: Duration,
    ) -> Result<Duration> {
        let connection = connect().await?;
        sleep(pause.saturating_sub(now())).await;
        for (queue, _) in topics.shares(0) {
            ensure!(
                connection.max_offset(queue).await? == 0,
                "some were released before the pause"
            );
        }
        self.broker.signal(Signal::STOP)?;
        sleep(resume.saturating_sub(now())).await;
        let started = Instant::now();
        self.broker.signal(Signal::CONT)?;
        for (queue, share) in topics.shares(self.plan.overdue) {
            while connection.max_offset(queue).await? < share {
                ensure!(started.elapsed() < TIMEOUT, "overdue messages were not released");
                sleep(POLL).await;
            }
        }
        Ok(started.elapsed())
    }
}

/// Apache acknowledges a timer before it is in its wheel, and that work is no part of a release.
async fn await_parked() -> Result<Duration> {
    let (connection, started) = (connect().await?, Instant::now());
    loop {
        let status = connection.call(Command::request(request::GET_BROKER_RUNTIME_INFO)).await?;
        if serde_json::from_slice::<Value>(&status.body)?["table"]["timerOffsetBehind"] == "0" {
            return Ok(now());
        }
        ensure!(started.elapsed() < TIMEOUT, "timers were not parked");
        sleep(10 * POLL).await;
    }
}

/// From each message's due time, a second after it is made, until a waiting consumer has it.
pub async fn lateness(kind: Kind, run: Duration) -> Result<Measured> {
    let (topics, delay) = (Topics::create(QUEUES).await?, kind.delay(SECOND)?);
    let count = (LATENESS_RATE as f64 * run.as_secs_f64()) as u64;
    let late_us = RefCell::new(Histogram::<u64>::new_with_max(TIMEOUT.as_micros() as u64, 3)?);
    let (reader, early) = (Reader::open(&topics).await?, Cell::new(0));
    let reads = reader.read(count, |_, message| {
        match now().checked_sub(delay.due(Duration::from_millis(message.born_ms as u64))) {
            Some(late) => late_us.borrow_mut().saturating_record(late.as_micros() as u64),
            None => early.update(|early| early + 1),
        }
    });
    let shape = Shape { connections: 1, pace: Pace::Rate(LATENESS_RATE) };
    let sends = load::send(&topics, Messages { delay, ..SMALL }, shape, Until::Count(count));
    tokio::try_join!(reads, sends)?;
    ensure!(early.get() == 0, "{} messages came early", early.get());
    let ms = |quantile| late_us.borrow().value_at_quantile(quantile) as f64 / 1e3;
    Ok(named([("p50", ms(0.5)), ("p99", ms(0.99))]))
}
