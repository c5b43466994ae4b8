//! Chooses the next step of a shard's roll, from its pods alone.

#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The pod must change. One that is absent or leaving need not: it comes back up to date.
    pub outdated: bool,
    /// It answers, has caught up, and runs what its pod says that it should.
    pub sound: bool,
    pub leader: bool,
}

/// Members are named by their position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Done,
    WaitFor(usize),
    Update(usize),
}

pub fn next(members: &[Member]) -> Step {
    let first = |wanted: fn(&Member) -> bool| members.iter().position(wanted);
    // The change may be what broke it, so the change goes no further.
    if let Some(failing) = first(|member| !member.outdated && !member.sound) {
        return Step::WaitFor(failing);
    }
    // Replacing a pod that is down costs nothing. Past that every member is sound, so the others
    // are a caught-up majority, unless there is only one and it just restarts.
    first(|member| !member.sound)
        .or_else(|| first(|member| member.outdated && !member.leader))
        .or_else(|| first(|member| member.outdated))
        .map_or(Step::Done, Step::Update)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a member: `old` or `new`, then `!` if it is down or `*` if it leads.
    fn step(members: &str) -> Step {
        let members = members.split(' ').map(|word| Member {
            outdated: word.starts_with("old"),
            sound: !word.ends_with('!'),
            leader: word.ends_with('*'),
        });
        next(&members.collect::<Vec<_>>())
    }

    #[test]
    fn a_single_replica_just_restarts() {
        assert_eq!(step("old*"), Step::Update(0));
        assert_eq!(step("old!"), Step::Update(0));
        assert_eq!(step("new!"), Step::WaitFor(0));
        assert_eq!(step("new*"), Step::Done);
    }

    #[test]
    fn the_leader_goes_last() {
        assert_eq!(step("old* old old"), Step::Update(1));
        assert_eq!(step("old* new old"), Step::Update(2));
        assert_eq!(step("old* new new"), Step::Update(0));
    }

    #[test]
    fn a_bad_edit_stops_at_one_pod_and_reverting_heals_it() {
        assert_eq!(step("old* new! old"), Step::WaitFor(1));
        assert_eq!(step("old! new! old*"), Step::WaitFor(1));
        assert_eq!(step("new* old! new"), Step::Update(1));
    }

    #[test]
    fn a_working_pod_is_never_taken_while_another_is_down() {
        for size in [3, 5] {
            for bits in 0..1u32 << (3 * size) {
                let bit = |member: usize, field: usize| bits >> (3 * member + field) & 1 == 1;
                let members: Vec<_> = (0..size)
                    .map(|i| Member { outdated: bit(i, 0), sound: bit(i, 1), leader: bit(i, 2) })
                    .collect();
                if let Step::Update(taken) = next(&members) {
                    assert!(members[taken].outdated, "{members:?}");
                    let all_sound = members.iter().all(|member| member.sound);
                    assert!(all_sound || !members[taken].sound, "{members:?}");
                }
            }
        }
    }
}
