//! The front end for RocketMQ 5's gRPC protocol.
//!
//! Clients see one broker, at the address that they dialled, and any replica serves them for all shards. The
//! SDKs follow a change of addresses late or never, and wait on one broker at a time.
//!
//! This folder may import `shared` and all that is below it, but no other front end. Start here, at
//! [`Frontend::dispatch`], which gives each call to its handler. `listener.rs` serves the
//! connection around that.

mod caller;
mod client;
mod codec;
mod connection;
mod envelope;
mod failure;
mod held;
mod interests;
mod listener;
mod receipts;
mod receive;
mod routes;
mod send;
mod telemetry;
mod transactions;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tminus_protocol::grpc::{Done, Outcome, SERVICE, Status, code};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::server::Grpc;
use tower::service_fn;

use self::caller::Caller;
use self::codec::Codec;
use self::connection::Connection;
use self::failure::{Failure, Handled};
use crate::admission::acceptor::Acceptor;
use crate::admission::budget::OVER_BUDGET;
use crate::admission::flow::{Flow, Unread};
use crate::config::Config;
use crate::shared::Shared;
use crate::tls::Tls;

/// The largest request, apart from a send's bodies. So there is room for a body that is a little too large, and
/// its sender is told which limit it met.
const MAX_REQUEST_BYTES: usize = 256 << 10;

/// The gRPC frame of a message with no field set.
const EMPTY_REQUEST: &[u8] = &[0; 5];

type Request = hyper::Request<Full<Bytes>>;

/// The state that all gRPC connections share, for one period in which the replica serves.
pub struct Frontend {
    shared: Shared,
    config: Config,
    /// The configured certificate, or else a self-signed one, since the Java SDK asks for TLS
    /// unless told otherwise.
    tls: Tls,
    stopping: CancellationToken,
    flow: Arc<Flow>,
    connections: Mutex<HashMap<u64, Arc<Connection>>>,
}

impl Frontend {
    pub fn start(
        shared: &Shared,
        config: &Config,
        acceptor: &Acceptor,
        flow: Arc<Flow>,
    ) -> anyhow::Result<Arc<Self>> {
        let frontend = Arc::new(Self {
            shared: shared.clone(),
            config: config.clone(),
            tls: shared.tls.clone().map_or_else(Tls::self_signed, Ok)?,
            stopping: acceptor.stopping.clone(),
            flow,
            connections: Mutex::default(),
        });
        tokio::spawn(
            frontend
                .stopping
                .clone()
                .run_until_cancelled_owned(transactions::pass_on(frontend.clone())),
        );
        Ok(frontend)
    }

    /// Serves one call. The handlers' futures are boxed, since a future is copied whole each time that it
    /// is wrapped in another.
    async fn dispatch(
        self: Arc<Self>,
        connection: Arc<Connection>,
        request: hyper::Request<Incoming>,
    ) -> hyper::Response<Body> {
        let mut share = self.flow.requests.share();
        let mut answer = self.flow.answers.share();
        let mut caller = Caller::admit(self.clone(), connection.clone(), request.headers());
        if method(&request) == "Telemetry" {
            let serve = once(async |request: tonic::Request<_>| {
                Ok(tonic::Response::new(telemetry::open(caller, request.into_inner())))
            });
            return Box::pin(async { grpc(MAX_REQUEST_BYTES).streaming(serve, request).await })
                .await;
        }
        let is_send = method(&request) == "SendMessage";
        let most = MAX_REQUEST_BYTES + if is_send { self.config.max_body_bytes } else { 0 };
        let (head, body) = request.into_parts();
        // No body is read for a caller that was refused. An empty request stands in for it, so that any
        // refusal goes out in the method's own response.
        let mut bytes = Bytes::from_static(EMPTY_REQUEST);
        let mut overdraft = None;
        if caller.is_ok() {
            match self.flow.read(body, most, stated_size, &mut share).await {
                Ok(read) => (bytes, overdraft) = read,
                Err(unread) => caller = Err(self.refuse(unread)),
            }
        }
        let request = Request::from_parts(head, Full::new(bytes));
        match method(&request) {
            "SendMessage" => Box::pin(unary(caller, request, send::send)).await,
            "AckMessage" => Box::pin(unary(caller, request, receipts::ack)).await,
            "ReceiveMessage" => {
                // A receive takes a memory permit in place of its share of the budget.
                drop((share, overdraft));
                let serve = once(async |request: tonic::Request<_>| {
                    let responses = receive::receive(caller, request.into_inner()).await;
                    answer.set(responses.iter().map(prost::Message::encoded_len).sum());
                    Ok(tonic::Response::new(stream::iter(responses.into_iter().map(Ok))))
                });
                let response =
                    Box::pin(async { grpc(most).server_streaming(serve, request).await });
                let response = response.await;
                let tie = connection.unsent.add(answer);
                response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&tie))))
            }
            _ => Box::pin(dispatch_rare(caller, request)).await,
        }
    }

    fn refuse(&self, unread: Unread) -> Failure {
        match unread {
            Unread::Malformed(_) => Failure::new(code::BAD_REQUEST, unread),
            Unread::TooLarge(_) => Failure::new(code::BODY_TOO_LARGE, unread),
            Unread::OverBudget => self.shared.pushbacks.busy(OVER_BUDGET).into(),
        }
    }
}

/// The size of a request that begins with these bytes: a flag, and the size of the rest.
fn stated_size(start: &[u8]) -> Option<usize> {
    let [_flag, size @ ..] = *start.first_chunk::<5>()?;
    Some(5 + u32::from_be_bytes(size) as usize)
}

fn method<B>(request: &hyper::Request<B>) -> &str {
    request.uri().path().strip_prefix(SERVICE).unwrap_or_default()
}

async fn dispatch_rare(caller: Handled<Caller>, request: Request) -> hyper::Response<Body> {
    match method(&request) {
        "QueryRoute" => unary(caller, request, routes::route).await,
        "QueryAssignment" => unary(caller, request, routes::assignment).await,
        "Heartbeat" => unary(caller, request, connection::heartbeat).await,
        "NotifyClientTermination" => unary(caller, request, connection::terminate).await,
        "RecallMessage" => unary(caller, request, send::recall).await,
        "EndTransaction" => unary(caller, request, transactions::end_transaction).await,
        "ChangeInvisibleDuration" => unary(caller, request, receipts::change).await,
        "ForwardMessageToDeadLetterQueue" => unary(caller, request, receipts::dead_letter).await,
        "SyncLiteSubscription" => {
            unary(caller, request, async |_, ()| Err::<Done, _>(Failure::no_lite_topics())).await
        }
        _ => {
            let cause = "Tminus serves simple and push consumers, and no pull or lite ones";
            tonic::Status::unimplemented(cause).into_http()
        }
    }
}

fn grpc<Asked: prost::Message + Default + 'static, Answered: prost::Message + 'static>(
    most: usize,
) -> Grpc<Codec<Answered, Asked>> {
    Grpc::new(Codec::default()).max_decoding_message_size(most)
}

/// Makes a service of a function that can be called only once, as tonic calls a request's service once.
fn once<Asked, Answering: Future>(
    serve: impl FnOnce(Asked) -> Answering,
) -> tower::util::ServiceFn<impl FnMut(Asked) -> Answering> {
    let mut serve = Some(serve);
    service_fn(move |request| serve.take().expect("it serves one request")(request))
}

async fn unary<Asked, Answered, Answering>(
    caller: Handled<Caller>,
    request: Request,
    handler: impl FnOnce(Caller, Asked) -> Answering,
) -> hyper::Response<Body>
where
    Asked: prost::Message + Default + 'static,
    Answered: Outcome,
    Answering: Future<Output = Handled<Answered>>,
{
    let serve = once(async |request: tonic::Request<Asked>| {
        let handled = async { Box::pin(handler(caller?, request.into_inner())).await };
        let (mut response, status) = match handled.await {
            Ok(response) => (response, Status::ok()),
            Err(Failure(status)) => (Answered::default(), status),
        };
        response.status().get_or_insert(status);
        Ok(tonic::Response::new(response))
    });
    // The request has been read within its limit already.
    grpc(usize::MAX).unary(serve, request).await
}
