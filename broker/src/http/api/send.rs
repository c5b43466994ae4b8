//! Sends. A request's fields become the properties that any other client would set, so the same rules read them.

use axum::body::{Body, Bytes};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};
use tminus_engine::api::{self, Delay, Naming, Place, Refusal, SendRequest};
use tminus_protocol::properties::{self, *};
use tminus_protocol::{duration, leftovers, timer_name};
use utoipa::ToSchema;

use super::call::{Call, MAX_REQUEST_BYTES, Room};
use super::failure::{Code, Failure, Handled};
use super::message::{State, Timer};
use super::values::{self, Duration, Few, Object, Properties, Time, TimeSchema, at_most_one};
use crate::runtime::clock;
use crate::service::labels::{Label, Labels, is_storable};
use crate::service::send_options::SendOptions;
use crate::shards::sends::{MAX_MESSAGES, NEW_TOPIC_QUEUES};
use crate::users::Permission;

const MAX_KEYS: usize = 128;

/// The properties that stand for fields, each with its field. An error's text has the property, and the caller
/// knows only the field.
const FIELDS: [(&str, &str); 8] = [
    (CRON, "cron"),
    (TIME_ZONE, "timeZone"),
    (EVERY, "every"),
    (UNTIL_MS, "until"),
    (IF_MISSED, "ifMissed"),
    (JITTER, "jitter"),
    (IF_EXISTS, "ifExists"),
    (NAME, "name"),
];

/// A message to send. It needs `body` or `bodyBase64`, and can have one of `delay`, `at` and `level`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(examples(json!({"body": "order-42", "delay": "30m"})))]
pub struct NewMessage {
    /// The body, as text.
    body: Option<String>,
    /// The body, if it is not text.
    body_base64: Option<String>,
    delay: Option<Duration>,
    #[schema(value_type = Option<TimeSchema>)]
    at: Option<Time>,
    /// A delay level of the broker's table.
    #[schema(minimum = 1, format = Int64)]
    level: Option<u32>,
    /// Makes the message a named timer. A PUT takes the name from its path.
    pub name: Option<String>,
    /// What to do if the name is known: `keep`, `replace` or `later`. By default `keep`, or for a schedule `replace`.
    #[schema(examples("replace"))]
    if_exists: Option<String>,
    /// Makes the timer a schedule: five fields, or six with seconds first. A delay is then its start.
    #[schema(examples("0 9 * * *"))]
    cron: Option<String>,
    /// The IANA zone of `cron`. By default, UTC.
    #[schema(examples("Europe/Berlin"))]
    time_zone: Option<String>,
    /// Makes the timer a schedule with a fixed interval.
    every: Option<Duration>,
    /// When a schedule ends.
    #[schema(value_type = Option<TimeSchema>)]
    until: Option<Time>,
    /// What a schedule fires after an outage or a pause: `once` (the default), `all` or `skip`.
    #[schema(examples("once"))]
    if_missed: Option<String>,
    /// Fires up to this much later.
    jitter: Option<Duration>,
    #[schema(value_type = Option<Vec<String>>, max_items = 128)]
    keys: Option<Few<String, MAX_KEYS>>,
    tag: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    properties: Option<Properties>,
    /// Messages with one message group keep to one queue.
    message_group: Option<String>,
    /// The sender's id, by which a retry of a single delayed message is known. By default, a random one.
    message_id: Option<String>,
}

/// One message, or a list of messages that are stored all or not at all.
#[derive(ToSchema, Deserialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the request in the document")]
enum NewMessages {
    One(Box<NewMessage>),
    Many(Vec<NewMessage>),
}

/// What came of sending a message.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    state: State,
    /// When the message is due, in milliseconds since 1970. It is null if there was no delay.
    due_ms: Option<u64>,
    /// The broker's id for the message.
    id: Option<String>,
    /// Whether the name stays as an earlier call left it. The other fields then describe that.
    kept: bool,
}

#[derive(Serialize, ToSchema)]
struct SentMessages {
    /// One for each message, in the order of the request.
    messages: Vec<Sent>,
}

/// A message that has passed its checks.
struct Checked {
    message: api::NewMessage,
    naming: Option<Naming>,
    time_field: Option<&'static str>,
}

/// Send one message or many, delayed or not
#[utoipa::path(
    post, path = "/v1/topics/{topic}/messages", tag = "Messages", operation_id = "send",
    params(("topic" = String, Path, example = "orders")),
    request_body = NewMessages,
    responses((status = 200, description = "The messages are stored.", body = SentMessages), Failure),
)]
pub async fn send(call: Call, body: Body) -> Handled {
    let topic = call.topic()?;
    call.check(Permission::Publish(&topic))?;
    let (bytes, _room) = read(&call, body).await?;
    let is_list = values::trimmed(&bytes).starts_with(b"[");
    let messages = match is_list {
        true => {
            let Few::<_, MAX_MESSAGES>(list) = values::from_any_json(&bytes)?;
            list.into_iter().map(|Object(message)| message).collect()
        }
        false => vec![values::from_json(&bytes)?],
    };
    drop(bytes);
    call.answer(SentMessages { messages: store(&call, topic, messages, is_list).await? })
}

/// Reads a request that has messages' bodies, which base64 makes a third larger.
pub async fn read(call: &Call, body: Body) -> Handled<(Bytes, Room<'_>)> {
    call.read(body, MAX_REQUEST_BYTES + call.api.max_body_bytes.div_ceil(3) * 4).await
}

/// Stores messages. If they came as a list, a failure's field begins with its message's position.
pub async fn store(
    call: &Call,
    topic: String,
    messages: Vec<NewMessage>,
    is_list: bool,
) -> Handled<Vec<Sent>> {
    let first =
        messages.first().ok_or_else(|| Failure::new(Code::Invalid, "a send needs a message"))?;
    let order = first.message_group.clone();
    let is_alone = messages.len() == 1;
    let mut room = call.api.max_body_bytes;
    let mut naming = None;
    let mut time_field = None;
    let mut check = |message: NewMessage| {
        if message.message_group != order {
            let cause = "the messages of one send must have the same message group";
            return Err(Failure::invalid("messageGroup", cause));
        }
        if message.name.is_some() && !is_alone {
            return Err(Failure::invalid("name", "a named message must be sent alone"));
        }
        let checked = message.check(call, &topic, is_alone)?;
        room = room.checked_sub(checked.message.body.len()).ok_or_else(|| {
            let cause =
                format!("a send's bodies can have {} bytes in all", call.api.max_body_bytes);
            Failure::new(Code::TooLarge, cause).of("body")
        })?;
        naming = checked.naming;
        time_field = time_field.or(checked.time_field);
        Ok(checked.message)
    };
    let check = |(at, message)| {
        check(message).map_err(|failure: Failure| match (is_list, failure.field.clone()) {
            (false, _) => failure,
            (true, None) => failure.of(&format!("[{at}]")),
            (true, Some(field)) => failure.of(&format!("[{at}].{field}")),
        })
    };
    let messages = messages.into_iter().enumerate().map(check).collect::<Handled<_>>()?;
    let name = naming.as_ref().map(|it| it.name.clone());
    let send = SendRequest {
        topic: topic.clone(),
        queue: None,
        new_topic_queues: NEW_TOPIC_QUEUES,
        messages,
        is_transaction: false,
        naming,
    };
    let sent = call.shards().send_anywhere(send, order.as_deref()).await;
    let (shard, receipt) = sent.map_err(|refusal| in_fields(refusal, time_field))?;
    // The receipt does not say how a settled name ended.
    if let Some(name) = name.filter(|_| receipt.is_dropped && receipt.unique_key.is_none())
        && let Some(found) = call.shards().find_name(&topic, &name, false).await?
    {
        let Timer { state, due_ms, id, .. } = Timer::new(&call.site, found)?;
        return Ok(vec![Sent { state, due_ms, id, kept: true }]);
    }
    let describe = |stored: &api::Stored| {
        let (state, due_ms) = match stored.place {
            Place::Queued { .. } => (State::Delivered, None),
            Place::Pending { due_ms } => (State::Pending, Some(due_ms)),
        };
        Sent {
            state,
            due_ms,
            id: Some(call.site.message_id(&shard, stored.id)),
            kept: receipt.is_dropped,
        }
    };
    Ok(receipt.messages.iter().map(describe).collect())
}

impl NewMessage {
    fn check(mut self, call: &Call, topic: &str, is_alone: bool) -> Handled<Checked> {
        let body = self.take_body()?;
        let given_id = self.message_id.take();
        let id = given_id.clone().unwrap_or_else(|| format!("{:032X}", fastrand::u128(..)));
        let mut text = self.labels(id.trim())?;
        let time_field = self.add_requests(&mut text)?;
        let asked = SendOptions::read(&text, &body).map_err(|refusal| in_fields(refusal, None))?;
        let mut stored = String::with_capacity(text.len());
        asked.write_stored(topic, &mut stored);
        properties::add(&mut stored, CLUSTER, &call.site.cluster_name);
        let mut naming = asked.naming(id.trim(), &body);
        if naming.is_none() && is_alone && given_id.is_some() {
            naming = call.shards().name_to_store_once(
                &asked,
                id.trim(),
                &body,
                self.message_group.as_deref(),
            );
        }
        let message = api::NewMessage {
            flag: 0,
            sys_flag: 0,
            born_ms: clock::wall_ms() as i64,
            born_host: call.connection.address,
            reconsume_times: 0,
            properties: stored,
            body,
            delay: asked.delay,
        };
        Ok(Checked { message, naming, time_field })
    }

    fn take_body(&mut self) -> Handled<Bytes> {
        let field = at_most_one(&[
            ("body", self.body.is_some()),
            ("bodyBase64", self.body_base64.is_some()),
        ])?;
        let body = match self.body_base64.take() {
            // The `base64` command breaks its lines.
            Some(mut text) => {
                text.retain(|c| !c.is_ascii_whitespace());
                let decoded = STANDARD_NO_PAD.decode(text.trim_end_matches('='));
                decoded.map_err(|cause| {
                    Failure::invalid("bodyBase64", format!("this is not base64: {cause}"))
                })?
            }
            None => self.body.take().unwrap_or_default().into_bytes(),
        };
        match body.is_empty() {
            true => Err(Failure::invalid(
                field.unwrap_or("body"),
                "a message needs a body of at least one byte",
            )),
            false => Ok(body.into()),
        }
    }

    fn labels(&mut self, message_id: &str) -> Handled<String> {
        let Properties(user) = self.properties.take().unwrap_or_default();
        // What describes an earlier delivery may be sent on, and is dropped.
        let is_request = |name: &&String| {
            name.trim().to_ascii_uppercase().starts_with("TMINUS_")
                && !leftovers::describes_delivery(name)
        };
        if let Some(name) = user.keys().find(is_request) {
            let cause =
                format!("the property {name:?} is the broker's own; use the request's fields");
            return Err(Failure::invalid("properties", cause));
        }
        let labels = Labels {
            user_properties: user.iter().collect(),
            message_id,
            tag: self.tag.as_deref().map(str::trim),
            keys: self.keys.as_ref().map_or(&[], |Few(keys)| keys),
            message_group: self.message_group.as_deref(),
        };
        labels.to_properties().map_err(|(label, cause)| match label {
            Label::AllProperties => Failure::new(Code::TooLarge, cause).of("properties"),
            Label::Property => Failure::invalid("properties", cause),
            Label::MessageId => Failure::invalid("messageId", cause),
            Label::Tag => Failure::invalid("tag", cause),
            Label::Key => Failure::invalid("keys", cause.replace(NAME, "name")),
            Label::MessageGroup => Failure::invalid("messageGroup", cause),
        })
    }

    /// Adds the properties that ask for a delay, a name and a schedule. Returns the field that gives the time.
    fn add_requests(&mut self, text: &mut String) -> Handled<Option<&'static str>> {
        let delay = values::delay(self.delay, self.at, self.level)?;
        match delay {
            Some((_, Delay::AfterMs(ms))) => properties::set(text, TIMER_DELAY_MS, ms),
            Some((_, Delay::AtMs(ms))) => properties::set(text, TIMER_DELIVER_MS, ms),
            Some((_, Delay::Level(level))) => properties::set(text, DELAY, level),
            _ => {}
        }
        let repeats =
            at_most_one(&[("cron", self.cron.is_some()), ("every", self.every.is_some())])?;
        if repeats.is_some() && self.level.is_some() {
            return Err(Failure::invalid(
                "level",
                "a schedule starts by delay or at, and not by a level",
            ));
        }
        let time_field = delay.map(|(field, _)| field).or(repeats);
        let name = self.name.as_deref().map(timer_name::parse).transpose();
        let name = name.map_err(|cause| Failure::invalid("name", cause))?;
        if name.is_some() && time_field.is_none() {
            return Err(Failure::invalid("delay", "a timer needs delay, at, level, cron or every"));
        }
        let spelled = |Duration(ms)| duration::format(ms);
        let values = [
            self.cron.take(),
            self.time_zone.take(),
            self.every.map(spelled),
            self.until.map(|Time(ms)| ms.to_string()),
            self.if_missed.take(),
            self.jitter.map(spelled),
            self.if_exists.take(),
            name,
        ];
        for ((property, field), value) in FIELDS.into_iter().zip(values) {
            match value {
                Some(value) if is_storable(&value) => properties::add(text, property, &value),
                Some(_) => return Err(Failure::invalid(field, "this has a control character")),
                None => {}
            }
        }
        Ok(time_field)
    }
}

/// Rewords a refusal that names properties. The first that it names is the one at fault.
fn in_fields(refusal: Refusal, time_field: Option<&str>) -> Failure {
    if !matches!(refusal, Refusal::IllegalMessage(_)) {
        return refusal.into();
    }
    let mut failure = Failure::with_time_in(refusal, time_field);
    let named = FIELDS
        .iter()
        .filter_map(|(property, field)| Some((failure.message.find(property)?, *field)));
    failure.field = named.min().map(|(_, field)| field.to_owned()).or(failure.field);
    for (property, field) in FIELDS {
        failure.message = failure.message.replace(property, field);
    }
    failure
}
