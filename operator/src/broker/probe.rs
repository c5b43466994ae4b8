//! Asks a broker's pod what it is running.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tminus_protocol::status::BrokerStatus;
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 1 << 20;

pub async fn status(pod: SocketAddr) -> anyhow::Result<BrokerStatus> {
    tokio::time::timeout(TIMEOUT, get(pod)).await.context("no answer in time")?
}

async fn get(pod: SocketAddr) -> anyhow::Result<BrokerStatus> {
    let stream = TokioIo::new(TcpStream::connect(pod).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let request = hyper::Request::get("/status")
        .header(hyper::header::HOST, pod.to_string())
        .body(Empty::<Bytes>::new())?;
    // Dropping the sender at the end of the exchange is what ends the connection.
    let exchange = async move {
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "answered {}", response.status());
        let body = Limited::new(response.into_body(), MAX_BYTES).collect().await;
        Ok(serde_json::from_slice(&body.map_err(|error| anyhow!(error))?.to_bytes())?)
    };
    tokio::join!(exchange, connection).0
}
