//! A whole broker: its ports and its engine, from start to a clean stop.

mod listeners;
mod startup;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use anyhow::Context;
use tminus_engine::engine::Fatal;
use tminus_engine::replica::readiness::Standing;
use tminus_store::Error;
use tminus_store::disk::OsDisk;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::listeners::Doors;
use crate::admission::acceptor::Gate;
use crate::admission::memory::MemoryLimit;
use crate::config::Config;
use crate::remoting::registration::Registration;
use crate::replication::Replication;
use crate::runtime::handle::Handle;
use crate::runtime::threads::Running;
use crate::{grpc, http, remoting};

pub struct Server {
    config: Config,
    disk: OsDisk,
    doors: Doors,
    http: TcpListener,
    metrics: Option<TcpListener>,
    replication: Option<(Replication, TcpListener)>,
    registered_host: Ipv4Addr,
}

impl Server {
    /// Locks the data folder and takes the ports. Port 0 takes any free one.
    pub fn bind(config: Config) -> anyhow::Result<Self> {
        let replication = Replication::from_config(&config)?;
        let registered_host = registered_host(&config)?;
        let disk = OsDisk::open(&config.data_dir).with_context(|| unusable(&config))?;
        let disk = disk.with_cache_limit(MemoryLimit::of_this_process().bytes_for_cache());
        let listen = |port, flag| listeners::listen(SocketAddr::new(config.host, port), flag);
        let replication = replication
            .map(|it| listen(it.port(), "--peer-address").map(|listener| (it, listener)))
            .transpose()?;
        let (doors, http) = (Doors::bind(&config)?, listen(config.http_port, "--http-port")?);
        let metrics = config.metrics_port.map(|port| listen(port, "--metrics-port")).transpose()?;
        Ok(Self { config, disk, doors, http, metrics, replication, registered_host })
    }

    /// What clients take as their name server.
    pub fn name_server(&self) -> std::io::Result<SocketAddr> {
        self.doors.name_server()
    }

    /// Serves until `stop`, then hands over, answers what is outstanding and saves a checkpoint.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { config, disk, mut doors, http, metrics, replication, registered_host } = self;
        let (peer_address, peer_secret_file) = replication
            .as_ref()
            .map(|(it, _)| (it.address.clone(), it.secret_file.clone()))
            .unzip();
        let mut tasks = JoinSet::new();
        let (parts, Running { handle: engine, mut standing, ended }) =
            startup::start(&config, disk, replication, &mut tasks)?;
        let (http_address, (listening, is_listening)) = (http.local_addr()?, watch::channel(false));
        let address = SocketAddrV4::new(registered_host, doors.broker()?.port());
        let site = http::Site {
            parts: parts.clone(),
            cluster_name: config.cluster_name.clone(),
            store_host: address,
            needs_tls: config.needs_tls(),
            looks: Semaphore::new(2),
            broker_name: config.broker_name.clone(),
            peer_address: peer_address.unwrap_or_default(),
            peer_secret_file,
            standing: standing.clone(),
            is_listening,
        };
        tasks.spawn(http::serve(http, metrics, site));

        for name_server in config.external_name_servers.iter().cloned() {
            let (engine, shards, config) = (engine.clone(), parts.shards.clone(), config.clone());
            let resolver = parts.resolver.clone();
            tasks.spawn(
                Registration { engine, shards, resolver, config, name_server, address }.run(),
            );
        }

        let stopping = CancellationToken::new();
        let serve = async {
            while let Some(Ok(_)) =
                stopping.run_until_cancelled(wait_until(&mut standing, true)).await
            {
                let (namesrv, broker, grpc) =
                    (doors.name_server()?, doors.broker()?, doors.grpc()?);
                // A topic may have been deleted while this shard was away, and must not take sends.
                parts.shards.try_to_copy_list().await;
                let gate = Gate::open(&parts);
                let remoting = remoting::Frontend::new(&parts, &config, &gate, broker.port());
                let opened = doors.open(
                    &gate,
                    &remoting,
                    &grpc::Frontend::start(&parts, &config, &gate)?,
                )?;
                listening.send_replace(true);
                info!(%namesrv, %broker, %grpc, http = %http_address, "ready");
                if let Ok(Standing::Out(reason)) = wait_until(&mut standing, false).await {
                    info!("closing client connections: {reason}");
                }
                listening.send_replace(false);
                gate.close().await;
                // At once, or the ports could go to another program.
                let closed = opened.bind_again();
                gate.drain().await;
                doors = match closed {
                    Err(_) if stopping.is_cancelled() => break,
                    closed => closed?,
                };
            }
            anyhow::Ok(())
        };
        serve_until(stop, serve, &engine, &stopping).await?;
        engine.stop();
        let result = tokio::select! {
            biased;
            result = ended => result?,
            // Recovery can be cut short at any point.
            Ok(busy) = standing.wait_for(Standing::is_busy) => {
                anyhow::ensure!(*busy != Standing::STUCK, "stopping with no checkpoint: {}", busy.reason());
                Ok(())
            }
        };
        let advice = match result {
            Err(Fatal::Store(Error::Damaged { .. } | Error::State(_))) => {
                " (`tminus salvage` lists what can be saved of it)"
            }
            _ => "",
        };
        result.with_context(|| {
            format!(
                "cannot go on safely with the data folder {}{advice}",
                config.data_dir.display()
            )
        })
    }
}

/// Fails once the engine has ended.
async fn wait_until(
    standing: &mut watch::Receiver<Standing>,
    serves: bool,
) -> anyhow::Result<Standing> {
    Ok(*standing.wait_for(|standing| standing.serves() == serves).await?)
}

/// Starts the engine's own stop when asked to, and lets `serve` see it through.
async fn serve_until(
    stop: impl Future<Output = ()>,
    serve: impl Future<Output = anyhow::Result<()>>,
    engine: &Handle,
    stopping: &CancellationToken,
) -> anyhow::Result<()> {
    tokio::pin!(serve);
    tokio::select! {
        result = &mut serve => return result,
        () = stop => info!("stopping"),
    }
    stopping.cancel();
    engine.begin_stop();
    serve.await
}

/// Other name servers' clients need one address, which stays the same whoever leads.
fn registered_host(config: &Config) -> anyhow::Result<Ipv4Addr> {
    match (config.advertised_host, config.host) {
        (Some(host), _) => Ok(host),
        (_, IpAddr::V4(host)) if !host.is_unspecified() && config.replication.is_none() => Ok(host),
        _ if config.external_name_servers.is_empty() => Ok(Ipv4Addr::UNSPECIFIED),
        _ => anyhow::bail!(
            "externalNameServers needs advertisedHost: the address at which clients reach any replica"
        ),
    }
}

fn unusable(config: &Config) -> String {
    format!("cannot use the data folder {}", config.data_dir.display())
}
