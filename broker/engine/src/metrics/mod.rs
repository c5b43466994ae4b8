//! What the engine counts: `counters.rs` has a replica's counters and histograms, and `rates.rs` has the
//! leader's message rates.
//!
//! This folder may import `expiry`, `firing`, `peers` and `clock`. Read `counters.rs` first.

pub mod counters;
pub mod rates;
