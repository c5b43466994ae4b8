//! The leader's decisions about topics and groups: admin operations, and keeping the shards' catalogs in
//! step.
//!
//! This folder may import the leader's `context` and `disk_space`, and the layers below `leader`. Read
//! `admin.rs` first. `sync.rs` applies a catalog copy, and `version.rs` keeps the copies in order.

pub(crate) mod admin;
mod changes;
pub(crate) mod firing;
mod sync;
pub(crate) mod version;
