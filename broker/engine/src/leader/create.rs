//! Creating topics and groups, within the shard's limits. Clients' calls and admin operations both do this.

use tminus_protocol::names;
use tminus_store::metadata::{GroupSettings, Metadata, Topic, TopicSettings};
use tminus_store::{CONSUMER_LEVEL, Record, TopicId};

use super::context::Context;
use crate::api::{Answer, GROUP_SETTINGS_FEATURE, Refusal};
use crate::rules::catalog::check_group;

const MAX_TOPICS: usize = 50_000;
const MAX_GROUPS: usize = 20_000;
/// How many queues stock clients ask for in a new topic.
const DEFAULT_QUEUES: u32 = 4;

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
        Ok(self.write_new_topic(name, queues, settings, 0))
    }

    /// Proposes a topic that this shard does not have. `origin` is its [`Topic::origin`].
    pub fn write_new_topic(
        &mut self,
        name: &str,
        queues: u32,
        settings: TopicSettings,
        origin: u64,
    ) -> TopicId {
        let catalog = self.proposals.catalog();
        let may_state_starts = self.format_level() >= CONSUMER_LEVEL;
        let topic = Topic {
            id: catalog.next_topic(),
            name: name.to_owned(),
            queues,
            since: self.proposals.next_offset(),
            settings,
            origin,
            first_offset: if may_state_starts { catalog.first_offset_for(name) } else { 0 },
        };
        self.write_topic(&topic);
        self.proposals.may_close_entry();
        topic.id
    }

    /// Proposes a new or changed topic, and the starts of its new queues, in one entry.
    pub fn write_topic(&mut self, topic: &Topic) {
        let catalog = self.proposals.catalog();
        let new =
            topic.queue_ids().filter(|queue| catalog.next_offset(*queue) < topic.first_offset);
        let next = Vec::from_iter(new.map(|queue| (queue, topic.first_offset)));
        self.proposals.write(&Record::Metadata(Metadata::Topic(topic.clone())));
        if !next.is_empty() {
            let queues = Metadata::Queues { start: next.clone(), next, losses: Vec::new() };
            self.proposals.write(&Record::Metadata(queues));
        }
    }

    /// Finds a topic, or creates it as a send would. This is for what may come just before a topic's first send.
    pub fn auto_create_topic(&mut self, name: &str) -> Answer<TopicId> {
        names::check_topic(name)?;
        if let Some(topic) = self.proposals.catalog().topic(name) {
            return Ok(topic.id);
        }
        match self.settings.auto_create_topics && names::retry_group(name).is_none() {
            true => self.create_topic(name, DEFAULT_QUEUES, TopicSettings::default()),
            false => Err(Refusal::NoTopic(name.to_owned())),
        }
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
        if settings.needs_consumer_level() {
            self.require_format_level(CONSUMER_LEVEL, GROUP_SETTINGS_FEATURE)?;
        }
        let (since, broadcasts, origin) = match self.proposals.catalog().existing_group(name) {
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
