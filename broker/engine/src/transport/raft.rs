//! Raft's messages in an encoding of our own, so that nothing from a socket is parsed as protobuf
//! and no peer can send a proposal or one of the library's internal commands.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The kinds of Raft message that a peer may send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Append,
    #[serde(rename = "Appended")]
    AppendResponse,
    Heartbeat,
    #[serde(rename = "Alive")]
    HeartbeatResponse,
    PreVote,
    #[serde(rename = "PreVoted")]
    PreVoteResponse,
    #[serde(rename = "Vote")]
    RequestVote,
    #[serde(rename = "Voted")]
    VoteResponse,
    #[serde(rename = "TakeOver")]
    TimeoutNow,
}

/// A Raft message between replicas. The fields without a comment mean what they do in raft-rs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaftMessage {
    pub kind: Kind,
    pub to: u64,
    pub term: u64,
    pub index: u64,
    pub log_term: u64,
    pub commit: u64,
    pub commit_term: u64,
    pub reject: bool,
    /// Whether the vote is for a handover, so that the old leader's lease does not count against it.
    pub forced: bool,
    /// The term and records of each entry after `index`.
    pub entries: Vec<(u64, Bytes)>,
    /// The index that a follower must apply to count as caught up.
    pub target: u64,
    /// The offset at which the leader's log starts, just after `index`. Only a follower that is behind that
    /// start is sent one.
    #[serde(rename = "cut")]
    pub snapshot_start: Option<u64>,
    /// The digest of the log that the leader has applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// How far a log is applied, and its checksum there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub index: u64,
    pub term: u64,
    pub checksum: u64,
}
