//! TODO

pub mod counters;
pub mod rates;
