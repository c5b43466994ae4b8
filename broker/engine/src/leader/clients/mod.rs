//! TODO

pub(crate) mod broadcasts;
pub(crate) mod consumers;
pub(crate) mod locks;
pub(crate) mod offsets;
