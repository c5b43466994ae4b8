//! Rules that several layers must apply alike: what a client may use, how long it may be silent, and which
//! messages are unread. They are computed from the catalog and the store, and keep no state of their own.
//!
//! This folder may import `api` and the layers below it, but not `transport`. Read `catalog.rs` first.

pub mod catalog;
pub mod clients;
pub mod drain;
pub mod filters;
pub(crate) mod moves;
pub mod progress;
pub(crate) mod unread;
