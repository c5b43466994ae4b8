//! Accepting HTTP connections. The port takes TLS too if there is a certificate, while
//! probes come in plain text.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::either::Either;
use tower::ServiceExt;

use crate::tls::Tls;

const GREETING_LIMIT: Duration = Duration::from_secs(10);
/// The most open connections. One more closes the oldest, since refusing the newest would fail a probe.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// How a request reached the port. Every request has one among its extensions.
#[derive(Clone)]
pub struct Arrival {
    pub is_tls: bool,
}

pub async fn serve(mut listener: TcpListener, tls: Option<Tls>, routes: Router) {
    let mut tasks = JoinSet::new();
    let mut by_age = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        while tasks.try_join_next().is_some() {}
        by_age.retain(|task| !task.is_finished());
        if by_age.len() >= MAX_CONNECTIONS {
            by_age.pop_front().inspect(AbortHandle::abort);
        }
        by_age.push_back(tasks.spawn(connection(socket, tls.clone(), routes.clone())));
    }
}

async fn connection(socket: TcpStream, tls: Option<Tls>, routes: Router) -> io::Result<()> {
    let stream = match tls {
        Some(tls) => timeout(GREETING_LIMIT, tls.offer(socket)).await??,
        None => Either::Left(socket),
    };
    let arrival = Arrival { is_tls: matches!(stream, Either::Right(_)) };
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(arrival.clone());
        routes.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    let serving = http.max_buf_size(MAX_HEAD_BYTES).serve_connection(TokioIo::new(stream), service);
    serving.await.map_err(io::Error::other)
}
