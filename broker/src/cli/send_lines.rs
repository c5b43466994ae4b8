//! `tminus send --lines`: sending a message for each line of standard input.
//!
//! The lines that have come while one batch was being stored make the next. A batch is stored whole or not at all, and
//! only one is unanswered at a time. So the lines keep their order, and a failure can say exactly which were sent.

use std::io;

use anyhow::Result;
use bytes::Bytes;
use indicatif::ProgressBar;
use tminus_client::{Connection, Error, Outgoing};
use tminus_protocol::codes::response::*;
use tminus_protocol::message::MAX_BODY_BYTES;

use super::client::Shards;
use super::lines::{self, BadLine};

/// Sends what `message` makes of each line that is not blank. Returns how many were sent.
pub async fn run(shards: &Shards, message: impl Fn(Bytes) -> Outgoing) -> Result<u64> {
    let copy = |_, line: &str| Ok(Bytes::copy_from_slice(line.as_bytes()));
    let mut chunks = lines::read(io::stdin(), MAX_BODY_BYTES, copy);
    let mut sender = Sender { shards, chosen: None, bar: ProgressBar::new_spinner(), count: 0 };
    while let Some(chunk) = chunks.recv().await {
        let chunk = chunk.map_err(|BadLine { number, cause }| failed_at(number, cause))?;
        let (numbers, messages): (Vec<_>, Vec<_>) =
            chunk.into_iter().map(|(number, line)| (number, message(line))).unzip();
        match sender.send(&messages).await {
            // The refusal may be for one line's sake, or for the batch's size.
            Err(cause) if is_refused(&cause) && messages.len() > 1 => {
                for (number, one) in numbers.chunks(1).zip(messages.chunks(1)) {
                    sender.send(one).await.map_err(|cause| explain(number, cause))?;
                }
            }
            sent => sent.map_err(|cause| explain(&numbers, cause))?,
        }
    }
    sender.bar.finish_and_clear();
    Ok(sender.count)
}

struct Sender<'a> {
    shards: &'a Shards,
    /// The shard that took the first line, and so gets the rest.
    chosen: Option<Connection>,
    bar: ProgressBar,
    count: u64,
}

impl Sender<'_> {
    async fn send(&mut self, messages: &[Outgoing]) -> Result<()> {
        let send = async |shard: Connection| {
            match messages {
                [one] => drop(shard.send(one.clone()).await?),
                _ => shard.send_batch(messages).await?,
            }
            Ok(shard)
        };
        self.chosen = Some(match self.chosen.clone() {
            Some(shard) => send(shard).await?,
            None => self.shards.first_to(send).await?,
        });
        self.count += messages.len() as u64;
        self.bar.set_message(format!("{} sent", self.count));
        Ok(())
    }
}

/// Whether a send is known to have stored nothing. Code 14 also stands for a send that is in doubt.
fn is_refused(cause: &anyhow::Error) -> bool {
    matches!(cause.downcast_ref(), Some(Error::Refused { code, .. }) if *code != SERVICE_NOT_AVAILABLE)
}

fn failed_at(number: u64, cause: anyhow::Error) -> anyhow::Error {
    cause.context(format!("line {number} failed, and only those before it are sent"))
}

fn explain(numbers: &[u64], cause: anyhow::Error) -> anyhow::Error {
    let (first, last) = (numbers[0], numbers[numbers.len() - 1]);
    let lines = match first == last {
        _ if is_refused(&cause) => return failed_at(first, cause),
        true => format!("line {first}"),
        false => format!("lines {first} to {last}, all together,"),
    };
    cause.context(format!(
        "{lines} may have been sent; earlier lines are sent, and later ones are not"
    ))
}
