//! The engine, as async code sees it.

use std::sync::Arc;
use std::time::Instant;

use futures::future::{BoxFuture, FutureExt};
use tminus_protocol::levels::DelayLevels;
use tminus_protocol::problem::Problem;
use tminus_store::Error;
use tracing::error;

use super::calls::{
    self, Answer, Call, Decide, Queue, Read, Receipt, Refusal, Reply, Request, Response,
};
use super::expiry::MAX_AHEAD_MS;
use super::group::{Address, Envelope, Peers};
use super::inbox::{Event, Inbox};
use super::{Fetch, Fetched};

#[derive(Clone)]
pub struct Handle(pub(super) Arc<Inbox>);

impl Handle {
    /// Submits the call now, so that calls keep their order whenever their answers are awaited.
    pub(super) fn call<T, F: FnOnce(Reply<T>) -> Call>(
        &self,
        call: F,
    ) -> impl Future<Output = Answer<T>> + use<T, F> {
        let (reply, answer) = Reply::channel();
        match call(reply) {
            pull @ Call::Read(Read::Pull(..)) => self.0.call_directly(pull),

            Call::Decide(
                call @ (Decide::Receive(..)
                | Decide::Settle(..)
                | Decide::Overview(..)
                | Decide::Timeline(..)
                | Decide::Search(..)),
            ) => drop(tokio::spawn(self.clone().compose(call))),
            call => self.tell(Event::Call(call)),
        }
        async { answer.await.unwrap_or_else(|_| Err(Refusal::InDoubt)) }
    }

    /// Other shards ask for these in one call, which saves them round trips.
    fn compose(self, call: Decide) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            match call {
                Decide::Receive(it, reply) => reply.send(self.receive(it, || async {}).await),
                Decide::Settle(it, reply) => reply.send(self.settle(it).await),
                Decide::Overview((), reply) => {
                    reply.send(self.compose_overview().await.map(Box::new))
                }
                Decide::Timeline(it, reply) => reply.send(self.compose_timeline(it).await),
                Decide::Search(it, reply) => reply.send(self.compose_search(it).await),
                call => self.tell(Event::Call(call.into())),
            }
        })
    }

    pub fn send(&self, send: calls::Send) -> impl Future<Output = Answer<Receipt>> + use<'_> {
        let (arrived, answer) =
            (Instant::now(), self.call(|reply| Decide::Send(send, reply).into()));
        answer.inspect(move |answer| self.0.meters.sent(answer, arrived.elapsed()))
    }

    pub(super) fn tell(&self, event: Event) {
        self.0.tell(event);
    }

    /// A call from another shard.
    pub fn request(&self, request: Request) -> impl Future<Output = Answer<Response>> + use<> {
        let meters =
            matches!(request, Request::Send(_)).then(|| (self.0.meters.clone(), Instant::now()));
        self.call(|reply| request.into_call(reply).into()).inspect(|answer| {
            meters.inspect(|(meters, arrived)| meters.sent(answer, arrived.elapsed()));
        })
    }

    pub async fn decide<T>(&self, call: impl FnOnce(Reply<T>) -> Decide) -> Answer<T> {
        self.call(|reply| call(reply).into()).await
    }

    pub fn set_levels(&self, levels: DelayLevels) {
        self.tell(Event::Levels(levels));
    }

    pub fn set_peers(&self, peers: Peers) {
        self.tell(Event::Peers(peers));
    }

    pub fn set_problems(&self, problems: Vec<Problem>) {
        self.tell(Event::Problems(problems));
    }

    /// A read of the commit log has failed its checksum at this offset.
    pub fn found_damage(&self, offset: u64) {
        self.tell(Event::Damaged(offset));
    }

    pub fn deliver(&self, from: Address, envelopes: Vec<Envelope>) {
        self.tell(Event::Received(from, envelopes, Instant::now()));
    }

    pub fn lost(&self, peer: Address) {
        self.tell(Event::Lost(peer));
    }

    /// See [`super::Engine::begin_stop`].
    pub fn begin_stop(&self) {
        self.tell(Event::BeginStop);
    }

    /// Has the engine save what it has, and end.
    pub fn stop(&self) {
        self.tell(Event::Stop);
    }

    /// Finds out which messages it takes, and so how much memory they need.
    pub async fn size_up(&self, fetch: Box<Fetch>) -> Answer<Box<Fetch>> {
        let is_quick = fetch.is_picked() || fetch.is_quick();
        if is_quick { self.report(fetch.pick()) } else { self.read(|| fetch.pick()).await }
    }

    pub async fn fetch(&self, fetch: Box<Fetch>) -> Answer<Fetched> {
        if fetch.is_quick() { self.report(fetch.run()) } else { self.read(|| fetch.run()).await }
    }

    /// The offset of a queue's first message stored at or after a time, or else the queue's end.
    pub async fn offset_at_time(&self, queue: Queue, time_ms: u64) -> Answer<u64> {
        let end = self.bounds(queue.clone()).await?.end;
        let reader = self.read_queue((queue, 0..end)).await?;
        let latest_ms = self.snapshot(()).await?.now_ms + MAX_AHEAD_MS;
        Ok(self.read(move || reader.first_at_time(time_ms, latest_ms)).await?.unwrap_or(end))
    }

    /// Runs a read that may wait for the disk, off the network threads.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Answer<T> {
        let stopped = |_| Refusal::Unavailable("the broker is stopping".to_owned());
        self.report(tokio::task::spawn_blocking(read).await.map_err(stopped)?)
    }

    pub(super) fn report<T>(&self, result: Result<T, Error>) -> Answer<T> {
        result.map_err(|cause| {
            let refusal = Refusal::Storage(cause.to_string());
            match cause {
                Error::Index(_) => self.tell(Event::Failed(cause)),
                Error::Damaged { offset, .. } => {
                    error!("a read failed: {cause}");
                    self.found_damage(offset);
                }
                cause => error!("a read failed: {cause}"),
            }
            refusal
        })
    }
}
