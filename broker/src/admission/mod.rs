//! TODO

pub(crate) mod acceptor;
pub(crate) mod budget;
pub mod memory;
pub(crate) mod permits;
pub(crate) mod pushbacks;
