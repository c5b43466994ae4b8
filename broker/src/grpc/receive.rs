//! Receives: asking each shard in turn, and waiting until one has messages.

use std::sync::Arc;
use std::time::Duration;

use tminus_engine::api::{Delivery, FilterText, GroupTopic, Receive, SessionCall};
use tminus_protocol::grpc::*;
use tminus_protocol::message::Message;
use tminus_protocol::sql;
use tokio::time::{Instant, sleep_until};

use super::caller::Caller;
use super::connection::RENEWED_MS;
use super::failure::{Failure, Handled};
use super::receipts::{self, MAX_INVISIBLE_MS};
use super::{Frontend, envelope};
use crate::admission::budget::OVER_BUDGET;
use crate::admission::permits::PermitKind;
use crate::runtime::clock;

pub(super) const MAX_MESSAGES: usize = 32;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long before the caller's deadline a receive stops waiting. Messages that are leased as the caller
/// gives up are hidden for nothing.
const MARGIN: Duration = Duration::from_millis(500);
/// How often a waiting receive asks again. No wakeup comes for a lease that another replica's client lets run
/// out, nor for another shard's messages.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const LOOK_AT_OTHER_SHARDS: Duration = Duration::from_millis(50);
/// The shortest invisible time. Apache wants 10 s. Anything shorter than this would be over before the
/// message could be acknowledged.
const MIN_INVISIBLE_MS: u64 = 1000;

pub(super) async fn receive(
    caller: Handled<Caller>,
    request: ReceiveRequest,
) -> Vec<ReceiveResponse> {
    let (status, messages) = match async { serve(&caller?, request).await }.await {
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

async fn serve(caller: &Caller, mut request: ReceiveRequest) -> Handled<Vec<Envelope>> {
    let asked = request.long_polling_timeout.map(|it| Duration::from_millis(it.ms().unwrap_or(0)));
    let time_limit = caller.time_limit.map(|it| it.saturating_sub(MARGIN));
    let wait = [asked, time_limit].into_iter().flatten().fold(LONGEST_WAIT, Duration::min);
    if caller.frontend.answers.is_pressed() {
        return Err(caller.frontend.shared.pushbacks.busy(OVER_BUDGET).into());
    }
    let _permit = caller.permit(PermitKind::Receive)?;
    let attempt = request.attempt_id.take().filter(|id| (1..=128).contains(&id.len()));
    let receive = parse(caller, request)?;
    if let Some(attempt) = &attempt {
        Box::pin(caller.client.take_back(&caller.frontend, &receive.group_topic, attempt)).await;
    }
    caller.client.subscribe(&caller.frontend, &receive)?;
    let Some((shard, deliveries)) = wait_for(caller, &receive, Instant::now() + wait).await? else {
        return Ok(Vec::new());
    };
    if receive.renews {
        caller.client.hold(&shard, &receive.group_topic, attempt, &deliveries);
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
        Some(ms @ MIN_INVISIBLE_MS..=MAX_INVISIBLE_MS) => ms,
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
    let FilterExpression { kind, expression } = request.filter_expression.unwrap_or_default();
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
    let count = count.min(MAX_MESSAGES);
    let filter = FilterText { language: language.to_owned(), expression };
    Ok(Receive { group_topic, count, invisible_ms, renews: request.auto_renew, filter })
}

/// Receives messages, waiting for some until `deadline`. Also returns the shard that they are from.
async fn wait_for(
    caller: &Caller,
    receive: &Receive,
    deadline: Instant,
) -> Handled<Option<(String, Vec<Delivery>)>> {
    let Frontend { shared, stopping, .. } = &*caller.frontend;
    let turn = || caller.frontend.turn_to_read();
    let (shard, received) = shared.shards.receive(receive, turn).await?;
    if !received.deliveries.is_empty() {
        return Ok(Some((shard, received.deliveries)));
    }
    let is_over = async || tokio::select! { () = sleep_until(deadline) => {}, () = stopping.cancelled() => {} };
    let queue = caller.frontend.queue(&receive.group_topic);
    let _turn =
        tokio::select! { biased; () = is_over() => return Ok(None), turn = queue.lock() => turn };
    loop {
        caller.check_group_topic(&receive.group_topic)?;
        // Listening comes first, so that nothing falls between the asking and the waiting.
        let [mut topic, mut group] =
            shared.engine.call(SessionCall::Listen, receive.group_topic.clone()).await?;
        let (shard, received) = shared.shards.receive(receive, turn).await?;
        if !received.deliveries.is_empty() {
            return Ok(Some((shard, received.deliveries)));
        }
        let most = if shared.shards.are_several() { LOOK_AT_OTHER_SHARDS } else { LOOK_AGAIN };
        let pause = received.wait_ms.map_or(most, |ms| Duration::from_millis(ms).min(most));
        tokio::select! {
            biased;
            () = is_over() => return Ok(None),
            _ = topic.changed() => {}
            _ = group.changed() => {}
            () = sleep_until(Instant::now() + pause) => {}
        }
    }
}

impl Frontend {
    fn queue(&self, group_topic: &GroupTopic) -> Arc<tokio::sync::Mutex<()>> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(group_topic).and_then(std::sync::Weak::upgrade) {
            return queue;
        }
        // Unused locks are dropped before the map grows, so it stays within twice the groups and
        // topics that are waited for.
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::default();
        queues.insert(group_topic.clone(), Arc::downgrade(&queue));
        queue
    }
}
