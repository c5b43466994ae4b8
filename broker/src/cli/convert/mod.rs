//! `tminus convert`: turning Apache RocketMQ's files into Tminus's own, or into Kubernetes resources.
//!
//! `broker_conf.rs` converts the settings, and `plain_acl.rs` the accounts.

mod broker_conf;
mod plain_acl;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_yaml::Value;
use tminus::config::apache::ApacheFile;

use super::output::printable;

// The arguments of `tminus convert`.
#[derive(Args)]
pub struct Convert {
    /// A broker.conf or a plain_acl.yml
    file: PathBuf,
    /// Print Kubernetes resources for the Broker of this name, in place of a file for `tminus serve`
    #[arg(long, value_name = "BROKER", value_parser = parse_broker_name)]
    resources: Option<String>,
}

/// The result of converting one file.
struct Converted {
    /// One YAML document, or one for each resource.
    documents: Vec<Value>,
    /// What the file says and the documents do not, and what is left to do.
    notes: Vec<String>,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let Converted { documents, notes } =
            self.convert().with_context(|| format!("cannot convert {}", self.file.display()))?;
        let texts = documents.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?;
        io::stdout().write_all(texts.join("---\n").as_bytes())?;
        notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        Ok(())
    }

    fn convert(&self) -> Result<Converted> {
        let bytes = std::fs::read(&self.file)?;
        // Java reads any bytes in a broker.conf, so its comments come in every encoding.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let broker = self.resources.as_deref();
        match ApacheFile::recognise(&text) {
            Some(ApacheFile::BrokerConf { .. }) => broker_conf::convert(&text, broker),
            Some(ApacheFile::PlainAcl) => plain_acl::convert(&text, broker),
            None => bail!(
                "it is neither a broker.conf, with `key=value` lines, nor a plain_acl.yml, with `accounts:`"
            ),
        }
    }
}

fn parse_broker_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(is_plain)
        && !name.ends_with('-')
        && name.len() <= 40;
    is_name.then(|| name.to_owned()).ok_or(
        "a Broker's name has up to 40 lower-case letters, digits and inner hyphens, and starts with a letter",
    )
}

/// The Secret that holds a Broker's users. Both of a Broker's converted files must name the same one.
fn users_secret(broker: &str) -> String {
    format!("{broker}-users")
}

/// A Kubernetes object that has no content yet.
fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let mut object = Value::Null;
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    object
}
