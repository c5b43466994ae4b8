//! Durations as people type them: `30m`, `1h30m`, `500ms`.

use std::fmt::Write;
use std::ops::RangeInclusive;

pub const DAY_MS: u64 = 86_400_000;
/// The range of a setting such as a retention time or a longest delay: from 1s to 36500d.
pub const SETTING_MS: RangeInclusive<u64> = 1000..=36_500 * DAY_MS;
const UNITS: [(&str, u64); 5] =
    [("d", DAY_MS), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Why a text is not a duration. The message is meant to follow the name of the setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("is empty")]
    Empty,
    #[error("is negative")]
    Negative,
    #[error("has a number with no unit; use ms, s, m, h or d")]
    NoUnit,
    #[error("has the unknown unit {0:?}; use ms, s, m, h or d")]
    UnknownUnit(String),
    #[error("has the unit M, which could mean months; write m for minutes")]
    CapitalM,
    #[error("is not whole numbers with units, such as 90s or 1h30m")]
    Malformed,
    #[error("is too long to count in milliseconds")]
    Overflow,
}

/// Whether a character is white space, or the byte-order mark that editors put at the start of a file.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\u{feff}' || c == '\u{a0}'
}

/// Parses a duration into milliseconds. Blanks and letter case change nothing.
pub fn parse(text: &str) -> Result<u64, DurationError> {
    let mut rest = text.trim_matches(is_blank);
    if rest.is_empty() {
        return Err(DurationError::Empty);
    }
    let mut total = 0u64;
    while !rest.is_empty() {
        if rest.starts_with('-') {
            return Err(DurationError::Negative);
        }
        let (digits, tail) = split_while(rest, |c| c.is_ascii_digit());
        let (unit, tail) = split_while(tail.trim_start_matches(is_blank), char::is_alphabetic);
        let unit_ms = match unit {
            _ if digits.is_empty() => return Err(DurationError::Malformed),
            "" if tail.starts_with('.') => return Err(DurationError::Malformed),
            "" => return Err(DurationError::NoUnit),
            "M" => return Err(DurationError::CapitalM),
            _ => match UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
                Some((_, ms)) => *ms,
                None => return Err(DurationError::UnknownUnit(unit.to_owned())),
            },
        };
        let part = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(unit_ms));
        total = part.and_then(|part| total.checked_add(part)).ok_or(DurationError::Overflow)?;
        rest = tail.trim_start_matches(is_blank);
    }
    Ok(total)
}

/// The one canonical spelling of a duration: 90,000 is `1m30s`.
pub fn format(mut ms: u64) -> String {
    if ms == 0 {
        return "0s".to_owned();
    }
    let mut text = String::new();
    for (name, unit_ms) in UNITS {
        if ms >= unit_ms {
            let _ = write!(text, "{}{name}", ms / unit_ms);
            ms %= unit_ms;
        }
    }
    text
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_what_people_type() {
        for text in ["1h30m", "90m", " 1H 30m\r\n", "\u{feff}5400 s", "30m1h", "5400000MS"] {
            assert_eq!(parse(text), Ok(5_400_000), "{text:?}");
        }
    }

    #[test]
    fn names_the_fault() {
        use DurationError::*;
        for (text, fault) in [
            (" ", Empty),
            ("-1s", Negative),
            ("5", NoUnit),
            ("5x", UnknownUnit("x".into())),
            ("1M", CapitalM),
            ("1.5h", Malformed),
            ("s", Malformed),
            ("99999999999999999999d", Overflow),
        ] {
            assert_eq!(parse(text), Err(fault), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn the_canonical_spelling_reads_back(ms: u64) {
            prop_assert_eq!(parse(&format(ms)), Ok(ms));
        }
    }
}
