//! A whole broker: its ports and its engine, from start to a clean stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Context;
use tminus_store::disk::OsDisk;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::config::Config;
use crate::engine::threads::{self, Running};
use crate::remoting::{Frontend, Service};
use crate::{http, levels_file};

pub struct Server {
    config: Config,
    disk: OsDisk,
    name_service: TcpListener,
    broker: TcpListener,
    vip: Option<TcpListener>,
    http: TcpListener,
}

impl Server {
    /// Locks the data folder and takes the ports. Port 0 takes any free one.
    pub async fn bind(config: Config) -> anyhow::Result<Self> {
        let disk = OsDisk::open(&config.data_dir).with_context(|| unusable(&config))?;
        let listen = async |port, flag| {
            let address = SocketAddr::new(config.host, port);
            TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address} ({flag})"))
        };
        let name_service = listen(config.namesrv_port, "--namesrv-port").await?;
        let broker = listen(config.broker_port, "--broker-port").await?;
        let http = listen(config.http_port, "--http-port").await?;
        let vip = match config.broker_port.checked_sub(2) {
            // Few clients use it, so it is not worth failing for.
            Some(port) => {
                listen(port, "the VIP port").await.inspect_err(|error| warn!("{error:#}")).ok()
            }
            None => None,
        };
        Ok(Self { config, disk, name_service, broker, vip, http })
    }

    /// What clients take as their name server.
    pub fn name_server(&self) -> std::io::Result<SocketAddr> {
        self.name_service.local_addr()
    }

    /// Serves until `stop`, then answers what is outstanding and saves a checkpoint.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { config, disk, name_service, broker, vip, http } = self;
        let levels = match &config.delay_levels_file {
            Some(path) => levels_file::read(path)?,
            None => config.delay_levels.clone().unwrap_or_default(),
        };
        let settings = config.settings(levels.clone(), disk.total_bytes()?);
        let Running { handle: engine, ready, mut ended } =
            threads::start(settings, Arc::new(disk))?;
        let addresses = (name_service.local_addr()?, broker.local_addr()?, http.local_addr()?);

        // Dropping the set ends its tasks.
        let mut tasks = JoinSet::new();
        let broker_name = config.broker_name.clone();
        let site =
            Arc::new(http::Site { engine: engine.clone(), broker_name, ready: false.into() });
        let routes = http::routes(site.clone());
        tasks.spawn(async { drop(axum::serve(http, routes).await) });
        if let Some(path) = config.delay_levels_file.clone() {
            tasks.spawn(levels_file::watch(path, levels.clone(), engine.clone()));
        }

        tokio::pin!(stop);
        tokio::select! {
            Ok(()) = ready => {}
            result = &mut ended => return result?.with_context(|| unusable(&config)),
            // Recovery can be cut short at any point.
            () = &mut stop => {
                engine.stop();
                return Ok(());
            }
        }
        let frontend = Frontend::new(engine.clone(), &config, addresses.1.port());
        frontend.listen(name_service, Service::Names);
        [broker]
            .into_iter()
            .chain(vip)
            .for_each(|listener| frontend.listen(listener, Service::Broker));
        site.ready.store(true, Ordering::Relaxed);
        info!(namesrv = %addresses.0, broker = %addresses.1, http = %addresses.2, %levels, "ready");

        let failure = tokio::select! {
            result = &mut ended => Some(result),
            () = &mut stop => None,
        };
        info!("stopping");
        site.ready.store(false, Ordering::Relaxed);
        engine.begin_stop();
        frontend.drain().await;
        engine.stop();
        match failure {
            Some(result) => result?,
            None => ended.await?,
        }
        .context("the broker cannot go on safely")
    }
}

fn unusable(config: &Config) -> String {
    format!("cannot use the data folder {}", config.data_dir.display())
}
