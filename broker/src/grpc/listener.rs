//! A connection's life: TLS or plain text, HTTP/2, and a goodbye that loses no answer.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::either::Either;
use tracing::warn;

use super::Frontend;
use super::connection::Connection;
use crate::admission::flow::WINDOW_BYTES;
use crate::admission::pushbacks::Pushback;

const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// How often a client is pinged. A client that has gone without a word must not keep its leases renewed.
const PING_PERIOD: Duration = Duration::from_secs(20);
const MAX_CALLS: u32 = 4096;
const GO_AWAY_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs a connection's calls in the connection's own task. With a task each, the calls contend for its lock,
/// and their answers seldom share a write.
#[derive(Clone)]
struct Calls(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl Calls {
    fn new() -> (Self, impl Future<Output = ()>) {
        let (sender, mut calls) = mpsc::unbounded_channel();
        (
            Self(sender),
            stream::poll_fn(move |cx| calls.poll_recv(cx)).for_each_concurrent(None, |call| call),
        )
    }
}

impl<Call: Future<Output = ()> + Send + 'static> Executor<Call> for Calls {
    fn execute(&self, call: Call) {
        drop(self.0.send(call.boxed()));
    }
}

impl Frontend {
    pub async fn serve(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let remote = socket.peer_addr()?;
        let offer = timeout(GREETING_LIMIT, Box::pin(self.tls.offer_http2(socket)));
        let Some(stream) = self.stopping.run_until_cancelled(offer).await else { return Ok(()) };
        let stream = stream??;
        let needs_tls = self.config.needs_tls();
        let connection = Connection::new(remote, needs_tls && matches!(stream, Either::Left(_)));
        let id = fastrand::u64(..);
        self.connections.lock().insert(id, connection.clone());
        let service = service_fn(|request| {
            self.clone().dispatch(connection.clone(), request).map(Ok::<_, Infallible>).boxed()
        });
        let (calls, running) = Calls::new();
        let serving = http2::Builder::new(calls)
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_CALLS)
            .initial_stream_window_size(WINDOW_BYTES)
            // A few calls that wait for room must not hold up the others.
            .initial_connection_window_size(8 * WINDOW_BYTES)
            .keep_alive_interval(PING_PERIOD)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(serving, running);
        let serve = async {
            tokio::select! {
                result = &mut serving => result,
                never = connection.tend(&self) => never,
                () = connection.unsent.stall() => {
                    warn!(client = %remote, "closing a connection: it has stopped reading its answers");
                    self.shared.pushbacks.count(Pushback::Stall);
                    Ok(())
                }
                () = self.stopping.cancelled() => {
                    serving.as_mut().graceful_shutdown();
                    timeout(GO_AWAY_TIMEOUT, serving).await.unwrap_or(Ok(()))
                }
            }
        };
        let result = tokio::select! { biased; () = running => Ok(()), result = serve => result };
        self.connections.lock().remove(&id);
        connection.close(&self);
        result.map_err(io::Error::other)
    }
}
