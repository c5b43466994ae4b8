//! TODO

use std::sync::Arc;

use super::messages::{Envelope, PeerMessage};
use crate::peers::Address;

/// The network as a parameter. It may lose and reorder messages, but never repeats one.
pub trait Network: Send + Sync {
    /// Attempts a connection, unless there is one.
    fn dial(&self, to: &Address);
    /// Whichever side dialled.
    fn is_connected(&self, to: &Address) -> bool;
    /// Must not block, and never dials: an address may come from a log that was copied from another
    /// shard. If a connection closes with messages unsent, the engine is told so.
    fn send(&self, to: &Address, envelope: Envelope);
}

/// The network, with this replica's ids filled in.
#[derive(Clone)]
pub struct PeerSender {
    pub network: Arc<dyn Network>,
    pub group: u64,
    pub replica: u64,
}

impl PeerSender {
    pub fn send(&self, to: &Address, message: PeerMessage) {
        self.network.send(to, Envelope { group: self.group, replica: self.replica, message });
    }
}

/// For a broker without replication.
pub struct NoNetwork;

impl Network for NoNetwork {
    fn dial(&self, _: &Address) {}

    fn is_connected(&self, _: &Address) -> bool {
        false
    }

    fn send(&self, _: &Address, _: Envelope) {}
}
