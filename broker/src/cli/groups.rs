//! `tminus groups`: showing, changing, resetting and deleting consumer groups.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use tminus_client::Error;
use tminus_protocol::bodies::{CustomizedDelays, GroupConfig, GroupRetryPolicy};
use tminus_protocol::codes::{request, response};
use tminus_protocol::firing::GroupPause;
use tminus_protocol::levels::RetryDelays;
use tminus_protocol::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use tminus_protocol::overview::{GroupRow, Row};

use super::client::Shards;
use super::output::{Format, table};
use super::{Client, parse_switch, times, trimmed};

// The arguments of `tminus groups`.
#[derive(Args)]
pub struct Groups {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    client: Client,
}

#[derive(Subcommand)]
enum Command {
    /// List the groups, with their lag in each topic. This is the default
    List,
    /// Show one group, with its members
    Show {
        #[arg(value_parser = trimmed)]
        group: String,
    },
    /// Create a group, or change it
    Set {
        #[arg(value_parser = trimmed)]
        group: String,
        /// Whether its gRPC and POP consumers get each queue in order. Running ones must restart
        #[arg(long, value_name = "true|false", value_parser = parse_switch)]
        fifo: Option<bool>,
        /// How often a failed message comes again before it is a dead letter
        #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
        max_retries: Option<i32>,
        /// The wait before each retry, such as "10s 1m 1h". The last serves for all later ones. With "none", the broker's apply
        #[arg(long, value_name = "DELAYS|none", value_parser = parse_retry_delays)]
        retry_delays: Option<GroupRetryPolicy>,
        /// Whether its consumers get nothing, and its retries wait
        #[arg(long, value_name = "true|false", value_parser = parse_switch)]
        paused: Option<bool>,
    },
    /// Move a group's offsets in a topic, while its consumers run or not
    Reset {
        #[arg(value_parser = trimmed)]
        group: String,
        #[arg(value_parser = trimmed)]
        topic: String,
        /// earliest, latest, a time, or how long ago
        #[arg(long, value_name = "WHERE", value_parser = times::parse_position, required_unless_present = "offset")]
        to: Option<u64>,
        /// Instead of --to: the next offset to consume in one queue
        #[arg(long, conflicts_with = "to", requires = "queue")]
        offset: Option<u64>,
        /// Only this queue. With several shards, give --shard too
        #[arg(long)]
        queue: Option<u32>,
    },
    /// Delete a group, with its offsets, retries and dead letters
    Delete {
        #[arg(value_parser = trimmed)]
        group: String,
        /// Accept the loss of those
        #[arg(long)]
        yes: bool,
    },
}

impl Groups {
    pub async fn run(self) -> Result<()> {
        let shards = self.client.shards().await?;
        let format = self.client.output;
        let (group, done) = match self.command.unwrap_or(Command::List) {
            Command::List => {
                let groups = all(&shards).await?;
                return format.print(&groups, || lags(&groups));
            }
            Command::Show { group } => return show(&shards, format, &group).await,
            Command::Set { group, fifo, max_retries, retry_delays, paused } => {
                let shard = shards.any().await?;
                // A pause is for an incident, so a misspelt name must not pause a new group instead.
                if paused.is_some()
                    && fifo.is_none()
                    && max_retries.is_none()
                    && retry_delays.is_none()
                {
                    shard.group(&group).await?;
                }
                let mut config = match shard.group(&group).await {
                    Err(Error::Refused {
                        code: response::SUBSCRIPTION_GROUP_NOT_EXIST, ..
                    }) => GroupConfig { group_name: group.clone(), ..GroupConfig::default() },
                    config => config?,
                };
                config.consume_message_orderly = fifo.or(config.consume_message_orderly);
                config.tminus_unordered = fifo.map(|fifo| !fifo);
                config.group_retry_policy = retry_delays.or(config.group_retry_policy);
                config.retry_max_times = max_retries.or(config.retry_max_times);
                shard.set_group(&config).await?;
                if let Some(paused) = paused {
                    shard.pause_group(&GroupPause { group: group.clone(), paused }).await?;
                }
                (group, "set")
            }
            Command::Reset { group, topic, to, offset, queue } => {
                let reset =
                    tminus_protocol::Command::request(request::INVOKE_BROKER_TO_RESET_OFFSET);
                // The protocol has -1 for a number that is not given.
                let signed =
                    |number: Option<u64>| number.map_or(-1, |it| it.min(i64::MAX as u64) as i64);
                let reset = reset
                    .field("group", &group)
                    .field("topic", topic)
                    .field("timestamp", signed(to))
                    .field("queueId", signed(queue.map(u64::from)))
                    .field("offset", signed(offset));
                let names = Vec::from_iter(shards.names());
                ensure!(
                    queue.is_none() || names.len() == 1,
                    "each shard has its own queues; give --shard with one of {}",
                    names.join(", ")
                );
                for shard in shards.all().await? {
                    shard.call(reset.clone()).await?;
                }
                (group, "reset")
            }
            Command::Delete { group, yes } => {
                let shard = shards.any().await?;
                shard.group(&group).await?;
                ensure!(
                    yes,
                    "this deletes the offsets, retries and dead letters of {group}; repeat it with --yes"
                );
                let delete = tminus_protocol::Command::request(request::DELETE_SUBSCRIPTIONGROUP);
                shard.call(delete.field("groupName", &group).field("cleanOffset", true)).await?;
                for prefix in [RETRY_PREFIX, DEAD_LETTER_PREFIX] {
                    shard.delete_topic(&format!("{prefix}{group}")).await?;
                }
                (group, "deleted")
            }
        };
        format.print(&json!({"group": group}), || format!("{done} {group}"))
    }
}

fn parse_retry_delays(text: &str) -> Result<GroupRetryPolicy> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(GroupRetryPolicy::default());
    }
    Ok(CustomizedDelays { next: RetryDelays::from_conf(text)?.into_ms() }.into())
}

async fn all(shards: &Shards) -> Result<Vec<GroupRow>> {
    Ok(GroupRow::merge(shards.overviews().await?.into_iter().flat_map(|it| it.groups)))
}

fn lags(groups: &[GroupRow]) -> String {
    let rows = groups.iter().flat_map(|group| {
        let topics = group.topics.iter().map(|it| [it.topic.clone(), it.lag.to_string()]);
        let none = group.topics.is_empty().then(|| ["-"; 2].map(String::from));
        topics.chain(none).map(|[topic, lag]| {
            [
                group.name.clone(),
                topic,
                lag,
                group.members.len().to_string(),
                group.dead_letters.to_string(),
                if group.paused { "paused" } else { "-" }.to_owned(),
            ]
        })
    });
    table(["GROUP", "TOPIC", "LAG", "MEMBERS", "DEAD LETTERS", "STATE"], rows)
}

async fn show(shards: &Shards, format: Format, name: &str) -> Result<()> {
    shards.any().await?.group(name).await?;
    let group = all(shards).await?.into_iter().find(|group| group.name == name).unwrap_or_default();
    format.print(&group, || {
        let retry_delays = match group.retry_delays.is_empty() {
            true => "-".to_owned(),
            false => group.retry_delays.join(" "),
        };
        let settings = [
            if group.fifo || group.unordered {
                group.fifo.to_string()
            } else {
                "as its topics".to_owned()
            },
            group.max_retries.to_string(),
            retry_delays,
            group.paused.to_string(),
        ];
        let settings = table(["FIFO", "MAX RETRIES", "RETRY DELAYS", "PAUSED"], [settings]);
        let members = table(["MEMBER"], group.members.iter().map(|it| [it.clone()]));
        let warnings = group.disagreements.iter().map(|it| format!("warning: {it}"));
        let parts = [lags(std::slice::from_ref(&group)), settings, members];
        Vec::from_iter(parts.into_iter().chain(warnings)).join("\n\n")
    })
}
