//! Detects that a data folder was copied from another shard, and gives the copy a history of its own.

use tminus_store::metadata::Replica;
use tminus_store::{Entry, Result, State, Store};
use tracing::warn;

use crate::settings::Settings;

/// A shard's volumes are not copied at one instant, so one copy may have entries of later terms than
/// another. The new history's terms begin far beyond those, or two entries could share a term and an index.
const TERM_GAP: u64 = 1000;

/// Notes where the replica runs. If it has moved, and its peers are none of the members that it knew,
/// it is one of a set of copies, and begins a new history. `tail` is what the store has not applied.
pub fn note_address(store: &Store, tail: &[Entry], settings: &Settings) -> Result<()> {
    let Settings { address, peers, .. } = settings;
    let Some(first_peer) = peers.addresses().next() else { return Ok(()) };
    let newest = tail.iter().rev().find_map(Entry::replicas);
    let members = newest.as_deref().unwrap_or(store.catalog().replicas());
    let mut state = store.state().get();
    let address_crc = crc32fast::hash(address.as_bytes());
    let is_own_elsewhere = |member: &Replica| {
        member.id == state.replica && !member.address.is_empty() && member.address != *address
    };
    let has_moved = match state.address_crc {
        0 => members.iter().any(is_own_elsewhere),
        last => last != address_crc,
    };
    let knows_a_peer = members.iter().any(|member| peers.position(&member.address).is_some());
    if has_moved && !members.is_empty() && !knows_a_peer {
        let last_term = tail.last().map_or(store.applied().term, |entry| entry.term);
        state.group = copy_id(state.group, first_peer);
        state.term = state.term.max(last_term) + TERM_GAP;
        state.vote = 0;
        warn!(
            group = state.group,
            "this folder is a copy at a new address, and begins a shard of its own"
        );
    }
    state.address_crc = address_crc;
    store.state().update(|saved| *saved = state)
}

/// The Raft group that a folder belongs to if it is a copy, or `None` if it cannot be one. A damaged folder
/// needs this, since its log cannot say whether it is a copy.
pub fn group_if_copied(state: &State, settings: &Settings) -> Option<u64> {
    let may_have_moved = state.address_crc != crc32fast::hash(settings.address.as_bytes());
    Some(copy_id(state.group, settings.peers.addresses().next()?)).filter(|_| may_have_moved)
}

/// The id of the copies' new Raft group. Each copy works out the same id, with no word from the others.
fn copy_id(original: u64, first_peer: &str) -> u64 {
    let mut id = [0; 8];
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(&original.to_be_bytes())
        .update(first_peer.as_bytes())
        .finalize_xof()
        .fill(&mut id);
    u64::from_be_bytes(id).max(1)
}
