//! What each call does to a name, in each of the name's states. Nothing here reads or writes the log.

use tminus_protocol::schedule::Schedule;
use tminus_protocol::timer_name::{Fingerprint, IfExists};
use tminus_store::Outcome;
use tminus_store::metadata::Due;

use crate::api::{NewMessage, Refusal, Reply, SendReceipt, TimerOpResult};
use crate::leader::schedule::timer_ops::Change;

/// A call on a name.
pub enum Request {
    Send(Box<NamedSend>, Reply<SendReceipt>),
    Change(Change, Reply<TimerOpResult>),
}

/// A named send that has passed its checks, and has been given room.
pub struct NamedSend {
    pub topic: String,
    pub message: NewMessage,
    pub queue: u32,
    pub due: Due,
    pub if_exists: IfExists,
    pub fingerprint: Fingerprint,
    /// The room that the message may take.
    pub cost: u64,
    /// Whether the send created its topic.
    pub is_first: bool,
    /// How the message recurs, if it does. `due` is then only its start, until the send is decided.
    pub schedule: Option<Schedule>,
}

impl Request {
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        if let Self::Send(send, _) = self { Some(send.fingerprint) } else { None }
    }

    pub fn is_cancellation(&self) -> bool {
        matches!(self, Self::Change(Change::Cancel, _))
    }

    pub fn cost(&self) -> u64 {
        if let Self::Send(send, _) = self { send.cost } else { 0 }
    }

    pub fn refuse(self, refusal: Refusal) {
        match self {
            Self::Send(_, reply) => reply.send(Err(refusal)),
            Self::Change(_, reply) => reply.send(Err(refusal)),
        }
    }
}

/// A name's state, as far as the rules go by it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Unknown,
    Pending(Due),
    Settled(Outcome),
}

/// What a send does, unless it is a retry. A retry succeeds and changes nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendEffect {
    /// The send's message takes the name, and any pending message of that name is dropped.
    Creates,
    /// The send succeeds, and its message is dropped.
    IsDropped,
    IsTooLate(Outcome),
}

pub fn send_effect(state: State, send: &NamedSend) -> SendEffect {
    match (state, send.if_exists) {
        (State::Unknown, _) | (_, IfExists::Replace) => SendEffect::Creates,
        (State::Pending(due), IfExists::Later) if send.due.due_ms > due.due_ms => {
            SendEffect::Creates
        }
        (State::Pending(_), IfExists::Keep | IfExists::Later) => SendEffect::IsDropped,
        // The payment has overtaken its order's timeout, and the order's sender has done nothing wrong.
        (State::Settled(Outcome::Cancelled), IfExists::Keep) => SendEffect::IsDropped,
        (State::Settled(outcome), IfExists::Keep | IfExists::Later) => {
            SendEffect::IsTooLate(outcome)
        }
    }
}
