//! Room for what stays: connections, and calls that wait. It is what the memory limit leaves.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::memory::MemoryLimit;

/// More than the limits on their numbers let through.
const MAX_BYTES: u64 = 2 << 30;
pub const NO_PERMIT: &str =
    "the broker's memory limit has no room for more clients or waiting calls";

/// Each as measured, in KiB.
#[derive(Clone, Copy)]
pub enum PermitKind {
    Connection = 4,
    TlsConnection = 16,
    GrpcConnection = 56,
    Pull = 3,
    Receive = 9,
    Telemetry = 32,
}

pub type MemoryPermit = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct MemoryPermits {
    free_kib: Arc<Semaphore>,
    /// Kept from newcomers, so that a crowd cannot stop the consumers that were there first.
    kept_kib: usize,
}

impl MemoryPermits {
    pub fn for_this_process() -> Self {
        let kib =
            (MemoryLimit::of_this_process().bytes_for_permits().min(MAX_BYTES) >> 10) as usize;
        Self { free_kib: Arc::new(Semaphore::new(kib)), kept_kib: kib / 8 }
    }

    pub fn take(&self, permit_kind: PermitKind) -> Option<MemoryPermit> {
        let is_newcomer = !matches!(permit_kind, PermitKind::Pull | PermitKind::Receive);
        if is_newcomer && self.free_kib.available_permits() < self.kept_kib {
            return None;
        }
        self.free_kib.clone().try_acquire_many_owned(permit_kind as u32).ok()
    }
}
