//! Puts into words what an edit of the levels does to senders, who name a level by its number.

use std::collections::BTreeSet;

use tminus_protocol::duration;
use tminus_protocol::levels::DelayLevels;

pub const REASON: &str = "LevelsInUseChanged";
/// The most changes that a warning names. This many always fit in an event.
const MAX_NAMED: usize = 12;

/// Returns a warning if a level that is `used` is removed, or has become another level's number. Giving a
/// level a new delay is what the table is for, and needs no warning.
pub fn side_effect(
    before: &DelayLevels,
    after: &DelayLevels,
    used: &BTreeSet<u32>,
) -> Option<String> {
    let delay = |table: &DelayLevels, level| (level <= table.count()).then(|| table.clamp(level).1);
    let has_moved = |delay_ms: u64| {
        let place = |table: &DelayLevels| {
            (1..=table.count()).find(|it| delay(table, *it) == Some(delay_ms))
        };
        place(before).is_some_and(|old| delay(after, old) != Some(delay_ms))
            && place(after).is_some()
    };
    let change = |&level: &u32| {
        let old = delay(before, level)?;
        let new = after.clamp(level).1;
        let fate = match delay(after, level) {
            None => "is removed",
            Some(_) if old != new && (has_moved(old) || has_moved(new)) => "is renumbered",
            Some(_) => return None,
        };
        let [old, new] = [old, new].map(duration::format);
        Some(format!("level {level} {fate}, and waits {new} in place of {old}"))
    };
    let mut changes = Vec::from_iter(used.iter().filter_map(change));
    if changes.len() > MAX_NAMED {
        changes.truncate(MAX_NAMED);
        changes.push("and more".to_owned());
    }
    (!changes.is_empty())
        .then(|| format!("this edit changes levels that senders are using: {}", changes.join("; ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(after: &str, used: &[u32]) -> Option<String> {
        let note = side_effect(
            &"1s 10s 1m 1d".parse().unwrap(),
            &after.parse().unwrap(),
            &used.iter().copied().collect(),
        );
        Some(note?.split_once(": ")?.1.to_owned())
    }

    #[test]
    fn only_a_used_level_that_is_removed_or_renumbered_is_named() {
        assert_eq!(
            note("1s 10s", &[1, 4]).unwrap(),
            "level 4 is removed, and waits 10s in place of 1d"
        );
        assert_eq!(
            note("1s 5s 10s 1m 1d", &[1, 2]).unwrap(),
            "level 2 is renumbered, and waits 5s in place of 10s"
        );
        assert_eq!(
            note("1s 1m 1d", &[2]).unwrap(),
            "level 2 is renumbered, and waits 1m in place of 10s"
        );
        for harmless in ["1s 20s 1m 1d", "1s 1m 1m 1d", "1s 10s 1m 1d 7d", "1s 10s 1m"] {
            assert_eq!(note(harmless, &[1, 2, 3]), None, "{harmless}");
        }
    }
}
