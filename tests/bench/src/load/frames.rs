//! A send as bytes, and the check of its answer, without a JSON library on the common path.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, BytesMut};
use tminus_client::Queue;
use tminus_protocol::Command;
use tminus_protocol::codes::response;

use crate::brokers::{BROKER_NAME, LEVEL_SECONDS};

#[derive(Clone, Copy)]
pub enum Delay {
    None,
    Level(usize),
    /// A timer, this long after the message is made.
    After(Duration),
    /// A timer, at this time since the epoch.
    At(Duration),
}

impl Delay {
    /// The first level that is at least this long.
    pub fn level(least: Duration) -> Result<Self> {
        let index = LEVEL_SECONDS.iter().position(|it| Duration::from_secs(*it) >= least);
        Ok(Self::Level(index.context("no delay level is long enough")? + 1))
    }

    /// A level counts from the message's arrival, so its true time is a little later than this.
    pub fn due(self, born: Duration) -> Duration {
        match self {
            Self::None => born,
            Self::Level(level) => born + Duration::from_secs(LEVEL_SECONDS[level - 1]),
            Self::After(delay) => born + delay,
            Self::At(time) => time,
        }
    }
}

/// What the messages of a run have in common. Each body starts with the message's number.
#[derive(Clone, Copy)]
pub struct Messages {
    pub body_bytes: usize,
    pub delay: Delay,
}

pub const SMALL: Messages = Messages { body_bytes: 128, delay: Delay::None };

/// What a send does with the key or the name of an order.
#[derive(Clone, Copy)]
pub enum Key {
    Has(u64),
    Cancels(u64),
    HasName(u64),
    CancelsName(u64),
}

/// One send, with a key and a tag.
pub struct Request<'a> {
    pub messages: Messages,
    pub queue: Queue<'a>,
    pub opaque: u64,
    /// The number that the body starts with.
    pub number: u64,
    pub key: Key,
    pub born_ms: u64,
}

impl Messages {
    /// Appends a request with a random key. Its opaque is `number`.
    pub fn encode(self, queue: Queue, number: u64, born_ms: u64, out: &mut Vec<u8>) -> Result<()> {
        let key = Key::Has(fastrand::u64(..));
        Request { messages: self, queue, opaque: number, number, key, born_ms }.encode(out)
    }
}

impl Request<'_> {
    /// Appends the request as Java 5.5.0 writes it.
    pub fn encode(self, out: &mut Vec<u8>) -> Result<()> {
        let Self { messages, queue, opaque, number, key, born_ms } = self;
        let start = out.len();
        out.put_u64(0);
        out.put_slice(br#"{"code":310,"extFields":{"a":"bench","b":""#);
        out.put_slice(queue.topic.as_bytes());
        write!(out, r#"","c":"TBW102","d":"4","e":"{}","f":"0","g":"{born_ms}"#, queue.number)?;
        let (property, order) = match key {
            Key::Has(order) => ("KEYS", order),
            Key::Cancels(order) => ("TMINUS_CANCEL_KEY", order),
            Key::HasName(order) => ("TMINUS_NAME", order),
            Key::CancelsName(order) => ("TMINUS_CANCEL_NAME", order),
        };
        write!(out, r#"","h":"0","i":"{property}\u0001order-"#)?;
        put_hex(out, &order.to_be_bytes());
        match messages.delay {
            Delay::None => {}
            Delay::Level(level) => write!(out, r"\u0002DELAY\u0001{level}")?,
            timer => {
                let due_ms = timer.due(Duration::from_millis(born_ms)).as_millis() as u64;
                write!(out, r"\u0002TIMER_DELIVER_MS\u0001{due_ms}")?;
            }
        }
        // The client's address, process and class loader; then the time and a counter.
        out.put_slice(br"\u0002UNIQ_KEY\u00017F0000013A9C18B4AAC2");
        put_hex(out, &(born_ms << 16 | number & 0xFFFF).to_be_bytes()[2..]);
        out.put_slice(br#"\u0002WAIT\u0001true\u0002TAGS\u0001timeout\u0002","j":"0","k":"false""#);
        write!(out, r#","m":"false","n":"{BROKER_NAME}"}},"flag":0,"language":"JAVA","#)?;
        write!(out, r#""opaque":{opaque},"serializeTypeCurrentRPC":"JSON","version":513}}"#)?;

        let header_bytes = out.len() - start - 8;
        let mut prefix = &mut out[start..];
        prefix.put_u32((4 + header_bytes + messages.body_bytes) as u32);
        prefix.put_u32(header_bytes as u32);
        out.put_u64(number);
        out.put_bytes(b'x', messages.body_bytes - 8);
        Ok(())
    }
}

fn put_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let digit = |value: u8| b"0123456789ABCDEF"[usize::from(value)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}

/// The number of the message that a whole frame acknowledges. A refusal is an error.
pub fn acknowledged(frame: &[u8]) -> Result<usize> {
    if let Some(number) = plain_success(&frame[8..]) {
        return Ok(number);
    }
    let answer = Command::decode(&mut BytesMut::from(frame))?.context("a frame is cut short")?;
    let Command { code, remark, opaque, .. } = answer;
    ensure!(code == response::SUCCESS, "a send was refused: {remark} (code {code})");
    Ok(opaque as usize)
}

/// Both brokers write the code first, and the opaque near the end.
fn plain_success(header: &[u8]) -> Option<usize> {
    opaque(header.strip_prefix(br#"{"code":0,"#)?)
}

/// The opaque in a JSON header.
pub fn opaque(header: &[u8]) -> Option<usize> {
    const KEY: &[u8] = br#""opaque":"#;
    let at = header.windows(KEY.len()).rposition(|window| window == KEY)?;
    let digits = header[at + KEY.len()..].iter().take_while(|byte| byte.is_ascii_digit());
    digits.map(|digit| usize::from(digit - b'0')).reduce(|number, digit| number * 10 + digit)
}

#[cfg(test)]
mod tests {
    use tminus_protocol::{Encoding, properties};

    use super::*;

    #[test]
    fn a_rendered_send_decodes() {
        let messages = Messages { delay: Delay::After(Duration::from_secs(2)), ..SMALL };
        let mut out = Vec::new();
        messages.encode(Queue { topic: "orders", number: 13 }, 77, 5000, &mut out).unwrap();
        let send = Command::decode(&mut BytesMut::from(&out[..])).unwrap().unwrap();
        assert_eq!((send.code, send.opaque, send.body.len(), send.body[7]), (310, 77, 128, 77));
        assert_eq!(send.fields.required::<u32>("e").unwrap(), 13);
        let text: String = send.fields.required("i").unwrap();
        assert_eq!(properties::get(&text, properties::TIMER_DELIVER_MS), Some("7000"));
        assert_eq!(properties::get(&text, properties::UNIQ_KEY).map(str::len), Some(32));
    }

    #[test]
    fn only_a_success_acknowledges() {
        for encoding in [Encoding::Json, Encoding::Binary] {
            let answer = |code| {
                let mut frame = Vec::new();
                Command { encoding, opaque: 1205, ..Command::response(code) }.encode(&mut frame);
                acknowledged(&frame).ok()
            };
            assert_eq!((answer(0), answer(10)), (Some(1205), None));
        }
    }
}
