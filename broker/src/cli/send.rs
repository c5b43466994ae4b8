//! `tminus send`: sending a message, or one for each line of standard input.

use std::io::{self, IsTerminal, Read};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use tminus_client::Outgoing;
use tminus_protocol::message::MAX_BODY_BYTES;
use tminus_protocol::timer_name::{self, IfExists};
use tminus_protocol::{duration, properties};

use super::output::counted;
use super::recurrence::Recurrence;
use super::times::{self, When};
use super::{Client, send_lines};

// The arguments of `tminus send`.
#[derive(Args)]
#[command(group(ArgGroup::new("timing").args(["delay", "level", "at", "cron", "every"]).multiple(true)))]
pub struct Send {
    topic: String,
    /// [default: all of standard input]
    body: Option<String>,
    /// Send each line of standard input that is not blank
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// A key to find or cancel it by; may be repeated
    #[arg(long = "key", value_name = "KEY", value_parser = parse_key)]
    keys: Vec<String>,
    #[arg(long, value_parser = parse_text)]
    tag: Option<String>,
    /// A name, of which the topic has one pending message at most
    #[arg(long, value_parser = timer_name::parse, requires = "timing", conflicts_with = "lines")]
    name: Option<String>,
    /// What to do if the name is known: keep, replace or later [default: keep, and for a schedule replace]
    #[arg(long, value_name = "MODE", requires = "name")]
    if_exists: Option<IfExists>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    recurrence: Recurrence,
    /// Up to this much later, by an amount that its name fixes
    #[arg(long, value_name = "DURATION", value_parser = times::parse_jitter, requires = "timing")]
    jitter: Option<u64>,
    #[command(flatten)]
    client: Client,
}

/// Parses a tag or a key. On the wire, the characters 0x01 and 0x02 would end its property and begin another.
fn parse_text(text: &str) -> Result<String, &'static str> {
    match text.contains(['\u{1}', '\u{2}']) {
        true => Err("it has the control character 0x01 or 0x02"),
        false => Ok(text.trim().to_owned()),
    }
}

fn parse_key(text: &str) -> Result<String, &'static str> {
    match parse_text(text)? {
        key if properties::keys(&key).count() == 1 => Ok(key),
        _ => Err("a key is one word, since spaces separate keys; repeat --key for several"),
    }
}

impl Send {
    fn message(&self, body: impl Into<Bytes>) -> Outgoing {
        let mut message = Outgoing::new(self.topic.trim(), body);
        if !self.keys.is_empty() {
            message = message.key(self.keys.join(" "));
        }
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        if let Some(name) = &self.name {
            message = self.recurrence.add_to(message.name(name));
        }
        if let Some(if_exists) = self.if_exists {
            message = message.property(properties::IF_EXISTS, if_exists);
        }
        if let Some(jitter_ms) = self.jitter {
            message = message.property(properties::JITTER, duration::format(jitter_ms));
        }
        match self.when {
            When { delay: Some(delay_ms), .. } => message.delay_ms(delay_ms.min(i64::MAX as u64)),
            When { level: Some(level), .. } => message.level(level),
            When { at: Some(time_ms), .. } => message.deliver_at_ms(time_ms),
            _ => message,
        }
    }

    pub async fn run(self) -> Result<()> {
        self.recurrence.check()?;
        let shards = self.client.shards().await?;
        if self.lines {
            let count = send_lines::run(&shards, |line| self.message(line)).await?;
            let text = || format!("sent {}", counted(count, "message"));
            return self.client.output.print(&json!({"count": count}), text);
        }
        let message =
            self.message(self.body.clone().map_or_else(read_input, |body| Ok(body.into()))?);
        let sent = shards.first_to(async |shard| shard.send(message.clone()).await).await?;
        let mut answer = json!({"id": sent.id, "queue": sent.queue});
        if self.name.is_some() {
            answer["stored"] = sent.is_stored.into();
        }
        if !sent.is_stored && self.recurrence.is_given() && self.if_exists != Some(IfExists::Keep) {
            eprintln!("Nothing has changed: the schedule is there already.");
        } else if !sent.is_stored {
            eprintln!("Nothing was stored: the name is cancelled, or another message keeps it.");
        }
        // A name that was cancelled before it had a message has no id.
        if !sent.is_stored && sent.log_offset == 0 {
            answer["id"] = Value::Null;
        }
        self.client.output.print(&answer, || answer["id"].as_str().unwrap_or("-").to_owned())
    }
}

fn read_input() -> Result<Vec<u8>> {
    ensure!(!io::stdin().is_terminal(), "give a body, or pipe one in");
    let mut body = Vec::new();
    io::stdin().take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
    ensure!(!body.is_empty(), "standard input is empty; give a body, or pipe one in");
    ensure!(
        body.len() <= MAX_BODY_BYTES,
        "no broker takes a body of over {MAX_BODY_BYTES} bytes; --lines sends a message for each line"
    );
    Ok(body)
}
