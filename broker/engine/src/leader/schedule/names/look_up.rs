//! The job that finds names' states in the index, and reads their pending messages into the page cache.

use tminus_protocol::timer_name::Fingerprint;
use tminus_store::{LogReader, NameState, Result, ScheduleReader, Store, TopicId};

use crate::leader::proposals::NameHash;

/// One job's look-ups.
pub struct NameLookUps {
    index: ScheduleReader,
    log: LogReader,
    requests: Vec<Request>,
}

struct Request {
    hash: NameHash,
    topic: TopicId,
    name: String,
    /// For each call that the look-up is for, its fingerprint if it is a send.
    sends: Vec<Option<Fingerprint>>,
}

/// What one look-up found.
pub struct FoundName {
    pub state: Option<NameState>,
    /// For each call that the look-up was for: until when an earlier send with its fingerprint is remembered, or
    /// zero.
    pub retries: Vec<u64>,
}

impl NameLookUps {
    pub(super) fn new(store: &Store) -> Self {
        Self { index: store.schedule_reader(), log: store.log().clone(), requests: Vec::new() }
    }

    pub(super) fn add(
        &mut self,
        hash: NameHash,
        topic: TopicId,
        name: String,
        sends: Vec<Option<Fingerprint>>,
    ) {
        self.requests.push(Request { hash, topic, name, sends });
    }

    pub fn run(self) -> Vec<(NameHash, Result<FoundName>)> {
        let found = Vec::from_iter(self.requests.iter().map(|it| (it.hash, self.look_up(it))));
        self.log.warm(found.iter().flat_map(|(_, found)| found).filter_map(|it| match it.state? {
            NameState::Pending(timer) => Some((timer.location, timer.size)),
            NameState::Settled { .. } => None,
        }));
        found
    }

    fn look_up(&self, Request { topic, name, sends, .. }: &Request) -> Result<FoundName> {
        let state = self.index.by_name(*topic, name)?;
        let remembered_until = |send: &Option<Fingerprint>| {
            // A name that is unknown has had no sends.
            let Some(send) = send.filter(|_| state.is_some()) else { return Ok(0) };
            Ok(match self.index.by_name(*topic, &send.name_under(name))? {
                Some(NameState::Settled { settled, .. }) => settled.until_ms,
                Some(NameState::Pending(_)) | None => 0,
            })
        };
        Ok(FoundName { state, retries: sends.iter().map(remembered_until).collect::<Result<_>>()? })
    }
}
