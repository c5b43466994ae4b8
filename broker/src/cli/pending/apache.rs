//! `tminus pending export --apache`: finding the delayed messages that wait in an Apache RocketMQ broker.
//!
//! Apache keeps them in two topics of its own, among those that have fired:
//!
//! - Each delay level has a queue, and an offset up to which that has fired.
//! - All timers share one queue. Each belongs to a **slot** of the timer wheel, which fires its slots in order of
//!   time. A recall is one more message in its timer's slot. A timer that is days away is **rolled**: every so often
//!   it is stored again, and the earlier copies stay.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use tminus_client::{Connection, Error, Queue, QueueEntry};
use tminus_protocol::codes::response::SYSTEM_ERROR;
use tminus_protocol::export::Carried;
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, *};
use tminus_protocol::timer_name::Fingerprint;
use tokio::time::sleep;

use super::export::Printer;
use crate::cli::output::printable;
use crate::cli::{Client, Finding};

const LEVEL_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const TIMER_QUEUE: Queue = Queue { topic: "rmq_sys_wheel_timer", number: 0 };
/// The property of a recall. It has its timer's unique key, with or without the topic and `+` before it.
const RECALLED_KEY: &str = "TIMER_DEL_UNIQKEY";
const ROLL_TIMES: &str = "TIMER_ROLL_TIMES";
const FIGURES_RETRIES: usize = 50;
const FIGURES_PAUSE: Duration = Duration::from_millis(200);
const PAGE_ENTRIES: u64 = 1000;
/// The most reads in flight, and about the most bytes that they may ask for.
const READS_IN_FLIGHT: usize = 64;
const BYTES_IN_FLIGHT: usize = 32 << 20;
/// With any of these settings, a slave may fire messages, or the timers are kept elsewhere.
const UNSUPPORTED: [&str; 4] = [
    "enableSlaveActingMaster",
    "enableControllerMode",
    "enableDLegerCommitLog",
    "timerRocksDBEnable",
];

/// Prints the messages for `topic` that wait in the broker called `name`, and lists the other topics that have any.
pub async fn export(client: &Client, name: &str, topic: &str, printer: &mut Printer) -> Result<()> {
    let broker = connect(client, name).await?;
    let settings = broker.apache_settings().await?;
    let figures = figures(&broker).await?;
    let setting = |key: &str| settings.get(key).map_or("", |value| value.trim());
    ensure!(setting("brokerName") == name, "the address of {name} leads to another broker");
    ensure!(setting("brokerRole") == "SLAVE", "{name} must be restarted with brokerRole=SLAVE");
    if let Some(key) = UNSUPPORTED.into_iter().find(|key| setting(key) == "true") {
        bail!("a broker that has {key}=true cannot be exported");
    }
    let mut waiting = Waiting {
        topic,
        printer,
        copies: HashMap::new(),
        met: HashMap::new(),
        others: BTreeMap::new(),
    };
    let levels = setting("messageDelayLevel").split_whitespace().count() as u32;
    read_levels(&broker, levels, &figures, &mut waiting).await?;
    if setting("timerWheelEnable") == "true" {
        let behind = figures.get("timerOffsetBehind").and_then(|count| count.parse().ok());
        let behind = behind.context("the broker has no figure timerOffsetBehind")?;
        let slot_ms = setting("timerPrecisionMs").parse().context("timerPrecisionMs")?;
        read_timers(&broker, slot_ms, behind, &mut waiting).await?;
    }
    for (other, count) in waiting.others {
        eprintln!("also waiting on {name}: {count} for {}", printable(&other));
    }
    Ok(())
}

/// Connects to a broker, provided that no broker of its name is a master. A master fires what is being exported.
async fn connect(client: &Client, name: &str) -> Result<Connection> {
    let (dialer, _, mut cluster) = client.cluster().await?;
    let names = Vec::from_iter(cluster.broker_addr_table.keys().cloned()).join(", ");
    let missing = Finding::Missing(format!("there is no such broker; the brokers are {names}"));
    let addresses = cluster.broker_addr_table.remove(name).ok_or(missing)?.broker_addrs;
    match Vec::from_iter(addresses)[..] {
        [(0, _), ..] => bail!(
            "{name} has a master, which would fire these messages too; stop it, and start it again with \
             brokerRole=SLAVE and brokerId=1"
        ),
        [(_, ref address)] => crate::cli::client::connect(&dialer, address).await,
        _ => bail!(
            "{name} has several slaves; only its former master knows what has fired, so stop the rest"
        ),
    }
}

/// Reads a broker's figures. For a moment after its start, Apache fails to work out the rates among them.
async fn figures(broker: &Connection) -> Result<HashMap<String, String>> {
    for _ in 0..FIGURES_RETRIES {
        match broker.apache_figures().await {
            Err(Error::Refused { code: SYSTEM_ERROR, .. }) => sleep(FIGURES_PAUSE).await,
            figures => return Ok(figures?),
        }
    }
    Ok(broker.apache_figures().await?)
}

/// Takes each message that has not fired, and prints it or counts it.
struct Waiting<'a> {
    topic: &'a str,
    printer: &'a mut Printer,
    /// How many messages so far have had each hash of a send and each number of rolls.
    copies: HashMap<(u128, u64), u64>,
    /// How many different messages have been met with each hash of a send.
    met: HashMap<u128, u64>,
    /// How many messages wait for each other topic.
    others: BTreeMap<String, u64>,
}

impl Waiting<'_> {
    /// Notes a timer that is in its own topic, and so has fired.
    fn note_fired(&mut self, message: &Message, due_ms: u64) {
        *self.met.entry(send_hash(message.topic, message, due_ms)).or_default() += 1;
    }

    /// Prints or counts a message, unless it has fired or is a rolled copy of one that came before. An application
    /// can send one `Message` object twice in a millisecond, so equal messages are told apart by counting them.
    fn take(&mut self, message: Message, due_ms: u64) -> Result<()> {
        let topic = text(&message, REAL_TOPIC);
        let send = send_hash(topic, &message, due_ms);
        let rolls = number(&message, ROLL_TIMES).unwrap_or(0);
        let copy = *self.copies.entry((send, rolls)).and_modify(|it| *it += 1).or_insert(1);
        let met = self.met.entry(send).or_default();
        if copy <= *met {
            return Ok(());
        }
        *met = copy;
        if topic != self.topic {
            *self.others.entry(topic.into()).or_default() += 1;
            return Ok(());
        }
        let identity = Fingerprint::of([&send.to_be_bytes()[..], &copy.to_be_bytes()]).0;
        let message = Message { queue_id: real_queue(&message), ..message };
        self.printer.print(Carried { identity, due_ms, message })
    }
}

/// Hashes what a message shares with its rolled copies, and with its delivery.
fn send_hash(topic: &str, message: &Message, due_ms: u64) -> u128 {
    let (born_ms, due_ms) = (message.born_ms.to_be_bytes(), due_ms.to_be_bytes());
    let unique_key = text(message, UNIQ_KEY).as_bytes();
    Fingerprint::of([topic.as_bytes(), unique_key, &born_ms, &due_ms, message.body]).0
}

fn real_queue(message: &Message) -> u32 {
    text(message, REAL_QID).parse().unwrap_or(0)
}

/// When a timer is due. A slot fires when it ends, and only a timer that was sent with a time says more than that.
fn timer_due_ms(message: &Message, slot: u64, slot_ms: u64) -> u64 {
    let end_ms = slot.saturating_add(slot_ms);
    let has_time = [TIMER_DELAY_SEC, TIMER_DELAY_MS].iter().all(|it| text(message, it).is_empty());
    let asked_ms = number(message, TIMER_DELIVER_MS).filter(|_| has_time);
    asked_ms.filter(|ms| (slot..end_ms).contains(ms)).unwrap_or(end_ms)
}

fn text<'a>(message: &Message<'a>, key: &str) -> &'a str {
    properties::get(message.properties, key).unwrap_or_default()
}

fn number(message: &Message, key: &str) -> Option<u64> {
    text(message, key).parse().ok()
}

async fn read_levels(
    broker: &Connection,
    levels: u32,
    figures: &HashMap<String, String>,
    waiting: &mut Waiting<'_>,
) -> Result<()> {
    // A level has no figure until it has had a message. One that the table no longer has keeps its figure.
    let mut fired = BTreeMap::from_iter((1..=levels).map(|level| (level, 0)));
    for (key, value) in figures {
        let Some(level) = key.strip_prefix("scheduleMessageOffset_") else { continue };
        let offset = value.split(',').next().and_then(|offset| offset.parse().ok());
        let (level, offset) = (level.parse().ok().filter(|level| *level > 0).zip(offset))
            .with_context(|| format!("the broker's figure {key} is malformed: {value}"))?;
        fired.insert(level, offset);
    }
    for (level, offset) in fired {
        let queue = Queue { topic: LEVEL_TOPIC, number: level - 1 };
        scan(broker, queue, offset, |entry, message| {
            waiting.take(message, entry.tags_code.try_into().context("a due time is negative")?)
        })
        .await?;
    }
    Ok(())
}

/// Reads the timers' queue, and then its unfired timers again, since a recall comes after its timer. The last
/// `behind` timers of the queue had not reached the wheel, and so may be unfired even if their slots have fired.
async fn read_timers(
    broker: &Connection,
    slot_ms: u64,
    behind: u64,
    waiting: &mut Waiting<'_>,
) -> Result<()> {
    let first_unfired_ms = broker.apache_wheel_time_ms().await?;
    let in_wheel = broker.max_offset(TIMER_QUEUE).await?.saturating_sub(behind);
    let mut earliest_ms = u64::MAX;
    let (mut unfired, mut recalls) = (Vec::new(), HashSet::new());
    let mut queues = BTreeSet::new();
    scan(broker, TIMER_QUEUE, 0, |entry, message| {
        let slot = number(&message, TIMER_OUT_MS).context("a timer has no time")?;
        match text(&message, RECALLED_KEY) {
            _ if slot < first_unfired_ms && message.queue_offset < in_wheel => {}
            "" => {
                queues.insert((text(&message, REAL_TOPIC).to_owned(), real_queue(&message)));
                earliest_ms = earliest_ms.min(slot);
                unfired.push(entry);
            }
            key => _ = recalls.insert((slot, key.to_owned())),
        }
        Ok(())
    })
    .await?;
    // The broker may have stopped in the middle of a slot. Only the timers' own queues say which of those have fired.
    for (topic, queue_number) in &queues {
        let queue = Queue { topic, number: *queue_number };
        let from = broker.apache_offset_at(queue, earliest_ms).await?;
        scan(broker, queue, from, |_, message| {
            if let Some(slot) = number(&message, TIMER_OUT_MS) {
                waiting.note_fired(&message, timer_due_ms(&message, slot, slot_ms));
            }
            Ok(())
        })
        .await?;
    }
    for entries in unfired.chunks(PAGE_ENTRIES as usize) {
        read(broker, TIMER_QUEUE, entries, |_, message| {
            let slot = number(&message, TIMER_OUT_MS).context("a timer has no time")?;
            let key = text(&message, UNIQ_KEY);
            let keys = [key.to_owned(), format!("{}+{key}", text(&message, REAL_TOPIC))];
            if keys.into_iter().any(|key| recalls.contains(&(slot, key))) {
                return Ok(());
            }
            waiting.take(message, timer_due_ms(&message, slot, slot_ms))
        })
        .await?;
    }
    Ok(())
}

/// Visits a queue's messages in order, from an offset on.
async fn scan(
    broker: &Connection,
    queue: Queue<'_>,
    from: u64,
    mut visit: impl FnMut(QueueEntry, Message) -> Result<()>,
) -> Result<()> {
    let offsets = broker.apache_offsets(queue).await?;
    let mut offset = from.max(offsets.start);
    while offset < offsets.end {
        let entries = broker.apache_entries(queue, offset, PAGE_ENTRIES).await?;
        read(broker, queue, &entries, &mut visit).await?;
        offset += entries.len() as u64;
    }
    Ok(())
}

/// Visits the messages of some entries in order, while the next are being read.
async fn read(
    broker: &Connection,
    queue: Queue<'_>,
    entries: &[QueueEntry],
    mut visit: impl FnMut(QueueEntry, Message) -> Result<()>,
) -> Result<()> {
    let largest = entries.iter().map(|entry| entry.size as usize).max().unwrap_or(0);
    let mut answers = stream::iter(entries)
        .map(async |entry| (*entry, broker.apache_message(queue.topic, entry.log_offset).await))
        .buffered((BYTES_IN_FLIGHT / largest.max(1)).clamp(1, READS_IN_FLIGHT));
    while let Some((entry, bytes)) = answers.next().await {
        let place = || format!("cannot read the message at {} of the commit log", entry.log_offset);
        let bytes = bytes.with_context(place)?;
        visit(entry, Message::decode(&mut &bytes[..]).with_context(place)?)?;
    }
    Ok(())
}
