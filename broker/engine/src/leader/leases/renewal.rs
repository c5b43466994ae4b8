//! Renewing the leases of a push consumer that has changed its connection.
//!
//! The front end that delivered a message renews its lease, and names its holder. If that connection ends, the consumer
//! goes on with the message, and rejoins its group through another connection, perhaps on another replica. Only the
//! leader then knows of both the lease and the consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tminus_store::metadata::{Holder, Lease};

use super::records::write_lease;
use crate::api::{RENEWAL_LIMIT_MS, RENEWED_MS};
use crate::clock::Now;
use crate::leader::context::Context;

const PERIOD: Duration = Duration::from_secs(1);
/// A lease is renewed here once it has this little left. A front end that still has it never lets it get so far.
const LAST_MS: u64 = RENEWED_MS / 3;
const MAX_PER_STEP: usize = 8192;

fn client_crc(client: &str) -> u32 {
    crc32fast::hash(client.as_bytes())
}

/// The holder of a lease that is first renewed now.
pub fn holder(client: &str, now: Now) -> Holder {
    Holder { client_crc: client_crc(client), until_ms: now.wall_ms() + RENEWAL_LIMIT_MS }
}

/// Renews the leases that are about to end, for as long as their holders are in their groups.
#[derive(Default)]
pub struct Renewer {
    next_step: Duration,
}

impl Renewer {
    pub fn step(&mut self, cx: &mut Context) {
        if cx.now.steady < self.next_step || cx.fault.is_some() {
            return;
        }
        self.next_step = cx.now.steady + PERIOD;
        let now_ms = cx.now.wall_ms();
        let mut room = MAX_PER_STEP;
        let mut records = BTreeMap::<_, Vec<u64>>::new();
        for (name, group) in cx.proposals.catalog().groups().filter(|(_, it)| !it.leases.is_empty())
        {
            let members =
                BTreeSet::from_iter(group.members.keys().map(|client| client_crc(client)));
            let is_held = |lease: &Lease| {
                lease
                    .holder
                    .is_some_and(|it| now_ms < it.until_ms && members.contains(&it.client_crc))
            };
            for (queue, leases) in &group.leases {
                let ending = leases.ends().take_while(|(end_ms, _)| *end_ms < now_ms + LAST_MS);
                let held = ending
                    .filter_map(|(_, offset)| Some((offset, leases.get(offset).filter(is_held)?)));
                for (offset, lease) in held.take(room) {
                    let renewed = Lease { until_ms: now_ms + RENEWED_MS, ..lease };
                    records.entry((name.clone(), *queue, renewed)).or_default().push(offset);
                    room -= 1;
                }
            }
        }
        for ((group, queue, lease), offsets) in records {
            write_lease(cx, &group, queue, lease, offsets);
        }
    }
}
