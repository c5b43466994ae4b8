//! Queue locks, for orderly consumers. The log holds each lock's owner, and only the leader knows when it
//! lapses.

use std::collections::BTreeMap;
use std::time::Duration;

use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, QueueId};

use crate::api::{Answer, Lock, Queue, Refusal};
use crate::clock::Now;
use crate::leader::context::{Context, Decided};
use crate::leader::disk_space::SpaceClass;
use crate::rules::catalog::find_queue;
use crate::rules::clients::check_names;

/// A lock lasts as long as in RocketMQ. Clients renew every 20 s, and trust a lock for 30 s.
const LEASE: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 100_000;

/// The leader's timing of the queue locks, whose owners are in the catalog.
pub struct Locks {
    /// When each lock lapses, by group and queue.
    expiries: BTreeMap<(String, QueueId), Duration>,
    next_expiry: Duration,
}

fn owner<'a>(catalog: &'a Catalog, group: &str, queue: QueueId) -> Option<&'a String> {
    catalog.group(group)?.locks.get(&queue)
}

impl Locks {
    /// Gives every lock in the catalog its full time, since the last leader may just have renewed any of
    /// them.
    pub fn new(catalog: &Catalog, now: Now) -> Self {
        let locks = catalog.groups().flat_map(|(name, group)| {
            group.locks.keys().map(move |queue| ((name.clone(), *queue), now.steady + LEASE))
        });
        Self { expiries: locks.collect(), next_expiry: now.steady }
    }

    /// Takes or renews the locks that no other client has. Returns the queues that the consumer then holds.
    pub fn lock(&mut self, cx: &mut Context, lock: Lock) -> Answer<Decided<Vec<Queue>>> {
        check_names(&lock.consumer.client, &lock.consumer.group)?;
        let group = lock.consumer.group;
        let client = lock.consumer.client;
        let mut held = BTreeMap::new();
        let mut taken = Vec::new();
        let mut must_wait = false;
        for queue in lock.queues {
            let Ok(id) = find_queue(cx.proposals.catalog(), &queue) else { continue };
            let current = owner(cx.proposals.catalog(), &group, id);
            if current.is_none_or(|owner| *owner == client) && held.insert(id, queue).is_none() {
                taken.extend(current.is_none().then_some(id));
                must_wait |= current.is_none() || owner(cx.store.catalog(), &group, id) != current;
            }
        }
        if !taken.is_empty() {
            if self.expiries.len() + taken.len() > MAX_LOCKS {
                return Err(Refusal::limit(MAX_LOCKS, "queue locks"));
            }
            cx.admit(512 + 24 * taken.len() as u64, SpaceClass::Metadata)?;
            cx.ensure_group(&group)?;
            let group = group.clone();
            cx.proposals.write_metadata(Metadata::Locked { group, client, queues: taken });
        }
        self.expiries.extend(held.keys().map(|id| ((group.clone(), *id), cx.now.steady + LEASE)));
        Ok(Decided::waiting_if(must_wait, held.into_values().collect()))
    }

    /// Releases the consumer's own locks among those named. Returns whether a record was proposed.
    pub fn unlock(&mut self, cx: &mut Context, Lock { consumer, queues }: Lock) -> bool {
        let catalog = cx.proposals.catalog();
        let ids = queues.iter().filter_map(|queue| find_queue(catalog, queue).ok());
        let own = ids.filter(|id| owner(catalog, &consumer.group, *id) == Some(&consumer.client));
        let own = own.collect();
        self.release(cx, consumer.group, own)
    }

    fn release(&mut self, cx: &mut Context, group: String, mut queues: Vec<QueueId>) -> bool {
        queues.retain(|queue| self.expiries.remove(&(group.clone(), *queue)).is_some());
        let has_any = !queues.is_empty();
        if has_any {
            cx.proposals.write_metadata(Metadata::Unlocked { group, queues });
        }
        has_any
    }

    pub fn expire(&mut self, cx: &mut Context) {
        if cx.now.steady >= self.next_expiry {
            self.next_expiry = cx.now.steady + Duration::from_secs(1);
            let mut lapsed = BTreeMap::<_, Vec<_>>::new();
            for ((group, queue), _) in self.expiries.iter().filter(|(_, at)| **at <= cx.now.steady)
            {
                lapsed.entry(group.clone()).or_default().push(*queue);
            }
            for (group, queues) in lapsed {
                self.release(cx, group, queues);
            }
        }
    }
}
