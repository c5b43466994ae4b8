//! Sending for a client that sees one broker, as gRPC's and HTTP's do: which shard takes a send, and how its
//! retries are stored once.

use tminus_engine::api::{Answer, Delay, Naming, SendReceipt, SendRequest};
use tminus_protocol::timer_name::{self, IfExists};

use super::Shards;
use crate::service::send_options::SendOptions;

pub const NEW_TOPIC_QUEUES: u32 = 4;
/// The most messages in one send.
pub const MAX_MESSAGES: usize = 1024;

impl Shards {
    /// A name that has a lone delayed message stored once, if its sender keeps `message_id` when it tries again. A
    /// message group gets none while there are several shards, since it must keep to its own.
    pub fn name_to_store_once(
        &self,
        asked: &SendOptions,
        message_id: &str,
        body: &[u8],
        order: Option<&str>,
    ) -> Option<Naming> {
        (asked.delay != Delay::None && (order.is_none() || !self.are_several())).then(|| {
            let send = asked.fingerprint(message_id, body);
            Naming { name: send.name_under(""), if_exists: IfExists::Keep, send }
        })
    }

    /// Sends to the shard that the send's name or its `order` calls for, and returns that shard's name.
    pub async fn send_anywhere(
        &self,
        send: SendRequest,
        order: Option<&str>,
    ) -> Answer<(String, SendReceipt)> {
        match send.naming.as_ref().map(|it| timer_name::is_given(&it.name)) {
            Some(true) => Box::pin(self.send_named(send)).await,
            Some(false) => Box::pin(self.send_once(send)).await,
            None => self.send(send, order).await,
        }
    }
}
