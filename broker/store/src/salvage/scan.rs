//! Finding the sound records of a damaged log. Each has a checksum of its own that covers its offset,
//! so one can be recognised with no help from the entry around it.

use std::ops::Range;

use crate::disk::File;
use crate::entry::claimed_size;
use crate::record::may_begin;
use crate::{ENTRY_HEADER_BYTES, Error, Record, Result};

/// A disk fails to read at least a page at a time.
const PAGE_BYTES: usize = 4096;

/// What a scan finds next in a file: a sound record, or a gap.
pub(super) enum Found<'a> {
    Record {
        offset: u64,
        size: u32,
        record: Record<'a>,
    },
    /// A range of log offsets that holds no sound record.
    Gap(Range<u64>),
}

/// Visits what a file holds from the log offset `from` on. `range` is the log offsets that the file covers.
pub(super) fn file(
    file: &dyn File,
    range: Range<u64>,
    from: u64,
    mut visit: impl FnMut(Found) -> Result<()>,
) -> Result<()> {
    let bytes = read_what_can_be(file, (range.end - range.start) as usize);
    let mut offset = from.max(range.start);
    let mut sound_end = offset;
    while offset < range.end {
        let rest = &bytes[(offset - range.start) as usize..];
        let claimed =
            claimed_size(rest).and_then(|size| rest.get(..size)).filter(|it| may_begin(it));
        match claimed.map(|bytes| (Record::decode(offset, bytes), bytes.len())) {
            Some((Ok(record), size)) => {
                // An entry's header is smaller than any record, and holds nothing that is needed.
                if offset - sound_end > ENTRY_HEADER_BYTES {
                    visit(Found::Gap(sound_end..offset))?;
                }
                visit(Found::Record { offset, size: size as u32, record })?;
                offset += size as u64;
                sound_end = offset;
            }
            Some((Err(newer @ Error::Newer(_)), _)) => return Err(newer),
            _ => offset += 1,
        }
    }
    if sound_end < range.end { visit(Found::Gap(sound_end..range.end)) } else { Ok(()) }
}

/// Reads a whole file, with zeros in place of the pages that cannot be read.
fn read_what_can_be(file: &dyn File, size: usize) -> bytes::Bytes {
    file.read(0, size).unwrap_or_else(|_| {
        let mut bytes = vec![0; size];
        for (page, at) in bytes.chunks_mut(PAGE_BYTES).zip((0..).step_by(PAGE_BYTES)) {
            file.read(at, page.len()).into_iter().for_each(|read| page.copy_from_slice(&read));
        }
        bytes.into()
    })
}
