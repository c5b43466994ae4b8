//! What the leader keeps about consumers: their groups and locations, offsets, queue locks and broadcast
//! progress.
//!
//! This folder may import the leader's `context` and `disk_space`, and the layers below `leader`. Read
//! `consumers.rs` first.

pub(crate) mod broadcasts;
pub(crate) mod consumers;
pub(crate) mod locks;
pub(crate) mod offsets;
