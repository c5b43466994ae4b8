//! The leader's work on timers: firing delayed messages and schedules, timer operations, names, and transactions.
//!
//! This folder may import the leader's `context`, `disk_space`, `producers` and `proposals`, and the layers below
//! `leader`. Read `service.rs` first. `timers.rs` has what the other files share.

pub(crate) mod names;
mod pace;
pub(crate) mod recurrence;
pub(crate) mod service;
mod shifts;
pub(crate) mod timer_ops;
pub(crate) mod timers;
pub(crate) mod transactions;
pub(crate) mod windows;
