//! `tminus consume`: printing a topic's messages.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use futures::stream::{FuturesUnordered, StreamExt};
use tminus_client::{Connection, Error, Pull, Queue};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, response};
use tminus_protocol::names::TOOLS_GROUP;
use tminus_protocol::properties::TAGS;

use super::client::Shards;
use super::message::Shown;
use super::output::Format;
use super::{Client, times, trimmed};

const HOLD: Duration = Duration::from_secs(15);

// The arguments of `tminus consume`.
#[derive(Args)]
pub struct Consume {
    #[arg(value_parser = trimmed)]
    topic: String,
    /// earliest, latest, a time, or how long ago
    #[arg(long, value_name = "WHERE", default_value = "earliest", value_parser = times::parse_position)]
    from: u64,
    /// Go on from this group's offsets, where it has any, and move them. It must have no consumer online
    #[arg(long, value_parser = trimmed)]
    group: Option<String>,
    /// Only these tags, such as "paid || shipped". Not with --group, which would lose the others
    #[arg(long, default_value = "*", conflicts_with = "group")]
    tag: String,
    /// Stop after this many
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Wait for more at the end
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    client: Client,
}

/// A queue, and where to stop reading it.
struct Place<'a> {
    name: &'a str,
    shard: Connection,
    queue: Queue<'a>,
    end: u64,
}

async fn has_members(shard: &Connection, group: &str) -> Result<bool> {
    let ask = Command::request(request::GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", group);
    match shard.call(ask).await {
        Err(Error::Refused { code: response::CONSUMER_NOT_ONLINE, .. }) => Ok(false),
        answer => Ok(answer.map(|_| true)?),
    }
}

impl Consume {
    async fn start(&self, shard: &Connection, queue: Queue<'_>) -> Result<u64> {
        let Some(group) = &self.group else { return Ok(shard.offset_at(queue, self.from).await?) };
        if let Some(offset) = shard.committed_offset(group, queue).await? {
            return Ok(offset);
        }
        // The start is committed, so that the next run goes on from it even if this run stops
        // before it reads this queue.
        let offset = shard.offset_at(queue, self.from).await?;
        Ok(shard.commit(group, queue, offset).await.map(|()| offset)?)
    }

    pub async fn run(self) -> Result<()> {
        self.read(&self.client.shards().await?).await
    }

    async fn read<'a>(&'a self, shards: &'a Shards) -> Result<()> {
        let all = shards.all().await?;
        let group = self.group.as_deref().unwrap_or(TOOLS_GROUP);
        let hold = if self.follow { HOLD } else { Duration::ZERO };
        let next = async |place: Place<'a>, offset| {
            let pulled = place
                .shard
                .pull(Pull { hold, tags: Some(&self.tag), ..Pull::new(group, place.queue, offset) })
                .await;
            (place, pulled)
        };
        let mut pulls = FuturesUnordered::new();
        for (name, shard) in shards.names().zip(all) {
            ensure!(
                self.group.is_none() || !has_members(&shard, group).await?,
                "{group} has consumers online, which would miss these messages; leave --group out to only look"
            );
            for number in 0..shard.queues(&self.topic).await? {
                let queue = Queue { topic: &self.topic, number };
                let end = if self.follow { u64::MAX } else { shard.max_offset(queue).await? };
                let offset = self.start(&shard, queue).await?;
                pulls.push(next(Place { name, shard: shard.clone(), queue, end }, offset));
            }
        }
        let mut left = self.count.unwrap_or(u64::MAX);
        let tags = Vec::from_iter(tminus_engine::api::Filter::tags(&self.tag));
        while left > 0
            && let Some((place, pulled)) = pulls.next().await
        {
            let Place { name, shard, queue, end } = &place;
            let pulled = pulled?;
            // Only a pause keeps a message that is in its queue from a group with no other members.
            let is_kept_back = pulled.code == response::PULL_NOT_FOUND && pulled.next_offset < *end;
            ensure!(
                self.follow || !is_kept_back,
                "{group} is paused; leave --group out to only look"
            );
            let mut offset = pulled.next_offset;
            // Tags are compared here too, since the broker compares only a hash of the tag.
            for message in pulled.messages.iter().filter(|it| {
                tags.is_empty() || it.property(TAGS).is_some_and(|tag| tags.contains(&tag))
            }) {
                let shown = Shown::new(name, message);
                let line = if self.client.output == Format::Json {
                    serde_json::to_string(&shown)?
                } else {
                    shown.line()
                };
                writeln!(io::stdout(), "{line}")?;
                left -= 1;
                if left == 0 {
                    offset = message.queue_offset + 1;
                    break;
                }
            }
            if self.group.is_some() {
                shard.commit(group, *queue, offset).await?;
            }
            if offset < *end {
                pulls.push(next(place, offset));
            }
        }
        Ok(())
    }
}
