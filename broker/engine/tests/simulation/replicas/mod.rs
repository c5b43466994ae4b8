//! Several real engines, on simulated disks, clocks and a network.

mod books;
mod chaos;
mod clocks;
mod copies;
mod failover;
mod format_levels;
mod laps;
mod membership;
mod receivers;
pub mod shard;
mod space;
