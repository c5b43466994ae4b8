//! What producers ask besides sends: ending a transaction, and replying to a request.

use tminus_engine::api::{Action, LeaderCall, Refusal, Target, TimerOp};
use tminus_protocol::Command;
use tminus_protocol::codes::{request, response};
use tminus_protocol::message::{TRANSACTION_COMMITTED, TRANSACTION_FLAGS};
use tminus_protocol::names::HALF_TOPIC;
use tminus_protocol::pending::UNKNOWN_ID;
use tminus_protocol::properties::{self, PUSH_REPLY_TIME, REPLY_TO_CLIENT};
use tracing::warn;

use super::client::Client;
use super::send::{SHORT_NAMES, sent};
use super::{Failure, Frontend, Response, illegal, now_ms, pending};

pub(super) async fn end_transaction(frontend: &Frontend, request: &Command) -> Response {
    let action = match request.fields.required("commitOrRollback")? {
        0 => return Ok(Command::success()),
        TRANSACTION_COMMITTED => Action::Commit,
        TRANSACTION_FLAGS => Action::Cancel,
        other => {
            return Err(
                Refusal::Invalid(format!("{other} is neither a commit nor a rollback")).into()
            );
        }
    };
    let id = request.fields.required("commitLogOffset")?;
    let target = Target::Id { id, unique_key: request.fields.optional("msgId")? };
    let timer_op = TimerOp { topic: HALF_TOPIC.to_owned(), target, action };
    let ended = pending::outcome(
        frontend.engine.call(LeaderCall::TimerOp, timer_op).await?,
        action,
        UNKNOWN_ID,
    );
    // Clients end a transaction one-way, so a late outcome is logged. If an outcome was not stored, a check
    // will ask for it again.
    if let Err(Failure::Refused { code: response::ILLEGAL_OPERATION, remark }) = &ended {
        warn!(id, ?action, "a transaction's outcome came too late: it is {remark}");
    }
    ended.map(|_| Command::success())
}

/// Hands a reply to the client that made the request. The reply is not stored: nobody would consume it, and
/// unread messages hold disk space.
pub(super) async fn reply(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let field = |(short, long)| request.fields.get(short).or_else(|| request.fields.get(long));
    let mut text = field(("i", "properties")).unwrap_or_default().to_owned();
    let requester = properties::get(&text, REPLY_TO_CLIENT).map(str::to_owned);
    let requester = requester
        .ok_or_else(|| illegal(format!("a reply needs the property {REPLY_TO_CLIENT}")))?;
    if request.body.len() > frontend.config.max_body_bytes || text.len() > properties::MAX_BYTES {
        return Err(illegal("a reply is larger than a message may be"));
    }
    let now_ms = now_ms();
    properties::set(&mut text, PUSH_REPLY_TIME, now_ms);
    let mut push = Command::request(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
        .field("properties", text)
        .field("bornHost", client.address)
        .field("storeHost", client.store_host)
        .field("storeTimestamp", now_ms)
        .body(request.body.clone());
    for names in SHORT_NAMES {
        push.fields.push(names.1, field(names).unwrap_or("0"));
    }
    let location = frontend.engine.call(LeaderCall::LocateProducer, requester.clone()).await?;
    match frontend.ask_client(location, &push, &format!("the requester {requester:?}")).await? {
        Command { code: response::SUCCESS, .. } => Ok(sent(0, 0, 0)),
        Command { remark, .. } => Err(Failure::new(
            response::SYSTEM_ERROR,
            format!("the requester {requester:?} refused the reply: {remark}"),
        )),
    }
}
