//! Flow control for the front ends that speak HTTP: reading requests and messages within the broker's budgets.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::acceptor::Acceptor;
use super::budget::{Budget, Share};

/// What a call weighs besides its request.
const CALL_BYTES: usize = 2048;
/// How much of a request can arrive while it is not read.
pub const WINDOW_BYTES: u32 = 256 << 10;
/// How many bytes of requests may be under way beyond the budget, besides one of the largest bodies.
const OVERDRAFT_BYTES: usize = 2 << 20;
/// How long a request waits for room. The SDKs give it 3 s in all.
const TIMEOUT: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(20);
pub(super) const WATCH_PERIOD: Duration = Duration::from_millis(500);
const CONCURRENT_READS: usize = 4;

/// The budgets, and the turns to go beyond them, which gRPC and the HTTP API share.
pub struct Flow {
    pub requests: Arc<Budget>,
    pub answers: Arc<Budget>,
    readers: Semaphore,
    /// The bytes of requests that may be finished beyond the budget, out of `overdraft_bytes`.
    overdraft: Semaphore,
    overdraft_bytes: usize,
}

/// Why a request was not read.
#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error("the request {0}")]
    Malformed(&'static str),
    #[error("the request has more than {0} bytes")]
    TooLarge(usize),
    #[error("{}", super::budget::OVER_BUDGET)]
    OverBudget,
}

impl Flow {
    pub fn new(acceptor: &Acceptor, max_body_bytes: usize) -> Arc<Self> {
        let overdraft_bytes = max_body_bytes + OVERDRAFT_BYTES;
        Arc::new(Self {
            requests: acceptor.requests.clone(),
            answers: acceptor.answers.clone(),
            readers: Semaphore::new(CONCURRENT_READS),
            overdraft: Semaphore::new(overdraft_bytes),
            overdraft_bytes,
        })
    }

    /// Reads a request of up to `most` bytes, whose size `stated_size` tells from its beginning. If that
    /// took an overdraft, the caller must keep it until the request is answered.
    pub async fn read(
        &self,
        mut body: impl Body<Data = Bytes> + Unpin,
        most: usize,
        stated_size: impl Fn(&[u8]) -> Option<usize>,
        share: &mut Share,
    ) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Unread> {
        let mut whole = Vec::new();
        let mut overdraft = None;
        share.set(CALL_BYTES);
        loop {
            let data = match unless_stalled(share, body.frame()).await {
                None => return Err(Unread::Malformed("was never finished")),
                Some(None) => return Ok((whole.into(), overdraft)),
                Some(Some(Err(_))) => return Err(Unread::Malformed("was cut short")),
                Some(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            };
            if whole.len() + data.len() > most {
                return Err(Unread::TooLarge(most));
            }
            whole.extend_from_slice(&data);
            let Some(size) = stated_size(&whole) else { continue };
            if whole.len() > size {
                return Err(Unread::Malformed("is longer than it says"));
            }
            if overdraft.is_some() {
                share.set(CALL_BYTES + whole.len());
            } else if !share.try_set(CALL_BYTES + whole.len()) {
                let refuse_at = Instant::now() + TIMEOUT;
                overdraft =
                    self.take_overdraft(whole.len(), size.min(most), share, refuse_at).await;
                if overdraft.is_none() {
                    // The refusal waits, in no memory, since the SDKs send the whole request again at once.
                    drop((body, whole));
                    share.set(CALL_BYTES);
                    sleep_until(refuse_at).await;
                    return Err(Unread::OverBudget);
                }
            }
        }
    }

    /// Waits for the right to finish a request beyond the budget, of whose `size` some bytes are read. That
    /// right is for the whole request, and is given in order. Otherwise a flood would fill the budget with the
    /// beginnings of requests, and finish none.
    async fn take_overdraft(
        &self,
        read_bytes: usize,
        size: usize,
        share: &mut Share,
        deadline: Instant,
    ) -> Option<SemaphorePermit<'_>> {
        // A body in base64 can outgrow the overdraft, and then takes all of it.
        let bytes = (CALL_BYTES + size).min(self.overdraft_bytes) as u32;
        match self.overdraft.try_acquire_many(bytes) {
            Err(_) if share.may_wait_with(size.min(read_bytes + WINDOW_BYTES as usize)) => {
                timeout_at(deadline, self.overdraft.acquire_many(bytes)).await.ok()?.ok()
            }
            permit => permit.ok(),
        }
    }

    /// Waits for a turn to read messages. Messages' sizes are known only once they are expanded, so only a
    /// few reads run at a time, and only while the budget for answers has room.
    pub async fn turn_to_read(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.readers.acquire().await.ok();
        while self.answers.is_pressed() {
            sleep(LOOK).await;
        }
        turn
    }
}

async fn unless_stalled<T>(share: &Share, step: impl Future<Output = T>) -> Option<T> {
    let began = Instant::now();
    tokio::pin!(step);
    loop {
        match timeout(WATCH_PERIOD, &mut step).await {
            Ok(done) => return Some(done),
            Err(_) if began.elapsed() >= share.stall_limit() => return None,
            Err(_) => {}
        }
    }
}
