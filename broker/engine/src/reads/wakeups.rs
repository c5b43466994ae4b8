//! Waking the receives that wait on this replica. A bell only says that it is worth asking again.

use std::collections::HashMap;

use tminus_protocol::names;
use tminus_store::metadata::Metadata;
use tminus_store::{Catalog, Record};
use tokio::sync::watch;

use crate::api::GroupTopic;

#[derive(Default)]
pub struct Wakeups {
    by_topic: HashMap<String, watch::Sender<()>>,
    by_group: HashMap<String, watch::Sender<()>>,
    /// Bells that nobody listens to are dropped once there are this many.
    tidy_at: usize,
}

impl Wakeups {
    /// Its topic's bell and its group's, which ring for all that is applied from now on.
    pub fn listen(&mut self, GroupTopic { group, topic }: GroupTopic) -> [watch::Receiver<()>; 2] {
        if self.by_topic.len() + self.by_group.len() > self.tidy_at {
            self.by_topic.retain(|_, channel| !channel.is_closed());
            self.by_group.retain(|_, channel| !channel.is_closed());
            self.tidy_at = 64 + 2 * (self.by_topic.len() + self.by_group.len());
        }
        [self.by_topic.entry(topic), self.by_group.entry(group)]
            .map(|it| it.or_default().subscribe())
    }

    /// `catalog` is as it was before the record.
    pub fn observe(&self, record: &Record, catalog: &Catalog) {
        let ring =
            |channel: Option<&watch::Sender<()>>| _ = channel.map(|channel| channel.send(()));
        let group = match record {
            _ if self.by_topic.is_empty() && self.by_group.is_empty() => None,
            Record::Message { message, .. } => {
                ring(self.by_topic.get(message.topic));
                names::lease_retry_source(message.topic).map(|(group, _)| group)
            }
            Record::Metadata(Metadata::Acked { group, .. }) => {
                catalog.group(group).filter(|it| it.settings.ordered).map(|_| &**group)
            }
            // An old lease has a new end.
            Record::Metadata(Metadata::Leased { group, queue, offsets, .. }) => {
                let leases = catalog.group(group).and_then(|it| it.leases.get(queue));
                leases.zip(offsets.first()).and_then(|(it, at)| it.get(*at)).map(|_| &**group)
            }
            Record::Metadata(Metadata::Reset { group, .. }) => Some(&**group),
            _ => None,
        };
        ring(group.and_then(|group| self.by_group.get(group)));
    }
}
