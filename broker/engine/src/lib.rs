//! The broker's core. It takes typed calls, knows no wire protocol, and owns no thread: whoever
//! drives it passes in calls, peers' messages and finished jobs, and gives it a turn.
//!
//! A call is decided by the [`leader`], wherever in the [`group`] that is, written as records to
//! [`proposals`], ordered by [`consensus`], applied to the store, and only then answered.

pub mod api;
pub mod clock;
mod consensus;
pub mod engine;
pub mod expiry;
mod leader;
pub mod metrics;
pub mod peers;
mod reads;
pub mod replica;
pub mod rules;
pub mod settings;
mod space;
pub mod transport;
