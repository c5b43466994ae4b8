//! Cancelling, rescheduling and firing pending messages: those of one key, name or id, or all that match a filter.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use futures::stream::{self, StreamExt};
use tminus_client::{Connection, Error};
use tminus_protocol::codes::response;
use tminus_protocol::pending::{Action, By, Change, Changed, Delayed, List, Target};

use super::{Which, page_of};
use crate::cli::client::Shards;
use crate::cli::output::{Format, counted, printable, progress};
use crate::cli::times;

pub const FIRE: Action = Action::RescheduleAfterMs(0);
/// How many changes are under way at a time, so that they share syncs.
const CONCURRENT_CHANGES: usize = 256;

// The flags that say which messages to change.
#[derive(Args)]
#[command(group(ArgGroup::new("selection").args(["key", "name", "id", "tag", "from", "until"]).multiple(true).required(true)))]
pub struct Selection {
    #[command(flatten)]
    which: Which,
    /// Only these tags, such as "mail || text"; or * for all
    #[arg(long, value_parser = parse_tags, conflicts_with_all = ["name", "id"])]
    tag: Option<String>,
    /// Only those due at or after this time, or this long from now
    #[arg(long, value_name = "TIME", value_parser = times::parse_bound, conflicts_with_all = ["name", "id"])]
    from: Option<u64>,
    /// Only those due before this time, or this long from now
    #[arg(long, value_name = "TIME", value_parser = times::parse_bound, conflicts_with_all = ["name", "id"])]
    until: Option<u64>,
    /// Do not ask before changing what --tag, --from or --until selects
    #[arg(long)]
    yes: bool,
}

fn tags(expression: &str) -> impl Iterator<Item = &str> {
    expression.split("||").map(str::trim)
}

fn parse_tags(text: &str) -> Result<String, &'static str> {
    if tags(text).any(str::is_empty) {
        Err("a tag cannot be blank")
    } else {
        Ok(text.trim().to_owned())
    }
}

impl Selection {
    fn has_filter(&self) -> bool {
        self.tag.is_some() || self.from.is_some() || self.until.is_some()
    }

    fn describe(&self) -> String {
        let Self { which, tag, from, until, .. } = self;
        let flags = [
            ("key", which.key.clone()),
            ("tag", tag.clone()),
            ("from", from.map(times::show)),
            ("until", until.map(times::show)),
        ];
        Vec::from_iter(
            flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag} {}", value?))),
        )
        .join(" ")
    }

    fn matches(&self, message: &Delayed) -> bool {
        self.tag.as_deref().is_none_or(|wanted| {
            tags(wanted).any(|tag| tag == "*" || message.tag.as_deref() == Some(tag))
        }) && self
            .which
            .key
            .as_ref()
            .is_none_or(|key| message.keys.iter().any(|own| own == key.trim()))
    }
}

pub async fn run(
    shards: &Shards,
    format: Format,
    selection: Selection,
    action: Action,
) -> Result<()> {
    let changed = match selection.which.target().filter(|_| !selection.has_filter()) {
        // Whichever shard gets the timer operation asks the other shards.
        Some(target) => {
            let shard = shards.any().await?;
            let creates_topic = matches!((&target.by, action), (By::Name(_), Action::Cancel))
                && matches!(
                    shard.queues(&target.topic).await,
                    Err(Error::Refused { code: response::TOPIC_NOT_EXIST, .. })
                );
            let changed = shard.change_pending(target, action).await?;
            if creates_topic {
                eprintln!(
                    "The topic did not exist, and was created to remember the name. Is it spelt right?"
                );
            }
            changed
        }
        None => change_many(&shards.all().await?, &selection, action).await?,
    };
    format.print(&changed, || match changed.count {
        0 if selection.has_filter() => "no pending message matches".to_owned(),
        0 if selection.which.name.is_some() => {
            "nothing was pending; the name is remembered as cancelled".to_owned()
        }
        _ => describe(changed, action),
    })
}

fn describe(Changed { count, due_ms, continues }: Changed, action: Action) -> String {
    let messages = counted(count, "message");
    let done = match (action, due_ms) {
        (Action::Cancel, _) if count == 0 => "already cancelled".to_owned(),
        (Action::Cancel, _) => format!("cancelled {messages}"),
        (FIRE, _) => format!("fired {messages}"),
        (_, Some(due_ms)) => format!("rescheduled {messages} to {}", times::show(due_ms)),
        (_, None) => format!("rescheduled {messages}"),
    };
    if continues { format!("{done} so far; the broker will finish the rest") } else { done }
}

/// Changes by id each message that matches now. All are listed first, so that none is met again at its new time.
async fn change_many(
    shards: &[Connection],
    selection: &Selection,
    action: Action,
) -> Result<Changed> {
    let topic = &selection.which.topic;
    ensure!(
        selection.until.is_none_or(|until| selection.from < Some(until)),
        "--from must be before --until"
    );
    let found = list(shards, selection).await?;
    let total = found.len() as u64;
    if total > 0 && !selection.yes {
        confirm(action, total, &format!("{topic} ({})", selection.describe()))?;
    }
    let bar = progress("{pos}/{len}");
    bar.set_length(total);
    let one_of = format!("{total} selected by {}", selection.describe());
    let change = |(shard, id): (usize, String)| {
        let target = Target { topic: topic.clone(), by: By::Id(id) };
        shards[shard].change(Change { target, action, one_of: Some(one_of.clone()) })
    };
    let mut answers = stream::iter(found).map(change).buffer_unordered(CONCURRENT_CHANGES);
    let mut changed = Changed { count: 0, due_ms: None, continues: false };
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(one) => changed.count += one.count,
            // The message has been settled since it was listed.
            Err(Error::Refused {
                code: response::ILLEGAL_OPERATION | response::QUERY_NOT_FOUND,
                ..
            }) => {}
            Err(cause) => {
                return Err(cause).context(format!(
                    "stopped after changing at least {} of {total}",
                    changed.count
                ));
            }
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    if changed.count < total {
        eprintln!("{} had fired, or been cancelled or replaced, meanwhile.", total - changed.count);
    }
    Ok(changed)
}

/// The ids of the matching messages, each with its shard's place in `shards`.
async fn list(shards: &[Connection], selection: &Selection) -> Result<BTreeSet<(usize, String)>> {
    let bar = indicatif::ProgressBar::new_spinner();
    let mut found = BTreeSet::new();
    // A message may move to a shard that has been listed already, so all but the last are listed again.
    for (at, shard) in shards.iter().enumerate().chain(shards.iter().enumerate().rev().skip(1)) {
        let mut query = List {
            topic: selection.which.topic.clone(),
            from_ms: selection.from.unwrap_or(0),
            until_ms: selection.until,
            limit: Some(usize::MAX),
            page: None,
        };
        loop {
            let page = page_of(shard, shards, &query).await?;
            let matching = page.messages.into_iter().filter(|it| selection.matches(it));
            found.extend(matching.filter_map(|it| Some((at, it.id?))));
            bar.set_message(format!("{} found", found.len()));
            query.page = page.next;
            if query.page.is_none() {
                break;
            }
        }
    }
    bar.finish_and_clear();
    Ok(found)
}

fn confirm(action: Action, count: u64, selection: &str) -> Result<()> {
    let verb = match action {
        Action::Cancel => "cancel",
        FIRE => "fire",
        _ => "reschedule",
    };
    let what = format!("{verb} {} of {}", counted(count, "pending message"), printable(selection));
    ensure!(io::stdin().is_terminal(), "this would {what}; repeat it with --yes");
    eprint!("Really {what}? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("nothing was changed"),
    }
}
