//! Parses the addresses and names of brokers, as people type them.

use std::net::Ipv6Addr;

use crate::duration::is_blank;

pub const MAX_NAME_SERVERS: usize = 16;
pub const MAX_NAME_CHARS: usize = 127;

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
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    let is_host = bare.parse::<Ipv6Addr>().is_ok()
        || (1..=255).contains(&host.len()) && host.bytes().all(is_plain);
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
    fn a_refusal_names_the_address() {
        for bad in ["mq", "mq:", ":9876", "mq:0", "mq:65536", "http://mq:9876", "é:1", "a:1:b:2"] {
            let error = name_servers(&format!("a:1;{bad}")).unwrap_err();
            assert!(error.starts_with(&format!("{bad:?} is not a host and port")), "{error}");
        }
        let many: String = (1..=17).map(|port| format!("a:{port};")).collect();
        assert_eq!(name_servers(&many).unwrap_err(), "more than 16 name servers are listed");
    }
}
