//! A client of the HTTP API that makes one connection for each call, and can send what a library would not.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use crate::process::{Broker, SECRET_KEY, soon};

pub const TIMERS: &str = "/v1/topics/orders/timers";
pub const MESSAGES: &str = "/v1/topics/orders/messages";
pub const RECEIVE: &str = "/v1/groups/shop/receive";
pub const ACK: &str = "/v1/groups/shop/ack";

#[derive(Clone)]
pub struct Http {
    address: String,
    headers: Vec<(&'static str, String)>,
    tls: Option<TlsConnector>,
}

/// An answer. Its `json` is null if the body is something else.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub json: Value,
}

pub fn timer(name: &str) -> String {
    format!("{TIMERS}/{name}")
}

/// The texts that one field has in a list of objects.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

impl Http {
    pub fn to(broker: &Broker) -> Self {
        Self::at(&broker.http)
    }

    pub fn at(address: &str) -> Self {
        let client = Self { address: address.to_owned(), headers: Vec::new(), tls: None };
        client.with("Host", address).with("Content-Type", "application/json")
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(own, _)| *own != name);
        client.headers.push((name, value.to_owned()));
        client
    }

    pub fn user(&self, name: &str) -> Self {
        self.with(
            "Authorization",
            &format!("Basic {}", STANDARD.encode(format!("{name}:{SECRET_KEY}"))),
        )
    }

    pub fn trusting(&self, pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(tminus_client::crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self { tls: Some(Arc::new(config).into()), ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "").await
    }

    pub async fn call(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let socket = TcpStream::connect(&self.address).await.unwrap();
        let mut stream = match &self.tls {
            Some(tls) => {
                Either::Left(tls.connect("broker".try_into().unwrap(), socket).await.unwrap())
            }
            None => Either::Right(socket),
        };
        let body = body.to_string();
        let mut headers =
            String::from_iter(self.headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")));
        if !headers.contains("Content-Length") && !headers.contains("Transfer-Encoding") {
            headers += &format!("Content-Length: {}\r\n", body.len());
        }
        let request =
            format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n{body}");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        let mut text = String::new();
        soon(stream.read_to_string(&mut text)).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let json = serde_json::from_str(body).unwrap_or_default();
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), json }
    }

    /// Every timer of a listing, through all of its pages.
    pub async fn list(&self, query: &str) -> Value {
        let mut all = Vec::new();
        let mut page = String::new();
        loop {
            let answer = self.get(&format!("{TIMERS}?{query}{page}")).await.ok();
            all.extend(answer["timers"].as_array().unwrap().clone());
            let Some(next) = answer["next"].as_str() else { return all.into() };
            page = format!("&page={next}");
        }
    }
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json
    }

    /// Asserts a failure's status, its field or `""` for none, and a part of its message.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, field: &str, part: &str) {
        let text = |name| self.json[name].as_str().unwrap_or_default();
        let is_match =
            self.status == status && text("field") == field && text("message").contains(part);
        assert!(
            is_match && !text("code").is_empty(),
            "wanted {status} on {field:?} with {part:?}, got {self:?}"
        );
    }
}
