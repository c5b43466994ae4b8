//! The clients' ports. While the replica cannot serve, the ports are bound but do not listen. A refused client
//! tries another replica at once, while a send that timed out in the backlog would be stored after all.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::net::sockopt::set_ipv6_v6only;
use tokio::net::{TcpListener, TcpSocket};
use tracing::warn;

use crate::admission::acceptor::Acceptor;
use crate::admission::permits::PermitKind;
use crate::config::Config;
use crate::grpc;
use crate::remoting::{self, Port, Service};

const BACKLOG: u32 = 4096;

/// The clients' sockets, bound but not listening. The name service's comes first, then the broker's, then
/// gRPC's, which has no `Port`, and then any external and VIP ones.
pub struct Listeners(Vec<(TcpSocket, Option<Port>)>);

/// The addresses of the ports that are listening, which are needed to bind them again.
pub struct Opened(Vec<(SocketAddr, Option<Port>)>);

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self> {
        let remoting = |port, setting, service, is_external| {
            anyhow::Ok((
                bind(SocketAddr::new(config.host, port), setting)?,
                Some(Port { service, is_external }),
            ))
        };
        let mut listeners = vec![
            remoting(config.namesrv_port, "--namesrv-port", Service::Names, false)?,
            remoting(config.broker_port, "--broker-port", Service::Broker, false)?,
            (bind(SocketAddr::new(config.host, config.grpc_port), "--grpc-port")?, None),
        ];
        if let Some(ports) = config.external {
            listeners.push(remoting(
                ports.namesrv_port,
                "external.namesrvPort",
                Service::Names,
                true,
            )?);
            listeners.push(remoting(
                ports.broker_port,
                "external.brokerPort",
                Service::Broker,
                true,
            )?);
        }
        // Few clients use the VIP port, so it is not worth failing for.
        let is_free = |port: &u16| {
            *port != config.http_port
                && Some(*port) != config.metrics_port
                && listeners
                    .iter()
                    .all(|(it, _)| it.local_addr().is_ok_and(|it| it.port() != *port))
        };
        let vip = config.broker_port.checked_sub(2).filter(is_free);
        let vip = vip.map(|port| remoting(port, "the VIP port", Service::Broker, false));
        listeners.extend(vip.and_then(|port| port.inspect_err(|error| warn!("{error:#}")).ok()));
        Ok(Self(listeners))
    }

    pub fn name_server(&self) -> io::Result<SocketAddr> {
        self.0[0].0.local_addr()
    }

    pub fn broker(&self) -> io::Result<SocketAddr> {
        self.0[1].0.local_addr()
    }

    pub fn grpc(&self) -> io::Result<SocketAddr> {
        self.0[2].0.local_addr()
    }

    /// Starts listening on every port, and gives the sockets to the acceptor.
    pub fn open(
        &mut self,
        acceptor: &Arc<Acceptor>,
        remoting: &Arc<remoting::Frontend>,
        grpc: &Arc<grpc::Frontend>,
    ) -> Result<Opened> {
        let listen = |(socket, port): (TcpSocket, _)| {
            let address = socket.local_addr()?;
            let listener =
                socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))?;
            let remoting = remoting.clone();
            let grpc = grpc.clone();
            match port {
                Some(port) => acceptor.listen(listener, remoting.permit_kind(), move |socket| {
                    remoting.clone().serve(socket, port)
                }),
                None => acceptor.listen(listener, PermitKind::GrpcConnection, move |socket| {
                    grpc.clone().serve(socket)
                }),
            }
            Ok((address, port))
        };
        self.0.drain(..).map(listen).collect::<Result<_>>().map(Opened)
    }
}

impl Opened {
    pub fn bind_again(self) -> Result<Listeners> {
        let listeners =
            self.0.into_iter().map(|(address, port)| Ok((bind(address, "a client port")?, port)));
        listeners.collect::<Result<_>>().map(Listeners)
    }
}

pub fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    Ok(bind(address, setting)?.listen(BACKLOG)?)
}

fn bind(address: SocketAddr, setting: &str) -> Result<TcpSocket> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        // Whether `::` also takes IPv4 clients would otherwise depend on the machine's settings.
        if address.is_ipv6() {
            set_ipv6_v6only(&socket, false)?;
        }
        // `SO_REUSEADDR` lets a restart bind without waiting for its old connections to time out. With port 0
        // the option is set after binding, or the port could be one that another starting broker has bound.
        socket.set_reuseaddr(address.port() != 0)?;
        socket.bind(address)?;
        socket.set_reuseaddr(true)?;
        io::Result::Ok(socket)
    };
    bind().with_context(|| format!("cannot listen on {address} ({setting})"))
}
