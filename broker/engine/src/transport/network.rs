//! The network between replicas, as a trait that the host implements.

use std::sync::Arc;

use super::messages::{Envelope, PeerMessage};
use crate::peers::Address;

/// The connections to other replicas. A network may lose and reorder messages, but never repeats one.
pub trait Network: Send + Sync {
    /// Attempts a connection, unless there is one.
    fn dial(&self, to: &Address);
    /// Whether there is a connection to the address, whichever side dialled it.
    fn is_connected(&self, to: &Address) -> bool;
    /// Sends a message without blocking. Sending never dials, since an address may come from a log that was
    /// copied from another shard. If a connection closes with messages unsent, the engine is told so.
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

/// The network of a broker without replication, which connects to nobody.
pub struct NoNetwork;

impl Network for NoNetwork {
    fn dial(&self, _: &Address) {}

    fn is_connected(&self, _: &Address) -> bool {
        false
    }

    fn send(&self, _: &Address, _: Envelope) {}
}
