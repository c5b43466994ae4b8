//! Pulls: parsing one, having the engine hold it, and reading its messages within the budget for answers.

use std::time::Duration;

use tminus_engine::api::Session;
use tminus_engine::api::{
    Answer, Fetched, Filter, Found, LeaderCall, OffsetCommit, Pull, Pulled, ReadCall, Refusal,
    Selection,
};
use tminus_protocol::Command;
use tminus_protocol::codes::{pull_flag, response};
use tminus_protocol::message::set_store_host;
use tminus_protocol::names::SCHEDULE_TOPIC;
use tokio::time::timeout;

use super::client::Client;
use super::{Failure, Frontend, Response, auth, go_away, heeds_go_away, queue_of};
use crate::admission::budget::{OVER_BUDGET, SMALL_BYTES};
use crate::admission::permits::NO_PERMIT;
use crate::runtime::handle::Handle;

/// How often a pull looks whether its group's members have come to agree on their filter.
const DISAGREEMENT_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn pull(
    frontend: &Frontend,
    client: &Client,
    request: Command,
    has_permit: bool,
) -> Response {
    let heeds_go_away = heeds_go_away(&request);
    let mut pull = parse(client, &request)?;
    let lacks_permit = !pull.hold.is_zero() && !has_permit;
    if lacks_permit {
        pull.hold = Duration::ZERO;
    }
    let asked = pull.offset;
    let hold = pull.hold;
    let mut pulled = frontend.engine.call(ReadCall::Pull, pull).await;
    while let Ok(Pulled { found: Found::Reset, .. }) = pulled {
        pulled = Box::pin(follow_reset(&frontend.engine, parse(client, &request)?)).await;
    }
    // A stopping replica answers with an error. After any ordinary answer the client pulls again at once,
    // and an older client whose pull meets the closing of its connection waits 30 s. After an error it
    // pauses, and then reconnects.
    if frontend.stopping.is_cancelled() || matches!(pulled, Err(Refusal::Closing)) {
        // The engine can be a moment ahead of the listeners.
        let _ = timeout(Duration::from_millis(100), frontend.stopping.cancelled()).await;
        return Err(if heeds_go_away { go_away() } else { Refusal::Closing.into() });
    }
    let Pulled { bounds, found } = pulled?;
    let (response, next_offset) = match found {
        Found::Messages(fetch) => {
            // The user may have lost the right while the pull was held.
            if frontend.shared.users.is_some() {
                Box::pin(auth::check(frontend, client, &request)).await?;
            }
            let _permit =
                if fetch.is_quick() { None } else { client.disk_reads.acquire().await.ok() };
            let mut fetch = frontend.engine.size_up(fetch).await?;
            // The share is taken before the read, since what is read for a client that does not
            // listen stays in memory.
            let mut share = frontend.answers.share();
            if !share.try_set(fetch.expected_bytes()) {
                fetch.shrink_to(SMALL_BYTES);
                if !share.try_set(fetch.expected_bytes()) {
                    return Err(frontend.shared.pushbacks.busy(OVER_BUDGET).into());
                }
            }
            match frontend.engine.fetch(fetch).await? {
                // The next message is for another member. The client would ask again at once, so the answer waits.
                Fetched { messages, next_offset }
                    if messages.is_empty() && next_offset == asked =>
                {
                    drop((share, _permit));
                    if lacks_permit {
                        return Err(frontend.shared.pushbacks.busy(NO_PERMIT).into());
                    }
                    let _ =
                        timeout(hold.min(DISAGREEMENT_PAUSE), frontend.stopping.cancelled()).await;
                    (Command::response(response::PULL_NOT_FOUND), next_offset)
                }
                Fetched { messages, next_offset } if messages.is_empty() => {
                    (Command::response(response::PULL_RETRY_IMMEDIATELY), next_offset)
                }
                Fetched { mut messages, next_offset } => {
                    set_store_host(&mut messages, client.store_host);
                    (Command::success().remark("FOUND").body(messages), next_offset)
                }
            }
        }
        // The pull could not be held. If told that there is nothing, its client would ask again at once.
        Found::NothingBefore(offset) if offset == asked && lacks_permit => {
            return Err(frontend.shared.pushbacks.busy(NO_PERMIT).into());
        }
        Found::NothingBefore(offset) if offset == asked => {
            (Command::response(response::PULL_NOT_FOUND), offset)
        }
        Found::NothingBefore(offset) => {
            (Command::response(response::PULL_RETRY_IMMEDIATELY), offset)
        }
        Found::Reset => unreachable!("it was followed"),
        Found::Moved(offset) => (Command::response(response::PULL_OFFSET_MOVED), offset),
    };
    Ok(response
        .field("nextBeginOffset", next_offset)
        .field("minOffset", bounds.start)
        .field("maxOffset", bounds.end)
        .field("suggestWhichBrokerId", 0))
}

async fn follow_reset(engine: &Handle, pull: Pull) -> Answer<Pulled> {
    let group = pull.group.clone();
    let queue = pull.queue.clone();
    engine
        .call(LeaderCall::EndReset, OffsetCommit { group, queue, offset: pull.offset, wait: true })
        .await?;
    // The call is a read barrier: a follower answers it only once it has applied the reset's end too.
    engine.call(ReadCall::Bounds, pull.queue.clone()).await?;
    engine.call(ReadCall::Pull, pull).await
}

fn parse(client: &Client, request: &Command) -> Result<Pull, Failure> {
    let fields = &request.fields;
    if fields.get("liteTopic").is_some_and(|topic| !topic.is_empty()) {
        return Err(Failure::new(response::INVALID_PARAMETER, "lite topics are not supported"));
    }
    if fields.get("topic") == Some(SCHEDULE_TOPIC) {
        let remark = format!(
            "{SCHEDULE_TOPIC} only counts pending messages; `tminus pending list` shows them"
        );
        return Err(Failure::new(response::NO_PERMISSION, remark));
    }
    let flags: i32 = fields.optional("sysFlag")?.unwrap_or(0);
    let flagged =
        |flag, key| if flags & flag == 0 { Ok(None) } else { fields.optional::<i64>(key) };
    let selection = if flags & pull_flag::SUBSCRIPTION == 0 {
        Selection::Subscribed { version: fields.optional("subVersion")?.unwrap_or(0) }
    } else {
        let [language, expression] =
            ["expressionType", "subscription"].map(|key| fields.get(key).unwrap_or_default());
        Selection::Given(Filter::parse(language, expression)?)
    };
    let max_bytes = fields.optional::<i64>("maxMsgBytes")?.filter(|bytes| *bytes > 0);
    Ok(Pull {
        session: client.id(),
        group: fields.required("consumerGroup")?,
        queue: queue_of(request)?,
        offset: fields.required("queueOffset")?,
        max_messages: fields.required("maxMsgNums")?,
        max_bytes: max_bytes.map_or(usize::MAX, |bytes| bytes as usize),
        commit: flagged(pull_flag::COMMIT, "commitOffset")?
            .and_then(|offset| offset.try_into().ok()),
        hold: Duration::from_millis(
            flagged(pull_flag::HOLD, "suspendTimeoutMillis")?.unwrap_or(0).max(0) as u64,
        ),
        selection,
    })
}
