//! The application: a producer and a consumer of order timeouts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tminus_client::{Connection, Outgoing, Pull, Queue};

const TIMEOUTS: Queue = Queue { topic: "order-timeouts", number: 0 };
const STOCK: usize = 20;
/// Less than the gap between the story's delays, so that a wrong level shows.
const LEEWAY: Duration = Duration::from_secs(7);
const TIMEOUT: Duration = Duration::from_secs(120);

struct Order {
    placed: Instant,
    timeout: Duration,
    is_open: bool,
}

pub struct Shop {
    name_server: String,
    orders: Vec<Order>,
    paid: BTreeSet<usize>,
    stock: usize,
    next_offset: u64,
}

impl Shop {
    pub fn new(name_server: String) -> Self {
        Self {
            name_server,
            orders: Vec::new(),
            paid: BTreeSet::new(),
            stock: STOCK,
            next_offset: 0,
        }
    }

    /// A Service takes a moment to lead to a new pod, so this tries again, as a stock client does.
    async fn connect(&self) -> Result<Connection> {
        let started = Instant::now();
        loop {
            let attempt = tokio::time::timeout(
                Duration::from_secs(1),
                Connection::open_by_name_server(&self.name_server),
            );
            match attempt.await.context("the broker does not answer").and_then(|result| Ok(result?))
            {
                Err(_) if started.elapsed() < TIMEOUT => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                result => return result,
            }
        }
    }

    /// `timeout` is what the shop expects of `level`. The broker is told only the level.
    pub async fn order(&mut self, count: usize, level: u32, timeout: Duration) -> Result<()> {
        let broker = self.connect().await?;
        for _ in 0..count {
            self.orders.push(Order { placed: Instant::now(), timeout, is_open: true });
            self.stock -= 1;
            let number = self.orders.len();
            let message = Outgoing::new(TIMEOUTS.topic, number.to_string()).queue(TIMEOUTS.number);
            let message = message.name(format_args!("order-{number}")).level(level);
            // Each send is made twice, as by a client that has missed the first answer.
            broker.send(message.clone()).await?;
            broker.send(message).await?;
            println!("  order-{number:<2} placed{:>44}", format!("stock {}", self.stock));
        }
        Ok(())
    }

    /// Cancels orders' timeouts by their names. An order need not have been placed yet.
    pub async fn pay(&mut self, numbers: &[usize]) -> Result<()> {
        let broker = self.connect().await?;
        for &number in numbers {
            let payment = Outgoing::new(TIMEOUTS.topic, "-");
            broker
                .send(payment.property("TMINUS_CANCEL_NAME", format_args!("order-{number}")))
                .await?;
            self.paid.insert(number);
            println!("  order-{number:<2} paid");
        }
        Ok(())
    }

    /// How many orders are neither paid nor timed out.
    fn open_orders(&self) -> usize {
        (1..)
            .zip(&self.orders)
            .filter(|(number, order)| order.is_open && !self.paid.contains(number))
            .count()
    }

    pub async fn await_timeouts(&mut self) -> Result<()> {
        let (broker, started) = (self.connect().await?, Instant::now());
        let spinner = ProgressBar::new_spinner()
            .with_style(ProgressStyle::with_template("  {spinner} {msg} ({elapsed})")?);
        spinner.enable_steady_tick(Duration::from_millis(100));
        while let open @ 1.. = self.open_orders() {
            ensure!(started.elapsed() < TIMEOUT, "{open} timeouts never came");
            spinner.set_message(format!("waiting for {open} timeouts"));
            let pull = Pull {
                hold: Duration::from_secs(15),
                ..Pull::new("shop", TIMEOUTS, self.next_offset)
            };
            let pulled = broker.pull(pull).await?;
            for message in pulled.messages {
                let line = self.time_out(str::from_utf8(&message.body)?.parse()?)?;
                spinner.suspend(|| println!("{line}"));
            }
            self.next_offset = pulled.next_offset;
            broker.commit("shop", TIMEOUTS, self.next_offset).await?;
        }
        spinner.finish_and_clear();
        Ok(())
    }

    fn time_out(&mut self, number: usize) -> Result<String> {
        let order =
            self.orders.get_mut(number.wrapping_sub(1)).context("a timeout names no order")?;
        let waited = order.placed.elapsed();
        ensure!(std::mem::take(&mut order.is_open), "order-{number} timed out twice");
        ensure!(waited >= order.timeout, "order-{number} timed out early, after {waited:?}");
        ensure!(waited < order.timeout + LEEWAY, "order-{number} timed out late, after {waited:?}");
        ensure!(!self.paid.contains(&number), "order-{number} timed out though it was paid");
        self.stock += 1;
        Ok(format!(
            "  order-{number:<2} due after {:>6.3} s: unpaid, released{:>14}",
            waited.as_secs_f64(),
            format!("stock {}", self.stock)
        ))
    }

    pub async fn audit(&self) -> Result<()> {
        let (orders, sold) = (self.orders.len(), self.paid.len());
        let broker = self.connect().await?;
        ensure!(broker.count_pending().await?.topics.is_empty(), "a timeout is still pending");
        let delivered = broker.max_offset(TIMEOUTS).await?;
        ensure!(
            delivered == (orders - sold) as u64 && self.stock + sold == STOCK,
            "the books do not balance"
        );
        println!(
            "  {orders} orders, {sold} paid and {delivered} timed out: none lost, repeated or early."
        );
        println!("  {sold} items sold and {} in stock, of {STOCK}.", self.stock);
        Ok(())
    }
}
