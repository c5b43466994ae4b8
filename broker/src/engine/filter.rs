//! Which of a queue's messages a consumer wants.

use tminus_protocol::properties::tag_hash;

use super::calls::{Answer, Refusal};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Empty for every message. Clients check the tag itself, as they do with RocketMQ.
    tag_hashes: Vec<i32>,
}

impl Filter {
    /// Reads a tag expression: `*`, or `paid || shipped`.
    pub fn parse(language: &str, expression: &str) -> Answer<Self> {
        if !language.is_empty() && !language.eq_ignore_ascii_case("TAG") {
            return Err(Refusal::BadFilter(format!(
                "{language:?} filters are not supported; filter by tag"
            )));
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tag_hashes: Vec<_> =
            tags.filter(|_| expression.trim() != "*").map(tag_hash).collect();
        tag_hashes.sort_unstable();
        Ok(Self { tag_hashes })
    }

    pub(super) fn takes_all(&self) -> bool {
        self.tag_hashes.is_empty()
    }

    pub(super) fn takes(&self, tag_hash: i32) -> bool {
        self.takes_all() || self.tag_hashes.binary_search(&tag_hash).is_ok()
    }
}
