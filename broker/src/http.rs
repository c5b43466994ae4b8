//! The HTTP port: probes, status and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use tminus_protocol::status::BrokerStatus;

use crate::engine::Handle;
use crate::engine::calls::Status;
use crate::metrics;

const NOT_READY: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n");

pub struct Site {
    pub engine: Handle,
    pub broker_name: String,
    pub ready: AtomicBool,
}

impl Site {
    async fn status(&self) -> Option<Status> {
        // During recovery the engine answers nothing.
        if self.ready.load(Ordering::Relaxed) { self.engine.status(()).await.ok() } else { None }
    }
}

pub fn routes(site: Arc<Site>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .with_state(site)
}

async fn ready(State(site): State<Arc<Site>>) -> impl IntoResponse {
    if site.ready.load(Ordering::Relaxed) { (StatusCode::OK, "ok\n") } else { NOT_READY }
}

async fn status(State(site): State<Arc<Site>>) -> Json<BrokerStatus> {
    let (version, broker_name) = (env!("CARGO_PKG_VERSION").to_owned(), site.broker_name.clone());
    let unready = BrokerStatus { version, broker_name, ..BrokerStatus::default() };
    Json(match site.status().await {
        None => unready,
        Some(status) => BrokerStatus {
            ready: true,
            leader: true,
            delay_levels: status.levels.to_string(),
            delay_levels_revision: status.levels.revision(),
            pending_messages: status.pending.iter().map(|(_, count)| count).sum(),
            ..unready
        },
    })
}

async fn metrics(State(site): State<Arc<Site>>) -> impl IntoResponse {
    let text = site.status().await.map(metrics::render);
    text.map(|text| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)).ok_or(NOT_READY)
}
