//! Who makes a call, and what they may do.

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use tminus_engine::api::GroupTopic;
use tminus_protocol::grpc::{Resource, code};
use tminus_protocol::{Language, names};

use super::Frontend;
use super::client::Client;
use super::connection::Connection;
use super::failure::{Failure, Handled};
use crate::admission::permits::{MemoryPermit, NO_PERMIT, PermitKind};
use crate::shards::namespaces::TopicUse;
use crate::users::{Permission, Users};

/// How far a signed date may be from the broker's time. The date ends in Z, but most SDKs give their local time.
const DATE_TOLERANCE: Duration = Duration::from_secs(15 * 3600);

/// The maker of one call, who has passed the checks of TLS and of the signature.
#[derive(Clone)]
pub(super) struct Caller {
    pub frontend: Arc<Frontend>,
    pub connection: Arc<Connection>,
    pub client: Arc<Client>,
    /// How long the caller waits for the answer.
    pub time_limit: Option<Duration>,
    /// The call's signature, if the broker has users. Rights are looked up from it at each check, since a
    /// stream or a long poll can outlast them.
    pub signature: Option<Signature>,
    /// The namespace that the call names, or an empty string.
    pub namespace: String,
}

/// A user's signature of a date, which is the only thing that gRPC clients sign.
#[derive(Clone)]
pub(super) struct Signature {
    user: String,
    date: String,
    tag: Vec<u8>,
}

fn unauthorized(cause: &str) -> Failure {
    Failure::new(code::UNAUTHORIZED, cause)
}

impl Signature {
    /// Parses the header `MQv2-HMAC-SHA1 Credential=user, SignedHeaders=x-mq-date-time, Signature=hex`.
    fn read(authorization: &str, date: &str) -> Option<Self> {
        let fields = authorization.strip_prefix("MQv2-HMAC-SHA1 ")?.split(',').map(str::trim);
        let field = |name| fields.clone().find_map(|it| it.strip_prefix(name));
        // The Go SDK adds a scope to the user's name, after a slash.
        let user = field("Credential=")?.split('/').next().filter(|user| !user.is_empty())?;
        let tag =
            data_encoding::HEXUPPER_PERMISSIVE.decode(field("Signature=")?.as_bytes()).ok()?;
        Some(Self { user: user.to_owned(), date: date.to_owned(), tag })
    }

    /// Checks that the signed text is a recent date. Otherwise any signed text, from either protocol, would
    /// be a password for ever.
    fn check_date(&self) -> Handled<()> {
        let compact = DateTime::strptime("%Y%m%dT%H%M%SZ", &self.date)
            .and_then(|it| Offset::UTC.to_timestamp(it));
        // The Rust SDK signs an RFC 3339 date.
        let date = compact.or_else(|_| self.date.parse::<Timestamp>()).ok();
        let is_recent = date
            .is_some_and(|it| it.duration_until(Timestamp::now()).unsigned_abs() < DATE_TOLERANCE);
        is_recent
            .then_some(())
            .ok_or_else(|| unauthorized("the signed date is not today's; check the client's clock"))
    }

    pub fn check(&self, users: &Users, needs: &[Permission]) -> Handled<()> {
        let user =
            users.get(&self.user).filter(|it| it.secret.verifies(self.date.as_bytes(), &self.tag));
        let user = user
            .ok_or_else(|| unauthorized("the access key is unknown, or the secret key is wrong"))?;
        let checked = needs.iter().try_for_each(|need| user.check(*need));
        checked.map_err(|cause| Failure::new(code::FORBIDDEN, cause))
    }
}

impl Caller {
    pub fn admit(
        frontend: Arc<Frontend>,
        connection: Arc<Connection>,
        headers: &HeaderMap,
    ) -> Handled<Self> {
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if connection.lacks_tls {
            return Err(Failure::new(
                code::FORBIDDEN,
                "this broker takes only TLS; turn it on in the client",
            ));
        }
        let signature = frontend.shared.users.as_ref().map(|users| {
            let signature = Signature::read(header("authorization"), header("x-mq-date-time"));
            let signature = signature.ok_or_else(|| {
                unauthorized(
                    "this broker has users; give the client an access key and a secret key",
                )
            })?;
            signature.check(users, &[]).and_then(|()| signature.check_date()).map(|()| signature)
        });
        let signature = signature.transpose()?;
        let language = || Language::named(header("x-mq-language").trim_end_matches("LANG"));
        let client = connection.client(header("x-mq-client-id"), language)?;
        Ok(Self {
            frontend,
            connection,
            client,
            time_limit: timeout(header("grpc-timeout")),
            signature,
            namespace: header("x-mq-namespace").to_owned(),
        })
    }

    /// Takes the namespace from a topic or a group, unless the call has one. Each SDK fills in only some of these.
    pub fn note_namespace(&mut self, resource: Option<&Resource>) {
        if let Some(resource) = resource.filter(|_| self.namespace.is_empty()) {
            self.namespace.clone_from(&resource.namespace);
        }
    }

    /// See [`Shards::check_namespace`](crate::shards::Shards::check_namespace).
    pub async fn check_namespace(&self, topic: &str, topic_use: TopicUse) -> Handled<bool> {
        Ok(self.frontend.shared.shards.check_namespace(topic, &self.namespace, topic_use).await?)
    }

    pub fn check(&self, needs: &[Permission]) -> Handled<()> {
        let signed = self.frontend.shared.users.as_ref().zip(self.signature.as_ref());
        signed.map_or(Ok(()), |(users, signature)| signature.check(users, needs))
    }

    pub fn permit(&self, permit_kind: PermitKind) -> Handled<MemoryPermit> {
        let permit = self.frontend.shared.permits.take(permit_kind);
        Ok(permit.ok_or_else(|| self.frontend.shared.pushbacks.busy(NO_PERMIT))?)
    }

    pub fn check_group_topic(&self, group_topic: &GroupTopic) -> Handled<()> {
        self.check(&[
            Permission::Join(&group_topic.group),
            Permission::Subscribe(&group_topic.topic),
        ])
    }

    /// Checks the names of a group and a topic, and that the caller may consume the topic as that group.
    pub fn group_topic(
        &self,
        group: Option<Resource>,
        topic: Option<Resource>,
    ) -> Handled<GroupTopic> {
        // A lite consumer would get the ordinary messages of its parent topic.
        if self.client.profile.lock().is_lite {
            return Err(Failure::no_lite_topics());
        }
        let group_topic = GroupTopic { group: group_name(group)?, topic: topic_name(topic)? };
        if names::lease_retry_source(&group_topic.topic).is_some() {
            let cause = "a group receives its retries from the topic that they were sent to";
            return Err(Failure::new(code::ILLEGAL_TOPIC, cause));
        }
        self.check_group_topic(&group_topic).map(|()| group_topic)
    }
}

pub(super) fn topic_name(topic: Option<Resource>) -> Handled<String> {
    let name = topic.unwrap_or_default().name;
    match names::check_topic(&name) {
        // The topic of unresolved transactions may be read, and the engine refuses a send to it.
        Err(_) if name == names::UNRESOLVED_TOPIC => Ok(name),
        checked => checked.map(|()| name).map_err(|cause| Failure::new(code::ILLEGAL_TOPIC, cause)),
    }
}

pub(super) fn group_name(group: Option<Resource>) -> Handled<String> {
    let name = group.unwrap_or_default().name;
    names::check_group(&name)
        .map(|()| name)
        .map_err(|cause| Failure::new(code::ILLEGAL_GROUP, cause))
}

fn timeout(header: &str) -> Option<Duration> {
    let (number, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}
