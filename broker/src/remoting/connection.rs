//! One connection: reads requests, runs them side by side, and writes answers as they come.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use rustix::io::ioctl_fionread;
use rustix::net::sockopt::set_socket_linger;
use tminus_engine::api::Session;
use tminus_engine::api::SessionCall;
use tminus_protocol::codes::{request, response};
use tminus_protocol::{Command, MAX_FRAME_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::client::{Client, Outbox};
use super::pressure::Pressure;
use super::{Failure, Frontend, send};
use crate::admission::permits::{MemoryPermit, PermitKind};
use crate::admission::pushbacks::Pushback;
use crate::tls::{Stream, socket_of};

pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// How long outstanding requests get once no more will be read.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
/// Once the replica has stopped serving, a connection is reset when it has been quiet for this
/// long, so that no request falls between its last answer and its end.
const QUIET: Duration = Duration::from_millis(30);
/// How many `QUIET` waits a stopping connection gets. A client that does not heed GO_AWAY may never be quiet,
/// so after this many it is reset together with an answer, before it can send again. If it always has more
/// outstanding, reading stops after twice as many. The waits are counted, not timed, because a busy node can
/// hold the broker still.
const NOTICE_WAITS: u32 = 10;
const LINGER: Duration = Duration::from_millis(200);
/// Reading pauses while the unanswered requests, or the unwritten answers, weigh this much.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const UNWRITTEN_BYTES: usize = 1 << 20;
/// Answers share a write up to this size, so that a consumer works on one while the next is made.
const WRITE_BYTES: usize = 16 << 10;
/// What a request weighs besides its frame.
const REQUEST_BYTES: usize = 512;
const HEADER_BYTES: usize = 64 << 10;
const READ_BYTES: std::ops::Range<usize> = 2 << 10..64 << 10;
const SIP_BYTES: usize = 4 << 10;

pub(super) async fn serve(
    frontend: &Arc<Frontend>,
    client: &Arc<Client>,
    stream: Stream,
    mut outbox: Outbox,
) {
    // If this process dies, its clients get a reset. Java 4.9 does not notice a plain close, and
    // would wait 30 s for its held pulls.
    let _ = set_socket_linger(socket_of(&stream), Some(Duration::ZERO));
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut input = BytesMut::new();
    let mut read_bytes = READ_BYTES.start;
    let mut output = Vec::new();
    let mut written = 0;
    let mut in_flight = FuturesUnordered::new();
    let mut in_flight_bytes = 0;
    let mut is_reading = true;
    let mut last_heard = Instant::now();
    let deadline = sleep(IDLE_LIMIT);
    let stopping = frontend.stopping.cancelled();
    let mut quiet_waits = None::<u32>;
    let mut last_written = Instant::now();
    let mut is_stalled = false;
    // `unanswered` leaves out the pulls and pops that have memory permits.
    let mut pressure = Pressure::new(frontend);
    let mut unanswered = 0;
    let look = sleep(Duration::ZERO);
    tokio::pin!(deadline, stopping, look);

    while is_reading || !in_flight.is_empty() || !output.is_empty() {
        if pressure.weigh(unanswered, input.len(), output.len()) {
            frontend.shared.pushbacks.count(Pushback::Memory);
            look.as_mut().reset(pressure.next_look());
        }
        let most_bytes = if pressure.requests.must_sip() { SIP_BYTES } else { usize::MAX };
        let has_room =
            output.is_empty() || (output.len() < UNWRITTEN_BYTES && !frontend.answers.is_pressed());
        let is_open = is_reading && has_room && in_flight_bytes < IN_FLIGHT_BYTES;
        let mut has_ended = false;
        let mut may_reset = false;
        let was_written = output.is_empty();
        tokio::select! {
            biased;
            result = write_or_flush(&mut writer, &output[written..]), if !output.is_empty() => {
                // A client that has gone may have left commits and one-way sends, which are still read.
                let count = result.unwrap_or(output.len() - written);
                written += count;
                last_written = Instant::now();
                if count == 0 {
                    output = Vec::new();
                    written = 0;
                    may_reset = in_flight.is_empty() && quiet_waits >= Some(NOTICE_WAITS);
                }
            }
            Some(first) = in_flight.next(), if has_room => {
                // All the answers that are ready share one write.
                let mut next: Option<(Charge, Option<Command>)> = Some(first);
                while let Some((charge, response)) = next {
                    in_flight_bytes -= charge.own;
                    unanswered -= charge.shared;
                    response.inspect(|response| response.encode(&mut output));
                    next = (output.len() < WRITE_BYTES).then(|| in_flight.next().now_or_never()).flatten().flatten();
                }
            }
            Some((request, _room)) = outbox.recv(), if has_room => request.encode(&mut output),
            () = &mut stopping, if is_reading && quiet_waits.is_none() => {
                client.leaving.cancel();
                quiet_waits = Some(0);
                deadline.as_mut().reset(Instant::now() + QUIET);
            }
            () = &mut deadline => {
                if pressure.is_paused() {
                    last_heard = Instant::now();
                }
                match quiet_waits {
                    _ if !is_reading || last_heard.elapsed() >= IDLE_LIMIT => break,
                    None => deadline.as_mut().reset(last_heard + IDLE_LIMIT),
                    Some(waits) if waits == 2 * NOTICE_WAITS => has_ended = true,
                    Some(waits) => {
                        may_reset = in_flight.is_empty() && output.is_empty() && last_written.elapsed() >= QUIET;
                        quiet_waits = Some(waits + 1);
                        deadline.as_mut().reset(Instant::now() + QUIET);
                    }
                }
            }
            result = read(&mut reader, &mut input, read_bytes, most_bytes), if is_open && !pressure.is_paused() => {
                let count = result.unwrap_or(0);
                has_ended = count == 0;
                last_heard = Instant::now();
                // A busy connection earns a large buffer.
                read_bytes = (count * 2).clamp(READ_BYTES.start, READ_BYTES.end);
                loop {
                    let before = input.len();
                    let decoded = Command::decode(&mut input);
                    if input.len() < before {
                        pressure.requests.end_request();
                    }
                    match decoded {
                        Ok(Some(response)) if response.is_response() => client.deliver_response(response),
                        Ok(Some(request)) => {
                            // A pull or a pop takes its permit now: it may wait unserved while its client reads nothing.
                            let kind = permit_kind(&request);
                            let permit = kind.and_then(|kind| frontend.shared.permits.take(kind));
                            let charge = Charge::of(before - input.len(), kind, permit.is_some());
                            in_flight_bytes += charge.own;
                            unanswered += charge.shared;
                            in_flight.push(respond(frontend, client, request, charge, permit));
                            // The remaining input is copied, or it would keep a large frame's memory alive.
                            if charge.own > READ_BYTES.end {
                                input = BytesMut::from(&input[..]);
                            }
                        }
                        Ok(None) => break,
                        Err(cause) => {
                            warn!(client = %client.address, "closing a connection: {cause}");
                            has_ended = true;
                            break;
                        }
                    }
                }
            }
            // The check for a stall comes last, so that bytes which waited while the broker stood
            // still count for the client.
            () = &mut look, if pressure.is_paused() || !input.is_empty() || !output.is_empty() => {
                let read_progress = (!input.is_empty() && is_open).then_some(last_heard.max(last_written));
                if let Some(cause) = pressure.stall(read_progress, (!output.is_empty()).then_some(last_written)) {
                    warn!(client = %client.address, "closing a connection: {cause}");
                    frontend.shared.pushbacks.count(Pushback::Stall);
                    is_stalled = true;
                    break;
                }
                look.as_mut().reset(pressure.next_look());
            }
        }
        if may_reset && input.is_empty() {
            // Only the kernel knows of a request that came while this thread was not running.
            let stream = reader.unsplit(writer);
            let unread_bytes = ioctl_fionread(socket_of(&stream)).unwrap_or(0);
            (reader, writer) = tokio::io::split(stream);
            if unread_bytes == 0 {
                break;
            }
        }
        if was_written && !output.is_empty() {
            last_written = Instant::now();
        }
        if has_ended {
            is_reading = false;
            deadline.as_mut().reset(Instant::now() + DRAIN_LIMIT);
            outbox.close();
            client.leaving.cancel();
            leave_groups(frontend, client);
        }
    }
    leave_groups(frontend, client);
    client.hang_up();
    // Only a reset tells Java 4.9 that a request which crossed the close will never be answered.
    if frontend.stopping.is_cancelled() || is_stalled {
        return;
    }
    // The rest of the input is read and dropped, since closing over unread requests would reset the connection.
    let mut stream = reader.unsplit(writer);
    let _ = set_socket_linger(socket_of(&stream), None);
    let _ = timeout(LINGER, stream.shutdown()).await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

/// The memory permit that a request needs in order to wait for messages.
fn permit_kind(request: &Command) -> Option<PermitKind> {
    match request.code {
        request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => Some(PermitKind::Pull),
        request::POP_MESSAGE => Some(PermitKind::Receive),
        _ => None,
    }
}

/// What a request counts as against its connection's limit, and against the broker's.
#[derive(Clone, Copy)]
struct Charge {
    own: usize,
    shared: usize,
}

impl Charge {
    fn of(frame_bytes: usize, kind: Option<PermitKind>, has_permit: bool) -> Self {
        let own = REQUEST_BYTES + frame_bytes;
        let shared = match kind {
            _ if has_permit && frame_bytes < READ_BYTES.start => 0,
            Some(kind) if !has_permit => kind.bytes() + frame_bytes,
            _ => own,
        };
        Self { own, shared }
    }
}

/// Reads up to `most` bytes into `input`. The buffer is freed while the connection waits for its next request.
async fn read(
    reader: &mut ReadHalf<Stream>,
    input: &mut BytesMut,
    wanted: usize,
    most: usize,
) -> io::Result<usize> {
    poll_fn(|cx| {
        input.reserve(wanted.min(most));
        let poll = pin!(reader.read_buf(&mut input.limit(most))).poll(cx);
        if poll.is_pending() && input.is_empty() {
            *input = BytesMut::new();
        }
        poll
    })
    .await
}

/// Writes some of `bytes`. If there are none, flushes and returns zero, since TLS can still
/// hold what it has taken.
async fn write_or_flush(writer: &mut WriteHalf<Stream>, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}

/// Takes a client out of its groups. When it is the broker that stops, its clients keep their places.
fn leave_groups(frontend: &Frontend, client: &Client) {
    if client.origin().is_some() && !frontend.stopping.is_cancelled() {
        drop(frontend.engine.call(SessionCall::Disconnect, client.id()));
    }
}

async fn respond(
    frontend: &Arc<Frontend>,
    client: &Arc<Client>,
    request: Command,
    charge: Charge,
    permit: Option<MemoryPermit>,
) -> (Charge, Option<Command>) {
    let encoding = request.encoding;
    let opaque = request.opaque;
    let is_one_way = request.is_one_way();
    let is_one_way_send = is_one_way && send::is_send(&request);
    let response = match frontend.dispatch(client, request, permit.is_some()).await {
        // A client drops the connection that brings it a larger frame.
        Ok(response) if response.body.len() > MAX_FRAME_BYTES - HEADER_BYTES => {
            Command::response(response::SYSTEM_ERROR)
                .remark("the answer is larger than the 16 MiB that a client takes")
        }
        Ok(response) => response,
        Err(Failure::Refused { code, remark }) => {
            let remark = shortened(remark);
            if is_one_way_send {
                frontend.refused_sends.log(client.address, &remark);
            }
            Command::response(code).remark(remark)
        }
        Err(Failure::Unanswered) => return (charge, None),
    };
    (charge, (!is_one_way).then_some(Command { encoding, opaque, ..response }))
}

/// Shortens a remark, which may quote the request and must not outgrow a frame.
fn shortened(mut remark: String) -> String {
    remark.truncate(remark.floor_char_boundary(2048));
    remark
}
