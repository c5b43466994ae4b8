//! Meeting a message: carrying out every waiting operation that names it, in one record.

use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, DELAY, KEYS, TIMER_OUT_MS};
use tminus_store::metadata::{Due, OpId};
use tminus_store::{Outcome, Record, Timer};

use super::waiting::{Change, WaitingOps};
use crate::api::Answer;
use crate::budget::Budget;
use crate::leader::context::Context;
use crate::leader::disk_space::SpaceClass;
use crate::leader::schedule::timers::rewrite_timer;
use crate::leader::schedule::transactions;

/// How many bytes a rescheduled copy may take beyond its original.
const GROWTH_BYTES: u64 = 128;

/// What came of meeting a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Met {
    /// No operation waits for the message, so whoever met it goes on.
    NotNamed,
    /// A proposed record has ended the message's timer.
    Changed,
    /// A logged reschedule names the message, and there is no room for its copy. Until there is, the message
    /// must not fire.
    LacksRoom,
}

/// Whether a new copy of a message must find room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Needed,
    /// The copy takes the place of one that a trim has kept room for.
    Reserved,
}

pub(super) fn meet(
    waiting: &mut WaitingOps,
    cx: &mut Context,
    timer: Timer,
    message: Message,
    room: Room,
    budget: &mut Budget,
) -> Met {
    let mut ids = waiting.with_target(timer.topic, &message);
    budget.spend_on_steps(ids.len());
    ids.retain(|id| waiting.names_copy(*id, timer));
    loop {
        // The operations take effect in order, so the one that decides is the first that settles the
        // message, or else the last. Those behind it will find the message settled.
        let changes = ids.iter().filter_map(|id| Some(waiting.get_mut(*id)?.change)).enumerate();
        let Some((at, change)) = changes.reduce(|earlier, later| match earlier.1 {
            Change::Reschedule(_) => later,
            Change::Cancel | Change::Commit => earlier,
        }) else {
            return Met::NotNamed;
        };
        match carry_out(waiting, cx, timer, message, ids[at], change, room) {
            Ok(()) => {
                for id in &ids[..=at] {
                    let Some(op) = waiting.get_mut(*id) else { continue };
                    op.changed += 1;
                    op.last_changed_id = timer.id;
                }
                return Met::Changed;
            }
            Err(refusal) => {
                // Every operation that needs a copy lacks the same room, so all are refused at once.
                let is_refused = |id: &mut OpId| {
                    let op = waiting.get_mut(*id);
                    op.is_some_and(|op| !op.is_logged() && !matches!(op.change, Change::Cancel))
                };
                let refused = Vec::from_iter(ids.extract_if(.., is_refused));
                if refused.is_empty() {
                    return Met::LacksRoom;
                }
                let ops = refused.into_iter().filter_map(|id| waiting.remove(id));
                ops.for_each(|op| op.refuse(refusal.clone()));
            }
        }
    }
}

fn carry_out(
    waiting: &mut WaitingOps,
    cx: &mut Context,
    timer: Timer,
    message: Message,
    id: OpId,
    change: Change,
    room: Room,
) -> Answer<()> {
    let admit = |cx: &Context, bytes| match room {
        Room::Needed => cx.admit(bytes, SpaceClass::Retry),
        Room::Reserved => Ok(()),
    };
    match change {
        // A cancellation needs no new space: it takes less than the firing that it saves.
        Change::Cancel => cancel(cx, timer, message),
        Change::Reschedule(due) => {
            admit(cx, u64::from(timer.size) + GROWTH_BYTES)?;
            reschedule(cx, timer, message, due);
        }
        Change::Commit => match transactions::topic(cx, timer, &message) {
            None => cancel(cx, timer, message),
            Some(topic) if transactions::due(&message).is_none() => {
                transactions::commit(cx, topic, timer, message)
            }
            Some(topic) => {
                // Room is kept for one more copy, and a delayed message needs two. While there is no room,
                // the transaction's checks do not count, so the producer commits again.
                admit(cx, timer.size.into())?;
                let location = cx.proposals.next_offset();
                transactions::commit(cx, topic, timer, message);
                // An operation that arrived after the commit acts on the committed message.
                for later in waiting.with_target(topic, &message).into_iter().filter(|it| *it > id)
                {
                    waiting
                        .get_mut(later)
                        .into_iter()
                        .for_each(|op| op.late_records.push(location));
                    waiting.look_up_again(later, 0, cx.proposals.end());
                }
            }
        },
    }
    Ok(())
}

fn cancel(cx: &mut Context, timer: Timer, message: Message) {
    let keys = properties::get(message.properties, KEYS).unwrap_or_default();
    let at_ms = cx.now.wall_ms();
    cx.proposals.write(&Record::Discarded {
        outcome: Outcome::Cancelled,
        at_ms,
        keys,
        ends: timer,
    });
}

fn reschedule(cx: &mut Context, timer: Timer, message: Message, due: Due) {
    let mut text = message.properties.to_owned();
    if due.level == 0 {
        properties::remove(&mut text, DELAY);
        properties::set(&mut text, TIMER_OUT_MS, due.due_ms);
    } else {
        properties::remove(&mut text, TIMER_OUT_MS);
        properties::set(&mut text, DELAY, due.level);
    }
    rewrite_timer(cx, timer.topic, timer, due, Message { properties: &text, ..message });
}
