//! Reading a topic's pending messages whole, a page at a time, for an export.

use std::ops::{ControlFlow, Range};

use tminus_engine::api::{Answer, ReadCall, Refusal};
use tminus_protocol::export::Carried;
use tminus_protocol::message::Message;
use tminus_protocol::properties::{self, FORMER_IDS, UNIQ_KEY};
use tminus_protocol::timer_name::{Fingerprint, PendingName};
use tminus_store::{Error, LogReader, Record, Result, Timer, TimerKey};

use crate::runtime::handle::Handle;

/// A page ends with the message that takes it past this size, so even the largest message fits a frame.
const PAGE_BYTES: u64 = 1 << 20;

/// One page of an export.
#[derive(Default)]
pub struct ExportPage {
    /// The messages, each encoded as a [`Carried`].
    pub messages: Vec<u8>,
    /// How many messages were left out because their records cannot be read.
    pub damaged: u64,
    /// The due time and id of the first message that did not fit.
    pub next: Option<TimerKey>,
    /// The number of the last move that has taken messages away from this shard.
    pub last_move: u64,
}

impl Handle {
    /// A topic's pending messages in order of due time, from `start` (a due time and an id) on.
    pub async fn export_pending(
        &self,
        topic: String,
        due_ms: Range<u64>,
        start: TimerKey,
    ) -> Answer<ExportPage> {
        // This call also waits until a follower has applied all that was acknowledged before it.
        let last_move = self.inspect(|store| store.catalog().moves().last_ended()).await?;
        let topic =
            self.call(ReadCall::Topic, topic.clone()).await?.ok_or(Refusal::NoTopic(topic))?;
        let backlog = self.call(ReadCall::Backlog, ()).await?;
        let floor = backlog.index.floor(topic.id).unwrap_or((u64::MAX, 0));
        let mut page = ExportPage { last_move, ..ExportPage::default() };
        let found = self.read(move || {
            let (mut timers, mut bytes, mut next) = (Vec::new(), 0, None);
            let from = start.max(floor).max((due_ms.start, 0));
            backlog.reader.by_due(topic.id, from, due_ms.end, |timer| {
                if bytes >= PAGE_BYTES {
                    next = Some(timer.order());
                    return ControlFlow::Break(());
                }
                bytes += u64::from(timer.size);
                timers.push(timer);
                ControlFlow::Continue(())
            })?;
            Ok((timers, next))
        });
        let timers;
        (timers, page.next) = found.await?;
        // The log's snapshot is taken after the index was read, so that it holds the records that the index named.
        let log = self.call(ReadCall::Snapshot, ()).await?.log;
        self.read(move || {
            for timer in timers {
                match carry(&log, timer, &mut page.messages) {
                    Err(Error::Damaged { .. }) | Ok(false) => page.damaged += 1,
                    result => _ = result?,
                }
            }
            Ok(page)
        })
        .await
    }
}

/// Appends a timer's message to `out`. Returns whether its record has one.
fn carry(log: &LogReader, timer: Timer, out: &mut Vec<u8>) -> Result<bool> {
    let bytes = log.read(timer.location, timer.size as usize)?;
    let Some(message) = Record::decode(timer.location, &bytes)?.message() else { return Ok(false) };
    Carried { identity: identity(&message), due_ms: timer.due_ms, message }.encode(out);
    Ok(true)
}

/// Hashes what neither a move nor a reschedule changes. The unique key alone would not do, since an application can
/// send one `Message` object twice. A message that was imported has an identity already, in its hidden name.
fn identity(message: &Message) -> u128 {
    if let Some(identity) =
        PendingName::of(message.properties).and_then(|it| Fingerprint::in_hidden_name(it.name))
    {
        return identity.0;
    }
    let property = |key| properties::get(message.properties, key).unwrap_or_default();
    let first_id = properties::keys(property(FORMER_IDS)).next().and_then(properties::id_in_key);
    let first_id = first_id.unwrap_or(message.log_offset).to_be_bytes();
    Fingerprint::of([property(UNIQ_KEY).as_bytes(), &first_id, &message.born_ms.to_be_bytes()]).0
}
