//! The `tminus-operator` program.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use clap::Parser;

use tminus_operator::api::LogFormat;
use tminus_operator::metrics::Metrics;
use tminus_operator::{api, controllers, election};
use tokio::signal::unix::{SignalKind, signal};

use tracing::info;
use tracing_subscriber::EnvFilter;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The Kubernetes operator for Tminus brokers
#[derive(Parser)]
#[command(name = "tminus-operator", version)]
enum Command {
    /// Reconcile Brokers and DelayLevelConfigs
    Run(Run),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Write one file for each into this folder instead
        #[arg(long)]
        out: Option<PathBuf>,
        /// Print them as a page of the manual instead
        #[arg(long, conflicts_with = "out")]
        markdown: bool,
    },
}

#[derive(clap::Args)]
struct Run {
    /// The image for Brokers that name none
    #[arg(long)]
    broker_image: String,
    /// Where to serve /healthz and /metrics
    #[arg(long, default_value = "127.0.0.1:8080")]
    http: SocketAddr,
    /// Watch only this namespace; may be repeated [default: all]
    #[arg(long = "namespace", value_name = "NAME")]
    namespaces: Vec<String>,
    /// This operator's name in the Lease by which operators elect the one that acts
    #[arg(long, env = "HOSTNAME")]
    identity: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    log_format: LogFormat,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run(options) => run(options).await,
        Command::Crds { markdown: true, .. } => api::export::page().map(|page| print!("{page}")),
        Command::Crds { out, .. } => {
            for (name, text) in api::export::files()? {
                match out.as_ref().map(|folder| folder.join(name)) {
                    Some(path) => std::fs::write(&path, text)
                        .with_context(|| format!("cannot write {}", path.display()))?,
                    None => print!("{text}"),
                }
            }
            Ok(())
        }
    }
}

async fn run(
    Run { broker_image, http, namespaces, identity, log_format }: Run,
) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(std::io::stderr);
    match log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    let mut config = kube::Config::infer().await.context("cannot find a Kubernetes cluster")?;
    // A retried eviction would hang its reconcile for minutes, and land on pods that have changed.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;
    controllers::check_access(&client, &namespaces).await?;
    let listener = tokio::net::TcpListener::bind(http)
        .await
        .with_context(|| format!("cannot listen on {http}"))?;
    let metrics = Arc::<Metrics>::default();
    let page = async |State(metrics): State<Arc<Metrics>>| {
        ([(CONTENT_TYPE, OPEN_METRICS)], metrics.render())
    };
    let routes = axum::Router::new().route("/healthz", get("ok\n")).route("/metrics", get(page));
    info!(version = env!("CARGO_PKG_VERSION"), broker_image, "operator started");
    let work = async {
        metrics.leader.set(1);
        controllers::run(client.clone(), &namespaces, broker_image, metrics.clone()).await;
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        tokio::select! {
            served = axum::serve(listener, routes.with_state(metrics.clone())) => served.context("the HTTP server stopped"),
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    };
    election::lead(client.clone(), &identity, work, stop).await
}
