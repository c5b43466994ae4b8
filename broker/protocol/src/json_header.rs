//! Encodes and decodes a JSON header. Every send has one, and with serde_json alone the header costs a fifth
//! of a send's time. So the two objects, their strings and their integers are done here, and serde_json does
//! the rest.

use std::ops::Range;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Command, Fields, FrameError, Language};

type Result<T> = std::result::Result<T, FrameError>;

/// The spare capacity of the reader's buffer, for unescaped copies of the strings that have escapes.
const UNESCAPED_BYTES: usize = 256;

pub(crate) fn encode(command: &Command, out: &mut Vec<u8>) {
    put_number(out, r#"{"code":"#, command.code);
    out.extend_from_slice(br#","extFields":{"#);
    let is_plain = is_plain(&command.fields.text);
    for (key, value) in command.fields.iter() {
        for (text, end) in [(key, b':'), (value, b',')] {
            put_string(out, text, is_plain);
            out.push(end);
        }
    }
    out.pop_if(|last| *last == b',');
    put_number(out, r#"},"flag":"#, command.flag);
    out.extend_from_slice(br#","language":"#);
    put_string(out, command.language.name(), true);
    put_number(out, r#","opaque":"#, command.opaque);
    if !command.remark.is_empty() {
        out.extend_from_slice(br#","remark":"#);
        put_string(out, &command.remark, false);
    }
    put_number(out, r#","version":"#, command.version);
    out.push(b'}');
}

/// Whether the text needs no escapes. The loop has no early exit, so that the compiler vectorises it.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
}

#[inline]
fn put_number(out: &mut Vec<u8>, before: &str, number: i32) {
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &str, is_plain: bool) {
    if !is_plain {
        return serde_json::to_writer(out, text).expect("a string serializes");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

pub(crate) fn decode(header: &str) -> Result<Command> {
    let mut text = String::with_capacity(header.len() + UNESCAPED_BYTES);
    text.push_str(header);
    let mut reader = Reader { header, at: 0, text };
    let mut command = Command::default();
    let mut pairs = Vec::with_capacity(16);
    reader.object(|reader, key| {
        let next = reader.peek();
        match &reader.text[key] {
            "code" => command.code = reader.integer()?,
            "flag" => command.flag = reader.integer()?,
            "opaque" => command.opaque = reader.integer()?,
            "version" => command.version = reader.integer()?,
            "language" => {
                let name = reader.scalar()?;
                command.language = Language::named(&reader.text[name]);
            }
            "remark" => command.remark = reader.other::<Option<_>>()?.unwrap_or_default(),
            "extFields" if next == Some(b'n') => reader.other::<()>()?,
            "extFields" => reader.object(|reader, key| {
                pairs.push(Fields::pair(key, reader.scalar()?));
                Ok(())
            })?,
            _ if next == Some(b'"') => _ = reader.string()?,
            _ => _ = reader.other::<IgnoredAny>()?,
        }
        Ok(())
    })?;
    match reader.peek() {
        None => Ok(Command { fields: Fields { text: reader.text, pairs }, ..command }),
        Some(_) => Err(reader.fault()),
    }
}

/// A cursor over a header. Each string that it reads is a range of `text`, which is a copy of the header
/// followed by the strings that had to be unescaped.
struct Reader<'a> {
    header: &'a str,
    at: usize,
    text: String,
}

impl Reader<'_> {
    fn fault(&self) -> FrameError {
        FrameError::Json(self.at)
    }

    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.header.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.take(byte) { Ok(()) } else { Err(self.fault()) }
    }

    /// Reads an object. `value` gets each key, and must read what follows the key.
    fn object(
        &mut self,
        mut value: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        self.expect(b'{')?;
        if self.take(b'}') {
            return Ok(());
        }
        loop {
            let key = self.string()?;
            self.expect(b':')?;
            value(self, key)?;
            if !self.take(b',') {
                return self.expect(b'}');
            }
        }
    }

    /// Moves up to the next quote or backslash, and says whether it is a quote.
    #[inline]
    fn plain_run(&mut self) -> Result<bool> {
        let rest = &self.header.as_bytes()[self.at..];
        let length = rest.iter().position(|byte| matches!(byte, b'"' | b'\\'));
        let length = length.ok_or_else(|| self.fault())?;
        self.at += length;
        Ok(rest[length] == b'"')
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Range<usize>> {
        self.expect(b'"')?;
        let start = self.at;
        let range = if self.plain_run()? { start..self.at } else { self.unescape(start)? };
        self.at += 1;
        Ok(range)
    }

    /// Reads a string that has escapes. Properties are separated by `\u0001` and `\u0002`, so such escapes
    /// have a fast path. Any other escape is rare, and goes to serde_json.
    #[inline(never)]
    fn unescape(&mut self, start: usize) -> Result<Range<usize>> {
        let first = self.text.len();
        let mut from = start;
        loop {
            self.text.push_str(&self.header[from..self.at]);
            match self.header.as_bytes()[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'u', b'0', b'0', b'0', digit @ b'0'..=b'9', ..] => {
                    self.text.push(char::from(digit - b'0'));
                }
                _ => {
                    self.at = start - 1;
                    let whole: String = self.other()?;
                    self.text.replace_range(first.., &whole);
                    self.at -= 1;
                    break;
                }
            }
            self.at += r"\u0000".len();
            from = self.at;
            self.plain_run()?;
        }
        Ok(first..self.text.len())
    }

    /// Reads a scalar as text, the way that Java's decoder reads one into a map of strings.
    #[inline]
    fn scalar(&mut self) -> Result<Range<usize>> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'"') => self.string(),
            Some(b'[' | b'{') => Err(self.fault()),
            Some(b'n') => self.other().map(|()| start..start),
            _ => self.other().map(|IgnoredAny| start..self.at),
        }
    }

    fn integer(&mut self) -> Result<i32> {
        self.peek();
        let rest = &self.header[self.at..];
        let length = rest.bytes().take_while(|byte| matches!(byte, b'-' | b'0'..=b'9')).count();
        let number = rest[..length].parse().map_err(|_| self.fault())?;
        self.at += length;
        Ok(number)
    }

    fn other<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut values = serde_json::Deserializer::from_str(&self.header[self.at..]).into_iter();
        let value = values.next().and_then(|value| value.ok()).ok_or_else(|| self.fault())?;
        self.at += values.byte_offset();
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const SAMPLE: &str = r#"{"code":-3,"extFields":{"a":"x\u0001é\u0002","b":"\ud83d\ude00\n","c":1,"d":null},
        "language":"GO","more":[{"a":"}"}],"remark":"r","opaque":7}"#;

    #[test]
    fn loose_values_and_unknown_keys_are_read() {
        let command = decode(SAMPLE).unwrap();
        let fields = [("a", "x\u{1}é\u{2}"), ("b", "😀\n"), ("c", "1"), ("d", "")];
        assert_eq!(Vec::from_iter(command.fields.iter()), fields);
        assert_eq!((command.code, command.opaque, command.language.name()), (-3, 7, "GO"));
        let bare = decode(r#" { "extFields" : null , "remark":null,"language":9 } "#).unwrap();
        assert_eq!(bare, Command { language: command.language, ..Command::default() });
        for bad in [r#"{"code":1.5}"#, r#"{"extFields":{"a":[]}}"#, r#"{"code":1,}"#, "{}x", "[]"] {
            assert!(decode(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn it_agrees_with_serde_json(
            fields in prop::collection::btree_map("(?s).{0,3}", "(?s)([\u{1}\u{2}a]{0,9}|.{0,9})", 0..4),
            remark: String, opaque: i32, is_pretty: bool,
        ) {
            let header = json!({"extFields": fields, "remark": remark, "opaque": opaque});
            let command = decode(&if is_pretty { format!("{header:#}") } else { header.to_string() }).unwrap();
            let read = command.fields.iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
            prop_assert_eq!(BTreeMap::from_iter(read), fields);
            prop_assert_eq!((&command.remark, command.opaque), (&remark, opaque));
            let mut out = Vec::new();
            encode(&command, &mut out);
            let written: Value = serde_json::from_slice(&out).unwrap();
            prop_assert_eq!(&written["extFields"], &header["extFields"]);
        }

        #[test]
        fn a_spoilt_header_never_panics_and_a_short_one_is_refused(at in 0..SAMPLE.len(), new in r#"["\\{}:,u0é]{0,3}"#) {
            let (start, end) = SAMPLE.split_at(SAMPLE.floor_char_boundary(at));
            prop_assert!(decode(start).is_err());
            let _ = decode(&[start, &new, end].concat());
        }
    }
}
