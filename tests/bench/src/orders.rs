//! The order workload: timeouts with keys or with names, nearly all of which are cancelled, beside a million pending.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use hdrhistogram::Histogram;
use tminus_protocol::message::Message;

use crate::brokers::tminus::{HOSTS, command, metric};
use crate::brokers::{Broker, address, connect, evict, scratch};
use crate::cases::Cost;
use crate::load::{
    self, Delay, Key, Messages, PARALLEL, QUEUES, Reader, Request, SMALL, Topics, Until, now,
};
use crate::report::rounded;

const PAID: Messages = Messages { delay: Delay::After(Duration::from_secs(1800)), ..SMALL };
/// An unpaid order's timeout is short, so that it fires during the run.
const UNPAID: Messages = Messages { delay: Delay::After(Duration::from_secs(5)), ..SMALL };
const CANCELLATION: Messages = Messages { body_bytes: 8, delay: Delay::None };
/// Of each 20 orders one is unpaid, so they take 20 sends and 19 cancellations.
const ORDERS_A_ROUND: u64 = 20;
const REQUESTS_A_ROUND: u64 = 2 * ORDERS_A_ROUND - 1;
/// An order is not paid until this many more have been placed, since its send must be answered first.
const UNANSWERED_ORDERS: usize = 4096;
/// Retention is short, so that the log is trimmed, and old orders are relocated, during the run.
const SETTINGS: &str = "storage: {size: 4Gi, retention: 20s}";

#[derive(Args)]
pub struct Plan {
    /// How many orders wait to be paid
    #[arg(long, default_value_t = 1_000_000)]
    pending: u64,
    /// Stop after the table of cancellations
    #[arg(long)]
    only_cancel: bool,
    /// What the timeouts are cancelled by
    #[arg(long, value_enum, default_values = ["key", "name"])]
    by: Vec<Label>,
}

/// The orders of a run.
struct Shop {
    topics: Topics,
    label: Label,
    /// The keys of the orders that may be paid now, and of those that were placed too lately.
    payable: RefCell<Vec<u64>>,
    newest: RefCell<VecDeque<u64>>,
    unpaid: Cell<u64>,
}

/// What an order's timeout is cancelled by.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Label {
    Key,
    Name,
}

impl Label {
    fn word(self) -> &'static str {
        if self == Self::Key { "key" } else { "name" }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Place,
    PlaceUnpaid,
    /// Cancels the timeout of an order that is picked at random.
    Pay,
}

impl Shop {
    /// Makes `count` requests as fast as they are answered. `step` says what each is.
    async fn trade(&self, count: u64, step: impl Fn(u64) -> Step) -> Result<Duration> {
        let encode = |opaque, born_ms, out: &mut _| {
            let mut payable = self.payable.borrow_mut();
            let (messages, number, key) = match step(opaque) {
                Step::Place => {
                    let key = fastrand::u64(..);
                    let mut newest = self.newest.borrow_mut();
                    newest.push_back(key);
                    payable.extend(
                        (newest.len() > UNANSWERED_ORDERS).then(|| newest.pop_front()).flatten(),
                    );
                    (PAID, opaque, Key::Has(key))
                }
                Step::PlaceUnpaid => (
                    UNPAID,
                    self.unpaid.replace(self.unpaid.get() + 1),
                    Key::Has(fastrand::u64(..)),
                ),
                Step::Pay => {
                    let at = fastrand::usize(..payable.len());
                    (CANCELLATION, opaque, Key::Cancels(payable.swap_remove(at)))
                }
            };
            let key = match (self.label, key) {
                (Label::Name, Key::Has(order)) => Key::HasName(order),
                (Label::Name, Key::Cancels(order)) => Key::CancelsName(order),
                _ => key,
            };
            let queue = self.topics.queue(number);
            Request { messages, queue, opaque, number, key, born_ms }.encode(out)
        };
        let sends =
            load::send_to(&address().await?, &encode, PARALLEL, Until::Count(count)).await?;
        self.payable.borrow_mut().extend(self.newest.take());
        Ok(sends.elapsed)
    }

    async fn check_pending(&self) -> Result<()> {
        let counts = connect().await?.count_pending().await?;
        let pending: u64 = counts.topics.values().map(|count| count.pending).sum();
        ensure!(pending == self.payable.borrow().len() as u64, "the broker has lost count");
        Ok(())
    }

    /// Places and pays `orders`, and consumes those that go unpaid. Gives a row of the table.
    async fn measure(&self, broker: &Broker, orders: u64) -> Result<String> {
        let rounds = orders / ORDERS_A_ROUND;
        let late_us = RefCell::new(Histogram::<u64>::new_with_max(60_000_000, 3)?);
        let is_trading = Cell::new(true);
        let early = Cell::new(0);
        let note = |_, message: &Message| {
            let due = UNPAID.delay.due(Duration::from_millis(message.born_ms as u64));
            match now().checked_sub(due) {
                Some(late) if is_trading.get() => {
                    late_us.borrow_mut().saturating_record(late.as_micros() as u64)
                }
                Some(_) => {}
                None => early.update(|early| early + 1),
            }
        };
        let step = |at| match at % REQUESTS_A_ROUND {
            0 => Step::PlaceUnpaid,
            at if at % 2 == 1 => Step::Place,
            _ => Step::Pay,
        };
        let trade = async {
            let elapsed = self.trade(rounds * REQUESTS_A_ROUND, step).await;
            is_trading.set(false);
            elapsed
        };
        let reader = Reader::open(&self.topics).await?;
        let consume = reader.read_from(self.unpaid.get(), self.unpaid.get() + rounds, note);
        let cpu_before = broker.cpu()?;
        let written_before = broker.written_bytes()?;
        let relocated_before = metric("tminus_relocated_bytes_total").await?;
        let (elapsed, ()) = tokio::try_join!(trade, consume)?;
        ensure!(early.get() == 0, "{} messages came early", early.get());
        self.check_pending().await?;

        let each = |amount: f64| rounded(amount / orders as f64);
        let ms = |quantile| rounded(late_us.borrow().value_at_quantile(quantile) as f64 / 1e3);
        ensure!(!late_us.borrow().is_empty(), "the run was over before an order timed out");
        Ok([
            rounded(orders as f64 / elapsed.as_secs_f64()),
            each((broker.cpu()? - cpu_before).as_secs_f64() * 1e6),
            each((broker.written_bytes()? - written_before) as f64),
            each(metric("tminus_relocated_bytes_total").await? - relocated_before),
            [0.5, 0.99, 1.0].map(ms).join(", "),
            rounded(broker.anonymous_mib()?),
        ]
        .join(" | "))
    }
}

async fn start(dir: &Path) -> Result<Broker> {
    Broker::of(vec![command(dir, HOSTS[0], SETTINGS)?], dir).await
}

async fn open_shop(label: Label) -> Result<Shop> {
    let topics = Topics::create(QUEUES).await?;
    Ok(Shop {
        topics,
        label,
        payable: RefCell::default(),
        newest: RefCell::default(),
        unpaid: Cell::new(0),
    })
}

/// Sends timers, and then cancels them all, in a scattered order.
async fn send_and_cancel(count: u64, label: Label) -> Result<()> {
    let dir = scratch()?;
    let broker = Broker::of(vec![command(dir.path(), HOSTS[0], "")?], dir.path()).await?;
    let shop = open_shop(label).await?;
    for (title, step) in [("Sent with a", Step::Place), ("Cancelled by", Step::Pay)] {
        let trade = async { Ok((count, shop.trade(count, |_| step).await?)) };
        let cost = Cost::of(&broker, trade).await?;
        shop.check_pending().await?;
        println!(
            "| {title} {} | {} | {} |",
            label.word(),
            rounded(cost.rate),
            rounded(cost.broker_us)
        );
    }
    broker.kill().await
}

async fn warm_and_cold(pending: u64, label: Label) -> Result<()> {
    let dir = scratch()?;
    let broker = start(dir.path()).await?;
    let shop = open_shop(label).await?;
    shop.trade(pending, |_| Step::Place).await?;
    eprintln!("reaching a steady state: {}", shop.measure(&broker, pending).await?);
    println!("| By {}, warm | {} |", label.word(), shop.measure(&broker, pending).await?);
    broker.kill().await?;
    evict(dir.path())?;
    let broker = start(dir.path()).await?;
    println!("| By {}, cold | {} |", label.word(), shop.measure(&broker, pending / 4).await?);
    broker.kill().await
}

pub async fn run(&Plan { pending, only_cancel, ref by }: &Plan) -> Result<()> {
    println!("| {} timers | A second | CPU for each, µs |\n|---|---|---|", rounded(pending as f64));
    for label in by {
        send_and_cancel(pending, *label).await?;
    }
    if only_cancel {
        return Ok(());
    }
    println!(
        "\n| Cancelled, and cache | Orders a second | CPU for each, µs | Bytes written for each | Of those, relocated \
         | Lateness: p50, p99, most, ms | Anonymous memory, MiB |\n|---|---|---|---|---|---|---|"
    );
    for label in by {
        warm_and_cold(pending, *label).await?;
    }
    Ok(())
}
