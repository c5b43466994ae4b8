//! TODO

pub(crate) mod acks;
pub(crate) mod eviction;
pub(crate) mod grants;
mod records;
