//! Counting an answer against the budget until its client has read it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::budget::Share;
use super::flow::WATCH_PERIOD;

/// A connection's answers that have not reached its socket, oldest first.
#[derive(Default)]
pub struct Unsent {
    answers: Mutex<VecDeque<(Instant, Weak<Share>)>>,
    added: Notify,
}

/// A piece of an answer, which keeps the answer's share alive. The connection holds a piece until the
/// client has room for it.
struct Piece(Bytes, #[expect(dead_code, reason = "it is held, not read")] Arc<Share>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Unsent {
    /// Returns a function that ties a share of the budget to each piece of an answer, so that the share
    /// lasts until the last byte is out.
    pub fn add(&self, share: Share) -> impl Fn(Bytes) -> Bytes + use<> {
        let share = Arc::new(share);
        let mut answers = self.answers.lock();
        while answers.pop_front_if(|(_, share)| share.strong_count() == 0).is_some() {}
        answers.push_back((Instant::now(), Arc::downgrade(&share)));
        self.added.notify_one();
        move |data| Bytes::from_owner(Piece(data, share.clone()))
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
