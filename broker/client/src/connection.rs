//! One connection, shared by any number of concurrent requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tminus_protocol::Command;
use tminus_protocol::codes::response;
use tminus_protocol::signature::SecretKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use tokio::sync::{mpsc, oneshot};

use crate::{Dialer, Error, Result};

const QUEUED_COMMANDS: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;

type Outbound = (Command, Option<oneshot::Sender<Command>>);

/// A remoting connection to a broker or a name server. The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Connection {
    outbox: mpsc::Sender<Outbound>,
    user: Option<Arc<(String, SecretKey)>>,
    time_limit: Option<Duration>,
}

impl Connection {
    pub async fn open(address: &str) -> Result<Self> {
        Ok(Self::open_serving(address).await?.0)
    }

    /// Opens a connection, and also returns the requests that the broker sends on it. Answer them with
    /// [`Connection::tell`].
    pub async fn open_serving(address: &str) -> Result<(Self, mpsc::Receiver<Command>)> {
        Dialer::default().open_serving(address).await
    }

    pub(crate) fn over(
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
        user: Option<Arc<(String, SecretKey)>>,
    ) -> (Self, mpsc::Receiver<Command>) {
        let (outbox, outbound) = mpsc::channel(QUEUED_COMMANDS);
        let (inbox, inbound) = mpsc::channel(QUEUED_COMMANDS);
        tokio::spawn(exchange(socket, outbound, inbox));
        (Self { outbox, user, time_limit: None }, inbound)
    }

    /// Makes each request give up on its answer after this long.
    pub fn with_timeout(self, time_limit: Duration) -> Self {
        Self { time_limit: Some(time_limit), ..self }
    }

    fn signed(&self, command: Command) -> Command {
        match self.user.as_deref().filter(|_| !command.is_response()) {
            Some((name, secret)) => secret.sign(name, command),
            None => command,
        }
    }

    /// Sends a request and gives its response, whatever the code.
    pub async fn exchange(&self, request: Command) -> Result<Command> {
        let (reply, response) = oneshot::channel();
        self.outbox.send((self.signed(request), Some(reply))).await.map_err(|_| Error::Closed)?;
        let response = match self.time_limit {
            Some(time) => {
                tokio::time::timeout(time, response).await.map_err(|_| Error::TimedOut(time))?
            }
            None => response.await,
        };
        response.map_err(|_| Error::Closed)
    }

    /// Sends a request and gives its response if that is a success.
    pub async fn call(&self, request: Command) -> Result<Command> {
        match self.exchange(request).await? {
            answer if answer.code == response::SUCCESS => Ok(answer),
            Command { code, remark, .. } => Err(Error::Refused { code, remark }),
        }
    }

    /// Sends a one-way request, or a response.
    pub async fn tell(&self, command: Command) -> Result<()> {
        self.outbox.send((self.signed(command), None)).await.map_err(|_| Error::Closed)
    }
}

/// Writes commands to the socket, and hands out what it reads. Ends at the first error, which drops the
/// waiting requests' channels and so fails them.
async fn exchange(
    socket: impl AsyncRead + AsyncWrite,
    mut outbound: mpsc::Receiver<Outbound>,
    inbox: mpsc::Sender<Command>,
) -> Option<()> {
    let (mut reader, mut writer) = tokio::io::split(socket);
    let mut input = BytesMut::new();
    let mut output = Vec::new();
    let mut batch = Vec::new();
    let mut waiting = HashMap::new();
    let mut opaque = 0i32;
    let mut is_writing = false;
    loop {
        input.reserve(BUFFER_BYTES);
        tokio::select! {
            biased;
            // TLS can buffer bytes that it has accepted, so the last write is followed by a flush.
            written = async { if output.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(&output).await } },
                if is_writing || !output.is_empty() => is_writing = output.drain(..written.ok()?).len() > 0,
            count = outbound.recv_many(&mut batch, QUEUED_COMMANDS), if output.is_empty() => {
                (count > 0).then_some(())?;
                for (mut command, reply) in batch.drain(..) {
                    if let Some(reply) = reply {
                        opaque = opaque.wrapping_add(1);
                        command.opaque = opaque;
                        waiting.insert(opaque, reply);
                    }
                    command.encode(&mut output);
                }
            }
            count = reader.read_buf(&mut input) => {
                count.ok().filter(|count| *count > 0)?;
                while let Some(command) = Command::decode(&mut input).ok()? {
                    if !command.is_response() {
                        let _ = inbox.try_send(command);
                    } else if let Some(reply) = waiting.remove(&command.opaque) {
                        let _ = reply.send(command);
                    }
                }
            }
        }
    }
}
