//! TODO

pub mod clock;
pub(crate) mod handle;
mod inbox;
pub(crate) mod threads;
