//! How far the consumers of broadcast groups have pulled.
//!
//! A broadcast consumer keeps its offsets to itself. But a pull from an offset shows that it has had all
//! before that offset, so the leader logs the pull, and retention keeps the rest. Retention does so for a
//! consumer that has left too, until it has been away for the retention time.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_store::metadata::Metadata;
use tminus_store::{QueueId, RELOCATION_LEVEL};

use super::offsets::BATCH_PERIOD;
use crate::api::{Consumer, PullProgress};
use crate::leader::context::Context;
use crate::rules::catalog::{find_queue, is_broadcasting, progress_of};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// A group's absent consumers are limited: a client's id changes with each restart, so they could pile up.
const MAX_AWAY: usize = 1000;
/// The client id that stands for a group's consumers that left before the log began to record their
/// progress.
const UNKNOWN_CLIENT: &str = "";

/// Gathers broadcast consumers' progress to write it in batches, and forgets the consumers that stay away.
#[derive(Default)]
pub struct Broadcasts {
    unwritten: BTreeMap<Consumer, BTreeMap<QueueId, u64>>,
    deadline: Option<Duration>,
    next_sweep: Duration,
}

/// Records when a broadcast consumer leaves, which starts the time for which its messages are kept. Call
/// this before its `Left` record is proposed.
pub fn note_leaving(cx: &mut Context, Consumer { group, client }: &Consumer) {
    let known = cx.proposals.catalog().existing_group(group);
    if cx.format_level() >= RELOCATION_LEVEL && known.is_some_and(|it| is_broadcasting(it, client))
    {
        cx.proposals.write_metadata(left(group, client, cx.expiry.now_ms));
    }
}

fn left(group: &str, client: &str, at_ms: u64) -> Metadata {
    let group = group.to_owned();
    let client = client.to_owned();
    Metadata::Pulled { group, client, offsets: Vec::new(), left_ms: Some(at_ms) }
}

impl Broadcasts {
    pub fn note(&mut self, cx: &Context, PullProgress { consumer, queue, offset }: PullProgress) {
        // A pull past a queue's end says nothing: its offset is from a deleted topic of that name.
        if let Ok(queue) = find_queue(cx.proposals.catalog(), &queue)
            && offset <= cx.store.queue_offsets(queue).end
            && cx.format_level() >= RELOCATION_LEVEL
        {
            self.unwritten.entry(consumer).or_default().insert(queue, offset);
            self.deadline.get_or_insert(cx.now.steady + BATCH_PERIOD);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn write(&mut self, cx: &mut Context) {
        if cx.fault.is_some() {
            return;
        }
        self.deadline = None;
        for (Consumer { group, client }, mut offsets) in std::mem::take(&mut self.unwritten) {
            let catalog = cx.proposals.catalog();
            let Some(known) = catalog.existing_group(&group) else { continue };
            offsets.retain(|queue, _| catalog.topic_by_id(queue.0).is_some());
            let left_ms = (!is_broadcasting(known, &client)).then_some(cx.expiry.now_ms);
            if progress_of(known, UNKNOWN_CLIENT).is_some() {
                let group = group.clone();
                let clients = vec![UNKNOWN_CLIENT.to_owned()];
                cx.proposals.write_metadata(Metadata::Forgotten { group, clients });
            }
            let offsets = offsets.into_iter().collect();
            cx.proposals.write_metadata(Metadata::Pulled { group, client, offsets, left_ms });
        }
    }

    /// Forgets the consumers that have been away for the retention time, and the oldest beyond `MAX_AWAY`.
    pub fn sweep(&mut self, cx: &mut Context) {
        if cx.now.steady < self.next_sweep || cx.format_level() < RELOCATION_LEVEL {
            return;
        }
        self.next_sweep = cx.now.steady + SWEEP_PERIOD;
        let mut records = Vec::new();
        let now_ms = cx.expiry.now_ms;
        for (name, group) in cx.proposals.catalog().groups().filter(|(_, group)| group.exists) {
            let Some(pulled) = &group.pulled else {
                let is_away = !group.broadcasts.is_empty() && group.members.is_empty();
                records.extend(is_away.then(|| left(name, UNKNOWN_CLIENT, now_ms)));
                continue;
            };
            let mut away = Vec::new();
            for (client, progress) in pulled.iter().filter(|(id, _)| !is_broadcasting(group, id)) {
                match progress.left_ms {
                    Some(left_ms) => away.push((left_ms, client)),
                    // The client is still in the group, but has stopped reading by broadcast.
                    None => records.push(left(name, client, now_ms)),
                }
            }
            away.sort_unstable();
            let expired = away.partition_point(|(left_ms, _)| cx.expiry.is_expired(*left_ms));
            away.truncate(expired.max(away.len().saturating_sub(MAX_AWAY)));
            if !away.is_empty() {
                let clients = away.into_iter().map(|(_, client)| client.clone()).collect();
                records.push(Metadata::Forgotten { group: name.clone(), clients });
            }
        }
        records.into_iter().for_each(|record| cx.proposals.write_metadata(record));
    }
}
