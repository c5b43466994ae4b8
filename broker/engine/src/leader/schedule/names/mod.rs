//! Calls on names: named sends, and cancellations and reschedules by name.
//!
//! What such a call does depends on its name's state, which is on disk. So each name's calls wait in a **line**
//! while a job looks the name up. They are then decided together, in their order of arrival, and only their net
//! result is written. If a record has changed the name meanwhile, the name is looked up again.
//!
//! This folder may import what `schedule` may, and its `timers` and `timer_ops`. Read `rules.rs` first, for what
//! each call does, and then this file.

mod decide;
pub(crate) mod look_up;
mod rules;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, VecDeque};

use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_protocol::timer_name::{self, Fingerprint, PendingName};
use tminus_store::metadata::SlotPlace;
use tminus_store::{Error, NAME_LEVEL, NameState, Record, Result, Store, Timer, TopicId};

use self::decide::decide;
use self::look_up::{FoundName, NameLookUps};
pub use self::rules::{NamedSend, Request};
use super::timer_ops::{Met, Room, TimerOps};
use super::timers::{EndedTimers, with_pending};
use crate::api::{Answer, Refusal};
use crate::budget::Budget;
use crate::leader::context::Context;
use crate::leader::proposals::NameHash;

const MAX_WAITING: usize = 50_000;
const MAX_WAITING_BYTES: u64 = 64 << 20;
/// How many calls one job looks up for, in all and in one line.
const JOB_CALLS: usize = 1024;
const LINE_CALLS: usize = 256;

/// The calls on names that are not decided yet.
#[derive(Default)]
pub struct NameCalls {
    lines: HashMap<NameHash, Line>,
    count: usize,
    last_number: u64,
    /// The lines that need a look-up, and those that need one once the log is applied up to some offset. Any other
    /// line is in the running job, or in `found`.
    ready: VecDeque<NameHash>,
    after_apply: VecDeque<(u64, NameHash)>,
    found: VecDeque<(NameHash, Result<FoundName>)>,
    /// What has changed since the last job began. `None` once all that it found is decided.
    ended: Option<EndedTimers>,
    /// The numbers of the waiting sends that have keys, alone and under each key's checksum. A later operation by
    /// key must wait for those sends.
    keyed_sends: BTreeSet<u64>,
    sends_by_key: BTreeSet<(u32, u64)>,
}

/// The waiting calls on one name, oldest first.
struct Line {
    topic: TopicId,
    name: String,
    calls: VecDeque<Call>,
}

struct Call {
    number: u64,
    arrived_ms: u64,
    /// The checksums of a send's keys.
    keys: Vec<u32>,
    request: Request,
}

/// Checks that this shard answers for a name.
pub fn check_owner(cx: &Context, name: &str) -> Answer<()> {
    match cx.slot(timer_name::slot(name)).place {
        SlotPlace::Here => Ok(()),
        SlotPlace::LeavingFor(to) => Err(Refusal::Moving(vec![to])),
        SlotPlace::Elsewhere => Err(Refusal::NameElsewhere),
    }
}

fn key_checksums(request: &Request) -> impl Iterator<Item = u32> {
    let text = if let Request::Send(send, _) = request { &*send.message.properties } else { "" };
    let keys = properties::keys(properties::get(text, properties::KEYS).unwrap_or_default());
    keys.map(|key| crc32fast::hash(key.as_bytes()))
}

impl NameCalls {
    /// Checks that a call on a name can wait here, and readies the log for it.
    pub fn admit(&self, cx: &mut Context) -> Answer<()> {
        if self.count >= MAX_WAITING || cx.proposals.intake.undecided_cost > MAX_WAITING_BYTES {
            return Err(Refusal::Busy("too many calls on names are waiting already".to_owned()));
        }
        cx.require_format_level(NAME_LEVEL, "naming messages")
    }

    /// Puts a call in its name's line. [`NameCalls::admit`] must have allowed it.
    pub fn add(&mut self, cx: &mut Context, topic: TopicId, name: String, request: Request) {
        self.count += 1;
        self.last_number += 1;
        let number = self.last_number;
        cx.proposals.intake.undecided_cost += request.cost();
        let keys = Vec::from_iter(key_checksums(&request));
        for &key in &keys {
            self.keyed_sends.insert(number);
            self.sends_by_key.insert((key, number));
        }
        let call = Call { number, arrived_ms: cx.now.wall_ms(), keys, request };
        let hash = NameHash::of(topic, &name);
        match self.lines.entry(hash) {
            Entry::Occupied(line) => line.into_mut().calls.push_back(call),
            Entry::Vacant(place) => {
                place.insert(Line { topic, name, calls: [call].into() });
                self.look_up(cx, hash);
            }
        }
    }

    /// Has a line's name looked up, as soon as the index has every record of it.
    fn look_up(&mut self, cx: &Context, name: NameHash) {
        match cx.proposals.is_name_in_flight(name) {
            true => self.after_apply.push_back((cx.proposals.end(), name)),
            false => self.ready.push_back(name),
        }
    }

    /// The number of the last call so far, if a waiting send may have this key.
    pub fn last_call_if_any_has(&self, key: &str) -> Option<u64> {
        let key = crc32fast::hash(key.as_bytes());
        self.sends_by_key.range((key, 0)..=(key, u64::MAX)).next().map(|_| self.last_number)
    }

    /// Whether a call on a due message's name arrived before the message was due. Later calls do not count, or a
    /// stream of them could put the firing off for ever.
    pub fn came_in_time_for(&self, timer: Timer, message: &Message) -> bool {
        let first_call =
            |it: PendingName| self.lines.get(&NameHash::of(timer.topic, it.name))?.calls.front();
        !self.lines.is_empty()
            && PendingName::of(message.properties)
                .and_then(first_call)
                .is_some_and(|call| call.arrived_ms <= timer.due_ms)
    }

    pub fn observe(&mut self, record: &Record) {
        if let Some(ended) = &mut self.ended {
            ended.note_name(record);
            record.ends().into_iter().for_each(|timer| ended.note(timer));
        }
    }

    pub fn applied(&mut self, offset: u64) {
        while let Some((_, name)) = self.after_apply.pop_front_if(|(end, _)| *end <= offset) {
            self.ready.push_back(name);
        }
    }

    /// Takes the next job, once all that the last one found is decided.
    pub fn take_job(&mut self, store: &Store) -> Option<NameLookUps> {
        if self.ended.is_some() || self.ready.is_empty() {
            return None;
        }
        let mut job = NameLookUps::new(store);
        let mut calls = 0;
        while calls < JOB_CALLS
            && let Some(hash) = self.ready.pop_front()
        {
            let line = &self.lines[&hash];
            let sends = line.calls.iter().take(LINE_CALLS).map(|call| call.request.fingerprint());
            let sends: Vec<Option<Fingerprint>> = sends.collect();
            calls += sends.len();
            job.add(hash, line.topic, line.name.clone(), sends);
        }
        self.ended = Some(EndedTimers::default());
        Some(job)
    }

    pub fn finish_job(&mut self, found: Vec<(NameHash, Result<FoundName>)>) {
        self.found = found.into();
    }

    /// Whether [`NameCalls::step`] has something to do now.
    pub fn has_work(&self) -> bool {
        !self.found.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.count == 0
    }

    /// Decides about a batch of the lines that the last job looked up.
    pub fn step(&mut self, cx: &mut Context, timer_ops: &mut TimerOps) -> Result<()> {
        let mut budget = Budget::new();
        while !budget.is_spent()
            && let Some((hash, found)) = self.found.pop_front()
        {
            let Some(mut line) = self.lines.remove(&hash) else { continue };
            let result =
                found.and_then(|found| self.advance(cx, timer_ops, &mut line, found, &mut budget));
            match result {
                Err(cause @ Error::Io { .. }) => {
                    self.refuse(cx, &mut line, Refusal::Storage(cause.to_string()))
                }
                result => result?,
            }
            if !line.calls.is_empty() {
                self.lines.insert(hash, line);
                // A record that has ended the name's timer may be unapplied, though it did not change the name.
                match cx.proposals.is_idle() {
                    true => self.ready.push_back(hash),
                    false => self.after_apply.push_back((cx.proposals.end(), hash)),
                }
            }
        }
        timer_ops.pass_named_sends(cx, self.keyed_sends.first().copied().unwrap_or(u64::MAX));
        if self.found.is_empty() {
            self.ended = None;
        }
        Ok(())
    }

    /// Decides the calls that a look-up was for, unless its result is outdated.
    fn advance(
        &mut self,
        cx: &mut Context,
        timer_ops: &mut TimerOps,
        line: &mut Line,
        found: FoundName,
        budget: &mut Budget,
    ) -> Result<()> {
        budget.spend_on_steps(1);
        let pending =
            if let Some(NameState::Pending(timer)) = found.state { Some(timer) } else { None };
        if let Err(refusal) = check_line(cx, line, pending) {
            self.refuse(cx, line, refusal);
            return Ok(());
        }
        if !self.is_current(cx, line, &found, pending) {
            return Ok(());
        }
        let count = match check_owner(cx, &line.name) {
            Ok(()) => found.retries.len(),
            // While its slot is between owners a message can fire on either shard, so it can be cancelled there too.
            Err(_) if pending.is_some() && line.calls[0].request.is_cancellation() => 1,
            Err(refusal) => {
                self.take(cx, line, 1)
                    .into_iter()
                    .for_each(|call| call.request.refuse(refusal.clone()));
                return Ok(());
            }
        };
        let Some(timer) = pending else {
            let calls = self.take(cx, line, count);
            decide(cx, timer_ops, line, calls, &found, None, budget);
            cx.proposals.may_close_entry();
            return Ok(());
        };
        budget.spend_on_record(timer.size);
        with_pending(cx, timer, |cx, message| {
            // Operations by key or id go first. If they change the message, its name is looked up again.
            match timer_ops.meet(cx, timer, message, Room::Needed, budget) {
                Met::Changed => {}
                Met::MustWait => {
                    let cause = "an earlier reschedule of this message waits for disk space";
                    self.refuse(cx, line, Refusal::Busy(cause.to_owned()))
                }
                Met::NotNamed => {
                    let calls = self.take(cx, line, count);
                    decide(cx, timer_ops, line, calls, &found, Some((timer, message)), budget);
                }
            }
        })
    }

    /// Whether no record has changed what a look-up found, or is about to.
    fn is_current(
        &self,
        cx: &Context,
        line: &Line,
        found: &FoundName,
        pending: Option<Timer>,
    ) -> bool {
        let Some(ended) = &self.ended else { return false };
        let is_untouched = |name: &str| ended.is_name_untouched(cx, NameHash::of(line.topic, name));
        // A send that was dropped has left a record only under its fingerprint.
        let mut sends =
            line.calls.iter().take(found.retries.len()).filter_map(|it| it.request.fingerprint());
        is_untouched(&line.name)
            && pending.is_none_or(|timer| ended.is_untouched(cx, timer))
            && (found.state.is_none()
                || sends.all(|send| is_untouched(&send.name_under(&line.name))))
    }

    /// Takes the first calls out of a line.
    fn take(&mut self, cx: &mut Context, line: &mut Line, count: usize) -> Vec<Call> {
        let calls = Vec::from_iter(line.calls.drain(..count));
        for Call { number, keys, request, .. } in &calls {
            self.count -= 1;
            cx.proposals.intake.undecided_cost -= request.cost();
            self.keyed_sends.remove(number);
            keys.iter().for_each(|key| _ = self.sends_by_key.remove(&(*key, *number)));
        }
        calls
    }

    fn refuse(&mut self, cx: &mut Context, line: &mut Line, refusal: Refusal) {
        let calls = self.take(cx, line, line.calls.len());
        calls.into_iter().for_each(|call| call.request.refuse(refusal.clone()));
    }
}

/// Checks what may have changed while a line waited.
fn check_line(cx: &Context, line: &Line, pending: Option<Timer>) -> Answer<()> {
    cx.check_disk()?;
    let catalog = cx.proposals.catalog();
    if pending.is_some_and(|timer| catalog.moves().holds(timer.id)) {
        return Err(Refusal::Moving(Vec::new()));
    }
    let deleted =
        || Refusal::Unavailable("the topic was deleted while this call waited".to_owned());
    catalog.topic_by_id(line.topic).map(drop).ok_or_else(deleted)
}

/// Refuses the waiting calls. Unlike those that a deposed leader has decided, they are not in doubt.
impl Drop for NameCalls {
    fn drop(&mut self) {
        for call in self.lines.drain().flat_map(|(_, line)| line.calls) {
            let cause = "the leader changed before it decided this call";
            call.request.refuse(Refusal::Unavailable(cause.to_owned()));
        }
    }
}
