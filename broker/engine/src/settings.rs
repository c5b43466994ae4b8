//! TODO

use tminus_protocol::levels::DelayLevels;
use tminus_store::Options;

use crate::peers::{Address, Peers};

#[derive(Clone, Debug)]
pub struct Settings {
    pub levels: DelayLevels,
    pub max_delay_ms: u64,
    pub auto_create_topics: bool,
    pub auto_create_groups: bool,
    /// Another shard owns the list of topics and groups, and this one serves only once it has a copy.
    pub copies_catalog: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Sync,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Refuse,
    DeleteOldest,
}
