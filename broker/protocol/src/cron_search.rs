//! Finding a cron expression's next time, with a limit on the work.
//!
//! The cron crate searches up to the year 5000, and a second at a time through an hour that the clocks skip. An
//! expression that never fires would hold the engine for seconds, so the crate is given a time that counts its steps.

use std::cell::Cell;
use std::cmp::Ordering;

use croner::{CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday};
use jiff::ZonedDateTime;

/// This is enough to cross the largest change of the clocks twice.
const MAX_STEPS: u32 = 15_000;
/// The rarest day, 29 February on a given weekday, comes at least every 40 years.
const MAX_YEARS: i32 = 41;

pub fn next_after(cron: &Cron, start: ZonedDateTime) -> Option<ZonedDateTime> {
    let limits =
        Limits { steps_left: MAX_STEPS.into(), last_year: i32::from(start.year()) + MAX_YEARS };
    Some(cron.find_next_occurrence(&LimitedTime { time: start, limits: &limits }, false).ok()?.time)
}

struct Limits {
    steps_left: Cell<u32>,
    last_year: i32,
}

#[derive(Clone)]
struct LimitedTime<'a> {
    time: ZonedDateTime,
    limits: &'a Limits,
}

impl CronDateTime for LimitedTime<'_> {
    fn to_civil(&self) -> CivilDateTime {
        self.time.to_civil()
    }

    fn civil_weekday(&self) -> Weekday {
        self.time.civil_weekday()
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let Limits { steps_left, last_year } = self.limits;
        let left = steps_left.get().checked_sub(1).filter(|_| civil.year() <= *last_year);
        steps_left.set(left.ok_or(CronError::TimeSearchLimitExceeded)?);
        let limited = |time| Self { time, limits: self.limits };
        Ok(match self.time.resolve_civil(civil)? {
            Resolution::Single(time) => Resolution::Single(limited(time)),
            Resolution::Ambiguous(earlier, later) => {
                Resolution::Ambiguous(limited(earlier), limited(later))
            }
            Resolution::Gap => Resolution::Gap,
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        Some(Self { time: self.time.checked_add_seconds(seconds)?, limits: self.limits })
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.time.cmp_instant(&other.time)
    }
}
