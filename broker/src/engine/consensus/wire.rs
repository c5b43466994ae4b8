//! Raft's messages in an encoding of our own, so that nothing from a socket is parsed as protobuf
//! and no peer can send a proposal or one of the library's internal commands.

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use super::comparison::Digest;
use super::log::raft_entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Append,
    Appended,
    Heartbeat,
    Alive,
    PreVote,
    PreVoted,
    Vote,
    Voted,
    TakeOver,
}

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::Appended, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::Alive, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoted, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::Voted, MessageType::MsgRequestVoteResponse),
    (Kind::TakeOver, MessageType::MsgTimeoutNow),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaftMessage {
    pub(super) kind: Kind,
    pub(super) to: u64,
    pub(super) term: u64,
    pub(super) index: u64,
    pub(super) log_term: u64,
    pub(super) commit: u64,
    pub(super) commit_term: u64,
    pub(super) reject: bool,
    /// The vote is for a handover, so a leader's lease does not count against it.
    pub(super) forced: bool,
    /// The term and records of each entry after `index`.
    pub(super) entries: Vec<(u64, Bytes)>,
    /// A follower that has applied this index has caught up.
    pub(super) target: u64,
    /// The leader's log starts after `index`, at this offset.
    pub(super) cut: Option<u64>,
    /// What the leader has applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<Digest>,
}

impl RaftMessage {
    pub(super) fn from_raft(message: Message) -> Option<Self> {
        let Message { to, term, index, log_term, commit, commit_term, reject, .. } = message;
        let kind = KINDS.iter().find(|(_, theirs)| *theirs == message.msg_type)?.0;
        Some(Self {
            kind,
            to,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject,
            forced: kind == Kind::Vote && !message.context.is_empty(),
            entries: message.entries.into_iter().map(|entry| (entry.term, entry.data)).collect(),
            target: 0,
            cut: None,
            digest: None,
        })
    }

    pub(super) fn into_raft(self, from: u64) -> Message {
        let Self { to, term, index, log_term, commit, commit_term, reject, .. } = self;
        let kinds = KINDS.iter().find(|(ours, _)| *ours == self.kind);
        let entries = self.entries.into_iter().zip(index + 1..);
        Message {
            msg_type: kinds.expect("every kind is listed").1,
            from,
            to,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject,
            context: if self.forced { raft::CAMPAIGN_TRANSFER.into() } else { Bytes::new() },
            entries: entries.map(|((term, data), index)| raft_entry(term, index, data)).collect(),
            ..Message::default()
        }
    }

    /// raft-rs trusts its peers, and panics on numbers that no honest one sends.
    pub(super) fn is_plausible(&self) -> bool {
        let terms = self.entries.iter().map(|(term, _)| *term);
        let numbers = [self.term, self.index, self.commit, self.cut.unwrap_or(0)];
        self.term > 0
            && numbers.iter().all(|number| *number < 1 << 62)
            && (self.kind != Kind::Append
                || ((self.log_term == 0) == (self.index == 0)
                    && [self.log_term]
                        .into_iter()
                        .chain(terms.clone())
                        .chain([self.term])
                        .is_sorted()
                    && terms.min() != Some(0)))
    }
}
