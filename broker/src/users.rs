//! The users file, which says who may do what. The file can change while the broker runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Deserializer};
use tminus_protocol::names;
use tminus_protocol::signature::SecretKey;
use tracing::info;

use crate::config::yaml::{self, from_yaml};
use crate::problems::Problems;
use crate::watched::Watched;

const MIN_SECRET_CHARS: usize = 8;

/// A right that a request needs, with the topic or group that it concerns.
#[derive(Clone, Copy)]
pub enum Permission<'a> {
    Publish(&'a str),
    Subscribe(&'a str),
    /// The right to look at a topic, which comes with any other right to it.
    Inspect(&'a str),
    AdminTopic(&'a str),
    Join(&'a str),
    AdminGroup(&'a str),
    /// The right to see figures and names from the whole broker, but no message.
    Monitor,
    /// The right to administer every topic and every group.
    Everything,
}

/// The current users, by access key. Every clone sees a reload of the file.
#[derive(Clone)]
pub struct Users(Arc<RwLock<HashMap<String, Arc<User>>>>);

/// One user's secret key and rights.
pub struct User {
    pub secret: SecretKey,
    entry: Entry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    users: Vec<User>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    access_key: String,
    secret_key: String,
    #[serde(default)]
    publish: Scope,
    #[serde(default)]
    subscribe: Scope,
    #[serde(default)]
    admin: Scope,
    #[serde(default)]
    monitor: bool,
}

/// The topics and groups that a right covers. A name that ends in `*` covers all that begin like it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    topics: Vec<String>,
    groups: Vec<String>,
}

impl<'de> Deserialize<'de> for User {
    fn deserialize<D: Deserializer<'de>>(d: D) -> Result<Self, D::Error> {
        yaml::entry(d, |entry| tidy(entry).map_err(|fault| format!("the user {fault}")))
    }
}

impl Users {
    /// Reads the users file. Also returns the task that reloads it.
    pub fn load(
        path: &Path,
        problems: Problems,
    ) -> anyhow::Result<(Self, impl Future<Output = ()> + use<>)> {
        let mut file = Watched::new("users", path.to_owned(), parse);
        let users = Self(Arc::new(RwLock::new(file.read()?)));
        let shared = users.0.clone();
        Ok((
            users,
            file.watch(problems, move |users| {
                info!(users = users.len(), "the users have changed");
                *shared.write() = users;
            }),
        ))
    }

    pub fn get(&self, access_key: &str) -> Option<Arc<User>> {
        self.0.read().get(access_key).cloned()
    }
}

impl User {
    pub fn name(&self) -> &str {
        &self.entry.access_key
    }

    pub fn may(&self, need: Permission) -> bool {
        let Entry { publish, subscribe, admin, monitor, .. } = &self.entry;
        let topic =
            |scope: &Scope, name| covers(&scope.topics, name) || covers(&admin.topics, name);
        match need {
            // A group's retries and dead letters come from any topic, and belong to the group.
            Permission::AdminTopic(name) if let Some(group) = names::retry_group(name) => {
                self.may(Permission::AdminGroup(group))
            }
            Permission::Publish(name) | Permission::Subscribe(name) | Permission::Inspect(name)
                if let Some(group) = names::retry_group(name) =>
            {
                self.may(Permission::Join(group))
            }
            Permission::Publish(name) => topic(publish, name),
            Permission::Subscribe(name) => topic(subscribe, name),
            Permission::Inspect(name) => topic(publish, name) || topic(subscribe, name),
            Permission::AdminTopic(name) => covers(&admin.topics, name),
            Permission::Join(name) => {
                covers(&subscribe.groups, name) || covers(&admin.groups, name)
            }
            Permission::AdminGroup(name) => covers(&admin.groups, name),
            Permission::Monitor => *monitor || self.may(Permission::Everything),
            Permission::Everything => covers(&admin.topics, "") && covers(&admin.groups, ""),
        }
    }

    /// Checks that the user has a right. The error's text is for the client.
    pub fn check(&self, need: Permission) -> Result<(), String> {
        let (right, name) = match need {
            _ if self.may(need) => return Ok(()),
            Permission::Publish(name) => ("publish to the topic", name),
            Permission::Subscribe(name) => ("subscribe to the topic", name),
            Permission::Inspect(name) => ("use the topic", name),
            Permission::AdminTopic(name) => ("administer the topic", name),
            Permission::Join(name) => ("subscribe as the group", name),
            Permission::AdminGroup(name) => ("administer the group", name),
            Permission::Everything => ("administer the topics and groups", "*"),
            Permission::Monitor => {
                return Err(format!("the user {} may not monitor the broker", self.name()));
            }
        };
        Err(format!("the user {} may not {right} {name:?}", self.name()))
    }
}

fn covers(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|it| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start)))
}

/// Parses the users file. No error quotes the file, since a slip can put a secret anywhere in it.
fn parse(text: &str) -> Result<HashMap<String, Arc<User>>, String> {
    let file: Option<File> = from_yaml(text).map_err(|cause| unquoted(&cause.to_string()))?;
    let mut users = HashMap::new();
    for (number, user) in
        (1..).zip(file.ok_or("it is empty; for no users, write `users: []`")?.users)
    {
        if users.insert(user.name().to_owned(), Arc::new(user)).is_some() {
            return Err(format!("user {number} has the accessKey of an earlier one"));
        }
    }
    Ok(users)
}

fn unquoted(error: &str) -> String {
    let (cause, place) = error
        .rsplit_once(" at line ")
        .map_or((error, String::new()), |(cause, at)| (cause, format!(" at line {at}")));
    let is_ours = ["missing field `", "duplicate field `"].iter().any(|it| cause.contains(it));
    match cause.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}{place}"),
        None if is_ours || !cause.contains(['"', '`']) => error.to_owned(),
        None => format!("it is malformed{place}"),
    }
}

fn tidy(mut entry: Entry) -> Result<User, String> {
    entry.access_key = entry.access_key.trim().to_owned();
    if entry.access_key.is_empty()
        || entry.access_key.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
    {
        return Err("needs an accessKey of one word, with no colon".to_owned());
    }
    let secret = std::mem::take(&mut entry.secret_key);
    if secret.trim().chars().count() < MIN_SECRET_CHARS {
        return Err(format!("needs a secretKey of at least {MIN_SECRET_CHARS} characters"));
    }
    if !entry.publish.groups.is_empty() {
        return Err("has groups under publish, which needs only topics".to_owned());
    }
    for (right, scope) in [
        ("publish", &mut entry.publish),
        ("subscribe", &mut entry.subscribe),
        ("admin", &mut entry.admin),
    ] {
        for pattern in scope.topics.iter_mut().chain(&mut scope.groups) {
            *pattern = pattern.trim().to_owned();
            if pattern != "*"
                && names::check_group(pattern.strip_suffix('*').unwrap_or(pattern)).is_err()
            {
                return Err(format!(
                    "has something under {right} that is neither a name nor the start of one and *"
                ));
            }
            if names::retry_group(pattern).is_some() {
                return Err(format!(
                    "has a retry or dead-letter topic under {right}; list its group instead"
                ));
            }
        }
    }
    Ok(User { secret: SecretKey::new(secret.trim()), entry })
}

#[cfg(test)]
mod tests {
    use super::Permission::*;
    use super::*;

    const CLEAN: &str = "users:
  - accessKey: shop
    secretKey: 12345678
    publish: {topics: [orders]}
    subscribe: {topics: ['stock-*'], groups: [shop]}
  - accessKey: ops
    secretKey: abcdefgh
    admin: {topics: ['*'], groups: ['*']}
";

    #[test]
    fn a_user_has_the_rights_listed_and_no_others() {
        let typed =
            format!("\u{feff}{}", CLEAN.replace('\n', " \r\n").replace("[orders]", "[' orders ']"));
        for text in [CLEAN, &typed] {
            let users = parse(text).unwrap();
            assert!(users["shop"].secret.is("12345678"));
            let granted = [
                Publish("orders"),
                Inspect("orders"),
                Subscribe("stock-1"),
                Join("shop"),
                Publish("%RETRY%shop"),
                Subscribe("%DLQ%shop"),
            ];
            let denied = [
                Publish("orders2"),
                Subscribe("orders"),
                Publish("stock-1"),
                Join("orders"),
                Subscribe("%DLQ%other"),
                AdminTopic("orders"),
                AdminTopic("%DLQ%shop"),
                AdminGroup("shop"),
                Monitor,
            ];
            assert_eq!(granted.map(|need| users["shop"].may(need)), [true; 6]);
            assert_eq!(denied.map(|need| users["shop"].may(need)), [false; 9]);
            assert!(granted.into_iter().chain(denied).all(|need| users["ops"].may(need)));
        }
    }

    #[test]
    fn a_mistake_is_placed_and_never_quoted() {
        for (user, cause) in [
            ("{accessKey: a, secretKey:hunter22}", "line 2"),
            ("{accessKey: a, hunter22}", "expected one of `accessKey`, `secretKey`"),
            ("hunter22", "line 2"),
            ("{accessKey: a, secretKey: x, monitor: hunter22}", "expected a boolean at line 2"),
            ("{accessKey: a, secretKey: *hunter22}", "line 2"),
            ("{accessKey: a, secretKey: \"hunter22}", "line"),
            ("{accessKey: hunter22}", "missing field `secretKey`"),
            ("{accessKey: a, secretKey: hunter}", "secretKey of at least 8 characters at line 2"),
            ("{accessKey: a, secretKey: hunter22, admin: {topics: ['a*b']}}", "under admin"),
        ] {
            let error = parse(&format!("users:\n- {user}")).err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
        }
        assert!(parse("# none\n").is_err() && parse("users: []").is_ok());
    }
}
