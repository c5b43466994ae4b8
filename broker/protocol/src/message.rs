//! A message as a pull response carries it, and as a batch send does.

use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, TryGetError};

use crate::frame::{put_text, take_sized};

/// The limit on a body unless the broker is told otherwise, which is RocketMQ's.
pub const DEFAULT_BODY_BYTES: usize = 4 << 20;
/// The largest body that any broker takes. With its header it must fit the 16 MiB frame that stock clients
/// read, and leave other connections room in the broker's 16 MiB budgets for requests and for answers.
pub const MAX_BODY_BYTES: usize = 12 << 20;
/// The range of the `maxBodySize` setting.
pub const BODY_SETTING_BYTES: RangeInclusive<usize> = 1 << 10..=MAX_BODY_BYTES;
/// The two bits of `sysFlag` that mark a transaction's message. Both together mean a rollback.
pub const TRANSACTION_FLAGS: i32 = 0xC;
pub const TRANSACTION_COMMITTED: i32 = 0x8;
/// The bits of `sysFlag` that say whether a body is compressed, and how.
pub const COMPRESSION_FLAGS: i32 = 0x701;
/// The bits of `sysFlag` that make a consumer's client unpack a body into several messages.
pub const INNER_BATCH_FLAGS: i32 = 0xC0;

const MAGIC: u32 = 0xDAA3_20A7;
/// The magic number of a message with a two-byte topic length, for the retry topics of groups with long
/// names.
const MAGIC_LONG_TOPIC: u32 = 0xDAA3_20AB;
const BORN_HOST_V6: i32 = 0x10;
const STORE_HOST_V6: i32 = 0x20;
const SYS_FLAG_AT: usize = 36;
const STORE_HOST_AT: usize = 64;

/// The error for bytes that are not an encoded message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is malformed: {0}")]
pub struct MessageError(&'static str);

impl From<TryGetError> for MessageError {
    fn from(_: TryGetError) -> Self {
        Self("it is cut short")
    }
}

/// A stored message in RocketMQ's layout. Its body, topic and properties are borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub queue_id: u32,
    pub flag: i32,
    pub queue_offset: u64,
    pub log_offset: u64,
    pub sys_flag: i32,
    pub born_ms: i64,
    pub born_host: SocketAddr,
    pub store_ms: u64,
    pub reconsume_times: i32,
    pub body: &'a [u8],
    pub topic: &'a str,
    pub properties: &'a str,
}

impl<'a> Message<'a> {
    /// Takes one message off the front of `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, MessageError> {
        let size = (input.try_get_u32()? as usize).saturating_sub(4);
        let mut rest = input.split_off(..size).ok_or(MessageError("it is cut short"))?;
        let topic_width = match rest.try_get_u32()? {
            MAGIC => 1,
            MAGIC_LONG_TOPIC => 2,
            _ => return Err(MessageError("its magic number is unknown")),
        };
        let _body_crc = rest.try_get_u32()?;
        let queue_id = rest.try_get_u32()?;
        let flag = rest.try_get_i32()?;
        let queue_offset = rest.try_get_u64()?;
        let log_offset = rest.try_get_u64()?;
        let sys_flag = rest.try_get_i32()?;
        let born_ms = rest.try_get_i64()?;
        let born_host = take_host(&mut rest, sys_flag & BORN_HOST_V6 != 0)?;
        let store_ms = rest.try_get_u64()?;
        let _store_host = take_host(&mut rest, sys_flag & STORE_HOST_V6 != 0)?;
        let reconsume_times = rest.try_get_i32()?;
        let _prepared_offset = rest.try_get_u64()?;
        Ok(Self {
            queue_id,
            flag,
            queue_offset,
            log_offset,
            sys_flag: sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6),
            born_ms,
            born_host,
            store_ms,
            reconsume_times,
            body: take_sized(&mut rest, 4)?,
            topic: take_text(&mut rest, topic_width)?,
            properties: take_text(&mut rest, 2)?,
        })
    }

    /// Appends the message to `out`, and leaves `storeHost` empty for [`set_store_host`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let long_topic = self.topic.len() > i8::MAX as usize;
        let born_v6 = if self.born_host.is_ipv6() { BORN_HOST_V6 } else { 0 };
        out.put_u32(0);
        out.put_u32(if long_topic { MAGIC_LONG_TOPIC } else { MAGIC });
        out.put_u32(crc32fast::hash(self.body) & 0x7FFF_FFFF);
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.log_offset);
        out.put_i32(self.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6) | born_v6);
        out.put_i64(self.born_ms);
        match self.born_host.ip() {
            IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
            IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
        }
        out.put_u32(self.born_host.port().into());
        out.put_u64(self.store_ms);
        out.put_u64(0);
        out.put_i32(self.reconsume_times);
        out.put_u64(0);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        put_text(out, if long_topic { 2 } else { 1 }, self.topic);
        put_text(out, 2, self.properties);
        let size = (out.len() - start) as u32;
        (&mut out[start..]).put_u32(size);
    }
}

/// Reads the `storeHost` of the first encoded message, which must be an IPv4 host. Returns `None` if the
/// bytes end before that field does.
pub fn store_host(messages: &[u8]) -> Option<SocketAddrV4> {
    let born_v6 = messages.get(SYS_FLAG_AT..)?.try_get_i32().ok()? & BORN_HOST_V6 != 0;
    let mut field = messages.get(STORE_HOST_AT + if born_v6 { 12 } else { 0 }..)?;
    Some(SocketAddrV4::new(field.try_get_u32().ok()?.into(), field.try_get_u32().ok()? as u16))
}

/// Fills in `storeHost` in each of the messages that [`Message::encode`] wrote to `messages`.
pub fn set_store_host(mut messages: &mut [u8], host: SocketAddrV4) {
    while !messages.is_empty() {
        let (message, rest) = messages.split_at_mut((&messages[..]).get_u32() as usize);
        let born_v6 = (&message[SYS_FLAG_AT..]).get_i32() & BORN_HOST_V6 != 0;
        let mut field = &mut message[STORE_HOST_AT + if born_v6 { 12 } else { 0 }..];
        field.put_u32(host.ip().to_bits());
        field.put_u32(host.port().into());
        messages = rest;
    }
}

/// One message in the body of a batch send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

impl<'a> BatchItem<'a> {
    /// Takes one item off the front of `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, MessageError> {
        let _size = input.try_get_u32()?;
        let _magic_and_crc = input.try_get_u64()?;
        let flag = input.try_get_i32()?;
        Ok(Self { flag, body: take_sized(input, 4)?, properties: take_text(input, 2)? })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32((22 + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        put_text(out, 2, self.properties);
    }
}

fn take_text<'a>(input: &mut &'a [u8], width: usize) -> Result<&'a str, MessageError> {
    str::from_utf8(take_sized(input, width)?).map_err(|_| MessageError("its text is not UTF-8"))
}

fn take_host(input: &mut &[u8], v6: bool) -> Result<SocketAddr, TryGetError> {
    let ip = match v6 {
        true => IpAddr::V6(input.try_get_u128()?.into()),
        false => IpAddr::V4(input.try_get_u32()?.into()),
    };
    Ok(SocketAddr::new(ip, input.try_get_u32()? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_message_reads_back_with_any_store_host_and_never_when_cut_short(
            ip: IpAddr, topic in "[a-z]{1,200}", properties: String, body: Vec<u8>,
        ) {
            let message = Message {
                queue_id: 1, flag: 2, queue_offset: 3, log_offset: 4, sys_flag: 0x301, born_ms: 5,
                born_host: SocketAddr::new(ip, 6), store_ms: 7, reconsume_times: 8,
                body: &body, topic: &topic, properties: &properties,
            };
            let mut out = Vec::new();
            message.encode(&mut out);
            set_store_host(&mut out, "10.1.2.3:10911".parse().unwrap());
            let at = if ip.is_ipv6() { 76 } else { 64 };
            prop_assert_eq!(&out[at..at + 8], [10, 1, 2, 3, 0, 0, 0x2A, 0x9F]);
            prop_assert_eq!(Message::decode(&mut &out[..]), Ok(message));
            for cut in 0..out.len() {
                prop_assert!(Message::decode(&mut &out[..cut]).is_err());
            }
        }

        #[test]
        fn a_batch_item_reads_back_and_never_when_cut_short(properties: String, body: Vec<u8>) {
            let item = BatchItem { flag: 9, body: &body, properties: &properties };
            let mut out = Vec::new();
            item.encode(&mut out);
            prop_assert_eq!(BatchItem::decode(&mut &out[..]), Ok(item));
            for cut in 0..out.len() {
                prop_assert!(BatchItem::decode(&mut &out[..cut]).is_err());
            }
        }
    }
}
