//! Bare calls of RocketMQ 5's gRPC service, for tests and for load.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::SendStream;
use h2::client::ResponseFuture;
use http::{HeaderMap, HeaderValue, Request, Uri};
use prost::Message;
use tminus_protocol::grpc::*;
use tokio::net::TcpStream;

use crate::{Error, Result};

/// One HTTP/2 connection to a broker's gRPC port, with the headers that each call sends.
#[derive(Clone)]
pub struct Channel {
    calls: h2::client::SendRequest<Bytes>,
    pub headers: HeaderMap,
}

fn malformed(cause: impl ToString) -> Error {
    Error::Malformed(cause.to_string())
}

pub fn resource(name: &str) -> Option<Resource> {
    Some(Resource { name: name.to_owned(), ..Resource::default() })
}

/// Turns any status other than OK into an error.
pub fn check(status: Option<Status>) -> Result<()> {
    match status.unwrap_or_default() {
        Status { code: code::OK, .. } => Ok(()),
        Status { code, message } => Err(Error::Refused { code, remark: message }),
    }
}

impl Channel {
    pub async fn open(address: &str) -> Result<Self> {
        let connect = async {
            TcpStream::connect(address).await.and_then(|it| it.set_nodelay(true).map(|()| it))
        };
        let socket =
            connect.await.map_err(|cause| Error::Connect { address: address.to_owned(), cause })?;
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(1 << 20).initial_connection_window_size(16 << 20);
        let (calls, connection) = builder.handshake(socket).await.map_err(|_| Error::Closed)?;
        tokio::spawn(connection);
        let mut headers = HeaderMap::new();
        headers.insert("x-mq-client-id", fastrand::u64(..).into());
        for (name, value) in [
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("grpc-timeout", "60S"),
            ("x-mq-language", "JAVA"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", "5.2.2"),
            ("x-mq-date-time", "20260101T000000Z"),
        ] {
            headers.insert(name, HeaderValue::from_static(value));
        }
        Ok(Self { calls, headers })
    }

    /// Sends one message, and reads nothing.
    pub async fn begin(
        &self,
        method: &str,
        message: &impl Message,
    ) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        let mut request = Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() =
            Uri::try_from(format!("http://broker{SERVICE}{method}")).map_err(malformed)?;
        *request.headers_mut() = self.headers.clone();
        let mut frame = Vec::with_capacity(5 + message.encoded_len());
        frame.put_uint(message.encoded_len() as u64, 5);
        message.encode(&mut frame).map_err(malformed)?;
        let closed = |_| Error::Closed;
        let (response, mut sink) = self
            .calls
            .clone()
            .ready()
            .await
            .map_err(closed)?
            .send_request(request, false)
            .map_err(closed)?;
        sink.send_data(frame.into(), method != "Telemetry").map_err(closed)?;
        Ok((response, sink))
    }

    /// Sends one message, and reads until the stream ends or has given `most` responses. A Telemetry stream
    /// stays open.
    pub async fn stream<T: Message + Default>(
        &self,
        method: &str,
        message: &impl Message,
        most: usize,
    ) -> Result<Vec<T>> {
        let (response, sink) = self.begin(method, message).await?;
        let closed = |_| Error::Closed;
        let (head, mut body) = response.await.map_err(closed)?.into_parts();
        if let Some(remark) = head.headers.get("grpc-message") {
            return Err(Error::Refused {
                code: 0,
                remark: String::from_utf8_lossy(remark.as_bytes()).into(),
            });
        }
        let mut bytes = BytesMut::new();
        let mut all = Vec::new();
        while all.len() < most
            && let Some(data) = body.data().await
        {
            let data = data.map_err(closed)?;
            body.flow_control().release_capacity(data.len()).map_err(closed)?;
            bytes.extend_from_slice(&data);
            while let Ok(size) = (&bytes[..]).try_get_uint(5)
                && bytes.len() as u64 >= 5 + size
            {
                all.push(
                    T::decode(bytes.split_to(5 + size as usize).freeze().slice(5..))
                        .map_err(malformed)?,
                );
            }
        }
        if method == "Telemetry" {
            tokio::spawn(async move {
                while let Some(Ok(_)) = body.data().await {}
                drop(sink);
            });
        }
        Ok(all)
    }

    pub async fn call<T: Outcome>(&self, method: &str, message: &impl Message) -> Result<T> {
        let mut response: T =
            self.stream(method, message, usize::MAX).await?.pop().ok_or(Error::Closed)?;
        check(response.status().clone()).map(|()| response)
    }

    pub async fn send(&self, message: Envelope) -> Result<SendEntry> {
        let mut sent: SendResponse =
            self.call("SendMessage", &SendRequest { messages: vec![message] }).await?;
        sent.entries.pop().ok_or_else(|| malformed("it has no entry"))
    }

    pub async fn receive(&self, request: &ReceiveRequest) -> Result<Vec<Envelope>> {
        let parts: Vec<ReceiveResponse> =
            self.stream("ReceiveMessage", request, usize::MAX).await?;
        match parts.iter().find_map(|part| part.status.clone()) {
            Some(Status { code: code::NO_MESSAGE, .. }) => Ok(Vec::new()),
            status => {
                check(status).map(|()| parts.into_iter().filter_map(|part| part.message).collect())
            }
        }
    }

    pub async fn ack(&self, group: &str, message: &Envelope) -> Result<()> {
        let system = message.system.as_ref().ok_or_else(|| malformed("it has no receipt"))?;
        let entry = AckEntry {
            message_id: system.message_id.clone(),
            receipt_handle: system.receipt_handle().to_owned(),
        };
        let request = AckRequest {
            group: resource(group),
            topic: message.topic.clone(),
            entries: vec![entry],
        };
        self.call::<AckResponse>("AckMessage", &request).await.map(drop)
    }
}

/// Builds a plain message with a new id.
pub fn envelope(topic: &str, body: impl Into<Bytes>) -> Envelope {
    let system = SystemProperties {
        message_id: format!("01{:032X}", fastrand::u128(..)),
        message_type: kind::NORMAL,
        body_encoding: kind::IDENTITY,
        ..SystemProperties::default()
    };
    Envelope {
        topic: resource(topic),
        system: Some(system),
        body: body.into(),
        ..Envelope::default()
    }
}

/// Builds a simple consumer's request for 32 messages, with an invisible time of a minute.
pub fn receive_request(group: &str, topic: &str, wait_ms: u64) -> ReceiveRequest {
    ReceiveRequest {
        group: resource(group),
        message_queue: Some(MessageQueue { topic: resource(topic), ..MessageQueue::default() }),
        filter_expression: Some(FilterExpression { kind: kind::TAG, expression: "*".to_owned() }),
        batch_size: 32,
        invisible_duration: Some(Time::from_ms(60_000)),
        auto_renew: false,
        long_polling_timeout: Some(Time::from_ms(wait_ms)),
        attempt_id: None,
    }
}
