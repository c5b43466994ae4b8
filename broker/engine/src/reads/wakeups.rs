//! Waking the receives that wait on this replica. A wakeup says only that it is worth asking again.

use std::collections::HashMap;

use tminus_protocol::names;
use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, Record};
use tokio::sync::watch;

use crate::api::GroupTopic;
use crate::rules::catalog::keeps_order;

/// The channels that waiting receives listen to: one for each topic, and one for each group.
#[derive(Default)]
pub struct Wakeups {
    by_topic: HashMap<String, watch::Sender<()>>,
    by_group: HashMap<String, watch::Sender<()>>,
    /// Channels that nobody listens to are dropped once there are more than this many in all.
    tidy_at: usize,
}

impl Wakeups {
    /// Subscribes to a topic's channel and a group's, which signal for records that are applied from now
    /// on.
    pub fn listen(&mut self, GroupTopic { group, topic }: GroupTopic) -> [watch::Receiver<()>; 2] {
        if self.by_topic.len() + self.by_group.len() > self.tidy_at {
            self.by_topic.retain(|_, channel| !channel.is_closed());
            self.by_group.retain(|_, channel| !channel.is_closed());
            self.tidy_at = 64 + 2 * (self.by_topic.len() + self.by_group.len());
        }
        [self.by_topic.entry(topic), self.by_group.entry(group)]
            .map(|it| it.or_default().subscribe())
    }

    /// Wakes the receives that a record may have given something to. `catalog` is as it was before the
    /// record.
    pub fn observe(&self, record: &Record, catalog: &Catalog) {
        let wake =
            |channel: Option<&watch::Sender<()>>| _ = channel.map(|channel| channel.send(()));
        let group = match record {
            _ if self.by_topic.is_empty() && self.by_group.is_empty() => None,
            Record::Message { message, .. } => {
                wake(self.by_topic.get(message.topic));
                names::lease_retry_source(message.topic).map(|(group, _)| group)
            }
            Record::Metadata(Metadata::Acked { group, queue, .. }) => {
                catalog.group(group).filter(|it| keeps_order(catalog, it, *queue)).map(|_| &**group)
            }
            // The record wakes the group only if it gives an existing lease a new end.
            Record::Metadata(Metadata::Leased { group, queue, offsets, .. }) => {
                let leases = catalog.group(group).and_then(|it| it.leases.get(queue));
                leases.zip(offsets.first()).and_then(|(it, at)| it.get(*at)).map(|_| &**group)
            }
            Record::Metadata(Metadata::Reset { group, .. }) => Some(&**group),
            _ => None,
        };
        wake(group.and_then(|group| self.by_group.get(group)));
    }
}
