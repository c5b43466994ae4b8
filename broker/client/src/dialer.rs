//! How connections are made: with or without TLS, and as which user.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tminus_protocol::Command;
use tminus_protocol::signature::SecretKey;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsConnector;

use crate::{Connection, Error, Result};

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, which the JDK 17 clients lack too"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Opens connections, with the TLS settings and the user that they all share.
#[derive(Clone, Default)]
pub struct Dialer {
    user: Option<Arc<(String, SecretKey)>>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    pub fn user(self, access_key: &str, secret_key: &str) -> Self {
        Self { user: Some(Arc::new((access_key.to_owned(), SecretKey::new(secret_key)))), ..self }
    }

    /// Turns TLS on. Routes hold addresses, so every shard's certificate is checked against the one `name`.
    pub fn tls(self, authorities_pem: &str, name: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        let pem = authorities_pem.trim_start_matches('\u{feff}');
        if roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten())
            .0
            == 0
        {
            return Err(Error::Tls("there is no certificate of an authority, in PEM".to_owned()));
        }
        let config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::Tls(cause.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let name = name
            .to_owned()
            .try_into()
            .map_err(|_| Error::Tls(format!("{name:?} is not a host name")))?;
        Ok(Self { tls: Some((Arc::new(config).into(), name)), ..self })
    }

    pub async fn open(&self, address: &str) -> Result<Connection> {
        Ok(self.open_serving(address).await?.0)
    }

    /// Opens a connection, and also returns the requests that the broker sends on it. Answer them with
    /// [`Connection::tell`].
    pub async fn open_serving(
        &self,
        address: &str,
    ) -> Result<(Connection, mpsc::Receiver<Command>)> {
        let failed = |cause| Error::Connect { address: address.to_owned(), cause };
        let socket = TcpStream::connect(address).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        Ok(match self.tls.clone() {
            None => Connection::over(socket, self.user.clone()),
            Some((tls, name)) => Connection::over(
                tls.connect(name, socket).await.map_err(failed)?,
                self.user.clone(),
            ),
        })
    }
}
