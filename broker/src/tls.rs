//! TLS, with a certificate that can change while the broker runs. TLS shares each port with plain text.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, future};
use parking_lot::RwLock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tminus_client::crypto_provider;
use tminus_protocol::problem::{Problem, ProblemKind};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;
use tracing::{info, warn};

use crate::config::TlsSection;
use crate::problems::Problems;
use crate::runtime::clock;
use crate::watched::Watched;

const HANDSHAKE_BYTE: u8 = 0x16;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const EXPIRY_PERIOD: Duration = Duration::from_secs(1);
/// How long before its expiry a certificate becomes a problem.
const NOTICE_S: u64 = 7 * 24 * 3600;
/// The longest life of a short-lived certificate: a day, and the hour by which some issuers date one back.
const SHORT_LIFE_S: u64 = 25 * 3600;

/// A connection, in plain text (`Left`) or over TLS (`Right`).
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub fn socket_of(stream: &Stream) -> &TcpStream {
    match stream {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_ref().0,
    }
}

/// The broker's current certificate and key. Every clone sees a reload of the files.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Certificate>>);

#[derive(Clone)]
struct Certificate {
    config: Arc<ServerConfig>,
    /// When the certificate is valid, in seconds since 1970.
    validity: Range<u64>,
}

impl Tls {
    /// Reads the certificate and key. Also returns the task that reloads them and reports their expiry.
    pub fn load(
        section: &TlsSection,
        problems: Problems,
    ) -> Result<(Self, impl Future<Output = ()> + use<>)> {
        let paths = vec![section.cert_file.clone(), section.key_file.clone()];
        let mut files =
            Watched::several("certificate and key", paths, |texts| parse(&texts[0], &texts[1]));
        let tls = Self(Arc::new(RwLock::new(files.read()?)));
        let shared = tls.0.clone();
        let reload = files.watch(problems.clone(), move |certificate| {
            info!("new connections get the new certificate");
            *shared.write() = certificate;
        });
        let tasks = future::join(reload, tls.clone().watch_expiry(problems));
        Ok((tls, tasks.map(drop)))
    }

    async fn watch_expiry(self, problems: Problems) {
        loop {
            let now_s = clock::wall_ms() / 1000;
            let problem = expiry_problem(self.0.read().validity.clone(), now_s);
            if problems.set("certificate's expiry", problem.clone()) {
                problem.inspect(|problem| warn!("{}", problem.message));
            }
            tokio::time::sleep(EXPIRY_PERIOD).await;
        }
    }

    /// When the certificate expires, in seconds since 1970.
    pub fn expires_at(&self) -> u64 {
        self.0.read().validity.end
    }

    /// Makes a certificate that proves nothing, for clients that ask for TLS and trust any certificate.
    pub fn self_signed() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        Ok(Self(Arc::new(RwLock::new(parse(&made.cert.pem(), &made.signing_key.serialize_pem())?))))
    }

    /// Waits for the client's first byte, and does a TLS handshake if that byte begins one.
    pub async fn offer(&self, socket: TcpStream) -> io::Result<Stream> {
        let mut first = [0];
        socket.peek(&mut first).await?;
        if first == [HANDSHAKE_BYTE] {
            Ok(self.accept(socket).await?.0)
        } else {
            Ok(Either::Left(socket))
        }
    }

    /// Like [`Tls::offer`], but for gRPC, whose clients insist on hearing by ALPN that they will get HTTP/2.
    pub async fn offer_http2(&self, socket: TcpStream) -> io::Result<Stream> {
        let mut certificate = self.0.read().clone();
        Arc::make_mut(&mut certificate.config).alpn_protocols = vec![b"h2".to_vec()];
        Self(Arc::new(RwLock::new(certificate))).offer(socket).await
    }

    /// Does the server's side of a handshake. Also returns a value that only the two ends of the session share.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, [u8; 32])> {
        let acceptor = TlsAcceptor::from(self.0.read().config.clone());
        let stream = timeout(HANDSHAKE_LIMIT, acceptor.accept(socket)).await??;
        let binding = binding(stream.get_ref().1)?;
        Ok((Either::Right(Box::new(stream.into())), binding))
    }
}

/// Does the client's side of a handshake, and takes any certificate. The other end is not yet known to be a
/// peer: the caller must have it prove the secret over the returned value. So certificates need no pod's
/// name, and their authority can change.
pub async fn connect_unverified(socket: TcpStream) -> io::Result<(Stream, [u8; 32])> {
    let verifier = AnyCertificate(crypto_provider().signature_verification_algorithms);
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let name = ServerName::from(socket.peer_addr()?.ip());
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    let binding = binding(stream.get_ref().1)?;
    Ok((Either::Right(Box::new(stream.into())), binding))
}

fn binding<T>(session: &rustls::ConnectionCommon<T>) -> io::Result<[u8; 32]> {
    session
        .export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None)
        .map_err(io::Error::other)
}

/// Parses a certificate chain and its key from PEM. The parser's own errors are dropped, since
/// they could quote the key.
fn parse(chain: &str, key: &str) -> Result<Certificate> {
    let [chain, key] =
        [chain, key].map(|text| text.trim_start_matches('\u{feff}').trim().as_bytes());
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .context("the first holds no certificate in PEM")?;
    let (_, own) = x509_parser::parse_x509_certificate(&chain[0])
        .ok()
        .context("the first holds a malformed certificate")?;
    let [from, until] =
        [own.validity.not_before, own.validity.not_after].map(|it| it.timestamp().max(0) as u64);
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("the second holds no unencrypted private key in PEM")?;
    let config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Certificate {
        config: config.context("they are not a usable pair")?.into(),
        validity: from..until,
    })
}

/// How far in the future a certificate's validity may begin, since its issuer's clock may be a little ahead.
const CLOCK_ALLOWANCE_S: u64 = 60;

fn expiry_problem(validity: Range<u64>, now_s: u64) -> Option<Problem> {
    if now_s + CLOCK_ALLOWANCE_S < validity.start {
        let start = jiff::Timestamp::from_second(validity.start as i64).ok()?;
        let message = format!(
            "the certificate is not valid before {start}, so clients that check it cannot connect"
        );
        return Some(Problem::new(ProblemKind::CertificateExpired, message));
    }
    let life_s = validity.end.saturating_sub(validity.start);
    // A short-lived certificate is renewed by a program, which does so before the last quarter of its life.
    let notice_s = if life_s <= SHORT_LIFE_S { life_s / 4 } else { NOTICE_S };
    let end = jiff::Timestamp::from_second(validity.end as i64).ok()?;
    match validity.end.checked_sub(now_s) {
        None => Some(Problem::new(
            ProblemKind::CertificateExpired,
            format!("the certificate expired at {end}, so clients that check it cannot connect"),
        )),
        Some(left_s) => (left_s < notice_s).then(|| {
            Problem::new(
                ProblemKind::CertificateExpiring,
                format!("the certificate expires at {end}"),
            )
        }),
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_is_a_problem_a_week_ahead_unless_the_certificate_lives_only_a_day() {
        let kind = |life_h: u64, age_h: u64| {
            expiry_problem(0..life_h * 3600, age_h * 3600).map(|it| it.kind)
        };
        assert_eq!([kind(2160, 1900), kind(24, 17)], [None; 2]);
        assert_eq!(
            [kind(2160, 2000), kind(48, 0), kind(24, 19)],
            [Some(ProblemKind::CertificateExpiring); 3]
        );
        assert_eq!(kind(24, 25), Some(ProblemKind::CertificateExpired));
        assert!(expiry_problem(3600..1 << 30, 0).unwrap().message.contains("not valid before"));
    }
}
