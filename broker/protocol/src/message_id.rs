//! The `offsetMsgId`: a broker's address and a commit log offset, in hexadecimal.

use std::fmt;
use std::net::SocketAddrV4;

/// An offset message id: the broker that stored a message, and the message's offset in the commit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub host: SocketAddrV4,
    pub offset: u64,
}

/// The error for a text that is not an offset message id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message id {0:?} is malformed: an offset message id has 32 hexadecimal digits")]
pub struct MalformedId(String);

impl MessageId {
    /// Reads the offset in an id. The host is left unread, since a broker's address can change.
    pub fn parse_offset(text: &str) -> Result<u64, MalformedId> {
        let digits = text.trim();
        let is_id = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let offset = is_id.then(|| u64::from_str_radix(&digits[16..], 16).ok()).flatten();
        offset.ok_or_else(|| MalformedId(text.chars().take(64).collect()))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = u64::from(self.host.ip().to_bits()) << 32 | u64::from(self.host.port());
        // Every send formats an id, and `{:032X}` is slow, as it pads a character at a time.
        let id = u128::from(host) << 64 | u128::from(self.offset);
        let digits: [u8; 32] =
            std::array::from_fn(|at| b"0123456789ABCDEF"[(id >> (124 - 4 * at)) as usize & 15]);
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_the_host_then_the_offset() {
        let id = MessageId { host: "127.0.0.1:10911".parse().unwrap(), offset: 0xABC };
        assert_eq!(id.to_string(), "7F00000100002A9F0000000000000ABC");
        assert_eq!(MessageId::parse_offset(" 7f00000100002a9f0000000000000abc\n"), Ok(0xABC));
        for text in ["", "7F00", "7F00000100002A9F+000000000000ABC", &"é".repeat(16)] {
            assert!(MessageId::parse_offset(text).is_err(), "{text}");
        }
    }
}
