//! The configured list of a shard's replicas.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const MAX_PEERS: usize = 16;
const LEAVING: &str = "leaving";

/// A peer's `host:port`, in lower case. An address names a place in the Raft group, whichever copy of the
/// log is there.
pub type Address = Arc<str>;

/// A shard's replicas, this one included, in the order that the settings list them. A peer that is marked
/// `leaving` is to be removed from the membership.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers(Vec<Peer>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Peer {
    address: Address,
    is_leaving: bool,
}

pub fn parse_address(text: &str) -> Result<Address, String> {
    let address = tminus_protocol::address::parse(text).map(Address::from);
    address.ok_or_else(|| format!("{text:?} is not an address such as tminus-a.example:10912"))
}

impl Peers {
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = &Address> {
        self.0.iter().map(|peer| &peer.address)
    }

    /// Whether the list has more than one replica.
    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    pub fn staying(&self) -> impl Iterator<Item = &Address> {
        self.0.iter().filter(|peer| !peer.is_leaving).map(|peer| &peer.address)
    }

    pub fn is_staying(&self, address: &str) -> bool {
        self.staying().any(|listed| **listed == *address)
    }

    pub fn is_leaving(&self, address: &str) -> bool {
        self.position(address).is_some_and(|at| self.0[at].is_leaving)
    }

    pub fn position(&self, address: &str) -> Option<usize> {
        self.addresses().position(|listed| **listed == *address)
    }
}

/// Parses one peer to a line, or peers with commas between them. `#` begins a comment.
impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let items = lines.flat_map(|line| line.split('#').take(1)).flat_map(|line| line.split(','));
        let mut peers = Self::default();
        for item in items {
            let (address, is_leaving) = match item.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [address] => (parse_address(address)?, false),
                [address, word] if word.eq_ignore_ascii_case(LEAVING) => {
                    (parse_address(address)?, true)
                }
                _ => {
                    return Err(format!(
                        "{:?} is not one address, or one and `leaving`",
                        item.trim()
                    ));
                }
            };
            if peers.position(&address).is_some() {
                return Err(format!("{address} is listed twice"));
            }
            if peers.0.len() == MAX_PEERS {
                return Err(format!("more than {MAX_PEERS} peers are listed"));
            }
            peers.0.push(Peer { address, is_leaving });
        }
        if peers.staying().next().is_none() {
            return Err("no peer is listed that is not leaving".to_owned());
        }
        Ok(peers)
    }
}

impl fmt::Display for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, Peer { address, is_leaving }) in self.0.iter().enumerate() {
            write!(f, "{}{address}", if at == 0 { "" } else { "\n" })?;
            if *is_leaving {
                write!(f, " {LEAVING}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_people_type_it_reads_like_a_clean_one() {
        let clean = "a.example:1\n[::1]:2 leaving";
        for typed in [
            "\u{feff}# ours\r\n A.Example:01 \r\n\r\n[::1]:2\tLeaving # soon\r\n",
            "a.example:1, [::1]:2 leaving,",
        ] {
            assert_eq!(typed.parse::<Peers>().unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_the_cause() {
        for (text, cause) in [
            ("a", "\"a\" is not an address"),
            ("a:0", "not an address"),
            ("http://a:1", "not an address"),
            ("a:1 b:1", "is not one address"),
            ("a:1\nA:1", "a:1 is listed twice"),
            ("a:1 leaving", "no peer"),
            ("", "no peer"),
        ] {
            let error = text.parse::<Peers>().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
