//! Reading a pending message's record, copying it, and giving it up if that can never work.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tminus_protocol::message::Message;
use tminus_store::{Error, Outcome, Record, Result, Timer, TopicId};
use tracing::error;

use super::leader::Context;
use super::sends::Due;

pub(super) const RETRY: Duration = Duration::from_secs(1);
/// About ten minutes of tries.
const MOST_FAILURES: u32 = 600;
/// More unreadable records than this is a failing disk, and no reason to give up any more of them.
const MOST_TRACKED: usize = 1024;

/// With other replicas to turn to, there is no reason to try for long.
const MOST_FAILURES_IN_GROUP: u32 = 3;

#[derive(Default)]
pub(super) struct Unreadable {
    /// By location, the records that the disk fails to read: how often it has, and when to try again.
    failures: HashMap<u64, (u32, Duration)>,
    /// The location of a record that this replica will never read.
    pub damaged_at: Option<u64>,
}

/// Reads a pending message and passes it to `write`. If its record can never be read, the message
/// is withdrawn instead. After [`Error::Io`] it is still pending.
pub(super) fn with_parked(
    cx: &mut Context,
    timer: Timer,
    write: impl FnOnce(&mut Context, Message),
) -> Result<()> {
    let if_parked = |cx: &mut Context, record: Record| match record {
        Record::Parked { message, .. } if message.log_offset == timer.id => {
            write(cx, message);
            true
        }
        _ => false,
    };
    if let Some(cause) = with_record(cx, timer.location, timer.size, if_parked)? {
        give_up(cx, timer, &cause);
    }
    cx.proposals.may_close_entry();
    Ok(())
}

/// Reads a message's record and passes it to `write`, which says whether it is the one that the index
/// promised. Gives the cause if the message must be given up: its record is damaged or has long been
/// unreadable, and no other replica has it. After [`Error::Io`] it can be tried again.
pub(super) fn with_record(
    cx: &mut Context,
    location: u64,
    size: u32,
    write: impl FnOnce(&mut Context, Record) -> bool,
) -> Result<Option<Error>> {
    let (failures, retry_at) = cx.unreadable.failures.get(&location).copied().unwrap_or_default();
    if cx.now.steady < retry_at {
        let cause = io::Error::other("it has just failed");
        return Err(Error::Io { action: format!("read offset {location}"), cause });
    }
    let result = cx.store.log().read(location, size as usize).and_then(|bytes| {
        match write(cx, Record::decode(location, &bytes)?) {
            true => Ok(()),
            false => Err(Error::Index(format!("offset {location} holds another message"))),
        }
    });
    let has_copies = || cx.store.catalog().voters() > 1;
    let result = match result {
        Err(cause @ Error::Damaged { .. }) if has_copies() => {
            cx.unreadable.damaged_at = Some(location);
            Err(Error::Io { action: "read a message".to_owned(), cause: io::Error::other(cause) })
        }
        result => result,
    };
    let lost = match result {
        Err(cause @ Error::Io { .. }) if failures < MOST_FAILURES || has_copies() => {
            if failures >= MOST_FAILURES_IN_GROUP && cx.store.catalog().voters() > 1 {
                cx.unreadable.damaged_at = Some(location);
            }
            if cx.unreadable.failures.len() < MOST_TRACKED || failures > 0 {
                cx.unreadable.failures.insert(location, (failures + 1, cx.now.steady + RETRY));
                if failures == 0 {
                    error!(location, "a message is held up: {cause}");
                }
            }
            return Err(cause);
        }
        Err(cause @ (Error::Io { .. } | Error::Damaged { .. })) => Some(cause),
        result => result.map(|()| None)?,
    };
    if lost.is_some() {
        cx.meters.damaged_messages.fetch_add(1, Relaxed);
        cx.unreadable.damaged_at = cx.unreadable.damaged_at.max(Some(location));
    }
    if failures > 0 {
        cx.unreadable.failures.remove(&location);
    }
    Ok(lost)
}

/// Ends a timer with a new copy of its message, which keeps its id.
pub(super) fn park_again(
    cx: &mut Context,
    topic: TopicId,
    timer: Timer,
    (due_ms, level): Due,
    message: Message,
) {
    cx.proposals.write(&Record::Parked { topic, due_ms, level, message, ends: Some(timer) });
}

fn give_up(cx: &mut Context, timer: Timer, cause: &Error) {
    let topic = cx.store.catalog().topic_by_id(timer.topic).map(|topic| topic.name.as_str());
    error!(topic, id_ends_in = %format_args!("{:016X}", timer.id), due_ms = timer.due_ms, "a delayed message is lost: {cause}");
    cx.meters.undeliverable.fetch_add(1, Relaxed);
    let at_ms = cx.now.wall_ms();
    cx.proposals.write(&Record::Withdrawn {
        outcome: Outcome::Damaged,
        at_ms,
        keys: "",
        ends: timer,
    });
}
