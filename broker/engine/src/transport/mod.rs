//! What a shard's replicas tell each other, and the [`Network`](network::Network) that carries it. The
//! sockets themselves belong to the host.
//!
//! This folder may import `api` and the layers below it, but not `rules`. Read `messages.rs` first.

pub mod messages;
pub mod network;
pub(crate) mod raft;
