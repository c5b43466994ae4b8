//! Receives: asking each shard in turn, and waiting until one has messages.

use std::time::Duration;

use tminus_engine::api::{Delivery, FilterText, RENEWED_MS, Receive};
use tminus_protocol::grpc::*;
use tminus_protocol::message::Message;
use tminus_protocol::sql;
use tokio::time::Instant;

use super::caller::Caller;
use super::failure::{Failure, Handled};
use super::{Frontend, envelope};
use crate::admission::budget::OVER_BUDGET;
use crate::admission::permits::PermitKind;
use crate::runtime::clock;
use crate::service::waiting::Wait;
use crate::shards::namespaces::TopicUse;
use crate::shards::receipts::{self, INVISIBLE_MS, LONGEST_WAIT, MAX_RECEIVED};

/// How long before the caller's deadline a receive stops waiting. Messages that are leased as the caller
/// gives up are hidden for nothing.
const MARGIN: Duration = Duration::from_millis(500);
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn receive(
    caller: Handled<Caller>,
    request: ReceiveRequest,
) -> Vec<ReceiveResponse> {
    let (status, messages) = match async { serve(&mut caller?, request).await }.await {
        Ok(messages) if messages.is_empty() => {
            (Status::new(code::NO_MESSAGE, "no new message"), messages)
        }
        Ok(messages) => (Status::ok(), messages),
        Err(Failure(status)) => (status, Vec::new()),
    };
    let part = ReceiveResponse::default;
    let now = Time::from_ms(clock::wall_ms());
    let mut responses = vec![ReceiveResponse { status: Some(status), ..part() }];
    responses
        .extend(messages.into_iter().map(|it| ReceiveResponse { message: Some(it), ..part() }));
    responses.push(ReceiveResponse { delivery_timestamp: Some(now), ..part() });
    responses
}

async fn serve(caller: &mut Caller, mut request: ReceiveRequest) -> Handled<Vec<Envelope>> {
    caller.note_namespace(request.group.as_ref());
    caller.note_namespace(request.message_queue.as_ref().and_then(|queue| queue.topic.as_ref()));
    let asked = request.long_polling_timeout.map(|it| Duration::from_millis(it.ms().unwrap_or(0)));
    // An SDK that names no wait has added its request timeout to the wait that it wants, to make its deadline.
    let timeout = caller.client.profile.lock().request_timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT);
    let margin = if asked.is_some() { MARGIN } else { timeout.max(MARGIN) };
    let time_limit = caller.time_limit.map(|it| it.saturating_sub(margin));
    let wait = [asked, time_limit].into_iter().flatten().fold(LONGEST_WAIT, Duration::min);
    if caller.frontend.flow.answers.is_pressed() {
        return Err(caller.frontend.shared.pushbacks.busy(OVER_BUDGET).into());
    }
    let _permit = caller.permit(PermitKind::Receive)?;
    let attempt = request.attempt_id.take().filter(|id| (1..=128).contains(&id.len()));
    let receive = parse(caller, request)?;
    if let Some(attempt) = &attempt {
        Box::pin(caller.client.held.take_back(
            &caller.frontend.shared.shards,
            &receive.group_topic,
            attempt,
        ))
        .await;
    }
    let deadline = Instant::now() + wait;
    let received = wait_for(caller, &receive, deadline).await;
    // Nothing must be reserved for a consumer that may not have it.
    if matches!(&received, Err(Failure(status)) if status.code == code::FORBIDDEN) {
        caller.client.interests.lock().forget(&receive.group_topic);
    }
    let Some((shard, deliveries)) = received? else {
        return Ok(Vec::new());
    };
    if receive.renews {
        caller.client.held.hold(&shard, &receive.group_topic, attempt, &deliveries);
    }
    let wrap = |Delivery { receipt, attempt, message: bytes }| {
        let message = Message::decode(&mut &bytes[..])
            .map_err(|cause| Failure::new(code::INTERNAL_SERVER_ERROR, cause))?;
        let mut envelope =
            envelope::wrap(&receive.group_topic.topic, &message, bytes.slice_ref(message.body));
        let system = envelope.system.get_or_insert_default();
        system.receipt_handle = Some(receipts::handle(&shard, receipt));
        system.delivery_attempt = Some(attempt as i32);
        system.invisible_duration = Some(Time::from_ms(receive.invisible_ms));
        Ok(envelope)
    };
    deliveries.into_iter().map(wrap).collect()
}

fn parse(caller: &Caller, request: ReceiveRequest) -> Handled<Receive> {
    let group_topic =
        caller.group_topic(request.group, request.message_queue.unwrap_or_default().topic)?;
    let invisible_ms = match request.invisible_duration.and_then(Time::ms) {
        _ if request.auto_renew => RENEWED_MS,
        Some(ms) if INVISIBLE_MS.contains(&ms) => ms,
        _ => {
            return Err(Failure::new(
                code::ILLEGAL_INVISIBLE_TIME,
                "the invisible time must be from 1 s to 12 h",
            ));
        }
    };
    let count = usize::try_from(request.batch_size).ok().filter(|count| *count > 0);
    let count = count.ok_or_else(|| {
        Failure::new(code::BAD_REQUEST, "a receive must ask for at least one message")
    })?;
    let count = count.min(MAX_RECEIVED);
    let filter = filter_text(request.filter_expression)?;
    Ok(Receive {
        group_topic,
        count,
        invisible_ms,
        renews: request.auto_renew,
        filter,
        starts_at_first: false,
    })
}

pub(super) fn filter_text(filter: Option<FilterExpression>) -> Handled<FilterText> {
    let FilterExpression { kind, expression } = filter.unwrap_or_default();
    if expression.len() > sql::MAX_BYTES {
        return Err(Failure::new(
            code::ILLEGAL_FILTER,
            format!("a filter can have {} bytes", sql::MAX_BYTES),
        ));
    }
    let language = match kind {
        0 | kind::TAG => "TAG",
        kind::SQL => "SQL92",
        other => {
            return Err(Failure::new(
                code::ILLEGAL_FILTER,
                format!("the filter type {other} is unknown"),
            ));
        }
    };
    Ok(FilterText { language: language.to_owned(), expression })
}

/// Receives messages, waiting for some until `deadline`. Also returns the shard that they are from.
async fn wait_for(
    caller: &Caller,
    receive: &Receive,
    deadline: Instant,
) -> Handled<Option<(String, Vec<Delivery>)>> {
    let Frontend { shared, stopping, .. } = &*caller.frontend;
    caller.check_namespace(&receive.group_topic.topic, TopicUse::Other).await?;
    if caller.client.interests.lock().note(receive)? {
        caller.client.announce(&caller.frontend).await;
    }
    let wait = Wait { until: deadline, stopping, asks_other_shards: shared.shards.are_several() };
    let ask = || async {
        // The caller may have lost a right while it waited.
        caller.check_group_topic(&receive.group_topic)?;
        if !caller.check_namespace(&receive.group_topic.topic, TopicUse::Other).await? {
            return Ok(Default::default());
        }
        Ok(shared.shards.receive(receive, || caller.frontend.flow.turn_to_read()).await?)
    };
    shared.receives.wait(&shared.engine, receive, wait, ask).await
}
