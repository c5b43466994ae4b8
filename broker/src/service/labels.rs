//! Turning the labels of a gRPC or HTTP message into a record's properties. A remoting client does that itself.

use tminus_protocol::properties::{self, KEYS, NAME, SHARDING_KEY, SYSTEM, TAGS, UNIQ_KEY};

pub const MAX_USER_PROPERTIES: usize = 128;
const MAX_USER_PROPERTY_BYTES: usize = 16 << 10;
const MAX_MESSAGE_GROUP_BYTES: usize = 64;
const MAX_ID_BYTES: usize = 128;

/// What a sender says of a message, besides its body and its time.
pub struct Labels<'a> {
    pub user_properties: Vec<(&'a String, &'a String)>,
    pub message_id: &'a str,
    pub tag: Option<&'a str>,
    pub keys: &'a [String],
    pub message_group: Option<&'a str>,
}

/// The label that is at fault.
#[derive(Clone, Copy)]
pub enum Label {
    /// The user properties together, which are too many or too large.
    AllProperties,
    Property,
    MessageId,
    Tag,
    Key,
    MessageGroup,
}

pub fn is_system(name: &str) -> bool {
    SYSTEM.contains(&name.trim())
}

/// Whether text lacks the two characters that separate a record's properties.
pub fn is_storable(text: &str) -> bool {
    !text.contains(['\u{1}', '\u{2}'])
}

fn is_name(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains(char::is_control)
}

fn require(holds: bool, label: Label, cause: impl ToString) -> Result<(), (Label, String)> {
    if holds { Ok(()) } else { Err((label, cause.to_string())) }
}

impl Labels<'_> {
    pub fn to_properties(&self) -> Result<String, (Label, String)> {
        let Self { user_properties: user, message_id: id, tag, keys, message_group } = self;
        let mut text = String::with_capacity(384);
        let bytes: usize = user.iter().map(|(name, value)| name.len() + value.len()).sum();
        require(
            user.len() <= MAX_USER_PROPERTIES && bytes <= MAX_USER_PROPERTY_BYTES,
            Label::AllProperties,
            format_args!(
                "a message can have {MAX_USER_PROPERTIES} properties, of {MAX_USER_PROPERTY_BYTES} bytes in all"
            ),
        )?;
        for (name, value) in user {
            let refuse = |holds, why| {
                require(holds, Label::Property, format_args!("the property {name:?} {why}"))
            };
            refuse(!is_system(name), "is the broker's own")?;
            refuse(is_name(name) && is_storable(value), "has a blank name or a control character")?;
            properties::add(&mut text, name, value);
        }
        require(
            is_name(id) && id.len() <= MAX_ID_BYTES && !id.contains(' '),
            Label::MessageId,
            format_args!("a message id is one word of up to {MAX_ID_BYTES} bytes"),
        )?;
        properties::add(&mut text, UNIQ_KEY, id);
        if let Some(tag) = tag.filter(|it| !it.is_empty()) {
            let cause = "a tag cannot be blank, or have | or a control character";
            require(is_name(tag) && !tag.contains('|'), Label::Tag, cause)?;
            properties::add(&mut text, TAGS, tag);
        }
        if !keys.is_empty() {
            let cause = "a key cannot be blank, or have a control character";
            require(keys.iter().all(|key| is_name(key)), Label::Key, cause)?;
            // Remoting clients get all keys in one text, in which spaces separate them.
            if let Some(key) = keys.iter().find(|key| properties::keys(key).count() > 1) {
                let cause = format!(
                    "the key {key:?} has a space, which would make it several keys; a {NAME} can have spaces"
                );
                return Err((Label::Key, cause));
            }
            properties::add(&mut text, KEYS, &keys.join(" "));
        }
        if let Some(group) = message_group {
            require(
                is_name(group) && group.len() < MAX_MESSAGE_GROUP_BYTES,
                Label::MessageGroup,
                format_args!(
                    "a message group is under {MAX_MESSAGE_GROUP_BYTES} bytes, with no control character"
                ),
            )?;
            properties::add(&mut text, SHARDING_KEY, group);
        }
        Ok(text)
    }
}
