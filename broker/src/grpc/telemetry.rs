//! The stream on which a client gets its settings, and a producer its transactions' checks.

use futures::{Stream, stream};
use tminus_engine::api::Call;
use tminus_engine::rules::catalog::DEFAULT_MAX_RETRIES;
use tminus_protocol::grpc::*;
use tminus_protocol::levels::FIRST_RETRY_LEVEL;
use tokio::sync::mpsc;
use tonic::Streaming;

use super::caller::{Caller, group_name, topic_name};
use super::connection::MAX_TOPICS;
use super::failure::{Failure, Handled};
use super::receive::MAX_MESSAGES;
use crate::admission::permits::PermitKind;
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
            let caller = caller?;
            let _permit = caller.permit(PermitKind::Telemetry)?;
            caller.client.publisher.lock().stream =
                Some((sender.downgrade(), caller.signature.clone()));
            let stopping = &caller.frontend.stopping;
            while let Some(Ok(Some(request))) =
                stopping.run_until_cancelled(requests.message()).await
            {
                if let Some(own) = request.settings {
                    let settings = Some(settings(&caller, own).await?);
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

async fn settings(caller: &Caller, own: Settings) -> Handled<Settings> {
    let basics = Settings {
        client_type: own.client_type,
        metric: Some(Metric { on: false }),
        ..Settings::default()
    };
    let Some(subscription) = own.subscription else {
        let topics = own.publishing.unwrap_or_default().topics;
        let names =
            topics.iter().take(MAX_TOPICS).filter_map(|topic| topic_name(Some(topic.clone())).ok());
        caller.client.publisher.lock().listed = names.collect();
        let exponential = Some(ExponentialBackoff {
            initial: Some(Time::from_ms(10)),
            max: Some(Time::from_ms(1000)),
            multiplier: 2.0,
        });
        return Ok(Settings {
            publishing: Some(Publishing {
                topics,
                max_body_size: caller.frontend.config.max_body_bytes() as i32,
                validate_message_type: false,
            }),
            backoff_policy: Some(RetryPolicy { max_attempts: 3, exponential, customized: None }),
            ..basics
        });
    };
    let name = group_name(subscription.group.clone())?;
    let shared = &caller.frontend.shared;
    caller.check(&[Permission::Join(&name)])?;
    // The catalog is copied first: whether a consumer is FIFO is fixed when it starts, and its group
    // may be only just made.
    shared.shards.try_to_copy_catalog().await;
    let group =
        shared.engine.group(&name, |group| group.settings.clone()).await?.unwrap_or_default();
    let retries = group.max_retries.unwrap_or(DEFAULT_MAX_RETRIES).max(0);
    let levels = shared.engine.call(Call::Status, ()).await?.levels;
    // Apache's gRPC consumers start at the first level, where its remoting ones start at the third.
    let first = if levels.retry_delays.is_some() { FIRST_RETRY_LEVEL } else { 1 };
    let delays_ms =
        Vec::from_iter((first..).take(retries.clamp(1, 256) as usize).map(|it| levels.retry(it).1));
    let mut policy =
        RetryPolicy { max_attempts: retries.saturating_add(1), ..RetryPolicy::default() };
    let language = own.user_agent.unwrap_or_default().language;
    // Go's FIFO consumer gets one message at a time, since it goes on through a batch while it retries one.
    let batch = if group.ordered && language == kind::GO { 1 } else { MAX_MESSAGES };
    match language {
        kind::NODE_JS => policy.exponential = Some(for_node(&delays_ms)),
        _ => {
            policy.customized =
                Some(CustomizedBackoff { next: delays_ms.into_iter().map(Time::from_ms).collect() })
        }
    }
    Ok(Settings {
        subscription: Some(Subscription {
            fifo: Some(group.ordered),
            receive_batch_size: Some(batch as i32),
            long_polling_timeout: Some(Time::from_ms(PUSH_WAIT_MS)),
            ..subscription
        }),
        backoff_policy: Some(policy),
        ..basics
    })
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
