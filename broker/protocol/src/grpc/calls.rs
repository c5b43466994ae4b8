//! The requests and responses of the gRPC service's methods.

use prost::Message;

use super::parts::*;

/// A response, whose status is how the protocol reports an error.
pub trait Outcome: Message + Default + 'static {
    fn status(&mut self) -> &mut Option<Status>;
}

macro_rules! outcomes {
    ($($response:ty),*) => {
        $(impl Outcome for $response {
            fn status(&mut self) -> &mut Option<Status> {
                &mut self.status
            }
        })*
    };
}

outcomes!(
    Done,
    RouteResponse,
    AssignmentResponse,
    SendResponse,
    RecallResponse,
    AckResponse,
    ChangeResponse
);

/// The response to a call that has nothing else to say.
#[derive(Clone, PartialEq, Message)]
pub struct Done {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
}

/// The request of `QueryRoute`: a topic, and the endpoints that the client dialled.
#[derive(Clone, PartialEq, Message)]
pub struct RouteRequest {
    #[prost(message, optional, tag = "1")]
    pub topic: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub endpoints: Option<Endpoints>,
}

/// The response of `QueryRoute`: the topic's queues.
#[derive(Clone, PartialEq, Message)]
pub struct RouteResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub message_queues: Vec<MessageQueue>,
}

/// The request of `QueryAssignment`, by which a push consumer asks which queues to receive from.
#[derive(Clone, PartialEq, Message)]
pub struct AssignmentRequest {
    #[prost(message, optional, tag = "1")]
    pub topic: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub group: Option<Resource>,
    #[prost(message, optional, tag = "3")]
    pub endpoints: Option<Endpoints>,
}

/// The response of `QueryAssignment`.
#[derive(Clone, PartialEq, Message)]
pub struct AssignmentResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub assignments: Vec<Assignment>,
}

/// One queue that a push consumer is to receive from.
#[derive(Clone, PartialEq, Message)]
pub struct Assignment {
    #[prost(message, optional, tag = "1")]
    pub message_queue: Option<MessageQueue>,
}

/// A heartbeat, or a notice of termination.
#[derive(Clone, PartialEq, Message)]
pub struct ClientNotice {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Resource>,
}

/// The request of `SendMessage`.
#[derive(Clone, PartialEq, Message)]
pub struct SendRequest {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<Envelope>,
}

/// The response of `SendMessage`, with an entry for each message.
#[derive(Clone, PartialEq, Message)]
pub struct SendResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<SendEntry>,
}

/// The result of sending one message.
#[derive(Clone, PartialEq, Message)]
pub struct SendEntry {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(string, tag = "2")]
    pub message_id: String,
    #[prost(string, tag = "3")]
    pub transaction_id: String,
    #[prost(int64, tag = "4")]
    pub offset: i64,
    #[prost(string, tag = "5")]
    pub recall_handle: String,
}

/// The request of `RecallMessage`, which cancels a delayed message by its recall handle.
#[derive(Clone, PartialEq, Message)]
pub struct RecallRequest {
    #[prost(message, optional, tag = "1")]
    pub topic: Option<Resource>,
    #[prost(string, tag = "2")]
    pub recall_handle: String,
}

/// The response of `RecallMessage`.
#[derive(Clone, PartialEq, Message)]
pub struct RecallResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(string, tag = "2")]
    pub message_id: String,
}

/// The request of `EndTransaction`, which commits a transaction or rolls it back.
#[derive(Clone, PartialEq, Message)]
pub struct EndTransactionRequest {
    #[prost(message, optional, tag = "1")]
    pub topic: Option<Resource>,
    #[prost(string, tag = "2")]
    pub message_id: String,
    #[prost(string, tag = "3")]
    pub transaction_id: String,
    #[prost(int32, tag = "4")]
    pub resolution: i32,
}

/// The request of `ReceiveMessage`, which asks the broker to choose messages and lease them.
#[derive(Clone, PartialEq, Message)]
pub struct ReceiveRequest {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub message_queue: Option<MessageQueue>,
    #[prost(message, optional, tag = "3")]
    pub filter_expression: Option<FilterExpression>,
    #[prost(int32, tag = "4")]
    pub batch_size: i32,
    #[prost(message, optional, tag = "5")]
    pub invisible_duration: Option<Time>,
    #[prost(bool, tag = "6")]
    pub auto_renew: bool,
    #[prost(message, optional, tag = "7")]
    pub long_polling_timeout: Option<Time>,
    #[prost(string, optional, tag = "8")]
    pub attempt_id: Option<String>,
}

/// One item in the response stream of `ReceiveMessage`. Each item has one field set.
#[derive(Clone, PartialEq, Message)]
pub struct ReceiveResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, optional, tag = "2")]
    pub message: Option<Envelope>,
    #[prost(message, optional, tag = "3")]
    pub delivery_timestamp: Option<Time>,
}

/// The request of `AckMessage`, which acknowledges received messages.
#[derive(Clone, PartialEq, Message)]
pub struct AckRequest {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub topic: Option<Resource>,
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<AckEntry>,
}

/// One message to acknowledge, named by its receipt handle.
#[derive(Clone, PartialEq, Message)]
pub struct AckEntry {
    #[prost(string, tag = "1")]
    pub message_id: String,
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
}

/// The response of `AckMessage`, with a result for each entry.
#[derive(Clone, PartialEq, Message)]
pub struct AckResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<AckResult>,
}

/// The result of acknowledging one message.
#[derive(Clone, PartialEq, Message)]
pub struct AckResult {
    #[prost(string, tag = "1")]
    pub message_id: String,
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
    #[prost(message, optional, tag = "3")]
    pub status: Option<Status>,
}

/// The request of `ChangeInvisibleDuration`, which gives a lease a new invisible time.
#[derive(Clone, PartialEq, Message)]
pub struct ChangeRequest {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub topic: Option<Resource>,
    #[prost(string, tag = "3")]
    pub receipt_handle: String,
    #[prost(message, optional, tag = "4")]
    pub invisible_duration: Option<Time>,
    #[prost(bool, tag = "7")]
    pub suspend: bool,
}

/// The response of `ChangeInvisibleDuration`, with the receipt handle to use afterwards.
#[derive(Clone, PartialEq, Message)]
pub struct ChangeResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
}

/// The request of `ForwardMessageToDeadLetterQueue`, which dead-letters a received message.
#[derive(Clone, PartialEq, Message)]
pub struct DeadLetterRequest {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Resource>,
    #[prost(message, optional, tag = "2")]
    pub topic: Option<Resource>,
    #[prost(string, tag = "3")]
    pub receipt_handle: String,
}

/// One item of the `Telemetry` stream, in either direction.
#[derive(Clone, PartialEq, Message)]
pub struct TelemetryCommand {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, optional, tag = "2")]
    pub settings: Option<Settings>,
    #[prost(message, optional, tag = "5")]
    pub recover_orphaned_transaction: Option<TransactionCheck>,
}

/// The broker's question to a producer about a transaction that is still undecided.
#[derive(Clone, PartialEq, Message)]
pub struct TransactionCheck {
    #[prost(message, optional, tag = "1")]
    pub message: Option<Envelope>,
    #[prost(string, tag = "2")]
    pub transaction_id: String,
}
