//! The load generator: one message a request, with JSON headers, keys and a tag, as stock clients send.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use tminus_client::{Connection, Outgoing, Pull, Queue, Received};

use crate::process::connect;

pub const QUEUES: u32 = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    pub in_flight_each: usize,
}

pub const PARALLEL: Shape = Shape { connections: 4, in_flight_each: 64 };
pub const SINGLE: Shape = Shape { connections: 1, in_flight_each: 1 };

pub struct Sends {
    /// Messages 0 to `count - 1` were all acknowledged.
    pub count: u64,
    pub elapsed: Duration,
    pub latency_us: Histogram<u64>,
}

/// A message whose body starts with its number.
pub fn numbered(topic: &str, number: u64, body_bytes: usize) -> Outgoing {
    let mut body = vec![b'x'; body_bytes];
    body[..8].copy_from_slice(&number.to_be_bytes());
    let message = Outgoing::new(topic, Bytes::from(body)).queue(number as u32 % QUEUES);
    message.key(format_args!("order-{:016x}", fastrand::u64(..))).tag("timeout")
}

pub fn number_of(message: &Received) -> u64 {
    message.body.first_chunk().map_or(u64::MAX, |number| u64::from_be_bytes(*number))
}

/// Sends as fast as answers come, until the count or the time is reached. Any refusal is an error.
pub async fn send(
    shape: Shape,
    most: u64,
    limit: Duration,
    message: impl Fn(u64) -> Outgoing,
) -> Result<Sends> {
    let connections = try_join_all((0..shape.connections).map(|_| connect())).await?;
    let (next, latency_us, started) =
        (Cell::new(0), RefCell::new(Histogram::new(3)?), Instant::now());
    let sender = async |connection: &Connection| {
        while let sent_at = Instant::now()
            && sent_at - started < limit
            && next.get() < most
        {
            connection.call(message(next.replace(next.get() + 1)).into_request()).await?;
            latency_us.borrow_mut().record(sent_at.elapsed().as_micros() as u64)?;
        }
        anyhow::Ok(())
    };
    let senders = connections
        .iter()
        .flat_map(|connection| std::iter::repeat_n(connection, shape.in_flight_each));
    // Otherwise the runtime would make the senders, which share a task, yield after every few answers.
    tokio::task::unconstrained(try_join_all(senders.map(sender))).await?;
    Ok(Sends { count: next.get(), elapsed: started.elapsed(), latency_us: latency_us.into_inner() })
}

/// Reads a topic from its start, 32 messages a pull, and checks that it holds each of `count`
/// numbers once. Returns how long that took.
pub async fn read_back(topic: &str, count: u64, each: impl Fn(&Received)) -> Result<Duration> {
    let connection = connect().await?;
    let (seen, started) = (RefCell::new(vec![false; count as usize]), Instant::now());
    let reader = async |number: u32| {
        let (queue, expected) =
            (Queue { topic, number }, (count + u64::from(QUEUES - 1 - number)) / u64::from(QUEUES));
        let (mut offset, mut last_news) = (0, Instant::now());
        while offset < expected {
            ensure!(
                last_news.elapsed() < Duration::from_secs(120),
                "{topic} has lost acknowledged messages"
            );
            let pulled = connection
                .pull(Pull { hold: Duration::from_secs(15), ..Pull::new("bench", queue, offset) })
                .await?;
            for message in &pulled.messages {
                each(message);
                let was_seen = seen
                    .borrow_mut()
                    .get_mut(number_of(message) as usize)
                    .map(|seen| std::mem::replace(seen, true));
                ensure!(was_seen == Some(false), "{topic} has a repeated or unknown message");
            }
            if pulled.next_offset > offset {
                (offset, last_news) = (pulled.next_offset, Instant::now());
            }
        }
        Ok(())
    };
    try_join_all((0..QUEUES).map(reader)).await?;
    ensure!(seen.into_inner().iter().all(|seen| *seen), "{topic} has lost acknowledged messages");
    Ok(started.elapsed())
}
