//! The delay-level table: the one parser for flags, files and custom resources.

use std::fmt;
use std::str::FromStr;

use crate::duration::{self, DAY_MS, DurationError, is_blank};

pub const MAX_LEVELS: usize = 256;
pub const MAX_LEVEL_MS: u64 = 366 * DAY_MS;
/// The API server checks only text of bounded length, and it must agree with this parser.
pub const MAX_LEVEL_CHARS: usize = 64;
pub const MAX_TABLE_CHARS: usize = 8192;
const ROCKETMQ_LEVELS: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";

/// RocketMQ gives a message's first retry this level, and each further retry the next.
pub const FIRST_RETRY_LEVEL: u32 = 3;
/// The key that precedes the levels in RocketMQ's broker.conf.
const CONF_KEY: &str = "messageDelayLevel";
/// The label that precedes the retry delays in a table's text.
const RETRY_LABEL: &str = "retryDelays:";

/// The nouns by which errors name an item of each list.
pub const LEVEL: &str = "level";
pub const RETRY_DELAY: &str = "retry delay";
type Noun = &'static str;

/// Why a list of levels or of retry delays is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LevelsError {
    #[error("the table has no {0}s")]
    Empty(Noun),
    #[error("the table has more than {MAX_LEVELS} {0}s")]
    TooMany(Noun),
    #[error("the {0}s have more than {MAX_TABLE_CHARS} characters")]
    TableTooWide(Noun),
    #[error("{noun} {number} has more than {MAX_LEVEL_CHARS} characters")]
    LevelTooWide { noun: Noun, number: usize },
    #[error("{noun} {number} ({text:?}) {cause}")]
    Invalid { noun: Noun, number: usize, text: String, cause: DurationError },
    #[error("{noun} {number} ({text:?}) is longer than 366d")]
    TooLong { noun: Noun, number: usize, text: String },
    #[error(
        "{noun} {number} ({text:?}) could be one {noun} or several; join or separate its parts"
    )]
    Ambiguous { noun: Noun, number: usize, text: String },
}

/// A table with at least one level, and perhaps delays for retries. Levels count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DelayLevels {
    levels: Vec<u64>,
    /// The waits before retries. With none, retries climb the levels.
    pub retry_delays: Option<RetryDelays>,
}

/// The wait before each retry of a message, from the first. The last one repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryDelays(Vec<u64>);

impl DelayLevels {
    /// Reads a list with one level in each item.
    pub fn from_list<S: AsRef<str>>(items: &[S]) -> Result<Self, LevelsError> {
        Ok(Self { levels: read_list(LEVEL, items)?, retry_delays: None })
    }

    /// Reads the form that `messageDelayLevel` has in broker.conf: `1s 5s 10s`.
    pub fn from_conf(text: &str) -> Result<Self, LevelsError> {
        Ok(Self { levels: read_text(LEVEL, text)?, retry_delays: None })
    }

    /// The levels and any retry delays, each as `broker.conf` would spell them.
    pub fn spelled(&self) -> (String, String) {
        let retry_delays = self.retry_delays.as_ref().map(|RetryDelays(delays)| spell(delays));
        (spell(&self.levels), retry_delays.unwrap_or_default())
    }

    pub fn count(&self) -> u32 {
        self.levels.len() as u32
    }

    /// The level that applies, and its delay in milliseconds. As in RocketMQ, a level above the
    /// table gets the last one.
    pub fn clamp(&self, level: u32) -> (u32, u64) {
        let level = level.clamp(1, self.count());
        (level, self.levels[level as usize - 1])
    }

    /// The level and the delay, as [`Self::clamp`] gives them, of the retry that RocketMQ gives `level`. A
    /// wait that comes from the retry delays counts as level zero.
    pub fn retry(&self, level: u32) -> (u32, u64) {
        let Some(RetryDelays(delays)) = &self.retry_delays else { return self.clamp(level) };
        let earlier = level.saturating_sub(FIRST_RETRY_LEVEL) as usize;
        (0, delays[earlier.min(delays.len() - 1)])
    }

    /// A hash of the values, so that `60s` and `1m` have the same revision.
    pub fn revision(&self) -> String {
        format!("{:08x}", crc32fast::hash(self.to_string().as_bytes()))
    }
}

impl RetryDelays {
    pub fn from_list<S: AsRef<str>>(items: &[S]) -> Result<Self, LevelsError> {
        read_list(RETRY_DELAY, items).map(Self)
    }

    /// Reads the form that levels have in broker.conf: `10s 1m 1h`.
    pub fn from_conf(text: &str) -> Result<Self, LevelsError> {
        read_text(RETRY_DELAY, text).map(Self)
    }

    pub fn into_ms(self) -> Vec<u64> {
        self.0
    }
}

fn read_list<S: AsRef<str>>(noun: Noun, items: &[S]) -> Result<Vec<u64>, LevelsError> {
    if items.is_empty() {
        return Err(LevelsError::Empty(noun));
    }
    if items.len() > MAX_LEVELS {
        return Err(LevelsError::TooMany(noun));
    }
    let delays = (1..).zip(items).map(|(number, item)| {
        let text = item.as_ref().to_owned();
        if text.chars().count() > MAX_LEVEL_CHARS {
            return Err(LevelsError::LevelTooWide { noun, number });
        }
        match duration::parse(&text) {
            Err(cause) => Err(LevelsError::Invalid { noun, number, text, cause }),
            Ok(_) if split(&text).len() > 1 => Err(LevelsError::Ambiguous { noun, number, text }),
            Ok(ms) if ms > MAX_LEVEL_MS => Err(LevelsError::TooLong { noun, number, text }),
            Ok(ms) => Ok(ms),
        }
    });
    delays.collect()
}

fn read_text(noun: Noun, text: &str) -> Result<Vec<u64>, LevelsError> {
    if text.chars().count() > MAX_TABLE_CHARS {
        return Err(LevelsError::TableTooWide(noun));
    }
    read_list(noun, &split(text))
}

fn spell(delays: &[u64]) -> String {
    delays.iter().map(|ms| duration::format(*ms)).collect::<Vec<_>>().join(" ")
}

/// Splits at commas and blanks, keeping a unit with the number before it (`5 s`).
fn split(text: &str) -> Vec<String> {
    let mut levels: Vec<String> = Vec::new();
    for piece in text.split(',') {
        let mut after_number = false;
        for word in piece.split(is_blank).filter(|word| !word.is_empty()) {
            match levels.last_mut() {
                Some(last) if after_number && word.starts_with(char::is_alphabetic) => {
                    last.push_str(word);
                }
                _ => levels.push(word.to_owned()),
            }
            after_number = word.ends_with(|c: char| c.is_ascii_digit());
        }
    }
    levels
}

/// Reads `1s 5s 10s`, or `1s 5s 10s; retryDelays: 1m 5m`. A line break will do for the semicolon, and
/// the levels may be broker.conf's whole line: `messageDelayLevel=1s 5s 10s`.
impl FromStr for DelayLevels {
    type Err = LevelsError;

    fn from_str(text: &str) -> Result<Self, LevelsError> {
        let text = match text.split_once('=') {
            Some((key, levels)) if key.trim_matches(is_blank).eq_ignore_ascii_case(CONF_KEY) => {
                levels
            }
            _ => text,
        };
        let label = text.to_ascii_lowercase().find(&RETRY_LABEL.to_ascii_lowercase());
        let Some(at) = label else { return Self::from_conf(text) };
        let table = Self::from_conf(text[..at].trim_end_matches(|c| c == ';' || is_blank(c)))?;
        Ok(Self { retry_delays: Some(text[at + RETRY_LABEL.len()..].parse()?), ..table })
    }
}

impl FromStr for RetryDelays {
    type Err = LevelsError;

    fn from_str(text: &str) -> Result<Self, LevelsError> {
        read_text(RETRY_DELAY, text).map(Self)
    }
}

impl fmt::Display for DelayLevels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spell(&self.levels))?;
        match &self.retry_delays {
            Some(RetryDelays(delays)) => write!(f, "; {RETRY_LABEL} {}", spell(delays)),
            None => Ok(()),
        }
    }
}

impl Default for DelayLevels {
    fn default() -> Self {
        ROCKETMQ_LEVELS.parse().expect("RocketMQ's table is valid")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> DelayLevels {
        text.parse().unwrap()
    }

    #[test]
    fn the_default_is_rocketmqs_and_high_levels_are_clamped() {
        let levels = DelayLevels::default();
        assert_eq!(levels.to_string(), ROCKETMQ_LEVELS);
        assert_eq!(levels.clamp(3), (3, 10_000));
        assert_eq!(levels.clamp(19), (18, 7_200_000));
    }

    #[test]
    fn the_revision_follows_values_and_not_spelling() {
        let revision = table("1s 1m 1h30m").revision();
        assert_eq!(table("\u{feff} 1000MS,  60 s\t90m\r\n").revision(), revision);
        assert_eq!(table("messageDelayLevel = 1s 1m 90m\r\n").revision(), revision);
        assert_ne!(table("1s 1m 1h 30m").revision(), revision);
    }

    #[test]
    fn retries_climb_the_levels_unless_they_have_delays_of_their_own() {
        let retries = |text| [3, 4, 5, u32::MAX].map(|level| table(text).retry(level));
        assert_eq!(retries("1ms 2ms 3ms 4ms"), [(3, 3), (4, 4), (4, 4), (4, 4)]);
        assert_eq!(retries("1ms; retryDelays: 7ms 8ms"), [(0, 7), (0, 8), (0, 8), (0, 8)]);
        assert_eq!(table("1ms 2ms 3ms; retryDelays: 7ms").clamp(3), (3, 3));
    }

    #[test]
    fn retry_delays_are_in_the_text_and_the_revision_only_when_set() {
        assert_eq!(table("1s 60s").revision(), "eefa35ee");
        let typed = table("1s 60s\r\n RETRYDELAYS:10 s, 60s\r\n");
        assert_eq!(typed.to_string(), "1s 1m; retryDelays: 10s 1m");
        assert_ne!(typed.revision(), table("1s 1m; retryDelays: 10s").revision());
        assert!(DelayLevels::from_conf(&typed.to_string()).is_err());
    }

    #[test]
    fn the_widest_table_reads_back_and_wider_text_is_refused() {
        let levels = vec![MAX_LEVEL_MS - 1; MAX_LEVELS];
        let widest = DelayLevels { retry_delays: Some(RetryDelays(levels.clone())), levels };
        assert_eq!(widest.to_string().parse(), Ok(widest));
        let parse = |text: String| text.parse::<DelayLevels>();
        assert_eq!(
            parse(format!("{:0>65}", "1s")),
            Err(LevelsError::LevelTooWide { noun: LEVEL, number: 1 })
        );
        assert_eq!(parse(format!("{:8193}", "1s")), Err(LevelsError::TableTooWide(LEVEL)));
    }

    #[test]
    fn a_refusal_names_the_level_and_the_fault() {
        let refusal = |text: &str| text.parse::<DelayLevels>().unwrap_err().to_string();
        assert_eq!(refusal(" "), "the table has no levels");
        assert!(refusal("1s 5x").starts_with(r#"level 2 ("5x") has the unknown unit "x""#));
        assert_eq!(refusal("-1s"), r#"level 1 ("-1s") is negative"#);
        assert_eq!(refusal("366d1ms"), r#"level 1 ("366d1ms") is longer than 366d"#);
        assert_eq!(refusal(&"1s ".repeat(257)), "the table has more than 256 levels");
        assert_eq!(refusal("1s; retryDelays:"), "the table has no retry delays");
        assert_eq!(refusal("1s; retryDelays: 1s -1s"), r#"retry delay 2 ("-1s") is negative"#);
        assert!(matches!(DelayLevels::from_list(&["1h 30m"]), Err(LevelsError::Ambiguous { .. })));
    }
}
