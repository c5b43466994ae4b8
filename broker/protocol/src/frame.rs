//! A command as bytes: `i32 length | u8 encoding | u24 header length | header | body`.

use bytes::{Buf, BufMut, BytesMut, TryGetError};

use crate::{Command, Encoding, Language, json_header};

/// Java clients drop a connection that carries a larger frame.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// Why some bytes are not a remoting frame.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is not between 8 bytes and 16 MiB")]
    Length(usize),
    #[error("the header encoding {0} is neither JSON (0) nor binary (1)")]
    Encoding(u8),
    #[error("the header is cut short")]
    Short,
    #[error("the header holds text that is not UTF-8")]
    Text(#[from] std::str::Utf8Error),
    #[error("the JSON header is malformed at byte {0}")]
    Json(usize),
}

impl From<TryGetError> for FrameError {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

/// The whole size of the frame that `input` starts with, once its length has arrived.
pub fn frame_bytes(input: &[u8]) -> Result<Option<usize>, FrameError> {
    match input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize + 4) {
        Some(size) if !(8..=MAX_FRAME_BYTES).contains(&size) => Err(FrameError::Length(size)),
        size => Ok(size),
    }
}

impl Command {
    /// Takes one frame off the front of `input`, or nothing if it has not all arrived.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Self>, FrameError> {
        let Some(size) = frame_bytes(input)?.filter(|size| *size <= input.len()) else {
            return Ok(None);
        };
        let mut rest = &input[4..size];
        let encoding = rest.get_u8();
        let header_bytes = rest.get_uint(3) as usize;
        let header = rest.get(..header_bytes).ok_or(FrameError::Short)?;
        let command = match encoding {
            0 => json_header::decode(str::from_utf8(header)?)?,
            1 => decode_binary(header)?,
            other => return Err(FrameError::Encoding(other)),
        };
        input.advance(8 + header_bytes);
        Ok(Some(match size - 8 - header_bytes {
            // Even an empty slice of `input` would keep the whole buffer alive for as long as a pull is held.
            0 => command,
            bytes => command.body(input.split_to(bytes)),
        }))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64(0);
        match self.encoding {
            Encoding::Json => json_header::encode(self, out),
            Encoding::Binary => self.encode_binary(out),
        }
        let header_bytes = out.len() - start - 8;
        let mut prefix = &mut out[start..];
        prefix.put_u32((4 + header_bytes + self.body.len()) as u32);
        prefix.put_u8(self.encoding as u8);
        prefix.put_uint(header_bytes as u64, 3);
        out.put_slice(&self.body);
    }

    fn encode_binary(&self, out: &mut Vec<u8>) {
        out.put_i16(self.code as i16);
        out.put_u8(self.language.0);
        out.put_i16(self.version as i16);
        out.put_i32(self.opaque);
        out.put_i32(self.flag);
        put_text(out, 4, &self.remark);
        out.put_u32(
            self.fields.iter().map(|(key, value)| 6 + key.len() + value.len()).sum::<usize>()
                as u32,
        );
        for (key, value) in self.fields.iter() {
            put_text(out, 2, key);
            put_text(out, 4, value);
        }
    }
}

fn decode_binary(mut header: &[u8]) -> Result<Command, FrameError> {
    let code = header.try_get_i16()?.into();

    let mut command = Command {
        encoding: Encoding::Binary,
        code,
        language: Language::at(Some(header.try_get_u8()?.into())),
        version: header.try_get_i16()?.into(),
        opaque: header.try_get_i32()?,
        flag: header.try_get_i32()?,
        remark: str::from_utf8(take_sized(&mut header, 4)?)?.to_owned(),
        ..Command::default()
    };
    let mut map = take_sized(&mut header, 4)?;
    while !map.is_empty() {
        let key = str::from_utf8(take_sized(&mut map, 2)?)?;
        command.fields.push(key, str::from_utf8(take_sized(&mut map, 4)?)?);
    }
    Ok(command)
}

/// Takes a length of `width` bytes, and then that many bytes.
pub(crate) fn take_sized<'a>(input: &mut &'a [u8], width: usize) -> Result<&'a [u8], TryGetError> {
    let requested = input.try_get_uint(width)? as usize;
    let available = input.len();
    input.split_off(..requested).ok_or(TryGetError { requested, available })
}

pub(crate) fn put_text(out: &mut Vec<u8>, width: usize, text: &str) {
    out.put_uint(text.len() as u64, width);
    out.put_slice(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn frame(encoding: u8, header: &[u8]) -> BytesMut {
        let mut out = BytesMut::new();
        out.put_u32(header.len() as u32 + 4);
        out.put_u8(encoding);
        out.put_uint(header.len() as u64, 3);
        out.put_slice(header);
        out
    }

    #[test]
    fn writes_a_binary_header_in_rocketmqs_layout() {
        let mut out = Vec::new();
        let command = Command::response(19).remark("r").field("k", 12);
        Command { encoding: Encoding::Binary, opaque: 5, ..command }.encode(&mut out);
        let header =
            b"\0\x13\x07\x02\x01\0\0\0\x05\0\0\0\x01\0\0\0\x01r\0\0\0\x09\0\x01k\0\0\0\x0212";
        assert_eq!(out, frame(1, header));
    }

    #[test]
    fn refuses_an_impossible_length_before_the_frame_arrives() {
        for start in [&b"GET / HTTP/1.1"[..], b"\0\0\0\x01x"] {
            assert!(matches!(Command::decode(&mut start.into()), Err(FrameError::Length(_))));
        }
    }

    proptest! {
        #[test]
        fn a_command_reads_back_only_once_it_is_whole(
            binary: bool, code: i16, opaque: i32, remark: String,
            fields: Vec<(String, String)>, body: Vec<u8>,
        ) {
            let encoding = if binary { Encoding::Binary } else { Encoding::Json };
            let mut command = Command::request(code.into()).remark(remark).body(body);
            (command.encoding, command.opaque) = (encoding, opaque);
            fields.iter().for_each(|(key, value)| command.fields.push(key, value));
            let mut out = Vec::new();
            command.encode(&mut out);
            for cut in [0, 3, 7, out.len() - 1] {
                prop_assert!(Command::decode(&mut out[..cut].into()).unwrap().is_none());
            }
            prop_assert_eq!(Command::decode(&mut out[..].into()).unwrap(), Some(command));
        }

        #[test]
        fn a_whole_frame_of_any_bytes_is_a_command_or_an_error(encoding in 0u8..3, header: Vec<u8>) {
            prop_assert!(!matches!(Command::decode(&mut frame(encoding, &header)), Ok(None)));
        }
    }
}
