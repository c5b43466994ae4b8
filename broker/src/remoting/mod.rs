//! The front end for RocketMQ's remoting protocol, which turns commands into the engine's calls. The name
//! service and the admin processor are part of it.
//!
//! This folder may import `shared` and all that is below it, but no other front end. Start
//! here, at [`Frontend::serve_request`], which gives each request to its handler.
//! `connection.rs` is the loop around that.

mod admin_processor;
mod audit;
mod auth;
mod backup;
mod client;
mod connection;
mod consumers;
mod export;
mod failed_queries;
mod firing;
mod listener;
mod name_service;
mod namespaces;
mod one_way;
mod pending;
mod pop;
mod pressure;
mod producers;
mod pull;
pub(crate) mod registration;
mod retry;
mod send;
mod skips;
mod tools;
mod topic_table;
mod unsupported;

use std::sync::Arc;
use std::time::Duration;

use tminus_engine::api::{ClientLocation, ClientRequest, Queue, Refusal, SessionCall};
use tminus_protocol::bodies::{MessageQueue, to_json};
use tminus_protocol::codes::{request, response, version};
use tminus_protocol::message::MessageError;
use tminus_protocol::{Command, FieldError, MalformedId};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::client::{Client, from_frame, to_frame};
use self::one_way::RefusedSends;
use crate::admission::acceptor::Acceptor;
use crate::admission::budget::Budget;
use crate::config::Config;
use crate::runtime::clock;
use crate::runtime::handle::Handle;
use crate::shared::Shared;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Which of RocketMQ's two servers a port stands for: the name server, or the broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Names,
    Broker,
}

/// The kind of port that a client came by.
#[derive(Clone, Copy)]
pub struct Port {
    pub service: Service,
    pub is_external: bool,
}

/// The state that all remoting connections share, for one period in which the replica serves.
pub struct Frontend {
    engine: Handle,
    shared: Shared,
    config: Config,
    broker_port: u16,
    /// A random id, which is the same at the name server's port and the broker's. Tools compare it to tell
    /// that both lead to one process.
    process_id: u64,
    stopping: CancellationToken,
    requests: Arc<Budget>,
    answers: Arc<Budget>,
    /// The room for send-backs that are still being tried after their clients have gone on.
    kept_send_backs: Arc<Semaphore>,
    refused_sends: RefusedSends,
}

impl Frontend {
    pub fn new(
        shared: &Shared,
        config: &Config,
        acceptor: &Acceptor,
        broker_port: u16,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine: shared.engine.clone(),
            process_id: fastrand::u64(..),
            shared: shared.clone(),
            config: config.clone(),
            broker_port,
            stopping: acceptor.stopping.clone(),
            requests: acceptor.requests.clone(),
            answers: acceptor.answers.clone(),
            kept_send_backs: Arc::new(Semaphore::new(skips::MAX_KEPT_SEND_BACKS)),
            refused_sends: RefusedSends::default(),
        })
    }

    fn message_queue(&self, queue: Queue) -> MessageQueue {
        MessageQueue {
            broker_name: self.config.broker_name.clone(),
            queue_id: queue.number,
            topic: queue.topic,
        }
    }

    /// Passes a request to a client of any replica, and gives its response untouched.
    async fn ask_client(
        &self,
        location: Option<ClientLocation>,
        request: &Command,
        name: &str,
    ) -> Response {
        let ask = async {
            let location = location.ok_or_else(Refusal::offline)?;
            from_frame(
                self.engine
                    .call(
                        SessionCall::AskClient,
                        ClientRequest { location, request: to_frame(request) },
                    )
                    .await?,
            )
        };
        match tokio::time::timeout(CLIENT_TIMEOUT, ask).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(refusal @ (Refusal::NotFound(_) | Refusal::Invalid(_)))) => {
                Err(Failure::new(response::SYSTEM_ERROR, format!("{name} {refusal}")))
            }
            Ok(Err(refusal)) => Err(refusal.into()),
            Err(_) => Err(Failure::new(
                response::CONSUME_MSG_TIMEOUT,
                format!("{name} did not answer within 10 s"),
            )),
        }
    }

    /// Serves one request. `has_permit` says whether a pull or a pop has a memory permit, and so may be held.
    async fn dispatch(
        self: &Arc<Self>,
        client: &Arc<Client>,
        command: Command,
        has_permit: bool,
    ) -> Response {
        if self.stopping.is_cancelled() && heeds_go_away(&command) {
            return Err(go_away());
        }
        match command.code {
            _ if skips::is_at_stake(&command) => {
                Box::pin(skips::serve(self, client, command)).await
            }
            _ if audit::is_wanted(client, &command) => {
                Box::pin(self.serve_audited(client, command)).await
            }
            _ => self.serve_request(client, command, has_permit).await,
        }
    }

    async fn serve_audited(&self, client: &Arc<Client>, command: Command) -> Response {
        let response = self.serve_request(client, command.clone(), false).await;
        audit::log(self, client, &command, &response);
        response
    }

    async fn serve_request(
        &self,
        client: &Arc<Client>,
        command: Command,
        has_permit: bool,
    ) -> Response {
        use request::*;
        if self.shared.users.is_some()
            || client.lacks_tls
            || auth::other_broker(self, &command).is_some()
        {
            Box::pin(auth::check(self, client, &command)).await?;
        }
        if let Some(namespace) = namespaces::named(&command) {
            Box::pin(namespaces::check(self, &command, namespace)).await?;
        }
        match command.code {
            GET_HISTORY => Box::pin(tools::history(self, &command)).await,
            code if client.port.service == Service::Names
                || matches!(code, GET_ROUTEINFO_BY_TOPIC | GET_BROKER_CLUSTER_INFO) =>
            {
                Box::pin(name_service::serve(self, client, &command)).await
            }
            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => {
                send::send(self, client, command).await
            }
            PULL_MESSAGE | LITE_PULL_MESSAGE => pull::pull(self, client, command, has_permit).await,
            POP_MESSAGE => Box::pin(pop::pop(self, client, &command, has_permit)).await,
            ACK_MESSAGE => Box::pin(pop::acks::ack(self, &command)).await,
            // Sends and pulls are nearly all requests, so their futures are kept small.
            _ => Box::pin(self.dispatch_rare(client, &command)).await,
        }
    }

    async fn dispatch_rare(&self, client: &Arc<Client>, command: &Command) -> Response {
        use request::*;
        unsupported::check_lite_topic(command)?;
        match command.code {
            HEART_BEAT => consumers::heartbeat(self, client, command).await,
            UNREGISTER_CLIENT => consumers::unregister(self, client, command).await,
            CHECK_CLIENT_CONFIG => consumers::check_filter(command),
            GET_CONSUMER_LIST_BY_GROUP => consumers::members(self, command).await,
            QUERY_CONSUMER_OFFSET => consumers::query_offset(self, command).await,
            UPDATE_CONSUMER_OFFSET => consumers::commit_offset(self, command).await,
            CONSUMER_SEND_MSG_BACK => consumers::send_back(self, client, command).await,
            LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => consumers::lock(self, command).await,
            QUERY_ASSIGNMENT => pop::assignments::query(self, command).await,
            SET_MESSAGE_REQUEST_MODE => pop::assignments::set_mode(self, command).await,
            BATCH_ACK_MESSAGE => pop::acks::ack_batch(self, command).await,
            CHANGE_MESSAGE_INVISIBLETIME => pop::acks::change(self, command).await,
            END_TRANSACTION => producers::end_transaction(self, command).await,
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => {
                producers::reply(self, client, command).await
            }
            RECALL_MESSAGE => pending::recall(self, command).await,
            CHANGE_PENDING => pending::change(self, command).await,
            FIND_DELAYED => pending::find(self, client, command).await,
            LIST_PENDING => pending::list(self, client, command).await,
            COUNT_PENDING => pending::count(self, client).await,
            EXPORT_PENDING => export::export(self, client, command).await,
            IMPORT_PENDING => export::import(self, client, command).await,
            OVERVIEW => tools::overview(self, client).await,
            REDRIVE => tools::redrive(self, client, command).await,
            SET_TOPIC_FIRING | PAUSE_GROUP | HOLD_FIRING | ADVANCE_CLOCK => {
                firing::serve(self, command).await
            }
            LIST_REDRIVEN => tools::redriven(self, command).await,
            SET_TOPIC_NAMESPACE => tools::set_topic_namespace(self, command).await,
            SET_TOPIC_LIMIT => tools::set_topic_limit(self, command).await,
            BACKUP => backup::next_piece(self, client).await,
            _ => admin_processor::serve(self, client, command).await,
        }
    }
}

/// The result of handling a request.
pub type Response = Result<Command, Failure>;

/// How a request fails: with an error code for the client, or with no answer at all.
pub enum Failure {
    Refused {
        code: i32,
        remark: String,
    },
    /// No answer is sent. Some clients misread any answer to some requests, and then skip messages.
    Unanswered,
}

impl Failure {
    fn new(code: i32, remark: impl ToString) -> Self {
        Self::Refused { code, remark: remark.to_string() }
    }
}

pub fn illegal(remark: impl ToString) -> Failure {
    crate::service::send_options::illegal(remark).into()
}

pub fn heeds_go_away(request: &Command) -> bool {
    request.version >= version::HEEDS_GO_AWAY && !request.is_one_way()
}

/// The failure that has a client reconnect to the same address, and repeat its request there.
pub fn go_away() -> Failure {
    Failure::new(response::GO_AWAY, Refusal::Closing)
}

pub fn now_ms() -> u64 {
    clock::wall_ms()
}

pub fn json(body: &impl serde::Serialize) -> Response {
    Ok(Command::success().body(to_json(body)))
}

pub fn queue_of(command: &Command) -> Result<Queue, FieldError> {
    Ok(Queue {
        topic: command.fields.required("topic")?,
        number: command.fields.required("queueId")?,
    })
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Unavailable(_)
            | Refusal::Closing
            | Refusal::InDoubt
            | Refusal::NameElsewhere
            | Refusal::Moving(_) => response::SERVICE_NOT_AVAILABLE,
            Refusal::Busy(_) => response::SYSTEM_BUSY,
            Refusal::TooLate(_) => response::ILLEGAL_OPERATION,
            Refusal::Invalid(_) => response::INVALID_PARAMETER,
            Refusal::IllegalMessage(_) => response::MESSAGE_ILLEGAL,
            Refusal::Limit(_) | Refusal::Forbidden(_) => response::NO_PERMISSION,
            Refusal::NoGroup(_) => response::SUBSCRIPTION_GROUP_NOT_EXIST,
            Refusal::NoTopic(_) => response::TOPIC_NOT_EXIST,
            Refusal::NoSubscription => response::SUBSCRIPTION_NOT_EXIST,
            Refusal::StaleSubscription => response::SUBSCRIPTION_NOT_LATEST,
            Refusal::BadFilter(_) => response::SUBSCRIPTION_PARSE_FAILED,
            Refusal::NotFound(_) | Refusal::Storage(_) => response::SYSTEM_ERROR,
        };
        Self::new(code, refusal)
    }
}

impl From<FieldError> for Failure {
    fn from(error: FieldError) -> Self {
        Self::new(response::INVALID_PARAMETER, error)
    }
}

impl From<MalformedId> for Failure {
    fn from(error: MalformedId) -> Self {
        Self::new(response::INVALID_PARAMETER, error)
    }
}

impl From<MessageError> for Failure {
    fn from(error: MessageError) -> Self {
        Self::new(response::MESSAGE_ILLEGAL, error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(response::INVALID_PARAMETER, format!("the request's body is malformed: {error}"))
    }
}
