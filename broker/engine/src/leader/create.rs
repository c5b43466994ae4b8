//! Creating topics and groups, within the shard's limits. Clients' calls and admin operations both do this.

use tminus_protocol::names;
use tminus_store::TopicId;
use tminus_store::metadata::{GroupSettings, Metadata, Topic, TopicSettings};

use super::context::Context;
use crate::api::{Answer, Refusal};
use crate::rules::catalog::check_group;

const MAX_TOPICS: usize = 50_000;
const MAX_GROUPS: usize = 20_000;

impl Context<'_> {
    pub fn create_topic(
        &mut self,
        name: &str,
        queues: u32,
        settings: TopicSettings,
    ) -> Answer<TopicId> {
        self.check_disk()?;
        let catalog = self.proposals.catalog();
        if catalog.topics().len() >= MAX_TOPICS {
            return Err(Refusal::limit(MAX_TOPICS, "topics"));
        }
        let id = catalog.next_topic();
        let name = name.to_owned();
        let since = self.proposals.next_offset();
        self.proposals.write_metadata(Metadata::Topic(Topic {
            id,
            name,
            queues,
            since,
            settings,
            origin: 0,
        }));
        Ok(id)
    }

    /// Finds one of the broker's own topics, or creates it with one queue.
    pub fn ensure_topic(&mut self, name: &str) -> Answer<TopicId> {
        let existing = self.proposals.catalog().topic(name).map(|topic| topic.id);
        existing.map_or_else(|| self.create_topic(name, 1, TopicSettings::default()), Ok)
    }

    /// Creates a group on a client's first use of it, unless the group exists.
    pub fn ensure_group(&mut self, name: &str) -> Answer<()> {
        if self.proposals.catalog().existing_group(name).is_some() {
            return Ok(());
        }
        check_group(self.proposals.catalog(), name, self.settings.auto_create_groups)?;
        self.set_group(name, GroupSettings::default())
    }

    pub fn set_group(&mut self, name: &str, settings: GroupSettings) -> Answer<()> {
        names::check_group(name)?;
        self.check_disk()?;
        let catalog = self.proposals.catalog();
        if catalog.group(name).is_none() && catalog.groups().len() >= MAX_GROUPS {
            return Err(Refusal::limit(MAX_GROUPS, "groups"));
        }
        let (since, broadcasts, origin) = match catalog.existing_group(name) {
            Some(group) => (group.since, group.broadcasts.clone(), group.origin),
            None => (self.proposals.next_offset(), Default::default(), 0),
        };
        self.proposals.write_metadata(Metadata::Group {
            name: name.to_owned(),
            since,
            broadcasts,
            settings,
            origin,
        });
        Ok(())
    }
}
