//! Printing results, as text for people or as JSON.

use std::io::{self, Write};

use bytesize::ByteSize;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// The most characters that a column is padded to. A longer cell is printed whole, and widens no other row.
const WIDEST: usize = 200;

/// The form in which a command prints its result.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

impl Format {
    pub fn print(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let text = if self == Self::Json { serde_json::to_string_pretty(value)? } else { text() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// Escapes control characters. Keys and tags are anybody's text, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    let is_harmless = |c: char| matches!(c, '"' | '\'' | '\\');
    text.chars()
        .map(|c| if is_harmless(c) { c.to_string() } else { c.escape_debug().to_string() })
        .collect()
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].chars().count().min(WIDEST)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Formats a size, or `?` for one that the broker has yet to count.
pub fn size(bytes: Option<u64>) -> String {
    bytes.map_or("?".to_owned(), |bytes| ByteSize(bytes).to_string())
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub const BYTES: &str = "{bytes}/{total_bytes}";

/// A progress bar on standard error, which is drawn only if that is a terminal.
pub fn progress(figures: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {figures}, {{eta}} left"));
    ProgressBar::no_length()
        .with_style(style.expect("the templates are constant"))
        .with_finish(ProgressFinish::AndClear)
}
