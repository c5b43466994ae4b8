//! A backup: a header, and then the commit log from its start to an end offset.
//!
//! A backup that meets damage begins again, with a new header, once the log has been trimmed past the
//! damage. What was sent cannot be taken back from a pipe, so the restore drops it.

use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::commit_log::{self, MAX_ENTRY_BYTES};
use crate::disk::Disk;
use crate::entry::{claimed_size, seal, verify};
use crate::error::During;
use crate::folder::RaftIds;
use crate::metadata::{Metadata, Replica};
use crate::segments::Segments;
use crate::{
    CommitLog, ENTRY_HEADER_BYTES, Entry, Error, FORMAT_LEVEL, LogReader, Position, Record, Result,
    State, StateFile, Store,
};

const MAGIC: &[u8; 8] = b"TMINUSBK";
/// The sizes that a header can have. All beyond the least size is the shard's name.
const HEADER_BYTES: RangeInclusive<usize> = 60..=4096;
const PIECE_BYTES: usize = 1 << 20;

/// Which shard a backup is of, and when it was taken.
#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    pub shard: String,
    pub taken_ms: u64,
}

/// A backup that is being read out. It holds the log's files open, so that retention cannot take them away.
pub struct Backup {
    log: LogReader,
    next: Position,
    end: u64,
    unread: Vec<u8>,
}

impl Backup {
    /// Begins a backup of all that the store has applied.
    pub fn new(store: &Store, origin: &Origin) -> Self {
        let log = store.applied_log();
        let start = store.start();
        let end = store.applied().offset;
        let mut header = [&[0; 8][..], MAGIC, &store.format_level().to_be_bytes()].concat();
        [start.offset, start.index, start.term, end, origin.taken_ms]
            .into_iter()
            .for_each(|it| header.put_u64(it));
        header.put_slice(origin.shard.as_bytes());
        seal(0, &mut header);
        Self { log, next: start, end, unread: header }
    }

    /// Goes on with `fresh`, whose header voids all that this backup has given out so far.
    pub fn begin_again(&mut self, fresh: Self) {
        let unread = [std::mem::take(&mut self.unread), fresh.unread].concat();
        *self = Self { unread, ..fresh };
    }

    pub fn bytes_left(&self) -> u64 {
        self.unread.len() as u64 + self.end - self.next.offset
    }

    /// Returns the next bytes of the backup, or none at its end. Every entry is checked as it is read.
    pub fn next_piece(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while self.unread.len() < PIECE_BYTES && self.next.offset < self.end {
            let entry = self.log.entry_after(self.next)?;
            entry.encode(&mut bytes);
            self.unread.extend_from_slice(&bytes);
            self.next = entry.end();
        }
        Ok(self.unread.drain(..self.unread.len().min(PIECE_BYTES)).collect())
    }
}

fn unusable(cause: &str) -> Error {
    Error::Io { action: "use the backup".to_owned(), cause: io::Error::other(cause) }
}

fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<()> {
    input.read_exact(bytes).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => unusable("it is cut short"),
        _ => unusable(&cause.to_string()),
    })
}

/// Makes an empty folder the only member of a new Raft group that has the backup's log. `report` is told
/// how many of the log's bytes are done, and of how many.
pub fn restore(
    disk: Arc<dyn Disk>,
    input: &mut impl Read,
    RaftIds { group, replica }: RaftIds,
    segment_bytes: u64,
    mut report: impl FnMut(u64, u64),
) -> Result<Origin> {
    let files = disk.create_dir(commit_log::DIR).and_then(|()| disk.list(commit_log::DIR));
    if !files.during("list", commit_log::DIR)?.is_empty() {
        let cause = io::Error::other("it has a commit log already; restore into an empty folder");
        return Err(Error::Io { action: "use the data folder".to_owned(), cause });
    }
    let header = read_sealed(input, HEADER_BYTES)?.map(|bytes| Header::decode(&bytes));
    let header = header.transpose()?.flatten();
    let mut header = header.ok_or_else(|| unusable("it is not one that `tminus backup` wrote"))?;
    let mut copy = || {
        let mut at = header.start;
        let mut log = CommitLog::open(disk.clone(), at.offset, segment_bytes)?;
        while at.offset < header.end {
            let piece = read_piece(input, at).map_err(|error| match error {
                Error::Damaged { offset, cause } => {
                    unusable(&format!("it is damaged at offset {offset}: {cause}"))
                }
                other => other,
            });
            match piece? {
                Piece::Entry(entry) => {
                    log.append(&entry)?;
                    at = entry.end();
                }
                Piece::Header(new) => {
                    log.truncate(0)?;
                    at = new.start;
                    header = new;
                    log = CommitLog::open(disk.clone(), at.offset, segment_bytes)?;
                }
            }
            report(at.offset - header.start.offset, header.end - header.start.offset);
        }
        // The address is left empty, since a leader fills its own in.
        let alone = Replica { id: replica, address: "".into(), voter: true };
        let mut records = Vec::new();
        Record::Metadata(Metadata::Replicas(vec![alone]))
            .encode(at.offset + ENTRY_HEADER_BYTES, &mut records);
        let last = Entry {
            offset: at.offset,
            term: at.term + 1,
            index: at.index + 1,
            records: records.into(),
        };
        log.append(&last)?;
        log.sync().map(|sync| sync.run()).transpose()?;
        Ok(last.end())
    };
    match copy() {
        // The state file is written last, since no broker starts on a log that has none.
        Ok(Position { offset: synced, term, .. }) => {
            let Header { format_level, start, origin, .. } = header;
            let state = State {
                format_level,
                group,
                replica,
                term,
                synced,
                start,
                joined: true,
                ..State::default()
            };
            StateFile::create(&*disk, state).map(|_| origin)
        }
        Err(error) => Segments::open(disk, commit_log::DIR, 0)?.truncate(0).and(Err(error)),
    }
}

struct Header {
    format_level: u32,
    start: Position,
    end: u64,
    origin: Origin,
}

impl Header {
    /// Returns `None` if the bytes are not a header.
    fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let fields = bytes[8..].strip_prefix(MAGIC);
        let Some(mut fields) = fields.filter(|_| verify(0, bytes, *HEADER_BYTES.start()).is_ok())
        else {
            return Ok(None);
        };
        let format_level = fields.get_u32();
        if format_level > FORMAT_LEVEL {
            return Err(Error::Newer(format!("format level {format_level}")));
        }
        let start =
            Position { offset: fields.get_u64(), index: fields.get_u64(), term: fields.get_u64() };
        let end = fields.get_u64();
        let taken_ms = fields.get_u64();
        let origin = Origin { shard: String::from_utf8_lossy(fields).into(), taken_ms };
        Ok((start.offset <= end).then_some(Self { format_level, start, end, origin }))
    }
}

enum Piece {
    Entry(Entry),
    Header(Header),
}

/// Reads a header or an entry, still to be checked. Returns `None` if it claims a size outside `sizes`.
fn read_sealed(input: &mut impl Read, sizes: RangeInclusive<usize>) -> Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; 8];
    fill(input, &mut bytes)?;
    let Some(size) = claimed_size(&bytes).filter(|size| sizes.contains(size)) else {
        return Ok(None);
    };
    bytes.resize(size, 0);
    fill(input, &mut bytes[8..]).map(|()| Some(bytes))
}

fn read_piece(input: &mut impl Read, before: Position) -> Result<Piece> {
    let damaged = |cause| Error::Damaged { offset: before.offset, cause };
    let bytes =
        read_sealed(input, 8..=MAX_ENTRY_BYTES)?.ok_or(damaged("its size is impossible"))?;
    if let Some(header) = Header::decode(&bytes)? {
        return Ok(Piece::Header(header));
    }
    match Entry::decode(before.offset, bytes.into())? {
        entry if entry.index == before.index + 1 => Ok(Piece::Entry(entry)),
        _ => Err(damaged("an entry is out of order")),
    }
}
