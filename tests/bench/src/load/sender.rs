//! Sends numbered messages, one a request, and times their answers.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use tminus_protocol::frame_bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::frames::{Messages, acknowledged};
use super::ticker::{TICK, Ticker};
use super::{Topics, now};
use crate::brokers::address;

/// Apache refuses sends beyond 10,000 waiting. One held back here still counts from its intended time.
const MAX_IN_FLIGHT: u64 = 2000;
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection sends whenever it has fewer than this many unanswered.
    InFlight(u64),
    /// This many a second in all, whatever the answers do. Each connection sends its share each millisecond.
    Rate(u64),
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: u32,
    pub pace: Pace,
}

pub const PARALLEL: Shape = Shape { connections: 4, pace: Pace::InFlight(64) };
pub const SINGLE: Shape = Shape { connections: 1, pace: Pace::InFlight(1) };

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Count(u64),
}

pub struct Sends {
    /// Messages 0 to `count - 1` were all acknowledged.
    pub count: u64,
    pub elapsed: Duration,
    /// From each send's intended time.
    pub latency_us: Histogram<u64>,
}

impl Sends {
    pub fn rate(&self) -> f64 {
        self.count as f64 / self.elapsed.as_secs_f64()
    }
}

/// Any refusal is an error.
pub async fn send(
    topics: &Topics,
    messages: Messages,
    shape: Shape,
    until: Until,
) -> Result<Sends> {
    let encode =
        |number, born_ms, out: &mut _| messages.encode(topics.queue(number), number, born_ms, out);
    send_to(&address().await?, &encode, shape, until).await
}

/// Appends the request that has this opaque, and is made at this time in milliseconds.
type Encode<'a> = &'a dyn Fn(u64, u64, &mut Vec<u8>) -> Result<()>;

pub async fn send_to(
    address: &str,
    encode: Encode<'_>,
    shape: Shape,
    until: Until,
) -> Result<Sends> {
    let mut sockets = Vec::new();
    for _ in 0..shape.connections {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        sockets.push(socket);
    }
    let (unanswered, latency_us) = (RefCell::default(), RefCell::new(Histogram::new(3)?));
    let run = Run { encode, shape, until, started: Instant::now(), unanswered, latency_us };
    let connections = try_join_all((0..).zip(sockets).map(|(at, socket)| run.drive(at, socket)));
    let limit = TIMEOUT + if let Until::Elapsed(time) = until { time } else { Duration::ZERO };
    // Otherwise the runtime would make the connections, which share a task, yield every few reads.
    let connections = tokio::task::unconstrained(connections);
    tokio::time::timeout(limit, connections).await.context("the sends were not answered")??;
    let (elapsed, latency_us) = (run.started.elapsed(), run.latency_us.into_inner());
    Ok(Sends { count: latency_us.len(), elapsed, latency_us })
}

struct Run<'a> {
    encode: Encode<'a>,
    shape: Shape,
    until: Until,
    started: Instant,
    /// The intended time of each message so far, until it is answered.
    unanswered: RefCell<Vec<Option<Instant>>>,
    latency_us: RefCell<Histogram<u64>>,
}

impl Run<'_> {
    async fn drive(&self, index: u32, mut socket: TcpStream) -> Result<()> {
        let Shape { connections, pace } = self.shape;
        let first_tick = self.started + TICK + TICK * index / connections;
        let (window, ticker) = match pace {
            Pace::InFlight(window) => (window, None),
            Pace::Rate(_) => (MAX_IN_FLIGHT, Some(Ticker::starting(first_tick)?)),
        };
        let (mut input, mut output) = (Vec::with_capacity(512 * window as usize), Vec::new());
        let (mut sent, mut answered) = (0, 0);
        loop {
            let (time, born_ms) = (Instant::now(), now().as_millis() as u64);
            while sent - answered < window && !self.is_over(time) {
                let intended = match pace {
                    Pace::InFlight(_) => time,
                    Pace::Rate(rate) => {
                        first_tick + TICK * (sent * u64::from(connections) * 1000 / rate) as u32
                    }
                };
                if intended > time {
                    break;
                }
                let mut unanswered = self.unanswered.borrow_mut();
                let number = unanswered.len() as u64;
                (self.encode)(number, born_ms, &mut output)?;
                unanswered.push(Some(intended));
                sent += 1;
            }
            if sent == answered && self.is_over(time) {
                return Ok(());
            }
            socket.write_all(&output).await?;
            output.clear();
            tokio::select! {
                biased;
                bytes = socket.read_buf(&mut input) => {
                    ensure!(bytes? > 0, "the broker closed a connection");
                    answered += self.take_answers(&mut input)?;
                }
                Some(tick) = async { Some(ticker.as_ref()?.tick().await) } => drop(tick?),
            }
        }
    }

    fn is_over(&self, time: Instant) -> bool {
        match self.until {
            Until::Elapsed(limit) => time - self.started >= limit,
            Until::Count(count) => self.unanswered.borrow().len() as u64 >= count,
        }
    }

    fn take_answers(&self, input: &mut Vec<u8>) -> Result<u64> {
        let (time, mut rest, mut count) = (Instant::now(), &input[..], 0);
        let (mut unanswered, mut latency_us) =
            (self.unanswered.borrow_mut(), self.latency_us.borrow_mut());
        while let Some(frame) = frame_bytes(rest)?.and_then(|size| rest.split_off(..size)) {
            let intended = unanswered.get_mut(acknowledged(frame)?).and_then(Option::take);
            let intended = intended.context("an answer matches no send")?;
            latency_us.record((time - intended).as_micros() as u64)?;
            count += 1;
        }
        input.drain(..input.len() - rest.len());
        Ok(count)
    }
}
