//! Reading a whole YAML file, and saying in a user's words why one cannot be read.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use super::apache::ApacheFile;

/// Characters that look like spaces, and that YAML does not take for them.
const FALSE_SPACES: [(char, &str); 3] =
    [('\t', "a tab"), ('\u{a0}', "a no-break space"), ('\u{3000}', "a full-width space")];
/// Each suspect line costs one more parse of the file.
const MAX_SUSPECT_LINES: usize = 100;

/// Parses one of the broker's own files. Returns `None` for one that has nothing but comments.
pub(crate) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    parse(text, str::to_owned).map_err(|cause| unless_apaches(text, cause))
}

/// Parses a file that holds secrets. No error quotes the file, since a slip can put a secret anywhere in it.
pub fn from_secret_yaml<T: DeserializeOwned>(text: &str) -> Result<Option<T>> {
    parse(text, unquoted)
}

/// The reason to refuse `text`: that it is one of Apache RocketMQ's files, or else `cause`.
pub(crate) fn unless_apaches(text: &str, cause: anyhow::Error) -> anyhow::Error {
    ApacheFile::recognise(text).map_or(cause, |file| anyhow!(file.refusal()))
}

fn parse<T: DeserializeOwned>(text: &str, reword: fn(&str) -> String) -> Result<Option<T>> {
    let text = text.trim_start_matches('\u{feff}');
    serde_yaml::from_str(text).map_err(|error| {
        let error = error.to_string();
        anyhow!(false_space::<T>(text, &error).unwrap_or_else(|| reword(&plain_words(&error))))
    })
}

/// Names the false space that causes `error`, if one does. Such a character is harmless in a comment and in
/// many values, so a line is blamed only if real spaces in it change the outcome.
fn false_space<T: DeserializeOwned>(text: &str, error: &str) -> Option<String> {
    let lines = Vec::from_iter(text.lines());
    let suspects = lines.iter().enumerate().flat_map(|(at, line)| {
        FALSE_SPACES.iter().filter(|(c, _)| line.contains(*c)).map(move |space| (at, space))
    });
    let (at, (_, name)) = suspects.take(MAX_SUSPECT_LINES).find(|&(at, &(space, _))| {
        let mended = text.split_inclusive('\n').enumerate().map(|(number, line)| {
            if number == at { line.replace(space, " ") } else { line.to_owned() }
        });
        let outcome = serde_yaml::from_str::<Option<T>>(&String::from_iter(mended));
        outcome.err().is_none_or(|other| other.to_string() != error)
    })?;
    Some(format!("line {} has {name}, where YAML takes only ordinary spaces", at + 1))
}

/// Replaces the YAML reader's words for kinds of value with those that the docs use.
fn plain_words(error: &str) -> String {
    [
        ("invalid type: sequence", "found a list"),
        ("invalid type: map", "found keys with values"),
        ("invalid type: unit value", "found nothing"),
        ("invalid type: string", "found the text"),
        ("invalid type:", "found the"),
        ("expected a sequence", "expected a list"),
        ("expected a string", "expected a single value"),
        ("expected a boolean", "expected true or false"),
        ("expected path string", "expected a path"),
    ]
    .iter()
    .fold(error.to_owned(), |error, (theirs, ours)| error.replace(theirs, ours))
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
