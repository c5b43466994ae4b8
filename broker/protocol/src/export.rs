//! The bodies of the requests that export and import pending messages. They are private to the `tminus` program,
//! which turns them into JSON lines and back.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::message::{Message, MessageError};

/// The most messages that one import request can have.
pub const MAX_IMPORTED: usize = 1024;
/// The queue number of an imported message that leaves the choice to the broker.
pub const ANY_QUEUE: u32 = u32::MAX;

/// A pending message on its way out of a broker, or into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Carried<'a> {
    /// What tells the message from all others, if it has no name. It stays the same when the message moves.
    pub identity: u128,
    /// When the message is due. For a schedule that is being imported, this is its end.
    pub due_ms: u64,
    pub message: Message<'a>,
}

impl<'a> Carried<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u128(self.identity);
        out.put_u64(self.due_ms);
        self.message.encode(out);
    }

    /// Decodes the messages of a body, one by one. Nothing follows an error.
    pub fn all(mut body: &'a [u8]) -> impl Iterator<Item = Result<Self, MessageError>> {
        std::iter::from_fn(move || {
            (!body.is_empty()).then(|| Self::decode(&mut body).inspect_err(|_| body = &[]))
        })
    }

    fn decode(input: &mut &'a [u8]) -> Result<Self, MessageError> {
        let (identity, due_ms) = (input.try_get_u128()?, input.try_get_u64()?);
        Ok(Self { identity, due_ms, message: Message::decode(input)? })
    }
}

/// What an import request has done with one of its messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Imported {
    Stored,
    /// The message's name or identity is pending or remembered, so nothing has changed.
    Known,
    /// The message was due so long ago that it may have been imported, fired and forgotten. It was not stored.
    Stale,
    /// The fields are those that would refuse a send of the message.
    Refused {
        code: i32,
        remark: String,
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn carried_messages_read_back_and_a_cut_gives_one_error(identity: u128, due_ms: u64, body: Vec<u8>) {
            let message = Message {
                queue_id: ANY_QUEUE, flag: 2, queue_offset: 0, log_offset: 0, sys_flag: 0, born_ms: 5,
                born_host: "10.1.2.3:4".parse().unwrap(), store_ms: 7, reconsume_times: 8,
                body: &body, topic: "orders", properties: "",
            };
            let carried = Carried { identity, due_ms, message };
            let mut out = Vec::new();
            carried.encode(&mut out);
            prop_assert_eq!(Vec::from_iter(Carried::all(&out.repeat(2)).map(|it| it == Ok(carried))), [true; 2]);
            for cut in 1..out.len() {
                prop_assert_eq!(Vec::from_iter(Carried::all(&out[..cut]).map(|it| it.is_err())), [true]);
            }
        }
    }
}
