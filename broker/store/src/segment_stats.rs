//! What retention needs to know about each segment of the log, without reading it.

use serde::{Deserialize, Serialize};

use crate::Position;

/// A summary of the applied entries of one segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentStats {
    pub start: Position,
    /// When the segment's messages were stored, or `None` if it has none, or only relocated ones.
    pub stored: Option<StoreTimes>,
    /// The size of the segment's delayed messages that are still pending.
    pub pending_bytes: u64,
    #[serde(default)]
    names: RememberedNames,
    /// The consume queue files hold nothing for this segment or a later one before this position.
    pub(crate) queue_position: u64,
}

/// The records of remembered names in a segment. All count until the last is forgotten, even those that a later
/// record has replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RememberedNames {
    pub bytes: u64,
    until_ms: u64,
}

impl SegmentStats {
    pub fn remembered_names(&self, now_ms: u64) -> RememberedNames {
        if now_ms < self.names.until_ms { self.names } else { RememberedNames::default() }
    }
}

/// When a segment's messages were stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreTimes {
    pub oldest_ms: u64,
    pub newest_ms: u64,
    /// The time of the segment's last message, which is not the newest if the clock stepped back.
    pub last_ms: u64,
}

/// The stats of every segment, oldest first. The last segment is still growing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentStatsList(pub Vec<SegmentStats>);

impl SegmentStatsList {
    pub fn begin(&mut self, start: Position, queue_position: u64) {
        let names = RememberedNames::default();
        self.0.push(SegmentStats { start, stored: None, pending_bytes: 0, names, queue_position });
    }

    pub fn note_remembered(&mut self, size: u32, until_ms: u64) {
        if let Some(SegmentStats { names, .. }) = self.0.last_mut().filter(|_| until_ms > 0) {
            names.bytes += u64::from(size);
            names.until_ms = names.until_ms.max(until_ms);
        }
    }

    pub fn note_stored(&mut self, at_ms: u64) {
        if let Some(segment) = self.0.last_mut() {
            segment.stored = Some(StoreTimes {
                oldest_ms: segment.stored.map_or(at_ms, |old| old.oldest_ms.min(at_ms)),
                newest_ms: segment.stored.map_or(at_ms, |old| old.newest_ms.max(at_ms)),
                last_ms: at_ms,
            });
        }
    }

    pub fn add_pending(&mut self, offset: u64, bytes: i64) {
        if let Some(at) = self.holding(offset) {
            self.0[at].pending_bytes = self.0[at].pending_bytes.saturating_add_signed(bytes);
        }
    }

    /// Drops the segments before a trim point. The point falls inside a segment when the leader's segments
    /// have another size.
    pub fn trim(&mut self, start: Position) {
        if let Some(at) = self.holding(start.offset) {
            self.0.drain(..at);
            self.0[0].start = start;
        }
    }

    pub fn queue_position(&self) -> u64 {
        self.0.first().map_or(0, |first| first.queue_position)
    }

    fn holding(&self, offset: u64) -> Option<usize> {
        self.0.partition_point(|segment| segment.start.offset <= offset).checked_sub(1)
    }
}
