//! A shard's replicas as a group: who belongs to it, what they tell each other, and how a
//! client's call gets from any of them to the leader.

pub mod messages;
pub mod network;
pub(crate) mod raft;
