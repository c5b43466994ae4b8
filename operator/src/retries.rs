//! Puts into words what an edit of the levels does to retries.

use tminus_protocol::duration;
use tminus_protocol::levels::{DelayLevels, FIRST_RETRY_LEVEL, MAX_LEVELS};

pub const REASON: &str = "RetryTimingChanged";
/// The most changes that a warning names. This many always fit in an event.
const MAX_NAMED: usize = 8;

/// Returns a warning, or `None` if retries wait as they did, or as `retryDelays` asks.
pub fn side_effect(before: &DelayLevels, after: &DelayLevels) -> Option<String> {
    if after.retry_delays.is_some() {
        return None;
    }
    let waits = |retry| [before, after].map(|it| it.retry(FIRST_RETRY_LEVEL + retry - 1).1);
    // Past the longest table, every retry waits like the one before.
    let retries = Vec::from_iter(1..=MAX_LEVELS as u32 + 1);
    let changes = retries.chunk_by(|a, b| waits(*a) == waits(*b)).filter_map(|run| {
        let first = run[0];
        let last = run[run.len() - 1];
        let which = match last {
            _ if last > MAX_LEVELS as u32 => format!("retry {first} and later"),
            _ if last == first => format!("retry {first}"),
            _ => format!("retries {first} to {last}"),
        };
        let [old, new] = waits(first).map(duration::format);
        (old != new).then(|| format!("{which} from {old} to {new}"))
    });
    let mut changes = Vec::from_iter(changes);
    if changes.len() > MAX_NAMED {
        changes.truncate(MAX_NAMED);
        changes.push("and more".to_owned());
    }
    (!changes.is_empty()).then(|| {
        format!(
            "retries follow the levels, so this edit changes their waits: {}. Set retryDelays to keep the two apart",
            changes.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conditions::shorten;

    fn note(before: &str, after: &str) -> Option<String> {
        side_effect(&before.parse().unwrap(), &after.parse().unwrap())
    }

    #[test]
    fn it_names_each_retry_that_changes() {
        for (before, after, changes) in [
            ("1s 1s 3s 4s 5s", "9s 9s 3s 1m 5s", "retry 2 from 4s to 1m"),
            ("1s 1s 3s", "1s 1s 3s 1d", "retry 2 and later from 3s to 1d"),
            (
                "1s",
                "1s 1s 2s 2s 1s 3s",
                "retries 1 to 2 from 1s to 2s, retry 4 and later from 1s to 3s",
            ),
            ("1s; retryDelays: 1m", "1s", "retry 1 and later from 1m to 1s"),
        ] {
            let note = note(before, after).unwrap();
            assert!(note.contains(&format!(": {changes}. Set")), "{note}");
        }
    }

    #[test]
    fn it_is_silent_when_retries_stay_or_have_their_own_delays() {
        assert_eq!(note("1s 2s 3s", "5s 6s 3s 3s"), None);
        assert_eq!(note("1s 2s 3s", "9s; retryDelays: 1m"), None);
    }

    #[test]
    fn the_longest_note_fits_in_an_event() {
        let table = |hours| {
            (0..256).map(|it| format!("{}d{hours}h59m59s999ms ", 100 + it / 2)).collect::<String>()
        };
        let note = note(&table(22), &table(23)).unwrap();
        assert!(note.contains("and more"));
        assert_eq!(shorten(&note), note);
    }
}
