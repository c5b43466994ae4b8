//! Two replicas prove to each other that they have the secret, without sending it.
//!
//! Each sends a greeting with a random number. The keys come from the secret and both greetings, and the
//! proof is an empty frame. The replica that was dialled proves itself second, so that an unknown caller gets
//! nothing to guess the secret against.
//!
//! If both have a certificate, TLS begins after the greetings, and the keys cover its session too. So nobody
//! between the replicas can remove TLS or sit inside it, and it can be turned on one pod at a time.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tminus_engine::peers::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::frames::{Reader, Seal, Writer};
use crate::resolver::Resolver;
use crate::tls::{self, Tls};

const MAGIC: &[u8; 8] = b"TMINUS\x001";
const MAX_GREETING_BYTES: u16 = 2048;
const MIN_SECRET_CHARS: usize = 16;
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);
const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(3);

/// Who this replica is in a handshake, and what it needs to dial and to prove itself.
#[derive(Clone)]
pub struct Identity {
    pub shard: String,
    pub address: Address,
    pub process: u64,
    pub secret_file: PathBuf,
    pub tls: Option<Tls>,
    pub resolver: Resolver,
}

/// Whom a replica dials.
#[derive(Clone, Copy)]
pub enum Callee<'a> {
    Replica(&'a Address),
    /// Any replica of another shard, by that shard's name and address.
    Shard(&'a str, &'a str),
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    nonce: [u8; 32],
    /// The name of the shard that was dialled. The cluster's is left out, since a roll can change it.
    shard: String,
    from: Address,
    /// The address of the replica that is wanted, since a name that is out of date can lead to another. A
    /// caller from another shard leaves it empty.
    to: Address,
    process: u64,
    has_tls: bool,
}

/// A connection whose handshake has succeeded.
pub struct Link {
    pub peer: Address,
    /// A random number that differs each time that the peer starts.
    pub process: u64,
    pub is_from_shard: bool,
    pub reader: Reader,
    pub writer: Writer,
}

pub fn read_secret(path: &Path) -> Result<String> {
    let read = || {
        let secret =
            std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().to_owned();
        let is_long = secret.chars().count() >= MIN_SECRET_CHARS;
        ensure!(is_long, "it has fewer than {MIN_SECRET_CHARS} characters");
        Ok(secret)
    };
    read().with_context(|| format!("cannot use the peers' secret in {}", path.display()))
}

impl Identity {
    pub async fn dial(&self, callee: Callee<'_>) -> Result<Link> {
        let peer: &str = match callee {
            Callee::Replica(address) => address,
            Callee::Shard(_, address) => address,
        };
        let mut socket = Err(anyhow!("its name has no address"));
        for address in self.resolver.fresh(peer, LOOKUP_LIMIT).await? {
            let connected = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await;
            socket = connected.context("it does not answer").and_then(|socket| Ok(socket?));
            if socket.is_ok() {
                break;
            }
        }
        self.shake(socket?, Some(callee)).await
    }

    pub async fn accept(&self, socket: TcpStream) -> Result<Link> {
        self.shake(socket, None).await
    }

    async fn shake(&self, socket: TcpStream, dialled: Option<Callee<'_>>) -> Result<Link> {
        let shake = timeout(HANDSHAKE_LIMIT, self.exchange(socket, dialled));
        shake.await.context("it did not finish the handshake")?
    }

    async fn exchange(&self, mut socket: TcpStream, dialled: Option<Callee<'_>>) -> Result<Link> {
        socket.set_nodelay(true)?;
        let (shard, wanted) = match dialled {
            Some(Callee::Shard(name, _)) => (name, Address::default()),
            Some(Callee::Replica(peer)) => (&*self.shard, peer.clone()),
            None => (&*self.shard, Address::default()),
        };

        let (theirs, greetings) = if dialled.is_some() {
            let ours = self.greet(&mut socket, shard, &wanted).await?;
            let (theirs, bytes) = hear(&mut socket).await?;
            (theirs, [ours, bytes])
        } else {
            let (theirs, bytes) = hear(&mut socket).await?;
            let ours = self.greet(&mut socket, shard, &theirs.from).await?;
            (theirs, [bytes, ours])
        };
        let Greeting { shard: named, from, to, process, has_tls, .. } = theirs;
        ensure!(named == shard, "it is of the broker {named:?}, not of {shard:?}");
        ensure!(to.is_empty() || to == self.address, "it was looking for {to:?}");
        ensure!(wanted.is_empty() || wanted == from, "it calls itself {from:?}");
        ensure!(from != self.address, "it has this replica's own address");
        let (stream, session) = match self.tls.as_ref().filter(|_| has_tls) {
            None => (Either::Left(socket), [0; 32]),
            Some(_) if dialled.is_some() => tls::connect_unverified(socket).await?,
            Some(tls) => tls.accept(socket).await?,
        };

        // The secret is read for each handshake, so that a new secret needs no restart.
        let path = self.secret_file.clone();
        let secret = tokio::task::spawn_blocking(move || read_secret(&path)).await??;
        let key = blake3::derive_key("tminus peer link 1", secret.as_bytes());
        let seal = |by_dialler: bool| {
            let text = [&greetings.concat()[..], &session, &[by_dialler.into()]].concat();
            Seal { key: blake3::keyed_hash(&key, &text).into(), count: 0 }
        };
        let (reader, writer) = tokio::io::split(stream);
        let mut reader = Reader::new(reader, seal(dialled.is_none()));
        let mut writer = Writer::new(writer, seal(dialled.is_some()));
        if dialled.is_some() {
            writer.send(std::iter::empty()).await?;
            reader.receive(0).await.context("it may have another secret")?;
        } else {
            reader.receive(0).await?;
            writer.send(std::iter::empty()).await?;
        }
        Ok(Link { peer: from, process, is_from_shard: to.is_empty(), reader, writer })
    }

    async fn greet(&self, socket: &mut TcpStream, shard: &str, to: &Address) -> Result<Vec<u8>> {
        let mut nonce = [0; 32];
        getrandom::fill(&mut nonce)?;
        let shard = shard.to_owned();
        let from = self.address.clone();
        let to = to.clone();
        let process = self.process;
        let has_tls = self.tls.is_some();
        let bytes =
            rmp_serde::to_vec_named(&Greeting { nonce, shard, from, to, process, has_tls })?;
        socket
            .write_all(&[&MAGIC[..], &(bytes.len() as u16).to_be_bytes(), &bytes].concat())
            .await?;
        Ok(bytes)
    }
}

async fn hear(socket: &mut TcpStream) -> Result<(Greeting, Vec<u8>)> {
    const WRONG_PROTOCOL: &str = "it does not speak the protocol of Tminus replicas";
    let mut magic = [0; MAGIC.len()];
    socket.read_exact(&mut magic).await.context("it closed the connection")?;
    ensure!(magic == *MAGIC, WRONG_PROTOCOL);
    let size = socket.read_u16().await?;
    ensure!(size <= MAX_GREETING_BYTES, WRONG_PROTOCOL);
    let mut bytes = vec![0; size.into()];
    socket.read_exact(&mut bytes).await?;
    Ok((rmp_serde::from_slice(&bytes).ok().context(WRONG_PROTOCOL)?, bytes))
}
