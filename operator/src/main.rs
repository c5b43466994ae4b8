//! The `tminus-operator` program.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use tminus_operator::{api, controllers};
use tracing_subscriber::EnvFilter;

/// The Kubernetes operator for Tminus brokers
#[derive(Parser)]
#[command(name = "tminus-operator", version)]
enum Command {
    /// Reconcile Brokers and DelayLevelConfigs in all namespaces
    Run {
        /// The image for Brokers that name none
        #[arg(long)]
        broker_image: String,
        /// Where to serve /healthz
        #[arg(long, default_value = "127.0.0.1:8080")]
        http: SocketAddr,
    },
    /// Print the CustomResourceDefinitions
    Crds {
        /// Write one file for each into this folder instead
        #[arg(long)]
        out: Option<PathBuf>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run { broker_image, http } => run(broker_image, http).await,
        Command::Crds { out } => {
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

async fn run(broker_image: String, http: SocketAddr) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    let mut config = kube::Config::infer().await.context("cannot find a Kubernetes cluster")?;
    // A retried eviction would hang its reconcile for minutes, and land on pods that have changed.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;
    controllers::check_access(&client).await?;
    let listener = tokio::net::TcpListener::bind(http)
        .await
        .with_context(|| format!("cannot listen on {http}"))?;
    let health = axum::Router::new().route("/healthz", axum::routing::get("ok\n"));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), broker_image, "operator started");
    tokio::select! {
        () = controllers::run(client, broker_image) => Ok(()),
        served = axum::serve(listener, health) => served.context("the health server stopped"),
    }
}
