//! A shard's replicas as a group: who belongs to it, what they tell each other, and how a
//! client's call gets from any of them to the leader.

pub(super) mod clocks;
pub(super) mod history;
mod messages;
pub(super) mod newcomer;
mod peers;
pub(super) mod relay;
mod requests;
pub(super) mod roster;
pub(super) mod standing;

pub use messages::{Envelope, Message, Network};
pub(super) use messages::{Knock, Post, Report};
pub use peers::{Address, Peers, parse_address};
pub use standing::Standing;
