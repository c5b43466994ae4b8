//! The log of refused one-way sends. Their producers get no answer, so only the log can tell of the loss.

use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

/// The least time between two lines, since a producer can make thousands of such sends in a second.
const PERIOD: Duration = Duration::from_secs(10);

/// When the last line was written, and how many sends have been refused since.
#[derive(Default)]
pub(super) struct RefusedSends(Mutex<(Option<Instant>, u64)>);

impl RefusedSends {
    pub fn log(&self, client: SocketAddr, remark: &str) {
        let (logged_at, unlogged) = &mut *self.0.lock();
        if logged_at.is_some_and(|at| at.elapsed() < PERIOD) {
            *unlogged += 1;
            return;
        }
        *logged_at = Some(Instant::now());
        let since_last_line = std::mem::take(unlogged);
        warn!(%client, since_last_line, "a one-way send was refused, and its producer cannot be told: {remark:?}");
    }
}
