//! Parses the addresses and names of brokers, as people type them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::duration::is_blank;

pub const MAX_NAME_SERVERS: usize = 16;
pub const MAX_NAME_CHARS: usize = 127;

/// A host that clients are told to dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Ip(IpAddr),
    Name(String),
}

impl Host {
    /// The host and a port, as a route has them.
    pub fn with_port(&self, port: u16) -> String {
        format!("{self}:{port}")
    }
}

impl From<IpAddr> for Host {
    /// A socket that serves both families sees an IPv4 address as an IPv6 one, which an IPv4 client cannot dial.
    fn from(ip: IpAddr) -> Self {
        Self::Ip(ip.to_canonical())
    }
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_matches(is_blank);
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        // No host name is all digits and dots, so such a text is a mistyped address.
        let is_name =
            is_host_name(text) && text.contains(|c: char| !c.is_ascii_digit() && c != '.');
        match bare.parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => Err("must be an address that clients can dial"),
            Ok(ip) => Ok(ip.into()),
            Err(_) if is_name => Ok(Self::Name(text.to_ascii_lowercase())),
            Err(_) => Err("must be a host name or an IP address, with no port"),
        }
    }
}

/// An IPv6 address is in brackets, as Apache's brokers spell theirs.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V4(ip)) => ip.fmt(f),
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
            Self::Name(name) => name.fmt(f),
        }
    }
}

fn is_host_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=255).contains(&text.len()) && text.bytes().all(is_plain)
}

/// Checks the name of a broker or a cluster, and returns it trimmed.
pub fn name(text: &str) -> Result<String, &'static str> {
    let text = text.trim_matches(is_blank);
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let is_name = is_plain && (1..=MAX_NAME_CHARS).contains(&text.len());
    is_name.then(|| text.to_owned()).ok_or("must be 1 to 127 letters, digits, - and _")
}

/// Returns `host:port` in its canonical spelling, or `None` if the text is not a host and a port.
pub fn parse(text: &str) -> Option<String> {
    let (host, port) = text.trim().rsplit_once(':')?;
    let port = port.parse::<u16>().ok().filter(|port| *port > 0)?;
    let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    let is_host = bare.parse::<Ipv6Addr>().is_ok() || is_host_name(host);
    is_host.then(|| format!("{}:{port}", host.to_ascii_lowercase()))
}

/// Reads addresses between semicolons, as `NAMESRV_ADDR` has them, or commas or blanks. The addresses come
/// back sorted and without repeats, so that equal lists are spelled alike.
pub fn name_servers(text: &str) -> Result<Vec<String>, String> {
    let items = text.split(|c| c == ';' || c == ',' || is_blank(c)).filter(|it| !it.is_empty());
    let address = |item| {
        parse(item)
            .ok_or_else(|| format!("{item:?} is not a host and port such as mq.example:9876"))
    };
    let mut addresses = items.map(address).collect::<Result<Vec<_>, _>>()?;
    addresses.sort();
    addresses.dedup();
    match addresses.len() {
        ..=MAX_NAME_SERVERS => Ok(addresses),
        _ => Err(format!("more than {MAX_NAME_SERVERS} name servers are listed")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_servers_as_people_type_them_read_alike() {
        for text in [
            "10.0.0.1:9876;mq.example:9876",
            "\u{feff} MQ.example:9876 ; 10.0.0.1:09876;\r\n",
            "mq.example:9876,10.0.0.1:9876 mq.example:9876",
        ] {
            assert_eq!(name_servers(text).unwrap(), ["10.0.0.1:9876", "mq.example:9876"]);
        }
        assert_eq!(name_servers("[FD00::1]:9876").unwrap(), ["[fd00::1]:9876"]);
        assert_eq!(name_servers(" "), Ok(Vec::new()));
    }

    #[test]
    fn a_host_is_a_name_or_an_address_of_either_family() {
        let route = |text: &str| text.parse::<Host>().map(|host| host.with_port(1));
        for (text, spelling) in [
            (" RMQ-Broker ", "rmq-broker:1"),
            ("10.0.0.1", "10.0.0.1:1"),
            ("::ffff:10.0.0.1", "10.0.0.1:1"),
            ("FD00:0::1", "[fd00::1]:1"),
            ("[fd00::1]", "[fd00::1]:1"),
        ] {
            assert_eq!(route(text).as_deref(), Ok(spelling));
        }
        for bad in ["", "mq:10911", "10.0.0.256", "0.0.0.0", "::", "[mq]", "http://mq"] {
            assert!(route(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_refusal_names_the_address() {
        for bad in ["mq", "mq:", ":9876", "mq:0", "mq:65536", "http://mq:9876", "é:1", "a:1:b:2"] {
            let error = name_servers(&format!("a:1;{bad}")).unwrap_err();
            assert!(error.starts_with(&format!("{bad:?} is not a host and port")), "{error}");
        }
        let many: String = (1..=17).map(|port| format!("a:{port};")).collect();
        assert_eq!(name_servers(&many).unwrap_err(), "more than 16 name servers are listed");
    }
}
