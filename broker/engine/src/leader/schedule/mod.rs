//! TODO

pub(crate) mod service;
pub(crate) mod timer_ops;
pub(crate) mod timers;
pub(crate) mod transactions;
