//! Sends that wait: for room, or for a census to say whether they must really be refused.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tminus_protocol::{names, properties};

use super::context::Context;
use super::disk_space::{Admission, Space, SpaceClass};
use super::schedule::names::{NameCalls, Request};
use super::send;
use crate::api::{Refusal, Reply, SendReceipt, SendRequest};
use crate::budget::EVENTS_PER_TURN;
use crate::space::intake::Amount;

/// A send waits no longer than this, because stock clients time out after 3 s.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_BYTES: u64 = 64 << 20;

/// The sends that wait for disk space. Each topic's sends keep their order, and topics take turns.
#[derive(Default)]
pub struct WaitingSends {
    by_topic: BTreeMap<String, VecDeque<Waiting>>,
    bytes: u64,
    /// How often each key's checksum occurs in the waiting sends, which spares most timer operations a search.
    key_counts: HashMap<u32, usize>,
    /// Whether the last turn's budget ran out before all that could be answered was.
    has_more: bool,
    /// The topic that was served last.
    last_served: String,
    is_paced: bool,
    needs_census: bool,
}

struct Waiting {
    send: SendRequest,
    reply: Reply<SendReceipt>,
    amount: Amount,
    arrived: Duration,
    /// A census of the log up to this offset knows all that consumers had reported when the send arrived.
    after: u64,
}

/// A send's keys, and its name.
fn keys_of(send: &SendRequest) -> impl Iterator<Item = &str> {
    let texts = send.messages.iter().map(|new_message| &new_message.properties);
    let keys = texts.filter_map(|text| properties::get(text, properties::KEYS));
    keys.flat_map(properties::keys).chain(send.naming.iter().map(|naming| &*naming.name))
}

fn checksum(key: &str) -> u32 {
    crc32fast::hash(key.as_bytes())
}

fn check_send(cx: &mut Context, send: &SendRequest, amount: Amount) -> Admission {
    let class = match names::retry_group(&send.topic) {
        Some(_) => SpaceClass::Retry,
        None if send.is_transaction => SpaceClass::Transaction,
        None => SpaceClass::Send,
    };
    let (space, inputs) = cx.space_mut();
    space.check_send(&inputs, inputs.proposals.catalog().topic(&send.topic), amount, class)
}

/// Proposes a send's records, or for a named send, puts it in its name's line.
fn accept(
    cx: &mut Context,
    name_calls: &mut NameCalls,
    send: SendRequest,
    reply: Reply<SendReceipt>,
    amount: Amount,
) {
    // The disk may have failed while the send waited.
    if let Err(refusal) = cx.check_disk().and_then(|()| Space::check_unapplied(&cx.space_inputs()))
    {
        return reply.send(Err(refusal));
    }
    if send.naming.is_some() {
        match send::accept_named(cx, name_calls, send) {
            Ok((topic, name, send)) => name_calls.add(cx, topic, name, Request::Send(send, reply)),
            Err(refusal) => return reply.send(Err(refusal)),
        }
    } else {
        match send::accept(cx, send) {
            Ok(receipt) => cx.proposals.answer_when_applied(reply, receipt),
            Err(refusal) => return reply.send(Err(refusal)),
        }
    }
    cx.proposals.may_close_entry();
    let (space, inputs) = cx.space_mut();
    space.pace(&inputs, amount);
}

impl WaitingSends {
    /// Decides a new send, or makes it wait. Before a wait, `write_progress` must propose all the progress
    /// that consumers have reported, since that may be what frees the space.
    pub fn submit(
        &mut self,
        cx: &mut Context,
        name_calls: &mut NameCalls,
        send: SendRequest,
        reply: Reply<SendReceipt>,
        write_progress: impl FnOnce(&mut Context),
    ) {
        let amount = send::amount(&send);
        if !self.by_topic.contains_key(&send.topic)
            && check_send(cx, &send, amount) == Admission::Accept
        {
            return accept(cx, name_calls, send, reply, amount);
        }
        if let Err(refusal) = send::check(cx, &mut send.clone()) {
            return reply.send(Err(refusal));
        }
        if self.bytes + amount.bytes > MAX_BYTES {
            return reply.send(Err(Refusal::Busy("too many sends wait for disk space".to_owned())));
        }
        write_progress(cx);
        self.bytes += amount.bytes;
        keys_of(&send).for_each(|key| *self.key_counts.entry(checksum(key)).or_default() += 1);
        let waiting =
            Waiting { send, reply, amount, arrived: cx.now.steady, after: cx.proposals.end() };
        self.by_topic.entry(waiting.send.topic.clone()).or_default().push_back(waiting);
    }

    /// Answers a turn's worth of the sends that need wait no longer. With `is_final`, none need wait.
    pub fn resume(&mut self, cx: &mut Context, name_calls: &mut NameCalls, is_final: bool) {
        self.is_paced = false;
        self.needs_census = false;
        cx.space.wanted_room = 0;
        let mut topics = VecDeque::from_iter(self.by_topic.keys().cloned());
        topics.rotate_left(topics.partition_point(|topic| *topic <= self.last_served));
        let mut answered = 0;
        while answered < EVENTS_PER_TURN
            && let Some(topic) = topics.pop_front()
        {
            if self.answer_first(cx, name_calls, &topic, is_final) {
                answered += 1;
                self.last_served.clone_from(&topic);
                topics.push_back(topic);
            }
        }
        self.has_more = !topics.is_empty();
    }

    /// Ends the wait of a topic's sends, up to the last that has `key` as a key or a name. A timer operation
    /// applies to the messages that were sent before it, so those must be decided first.
    pub fn hurry(&mut self, cx: &mut Context, name_calls: &mut NameCalls, topic: &str, key: &str) {
        if self.key_counts.is_empty() || !self.key_counts.contains_key(&checksum(key)) {
            return;
        }
        let has_key = |waiting: &Waiting| keys_of(&waiting.send).any(|own| own == key);
        let last = self.by_topic.get(topic).and_then(|sends| sends.iter().rposition(has_key));
        for _ in 0..last.map_or(0, |at| at + 1) {
            self.answer_first(cx, name_calls, topic, true);
        }
    }

    /// Answers a topic's first send, unless the send should go on waiting. Returns whether it was answered.
    fn answer_first(
        &mut self,
        cx: &mut Context,
        name_calls: &mut NameCalls,
        topic: &str,
        is_final: bool,
    ) -> bool {
        let Some(sends) = self.by_topic.get_mut(topic) else { return false };
        let Some(first) = sends.front() else { return false };
        let admission = check_send(cx, &first.send, first.amount);
        let is_counted = cx.space.has_counted(first.after);
        let should_wait = match admission {
            Admission::Accept => false,
            Admission::Paced | Admission::NoRoom => true,
            Admission::NoHeadroom | Admission::OverTopicLimit => !is_counted,
        };
        if should_wait && !is_final && cx.now.steady < first.arrived + MAX_WAIT {
            match admission {
                Admission::Paced => self.is_paced = true,
                _ => self.needs_census |= !is_counted,
            }
            if admission == Admission::NoRoom {
                cx.space.wanted_room = cx.space.wanted_room.max(first.amount.cost());
            }
            return false;
        }
        let Some(Waiting { send, reply, amount, .. }) = sends.pop_front() else { return false };
        if sends.is_empty() {
            self.by_topic.remove(topic);
        }
        self.bytes -= amount.bytes;
        for key in keys_of(&send).map(checksum) {
            match self.key_counts.get_mut(&key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.key_counts.remove(&key)),
            }
        }
        let refusal = match (admission, cx.proposals.catalog().topic(topic)) {
            (Admission::Accept | Admission::Paced, _) => {
                accept(cx, name_calls, send, reply, amount);
                return true;
            }
            (Admission::NoRoom, _) => Refusal::Busy(
                "the broker is freeing disk space more slowly than sends arrive".to_owned(),
            ),
            // The admission assumes that all taken in since the last census is live, which is a guess.
            _ if !is_counted && !cx.space.was_counted_full() => {
                Refusal::Busy("the broker has yet to count how much of its disk is free".to_owned())
            }
            (Admission::OverTopicLimit, Some(topic)) if is_counted => {
                cx.space.refuse_over_limit(&cx.space_inputs(), topic, amount.bytes)
            }
            (_, topic) => cx.space.refuse_full(&cx.space_inputs(), topic),
        };
        reply.send(Err(refusal));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    /// Whether a send waits for a census that is newer than the last.
    pub fn needs_census(&self) -> bool {
        self.needs_census
    }

    /// When the send that has waited longest arrived.
    pub fn waiting_since(&self) -> Option<Duration> {
        self.by_topic.values().filter_map(|sends| Some(sends.front()?.arrived)).min()
    }

    pub fn deadline(&self, space: &Space) -> Option<Duration> {
        let last_moment = self.waiting_since()? + MAX_WAIT;
        if self.has_more {
            return Some(Duration::ZERO);
        }
        Some(if self.is_paced { last_moment.min(space.next_paced()) } else { last_moment })
    }
}

/// Refuses the waiting sends. Unlike the calls that a deposed leader has decided, they are not in doubt.
impl Drop for WaitingSends {
    fn drop(&mut self) {
        for waiting in std::mem::take(&mut self.by_topic).into_values().flatten() {
            let cause = "the leader changed while this send waited for disk space";
            waiting.reply.send(Err(Refusal::Unavailable(cause.to_owned())));
        }
    }
}
