//! Tells the leader how far broadcast consumers have pulled. They commit no offsets, so only their pulls
//! show what they have read.

use tminus_store::{Catalog, RELOCATION_LEVEL};

use super::sessions::Sessions;
use crate::api::{Consumer, Pull, PullProgress};
use crate::rules::catalog::{find_queue, is_broadcasting, progress_of};

/// The progress to send the leader, if the pull is a broadcast consumer's and the log does not have its
/// offset.
pub fn unlogged_progress(
    catalog: &Catalog,
    sessions: &Sessions,
    pull: &Pull,
) -> Option<PullProgress> {
    let group = catalog.group(&pull.group).filter(|group| !group.broadcasts.is_empty())?;
    let client = sessions.client_on(pull.session, &pull.group)?;
    let queue = find_queue(catalog, &pull.queue).ok()?;
    let logged = progress_of(group, client).and_then(|it| it.offsets.get(&queue));
    let is_news = catalog.shard().format >= RELOCATION_LEVEL && logged != Some(&pull.offset);
    (is_news && is_broadcasting(group, client)).then(|| PullProgress {
        consumer: Consumer { group: pull.group.clone(), client: client.clone() },
        queue: pull.queue.clone(),
        offset: pull.offset,
    })
}
