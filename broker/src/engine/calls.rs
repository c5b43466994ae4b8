//! What a front end can ask of the core, and what it gets back.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tminus_protocol::levels::DelayLevels;
use tminus_protocol::names::NameError;
use tminus_store::metadata::{Member, Topic};
use tminus_store::{LogReader, Outcome, QueueReader, ScheduleIndex, ScheduleReader, TopicId};
use tokio::sync::oneshot;

use super::{Fetch, Filter, Handle};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Another broker, or this one later, may serve the same call.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    IllegalMessage(String),
    #[error("the broker has reached its limit of {0} {1}")]
    Limit(usize, &'static str),
    #[error("the topic {0:?} does not exist")]
    NoTopic(String),
    #[error("{0}")]
    NotFound(String),
    #[error("no member of the group has sent a heartbeat that subscribes to this topic")]
    NoSubscription,
    #[error("the broker has an older subscription than the pull names")]
    StaleSubscription,
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Storage(String),
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub type Answer<T> = Result<T, Refusal>;
pub type Reply<T> = oneshot::Sender<Answer<T>>;

/// Declares each call once: as a variant of [`Call`], and as a method of [`Handle`].
macro_rules! calls {
    ($($(#[$doc:meta])* $method:ident: $variant:ident($request:ty) -> $answer:ty;)*) => {
        pub enum Call {
            $($(#[$doc])* $variant($request, Reply<$answer>),)*
        }

        impl Call {
            pub(super) fn refuse(self, refusal: Refusal) {
                match self {
                    $(Self::$variant(_, reply) => drop(reply.send(Err(refusal))),)*
                }
            }
        }

        impl Handle {
            $($(#[$doc])* pub fn $method(&self, request: $request) -> impl Future<Output = Answer<$answer>> + use<> {
                self.call(move |reply| Call::$variant(request, reply))
            })*
        }
    };
}

calls! {
    /// Answered once the messages are committed.
    send: Send(Send) -> Receipt;
    /// Cancels or reschedules. Answered once that is committed.
    change: Change(Change) -> Changed;
    pull: Pull(Pull) -> Pulled;
    heartbeat: Heartbeat(Heartbeat) -> ();
    /// Takes a client out of a group.
    leave: Leave(Consumer) -> ();
    /// Takes a closed connection's clients out of their groups.
    disconnect: Disconnect(SessionId) -> ();
    /// A group's client ids.
    members: Members(String) -> Vec<String>;
    /// The connection that a consumer last sent a heartbeat on.
    session: Session(Consumer) -> Option<SessionId>;
    commit: Commit(Commit) -> ();
    /// Where a group continues. `None` leaves the choice to the client.
    resume: Resume(Resume) -> Option<u64>;
    topic: Topic(String) -> Option<Topic>;
    /// A queue's retained offsets.
    bounds: Bounds(Queue) -> Range<u64>;
    /// The retained part of some offsets of a queue.
    read_queue: ReadQueue((Queue, Range<u64>)) -> QueueReader;
    snapshot: Snapshot(()) -> Snapshot;
    backlog: Backlog(()) -> Backlog;
    status: Status(()) -> Status;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    pub topic: String,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    None,
    /// Counts from 1.
    Level(u32),
    AfterMs(u64),
    AtMs(u64),
}

/// A message before the leader has given it a place.
#[derive(Clone, Debug)]
pub struct Draft {
    pub flag: i32,
    pub sys_flag: i32,
    pub born_ms: i64,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    pub properties: String,
    pub body: Bytes,
    pub delay: Delay,
}

/// Messages for one queue. All are stored, or none.
#[derive(Clone, Debug)]
pub struct Send {
    pub topic: String,
    /// `None` lets the broker pick.
    pub queue: Option<u32>,
    /// How many queues the topic gets if this send creates it.
    pub new_topic_queues: u32,
    pub messages: Vec<Draft>,
}

impl Send {
    pub const MAX_MESSAGES: usize = 10_000;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub queue: u32,
    pub messages: Vec<Stored>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub id: u64,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Queued { offset: u64 },
    Parked { due_ms: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub topic: String,
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// If a unique key is given, a pending message must have it too.
    Id { id: u64, unique_key: Option<String> },
    /// Every message with this key that was sent before the change.
    Key(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cancel,
    Reschedule(Delay),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changed {
    /// How many messages this call changed, the last of them, and their new due time.
    Now {
        count: u64,
        id: u64,
        due_ms: Option<u64>,
    },
    /// Nothing was pending, and this is what became of the message settled last.
    Before {
        id: u64,
        outcome: Outcome,
    },
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// The group's progress, if the pull reports it.
    pub commit: Option<u64>,
    /// How long to wait for a message, at the queue's end.
    pub hold: Duration,
    pub selection: Selection,
}

#[derive(Clone, Debug)]
pub enum Selection {
    Given(Filter),
    /// The filter from the group's heartbeats, which must be at least this version.
    Subscribed {
        session: SessionId,
        version: i64,
    },
}

pub struct Pulled {
    pub bounds: Range<u64>,
    pub found: Found,
}

pub enum Found {
    /// Still to be read, which the core leaves to the caller.
    Messages(Box<Fetch>),
    /// No message that the filter takes, up to this offset.
    NothingBefore(u64),
    /// The offset is outside the queue, and this is the nearest one within it.
    Moved(u64),
}

pub type SessionId = u64;

/// A client's connection, as the core sees it.
pub trait Session: std::marker::Send + Sync {
    fn id(&self) -> SessionId;
    /// Tells the client to divide a group's queues again. It must not block.
    fn rebalance(&self, group: &str);
}

pub struct Heartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<(String, Member)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Consumer {
    pub group: String,
    pub client: String,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    /// Answer only once the offset is durable. Otherwise it is written with the next batch.
    pub wait: bool,
}

#[derive(Clone, Debug)]
pub struct Resume {
    pub group: String,
    pub queue: Queue,
    /// Give only an offset that the group committed.
    pub committed_only: bool,
}

/// The log and the schedule index, for reading on another thread.
#[derive(Clone)]
pub struct Snapshot {
    pub readable: Range<u64>,
    pub log: LogReader,
    pub schedule: ScheduleReader,
}

/// What is pending, for reading on another thread.
pub struct Backlog {
    pub(super) index: ScheduleIndex,
    pub(super) reader: ScheduleReader,
    /// Those that have pending messages.
    pub(super) topics: Vec<(TopicId, String)>,
    pub(super) applied: u64,
    pub(super) now_ms: u64,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub levels: DelayLevels,
    /// By topic name.
    pub pending: Vec<(String, u64)>,
    pub counters: Counters,
}

/// Counted since this replica became leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub clamped_levels: u64,
    pub undeliverable: u64,
}
