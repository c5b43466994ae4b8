//! The users file, which says who may do what. The file can change while the broker runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Deserializer};
use tminus_protocol::names;
use tminus_protocol::signature::SecretKey;
use tracing::info;

use crate::config::document::{from_secret_yaml, unless_apaches};
use crate::config::yaml;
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
#[serde(deny_unknown_fields, expecting = "`users:` and a list")]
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
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[serde(expecting = "lists of topics and groups, as in `{topics: [orders]}`")]
struct Scope {
    topics: Vec<String>,
    groups: Vec<String>,
    except_topics: Vec<String>,
    except_groups: Vec<String>,
}

impl<'de> Deserialize<'de> for User {
    fn deserialize<D: Deserializer<'de>>(d: D) -> Result<Self, D::Error> {
        yaml::entry(d, |entry| tidy(entry).map_err(|fault| format!("the user {fault}")))
    }
}

impl Users {
    /// Reads the users file. Also returns the task that reloads it.
    pub(crate) fn load(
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
        let topic = |scope: &Scope, name| scope.has_topic(name) || admin.has_topic(name);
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
            Permission::AdminTopic(name) => admin.has_topic(name),
            Permission::Join(name) => subscribe.has_group(name) || admin.has_group(name),
            Permission::AdminGroup(name) => admin.has_group(name),
            Permission::Monitor => *monitor || self.may(Permission::Everything),
            Permission::Everything => admin.has_topic("") && admin.has_group(""),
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

impl Scope {
    fn has_topic(&self, name: &str) -> bool {
        covers(&self.topics, name) && !covers(&self.except_topics, name)
    }

    fn has_group(&self, name: &str) -> bool {
        covers(&self.groups, name) && !covers(&self.except_groups, name)
    }
}

fn covers(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|it| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start)))
}

/// Parses the users file. No error quotes the file, since a slip can put a secret anywhere in it.
fn parse(text: &str) -> Result<HashMap<String, Arc<User>>, String> {
    let file: Option<File> =
        from_secret_yaml(text).map_err(|cause| unless_apaches(text, cause).to_string())?;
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

/// Checks a user's keys. The error follows the words "the user".
pub fn check_keys(access_key: &str, secret_key: &str) -> Result<(), String> {
    if access_key.is_empty()
        || access_key.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
    {
        return Err("needs an accessKey of one word, with no colon".to_owned());
    }
    if secret_key.trim().chars().count() < MIN_SECRET_CHARS {
        return Err(format!("needs a secretKey of at least {MIN_SECRET_CHARS} characters"));
    }
    Ok(())
}

fn tidy(mut entry: Entry) -> Result<User, String> {
    entry.access_key = entry.access_key.trim().to_owned();
    let secret = std::mem::take(&mut entry.secret_key);
    check_keys(&entry.access_key, &secret)?;
    if !entry.publish.groups.is_empty() || !entry.publish.except_groups.is_empty() {
        return Err("has groups under publish, which needs only topics".to_owned());
    }
    // An admin of everything may take a backup, which no exception could be kept out of.
    if !entry.admin.except_topics.is_empty() || !entry.admin.except_groups.is_empty() {
        return Err("has exceptions under admin; only publish and subscribe take them".to_owned());
    }
    for (right, scope) in [
        ("publish", &mut entry.publish),
        ("subscribe", &mut entry.subscribe),
        ("admin", &mut entry.admin),
    ] {
        let Scope { topics, groups, except_topics, except_groups } = scope;
        for pattern in [topics, groups, except_topics, except_groups].into_iter().flatten() {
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
    fn an_exception_narrows_only_the_right_that_has_it() {
        let text = "users:
  - accessKey: shop
    secretKey: 12345678
    publish: {topics: ['*'], exceptTopics: ['pay-*']}
    subscribe: {topics: ['*'], groups: ['*'], exceptGroups: [audit]}
";
        let shop = &parse(text).unwrap()["shop"];
        let granted = [Publish("orders"), Subscribe("pay-1"), Join("shop")];
        let denied = [Publish("pay-1"), Join("audit"), Subscribe("%DLQ%audit")];
        assert_eq!(granted.map(|need| shop.may(need)), [true; 3]);
        assert_eq!(denied.map(|need| shop.may(need)), [false; 3]);
    }

    #[test]
    fn a_mistake_is_placed_and_never_quoted() {
        for (user, cause) in [
            ("{accessKey: a, secretKey:hunter22}", "line 2"),
            ("{accessKey: a, hunter22}", "expected one of `accessKey`, `secretKey`"),
            ("hunter22", "line 2"),
            ("{accessKey: a, secretKey: x, monitor: hunter22}", "expected true or false at line 2"),
            ("{accessKey: a, secretKey: x, publish: hunter22}", "expected lists of topics and"),
            ("{accessKey: a, secretKey: hunter22, admin: {exceptTopics: [a]}}", "exceptions"),
            ("accessKey: a\n\tsecretKey: hunter22", "line 3 has a tab"),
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
