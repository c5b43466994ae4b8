//! `tminus pending export`: printing a topic's pending messages as JSON lines.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufWriter, Stdout, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use tminus_client::{Connection, Error, Exported};
use tminus_protocol::bodies::to_json;
use tminus_protocol::codes::response;
use tminus_protocol::export::Carried;
use tminus_protocol::pending::List;

use super::apache;
use super::record::Record;
use crate::cli::output::counted;
use crate::cli::{Client, Finding, times, trimmed};

/// How long an export goes on reading the shards again, while messages move between them.
const MOVES_LIMIT: Duration = Duration::from_secs(120);
const MOVES_PAUSE: Duration = Duration::from_millis(250);

// The arguments of `tminus pending export`.
#[derive(Args)]
pub struct Export {
    #[arg(value_parser = trimmed)]
    topic: String,
    /// Due at or after this time, or this long from now
    #[arg(long, value_name = "TIME", value_parser = times::parse_bound)]
    from: Option<u64>,
    /// Due before this time, or this long from now
    #[arg(long, value_name = "TIME", value_parser = times::parse_bound)]
    until: Option<u64>,
    /// Read the Apache RocketMQ broker of this name, which must have been restarted as a slave
    #[arg(long, value_name = "BROKER", value_parser = trimmed, conflicts_with = "shard")]
    apache: Option<String>,
}

/// Prints records to standard output, each once.
pub struct Printer {
    out: BufWriter<Stdout>,
    due_ms: Range<u64>,
    /// The labels of the records so far. A message is met again after a move or a reschedule, and a schedule after
    /// it has fired.
    printed: HashSet<u128>,
    bar: ProgressBar,
}

impl Printer {
    pub fn print(&mut self, carried: Carried) -> Result<()> {
        let record = Record::of(carried);
        if self.due_ms.contains(&carried.due_ms)
            && record.label().is_none_or(|label| self.printed.insert(label))
        {
            self.out.write_all(&to_json(&record))?;
            self.out.write_all(b"\n")?;
            if self.printed.len().is_multiple_of(1000) {
                self.bar.set_message(format!("{} exported", self.printed.len()));
            }
        }
        Ok(())
    }
}

impl Export {
    pub async fn run(self, client: &Client) -> Result<()> {
        let mut printer = Printer {
            out: BufWriter::with_capacity(256 << 10, io::stdout()),
            due_ms: self.from.unwrap_or(0)..self.until.unwrap_or(u64::MAX),
            printed: HashSet::new(),
            bar: ProgressBar::new_spinner(),
        };
        let read = match &self.apache {
            Some(broker) => apache::export(client, broker, &self.topic, &mut printer).await,
            None => self.read_shards(client, &mut printer).await,
        };
        printer.bar.finish_and_clear();
        printer.out.flush()?;
        let count = counted(printer.printed.len() as u64, "message");
        match read {
            Err(cause) if !printer.printed.is_empty() => {
                Err(cause.context(format!("the export is incomplete, with {count}")))
            }
            read => read.map(|()| eprintln!("exported {count}")),
        }
    }

    /// Reads every shard in turn. A message that moves from a later shard to an earlier one meanwhile is on neither
    /// when it is looked for, so the shards are read again until nothing has moved during a whole reading.
    async fn read_shards(&self, client: &Client, printer: &mut Printer) -> Result<()> {
        let mut deadline = None;
        let (mut shards, mut moves) = self.survey(client).await?;
        loop {
            let mut damaged = 0;
            for shard in &shards {
                damaged += self.read_shard(shard, printer).await?;
            }
            let moves_before = moves;
            (shards, moves) = self.survey(client).await?;
            if moves == moves_before {
                let unread = format!("{} could not be read", counted(damaged, "damaged record"));
                return if damaged == 0 { Ok(()) } else { Err(Finding::Unhealthy(unread).into()) };
            }
            ensure!(
                Instant::now() < *deadline.get_or_insert(Instant::now() + MOVES_LIMIT),
                "messages keep moving between shards; export again when they have stopped"
            );
            tokio::time::sleep(MOVES_PAUSE).await;
        }
    }

    /// Connects to the shards that there are now. Also returns the last move of each that has the topic, by name.
    async fn survey(&self, client: &Client) -> Result<(Vec<Connection>, BTreeMap<String, u64>)> {
        let shards = client.shards().await?;
        let nothing = List { topic: self.topic.clone(), until_ms: Some(0), ..List::default() };
        let (mut found, mut moves, mut missing) = (Vec::new(), BTreeMap::new(), None);
        for (name, shard) in shards.names().zip(shards.all().await?) {
            match shard.export_pending(&nothing).await {
                // Each shard makes a group's retry topic only when it needs one.
                Err(cause @ Error::Refused { code: response::TOPIC_NOT_EXIST, .. }) => {
                    missing = Some(cause)
                }
                page => {
                    moves.insert(name.to_owned(), page?.last_move);
                    found.push(shard);
                }
            }
        }
        missing.filter(|_| found.is_empty()).map_or(Ok((found, moves)), |cause| Err(cause.into()))
    }

    /// Prints one shard's messages. Returns how many more it has whose records are damaged.
    async fn read_shard(&self, shard: &Connection, printer: &mut Printer) -> Result<u64> {
        let mut query = List {
            topic: self.topic.clone(),
            from_ms: printer.due_ms.start,
            until_ms: self.until,
            ..List::default()
        };
        let mut all_damaged = 0;
        loop {
            let Exported { messages, damaged, next, .. } = shard.export_pending(&query).await?;
            Carried::all(&messages).try_for_each(|carried| printer.print(carried?))?;
            all_damaged += damaged;
            query.page = next;
            if query.page.is_none() {
                return Ok(all_damaged);
            }
        }
    }
}
