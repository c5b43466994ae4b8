//! A new connection: TLS or plain text, and the broker's address as its client should know it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::client::Client;
use super::connection::{self, IDLE_LIMIT};
use super::{Frontend, Port};
use crate::admission::permits::PermitKind;

const LOOKUP_LIMIT: Duration = Duration::from_millis(500);

impl Frontend {
    pub fn permit_kind(&self) -> PermitKind {
        if self.shared.tls.is_some() { PermitKind::TlsConnection } else { PermitKind::Connection }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream, port: Port) -> io::Result<()> {
        let local = socket.local_addr()?;
        let remote = socket.peer_addr()?;

        let stream = match &self.shared.tls {
            None => Either::Left(socket),
            Some(tls) => {
                let offer = timeout(IDLE_LIMIT, Box::pin(tls.offer(socket)));
                let Some(stream) = self.stopping.run_until_cancelled(offer).await else {
                    return Ok(());
                };
                stream??
            }
        };
        let needs_tls = self.config.needs_tls();
        let lacks_tls = needs_tls && matches!(stream, Either::Left(_));
        let store_host = self.store_host(port, local).await;
        let (client, outbox) =
            Client::new(port, remote, store_host, self.route_address(local), lacks_tls);
        connection::serve(&self, &client, stream, outbox).await;
        Ok(())
    }

    /// The broker's address in this client's routes, unless a list of shards has that.
    fn route_address(&self, local: SocketAddr) -> String {
        let host = self.config.advertised_host.clone().unwrap_or_else(|| local.ip().into());
        host.with_port(self.broker_port)
    }

    /// The broker's address for this client's message ids, which have room only for IPv4. If the address that
    /// the client is told has none, or does not resolve here, a nearer one is used, which matters only to a
    /// client that dials what an id says.
    async fn store_host(&self, port: Port, local: SocketAddr) -> SocketAddrV4 {
        let external =
            port.is_external.then(|| self.shared.shards.own()?.external_address).flatten();
        let advertised = self.config.advertised_host.as_ref();
        let advertised = advertised.map(|host| host.with_port(self.broker_port));
        for address in [external, advertised].into_iter().flatten() {
            if let Ok(found) = self.shared.resolver.last(&address, LOOKUP_LIMIT).await
                && let Some(SocketAddr::V4(address)) = found.into_iter().find(SocketAddr::is_ipv4)
            {
                return address;
            }
        }
        let host = match local.ip().to_canonical() {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(_) => Ipv4Addr::LOCALHOST,
        };
        SocketAddrV4::new(host, self.broker_port)
    }
}
