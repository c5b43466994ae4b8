//! `tminus pending`: finding, counting, cancelling and rescheduling delayed messages.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, Subcommand};
use tminus_client::{Connection, Error};
use tminus_protocol::codes::response;
use tminus_protocol::pending::{
    Action, By, Changed, Count, Counts, Delayed, List, Page, State, Target, UNKNOWN,
};

use super::Client;
use super::output::{Format, counted, table};
use super::times::{self, When};

// The arguments of `tminus pending`.
#[derive(Args)]
pub struct Pending {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// List a topic's pending messages, the first due first
    List {
        topic: String,
        /// Due at or after this time, or this long from now
        #[arg(long, value_name = "TIME", value_parser = times::parse_bound)]
        from: Option<u64>,
        /// Due before this time, or this long from now
        #[arg(long, value_name = "TIME", value_parser = times::parse_bound)]
        until: Option<u64>,
        /// The most to list
        #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show whether a delayed message is pending, delivered or cancelled
    Show(Which),
    /// Count pending and overdue messages, by topic and by level
    Count,
    /// Withdraw a pending message
    Cancel(Which),
    /// Give a pending message a new due time
    #[command(mut_group("when", |group| group.required(true)))]
    Reschedule {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        when: When,
    },
    /// Deliver a pending message now
    Fire(Which),
}

#[derive(Args)]
struct Which {
    topic: String,
    /// Every message with this key
    #[arg(long, required_unless_present = "id")]
    key: Option<String>,
    /// The message with this offset message id
    #[arg(long, conflicts_with = "key")]
    id: Option<String>,
}

impl From<Which> for Target {
    fn from(Which { topic, key, id }: Which) -> Self {
        Self {
            topic: topic.trim().to_owned(),
            by: id.map_or(By::Key(key.unwrap_or_default()), By::Id),
        }
    }
}

impl Pending {
    pub async fn run(self) -> Result<()> {
        let shards = self.client.shards().await?;
        let format = self.client.output;
        let (which, action) = match self.command {
            Command::List { topic, from, until, limit } => {
                let topic = topic.trim().to_owned();
                let query =
                    List { topic, from_ms: from.unwrap_or(0), until_ms: until, ..List::default() };
                return list(&shards.all().await?, format, query, limit as usize).await;
            }
            Command::Show(which) => return show(&shards.all().await?, format, which.into()).await,
            Command::Count => return count(&shards.all().await?, format).await,
            Command::Cancel(which) => (which, Action::Cancel),
            Command::Fire(which) => (which, Action::RescheduleAfterMs(0)),
            Command::Reschedule { which, when } => {
                let level = when.level.map(Action::RescheduleToLevel);
                let at = when.at.map(Action::RescheduleAtMs);
                (
                    which,
                    when.delay
                        .map(Action::RescheduleAfterMs)
                        .or(level)
                        .or(at)
                        .expect("clap requires one"),
                )
            }
        };
        // Whichever shard gets the timer operation asks the other shards.
        let changed = shards.any().await?.change_pending(which.into(), action).await?;
        format.print(&changed, || describe(changed))
    }
}

fn describe(Changed { count, due_ms, continues }: Changed) -> String {
    let messages = counted(count, "message");
    let done = match due_ms {
        Some(due_ms) => format!("rescheduled {messages} to {}", times::show(due_ms)),
        None if count == 0 => "already cancelled".to_owned(),
        None => format!("cancelled {messages}"),
    };
    if continues { format!("{done} so far; the broker will finish the rest") } else { done }
}

async fn list(shards: &[Connection], format: Format, query: List, limit: usize) -> Result<()> {
    let mut messages = Vec::new();
    let mut has_more = false;
    for shard in shards {
        let mut query = query.clone();
        let mut left = limit;
        loop {
            query.limit = Some(left);
            let page = shard.list_pending(&query).await?;
            left = left.saturating_sub(page.messages.len());
            messages.extend(page.messages);
            query.page = page.next;
            if query.page.is_none() || left == 0 {
                break;
            }
        }
        has_more |= query.page.is_some();
    }
    messages.sort_by_key(|message| message.due_ms);
    print_messages(format, &messages[..limit.min(messages.len())])?;
    if has_more || messages.len() > limit {
        eprintln!("There are more: raise --limit, or narrow the range with --from and --until.");
    }
    Ok(())
}

async fn show(shards: &[Connection], format: Format, target: Target) -> Result<()> {
    let mut page = Page::default();
    for shard in shards {
        let Page { messages, next } = shard.find_delayed(&target).await?;
        page.messages.extend(messages);
        page.next = page.next.or(next);
    }
    if page.messages.is_empty() {
        return Err(
            Error::Refused { code: response::QUERY_NOT_FOUND, remark: UNKNOWN.to_owned() }.into()
        );
    }
    print_messages(format, &page.messages)?;
    if page.next.is_some() {
        eprintln!("The key has more messages than these.");
    }
    Ok(())
}

fn print_messages(format: Format, messages: &[Delayed]) -> Result<()> {
    let row = |message: &Delayed| {
        let state = match message.state {
            State::Pending => "due",
            State::Delivered => "delivered",
            State::Cancelled => "cancelled",
            State::Undeliverable => "given up",
        };
        [
            message.id.clone(),
            format!(
                "{state} {}",
                times::show_relative(message.settled_ms.unwrap_or(message.due_ms))
            ),
            times::show(message.due_ms),
            message.level.map_or("-".to_owned(), |level| level.to_string()),
            message.tag.clone().unwrap_or("-".to_owned()),
            message.keys.join(" "),
        ]
    };
    format.print(&messages, || {
        table(["ID", "STATE", "DUE", "LEVEL", "TAG", "KEYS"], messages.iter().map(row))
    })
}

fn add<K: Ord>(sums: &mut BTreeMap<K, Count>, counts: BTreeMap<K, Count>) {
    for (key, count) in counts {
        let sum = sums.entry(key).or_default();
        *sum = Count { pending: sum.pending + count.pending, overdue: sum.overdue + count.overdue };
    }
}

async fn count(shards: &[Connection], format: Format) -> Result<()> {
    let mut counts = Counts::default();
    for shard in shards {
        let Counts { topics, levels } = shard.count_pending().await?;
        add(&mut counts.topics, topics);
        add(&mut counts.levels, levels);
    }
    let row =
        |name: String, count: &Count| [name, count.pending.to_string(), count.overdue.to_string()];
    let level_name = |level: u16| if level == 0 { "by time".to_owned() } else { level.to_string() };
    let topics = counts.topics.iter().map(|(topic, count)| row(topic.clone(), count));
    let levels = counts.levels.iter().map(|(level, count)| row(level_name(*level), count));
    format.print(&counts, || {
        format!(
            "{}\n\n{}",
            table(["TOPIC", "PENDING", "OVERDUE"], topics),
            table(["LEVEL", "PENDING", "OVERDUE"], levels)
        )
    })
}
