//! The real program, on real sockets and a real disk.
#![allow(clippy::unwrap_used)]

mod admin;
mod consumers;
mod process;
mod restarts;
mod sends;
mod settings;
