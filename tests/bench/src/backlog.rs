//! Memory, restart time and lateness, beside a large backlog of pending messages.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use hdrhistogram::Histogram;
use tminus_client::Outgoing;
use tminus_protocol::message::Message;
use tokio::time::{Instant, sleep, sleep_until};

use crate::brokers::{Broker, Product, Setup, connect, evict, scratch};
use crate::load::{QUEUES, Reader, Topics, now};

const TOPIC: &str = "orders";
const BODY_BYTES: usize = 128;
const DUE_A_SECOND: u64 = 5000;
/// A minute of firing alone, then half a minute with as many new sends as firings.
const ALONE_COUNT: u64 = 60 * DUE_A_SECOND;
const DUE_COUNT: u64 = 90 * DUE_A_SECOND;
const DAY_MS: u64 = 86_400_000;
/// The messages that will fall due are scattered among the last of this many to be sent.
const MIXED_COUNT: u64 = 1_000_000;
const BATCH: u64 = 50;
const LOADERS: usize = 8;

pub async fn run(sizes: &[u64]) -> Result<()> {
    let mut rows = Vec::new();
    for size in sizes {
        rows.push(measure(*size).await?);
    }
    println!(
        "| Pending | Peak anonymous memory | Ready after SIGKILL | Lateness: p50, p99, most | The same under sends | On disk |"
    );
    println!("|---|---|---|---|---|---|\n{}", rows.join("\n"));
    Ok(())
}

/// A message whose body starts with its number.
fn numbered(number: u64) -> Outgoing {
    let mut body = vec![b'x'; BODY_BYTES];
    body[..8].copy_from_slice(&number.to_be_bytes());
    let message = Outgoing::new(TOPIC, body).queue(number as u32 % QUEUES);
    message.key(format_args!("order-{:016x}", fastrand::u64(..))).tag("timeout")
}

/// Due at a random time in the week after tomorrow.
fn waiting() -> Outgoing {
    numbered(fastrand::u64(1 << 40..)).delay_ms(fastrand::u64(DAY_MS..8 * DAY_MS))
}

async fn measure(size: u64) -> Result<String> {
    let (dir, peak_mib) = (scratch()?, Cell::new(0.0));
    let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
    let total = size + DUE_COUNT;
    ensure!(total > MIXED_COUNT, "the backlog must be over {}", MIXED_COUNT - DUE_COUNT);
    eprintln!("parking {size} messages, and among them {DUE_COUNT} that will fall due");
    let started = Instant::now();
    watching(&broker, &peak_mib, park(total - MIXED_COUNT, |_| waiting())).await?;

    // They must not fall due before the rest is sent, at two thirds of the pace so far, and a restart.
    let allowance = started.elapsed() * (MIXED_COUNT as u32 * 3 / 2) / (total - MIXED_COUNT) as u32;
    let first_due_ms = (now() + allowance + Duration::from_secs(15)).as_millis() as u64;
    let due_ms = |number: u64| first_due_ms + number * 1000 / DUE_A_SECOND;
    let mut numbers: Vec<_> = (0..MIXED_COUNT).collect();
    fastrand::shuffle(&mut numbers);
    let message = |at: u64| match numbers[at as usize] {
        number @ ..DUE_COUNT => numbered(number).deliver_at_ms(due_ms(number)),
        _ => waiting(),
    };
    watching(&broker, &peak_mib, park(MIXED_COUNT, message)).await?;
    eprintln!("  took {:.0?}, with {:.0} MiB at most", started.elapsed(), peak_mib.get());

    broker.kill().await?;
    let disk_bytes = evict(dir.path())?;
    let broker = Broker::start(Product::Tminus, Setup::Durable, dir.path()).await?;
    eprintln!("  ready {:.0?} after SIGKILL, with nothing cached", broker.start_time);
    let pending =
        async || anyhow::Ok(connect().await?.count_pending().await?.topics[TOPIC].pending);
    let wait = Duration::from_millis(first_due_ms).saturating_sub(now());
    ensure!(
        wait > Duration::from_secs(3),
        "the load was too slow for the due times that it had set"
    );

    ensure!(pending().await? == total, "the broker has lost count");
    eprintln!("  in {wait:.0?}, {DUE_A_SECOND} a second fall due for 90 s");
    let histogram = Histogram::<u64>::new_with_max(60_000_000, 3)?;
    let (lateness_us, early) = (RefCell::new([histogram.clone(), histogram]), Cell::new(0));
    let note = |number, _: &Message| match now().checked_sub(Duration::from_millis(due_ms(number)))
    {
        Some(late) => lateness_us.borrow_mut()[usize::from(number >= ALONE_COUNT)]
            .saturating_record(late.as_micros() as u64),
        None => early.set(early.get() + 1),
    };
    let start = Instant::now() + wait;
    let traffic = async {
        sleep_until(start - Duration::from_secs(1)).await;
        let topics = Topics { names: vec![TOPIC.to_owned()], queues: QUEUES };
        let reader = Reader::open(&topics).await?;
        tokio::try_join!(reader.read(DUE_COUNT, note), replenish(start))
    };
    watching(&broker, &peak_mib, traffic).await?;
    ensure!(early.get() == 0, "{} messages came early", early.get());
    ensure!(pending().await? == total - ALONE_COUNT, "the broker has lost count");

    let late = |phase: Histogram<u64>| {
        [0.5, 0.99, 1.0]
            .map(|quantile| format!("{:.1}", phase.value_at_quantile(quantile) as f64 / 1e3))
            .join(", ")
            + " ms"
    };
    let row = format!(
        "| {size} | {:.0} MiB | {:.2} s | {} | {:.1} GiB |",
        peak_mib.get(),
        broker.start_time.as_secs_f64(),
        lateness_us.into_inner().map(late).join(" | "),
        disk_bytes as f64 / f64::from(1 << 30),
    );
    broker.kill().await?;
    Ok(row)
}

/// Sends in batches, which is only quicker: each message still has its own due time and key.
async fn park(count: u64, message: impl Fn(u64) -> Outgoing) -> Result<()> {
    let connection = connect().await?;
    let send = async |first: u64| {
        let mut by_queue = vec![Vec::new(); QUEUES as usize];
        for message in (first..count.min(first + BATCH * u64::from(QUEUES))).map(&message) {
            by_queue[message.queue.unwrap_or(0) as usize].push(message);
        }
        for batch in by_queue.iter().filter(|batch| !batch.is_empty()) {
            connection.send_batch(batch).await?;
        }
        anyhow::Ok(())
    };
    let firsts = (0..count).step_by((BATCH * u64::from(QUEUES)) as usize);
    stream::iter(firsts.map(Ok)).try_for_each_concurrent(LOADERS, send).await
}

/// In the second phase, sends as many new messages as fall due, at an even pace.
async fn replenish(start: Instant) -> Result<()> {
    let connection = connect().await?;
    let paced = stream::iter(ALONE_COUNT..DUE_COUNT)
        .then(|number| sleep_until(start + Duration::from_millis(number * 1000 / DUE_A_SECOND)));
    let send = async |()| connection.send(waiting()).await.map(drop);
    Ok(paced.map(Ok).try_for_each_concurrent(1024, send).await?)
}

/// Runs `work`, and meanwhile keeps the broker's highest anonymous memory in `peak_mib`.
async fn watching<T>(
    broker: &Broker,
    peak_mib: &Cell<f64>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let watch = async {
        loop {
            peak_mib.set(peak_mib.get().max(broker.anonymous_mib()?));
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! { result = work => result, result = watch => result }
}
