//! Long polls for leases: asking again whenever there may be something to receive.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tminus_engine::api::{
    Delivery, FilterText, GroupTopic, Receive, Received, Refusal, SessionCall,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::runtime::handle::Handle;

/// How often a waiting receive asks again. No wakeup comes for a lease that another replica's client lets run
/// out, nor for another shard's messages.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const LOOK_AT_OTHER_SHARDS: Duration = Duration::from_millis(50);

/// The receives that would get the same messages. The last field is [`Wait::asks_other_shards`].
type Line = (GroupTopic, FilterText, bool);

/// A lock for each line of waiting receives. Only the lock's holder asks for messages, so that one new message
/// does not wake them all.
#[derive(Default)]
pub struct WaitingReceives(Mutex<HashMap<Line, Weak<tokio::sync::Mutex<()>>>>);

/// How a receive waits.
pub struct Wait<'a> {
    pub until: Instant,
    pub stopping: &'a CancellationToken,
    pub asks_other_shards: bool,
}

impl WaitingReceives {
    /// Calls `ask` until it gives messages, and returns those with whatever else it gave. Returns `None` when the
    /// wait is over.
    pub async fn wait<T, E: From<Refusal>, Asking: Future<Output = Result<(T, Received), E>>>(
        &self,
        engine: &Handle,
        receive: &Receive,
        wait: Wait<'_>,
        ask: impl Fn() -> Asking,
    ) -> Result<Option<(T, Vec<Delivery>)>, E> {
        let (source, received) = ask().await?;
        if !received.deliveries.is_empty() {
            return Ok(Some((source, received.deliveries)));
        }
        let is_over = async || tokio::select! { () = sleep_until(wait.until) => {}, () = wait.stopping.cancelled() => {} };
        let line = self.line((
            receive.group_topic.clone(),
            receive.filter.clone(),
            wait.asks_other_shards,
        ));
        let _turn = tokio::select! { biased; () = is_over() => return Ok(None), turn = line.lock() => turn };
        loop {
            // Listening comes first, so that nothing falls between the asking and the waiting.
            let [mut topic, mut group] =
                engine.call(SessionCall::Listen, receive.group_topic.clone()).await?;
            let (source, received) = ask().await?;
            if !received.deliveries.is_empty() {
                return Ok(Some((source, received.deliveries)));
            }
            let most = if wait.asks_other_shards { LOOK_AT_OTHER_SHARDS } else { LOOK_AGAIN };
            let pause = received.wait_ms.map_or(most, |ms| Duration::from_millis(ms).min(most));
            tokio::select! {
                biased;
                () = is_over() => return Ok(None),
                _ = topic.changed() => {}
                _ = group.changed() => {}
                () = sleep_until(Instant::now() + pause) => {}
            }
        }
    }

    fn line(&self, key: Line) -> Arc<tokio::sync::Mutex<()>> {
        let mut lines = self.0.lock();
        if let Some(line) = lines.get(&key).and_then(Weak::upgrade) {
            return line;
        }
        // Unused locks are dropped before the map grows, so it stays within twice the lines that have a receive.
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        let line = Arc::default();
        lines.insert(key, Arc::downgrade(&line));
        line
    }
}
