//! Conversion between raft-rs's messages and the [`RaftMessage`] that crosses the network.

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};

use super::storage::raft_entry;
use crate::transport::raft::{Kind, RaftMessage};

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::RequestVote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

impl RaftMessage {
    pub fn from_raft(message: Message) -> Option<Self> {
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
            forced: kind == Kind::RequestVote && !message.context.is_empty(),
            entries: message.entries.into_iter().map(|entry| (entry.term, entry.data)).collect(),
            target: 0,
            snapshot_start: None,
            digest: None,
        })
    }

    pub fn into_raft(self, from: u64) -> Message {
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

    /// Whether the message's numbers make sense. raft-rs trusts its peers, and panics on numbers that no
    /// honest one sends.
    pub fn is_plausible(&self) -> bool {
        let terms = self.entries.iter().map(|(term, _)| *term);
        let numbers = [self.term, self.index, self.commit, self.snapshot_start.unwrap_or(0)];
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
