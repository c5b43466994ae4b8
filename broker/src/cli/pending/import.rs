//! `tminus pending import`: storing the messages of a file of JSON lines, each once however often it is run.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use serde::Serialize;
use tminus_client::{Connection, Error};
use tminus_protocol::codes::response::{SERVICE_NOT_AVAILABLE, SYSTEM_BUSY};
use tminus_protocol::export::Imported;
use tminus_protocol::timer_name::Fingerprint;
use tokio::sync::watch;

use super::record::Record;
use crate::cli::client::Shards;
use crate::cli::lines::{self, BadLine, Chunk};
use crate::cli::output::{BYTES, counted, progress};
use crate::cli::{Client, trimmed};

/// The largest body takes up to twice its 12 MiB in an export.
const MAX_LINE_BYTES: usize = 32 << 20;
const REQUESTS_IN_FLIGHT: usize = 4;
/// How long a request is tried again while the broker is busy, or has no leader.
const RETRY_LIMIT: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

// The arguments of `tminus pending import`.
#[derive(Args)]
pub struct Import {
    #[arg(value_parser = trimmed)]
    topic: String,
    /// A file of JSON lines, or - for standard input
    file: PathBuf,
    /// What to do with a message that was due over half of nameMemory ago, and so may have been imported and
    /// forgotten [default: leave it out, and fail at the end]
    #[arg(long, value_enum, value_name = "ACTION", ignore_case = true)]
    stale: Option<Stale>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stale {
    Fire,
    Skip,
}

/// How many records have had each outcome.
#[derive(Default, Serialize)]
struct Tally {
    stored: u64,
    known: u64,
    stale: u64,
    #[serde(skip)]
    first_stale_line: Option<u64>,
}

impl Tally {
    /// Counts the outcomes of a chunk's lines. Returns the first line that was refused, as an error.
    fn add(&mut self, outcomes: Vec<(u64, Imported)>) -> Result<(), BadLine> {
        let mut result = Ok(());
        for (number, outcome) in outcomes {
            match outcome {
                Imported::Stored => self.stored += 1,
                Imported::Known => self.known += 1,
                Imported::Stale => {
                    self.stale += 1;
                    self.first_stale_line.get_or_insert(number);
                }
                Imported::Refused { code, remark } => {
                    let cause = Error::Refused { code, remark }.into();
                    result = result.and(Err(BadLine { number, cause }));
                }
            }
        }
        result
    }

    fn describe(&self) -> String {
        let mut text = format!("stored {}", counted(self.stored, "message"));
        for (count, what) in [(self.known, "known already"), (self.stale, "stale and left out")] {
            if count > 0 {
                text += &format!(", {count} {what}");
            }
        }
        text
    }
}

impl Import {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (input, bar) = self.open()?;
        let shards = client.shards().await?;
        let shard = RefCell::new(shards.any().await?);
        let sender = Sender { import: &self, shards: &shards, shard, has_failed: Cell::new(false) };
        let mut identities = Identities::default();
        let has_message_groups = Arc::new(AtomicBool::new(false));
        let notes_message_groups = has_message_groups.clone();
        let mut chunks = lines::read(input, MAX_LINE_BYTES, move |number, line| {
            let record = Record::parse(line)?;
            notes_message_groups.fetch_or(record.has_message_group(), Relaxed);
            record.encode(identities.of(&record, number)?)
        });
        // After a failure no more is read, but the requests in flight are counted, so that the tally is true.
        let (stop, mut stopped) = watch::channel(false);
        let one_at_a_time = tokio::sync::Mutex::new(());
        let send = async |chunk| {
            // A chunk that has to be sent again must not be overtaken by later messages of its message groups.
            let _turn = match has_message_groups.load(Relaxed) {
                true => Some(one_at_a_time.lock().await),
                false => None,
            };
            sender.send(chunk).await
        };
        let answers = stream::poll_fn(|cx| chunks.poll_recv(cx))
            .take_until(stopped.changed())
            .map(async |chunk| send(chunk?).await)
            .buffered(REQUESTS_IN_FLIGHT);
        let mut answers = pin!(answers);
        let (mut tally, mut result) = (Tally::default(), Ok(()));
        while let Some(answer) = answers.next().await {
            result = result.and(answer.and_then(|outcomes| tally.add(outcomes)));
            if result.is_err() {
                sender.has_failed.set(true);
                stop.send_replace(true);
            }
            bar.set_message(tally.describe());
        }
        bar.finish_and_clear();
        client.output.print(&tally, || tally.describe())?;
        result.map_err(|BadLine { number, cause }| {
            cause.context(format!(
                "line {number} failed; the lines before it are done, and it is safe to import the file again"
            ))
        })?;
        match tally.first_stale_line.filter(|_| self.stale.is_none()) {
            None => Ok(()),
            Some(number) => Err(anyhow!(
                "line {number} is the first that was due so long ago that an earlier import of it could be \
                 forgotten; import the file again with --stale fire or --stale skip"
            )),
        }
    }

    /// Opens the input as UTF-8, with a bar that shows how much of it has been read.
    fn open(&self) -> Result<(impl Read + Send + use<>, ProgressBar)> {
        let (input, bytes): (Box<dyn Read + Send>, _) = if self.file.as_os_str() == "-" {
            (Box::new(io::stdin()), 0)
        } else {
            let file = File::open(&self.file)
                .with_context(|| format!("cannot read {}", self.file.display()))?;
            let bytes = file.metadata()?.len();
            (Box::new(file), bytes)
        };
        let bar = match bytes {
            0 => ProgressBar::new_spinner(),
            _ => progress(&format!("{BYTES}, {{msg}}")),
        };
        bar.set_length(bytes);
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bar.wrap_read(input));
        Ok((text, bar))
    }
}

/// Gives each record of a file an identity, which is the same whenever the file is read.
#[derive(Default)]
struct Identities {
    /// For each name and id so far, a hash of its record and the number of its line.
    labelled: HashMap<u128, (u64, u64)>,
    /// How often each record that has neither has come so far, by its hash.
    copies: HashMap<u128, u64>,
}

impl Identities {
    fn of(&mut self, record: &Record, number: u64) -> Result<u128> {
        let content = record.content();
        let Some(label) = record.label() else {
            let copy = self.copies.entry(content).and_modify(|count| *count += 1).or_default();
            return Ok(Fingerprint::of([&content.to_be_bytes()[..], &copy.to_be_bytes()]).0);
        };
        // A line that was copied and edited would otherwise be taken for its original, and be lost.
        let (first, line) = *self.labelled.entry(label).or_insert((content as u64, number));
        ensure!(
            first == content as u64,
            "line {line} is another message with the same `name` or `id`; change or remove one"
        );
        Ok(label)
    }
}

/// Sends chunks to one shard, which passes each message to the shard that owns its name.
struct Sender<'a> {
    import: &'a Import,
    shards: &'a Shards,
    shard: RefCell<Connection>,
    /// Whether the import is ending, so that no request is worth trying again.
    has_failed: Cell<bool>,
}

impl Sender<'_> {
    /// Returns the outcome of each line.
    async fn send(&self, chunk: Chunk<Vec<u8>>) -> Result<Vec<(u64, Imported)>, BadLine> {
        let (numbers, messages): (Vec<_>, Vec<_>) = chunk.into_iter().unzip();
        let request = tminus_client::Import {
            topic: &self.import.topic,
            messages: messages.concat().into(),
            token: fastrand::u128(..),
            takes_stale: self.import.stale == Some(Stale::Fire),
        };
        let deadline = Instant::now() + RETRY_LIMIT;
        let is_passing = |code: &i32| matches!(*code, SERVICE_NOT_AVAILABLE | SYSTEM_BUSY);
        let answer = loop {
            let shard = self.shard.borrow().clone();
            let answer = shard.import_pending(&request).await;
            let may_pass = match &answer {
                Ok(outcomes) => (outcomes.iter())
                    .any(|it| matches!(it, Imported::Refused { code, .. } if is_passing(code))),
                Err(Error::Refused { code, .. }) => is_passing(code),
                Err(cause) => matches!(cause, Error::Closed),
            };
            if !may_pass || self.has_failed.get() || Instant::now() >= deadline {
                break answer;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            if answer.is_err()
                && let Ok(shard) = self.shards.any().await
            {
                self.shard.replace(shard);
            }
        };
        let cause = match answer {
            Ok(outcomes) if outcomes.len() == numbers.len() => {
                return Ok(numbers.into_iter().zip(outcomes).collect());
            }
            Ok(_) => Error::Malformed("it has not one outcome for each message".to_owned()),
            Err(cause) => cause,
        };
        Err(BadLine { number: numbers[0], cause: cause.into() })
    }
}
