//! TODO

mod admin;
mod drain;
mod lookup;
mod overview;
pub(crate) mod pending;
mod receive;
mod redrive;
pub(crate) mod send_options;
mod shard_calls;
