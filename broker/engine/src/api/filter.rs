//! Filters, which say which of a queue's messages a consumer wants.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tminus_protocol::properties::tag_hash;
use tminus_protocol::sql::Selector;

use super::error::{Answer, Refusal};

/// A parsed tag expression or SQL92 expression. The default filter takes every message.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The wanted tags' hashes, sorted, or none to take every tag. Pull clients check the tag itself, as
    /// they do with RocketMQ.
    tag_hashes: Vec<i32>,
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
        let mut tag_hashes: Vec<_> = Self::tags(expression).map(tag_hash).collect();
        tag_hashes.sort_unstable();
        Ok(Self { tag_hashes, selector: None })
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
        self.tag_hashes.is_empty() && self.selector.is_none()
    }

    pub fn takes(&self, tag_hash: i32) -> bool {
        self.tag_hashes.is_empty() || self.tag_hashes.binary_search(&tag_hash).is_ok()
    }
}

/// A [`Filter`] as a client wrote it. Between replicas it is a pair of strings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct FilterText {
    pub language: String,
    pub expression: String,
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
