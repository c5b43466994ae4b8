//! Calls between shards. Any replica of one shard dials the other's address, and whichever replica answers
//! there serves the calls, forwarding to its leader those that need it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tminus_engine::api::{Answer, Refusal, RemoteCall, Reply, Response};
use tminus_engine::transport::messages::{Envelope, PeerMessage, with_illegal_part};
use tminus_protocol::shards::Shard;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::frames::{MAX_FRAME_BYTES, Reader};
use super::handshake::{Callee, Identity, Link};
use super::write;
use crate::runtime::handle::Handle;

/// How long a call to another shard may take. Stock clients give a whole request 3 s.
const CALL_LIMIT: Duration = Duration::from_millis(2500);
const QUEUED_MESSAGES: usize = 1024;

type Waiting = Mutex<HashMap<u64, Reply<Response>>>;
type Slot = tokio::sync::Mutex<Option<Line>>;

/// This replica's outgoing connections to the broker's other shards, each dialled when first needed.
pub struct Siblings {
    identity: Identity,
    /// The connection to each shard, by the shard's name.
    lines: Mutex<HashMap<String, Arc<Slot>>>,
}

/// A connection to another shard, and the calls that await answers on it. Dropping the last clone closes it.
#[derive(Clone)]
struct Line {
    outbox: mpsc::Sender<Envelope>,
    waiting: Arc<Waiting>,
}

fn envelope(message: PeerMessage) -> Envelope {
    Envelope { group: 0, replica: 0, message }
}

impl Siblings {
    pub fn new(identity: Identity) -> Self {
        Self { identity, lines: Mutex::default() }
    }

    /// Calls another shard. A call that is not idempotent is in doubt once it may have left,
    /// whatever then goes wrong.
    pub async fn call<Q, A, C: Into<RemoteCall>>(
        &self,
        shard: &Shard,
        row: fn(Q, Reply<A>) -> C,
        request: Q,
    ) -> Answer<A> {
        let slot = self.lines.lock().entry(shard.name.clone()).or_default().clone();
        let (reply, answer) = Reply::channel();
        let (request, reply) = row(request, reply).into().split();
        let is_idempotent = request.is_idempotent();
        let mut has_left = false;
        let exchange = async {
            let line = self.line(&slot, shard).await?;
            let id = fastrand::u64(..);
            line.waiting.lock().insert(id, reply);
            let sent = line.outbox.send(envelope(PeerMessage::Forward { id, request })).await;
            sent.map_err(|_| Refusal::Unavailable("the connection has closed".to_owned()))?;
            has_left = true;
            answer.await.unwrap_or(Err(Refusal::InDoubt))
        };
        let unavailable = |cause: &str| {
            Refusal::Unavailable(format!("the shard {} is unavailable: {cause}", shard.name))
        };
        let refusal = match timeout(CALL_LIMIT, exchange).await {
            Ok(Err(Refusal::Unavailable(cause))) => unavailable(&cause),
            Ok(Err(Refusal::InDoubt)) | Err(_) if has_left && !is_idempotent => Refusal::InDoubt,
            Ok(Err(Refusal::InDoubt)) | Err(_) => unavailable("it did not answer"),
            Ok(answer) => return answer,
        };
        // The replica that was reached may be cut off, so the next call dials again, and may get another.
        if let Ok(mut line) = slot.try_lock() {
            *line = None;
        }
        Err(refusal)
    }

    async fn line(&self, slot: &Slot, shard: &Shard) -> Answer<Line> {
        let mut slot = slot.lock().await;
        if let Some(line) = slot.as_ref().filter(|line| !line.outbox.is_closed()) {
            return Ok(line.clone());
        }
        let callee = Callee::Shard(&shard.name, shard.peer_address.as_deref().unwrap_or_default());
        let link = self.identity.dial(callee).await;
        let Link { reader, writer, .. } =
            link.map_err(|cause| Refusal::Unavailable(format!("{cause:#}")))?;
        let (outbox, envelopes) = mpsc::channel(QUEUED_MESSAGES);
        let waiting = Arc::<Waiting>::default();
        let line = slot.insert(Line { outbox, waiting: waiting.clone() }).clone();
        tokio::spawn(async move {
            let take = |message| {
                if let PeerMessage::Answer { id, answer, illegal_part } = message
                    && let Some(reply) = waiting.lock().remove(&id)
                {
                    reply.send(with_illegal_part(answer, illegal_part));
                }
            };
            tokio::select! { _ = read(reader, take) => {}, _ = write(writer, envelopes) => {} }
            waiting.lock().clear();
        });
        Ok(line)
    }
}

/// Answers another shard until it hangs up.
pub(super) async fn serve(Link { reader, writer, .. }: Link, engine: &Handle) {
    let (outbox, envelopes) = mpsc::channel(QUEUED_MESSAGES);
    let take = |message| {
        if let PeerMessage::Forward { id, request } = message {
            let answer = engine.request(request);
            let outbox = outbox.clone();
            tokio::spawn(async move {
                drop(outbox.send(envelope(PeerMessage::answer(id, answer.await))).await)
            });
        }
    };
    tokio::select! { _ = read(reader, take) => {}, _ = write(writer, envelopes) => {} }
}

async fn read(mut reader: Reader, take: impl Fn(PeerMessage)) -> Result<()> {
    loop {
        reader
            .receive(MAX_FRAME_BYTES)
            .await?
            .into_iter()
            .for_each(|envelope| take(envelope.message));
    }
}
