//! The stream on which a client gets its settings, and a producer its transactions' checks.

use std::time::Duration;

use futures::{Stream, stream};
use tminus_engine::api::Call;
use tminus_engine::rules::catalog::DEFAULT_MAX_RETRIES;
use tminus_protocol::grpc::*;
use tminus_protocol::levels::FIRST_RETRY_LEVEL;
use tokio::sync::mpsc;
use tonic::Streaming;

use super::caller::{Caller, group_name, topic_name};
use super::client::Profile;
use super::failure::{Failure, Handled};
use super::interests::MAX_TOPICS;
use super::receive::filter_text;
use crate::admission::permits::PermitKind;
use crate::shards::namespaces::TopicUse;
use crate::shards::receipts::MAX_RECEIVED;
use crate::users::Permission;

const QUEUED_COMMANDS: usize = 4;
/// How long a push consumer's receive waits. The wait is short, since the consumer waits for its open
/// receive when it shuts down.
const PUSH_WAIT_MS: u64 = 5000;

pub(super) fn open(
    caller: Handled<Caller>,
    mut requests: Streaming<TelemetryCommand>,
) -> impl Stream<Item = tonic::Result<TelemetryCommand>> + Send + 'static {
    let (sender, mut commands) = mpsc::channel(QUEUED_COMMANDS);
    tokio::spawn(async move {
        let serve = async {
            let mut caller = caller?;
            let _permit = caller.permit(PermitKind::Telemetry)?;
            caller.client.publisher.lock().stream =
                Some((sender.downgrade(), caller.signature.clone()));
            loop {
                let request = tokio::select! {
                request = requests.message() => request.ok().flatten(),
                () = caller.frontend.stopping.cancelled() => None,
                () = caller.client.forgotten.cancelled() => None,
                };
                let Some(request) = request else { break };
                caller.client.hear();
                if let Some(own) = request.settings {
                    let settings = Some(settings(&mut caller, own).await?);
                    let command = TelemetryCommand {
                        status: Some(Status::ok()),
                        settings,
                        ..Default::default()
                    };
                    drop(sender.send(command).await);
                }
            }
            Ok(())
        };
        if let Err(Failure(status)) = serve.await {
            drop(
                sender.send(TelemetryCommand { status: Some(status), ..Default::default() }).await,
            );
        }
    });
    stream::poll_fn(move |cx| commands.poll_recv(cx).map(|command| command.map(Ok)))
}

async fn settings(caller: &mut Caller, own: Settings) -> Handled<Settings> {
    let is_lite =
        matches!(own.client_type, Some(kind::LITE_PUSH_CONSUMER | kind::LITE_SIMPLE_CONSUMER));
    let request_timeout = own.request_timeout.and_then(Time::ms).map(Duration::from_millis);
    // An SDK shows no refusal on this stream, so a lite consumer is refused at its next call.
    *caller.client.profile.lock() = Profile { is_lite, request_timeout };
    let basics = Settings {
        client_type: own.client_type,
        metric: Some(Metric { on: false }),
        ..Settings::default()
    };
    let Some(mut subscription) = own.subscription else {
        let topics = own.publishing.unwrap_or_default().topics;
        let names =
            topics.iter().take(MAX_TOPICS).filter_map(|topic| topic_name(Some(topic.clone())).ok());
        caller.note_namespace(topics.first());
        let mut publisher = caller.client.publisher.lock();
        publisher.listed = names.collect();
        publisher.namespace.clone_from(&caller.namespace);
        let exponential = Some(ExponentialBackoff {
            initial: Some(Time::from_ms(10)),
            max: Some(Time::from_ms(1000)),
            multiplier: 2.0,
        });
        return Ok(Settings {
            publishing: Some(Publishing {
                topics,
                max_body_size: caller.frontend.config.max_body_bytes as i32,
                validate_message_type: false,
            }),
            backoff_policy: Some(RetryPolicy { max_attempts: 3, exponential, customized: None }),
            ..basics
        });
    };
    let name = group_name(subscription.group.clone())?;
    caller.note_namespace(subscription.group.as_ref());
    let shared = &caller.frontend.shared;
    caller.check(&[Permission::Join(&name)])?;
    // The catalog is copied first: whether a consumer is FIFO is fixed when it starts, and its group
    // may be only just made.
    shared.shards.try_to_copy_catalog().await;
    if !is_lite {
        let is_push = own.client_type == Some(kind::PUSH_CONSUMER);
        join(caller, &name, is_push, std::mem::take(&mut subscription.subscriptions)).await;
    }
    let group =
        shared.engine.group(&name, |group| group.settings.clone()).await?.unwrap_or_default();
    let retries = group.max_retries.unwrap_or(DEFAULT_MAX_RETRIES).max(0);
    let levels = shared.engine.call(Call::Status, ()).await?.levels;
    // Apache's gRPC consumers start at the first level, where its remoting ones start at the third.
    let first = if levels.retry_delays.is_some() { FIRST_RETRY_LEVEL } else { 1 };
    let delay_ms = |earlier| match &group.retry_policy {
        Some(policy) => policy.delay_ms(earlier),
        None => levels.retry(first + earlier).1,
    };
    let delays_ms = Vec::from_iter((0..retries.clamp(1, 256) as u32).map(delay_ms));
    let mut policy =
        RetryPolicy { max_attempts: retries.saturating_add(1), ..RetryPolicy::default() };
    let language = own.user_agent.unwrap_or_default().language;
    // Go's FIFO consumer gets one message at a time, since it goes on through a batch while it retries one.
    let batch = if group.ordered && language == kind::GO { 1 } else { MAX_RECEIVED };
    match language {
        kind::NODE_JS => policy.exponential = Some(for_node(&delays_ms)),
        _ => {
            policy.customized =
                Some(CustomizedBackoff { next: delays_ms.into_iter().map(Time::from_ms).collect() })
        }
    }
    // Java and Python check a lite subscription against these limits first. With none they blame a limit of
    // zero, and never make the call whose refusal says why. Go allocates room for the whole quota, so it is small.
    let lite_limit = is_lite.then_some(2000);
    Ok(Settings {
        subscription: Some(Subscription {
            lite_subscription_quota: lite_limit,
            max_lite_topic_size: lite_limit,
            fifo: Some(group.ordered),
            receive_batch_size: Some(batch as i32),
            long_polling_timeout: Some(Time::from_ms(PUSH_WAIT_MS)),
            ..subscription
        }),
        backoff_policy: Some(policy),
        ..basics
    })
}

/// Makes a consumer a member of its group before its start returns, so that from then on no other member passes what it
/// wants. A subscription that it may not have is left out, and refused when it receives.
async fn join(caller: &Caller, group: &str, is_push: bool, entries: Vec<SubscriptionEntry>) {
    let mut listed = Vec::new();
    for SubscriptionEntry { topic, expression } in entries.into_iter().take(MAX_TOPICS) {
        if let (Ok(topic), Ok(filter)) = (topic_name(topic), filter_text(expression))
            && caller.check(&[Permission::Subscribe(&topic)]).is_ok()
            && caller.check_namespace(&topic, TopicUse::Other).await.is_ok()
        {
            listed.push((topic, filter));
        }
    }
    caller.client.interests.lock().list(group, is_push, listed);
    caller.client.announce(&caller.frontend).await;
}

/// The retry delays for Node's SDK, which knows only a growing delay, and reads its seconds as milliseconds.
/// The result has the table's first and last delays.
fn for_node(delays_ms: &[u64]) -> ExponentialBackoff {
    let first = delays_ms[0];
    let last = delays_ms[delays_ms.len() - 1].max(delays_ms[0]);
    let multiplier = (last as f32 / first as f32).powf(1.0 / (delays_ms.len().max(2) - 1) as f32);
    let [initial, max] = [first, last].map(|ms| Some(Time { seconds: ms as i64, nanos: 0 }));
    ExponentialBackoff { initial, max, multiplier }
}
