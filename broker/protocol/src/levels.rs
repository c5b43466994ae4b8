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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LevelsError {
    #[error("the table has no levels")]
    Empty,
    #[error("the table has more than {MAX_LEVELS} levels")]
    TooMany,
    #[error("the table has more than {MAX_TABLE_CHARS} characters")]
    TableTooWide,
    #[error("level {level} has more than {MAX_LEVEL_CHARS} characters")]
    LevelTooWide { level: usize },
    #[error("level {level} ({text:?}) {cause}")]
    Invalid { level: usize, text: String, cause: DurationError },
    #[error("level {level} ({text:?}) is longer than 366d")]
    TooLong { level: usize, text: String },
    #[error("level {level} ({text:?}) could be one level or several; join or separate its parts")]
    Ambiguous { level: usize, text: String },
}

/// A table with at least one level. Levels count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DelayLevels(Vec<u64>);

impl DelayLevels {
    /// Reads a list with one level in each item.
    pub fn from_list<S: AsRef<str>>(items: &[S]) -> Result<Self, LevelsError> {
        if items.is_empty() {
            return Err(LevelsError::Empty);
        }
        if items.len() > MAX_LEVELS {
            return Err(LevelsError::TooMany);
        }
        let levels = (1..).zip(items).map(|(level, item)| {
            let text = item.as_ref().to_owned();
            if text.chars().count() > MAX_LEVEL_CHARS {
                return Err(LevelsError::LevelTooWide { level });
            }
            match duration::parse(&text) {
                Err(cause) => Err(LevelsError::Invalid { level, text, cause }),
                Ok(_) if split(&text).len() > 1 => Err(LevelsError::Ambiguous { level, text }),
                Ok(ms) if ms > MAX_LEVEL_MS => Err(LevelsError::TooLong { level, text }),
                Ok(ms) => Ok(ms),
            }
        });
        levels.collect::<Result<_, _>>().map(Self)
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    /// The level that applies, and its delay in milliseconds. As in RocketMQ, a level above the
    /// table gets the last one.
    pub fn clamp(&self, level: u32) -> (u32, u64) {
        let level = level.clamp(1, self.count());
        (level, self.0[level as usize - 1])
    }

    /// A hash of the values, so that `60s` and `1m` have the same revision.
    pub fn revision(&self) -> String {
        format!("{:08x}", crc32fast::hash(self.to_string().as_bytes()))
    }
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

/// Reads the form that `messageDelayLevel` has in broker.conf: `1s 5s 10s`.
impl FromStr for DelayLevels {
    type Err = LevelsError;

    fn from_str(text: &str) -> Result<Self, LevelsError> {
        if text.chars().count() > MAX_TABLE_CHARS {
            return Err(LevelsError::TableTooWide);
        }
        Self::from_list(&split(text))
    }
}

impl fmt::Display for DelayLevels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|ms| duration::format(*ms)).collect::<Vec<_>>().join(" "))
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
        assert_ne!(table("1s 1m 1h 30m").revision(), revision);
    }

    #[test]
    fn the_widest_table_reads_back_and_wider_text_is_refused() {
        let widest = DelayLevels(vec![MAX_LEVEL_MS - 1; MAX_LEVELS]);
        assert_eq!(widest.to_string().parse(), Ok(widest));
        let parse = |text: String| text.parse::<DelayLevels>();
        assert_eq!(parse(format!("{:0>65}", "1s")), Err(LevelsError::LevelTooWide { level: 1 }));
        assert_eq!(parse(format!("{:8193}", "1s")), Err(LevelsError::TableTooWide));
    }

    #[test]
    fn a_refusal_names_the_level_and_the_fault() {
        let refusal = |text: &str| text.parse::<DelayLevels>().unwrap_err().to_string();
        assert_eq!(refusal(" "), "the table has no levels");
        assert!(refusal("1s 5x").starts_with(r#"level 2 ("5x") has the unknown unit "x""#));
        assert_eq!(refusal("-1s"), r#"level 1 ("-1s") is negative"#);
        assert_eq!(refusal("366d1ms"), r#"level 1 ("366d1ms") is longer than 366d"#);
        assert_eq!(refusal(&"1s ".repeat(257)), "the table has more than 256 levels");
        assert!(matches!(DelayLevels::from_list(&["1h 30m"]), Err(LevelsError::Ambiguous { .. })));
    }
}
