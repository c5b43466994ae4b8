//! Requests about delayed messages: the stock client's recall, and Tminus's own.

use tminus_engine::api::{Action, Delay, Refusal, Target, TimerOp, TimerOpResult};
use tminus_protocol::bodies::to_json;
use tminus_protocol::codes::response;
use tminus_protocol::recall::RecallHandle;
use tminus_protocol::{Command, pending};
use tminus_store::metadata::Shift;

use super::client::Client;
use super::{Failure, Frontend, Response};
use crate::service::pending::{Page, show_remembered};
use crate::service::send_options::target;

const DEFAULT_PAGE: usize = 100;

pub(super) async fn recall(frontend: &Frontend, request: &Command) -> Response {
    let illegal = |remark: String| Failure::new(response::ILLEGAL_OPERATION, remark);
    let handle = request.fields.text("recallHandle")?.parse::<RecallHandle>();
    let handle = handle.map_err(|cause| illegal(cause.to_string()))?;
    let RecallHandle { topic, broker_name, .. } = &handle;
    if topic != request.fields.text("topic")? {
        return Err(illegal(format!("the recall handle is for the topic {topic:?}")));
    }
    let shards = &frontend.shared.shards;
    let result = Box::pin(shards.recall(&handle)).await?;
    // The handle of a shard that has been removed is good, since its messages have moved.
    if result == TimerOpResult::Unknown && !shards.names().contains(broker_name) {
        return Err(illegal(format!("the recall handle is for the broker {broker_name:?}")));
    }
    if result != TimerOpResult::Unknown {
        Box::pin(shards.recall_twins(&handle)).await.map_err(|cause| {
            Refusal::Unavailable(format!(
                "a retry of the send may still be pending, so recall it again: {cause}"
            ))
        })?;
    }
    outcome(result, Action::Cancel, pending::UNKNOWN_ID)?;
    Ok(Command::success().field("msgId", handle.unique_key))
}

pub(super) async fn change(frontend: &Frontend, request: &Command) -> Response {
    let pending::Change { target: pending::Target { topic, by }, action, .. } =
        serde_json::from_slice(&request.body)?;
    let action = match action {
        pending::Action::Cancel => Action::Cancel,
        pending::Action::RescheduleToLevel(0) => {
            return Err(Refusal::Invalid("levels count from 1".to_owned()).into());
        }
        pending::Action::RescheduleToLevel(level) => Action::Reschedule(Delay::Level(level)),
        pending::Action::RescheduleAfterMs(delay_ms) => {
            Action::Reschedule(Delay::AfterMs(delay_ms))
        }
        pending::Action::RescheduleAtMs(due_ms) => Action::Reschedule(Delay::AtMs(due_ms)),
        pending::Action::RescheduleBy { ms, token } => Action::Shift(Shift { by_ms: ms, token }),
    };
    let (_, changed) = apply(frontend, TimerOp { topic, target: target(&by)?, action }).await?;
    Ok(Command::success().body(to_json(&changed)))
}

/// Carries out a timer operation on whichever shards have its target's messages.
pub(super) async fn apply(
    frontend: &Frontend,
    timer_op: TimerOp,
) -> Result<(u64, pending::Changed), Failure> {
    let action = timer_op.action;
    let unknown = timer_op.target.unknown();
    outcome(Box::pin(frontend.shared.shards.timer_op(timer_op)).await?, action, unknown)
}

/// Turns a timer operation's result into an answer, which is a success only if the message is as the caller
/// asked. Also returns the id of one such message. `unknown` is the remark if there is none.
pub(super) fn outcome(
    changed: TimerOpResult,
    action: Action,
    unknown: &str,
) -> Result<(u64, pending::Changed), Failure> {
    // The failures below have codes that no client retries.
    match (changed, changed.too_late(action)) {
        (_, Some(why)) => Err(Failure::new(response::ILLEGAL_OPERATION, why)),
        (TimerOpResult::Applied { count, id, due_ms, continues }, _) => {
            Ok((id, pending::Changed { count, due_ms, continues }))
        }
        (TimerOpResult::AlreadySettled { id, .. }, _) => {
            Ok((id, pending::Changed { count: 0, due_ms: None, continues: false }))
        }
        (TimerOpResult::Unknown, _) => Err(Failure::new(response::QUERY_NOT_FOUND, unknown)),
    }
}

pub(super) async fn find(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let pending::Target { topic, by } = serde_json::from_slice(&request.body)?;
    let _permit = client.disk_reads.acquire().await;
    let engine = &frontend.engine;
    let target = target(&by)?;
    let mut page =
        show_page(client, &topic, engine.find_delayed(topic.clone(), target.clone()).await?);
    match target {
        Target::Key(key) => {
            let retries = engine.find_retries(&topic, key).await?.into_iter();
            page.messages
                .splice(..0, retries.map(|(topic, retry)| retry.show(&topic, client.store_host)));
        }
        Target::Name(name) => {
            // A named message that has just moved here is shown before its slot has followed.
            let has_name = engine.has_name(&name, frontend.shared.shards.is_first()).await?;
            page.messages.retain(|it| has_name || it.state == pending::State::Pending);
            if has_name && page.messages.is_empty() {
                let outcome = engine.remembered(topic.clone(), name.clone()).await?;
                page.messages.extend(outcome.map(|outcome| show_remembered(&topic, outcome)));
            }
            page.messages.iter_mut().for_each(|message| message.name = Some(name.clone()));
        }
        Target::Id { .. } | Target::Sent { .. } => {}
    }
    Ok(Command::success().body(to_json(&page)))
}

pub(super) async fn list(frontend: &Frontend, client: &Client, request: &Command) -> Response {
    let pending::List { topic, from_ms, until_ms, limit, page } =
        serde_json::from_slice(&request.body)?;
    let start = page_start(page.as_deref())?;
    let _permit = client.disk_reads.acquire().await;
    let due_ms = from_ms..until_ms.unwrap_or(u64::MAX);
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    let page = frontend.engine.list_pending(topic.clone(), due_ms, start, limit).await?;
    Ok(Command::success().body(to_json(&show_page(client, &topic, page))))
}

/// The due time and id at which a page begins, given the token that the page before it had.
pub(super) fn page_start(page: Option<&str>) -> Result<(u64, u64), Refusal> {
    let parse = |page: &str| {
        page.split_once('-').and_then(|(due_ms, id)| due_ms.parse().ok().zip(id.parse().ok()))
    };
    let start = page.map_or(Some((0, 0)), parse);
    start.ok_or_else(|| Refusal::Invalid("the page is not one that a listing gave".to_owned()))
}

pub(super) async fn count(frontend: &Frontend, client: &Client) -> Response {
    let _permit = client.disk_reads.acquire().await;
    Ok(Command::success().body(to_json(&frontend.engine.count_pending().await?)))
}

fn show_page(client: &Client, topic: &str, page: Page) -> pending::Page {
    pending::Page {
        messages: page.messages.into_iter().map(|it| it.show(topic, client.store_host)).collect(),
        next: page.next.map(|(due_ms, id)| format!("{due_ms}-{id}")),
    }
}
