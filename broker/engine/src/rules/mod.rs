//! TODO

pub mod catalog;
pub(crate) mod clients;
pub mod drain;
pub(crate) mod unread;
