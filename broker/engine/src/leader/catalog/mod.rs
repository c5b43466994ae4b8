//! TODO

pub(crate) mod admin;
pub(crate) mod sync;
pub(crate) mod version;
