//! SQL92 filters over a message's properties, with RocketMQ's grammar, conversions and null logic.
//!
//! This folder imports only `properties` from the crate. Start here, at [`Selector`], which evaluates a
//! filter. `tokens.rs` splits a filter's text, and `parser.rs` builds its expression.

mod parser;
mod tokens;

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;

use crate::properties;

pub const MAX_BYTES: usize = 16 << 10;
pub const MAX_DEPTH: usize = 64;

/// Why a text is not an SQL92 filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the SQL92 filter {0}")]
pub struct SqlError(String);

/// A parsed filter, which says whether a message's properties pass it.
#[derive(Debug)]
pub struct Selector(Expression);

#[derive(Clone, Debug)]
enum Expression {
    Constant(Value<String>),
    Property(String),
    Negative(Box<Self>),
    Not(Box<Self>),
    Any(Vec<Self>),
    All(Vec<Self>),
    Equal(Box<[Self; 2]>),
    Compare(Box<[Self; 2]>, fn(Ordering) -> bool),
    /// A text test such as CONTAINS: the operand, the test, the text to look for, and what the test must
    /// give.
    Text(Box<Self>, fn(&str, &str) -> bool, String, bool),
    In(String, BTreeSet<String>),
}

/// The value of an expression. A property is text, and is read as whatever it is compared with. So `a > 1` is
/// not true of 1.5.
#[derive(Clone, Copy, Debug)]
enum Value<T> {
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Float(f64),
    Text(T),
}

/// The error for text that cannot be read as the type it is compared with. The whole filter then fails,
/// whatever surrounds the comparison.
struct Mismatch;

type Properties<'a> = HashMap<&'a str, &'a str>;

impl FromStr for Selector {
    type Err = SqlError;

    fn from_str(text: &str) -> Result<Self, SqlError> {
        if text.len() > MAX_BYTES {
            return Err(SqlError(format!("is longer than {MAX_BYTES} bytes")));
        }
        parser::parse(tokens::split(text)?).map(Self)
    }
}

impl Selector {
    pub fn matches(&self, properties: &str) -> bool {
        // Java's decoder drops a property whose value is empty.
        let properties = properties::iter(properties).filter(|(_, value)| !value.is_empty());
        matches!(self.0.truth(&properties.collect()), Ok(Some(true)))
    }
}

impl Expression {
    fn truth(&self, properties: &Properties) -> Result<Option<bool>, Mismatch> {
        Ok(match self.value(properties)? {
            Value::Null => None,
            value => Some(matches!(value, Value::Bool(true))),
        })
    }

    fn value<'a>(&'a self, properties: &Properties<'a>) -> Result<Value<&'a str>, Mismatch> {
        let pair =
            |[left, right]: &'a [Self; 2]| Ok((left.value(properties)?, right.value(properties)?));
        let truth = match self {
            Self::Constant(value) => return Ok(value.borrowed()),
            Self::Property(name) => {
                return Ok(properties.get(&**name).map_or(Value::Null, |text| Value::Text(*text)));
            }
            Self::Negative(inner) => {
                return Ok(match inner.value(properties)? {
                    Value::Int(number) => Value::Int(number.wrapping_neg()),
                    Value::Long(number) => Value::Long(number.wrapping_neg()),
                    Value::Float(number) => Value::Float(-number),
                    _ => Value::Null,
                });
            }
            Self::Not(inner) => inner.truth(properties)?.map(|truth| !truth),
            Self::Any(parts) => settle(parts, true, properties)?,
            Self::All(parts) => settle(parts, false, properties)?,
            Self::Equal(sides) => match pair(sides)? {
                (Value::Null, Value::Null) => Some(true),
                (Value::Null, _) => None,
                (_, Value::Null) => Some(false),
                (Value::Text(left), Value::Text(right)) => Some(left == right),
                (left, right) => Some(compare(left, right)?.is_eq()),
            },
            Self::Compare(sides, holds) => match pair(sides)? {
                (Value::Null, _) | (_, Value::Null) => None,
                (left, right) => Some(holds(compare(left, right)?)),
            },
            Self::Text(inner, test, part, wanted) => Some(matches!(
                inner.value(properties)?,
                Value::Text(text) if !part.is_empty() && test(text, part) == *wanted
            )),
            Self::In(name, list) => properties.get(&**name).map(|text| list.contains(*text)),
        };
        Ok(truth.map_or(Value::Null, Value::Bool))
    }
}

/// Evaluates an OR or an AND. The first part that equals `decisive` decides. Failing that, any null makes the
/// result null.
fn settle(
    parts: &[Expression],
    decisive: bool,
    properties: &Properties,
) -> Result<Option<bool>, Mismatch> {
    let mut result = Some(!decisive);
    for part in parts {
        match part.truth(properties)? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Value<String> {
    fn borrowed(&self) -> Value<&str> {
        match *self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Int(number) => Value::Int(number),
            Self::Long(number) => Value::Long(number),
            Self::Float(number) => Value::Float(number),
            Self::Text(ref text) => Value::Text(text),
        }
    }
}

fn compare(left: Value<&str>, right: Value<&str>) -> Result<Ordering, Mismatch> {
    use Value::*;
    let read = |text: &str, like: Value<&str>| match like {
        Int(_) => text.parse().ok().map(Int),
        Long(_) => text.parse().ok().map(Long),
        _ => text.trim().parse().ok().filter(|number: &f64| number.is_finite()).map(Float),
    };
    let whole = |value| if let Int(number) = value { Long(number.into()) } else { value };
    let (left, right) = match (left, right) {
        (Text(text), Bool(_)) => (Bool(text.eq_ignore_ascii_case("true")), right),
        (Bool(_), Text(_)) => return Err(Mismatch),
        (Text(a), Text(b)) => read(a, right).zip(read(b, left)).ok_or(Mismatch)?,
        (Text(text), _) => (read(text, right).ok_or(Mismatch)?, right),
        (_, Text(text)) => (left, read(text, left).ok_or(Mismatch)?),
        _ => (left, right),
    };
    Ok(match (whole(left), whole(right)) {
        (Bool(a), Bool(b)) => a.cmp(&b),
        (Long(a), Long(b)) => a.cmp(&b),
        (Long(a), Float(b)) => (a as f64).total_cmp(&b),
        (Float(a), Long(b)) => a.total_cmp(&(b as f64)),
        (Float(a), Float(b)) => a.total_cmp(&b),
        _ => Ordering::Less,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn null_and_text_that_is_no_number_follow_rocketmq() {
        let properties = "a\u{1}5\u{2}b\u{1}it's\u{2}c\u{1}1.5\u{2}on\u{1}TRUE\u{2}";
        for (filter, expected) in [
            ("a = 5 and a between -1 and 5 AND a <> 6 and c > 1.0 and c < a", true),
            ("b = 'it''s' and b in ('x', 'it''s') and b startswith 'it' and on = true", true),
            ("missing is null and a is not null /* why */ -- not\n", true),
            ("missing = 1 or a = 5", true),
            ("not (missing = 1)", false),
            ("missing not in ('x') or missing not contains 'x' or missing <> 'x'", false),
            ("not (missing contains 'x')", true),
            ("c > 1", false),
            ("b > 1 or a = 5", false),
            ("a = 5 or b > 1", true),
            ("on", false),
        ] {
            assert_eq!(
                filter.parse::<Selector>().unwrap().matches(properties),
                expected,
                "{filter}"
            );
        }
    }

    #[test]
    fn a_bad_filter_is_refused_with_the_cause() {
        let (nested, chained) = ("(".repeat(5000), "a = b".to_owned() + &" = c".repeat(1000));
        let negated = "not ".repeat(4000);
        let doubling = "(".repeat(30) + "a" + &" between 1 and 2)".repeat(30);
        for (filter, cause) in [
            ("", "ends too soon"),
            ("a = 'x", "no closing quote"),
            ("a like 'x%'", "\"like\""),
            ("a != 1", "'!'"),
            ("a = null", "IS NULL"),
            ("a > 'x'", "numbers"),
            ("a in (1)", "text in quotes"),
            ("a between 2 and 1", "lower bound"),
            ("1", "true or false"),
            ("a = 99999999999999999999", "not a number"),
            (&nested, "deeper than 64"),
            (&chained, "deeper than 64"),
            (&negated, "deeper than 64"),
            (&doubling, "numbers"),
            (&"a".repeat(MAX_BYTES + 1), "longer than"),
        ] {
            let error = filter.parse::<Selector>().unwrap_err().to_string();
            assert!(error.contains(cause), "{filter:.40}: {error}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_a_filter_or_an_error(
            text in r"((a|not|and|or|in|is|null|between|true|[0-9.eL]{1,3}|'é?'|[-+()<>=,/*'é]) ?){0,12}"
        ) {
            match text.parse::<Selector>() {
                Ok(selector) => prop_assert_eq!(selector.matches(""), selector.matches("z\u{1}1")),
                Err(error) => prop_assert!(error.to_string().starts_with("the SQL92 filter")),
            }
        }
    }
}
