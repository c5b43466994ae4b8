//! How the LSM tree stores a set, so that reading a small one is a point look-up.
//!
//! The tree's Bloom filters answer only for whole keys. So a set has one entry under its name, its head. A
//! small set's members are all inside the head, and each flush merges its changes into that. A set that
//! outgrows its head spills: from then on each member is an entry of its own, and the head only says so.

use bytes::{Buf, BufMut};

use super::write_buffer::Write;
use super::{is_garbage, offset_of};
use crate::Result;

const MEMBER_NUMBER_BYTES: usize = 8;
const MAX_MEMBERS_IN_HEAD: usize = 8;

/// The name of the set that a key is a member of.
pub(super) fn name_of(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(MEMBER_NUMBER_BYTES)]
}

pub(super) fn member_key(name: &[u8], number: u64) -> Vec<u8> {
    [name, &number.to_be_bytes()].concat()
}

/// A set's head. Its bytes are the offset, and then each member's number, size and value. A head with no
/// members is that of a spilled set, since an empty set has no head.
pub(super) struct Head<'a> {
    /// The greatest log offset of any member so far, so that the head is garbage only when they all are.
    offset: u64,
    /// Each member's number and value, in order, or `None` if the set has spilled.
    pub members: Option<Vec<(u64, &'a [u8])>>,
}

impl<'a> Head<'a> {
    pub fn decode(stored: Option<&'a [u8]>) -> Result<Self> {
        let Some(mut rest) = stored else {
            return Ok(Self { offset: 0, members: Some(Vec::new()) });
        };
        let offset = rest.try_get_u64()?;
        let mut members = Vec::new();
        while !rest.is_empty() {
            let number = rest.try_get_u64()?;
            let size = usize::from(rest.try_get_u8()?);
            let value = rest.split_off(..size);
            members.push((number, value.ok_or(crate::Error::Index("a set is cut short".into()))?));
        }
        Ok(Self { offset, members: Some(members).filter(|members| !members.is_empty()) })
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_u64(self.offset);
        for (number, value) in self.members.iter().flatten() {
            bytes.put_u64(*number);
            bytes.put_u8(value.len().try_into().expect("a member's value is a few numbers"));
            bytes.put_slice(value);
        }
        bytes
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
    let offsets = changes.iter().filter_map(|change| offset_of(change.value?));
    head.offset = offsets.fold(head.offset, u64::max);

    let Some(members) = &mut head.members else {
        write(name, Some(&head.encode()))?;
        return changes.iter().try_for_each(|change| write(change.key, change.value));
    };
    for change in changes {
        let number = (&change.key[name.len()..]).try_get_u64()?;
        let at = members.partition_point(|(other, _)| *other < number);
        let is_member = members.get(at).is_some_and(|(other, _)| *other == number);
        members.splice(at..at + usize::from(is_member), change.value.map(|value| (number, value)));
    }
    members.retain(|(_, value)| !is_garbage(value, log_start));
    match members.len() {
        0 if stored.is_none() => Ok(()),
        0 => write(name, None),
        1..=MAX_MEMBERS_IN_HEAD => write(name, Some(&head.encode())),
        _ => {
            let spilled = head.members.take().unwrap_or_default();
            write(name, Some(&head.encode()))?;
            spilled
                .into_iter()
                .try_for_each(|(number, value)| write(&member_key(name, number), Some(value)))
        }
    }
}
