//! A filter's words, symbols and literals.

use super::{SqlError, Value};

const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

/// One unit of a filter's text.
#[derive(Debug)]
pub(super) enum Token<'a> {
    /// A keyword, a property's name, or a symbol.
    Word(&'a str),
    Literal(Value<String>),
}

pub(super) fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic() || "_$".contains(first))
}

pub(super) fn split(text: &str) -> Result<Vec<Token<'_>>, SqlError> {
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let until = |is_part: fn(char) -> bool| rest.find(|it| !is_part(it)).unwrap_or(rest.len());
        let (token, length) = if rest.starts_with("--") {
            (None, until(|it| it != '\n' && it != '\r'))
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let end = comment.find("*/").ok_or(SqlError("has a comment with no end".to_owned()))?;
            (None, end + 4)
        } else if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            (Some(Token::Word(symbol)), symbol.len())
        } else if is_name(rest) {
            let length = until(|it| it.is_ascii_alphanumeric() || "_$".contains(it));
            (Some(Token::Word(&rest[..length])), length)
        } else if first == '\'' || first == '.' || first.is_ascii_digit() {
            let (value, length) = if first == '\'' { quoted(rest)? } else { number(rest)? };
            (Some(Token::Literal(value)), length)
        } else {
            return Err(SqlError(format!("has {first:?} outside quotes")));
        };
        tokens.extend(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// Reads a quoted literal, and returns it with its length in the filter. Two quotes inside stand for one.
fn quoted(text: &str) -> Result<(Value<String>, usize), SqlError> {
    let mut end = 0;
    while text[end..].starts_with('\'') {
        let closing = text[end + 1..].find('\'');
        end += closing.ok_or(SqlError("has text with no closing quote".to_owned()))? + 2;
    }
    Ok((Value::Text(text[1..end - 1].replace("''", "'")), end))
}

fn number(text: &str) -> Result<(Value<String>, usize), SqlError> {
    let bytes = text.as_bytes();
    let is_part = |at: &usize| match bytes[*at].to_ascii_lowercase() {
        b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte.is_ascii_digit() || b".el".contains(&byte),
    };
    let digits = &text[..(0..bytes.len()).take_while(is_part).count()];
    let value = if digits.contains(['.', 'e', 'E']) {
        digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
    } else {
        let whole = digits.strip_suffix(['l', 'L']).unwrap_or(digits).parse::<i64>().ok();
        whole.map(|number| number.try_into().map_or(Value::Long(number), Value::Int))
    };
    Ok((
        value.ok_or_else(|| SqlError(format!("has {digits:?}, which is not a number")))?,
        digits.len(),
    ))
}
