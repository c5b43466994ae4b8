//! The broker's core. It takes typed calls, knows no wire protocol, and owns no thread: whoever
//! drives it passes in calls, peers' messages and finished jobs, and gives it a turn.
//!
//! A call is decided by the [`leader`], wherever in the [`group`] that is, written as records to
//! [`proposals`], ordered by [`consensus`], applied to the store, and only then answered.

mod access;
mod broadcasts;
pub mod calls;
mod changes;
mod consensus;
mod dispatch;
mod drain;
mod editions;
mod edits;
mod expiry;
mod fetch;
mod filter;
mod format_level;
pub mod group;
mod handle;
mod inbox;
mod leader;
pub mod leases;
mod list;
mod locks;
mod lookup;
mod member;
mod members;
pub mod meters;
mod node;
mod offsets;
pub mod overview;
mod parked;
pub mod pending;
mod producers;
mod proposals;
mod pulls;
mod rates;
mod read_ahead;
mod reads;
mod redrive;
mod retention;
pub mod retry;
mod schedule_service;
mod scrub;
mod sends;
mod sessions;
mod space;
mod survey;
pub mod threads;
mod transactions;
mod unread;
mod upkeep;

use tminus_protocol::levels::DelayLevels;
use tminus_store::Options;

pub use fetch::{Fetch, Fetched};
pub use filter::Filter;
pub use handle::Handle;
pub use node::{Engine, Fatal, Host};
pub use upkeep::{Done, Job};

use self::group::{Address, Peers};
use crate::config::{Flush, WhenFull};

#[derive(Clone, Debug)]
pub struct Settings {
    pub levels: DelayLevels,
    pub max_delay_ms: u64,
    pub auto_create_topics: bool,
    pub auto_create_groups: bool,
    /// Another shard owns the list of topics and groups, and this one serves only once it has a copy.
    pub copies_list: bool,
    pub flush: Flush,
    /// The most that the data folder may hold. The file system may allow less.
    pub size_bytes: u64,
    pub retention_ms: u64,
    pub keep_unread: bool,
    pub when_full: WhenFull,
    pub max_format_level: u32,
    pub max_clock_skew_ms: u64,
    pub store: Options,
    /// Both are empty without replication.
    pub address: Address,
    pub peers: Peers,
}
