//! A header's `extFields`: a few short strings, kept in one buffer.

use std::fmt::{self, Display, Write};
use std::ops::Range;
use std::str::FromStr;

/// The error for a header field that is missing, or whose value cannot be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the request has no {0} field")]
    Missing(&'static str),
    #[error("the request's {0} field cannot be {1:?}")]
    Invalid(&'static str, String),
}

/// The keys and values of a header's `extFields`, in their order.
#[derive(Clone, Default)]
pub struct Fields {
    pub(crate) text: String,
    /// For each field, where in `text` its key starts and ends, and where its value starts and ends.
    pub(crate) pairs: Vec<[u32; 4]>,
}

impl Fields {
    pub(crate) fn pair(key: Range<usize>, value: Range<usize>) -> [u32; 4] {
        [key.start, key.end, value.start, value.end].map(|at| at as u32)
    }

    #[inline]
    pub fn push(&mut self, key: &str, value: impl Display) {
        self.push_with(key, |text| _ = write!(text, "{value}"));
    }

    /// Adds a field as [`Self::push`] does, without the cost of formatting.
    #[inline]
    pub fn push_text(&mut self, key: &str, value: &str) {
        self.push_with(key, |text| text.push_str(value));
    }

    #[inline]
    fn push_with(&mut self, key: &str, write: impl FnOnce(&mut String)) {
        if self.pairs.is_empty() {
            self.text = String::with_capacity(256);
            self.pairs = Vec::with_capacity(8);
        }
        let key_at = self.text.len()..self.text.len() + key.len();
        self.text.push_str(key);
        write(&mut self.text);
        self.pairs.push(Self::pair(key_at.clone(), key_at.end..self.text.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = |start: u32, end: u32| &self.text[start as usize..end as usize];
        self.pairs.iter().map(move |&[a, b, c, d]| (text(a, b), text(c, d)))
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&str> {
        // Most keys are one letter, so a call to `memcmp` would cost more than this loop.
        let is_key = |&&[start, end, ..]: &&[u32; 4]| {
            (end - start) as usize == key.len()
                && self.text.as_bytes()[start as usize..]
                    .iter()
                    .zip(key.bytes())
                    .all(|(a, b)| *a == b)
        };
        self.pairs
            .iter()
            .find(is_key)
            .map(|&[.., start, end]| &self.text[start as usize..end as usize])
    }

    pub fn text(&self, key: &'static str) -> Result<&str, FieldError> {
        self.get(key).ok_or(FieldError::Missing(key))
    }

    pub fn optional<T: FromStr>(&self, key: &'static str) -> Result<Option<T>, FieldError> {
        let parse = |text: &str| text.parse().map_err(|_| FieldError::Invalid(key, text.into()));
        self.get(key).filter(|text| !text.is_empty()).map(parse).transpose()
    }

    pub fn required<T: FromStr>(&self, key: &'static str) -> Result<T, FieldError> {
        self.optional(key)?.ok_or(FieldError::Missing(key))
    }

    /// Reads a boolean. Java writes `true`, Python `True`, and the C++ client `1`.
    pub fn flag(&self, key: &'static str) -> Result<Option<bool>, FieldError> {
        match self.get(key).unwrap_or_default() {
            "" => Ok(None),
            text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(Some(false)),
            text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(Some(true)),
            text => Err(FieldError::Invalid(key, text.into())),
        }
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boolean_is_read_in_each_clients_spelling_and_never_guessed() {
        let read = |text| {
            let mut fields = Fields::default();
            fields.push_text("batch", text);
            fields.flag("batch")
        };
        assert_eq!(["1", "true", "True"].map(read), [const { Ok(Some(true)) }; 3]);
        assert_eq!(["0", "false", "FALSE"].map(read), [const { Ok(Some(false)) }; 3]);
        assert_eq!(read(""), Ok(None));
        assert_eq!(read("yes"), Err(FieldError::Invalid("batch", "yes".to_owned())));
    }
}
