//! The requests whose failure can make a client skip messages, and how each client must be answered.
//!
//! | Client | A failed offset query | A failed send-back |
//! |---|---|---|
//! | Java 5.3.3 and later | Asks again | Keeps the message |
//! | Older Java, and Go | Takes an error for "no offset", but asks again after silence | Go takes any answer for success |
//! | C++ | Takes an error or silence for "no offset" | Commits past the message |
//!
//! A client with no offset asks where the queue ends, and commits that.

use std::sync::Arc;
use std::time::Duration;

use tminus_protocol::codes::{request, response, version};
use tminus_protocol::{Command, Language};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::client::Client;
use super::{Failure, Frontend, Response};

/// How long an offset query is tried. Clients wait 5 s. The C++ one then reconnects, and its new connection
/// would not know of the failure.
const QUERY_LIMIT: Duration = Duration::from_secs(4);
/// How long the C++ client is kept waiting for a send-back. After 3 s it would close its connection.
const SEND_BACK_WAIT: Duration = Duration::from_millis(2500);
/// How long a send-back of the C++ client is tried, whether or not the client is still there.
const SEND_BACK_LIMIT: Duration = Duration::from_secs(600);
pub(super) const MAX_KEPT_SEND_BACKS: usize = 4096;
/// The largest send-back that is kept. A real one is a few names and numbers.
const MAX_KEPT_BYTES: usize = 2048;
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

pub(super) fn is_at_stake(request: &Command) -> bool {
    use request::*;
    matches!(
        request.code,
        QUERY_CONSUMER_OFFSET
            | GET_MAX_OFFSET
            | SEARCH_OFFSET_BY_TIMESTAMP
            | CONSUMER_SEND_MSG_BACK
    )
}

pub(super) async fn serve(
    frontend: &Arc<Frontend>,
    client: &Arc<Client>,
    request: Command,
) -> Response {
    match request.code {
        request::QUERY_CONSUMER_OFFSET => query_offset(frontend, client, request).await,
        request::CONSUMER_SEND_MSG_BACK => send_back(frontend, client, request).await,
        _ => find_start(frontend, client, request).await,
    }
}

/// Serves a request by which a client that has no offset finds where to start.
async fn find_start(frontend: &Frontend, client: &Arc<Client>, request: Command) -> Response {
    let follows_failure = client.failed_queries.contains(&request);
    let response = frontend.serve_request(client, request, false).await?;
    if follows_failure {
        let remark = "the query of the group's offset in this queue has failed, and starting elsewhere would skip messages; ask for that offset again";
        return Err(Failure::new(response::SERVICE_NOT_AVAILABLE, remark));
    }
    Ok(response)
}

async fn query_offset(frontend: &Frontend, client: &Arc<Client>, request: Command) -> Response {
    let tries = timeout(QUERY_LIMIT, keep_trying(frontend, client, &request, QUERY_LIMIT));
    let response = frontend.stopping.run_until_cancelled(tries).await.and_then(Result::ok);
    let response = response.unwrap_or_else(|| {
        let remark = "the group's offset cannot be read just now, because no leader has answered";
        Err(Failure::new(response::SERVICE_NOT_AVAILABLE, remark))
    });
    let has_failed =
        !matches!(response, Ok(_) | Err(Failure::Refused { code: response::QUERY_NOT_FOUND, .. }));
    client.failed_queries.set(&request, has_failed);
    let needs_silence =
        request.version < version::KNOWS_FAILED_QUERY && request.language != Language::CPP;
    if has_failed && needs_silence { Err(Failure::Unanswered) } else { response }
}

async fn send_back(frontend: &Arc<Frontend>, client: &Arc<Client>, request: Command) -> Response {
    if request.language == Language::CPP {
        return keep_send_back(frontend, client, request).await;
    }
    let needs_silence = request.version <= version::GO_CLIENT;
    match frontend.serve_request(client, request, false).await {
        Err(Failure::Refused { remark, .. }) if needs_silence => {
            warn!(client = %client.address, "leaving a failed message with its consumer: {remark:?}");
            Err(Failure::Unanswered)
        }
        response => response,
    }
}

/// Stores a send-back in a task of its own, which outlives the connection.
async fn keep_send_back(
    frontend: &Arc<Frontend>,
    client: &Arc<Client>,
    mut request: Command,
) -> Response {
    let bytes: usize = request.fields.iter().map(|(key, value)| 16 + key.len() + value.len()).sum();
    let is_small = request.body.is_empty() && bytes <= MAX_KEPT_BYTES;
    let room = frontend.kept_send_backs.clone().try_acquire_owned().ok().filter(|_| is_small);
    let limit = if room.is_some() { SEND_BACK_LIMIT } else { Duration::ZERO };
    if is_small {
        // Even an empty body can hold on to its connection's buffer.
        request.body = Default::default();
    }
    let (frontend, client) = (frontend.clone(), client.clone());
    let tries = async move {
        let response = keep_trying(&frontend, &client, &request, limit).await;
        if let Err(Failure::Refused { remark, .. }) = &response {
            let group = request.fields.get("group").filter(|_| is_small);
            let offset = request.fields.required::<u64>("offset").ok();
            warn!(client = %client.address, group, offset, "a failed message may get no retry: {remark:?}");
        }
        response
    };
    let Some(room) = room else { return tries.await };
    let task = tokio::spawn(async move { (tries.await, room).0 });
    timeout(SEND_BACK_WAIT, task).await.ok().and_then(Result::ok).unwrap_or_else(|| {
        let remark = "the retry is not stored yet, and the broker keeps trying";
        Err(Failure::new(response::SERVICE_NOT_AVAILABLE, remark))
    })
}

/// Serves a request again and again, until its failure is one that waiting cannot mend or `limit` has passed.
async fn keep_trying(
    frontend: &Frontend,
    client: &Arc<Client>,
    request: &Command,
    limit: Duration,
) -> Response {
    let began = Instant::now();
    loop {
        match frontend.serve_request(client, request.clone(), false).await {
            Err(Failure::Refused {
                code: response::SERVICE_NOT_AVAILABLE | response::SYSTEM_BUSY,
                ..
            }) if began.elapsed() < limit => {}
            response => return response,
        }
        sleep((began.elapsed() / 32).clamp(PAUSES[0], PAUSES[1])).await;
    }
}
