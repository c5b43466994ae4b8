//! Accepting HTTP connections. The port takes TLS too if there is a certificate, while
//! probes come in plain text.
//!
//! A connection begins as a visitor's, and may be closed to make way for another. Its first call of the API makes it a
//! client's, which counts against the same limits as a gRPC one, and has its answers before the broker stops.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::either::Either;
use tower::ServiceExt;
use tracing::warn;

use crate::admission::acceptor::{Acceptor, Admitted};
use crate::admission::permits::PermitKind;
use crate::admission::pushbacks::Pushback;
use crate::admission::unsent::Unsent;
use crate::shared::Shared;

const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// How long a connection may wait for its next request. Load balancers keep theirs for a minute, and must be the
/// ones to close them.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const GOODBYE_LIMIT: Duration = Duration::from_secs(3);
/// The most open connections of visitors. One more closes the oldest, since refusing the newest would fail a probe.
const MAX_VISITORS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// One connection to the port. Every request has its own among its extensions.
pub struct Connection {
    pub address: SocketAddr,
    pub is_tls: bool,
    pub unsent: Unsent,
    admitted: Arc<SetOnce<Admitted>>,
}

impl Connection {
    /// Makes the connection a client's, unless it is one already. The error's text is for the client.
    pub fn admit(&self, acceptor: &Acceptor) -> Result<(), String> {
        if !self.admitted.initialized() {
            // A connection has one request at a time, so nothing else sets this.
            let _ = self.admitted.set(acceptor.admit(PermitKind::HttpConnection)?);
        }
        Ok(())
    }
}

pub async fn serve(mut listener: TcpListener, shared: Shared, routes: Router) {
    let shared = Arc::new(shared);
    let mut tasks = JoinSet::new();
    let mut visitors = VecDeque::<(AbortHandle, Weak<SetOnce<Admitted>>)>::new();
    loop {
        let (socket, address) = Listener::accept(&mut listener).await;
        while tasks.try_join_next().is_some() {}
        visitors.retain(|(_, admitted)| admitted.upgrade().is_some_and(|it| !it.initialized()));
        if visitors.len() >= MAX_VISITORS {
            visitors.pop_front().inspect(|(task, _)| task.abort());
        }
        let admitted = Arc::default();
        let watched = Arc::downgrade(&admitted);
        let task = tasks.spawn(converse(socket, address, admitted, shared.clone(), routes.clone()));
        visitors.push_back((task, watched));
        // A burst of clients must have its first requests read, or the last of them would push out the first.
        tokio::task::yield_now().await;
    }
}

async fn converse(
    socket: TcpStream,
    address: SocketAddr,
    admitted: Arc<SetOnce<Admitted>>,
    shared: Arc<Shared>,
    routes: Router,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = match &shared.tls {
        Some(tls) => timeout(GREETING_LIMIT, Box::pin(tls.offer(socket))).await??,
        None => Either::Left(socket),
    };
    let connection = Arc::new(Connection {
        address: SocketAddr::new(address.ip().to_canonical(), address.port()),
        is_tls: matches!(stream, Either::Right(_)),
        unsent: Unsent::default(),
        admitted,
    });
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(connection.clone());
        routes.clone().oneshot(request)
    });
    let mut serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        // Otherwise an answer may be copied to a buffer, where the budget would not count it.
        .writev(true)
        .serve_connection(TokioIo::new(&mut stream), service);
    tokio::select! {
        result = &mut serving => result.map_err(io::Error::other)?,
        () = connection.unsent.stall() => {
            warn!(client = %address, "closing a connection: it has stopped reading its answers");
            shared.pushbacks.count(Pushback::Stall);
            return Ok(());
        }
        () = async { connection.admitted.wait().await.stopping.cancelled().await } => {
            std::pin::Pin::new(&mut serving).graceful_shutdown();
            return timeout(GOODBYE_LIMIT, serving).await?.map_err(io::Error::other);
        }
    }
    drop(serving);
    // A refused request's body may still be arriving. Most clients read nothing until they have sent it all, so
    // closing now would show them a broken connection in place of the refusal.
    timeout(GOODBYE_LIMIT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
