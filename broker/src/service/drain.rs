//! Counting what a draining shard must still deliver before it can be removed.

use std::ops::ControlFlow;

use tminus_engine::api::{Answer, LocalCall, ReadCall};
use tminus_engine::rules::drain::count_drain;
use tminus_protocol::status::Drain;
use tminus_store::{Result, ScheduleReader, TopicId};

use crate::runtime::handle::Handle;

impl Handle {
    pub async fn drain(&self) -> Answer<Drain> {
        // The empty inspection is a read barrier: a follower answers it only once it has caught up.
        self.inspect(|_| ()).await?;
        let view = self.call(LocalCall::View, ()).await?;
        let drain = self.read(move || count_drain(&view)).await?;
        let backlog = self.call(ReadCall::Backlog, ()).await?;
        let last_due_ms = self.read(move || {
            backlog.topics.iter().try_fold(None, |last, (id, _)| {
                let floor_ms = backlog.index.floor(*id).unwrap_or_default().0;
                Ok(last_due(&backlog.reader, *id, floor_ms.max(last.unwrap_or(0)))?.or(last))
            })
        });
        Ok(Drain { last_due_ms: last_due_ms.await?, ..drain })
    }
}

/// A topic's last due time, if it is `from_ms` or later. The index is read only forwards, so this
/// is a binary search.
fn last_due(index: &ScheduleReader, topic: TopicId, from_ms: u64) -> Result<Option<u64>> {
    let first_from = |from_ms| {
        let mut first = None;
        let scan = index.by_due(topic, (from_ms, 0), u64::MAX, |timer| {
            first = Some(timer.due_ms);
            ControlFlow::Break(())
        });
        scan.map(|()| first)
    };
    let Some(mut last) = first_from(from_ms)? else { return Ok(None) };
    let mut end = u64::MAX;
    while end - last > 1 {
        let middle = last.midpoint(end);
        match first_from(middle)? {
            // The index is still being written, and may have gained a later timer.
            Some(later) => last = later.min(end - 1),
            None => end = middle,
        }
    }
    Ok(Some(last))
}
