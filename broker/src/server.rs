//! A whole broker: its ports and its engine, from start to a clean stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Context;
use tminus_store::disk::OsDisk;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::config::Config;
use crate::engine::threads::{self, Running};
use crate::remoting::{Frontend, Service};
use crate::{http, levels_file};

const BACKLOG: u32 = 4096;

/// The clients' ports are bound but do not listen until recovery is over. Otherwise a send that
/// timed out meanwhile would be stored after all.
pub struct Server {
    config: Config,
    disk: OsDisk,
    name_service: TcpSocket,
    broker: TcpSocket,
    vip: Option<TcpSocket>,
    http: TcpListener,
}

impl Server {
    /// Locks the data folder and takes the ports. Port 0 takes any free one.
    pub fn bind(config: Config) -> anyhow::Result<Self> {
        let disk = OsDisk::open(&config.data_dir).with_context(|| unusable(&config))?;
        let bind = |port, flag| {
            let address = SocketAddr::new(config.host, port);
            bind(address).with_context(|| format!("cannot listen on {address} ({flag})"))
        };
        let name_service = bind(config.namesrv_port, "--namesrv-port")?;
        let broker = bind(config.broker_port, "--broker-port")?;
        let http = bind(config.http_port, "--http-port")?.listen(BACKLOG)?;
        // Few clients use the VIP port, so it is not worth failing for.
        let others = [config.namesrv_port, config.http_port];
        let vip = config.broker_port.checked_sub(2).filter(|port| !others.contains(port));
        let vip = vip.and_then(|port| {
            bind(port, "the VIP port").inspect_err(|error| warn!("{error:#}")).ok()
        });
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
        let ports = [(broker, Service::Broker), (name_service, Service::Names)];
        for (socket, service) in ports.into_iter().chain(vip.map(|vip| (vip, Service::Broker))) {
            let address = socket.local_addr()?;
            frontend.listen(
                socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))?,
                service,
            );
        }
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

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // A restart must not wait for its old connections to time out. With port 0 the option comes
    // second, or the port could be one that another starting broker has bound.
    socket.set_reuseaddr(address.port() != 0)?;
    socket.bind(address)?;
    socket.set_reuseaddr(true)?;
    Ok(socket)
}
