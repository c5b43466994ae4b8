//! What a shard must still deliver before it can go.

use std::ops::ControlFlow;

use tminus_protocol::status::Drain;
use tminus_store::{Result, ScheduleReader, StoreView, TopicId};

use super::Handle;
use super::calls::Answer;
use super::expiry::{Expiry, MAX_AHEAD_MS};
use super::unread::{ALL_TOPICS, Readers, slowest};

/// What a drain is counted from. It is one view, or a message that fires meanwhile could be in
/// neither count.
pub struct Unread {
    pub(super) view: StoreView,
    pub(super) expiry: Expiry,
}

impl Handle {
    pub async fn drain(&self) -> Answer<Drain> {
        // A follower answers this only once it has caught up.
        self.inspect(|_| ()).await?;
        let unread = self.unread(()).await?;
        let drain = self.read(move || unread.count()).await?;
        let backlog = self.backlog(()).await?;
        let last_due_ms = self.read(move || {
            backlog.topics.iter().try_fold(None, |last, (id, _)| {
                let floor_ms = backlog.index.floor(*id).unwrap_or_default().0;
                Ok(last_due(&backlog.reader, *id, floor_ms.max(last.unwrap_or(0)))?.or(last))
            })
        });
        Ok(Drain { last_due_ms: last_due_ms.await?, ..drain })
    }
}

impl Unread {
    /// Unread messages count only for the retention time, or a group that never returns would keep
    /// a shard for ever.
    pub fn count(&self) -> Result<Drain> {
        let (view, Expiry { now_ms, retention_ms }) = (&self.view, self.expiry);
        let all_readers = Readers::new(&view.catalog, ALL_TOPICS, true);
        let mut drain =
            Drain { pending_messages: view.schedule.counts().messages, ..Drain::default() };
        let mut most = 0;
        for topic in view.catalog.topics() {
            let readers = all_readers.of(topic);
            for queue in topic.queue_ids() {
                let Some((offset, group)) = slowest(&readers, queue) else { continue };
                let unread = view.queue(queue, offset..u64::MAX);
                let young_ms = (now_ms + 1).saturating_sub(retention_ms);
                let young = unread.first_at_time(young_ms, now_ms + MAX_AHEAD_MS)?;
                let count = young.map_or(0, |first| unread.offsets().end - first);
                drain.unread_messages += count;
                if count > most {
                    most = count;
                    drain.unread_topic = Some(topic.name.clone());
                    drain.slowest_group = (!group.is_empty()).then(|| group.to_owned());
                }
            }
        }
        Ok(drain)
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
    let (Some(mut last), mut end) = (first_from(from_ms)?, u64::MAX) else { return Ok(None) };
    while end - last > 1 {
        let middle = last.midpoint(end);
        match first_from(middle)? {
            // The index is live, and may have gained a later one.
            Some(later) => last = later.min(end - 1),
            None => end = middle,
        }
    }
    Ok(Some(last))
}
