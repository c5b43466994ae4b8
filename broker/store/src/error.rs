//! The store's errors, told apart by what the caller can do about each.

use std::io;

/// A result whose error is the store's, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the store. The variant says whether to try again, rebuild the indexes, or stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An I/O call failed. Nothing was lost, and the same call may succeed later.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// A sync failed. A second try could report success over lost data, so the process must stop.
    #[error("cannot sync {what}: {cause}")]
    Sync { what: String, cause: io::Error },
    #[error("the commit log is damaged at offset {offset}: {cause}")]
    Damaged { offset: u64, cause: &'static str },
    /// An index is damaged, and can be rebuilt from the commit log.
    #[error("an index is damaged: {0}")]
    Index(String),
    #[error("the state file commitlog/state {0}")]
    State(&'static str),
    #[error("the data has {0}, which only a newer version of Tminus reads")]
    Newer(String),
}

impl From<bytes::TryGetError> for Error {
    /// Only index values are read without a check of their length.
    fn from(_: bytes::TryGetError) -> Self {
        Self::Index("a value is cut short".to_owned())
    }
}

/// Turns an I/O error into an [`Error`] that says what the call was for.
pub(crate) trait During<T> {
    fn during(self, verb: &str, path: &str) -> Result<T>;
    fn syncing(self, path: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, verb: &str, path: &str) -> Result<T> {
        self.map_err(|cause| Error::Io { action: format!("{verb} {path}"), cause })
    }

    fn syncing(self, path: &str) -> Result<T> {
        self.map_err(|cause| Error::Sync { what: path.to_owned(), cause })
    }
}
