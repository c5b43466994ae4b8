//! What the followers' statuses add up to: how much the replicas can hold, which format level they read,
//! and who is still copying the log.

use std::cmp::Reverse;
use std::time::Duration;

use tminus_store::metadata::Replica;
use tracing::{info, warn};

use super::{PeerTracker, View};
use crate::leader::disk_space::Capacities;
use crate::leader::format_level::Support;
use crate::peers::Address;
use crate::space::usage::Usage;

/// A replica counts as gaining for this long after it last applied anything, or was accepted.
const GAINING: Duration = Duration::from_secs(5);

impl PeerTracker {
    /// Works out how much the voters can hold. `own` is the leader's capacity, and `used` is what the
    /// leader holds. A learner does not count: its volume may be about to grow.
    pub fn capacities(&self, view: View, own: u64, used: u64) -> Capacities {
        let others = || view.others().filter(|member| member.voter);
        let reported = others().filter_map(|member| {
            let status = self.status_of(member)?;
            // A full disk holds no more than the shard does, and perhaps far less.
            let if_full = status.lacks_room.then_some(used.saturating_sub(1));
            status.capacity.into_iter().chain(if_full).min()
        });
        let mut known = Vec::from_iter(reported.chain([own]));
        known.sort_unstable_by_key(|bytes| Reverse(*bytes));
        // The index, among the voters from the largest down, of the one that completes a majority.
        let voters = others().count() + 1;
        let last = others().count().div_ceil(2);
        let silent = voters - known.len();
        let hoped = last.checked_sub(silent).map(|at| known[at]);
        Capacities {
            own,
            majority: known[last.min(known.len() - 1)],
            hoped_majority: hoped,
            smallest: others().filter_map(|member| self.capacity(member)).fold(own, u64::min),
        }
    }

    /// The highest format level that every member agrees to, and who sets that limit. `own_level` is the
    /// leader's. A silent member may read only level 1.
    pub fn support(&self, view: View, own_level: u32) -> Support {
        let level =
            |member: &Replica| self.status_of(member).map_or(1, |status| status.format_level);
        let least = view.others().map(|member| (level(member), &member.address)).min();
        let (level, replica) =
            least.filter(|(level, _)| *level < own_level).unwrap_or((own_level, view.address));
        Support { level, replica: replica.clone() }
    }

    /// The level of a new log: the least of the listed peers', whether or not they have joined yet.
    pub fn bootstrap_level(&self, view: View, own_level: u32) -> u32 {
        let level = |address: &Address| {
            let member = view.others().find(|member| member.address == *address);
            let reported = member.and_then(|member| Some(self.status_of(member)?.format_level));
            reported.or_else(|| Some(self.join_requests.get(address)?.0.format_level)).unwrap_or(1)
        };
        view.peers.staying().filter(|it| *it != view.address).map(level).fold(own_level, u32::min)
    }

    /// The least offset reached by a member that is still gaining, and has room to go on.
    pub fn copying_at(&self, view: View) -> Option<u64> {
        let gaining = view.others().filter(|it| !self.short_of_room.contains(&it.id));
        let gains = gaining.filter_map(|member| self.gains.get(&member.id));
        gains.filter(|(_, at)| view.now <= *at + GAINING).map(|(applied, _)| *applied).min()
    }

    /// Notes the new learners, and logs the members whose disks the shard outgrows or fits again.
    pub fn watch_members(&mut self, view: View, usage: Usage) {
        let is_member = |id: &u64| view.members.iter().any(|member| member.id == *id);
        self.gains.retain(|id, _| is_member(id));
        self.short_of_room.retain(is_member);
        for member in view.others() {
            let Some(status) = self.status_of(member) else {
                // A new learner has yet to report, and one that returns begins with the same grace.
                match member.voter {
                    false => _ = self.gains.entry(member.id).or_insert((0, view.now)),
                    true => self
                        .gains
                        .retain(|id, (_, at)| *id != member.id || view.now <= *at + GAINING),
                }
                continue;
            };
            let is_too_small = |bytes: u64| {
                bytes.saturating_add(bytes / 128) < usage.capacity
                    && usage.with_capacity(bytes).describe(None).is_full()
            };
            let is_short = status.lacks_room || status.capacity.is_some_and(is_too_small);
            // A replica that takes no writes reports no capacity, so it stays as it was last judged.
            let is_known = status.lacks_room || status.capacity.is_some();
            if is_short && self.short_of_room.insert(member.id) {
                warn!(peer = %member.address, "a replica is short of disk space; the shard goes on while a majority has room");
            } else if is_known && !is_short && self.short_of_room.remove(&member.id) {
                info!(peer = %member.address, "a replica has disk space again");
            }
        }
    }
}
