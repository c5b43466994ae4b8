//! The queues in which one connection's last query of an offset has failed. `skips.rs` says why that matters.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;
use tminus_protocol::Command;

/// A client asks where a queue ends straight after its failed query, so the latest failures are enough.
const MAX_QUEUES: usize = 256;

/// The queues as hashes, oldest first, so that a long name takes no more room than a short one.
#[derive(Default)]
pub(super) struct FailedQueries(Mutex<VecDeque<u64>>);

impl FailedQueries {
    /// Notes what came of a query.
    pub fn set(&self, query: &Command, has_failed: bool) {
        let queue = queue_hash(query);
        let mut queues = self.0.lock();
        queues.retain(|other| *other != queue);
        queues.extend(has_failed.then_some(queue));
        if queues.len() > MAX_QUEUES {
            queues.pop_front();
        }
    }

    /// Whether the last query has failed in the queue that this request names.
    pub fn contains(&self, request: &Command) -> bool {
        self.0.lock().contains(&queue_hash(request))
    }
}

fn queue_hash(request: &Command) -> u64 {
    let mut hasher = DefaultHasher::new();
    ["topic", "queueId"].map(|key| request.fields.get(key)).hash(&mut hasher);
    hasher.finish()
}
