//! What replicas tell each other. Versions meet during a roll, so a field may be added only with
//! a default, and a replica skips a message that it does not know.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::problem::Problem;
use tminus_store::{FORMAT_LEVEL, Position};

use super::Address;
use crate::engine::calls::{Answer, Request, Response, SessionId};
use crate::engine::consensus::RaftMessage;
use crate::engine::node::Host;

/// The network as a parameter. It may lose and reorder messages, but never repeats one.
pub trait Network: Send + Sync {
    /// Attempts a connection, unless there is one.
    fn dial(&self, to: &Address);
    /// Whichever side dialled.
    fn is_connected(&self, to: &Address) -> bool;
    /// Must not block, and never dials: an address may come from a log that was copied from another
    /// shard. If a connection closes with messages unsent, the engine is told so.
    fn send(&self, to: &Address, envelope: Envelope);
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// The sender's ids, or zeros if it has none.
    pub group: u64,
    pub replica: u64,
    pub message: Message,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Raft(RaftMessage),
    /// To the leader, at each tick.
    Report(Report),
    /// To every other member, at each tick, with the sender's steady time.
    AskTime {
        asked: Duration,
    },
    Time {
        asked: Duration,
        wall_ms: u64,
    },
    /// To every peer, from a replica that has no leader or needs a new copy of the log.
    Knock(Knock),
    /// The answer to a knock, from a replica that has never held data.
    Empty {
        fresh: u64,
    },
    /// The group has committed the id `fresh`, and dropped the knocker's old one.
    Admit {
        fresh: u64,
        start: Position,
    },
    /// From a leader, to listed peers that do not follow it.
    Leads {
        voters: usize,
    },
    /// The leader will soon remove the receiver, which should shed its clients.
    Dismiss,
    /// A client's call, for the leader to decide.
    Forward {
        id: u64,
        request: Request,
    },
    Answer {
        id: u64,
        answer: Answer<Response>,
    },
    /// The receiver does not lead, and never proposed this.
    Return {
        id: u64,
        request: Request,
    },
    /// A call to a client that is connected to the receiver.
    AskClient {
        id: u64,
        session: SessionId,
        request: Bytes,
    },
    ClientAnswer {
        id: u64,
        answer: Answer<Bytes>,
    },
    CheckTransaction {
        session: SessionId,
        message: Bytes,
    },
    /// From `tminus regroup`.
    Regroup,
    Regrouped(Answer<()>),
}

impl Message {
    /// Whether someone waits for this very message. Any other is repeated while it matters.
    pub fn is_part_of_call(&self) -> bool {
        use Message::*;
        matches!(
            self,
            Forward { .. } | Answer { .. } | Return { .. } | AskClient { .. } | ClientAnswer { .. }
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub applied: u64,
    /// Its log is whole, and it has caught up.
    pub is_current: bool,
    /// It is not about to stop, its disk takes writes, and its clock is right.
    pub would_lead: bool,
    /// The most that its data folder can hold, unless it is taking no writes anyway.
    pub capacity: Option<u64>,
    /// Its disk has next to nothing free.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_room: bool,
    /// The highest format level that it agrees to.
    #[serde(default = "first_level", skip_serializing_if = "is_first_level")]
    pub format_level: u32,
    /// It answers [`Message::AskTime`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tells_time: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}

/// A replica that reports no format level reads level 1.
fn first_level() -> u32 {
    1
}

fn is_first_level(level: &u32) -> bool {
    *level == 1
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Knock {
    /// The id that it would join under.
    pub fresh: u64,
    pub is_damaged: bool,
    /// The highest format level that it reads, and the highest that it agrees to for a new log.
    #[serde(default = "first_level", skip_serializing_if = "is_first_level")]
    pub reads_level: u32,
    #[serde(default = "first_level", skip_serializing_if = "is_first_level")]
    pub format_level: u32,
}

impl Knock {
    pub fn new(host: &mut Host, is_damaged: bool) -> Self {
        let format_level = host.settings.max_format_level.min(FORMAT_LEVEL);
        Self { fresh: host.new_id(), is_damaged, reads_level: FORMAT_LEVEL, format_level }
    }
}

/// The network, with this replica's ids filled in.
#[derive(Clone)]
pub struct Post {
    pub network: Arc<dyn Network>,
    pub group: u64,
    pub replica: u64,
}

impl Post {
    pub fn send(&self, to: &Address, message: Message) {
        self.network.send(to, Envelope { group: self.group, replica: self.replica, message });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples are JSON for the reader's sake; the wire has the same names, in MessagePack.
    /// Add to them, and change none.
    #[test]
    fn what_earlier_versions_send_is_read_and_written_alike() {
        for line in include_str!("messages.jsonl").lines() {
            let message: Message = serde_json::from_str(line).expect(line);
            let bytes =
                rmp_serde::to_vec_named(&Envelope { group: 1, replica: 2, message }).unwrap();
            let Envelope { message, .. } = rmp_serde::from_slice(&bytes).expect(line);
            assert_eq!(serde_json::to_string(&message).unwrap(), line);
        }
    }
}
