//! The filters of a group's members, which differ for a while whenever a deployment changes one.
//!
//! The members share each queue's offset. So a message that one member does not want may be passed only if no other
//! member wants it either.

use std::collections::{BTreeMap, BTreeSet};

use tminus_protocol::names;
use tminus_store::Group;
use tminus_store::metadata::{ConsumerInfo, Subscription};

use crate::api::{Answer, FilterText, Refusal};

/// Each receive and pull is checked against all the other filters, so they are limited.
const MAX_FILTERS: usize = 64;
/// How many filters a description lists, and how many characters of each.
const SHOWN_FILTERS: usize = 4;
const SHOWN_CHARS: usize = 80;

/// The members that share the group's offsets. Each broadcast consumer has its own.
fn sharers(group: &Group) -> impl Iterator<Item = (&String, &ConsumerInfo)> {
    group.members.iter().filter(|(_, member)| !member.broadcast)
}

fn text_of(subscription: &Subscription) -> FilterText {
    (subscription.language.clone(), subscription.expression.clone()).into()
}

/// Each way in which the members have written their filter for a topic.
fn spellings<'a>(
    group: &'a Group,
    topic: &str,
) -> Answer<impl ExactSizeIterator<Item = &'a Subscription> + use<'a>> {
    let mut spellings = BTreeMap::new();
    for subscription in sharers(group).filter_map(|(_, member)| member.subscription(topic)) {
        spellings.insert((&subscription.language, &subscription.expression), subscription);
        if spellings.len() > MAX_FILTERS {
            return Err(Refusal::limit(MAX_FILTERS, "different filters of one group for a topic"));
        }
    }
    Ok(spellings.into_values())
}

/// The members' filters for a topic, each once, apart from `own`.
pub fn other_filters(group: &Group, topic: &str, own: &FilterText) -> Answer<Vec<FilterText>> {
    let differs =
        |it: &&Subscription| (&it.language, &it.expression) != (&own.language, &own.expression);
    let texts = spellings(group, topic)?.filter(differs).map(text_of);
    let mut by_id = BTreeMap::from_iter(texts.map(|text| (text.id(), text)));
    if !by_id.is_empty() {
        by_id.remove(&own.id());
    }
    Ok(by_id.into_values().collect())
}

/// The members' filters for a topic if they disagree, and otherwise none.
pub fn disputed_filters<'a>(group: &'a Group, topic: &str) -> Answer<Vec<&'a Subscription>> {
    let spellings = spellings(group, topic)?;
    if spellings.len() < 2 {
        return Ok(Vec::new());
    }
    let by_id = BTreeMap::from_iter(spellings.map(|it| (text_of(it).id(), it)));
    Ok(if by_id.len() < 2 { Vec::new() } else { by_id.into_values().collect() })
}

/// Says, in a sentence each, what a group's members disagree on, and which client ids two connections use.
pub fn disagreements(group: &Group) -> Vec<String> {
    let subscriptions = sharers(group).flat_map(|(_, member)| &member.subscriptions);
    let topics = BTreeSet::from_iter(subscriptions.map(|it| &it.topic));
    let topics = topics.into_iter().filter(|topic| !topic.starts_with(names::RETRY_PREFIX));
    let shared = sharers(group).filter(|(_, member)| member.shares_id).map(|(client, _)| {
        format!("two connections use the client id {client:?}, so some queues may have no consumer")
    });
    topics.filter_map(|topic| disagreement_on(group, topic)).chain(shared).collect()
}

fn disagreement_on(group: &Group, topic: &str) -> Option<String> {
    let mut clients_by_filter = BTreeMap::<_, Vec<_>>::new();
    for (client, member) in sharers(group) {
        let filter = member.subscription(topic).map(|it| text_of(it).canonical());
        // A member that pulls is given its share of a topic's queues even if it does not subscribe to the topic.
        if filter.is_some() || !member.leases {
            clients_by_filter.entry(filter).or_default().push(client);
        }
    }
    let describe = |(filter, clients): (&Option<String>, &Vec<&String>)| {
        let more = if clients.len() > 1 {
            format!(" and {} more", clients.len() - 1)
        } else {
            String::new()
        };
        let wish = match filter {
            Some(filter) => format!("{:?}", String::from_iter(filter.chars().take(SHOWN_CHARS))),
            None => "nothing".to_owned(),
        };
        format!("{wish} for {:?}{more}", clients[0])
    };
    (clients_by_filter.len() > 1).then(|| {
        let wishes = Vec::from_iter(clients_by_filter.iter().take(SHOWN_FILTERS).map(describe));
        format!("the members disagree on what they want of {topic:?}: {}", wishes.join("; "))
    })
}
