//! Memory permits for what stays for long: connections, and calls that can wait. Permits share whatever the
//! process's memory limit leaves after the engine and the budgets.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::memory::MemoryLimit;

/// The most memory that permits cover. The limits on the numbers of connections and calls are met before it.
const MAX_BYTES: u64 = 2 << 30;
pub const NO_PERMIT: &str =
    "the broker's memory limit has no room for more clients or waiting calls";

/// What a permit is for. Each discriminant is the measured memory of one such thing, in KiB.
#[derive(Clone, Copy)]
pub enum PermitKind {
    Connection = 4,
    TlsConnection = 16,
    GrpcConnection = 56,
    /// A new one takes 9 KiB. The rest is for TLS, and for a buffer that large requests have grown.
    HttpConnection = 48,
    Pull = 3,
    Receive = 9,
    Telemetry = 32,
}

impl PermitKind {
    pub fn bytes(self) -> usize {
        (self as usize) << 10
    }
}

/// The right to the memory of one connection or waiting call, which is given back on drop.
pub type MemoryPermit = OwnedSemaphorePermit;

/// The process's pool of memory permits.
#[derive(Clone)]
pub struct MemoryPermits {
    free_kib: Arc<Semaphore>,
    /// A reserve for pulls and receives, so that a crowd of new clients cannot stop the consumers
    /// that were there first.
    kept_kib: usize,
}

impl MemoryPermits {
    pub fn for_this_process() -> Self {
        let kib =
            (MemoryLimit::of_this_process().bytes_for_permits().min(MAX_BYTES) >> 10) as usize;
        Self { free_kib: Arc::new(Semaphore::new(kib)), kept_kib: kib / 8 }
    }

    pub fn take(&self, permit_kind: PermitKind) -> Option<MemoryPermit> {
        let is_new_client = !matches!(permit_kind, PermitKind::Pull | PermitKind::Receive);
        if is_new_client && self.free_kib.available_permits() < self.kept_kib {
            return None;
        }
        self.free_kib.clone().try_acquire_many_owned(permit_kind as u32).ok()
    }
}
