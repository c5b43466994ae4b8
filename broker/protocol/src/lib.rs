//! RocketMQ's wire formats and the values that the broker and the operator share. No I/O.

pub mod duration;
pub mod levels;
pub mod status;
