//! Chooses how many pods a shard runs, and which of them are to leave its Raft group.
//!
//! The leader changes the membership, one member at a time, to match the list of peers. So growing is only a
//! longer list. Shrinking is two steps: mark the surplus pods as leaving, and drop them from the list once
//! the leader has removed them.

use super::observe::{ObservedShard, Replica};
use super::peers::Peers;
use super::validate::MAX_REPLICAS;

pub fn next(wanted: usize, observed: &ObservedShard) -> Peers {
    let listed = observed.listed();
    let members = pods_for_members(observed);
    let is_marked = listed.is_some_and(|list| list.staying == wanted);
    if members <= wanted
        && (is_marked && accepts_no_more(observed) || cannot_bootstrap(wanted, observed))
    {
        return Peers::all(wanted);
    }
    let count = observed.replicas.len().max(members);
    let serving = observed.replicas.iter().take(wanted).filter(|pod| pod.serves()).count();
    let staying = match listed {
        _ if serving > wanted / 2 => wanted,
        // Taking marks back at each hiccup would make removed members copy the log again.
        Some(list) if list.staying < list.count => list.staying.max(wanted),
        // The surplus pods may hold the only copies of the log.
        _ => count,
    };
    Peers { count, staying }
}

/// The replicas whose view of the membership counts. One that is catching up remembers members that left long
/// ago, but with no leader its memory may be all that there is.
fn witnesses(observed: &ObservedShard) -> impl Iterator<Item = &Replica> {
    let is_led = observed.leader().is_some_and(Replica::is_ready);
    observed.replicas.iter().filter(move |pod| !is_led || pod.leads() || pod.is_ready())
}

/// How many pods it takes to run every reported member.
fn pods_for_members(observed: &ObservedShard) -> usize {
    let is_member = |ordinal: &usize| {
        let address = observed.shard.peer_address(*ordinal);
        witnesses(observed).any(|pod| pod.member(&address).is_some())
    };
    (0..MAX_REPLICAS).rfind(is_member).map_or(0, |last| last + 1)
}

/// Whether the leader, and any replica that could succeed it, has read the `leaving` marks. Until then a
/// leader could accept a pod just after it has reported a membership without that pod.
fn accepts_no_more(observed: &ObservedShard) -> bool {
    observed.leader().is_some_and(|leader| leader.is_ready() && leader.has_group())
        && witnesses(observed).all(|pod| observed.is_list_read_by(pod))
}

/// Whether a new Raft group is stuck on a surplus pod. Bootstrapping waits to hear from every pod, so if a
/// surplus one never got a volume, there will be no leader to ask, and there is no data to lose.
fn cannot_bootstrap(wanted: usize, observed: &ObservedShard) -> bool {
    let is_empty = |pod: &Replica| {
        observed.is_list_read_by(pod) && pod.report.as_ref().is_some_and(|it| it.empty)
    };
    let is_bare = |pod: &Replica| pod.report.is_none() && !pod.may_hold_data();
    observed.replicas.split_at_checked(wanted).is_some_and(|(staying, surplus)| {
        staying.iter().all(is_empty)
            && surplus.iter().any(is_bare)
            && surplus.iter().all(|pod| is_empty(pod) || is_bare(pod))
    })
}

#[cfg(test)]
mod tests;
