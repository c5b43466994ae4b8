//! Flow control: reading requests and writing answers within the broker's budgets.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tminus_protocol::grpc::code;
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tonic::body::Body;

use super::Frontend;
use super::failure::{Failure, Handled};
use crate::admission::budget::{OVER_BUDGET, Share};

/// What a call weighs besides its request.
const CALL_BYTES: usize = 2048;
/// How much of a request can arrive while it is not read.
pub(super) const WINDOW_BYTES: u32 = 256 << 10;
/// How many bytes of requests may be under way beyond the budget, besides one of the largest bodies.
pub(super) const OVERDRAFT_BYTES: usize = 2 << 20;
/// How long a request waits for room. The SDKs give it 3 s in all.
const TIMEOUT: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(20);
const WATCH_PERIOD: Duration = Duration::from_millis(500);

impl Frontend {
    /// Reads a request. If that took an overdraft, the caller must keep it until the request is answered.
    pub(super) async fn read(
        &self,
        mut body: Incoming,
        most: usize,
        share: &mut Share,
    ) -> Handled<(Bytes, Option<SemaphorePermit<'_>>)> {
        let mut whole = Vec::new();
        let refuse = |code, cause: &str| Failure::new(code, format!("the request {cause}"));
        let mut overdraft = None;
        share.set(CALL_BYTES);
        loop {
            let frame = unless_stalled(share, body.frame()).await;
            let Some(frame) =
                frame.ok_or_else(|| refuse(code::BAD_REQUEST, "was never finished"))?
            else {
                return Ok((whole.into(), overdraft));
            };
            let frame = frame.map_err(|_| refuse(code::BAD_REQUEST, "was cut short"))?;
            let data = frame.into_data().unwrap_or_default();
            if whole.len() + data.len() > most {
                return Err(refuse(code::BODY_TOO_LARGE, &format!("has more than {most} bytes")));
            }
            whole.extend_from_slice(&data);
            let Some(size) = stated_size(&whole) else { continue };
            if whole.len() > size {
                return Err(refuse(code::BAD_REQUEST, "is longer than it says"));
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
                    return Err(self.shared.pushbacks.busy(OVER_BUDGET).into());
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
        let bytes = (CALL_BYTES + size) as u32;
        match self.overdraft.try_acquire_many(bytes) {
            Err(_) if share.may_wait_with(size.min(read_bytes + WINDOW_BYTES as usize)) => {
                timeout_at(deadline, self.overdraft.acquire_many(bytes)).await.ok()?.ok()
            }
            permit => permit.ok(),
        }
    }

    /// Waits for a turn to read messages. Messages' sizes are known only once they are expanded, so only a
    /// few reads run at a time, and only while the budget for answers has room.
    pub(super) async fn turn_to_read(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.readers.acquire().await.ok();
        while self.answers.is_pressed() {
            sleep(LOOK).await;
        }
        turn
    }
}

/// The size of a request that begins with these bytes: a flag, and the size of the rest.
fn stated_size(start: &[u8]) -> Option<usize> {
    let [_flag, size @ ..] = *start.first_chunk::<5>()?;
    Some(5 + u32::from_be_bytes(size) as usize)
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

/// A connection's answers that have not reached its socket, oldest first.
#[derive(Default)]
pub(super) struct Unsent {
    answers: Mutex<VecDeque<(Instant, Weak<Share>)>>,
    added: Notify,
}

/// A piece of an answer, which keeps the answer's share alive. HTTP/2 holds a piece until the
/// client has room for it.
struct Piece(Bytes, #[expect(dead_code, reason = "it is held, not read")] Arc<Share>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Unsent {
    /// Ties a share of the budget to a body, so that the share lasts until the body's last byte is out.
    pub fn add(&self, body: Body, share: Share) -> Body {
        let share = Arc::new(share);
        let mut answers = self.answers.lock();
        while answers.pop_front_if(|(_, share)| share.strong_count() == 0).is_some() {}
        answers.push_back((Instant::now(), Arc::downgrade(&share)));
        self.added.notify_one();
        let own = move |data| Bytes::from_owner(Piece(data, share.clone()));
        Body::new(body.map_frame(move |frame| frame.map_data(&own)))
    }

    /// Returns once the client has stopped reading. Only closing its connection frees the memory,
    /// and ends the renewal of leases that it never heard of.
    pub async fn stall(&self) {
        loop {
            self.added.notified().await;
            sleep(WATCH_PERIOD).await;
            let mut answers = self.answers.lock();
            answers.retain(|(_, share)| share.strong_count() > 0);
            let is_over = |(since, share): &(Instant, Weak<Share>)| {
                share.upgrade().is_some_and(|it| since.elapsed() >= it.stall_limit())
            };
            if answers.iter().any(is_over) {
                return;
            }
            answers.front().inspect(|_| self.added.notify_one());
        }
    }
}
