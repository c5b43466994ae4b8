//! A new connection: TLS or plain text, and the broker's address as its client should know it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::client::Peer;
use super::connection::{self, IDLE_LIMIT};
use super::{Door, Frontend};
use crate::admission::permits::Occupant;

const LOOKUP_LIMIT: Duration = Duration::from_millis(500);

impl Frontend {
    pub fn occupant(&self) -> Occupant {
        if self.parts.tls.is_some() { Occupant::TlsConnection } else { Occupant::Connection }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream, door: Door) -> io::Result<()> {
        let (local, remote) = (socket.local_addr()?, socket.peer_addr()?);

        let stream = match &self.parts.tls {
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
        let (peer, outbox) = Peer::new(door, remote, self.store_host(door, local).await, lacks_tls);
        connection::serve(&self, &peer, stream, outbox).await;
        Ok(())
    }

    /// A message id has room only for an IPv4 address. A name that does not resolve here leaves the
    /// inner address in it, which matters only to a client that dials what an id says.
    async fn store_host(&self, door: Door, local: SocketAddr) -> SocketAddrV4 {
        let external =
            door.is_external.then(|| self.parts.shards.own()?.external_address).flatten();
        if let Some(address) = external
            && let Ok(found) = self.parts.resolver.last(&address, LOOKUP_LIMIT).await
            && let Some(SocketAddr::V4(address)) = found.into_iter().find(SocketAddr::is_ipv4)
        {
            return address;
        }
        let host = self.config.advertised_host.unwrap_or(match local.ip().to_canonical() {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(_) => Ipv4Addr::LOCALHOST,
        });
        SocketAddrV4::new(host, self.broker_port)
    }
}
