//! Decides whether a pull may read its queue, and through which filter.

use std::collections::HashMap;

use tminus_protocol::names;
use tminus_store::metadata::Subscription;
use tminus_store::{Catalog, QueueId};

use super::sessions::Sessions;
use crate::api::{Answer, Filter, Pull, Refusal, Selection};
use crate::rules::catalog::{check_group, check_reads, find_queue};
use crate::rules::filters::disputed_filters;

const MAX_PARSED: usize = 1024;

/// Checks pulls against the catalog, and caches the filters that it has parsed.
#[derive(Default)]
pub struct Subscriptions {
    pub auto_create_groups: bool,
    /// SQL92 filters by their text, since parsing one costs more than a pull.
    parsed: HashMap<String, Filter>,
}

/// What a pull may read.
pub struct Access {
    pub queue: QueueId,
    pub filter: Filter,
    /// See [`Limits::disputed`](crate::api::Limits::disputed).
    pub disputed: Vec<Filter>,
}

impl Subscriptions {
    pub fn check(&mut self, catalog: &Catalog, sessions: &Sessions, pull: &Pull) -> Answer<Access> {
        let queue = find_queue(catalog, &pull.queue)?;
        let Pull { group: name, .. } = pull;
        check_group(catalog, name, self.auto_create_groups)?;
        check_reads(catalog, name, &pull.queue.topic)?;
        if catalog.group(name).is_some_and(|group| {
            group.settings.no_broadcast && group.members.values().any(|it| it.broadcast)
        }) {
            return Err(Refusal::Forbidden(format!(
                "the group {name} may not consume by broadcast"
            )));
        }
        let group = catalog.group(name).filter(|_| !names::is_tool_group(name));
        let disputed = group
            .map(|group| disputed_filters(group, &pull.queue.topic))
            .transpose()?
            .unwrap_or_default();
        let filter = match pull.selection {
            Selection::Given(ref filter) => filter.clone(),
            Selection::Subscribed { version } => {
                self.parse(subscription(catalog, sessions, pull, version, disputed.is_empty())?)?
            }
        };
        // A member whose filter is malformed wants nothing.
        let disputed = disputed
            .into_iter()
            .filter(|_| !filter.takes_all())
            .filter_map(|it| self.parse(it).ok())
            .collect();
        Ok(Access { queue, filter, disputed })
    }

    fn parse(
        &mut self,
        Subscription { language, expression, .. }: &Subscription,
    ) -> Answer<Filter> {
        if let Some(filter) = self.parsed.get(expression).filter(|_| Filter::is_sql(language)) {
            return Ok(filter.clone());
        }
        let filter = Filter::parse(language, expression)?;
        if filter.selector.is_some() {
            if self.parsed.len() >= MAX_PARSED {
                self.parsed.clear();
            }
            self.parsed.insert(expression.clone(), filter.clone());
        }
        Ok(filter)
    }
}

fn subscription<'a>(
    catalog: &'a Catalog,
    sessions: &Sessions,
    pull: &Pull,
    version: i64,
    do_members_agree: bool,
) -> Answer<&'a Subscription> {
    let group = catalog.group(&pull.group).ok_or(Refusal::NoSubscription)?;
    let own =
        sessions.client_on(pull.session, &pull.group).and_then(|client| group.members.get(client));
    let own = own.and_then(|member| member.subscription(&pull.queue.topic));
    if let Some(own) = own.filter(|own| own.version >= version) {
        return Ok(own);
    }
    // A pull can come on a connection that has not carried a heartbeat yet. A client drops what its own filter does not
    // want, so it must not be given another member's. The version, a time in milliseconds, tells whose it is.
    let all = || group.members.values().filter_map(|member| member.subscription(&pull.queue.topic));
    let same_version = || all().filter(|it| it.version == version);
    let found = match version {
        0 => all().max_by_key(|it| it.version).filter(|_| do_members_agree),
        _ => same_version()
            .next()
            .filter(|first| same_version().all(|it| it.expression == first.expression)),
    };
    found.ok_or(if all().next().is_some() {
        Refusal::StaleSubscription
    } else {
        Refusal::NoSubscription
    })
}
