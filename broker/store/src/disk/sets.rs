//! How the LSM tree stores a set, so that reading a small one is a point look-up.
//!
//! The tree's Bloom filters answer only for whole keys. So a set has one entry under its name, its head. A
//! small set's members are all inside the head, and each flush merges its changes into that. A half of the set
//! that outgrows the head spills: from then on each of its members is an entry of its own.

use bytes::{Buf, BufMut};
use smallvec::SmallVec;

use super::write_buffer::Write;
use super::{SECOND_HALF, is_garbage, offset_of};
use crate::{Error, Result};

const MEMBER_NUMBER_BYTES: usize = 8;
/// How many members of each half the head holds.
const MAX_MEMBERS_IN_HEAD: usize = 8;

/// The name of the set that a key is a member of.
pub(super) fn name_of(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(MEMBER_NUMBER_BYTES)]
}

pub(super) fn member_key(name: &[u8], number: u64) -> SmallVec<[u8; 64]> {
    let mut key = SmallVec::from_slice(name);
    key.extend_from_slice(&number.to_be_bytes());
    key
}

fn number_of(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

fn half_of(number: u64) -> usize {
    usize::from(number >= SECOND_HALF)
}

/// Some members' numbers and values, in order.
type Members<'a> = SmallVec<[(u64, &'a [u8]); 2]>;

/// A set's head. Its bytes are the offset, a bit for each half that has spilled, and then each member's
/// number, size and value.
#[derive(Default)]
pub(super) struct Head<'a> {
    /// The greatest log offset of any member so far, so that the head is garbage only when they all are.
    offset: u64,
    has_spilled: [bool; 2],
    halves: [Members<'a>; 2],
}

impl<'a> Head<'a> {
    pub fn decode(stored: Option<&'a [u8]>) -> Result<Self> {
        let mut head = Self::default();
        let Some(mut rest) = stored else { return Ok(head) };
        head.offset = rest.try_get_u64()?;
        let bits = rest.try_get_u8()?;
        head.has_spilled = [bits & 1 != 0, bits & 2 != 0];
        while !rest.is_empty() {
            let number = rest.try_get_u64()?;
            let size = usize::from(rest.try_get_u8()?);
            let value = rest.split_off(..size);
            let value = value.ok_or_else(|| Error::Index("a set is cut short".to_owned()))?;
            head.halves[half_of(number)].push((number, value));
        }
        Ok(head)
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_u64(self.offset);
        bytes.put_u8(u8::from(self.has_spilled[0]) | u8::from(self.has_spilled[1]) << 1);
        for (number, value) in self.halves.iter().flatten() {
            bytes.put_u64(*number);
            bytes.put_u8(value.len().try_into().expect("a member's value is a few numbers"));
            bytes.put_slice(value);
        }
        bytes
    }

    /// The members of the half that a number is in, or `None` if that half has spilled.
    pub fn members_near(&self, number: u64) -> Option<&[(u64, &'a [u8])]> {
        let half = half_of(number);
        (!self.has_spilled[half]).then_some(&self.halves[half])
    }
}

/// Turns the `changes` to one set into writes to the tree, in the order of their keys. `stored` is the head
/// that the tree has now.
pub(super) fn flush<'a>(
    stored: Option<&'a [u8]>,
    changes: &[Write<'a>],
    log_start: u64,
    mut write: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let name = name_of(changes[0].key);
    let mut head = Head::decode(stored.filter(|head| !is_garbage(head, log_start)))?;
    // The writes to members that have entries of their own.
    let mut outside = Vec::new();
    for change in changes {
        head.offset = head.offset.max(change.value.and_then(offset_of).unwrap_or(0));
        let number = number_of(change.key);
        if head.has_spilled[half_of(number)] {
            outside.push((number, change.value));
            continue;
        }
        let members = &mut head.halves[half_of(number)];
        match (members.binary_search_by_key(&number, |(number, _)| *number), change.value) {
            (Ok(at), Some(value)) => members[at].1 = value,
            (Ok(at), None) => drop(members.remove(at)),
            (Err(at), Some(value)) => members.insert(at, (number, value)),
            (Err(_), None) => {}
        }
    }
    for (members, has_spilled) in head.halves.iter_mut().zip(&mut head.has_spilled) {
        members.retain(|(_, value)| !is_garbage(value, log_start));
        if members.len() > MAX_MEMBERS_IN_HEAD {
            *has_spilled = true;
            outside.extend(members.drain(..).map(|(number, value)| (number, Some(value))));
        }
    }
    if head.has_spilled.contains(&true) || head.halves.iter().any(|members| !members.is_empty()) {
        write(name, Some(&head.encode()))?;
    } else if stored.is_some() {
        write(name, None)?;
    }
    outside.sort_by_key(|(number, _)| *number);
    outside.into_iter().try_for_each(|(number, value)| write(&member_key(name, number), value))
}
