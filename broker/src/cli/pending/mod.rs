//! `tminus pending`: finding, counting, cancelling and rescheduling delayed messages.

mod apache;
mod change;
mod export;
mod import;
mod record;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use tminus_client::{Connection, Error};
use tminus_protocol::codes::response;
use tminus_protocol::duration;
use tminus_protocol::names::RETRY_PREFIX;
use tminus_protocol::pending::{Action, By, Count, Counts, Delayed, List, Page, State, Target};

use self::change::Selection;
use super::output::{Format, table};
use super::times::{self, When};
use super::{Client, trimmed};

/// How many of a schedule's next times fit in a table.
const SHOWN_TIMES: usize = 3;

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
    #[command(mut_group("target", |group| group.required(true)))]
    Show(Which),
    /// Count pending and overdue messages, by topic and by level
    Count,
    /// Withdraw pending messages
    Cancel(Selection),
    /// Give pending messages a new due time
    #[command(mut_group("when", |group| group.required(true)))]
    Reschedule {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        when: When,
        /// This much later than each message's own time, or earlier as in -1h
        #[arg(long, value_name = "DURATION", value_parser = times::parse_shift, allow_hyphen_values = true, group = "when")]
        by: Option<i64>,
    },
    /// Deliver pending messages now. A schedule gets an extra occurrence, and stays as it is
    Fire(Selection),
    /// Print a topic's pending messages whole, as JSON lines
    Export(export::Export),
    /// Store the messages of an export, except those that an earlier import has stored
    Import(import::Import),
}

#[derive(Args)]
#[command(group(ArgGroup::new("target")))]
struct Which {
    #[arg(value_parser = trimmed)]
    topic: String,
    /// Every message with this key
    #[arg(long, group = "target")]
    key: Option<String>,
    /// The message with this name
    #[arg(long, group = "target")]
    name: Option<String>,
    /// The message with this offset message id
    #[arg(long, group = "target")]
    id: Option<String>,
}

impl Which {
    fn target(&self) -> Option<Target> {
        let Self { topic, key, name, id } = self;
        let by =
            key.clone().map(By::Key).or(name.clone().map(By::Name)).or(id.clone().map(By::Id))?;
        Some(Target { topic: topic.clone(), by })
    }
}

impl Pending {
    pub async fn run(self) -> Result<()> {
        let client = &self.client;
        let all_shards = async || client.shards().await?.all().await;
        let format = client.output;
        let (selection, action) = match self.command {
            Command::Export(export) => return export.run(client).await,
            Command::Import(import) => return import.run(client).await,
            Command::List { topic, from, until, limit } => {
                let topic = topic.trim().to_owned();
                let query =
                    List { topic, from_ms: from.unwrap_or(0), until_ms: until, ..List::default() };
                return list(&all_shards().await?, format, query, limit as usize).await;
            }
            Command::Show(which) => {
                let target = which.target().expect("clap requires one");
                return show(&all_shards().await?, format, target).await;
            }
            Command::Count => return count(&all_shards().await?, format).await,
            Command::Cancel(selection) => (selection, Action::Cancel),
            Command::Fire(selection) => (selection, change::FIRE),
            Command::Reschedule { selection, when, by } => {
                let actions = [
                    when.delay.map(Action::RescheduleAfterMs),
                    when.level.map(Action::RescheduleToLevel),
                    when.at.map(Action::RescheduleAtMs),
                    by.map(|ms| Action::RescheduleBy { ms, token: fastrand::u32(..) }),
                ];
                (selection, actions.into_iter().flatten().next().expect("clap requires one"))
            }
        };
        change::run(&client.shards().await?, format, selection, action).await
    }
}

/// One shard's page of a listing. A shard may lack a new topic, or a retry topic, that another has.
async fn page_of(shard: &Connection, shards: &[Connection], query: &List) -> Result<Page> {
    let page = shard.list_pending(query).await;
    if let Err(Error::Refused { code: response::TOPIC_NOT_EXIST, .. }) = page {
        let nothing = List { limit: Some(1), page: None, ..query.clone() };
        for other in shards {
            if other.list_pending(&nothing).await.is_ok() {
                return Ok(Page::default());
            }
        }
    }
    Ok(page?)
}

async fn list(shards: &[Connection], format: Format, query: List, limit: usize) -> Result<()> {
    let mut messages = Vec::new();
    let mut has_more = false;
    for shard in shards {
        let mut query = query.clone();
        let mut left = limit;
        loop {
            query.limit = Some(left);
            let page = page_of(shard, shards, &query).await?;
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
        return Err(Error::Refused {
            code: response::QUERY_NOT_FOUND,
            remark: target.by.unknown().to_owned(),
        }
        .into());
    }
    print_messages(format, &page.messages)?;
    if page.next.is_some() {
        eprintln!("The key has more messages than these.");
    }
    let retries = page.messages.iter().map(|it| &it.topic).filter(|it| **it != target.topic);
    for topic in BTreeSet::from_iter(retries) {
        eprintln!("To drop a retry: tminus pending cancel '{topic}' --id ID");
    }
    Ok(())
}

fn print_messages(format: Format, messages: &[Delayed]) -> Result<()> {
    let row = |message: &Delayed| {
        let state = match message.state {
            State::Pending if message.topic.starts_with(RETRY_PREFIX) => "retry due",
            State::Pending => "due",
            State::Delivered => "delivered",
            State::Cancelled => "cancelled",
            State::Undeliverable => "given up",
        };
        [
            message.id.clone().unwrap_or("-".to_owned()),
            match message.settled_ms.or(message.due_ms) {
                Some(time_ms) => format!("{state} {}", times::show_relative(time_ms)),
                None => state.to_owned(),
            },
            message.due_ms.map_or("-".to_owned(), times::show),
            message.level.map_or("-".to_owned(), |level| level.to_string()),
            message.tag.clone().unwrap_or("-".to_owned()),
            message.name.clone().unwrap_or("-".to_owned()),
            message.keys.join(" "),
        ]
    };
    format.print(&messages, || {
        let all =
            table(["ID", "STATE", "DUE", "LEVEL", "TAG", "NAME", "KEYS"], messages.iter().map(row));
        let schedules = Vec::from_iter(messages.iter().filter_map(schedule_row));
        match schedules.is_empty() {
            true => all,
            false => format!(
                "{all}\n\n{}",
                table(["SCHEDULE", "RECURS", "IF MISSED", "UNTIL", "NEXT"], schedules)
            ),
        }
    })
}

fn schedule_row(message: &Delayed) -> Option<[String; 5]> {
    let schedule = message.schedule.as_ref()?;
    let every = schedule.every_ms.map(|ms| format!("every {}", duration::format(ms)));
    let zone = schedule.time_zone.as_ref().map(|zone| format!("in {zone}"));
    let jitter = schedule.jitter_ms.map(|ms| format!("with jitter {}", duration::format(ms)));
    let rule = Vec::from_iter([schedule.cron.clone(), every, zone, jitter].into_iter().flatten());
    let show = |time_ms: &u64| times::show_in(*time_ms, schedule.time_zone.as_deref());
    Some([
        message.name.clone()?,
        rule.join(" "),
        schedule.if_missed.to_string(),
        schedule.until_ms.as_ref().map_or("-".to_owned(), show),
        Vec::from_iter(schedule.next_ms.iter().take(SHOWN_TIMES).map(show)).join(" "),
    ])
}

fn add<K: Ord>(sums: &mut BTreeMap<K, Count>, counts: BTreeMap<K, Count>) {
    for (key, count) in counts {
        let sum = sums.entry(key).or_default();
        *sum = Count {
            pending: sum.pending + count.pending,
            overdue: sum.overdue + count.overdue,
            held: sum.held + count.held,
        };
    }
}

async fn count(shards: &[Connection], format: Format) -> Result<()> {
    let mut counts = Counts::default();
    for shard in shards {
        let Counts { topics, levels } = shard.count_pending().await?;
        add(&mut counts.topics, topics);
        add(&mut counts.levels, levels);
    }
    let row = |name: String, count: &Count| {
        [name, count.pending.to_string(), count.overdue.to_string(), count.held.to_string()]
    };
    let level_name = |level: u16| if level == 0 { "by time".to_owned() } else { level.to_string() };
    let topics = counts.topics.iter().map(|(topic, count)| row(topic.clone(), count));
    let levels = counts.levels.iter().map(|(level, count)| row(level_name(*level), count));
    format.print(&counts, || {
        format!(
            "{}\n\n{}",
            table(["TOPIC", "PENDING", "OVERDUE", "HELD"], topics),
            table(["LEVEL", "PENDING", "OVERDUE", "HELD"], levels)
        )
    })
}
