//! What the relay must know of each request: whether it may be repeated, and the room that it takes.

use tminus_protocol::overview::Search;
use tminus_store::metadata::Member;

use crate::engine::calls::{
    Change, Commit, Consumer, Draft, Flow, Producer, Request, Resume, Target,
};
use crate::engine::leases::calls::{Receive, Settle};

impl Request {
    pub(super) fn is_repeatable(&self) -> bool {
        use Request::*;
        !matches!(self, Send(_) | Change(_) | Edit(_) | Reset(_) | Grant(_))
    }

    /// At least what it takes on the wire, and roughly what it takes in memory.
    pub(super) fn weight(&self) -> usize {
        fn item(texts: &[&str]) -> usize {
            256 + texts.iter().map(|text| text.len()).sum::<usize>()
        }
        let consumer = |it: &Consumer| item(&[&it.group, &it.client]);
        let draft = |it: &Draft| item(&[&it.properties]) + it.body.len();
        let group = |(name, member): &(String, Member)| {
            let filters = member.subscriptions.iter();
            item(&[name])
                + filters.map(|it| item(&[&it.topic, &it.language, &it.expression])).sum::<usize>()
        };
        match self {
            Self::Send(send) => {
                item(&[&send.topic]) + send.messages.iter().map(draft).sum::<usize>()
            }
            Self::Change(Change { topic, target: Target::Key(key), .. })
            | Self::Change(Change {
                topic,
                target: Target::Id { unique_key: Some(key), .. },
                ..
            }) => item(&[topic, key]),
            Self::Change(Change { target: Target::Sent { topic, unique_key, .. }, .. }) => {
                item(&[topic, unique_key])
            }
            Self::Change(change) => item(&[&change.topic]),
            Self::Grant(Receive { feed, filter, .. })
            | Self::Receive(Receive { feed, filter, .. }) => {
                item(&[&feed.group, &feed.topic, &filter.1])
            }
            Self::Verdicts(Settle { feed, verdicts }) | Self::Settle(Settle { feed, verdicts }) => {
                item(&[&feed.group, &feed.topic]) + 96 * verdicts.len()
            }
            Self::Checks(groups) => groups.iter().map(|name| item(&[name])).sum(),
            Self::Commit(Commit { group, queue, .. })
            | Self::Resume(Resume { group, queue, .. })
            | Self::EndReset(Commit { group, queue, .. }) => item(&[group, &queue.topic]),
            Self::PullProgress(it) => consumer(&it.consumer) + it.queue.topic.len(),
            Self::Lock(lock) | Self::Unlock(lock) => {
                consumer(&lock.consumer)
                    + lock.queues.iter().map(|it| item(&[&it.topic])).sum::<usize>()
            }
            Self::Seat(one) | Self::Part(one) => consumer(one),
            Self::Join(join) => {
                item(&[&join.client]) + join.groups.iter().map(group).sum::<usize>()
            }
            Self::Claim(claims) => claims.iter().map(|it| 2 * consumer(&it.consumer)).sum(),
            Self::Vacate((_, consumers)) => {
                item(&[]) + consumers.iter().map(consumer).sum::<usize>()
            }
            Self::Producer(name) | Self::Consumers(name) | Self::Producers(name) => item(&[name]),
            Self::Edit(edit) => item(&[edit.name()]),
            Self::Reset(reset) => item(&[&reset.group, &reset.topic]) + 16 * reset.offsets.len(),
            Self::History(Flow::Stored(Some(topic))) => item(&[topic]),
            Self::History(Flow::Consumed(Some((group, topic)))) => item(&[group, topic]),
            Self::Produce(producers) => {
                let groups =
                    |it: &Producer| it.groups.iter().map(|name| item(&[name])).sum::<usize>();
                producers.iter().map(|it| 2 * item(&[&it.client]) + groups(it)).sum()
            }
            Self::CopyList(list) | Self::AdoptList(list) => list.weight(),
            Self::Search(Search { topics, text }) => {
                topics.iter().chain([text]).map(|it| item(&[it])).sum()
            }
            Self::Lead(())
            | Self::Overview(())
            | Self::Timeline(_)
            | Self::Applied(())
            | Self::History(_)
            | Self::ListEdition(())
            | Self::List(()) => item(&[]),
        }
    }
}
