//! TODO

mod blocks;
pub(crate) mod census;
pub(crate) mod counts;
pub(crate) mod deletion;
pub(crate) mod intake;
pub(crate) mod plan;
pub(crate) mod usage;
