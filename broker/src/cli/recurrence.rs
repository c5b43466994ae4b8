//! The flags of `tminus send` that make its message a schedule.

use anyhow::{Result, anyhow};
use clap::Args;
use tminus_client::Outgoing;
use tminus_protocol::properties::{CRON, EVERY, IF_MISSED, TIME_ZONE, UNTIL_MS};
use tminus_protocol::schedule::{IfMissed, Schedule};

use super::times;

// With these flags, `--delay` or `--at` gives the schedule's start.
#[derive(Args)]
#[group(skip)]
pub struct Recurrence {
    /// Send it again and again, by five fields such as "0 9 * * MON-FRI", or six with seconds first
    #[arg(
        long,
        value_name = "EXPRESSION",
        group = "rule",
        requires = "name",
        conflicts_with = "level"
    )]
    cron: Option<String>,
    /// Send it again and again, at this interval
    #[arg(
        long,
        value_name = "DURATION",
        group = "rule",
        requires = "name",
        conflicts_with = "level"
    )]
    every: Option<String>,
    /// The zone of --cron, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "rule")]
    time_zone: Option<String>,
    /// End the schedule at this time
    #[arg(long, value_name = "TIME", value_parser = times::parse_time, requires = "rule")]
    until: Option<u64>,
    /// After an outage or a pause: once, all or skip [default: once]
    #[arg(long, value_name = "MODE", requires = "rule")]
    if_missed: Option<IfMissed>,
}

impl Recurrence {
    pub fn is_given(&self) -> bool {
        self.cron.is_some() || self.every.is_some()
    }

    /// Each property, with the flag that gives it and that flag's value.
    fn values(&self) -> [(&str, &str, Option<String>); 5] {
        [
            (CRON, "--cron", self.cron.clone()),
            (EVERY, "--every", self.every.clone()),
            (TIME_ZONE, "--time-zone", self.time_zone.clone()),
            (UNTIL_MS, "--until", self.until.map(|ms| ms.to_string())),
            (IF_MISSED, "--if-missed", self.if_missed.map(|mode| mode.to_string())),
        ]
    }

    /// Checks the flags here, so that an error names a flag and not a property.
    pub fn check(&self) -> Result<()> {
        let values = self.values();
        let find = |key: &str| values.iter().find(|(own, ..)| *own == key);
        let schedule = Schedule::parse(|key| find(key)?.2.as_deref());
        schedule.map(drop).map_err(|error| {
            anyhow!("{} {}", find(error.key).map_or(error.key, |it| it.1), error.cause)
        })
    }

    pub fn add_to(&self, message: Outgoing) -> Outgoing {
        let given = self.values().into_iter().filter_map(|(key, _, value)| Some((key, value?)));
        given.fold(message, |message, (key, value)| message.property(key, value))
    }
}
