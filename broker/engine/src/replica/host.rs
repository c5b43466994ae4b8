//! TODO

use std::sync::Arc;

use tminus_protocol::problem::Problem;
use tminus_store::disk::Disk;
use tminus_store::{FORMAT_LEVEL, Position};

use super::jobs::Spawn;
use crate::clock::Clock;
use crate::metrics::counters::Metrics;
use crate::peers::Address;
use crate::settings::Settings;
use crate::transport::messages::JoinRequest;
use crate::transport::network::Network;

/// All that the engine touches outside itself.
pub struct Host {
    pub settings: Settings,
    pub disk: Arc<dyn Disk>,
    pub clock: Box<dyn Clock>,
    pub network: Arc<dyn Network>,
    /// Each job must be run, and its result passed to [`Engine::finish`].
    pub spawn: Spawn,
    pub rng: fastrand::Rng,
    pub metrics: Arc<Metrics>,
    /// What the rest of the process has found wrong, for the engine to report with its own.
    pub problems: Vec<Problem>,
}

impl Host {
    pub fn new_join_request(&mut self, is_damaged: bool) -> JoinRequest {
        let format_level = self.settings.max_format_level.min(FORMAT_LEVEL);
        JoinRequest { new_id: self.new_id(), is_damaged, reads_level: FORMAT_LEVEL, format_level }
    }

    pub fn new_id(&mut self) -> u64 {
        self.rng.u64(1..)
    }

    pub fn others(&self) -> impl Iterator<Item = &Address> {
        self.settings.peers.addresses().filter(|peer| **peer != self.settings.address)
    }

    /// Dials the configured peers that have no connection. No other address is ever dialled.
    pub fn connect(&self) {
        self.others().for_each(|peer| self.network.dial(peer));
    }

    /// Only the first of the list may found a group.
    pub fn is_first(&self) -> bool {
        self.settings.peers.addresses().next().is_none_or(|first| *first == self.settings.address)
    }
}

/// Why a member gives up its log, or its place.
pub enum Exit {
    /// For a log that begins at `start`.
    CopyLog {
        group: u64,
        replica: u64,
        start: Position,
        was_damaged: bool,
    },
    LostEntries,
    /// As the command at this address asked.
    Regroup(Address),
    ForeignGroup(Address),
}
