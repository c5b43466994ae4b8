//! Accounting for disk space: what is used, what is live, and what a trim should delete or relocate.
//!
//! This folder only measures and plans. The leader's `disk_space` judges sends by the results, and its
//! `retention` carries the plans out.
//!
//! The folder may import `transport`, `rules`, `api` and the modules below those, but not `leader`,
//! `reads`, `consensus` or `replica`. Read `usage.rs` first, and then `census.rs`.

mod blocks;
pub(crate) mod census;
pub(crate) mod counts;
pub(crate) mod deletion;
pub(crate) mod intake;
pub(crate) mod plan;
pub(crate) mod usage;
