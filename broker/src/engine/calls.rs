//! What a front end can ask of the core, and what it gets back.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::Language;
use tminus_protocol::levels::DelayLevels;
use tminus_protocol::names::NameError;
use tminus_protocol::overview::{Disk, Hit, Lead, Overview, Search, Steps, Timeline};
use tminus_protocol::problem::Problem;
use tminus_protocol::status::ReplicaStatus;
use tminus_store::metadata::{GroupSettings, Member, Topic, TopicSettings};
use tminus_store::{
    LogReader, Outcome, Position, QueueReader, RelocationIndex, ScheduleIndex, ScheduleReader,
    Store, TopicId,
};

pub use super::dispatch::Reply;
use super::dispatch::{calls, relayed_calls};
use super::drain::Unread;
use super::group::{Address, Peers};
use super::leases::Reading;
use super::leases::calls::{Feed, Granted, Receive, Received, Settle, Settled};
pub use super::list::List;
use super::meters::Meters;
pub use super::rates::{Flow, History};
use super::survey::Survey;
use super::{Fetch, Filter, Handle};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Another broker, or this one later, may serve the same call.
    #[error("{0}")]
    Unavailable(String),
    #[error("this replica is closing its connections; connect again")]
    Closing,
    /// Unlike every other refusal, this one does not say that nothing was stored.
    #[error(
        "the leader changed or stopped before it answered, so this may or may not have been stored"
    )]
    InDoubt,
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    IllegalMessage(String),
    #[error("the broker has reached its limit of {0}")]
    Limit(String),
    #[error("the topic {0:?} does not exist")]
    NoTopic(String),
    #[error("the group {0:?} does not exist")]
    NoGroup(String),
    #[error("{0}")]
    Forbidden(String),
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

impl Refusal {
    pub(super) fn limit(count: usize, what: &str) -> Self {
        Self::Limit(format!("{count} {what}"))
    }

    /// Continues a sentence that names a client.
    pub fn offline() -> Self {
        Self::NotFound("is not online".to_owned())
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub type Answer<T> = Result<T, Refusal>;

pub enum Call {
    Decide(Decide),
    Read(Read),
    Local(Local),
}

impl Call {
    pub(super) fn refuse(self, refusal: Refusal) {
        match self {
            Self::Decide(call) => call.refuse(refusal),
            Self::Read(call) => call.refuse(refusal),
            Self::Local(call) => call.refuse(refusal),
        }
    }
}

relayed_calls! {
    /// What only the leader can answer. Any replica takes these, and passes them on, so the names
    /// in them and in their answers are part of the protocol between replicas.
    Decide {
        /// Answered once the messages are committed.
        Send(Send) -> Receipt;
        /// Cancels or reschedules. Answered once that is committed.
        Change(Change) -> Changed, change;
        Commit(Commit) -> (), commit;
        /// Says how far a member that reads by broadcast has pulled.
        PullProgress(PullProgress) -> ();
        /// Where a group continues. `None` leaves the choice to the client.
        Resume(Resume) -> Option<u64>, resume;
        /// Gives the queues that the consumer holds, of those that it asked for.
        Lock(Lock) -> Vec<Queue>, lock;
        Unlock(Lock) -> (), unlock;
        /// Where a consumer last sent a heartbeat.
        Seat(Consumer) -> Option<Seat>, seat;
        /// Where a client with a producer last sent a heartbeat, by its id.
        Producer(String) -> Option<Seat>, producer;
        /// A group's consumers, by client id, as far as the leader has heard where they are.
        Consumers(String) -> Vec<(String, Seat)>, consumers;
        Producers(String) -> Vec<(String, Seat)>, producers;
        /// Changes the list of topics and groups. Answered once that is committed.
        Edit(Edit) -> (), edit;
        /// Moves a group's offsets, and gives them as they now are.
        Reset(Reset) -> Vec<(u32, u64)>, reset;
        /// Says that a consumer has moved to a reset offset, so that its commits count again.
        EndReset(Commit) -> (), end_reset;
        History(Flow) -> History, history;
        /// A number that changes with the leader, and with the list of topics and groups.
        ListEdition(()) -> u64, list_edition;
        List(()) -> List;
        /// Takes the owner's list, and gives the offer of what that lacks.
        CopyList(List) -> List, copy_list;
        AdoptList(List) -> ();
        /// Leases a feed's next messages. Answered once that is committed, as is the next.
        Grant(Receive) -> Granted, grant;
        Verdicts(Settle) -> Vec<Answer<Settled>>, decide_leases;
        Lead(()) -> Box<Lead>, lead;
        /// The replica that gets one of these five makes several calls of it. See `Handle::compose`.
        Receive(Receive) -> Received;
        Settle(Settle) -> Vec<Answer<Settled>>;
        Overview(()) -> Box<Overview>, overview;
        Timeline(Steps) -> Timeline;
        Search(Search) -> Vec<Hit>;
        /// Takes the checks that wait for these producer groups, each with its group.
        Checks(Vec<String>) -> Vec<(String, Bytes)>;
        Produce(Vec<Producer>) -> ();
        Join(Join) -> ();
        Claim(Vec<Claim>) -> ();
        Part(Consumer) -> ();
        Vacate((SessionId, Vec<Consumer>)) -> ();
        /// How far the log is applied.
        Applied(()) -> u64;
    }
}

calls! {
    /// What any replica answers from its own copy of the log.
    Read {
        Pull(Pull) -> Pulled, pull;
        /// A group's client ids.
        Members(String) -> Vec<String>, members;
        Topic(String) -> Option<Topic>, topic;
        /// A queue's retained offsets.
        Bounds(Queue) -> Range<u64>, bounds;
        /// The retained part of some offsets of a queue.
        ReadQueue((Queue, Range<u64>)) -> QueueReader, read_queue;
        ReadLeased((Receive, Granted)) -> Reading, read_leased;
        Snapshot(()) -> Snapshot, snapshot;
        Backlog(()) -> Backlog, backlog;
        /// Runs a short look at the store. See [`Handle::inspect`].
        Inspect(Box<dyn FnOnce(&Store) + std::marker::Send>) -> ();
    }
}

calls! {
    /// What concerns this replica, and the connections that it holds.
    Local {
        Heartbeat(Heartbeat) -> (), heartbeat;
        /// Says which producer groups a connection has, in place of those that it had.
        Produce((Arc<dyn Session>, String, Vec<String>)) -> (), produce;
        /// Takes a client out of a group.
        Leave(Consumer) -> (), leave;
        /// Takes a closed connection's clients out of their groups.
        Disconnect(SessionId) -> (), disconnect;
        /// Passes a request to a client of any replica, in the bytes of that client's front end.
        AskClient((Seat, Bytes)) -> Bytes, ask_client;
        /// Bells that ring when a feed may have more to receive.
        Listen(Feed) -> [tokio::sync::watch::Receiver<()>; 2], listen;
        Status(()) -> Status, status;
        Survey(()) -> Survey, survey;
        Unread(()) -> Unread, unread;
        /// While this replica leads, a number that grows with each change of leader or list.
        Edition(()) -> Option<u64>, edition;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    pub topic: String,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delay {
    None,
    /// Counts from 1.
    Level(u32),
    AfterMs(u64),
    AtMs(u64),
    /// A retry whose wait is the broker's choice, with the level that RocketMQ gives it.
    Retry(u32),
}

/// A message before the leader has given it a place.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Send {
    pub topic: String,
    /// `None` lets the broker pick.
    pub queue: Option<u32>,
    /// How many queues the topic gets if this send creates it.
    pub new_topic_queues: u32,
    pub messages: Vec<Draft>,
    /// Its one message waits for [`Action::Commit`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_transaction: bool,
}

impl Send {
    pub const MAX_MESSAGES: usize = 10_000;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub queue: u32,
    pub messages: Vec<Stored>,
    /// The send created its topic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub id: u64,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Queued { offset: u64 },
    Parked { due_ms: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub topic: String,
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// If a unique key is given, a pending message must have it too.
    Id { id: u64, unique_key: Option<String> },
    /// Every message with this key that was sent before the change.
    Key(String),
    /// A transaction's message, which must have been sent to this topic with this unique key.
    Sent { id: u64, topic: String, unique_key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Cancel,
    Reschedule(Delay),
    /// For a transaction's message. Cancelling it is the rollback.
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

impl Changed {
    /// Why the message is not as this action would have it, if it is known and is not.
    pub fn too_late(self, action: Action) -> Option<&'static str> {
        let Self::Before { outcome, .. } = self else { return None };
        match outcome {
            Outcome::Cancelled => (action != Action::Cancel).then_some("already cancelled"),
            Outcome::Damaged => Some("undeliverable: its record could not be read"),
            Outcome::Pending | Outcome::Delivered => Some("already delivered"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pull {
    /// The connection that it came on.
    pub session: SessionId,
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
    /// The pull starts where a reset has put its group. End the reset, and pull again.
    Reset,
}

/// Unique among all replicas, and across their restarts.
pub type SessionId = u64;

/// A client's connection, as the core sees it.
pub trait Session: std::marker::Send + Sync {
    fn id(&self) -> SessionId;
    fn origin(&self) -> Option<Origin> {
        None
    }
    /// Tells the client to divide a group's queues again. It must not block.
    fn rebalance(&self, group: &str);
    /// Asks a producer what became of the transaction that has this message. It must not block.
    fn check_transaction(&self, message: Bytes);
    /// Passes a request to the client, and its response to `reply`. It must not block.
    fn ask(&self, request: Bytes, reply: Reply<Bytes>);
}

pub struct Heartbeat {
    pub session: Arc<dyn Session>,
    pub client: String,
    pub groups: Vec<(String, Member)>,
}

/// A connection, and the replica that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub replica: Address,
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What tools show of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub address: SocketAddr,
    pub language: Language,
    pub version: i32,
}

/// A heartbeat, as the leader gets it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub seat: Seat,
    pub client: String,
    pub groups: Vec<(String, Member)>,
}

/// Tells a new leader where a member is, and how long ago its last heartbeat was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub consumer: Consumer,
    pub seat: Seat,
    pub silence: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub client: String,
    pub groups: Vec<String>,
    pub seat: Seat,
    pub silence: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub consumer: Consumer,
    pub queues: Vec<Queue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Consumer {
    pub group: String,
    pub client: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub group: String,
    pub queue: Queue,
    pub offset: u64,
    /// Answer only once the offset is durable. Otherwise it is written with the next batch.
    pub wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullProgress {
    pub consumer: Consumer,
    pub queue: Queue,
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub group: String,
    pub queue: Queue,
    /// Give only an offset that the group committed.
    pub committed_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// Creates or changes it. A topic keeps its `max_bytes`, which RocketMQ's tools do not know.
    Topic {
        name: String,
        queues: u32,
        settings: TopicSettings,
    },
    /// `None` takes the limit away.
    TopicLimit {
        name: String,
        max_bytes: Option<u64>,
    },
    /// With all its messages, pending or not.
    DeleteTopic {
        name: String,
    },
    Group {
        name: String,
        settings: GroupSettings,
    },
    DeleteGroup {
        name: String,
        with_offsets: bool,
    },
}

impl Edit {
    pub(super) fn name(&self) -> &str {
        let (Self::Topic { name, .. }
        | Self::TopicLimit { name, .. }
        | Self::DeleteTopic { name }
        | Self::Group { name, .. }
        | Self::DeleteGroup { name, .. }) = self;
        name
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reset {
    pub group: String,
    pub topic: String,
    /// Each with its queue's number.
    pub offsets: Vec<(u32, u64)>,
    /// Otherwise an offset only moves back.
    pub may_skip: bool,
}

/// The log and the schedule index, for reading on another thread.
#[derive(Clone)]
pub struct Snapshot {
    pub readable: Range<u64>,
    pub log: LogReader,
    pub schedule: ScheduleReader,
    pub relocated: RelocationIndex,
    pub now_ms: u64,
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
    pub peers: Peers,
    pub pending: u64,
    pub used_levels: BTreeSet<u32>,
    pub meters: Arc<Meters>,
    pub disk: Disk,
    /// Zero until the log has stated it.
    pub format_level: u32,
    pub leads: bool,
    pub log_end: Position,
    pub replicas: Vec<ReplicaStatus>,
    pub is_empty: bool,
    /// Empty without a log.
    pub history: String,
    pub began_empty: bool,
    /// How far its clock is ahead of the shard's time. `None` until it has compared them.
    pub clock_skew_ms: Option<i64>,
    pub problems: Vec<Problem>,
}

impl Status {
    /// That of a replica with no log.
    pub(crate) fn new(levels: DelayLevels, peers: Peers, meters: Arc<Meters>) -> Self {
        let (pending, disk, leads, log_end, replicas, is_empty) = Default::default();
        Self {
            levels,
            peers,
            meters,
            pending,
            disk,
            format_level: 0,
            leads,
            log_end,
            replicas,
            is_empty,
            history: String::new(),
            used_levels: BTreeSet::new(),
            began_empty: false,
            clock_skew_ms: None,
            problems: Vec::new(),
        }
    }
}
