//! What replicas tell each other. Versions meet during a roll, so a field may be added only with
//! a default, and a replica skips a message that it does not know.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_protocol::problem::Problem;
use tminus_store::Position;

use super::raft::RaftMessage;
use crate::api::{Answer, MessagePart, Refusal, Request, Response, SessionId};

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// The sender's ids, or zeros if it has none.
    pub group: u64,
    pub replica: u64,
    pub message: PeerMessage,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    Raft(RaftMessage),
    /// To the leader, at each tick.
    #[serde(rename = "Report")]
    FollowerStatus(FollowerStatus),
    /// To every other member, at each tick, with the sender's steady time.
    AskTime {
        asked: Duration,
    },
    Time {
        asked: Duration,
        wall_ms: u64,
    },
    /// To every peer, from a replica that has no leader or needs a new copy of the log.
    #[serde(rename = "Knock")]
    JoinRequest(JoinRequest),
    /// The answer to a knock, from a replica that has never held data.
    Empty {
        #[serde(rename = "fresh")]
        new_id: u64,
    },
    /// The group has committed the id `new_id`, and dropped the knocker's old one.
    #[serde(rename = "Admit")]
    JoinAccepted {
        #[serde(rename = "fresh")]
        new_id: u64,
        start: Position,
    },
    /// From a leader, to listed peers that do not follow it.
    Leads {
        voters: usize,
    },
    /// The leader will soon remove the receiver, which should shed its clients.
    #[serde(rename = "Dismiss")]
    PrepareRemoval,
    /// A client's call, for the leader to decide.
    Forward {
        id: u64,
        request: Request,
    },
    Answer {
        id: u64,
        answer: Answer<Response>,
        /// The [`Illegal::part`](crate::api::Illegal::part) of a refusal in `answer`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        illegal_part: Option<MessagePart>,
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

/// Puts a [`PeerMessage::Answer`] together again.
pub fn with_illegal_part(
    mut answer: Answer<Response>,
    part: Option<MessagePart>,
) -> Answer<Response> {
    if let Err(Refusal::IllegalMessage(illegal)) = &mut answer {
        illegal.part = part.unwrap_or_default();
    }
    answer
}

impl PeerMessage {
    pub fn answer(id: u64, answer: Answer<Response>) -> Self {
        let illegal_part = match &answer {
            Err(Refusal::IllegalMessage(illegal)) => Some(illegal.part),
            _ => None,
        };
        Self::Answer { id, answer, illegal_part }
    }

    /// Whether someone waits for this very message. Any other is repeated while it matters.
    pub fn is_part_of_call(&self) -> bool {
        use PeerMessage::*;
        matches!(
            self,
            Forward { .. } | Answer { .. } | Return { .. } | AskClient { .. } | ClientAnswer { .. }
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowerStatus {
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
    /// It answers [`PeerMessage::AskTime`].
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
pub struct JoinRequest {
    /// The id that it would join under.
    #[serde(rename = "fresh")]
    pub new_id: u64,
    pub is_damaged: bool,
    /// The highest format level that it reads, and the highest that it agrees to for a new log.
    #[serde(default = "first_level", skip_serializing_if = "is_first_level")]
    pub reads_level: u32,
    #[serde(default = "first_level", skip_serializing_if = "is_first_level")]
    pub format_level: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_part_between_replicas() {
        let refusal = Refusal::illegal(MessagePart::Properties, "too long");
        let bytes = rmp_serde::to_vec_named(&PeerMessage::answer(1, Err(refusal.clone()))).unwrap();
        let Ok(PeerMessage::Answer { answer, illegal_part, .. }) = rmp_serde::from_slice(&bytes)
        else {
            panic!()
        };
        assert_eq!(with_illegal_part(answer, illegal_part).unwrap_err(), refusal);
    }

    /// The samples are JSON for the reader's sake; the wire has the same names, in MessagePack.
    /// Add to them, and change none.
    #[test]
    fn what_earlier_versions_send_is_read_and_written_alike() {
        for line in include_str!("messages.jsonl").lines() {
            let message: PeerMessage = serde_json::from_str(line).expect(line);
            let bytes =
                rmp_serde::to_vec_named(&Envelope { group: 1, replica: 2, message }).unwrap();
            let Envelope { message, .. } = rmp_serde::from_slice(&bytes).expect(line);
            assert_eq!(serde_json::to_string(&message).unwrap(), line);
        }
    }
}
