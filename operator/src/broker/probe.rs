//! Asks a broker's pod what it is running.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tminus_protocol::signature::status_token;
use tminus_protocol::status::BrokerStatus;
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 1 << 20;

/// Fetches a pod's status. The IP may have passed to another pod since the API server last heard, so the
/// answer must have the right peer address, which names the pod and its namespace.
pub async fn status(
    pod: SocketAddr,
    peer_address: &str,
    peer_secret: &str,
) -> anyhow::Result<BrokerStatus> {
    let token = status_token(peer_secret, peer_address);
    let status =
        tokio::time::timeout(TIMEOUT, get(pod, token)).await.context("no answer in time")??;
    ensure!(status.peer_address == peer_address, "{:?} answered instead", status.peer_address);
    Ok(status)
}

async fn get(pod: SocketAddr, token: String) -> anyhow::Result<BrokerStatus> {
    let stream = TokioIo::new(TcpStream::connect(pod).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let request = hyper::Request::get("/status")
        .header(hyper::header::HOST, pod.to_string())
        .header(hyper::header::AUTHORIZATION, format!("Bearer {token}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_answer_of_another_pod_is_no_answer() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let answer = axum::routing::get(r#"{"peerAddress": "a.prod:1", "ready": true}"#);
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/status", answer)).into_future(),
        );
        assert!(status(address, "a.prod:1", "").await.unwrap().ready);
        let error = status(address, "a.test:1", "").await.unwrap_err();
        assert_eq!(error.to_string(), r#""a.prod:1" answered instead"#);
    }
}
