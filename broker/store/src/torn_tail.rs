//! Telling a write that a power cut tore from an entry that was whole, and was damaged later.
//!
//! The synced offset is noted late, so the entries just past it may have been acknowledged. A broker that
//! truncated those would lose them, and a replica would vote as if it had never had them.

use crate::commit_log::{DIR, MAX_ENTRY_BYTES};
use crate::entry::{claimed_size, seal};
use crate::error::During;
use crate::record::Records;
use crate::{CommitLog, ENTRY_HEADER_BYTES, Position, Result};

/// The least that a disk writes whole.
pub(crate) const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = ENTRY_HEADER_BYTES as usize;

impl CommitLog {
    /// Whether the bad entry that follows `before` looks torn, and not damaged.
    pub(crate) fn is_torn(&self, before: Position) -> Result<bool> {
        let mut files = self.segments().iter();
        let Some((range, file)) = files.rfind(|(range, _)| range.contains(&before.offset)) else {
            return Ok(true);
        };
        let at = before.offset - range.start;
        let size = (range.end - before.offset).min(MAX_ENTRY_BYTES as u64);
        let rest = file.read(at, size as usize).during("read", DIR)?;
        Ok(is_torn(before, &rest, at as usize % SECTOR_BYTES))
    }
}

/// Looks for the signs of a power cut, which leaves a file short, or sectors of it zero. `rest` runs from
/// the entry's start, which is `skew` bytes into a sector, to the file's end.
fn is_torn(before: Position, rest: &[u8], skew: usize) -> bool {
    let Some((header, bytes)) = rest.split_at_checked(HEADER_BYTES) else { return true };
    let records = Records { offset: before.offset + ENTRY_HEADER_BYTES, bytes };
    let record_bytes: usize = records.map_while(Result::ok).map(|(_, size, _)| size as usize).sum();
    let mut resized = rest[..HEADER_BYTES + record_bytes].to_vec();
    seal(before.offset, &mut resized);
    if record_bytes > 0 && resized[..4] == header[..4] {
        // The whole entry is there, and only its size is wrong.
        return false;
    }
    let size = claimed_size(header).unwrap_or(0).max(HEADER_BYTES);
    let sectors_end = ((skew + size).next_multiple_of(SECTOR_BYTES) - skew).min(rest.len());
    let (first, later) = rest[..sectors_end].split_at((SECTOR_BYTES - skew).min(sectors_end));
    let mut sectors = [first].into_iter().chain(later.chunks(SECTOR_BYTES));
    let has_zero_sector = sectors.any(|sector| sector.iter().all(|byte| *byte == 0));
    let index = |ahead: u64| (before.index + ahead).to_be_bytes();
    if record_bytes == 0 && header[16..] != index(1) {
        // The bytes do not look like an entry at all. If the next entry is there, they once were one.
        return has_zero_sector || !rest.windows(8).any(|bytes| bytes == index(2));
    }
    has_zero_sector || size > rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Metadata;
    use crate::{Entry, Record};

    const BEFORE: Position = Position { offset: 5000, index: 7, term: 2 };

    /// Two entries of a few sectors each, and the size of the first.
    fn tail() -> (Vec<u8>, usize) {
        let (mut tail, mut bytes) = (Vec::new(), Vec::new());
        for index in [8, 9] {
            let (offset, mut records) = (BEFORE.offset + tail.len() as u64, Vec::new());
            for _ in 0..50 {
                let at = offset + ENTRY_HEADER_BYTES + records.len() as u64;
                Record::Metadata(Metadata::NewTerm {}).encode(at, &mut records);
            }
            Entry { offset, term: 3, index, records: records.into() }.encode(&mut bytes);
            tail.extend(&bytes);
        }
        (tail, bytes.len())
    }

    #[test]
    fn a_flipped_bit_is_never_a_tear() {
        let (tail, size) = tail();
        for (at, skew, end) in (0..size).flat_map(|at| [(at, 0, size), (at, 507, tail.len())]) {
            for bit in 0..8 {
                let mut rest = tail[..end].to_vec();
                rest[at] ^= 1 << bit;
                assert!(!is_torn(BEFORE, &rest, skew), "bit {bit} of byte {at}");
            }
        }
    }

    #[test]
    fn an_overwritten_header_is_no_tear_if_an_entry_follows() {
        let (mut tail, _) = tail();
        tail[..100].fill(0xEE);
        assert!(!is_torn(BEFORE, &tail, 0));
    }

    #[test]
    fn a_short_file_a_lost_sector_and_bytes_that_are_no_entry_are_tears() {
        let (tail, size) = tail();
        assert!((0..size).all(|end| is_torn(BEFORE, &tail[..end], 0)));
        for skew in 0..SECTOR_BYTES {
            for start in (0..skew + size).step_by(SECTOR_BYTES) {
                let mut rest = tail.clone();
                rest[start.saturating_sub(skew)..start + SECTOR_BYTES - skew].fill(0);
                assert!(is_torn(BEFORE, &rest, skew), "{skew} {start}");
            }
        }
        assert!(is_torn(BEFORE, &[[1, 0, 0, 0, 0, 0, 0, 40]; 100].concat(), 0));
    }
}
