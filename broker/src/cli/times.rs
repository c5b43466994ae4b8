//! Times and delays, as people type and read them.

use clap::Args;
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use tminus_protocol::{duration, schedule};

// The flags that say when a message is due, of which at most one can be given.
#[derive(Args)]
#[group(id = "when", multiple = false)]
pub struct When {
    /// After this long, such as 30m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub delay: Option<u64>,
    /// After the delay of this level of the broker's table
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub level: Option<u32>,
    /// At this time, such as 2030-01-31T18:00:00+08:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub at: Option<u64>,
}

pub fn parse_duration(text: &str) -> Result<u64, String> {
    duration::parse(text).map_err(|cause| format!("it {cause}"))
}

pub fn parse_jitter(text: &str) -> Result<u64, String> {
    match text.trim().eq_ignore_ascii_case("none") {
        true => Ok(0),
        false => schedule::parse_jitter(text).map_err(|error| format!("it {}", error.cause)),
    }
}

/// Parses a duration that may have a sign.
pub fn parse_shift(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let size = parse_duration(text.strip_prefix(['-', '+']).unwrap_or(text))?;
    let size = i64::try_from(size).unwrap_or(i64::MAX);
    Ok(if text.starts_with('-') { -size } else { size })
}

/// Parses a time to milliseconds since 1970, rounded up so that nothing is early.
pub fn parse_time(text: &str) -> Result<u64, String> {
    match text.trim().parse::<Timestamp>() {
        Ok(time) => Ok((time.as_nanosecond().max(0) as u128).div_ceil(1_000_000) as u64),
        Err(_) => {
            Err("it is not a date and time with a time zone, such as 2030-01-31T18:00:00Z"
                .to_owned())
        }
    }
}

/// Parses a time, or a duration from the present, to milliseconds since 1970.
pub fn parse_bound(text: &str) -> Result<u64, String> {
    let from_now = || parse_duration(text).map(|ms| now_ms().saturating_add(ms));
    if text.contains(':') || text.trim().rfind('-').is_some_and(|at| at > 0) {
        parse_time(text)
    } else {
        from_now()
    }
}

/// Parses a position in a queue to a time: `earliest`, `latest`, a time, or a duration before the present.
pub fn parse_position(text: &str) -> Result<u64, String> {
    match &*text.trim().to_ascii_lowercase() {
        "earliest" => Ok(0),
        "latest" => Ok(u64::MAX),
        _ if text.contains(':') => parse_time(text),
        _ => parse_duration(text)
            .map(|ms| now_ms().saturating_sub(ms))
            .map_err(|cause| format!("{cause}; it can also be earliest, latest or a time")),
    }
}

fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().max(0) as u64
}

pub fn show(time_ms: u64) -> String {
    Timestamp::from_millisecond(time_ms as i64)
        .map_or_else(|_| time_ms.to_string(), |time| format!("{time:.3}"))
}

/// Formats a time to the second, as the clocks of a time zone show it.
pub fn show_in(time_ms: u64, zone: Option<&str>) -> String {
    let zone =
        zone.and_then(|name| TimeZoneDatabase::bundled().get(name).ok()).unwrap_or(TimeZone::UTC);
    let time = Timestamp::from_millisecond(time_ms as i64).map(|time| time.to_zoned_datetime(zone));
    time.map_or_else(|_| time_ms.to_string(), |time| time.strftime("%FT%T%:z").to_string())
}

/// Formats a time relative to the present, such as `in 29m58s` or `3s ago`.
pub fn show_relative(time_ms: u64) -> String {
    let now_ms = now_ms();
    let distance = duration::format(time_ms.abs_diff(now_ms) / 1000 * 1000);
    if time_ms >= now_ms { format!("in {distance}") } else { format!("{distance} ago") }
}
