//! The requests that find, count, cancel and reschedule delayed messages. Only `recall` works on Apache
//! RocketMQ too.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tminus_protocol::Command;
use tminus_protocol::bodies::to_json;
use tminus_protocol::codes::request;
use tminus_protocol::pending::{Action, Change, Changed, Counts, List, Page, Target};

use crate::{Connection, Result};

impl Connection {
    /// Cancels a delayed message by its recall handle, and gives its unique key.
    pub async fn recall(&self, topic: &str, handle: &str) -> Result<String> {
        let request = Command::request(request::RECALL_MESSAGE).field("topic", topic);
        Ok(self.call(request.field("recallHandle", handle)).await?.fields.required("msgId")?)
    }

    pub async fn change_pending(&self, target: Target, action: Action) -> Result<Changed> {
        self.change(Change { target, action, one_of: None }).await
    }

    pub async fn change(&self, change: Change) -> Result<Changed> {
        self.call_json(request::CHANGE_PENDING, &change).await
    }

    pub async fn find_delayed(&self, target: &Target) -> Result<Page> {
        self.call_json(request::FIND_DELAYED, target).await
    }

    pub async fn list_pending(&self, list: &List) -> Result<Page> {
        self.call_json(request::LIST_PENDING, list).await
    }

    pub async fn count_pending(&self) -> Result<Counts> {
        self.call_json(request::COUNT_PENDING, &()).await
    }

    pub(crate) async fn call_json<T: DeserializeOwned>(
        &self,
        code: i32,
        body: &impl Serialize,
    ) -> Result<T> {
        Ok(serde_json::from_slice(
            &self.call(Command::request(code).body(to_json(body))).await?.body,
        )?)
    }
}
