//! The engine's host in a real process: its threads, its clock, and the handle through
//! which async code calls it.
//!
//! This folder imports nothing else from the crate. Start with `handle.rs`, which is what the rest of the
//! broker uses. `threads.rs` starts the engine, and `inbox.rs` is the loop that drives it.

pub mod clock;
pub(crate) mod handle;
mod inbox;
pub(crate) mod threads;
