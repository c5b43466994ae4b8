//! Filters, which say which of a queue's messages a consumer wants.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tminus_protocol::properties::{self, TAGS, tag_hash};
use tminus_protocol::sql::Selector;

use super::error::{Answer, Refusal};

/// A parsed tag expression or SQL92 expression. The default filter takes every message.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The wanted tags, sorted by their hashes, or none to take every tag.
    tags: Vec<(i32, String)>,
    /// The SQL92 expression, which is tested on the messages themselves as they are read.
    pub selector: Option<Arc<Selector>>,
}

impl Filter {
    /// Reads SQL92, or a tag expression: `*`, or `paid || shipped`.
    pub fn parse(language: &str, expression: &str) -> Answer<Self> {
        if Self::is_sql(language) {
            let selector = expression
                .parse::<Selector>()
                .map_err(|cause| Refusal::BadFilter(cause.to_string()))?;
            return Ok(Self { selector: Some(selector.into()), ..Self::default() });
        }
        if !language.is_empty() && !language.eq_ignore_ascii_case("TAG") {
            return Err(Refusal::BadFilter(format!(
                "{language:?} filters are not supported; use TAG or SQL92"
            )));
        }
        let mut tags =
            Vec::from_iter(Self::tags(expression).map(|tag| (tag_hash(tag), tag.to_owned())));
        tags.sort_unstable();
        Ok(Self { tags, selector: None })
    }

    pub fn is_sql(language: &str) -> bool {
        language.eq_ignore_ascii_case("SQL92")
    }

    /// The tags that an expression names. `*` names none.
    pub fn tags(expression: &str) -> impl Iterator<Item = &str> {
        expression
            .split("||")
            .map(str::trim)
            .filter(|tag| !tag.is_empty() && expression.trim() != "*")
    }

    pub fn takes_all(&self) -> bool {
        self.tags.is_empty() && self.selector.is_none()
    }

    /// Whether the filter may want a message, as far as its queue entry shows.
    pub fn takes(&self, tag_hash: i32) -> bool {
        self.tags.is_empty() || self.tags.binary_search_by_key(&tag_hash, |(hash, _)| *hash).is_ok()
    }

    /// Whether the filter wants a message. Two tags can have one hash, so only the properties decide that.
    pub fn passes(&self, text: &str) -> bool {
        match &self.selector {
            Some(selector) => selector.matches(text),
            None if self.tags.is_empty() => true,
            None => properties::get(text, TAGS)
                .is_some_and(|own| self.tags.iter().any(|(_, tag)| tag == own)),
        }
    }
}

/// A [`Filter`] as a client wrote it. Between replicas it is a pair of strings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct FilterText {
    pub language: String,
    pub expression: String,
}

impl FilterText {
    pub fn parse(&self) -> Answer<Filter> {
        Filter::parse(&self.language, &self.expression)
    }

    /// One spelling for all the ways to write a filter: `b||a` and `a || b` are the same.
    pub fn canonical(&self) -> String {
        if Filter::is_sql(&self.language) {
            return format!("SQL92 {}", self.expression.trim());
        }
        let tags = Vec::from_iter(BTreeSet::from_iter(Filter::tags(&self.expression)));
        if tags.is_empty() { "*".to_owned() } else { tags.join(" || ") }
    }

    /// The number by which a lease is reserved for the consumers that have this filter.
    pub fn id(&self) -> u32 {
        crc32fast::hash(self.canonical().as_bytes())
    }

    /// The id for a lease to keep. It is zero for the usual filter, which takes every message, so that records stay small.
    pub fn id_in_lease(&self) -> u32 {
        if self.expression == "*" { 0 } else { self.id() }
    }
}

impl From<(String, String)> for FilterText {
    fn from((language, expression): (String, String)) -> Self {
        Self { language, expression }
    }
}

impl From<FilterText> for (String, String) {
    fn from(text: FilterText) -> Self {
        (text.language, text.expression)
    }
}
